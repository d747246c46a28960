"""Formulas as trees, tidied as they are built into what a person would write.

Each term carries its value, computed from its parts. So a tidied formula can be checked against
the number that the backward walk produced.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arraylike.indexing import ARRAY
from ..core.table import TABLE, Family, Settings, Value
from .walks import reachable


@dataclass(frozen=True, eq=False)
class Term:
    op: str  # a row of the table, or a piece of notation such as "name", "gradient" or "each"
    args: tuple["Term", ...]
    value: Value
    settings: Settings = field(default_factory=dict)
    text: str = ""  # of a name or a call
    relu_of: "Term | None" = None  # for the name of a ReLU's result

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)

    @property
    def is_atom(self) -> bool:
        return self.op in ("name", "gradient", "number")

    def equals(self, number: float) -> bool:
        return self.op == "number" and bool(self.value == number)


def name(text: str, value: Value) -> Term:
    return Term("name", (), value, text=text)


def constant(value: Value) -> Term:
    """A number, or an array that a rule made for itself."""
    if not np.shape(value):
        return Term("number", (), value)
    first = value.flat[0] if value.size else 0
    if (value == first).all():
        return _stretched(constant(first), value.shape)
    return name(f"array{value.shape}", value)


def parts_of(*terms: Term) -> list[Term]:
    """These, and all that they are made of."""
    return reachable(terms, lambda term: term.args)


def unstretched(term: Term) -> Term:
    """Without a broadcast that NumPy would do anyway."""
    return term.args[0] if term.op == "broadcast_to" else term


def make(op: str, *args: Term, **settings: Any) -> Term:
    """A row of the table applied to terms, tidied."""
    primitive = TABLE[op]
    value = primitive.forward(*[arg.value for arg in args], **settings)
    if primitive.family is Family.ELEMENTWISE and any(a.op == "broadcast_to" for a in args):
        return _stretched(make(op, *map(unstretched, args), **settings), np.shape(value))
    term = Term(op, args, value, settings)
    tidy = _TIDIERS[op](term, *args) if op in _TIDIERS else None
    if tidy is None and _is_arithmetic_on_numbers(term):
        tidy = constant(value)
    return term if tidy is None else _stretched(tidy, term.shape)


def _is_arithmetic_on_numbers(term: Term) -> bool:
    is_telling = term.op in ("divide", "log", "sqrt", "negative")  # 1/4 says more than 0.25
    return not is_telling and not term.shape and all(arg.op == "number" for arg in term.args)


def _stretched(term: Term, shape: tuple[int, ...]) -> Term:
    if term.shape == shape:
        return term
    return Term("broadcast_to", (unstretched(term),), np.broadcast_to(term.value, shape))


def _sign_first(op: str, a: Term, b: Term) -> Term | None:
    if (positive := _negated(a)) is not None:
        return make("negative", make(op, positive, b))
    if (positive := _negated(b)) is not None:
        return make("negative", make(op, a, positive))
    return None


def _negated(term: Term) -> Term | None:
    """`a` for `−a`, and None if the term has no minus sign in front."""
    if term.op == "number" and term.value < 0:
        return constant(-term.value)
    return term.args[0] if term.op == "negative" else None


def _has_coefficient(term: Term) -> bool:
    return term.op == "multiply" and term.args[0].op == "number"


def _multiply(term: Term, a: Term, b: Term) -> Term | None:
    if signed := _sign_first("multiply", a, b):
        return signed
    for one, other in ((a, b), (b, a)):
        if one.equals(1) or other.equals(0):
            return other
        if one.op == "divide" and any(part.op == "number" for part in one.args):
            top, bottom = one.args
            return make("divide", make("multiply", *((top, b) if one is a else (a, top))), bottom)
    if a.op == "number":
        if _has_coefficient(b):
            return make("multiply", constant(a.value * b.args[0].value), b.args[1])
        return None
    if b.op == "number":
        return make("multiply", b, a)
    if _has_coefficient(a):
        return make("multiply", a.args[0], make("multiply", a.args[1], b))
    if _has_coefficient(b):
        return make("multiply", b.args[0], make("multiply", a, b.args[1]))
    return make("square", a) if a is b or _is_same_name(a, b) else _outer(term, a, b)


def _is_same_name(a: Term, b: Term) -> bool:
    return a.op == b.op == "name" and a.text == b.text


def _outer(term: Term, a: Term, b: Term) -> Term | None:
    if a.op not in ("getitem", "reshape") or a.shape != (*a.args[0].shape, 1):
        return None
    column = a.args[0]
    if len(column.shape) == len(b.shape) == 1 and np.array_equal(a.value[:, 0], column.value):
        return Term("outer", (column, b), np.multiply.outer(column.value, b.value))
    return None


def _divide(term: Term, a: Term, b: Term) -> Term | None:
    if b.equals(1) or a.equals(0):
        return a
    if b.op == "number" and _has_coefficient(a) and a.args[0].equals(b.value):
        return a.args[1]  # the ½ in front of a square
    if a.op == "divide":
        return make("divide", a.args[0], make("multiply", a.args[1], b))
    return _sign_first("divide", a, b)


def _never(term: Term) -> bool:
    """Whether it is a rule's guard for a special case, such as a tie, that does not arise here."""
    return term.op in ("equal", "isinf", "isnan", "bitwise_and") and not np.any(term.value)


def _add(term: Term, a: Term, b: Term) -> Term | None:
    if a.equals(0) or b.equals(0) or _never(b):
        return b if a.equals(0) else a
    if _is_same_name(a, b):
        return make("multiply", constant(2), a)
    return make("subtract", a, positive) if (positive := _negated(b)) else None


def _subtract(term: Term, a: Term, b: Term) -> Term | None:
    if b.equals(0):
        return a
    return make("add", a, positive) if (positive := _negated(b)) else None


def _not_equal(term: Term, a: Term, b: Term) -> Term | None:
    if a is b and not np.any(term.value):  # the test for NaN
        return constant(np.False_)
    if b.op == "number" and np.isinf(b.value) and np.all(term.value):
        return constant(np.True_)
    return make("greater", a.relu_of, b) if a.relu_of and b.equals(0) else None


def _equal(term: Term, a: Term, b: Term) -> Term | None:
    """Where z is what np.maximum(0, z) chose."""
    return make("greater", a, constant(0)) if b.relu_of is a and np.all(a.value) else None


def _where(term: Term, mask: Term, a: Term, b: Term) -> Term | None:
    if mask.equals(0) or (_never(mask) and not a.equals(0)):
        return b
    return make("keep", b, make("invert", mask)) if a.equals(0) else None


def _keep(term: Term, a: Term, mask: Term) -> Term | None:
    if mask.equals(1) or a.equals(0) or (mask.op == "isfinite" and np.all(mask.value)):
        return a
    if a.op == "divide" and a.args[0].equals(1):
        return make("divide", make("keep", a.args[0], mask), a.args[1])
    return make("negative", make("keep", positive, mask)) if (positive := _negated(a)) else None


def _sum(term: Term, a: Term) -> Term | None:
    if a.op == "negative":
        return make("negative", make("sum", a.args[0], **term.settings))
    if a.op == "broadcast_to" and not a.args[0].shape:
        return make("multiply", constant(np.size(a.value) // max(np.size(term.value), 1)), *a.args)
    return None


def _rearranged(term: Term, a: Term, *indices: Term) -> Term | None:
    if term.op == "transpose" and list(term.settings["axes"]) == [*range(len(a.shape))]:
        return a
    if a.op == term.op == "transpose":
        axes = tuple(a.settings["axes"][axis] for axis in term.settings["axes"])
        return make("transpose", a.args[0], axes=axes)
    if is_transposed(term) and a.op == "matmul" and is_transposed(a.args[0]):
        left, right = a.args
        if len(right.shape) == len(a.shape):
            return make("matmul", make("transpose", right, **term.settings), left.args[0])
    if term.op == "reshape" and (tidy := _reshaped(term, a)):
        return tidy
    return unstretched(a) if not unstretched(a).shape else None


def is_transposed(term: Term) -> bool:
    """Whether it is a matrix, or a stack of them, turned over."""
    n = len(term.shape)
    return term.op == "transpose" and tuple(term.settings["axes"]) == (*range(n - 2), n - 1, n - 2)


def is_rows(term: Term) -> bool:
    """Whether it is a stack of matrices as one matrix."""
    if term.op != "reshape" or len(term.shape) != 2:
        return False
    return len(shape := term.args[0].shape) > 2 and shape[-1] == term.shape[-1]


def _reshaped(term: Term, a: Term) -> Term | None:
    if term.shape == (1,) * (len(term.shape) - len(a.shape)) + a.shape:  # as broadcasting would
        return a
    if a.op == "reshape":
        return make("reshape", a.args[0], shape=term.shape)
    if a.op == "matmul" and is_rows(a.args[0]) and len(a.args[1].shape) == 2:
        stack = a.args[0].args[0]
        if stack.shape[:-1] == term.shape[:-1]:
            return make("matmul", stack, a.args[1])
    if a.op == "getitem" and (found := one_slice(a.settings["index"])):  # x[3:4], less that axis
        axis, part = found
        if term.shape == a.shape[:axis] + a.shape[axis + 1 :] and part.start is not None:
            return make("getitem", *a.args, index=(*[slice(None)] * axis, part.start))
    return None


def one_slice(index: tuple[Any, ...]) -> tuple[int, slice] | None:
    """The axis and the slice, for an index such as [:, 2:5]."""
    if not index or not all(type(part) is slice and part.step is None for part in index):
        return None
    return (len(index) - 1, index[-1]) if all(x == slice(None) for x in index[:-1]) else None


def free_letters(letters: Iterable[str], terms: Sequence[Term]) -> list[str]:
    """Letters for indices, with a prime on any that is a name in `terms`."""
    used = {part.text.partition("[")[0] for part in parts_of(*terms)}
    return [letter + "′" * (letter in used) for letter in letters]


def counts_up(x: Value) -> bool:
    """Whether it is np.arange(n)."""
    is_integers = np.ndim(x) == 1 and x.dtype.kind in "iu" and len(x) > 2
    return is_integers and np.array_equal(x, np.arange(len(x)))


def _scatter(term: Term, g: Term, *arrays: Term) -> Term | None:
    """Row k of a table gets the sum of the gradients of all the places that looked it up."""
    if term.settings["indices"] != ((ARRAY,),) or not 0 < len(arrays[0].shape) <= 3:
        return None
    items = arrays[0]
    if items.value.dtype.kind == "b" or counts_up(items.value) or np.any(items.value < 0):
        return None
    letters = free_letters("k" + "ijl"[: len(items.shape)], term.args)
    k, *place = (Term("index", (), None, text=letter) for letter in letters)
    gradient, item = (Term("element", (x, *place), None) for x in (g, items))
    total = Term("sum over", (gradient, item, k), None, text=",".join(letters[1:]))
    return Term("each", (total, k), term.value)


_TIDIERS: dict[str, Callable[..., Term | None]] = {
    "add": _add,
    "astype": lambda term, a: a,
    "bitwise_and": lambda term, a, b: a if a.equals(0) or b.equals(1) else None,
    "bitwise_or": lambda term, a, b: a if b.equals(0) else None,
    "broadcast_to": lambda term, a: a,
    "copy": lambda term, a: a,
    "divide": _divide,
    "equal": _equal,
    "getitem": _rearranged,
    "keep": _keep,
    "multiply": _multiply,
    "negative": lambda term, a: a if a.equals(0) else _negated(a),
    "not_equal": _not_equal,
    "power": lambda term, a, b: a if b.equals(1) else None,
    "ratio": lambda term, a, b: make("divide", a, b) if np.all(b.value) else None,
    "rescaling": lambda term, a: constant(1) if np.all(term.value == 1) else None,
    "reshape": _rearranged,
    "scatter": _scatter,
    "subtract": _subtract,
    "sum": _sum,
    "transpose": _rearranged,
    "where": _where,
}
