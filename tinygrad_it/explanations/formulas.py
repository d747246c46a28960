"""The formula of a result, and of its gradient: the table's own rules, run on symbols."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from ..arraylike.in_place import InPlace
from ..arraylike.indexing import Piece
from ..core.graph import chain_rule, unbroadcast
from ..core.table import NO_SETTINGS, TABLE, Primitive, Settings, Value
from ..transforms.linearize import with_values
from .names import printable
from .notation import as_text
from .record import Entry
from .terms import Term, constant, make, name

Spell = Callable[[Entry], Term]  # how to refer to an entry: by its name, or by its own formula
_LONGEST = 70  # characters that a rule may add before it is abbreviated
MOST_OPERANDS = 6


class Symbol(InPlace):
    """Stands in for an array, and spells out what is done with it."""

    def __init__(self, term: Term) -> None:
        self.term = term
        self._value = np.asarray(term.value)

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], settings: Settings = NO_SETTINGS
    ) -> Any:
        args = tuple(map(_term, operands))
        row = primitive.notation if isinstance(primitive.notation, Primitive) else primitive
        return type(self)(self._formula(row, args, settings))

    def _formula(self, row: Primitive, args: tuple[Term, ...], settings: Settings) -> Term:
        if TABLE.get(row.name) is row:
            return make(row.name, *args, **settings)
        value = row.forward(*[arg.value for arg in args], **settings)
        return Term("call", args, value, text=printable(row.name))

    def _own_copy(self, dtype: Any = None) -> Value:
        return Symbol(self.term)

    __copy__ = _own_copy

    def _become(self, result: Any) -> None:
        self.term, self._value = result.term, result._value

    def _is_immutable_scalar(self) -> bool:
        return True

    @classmethod
    def from_array(cls, array: Value) -> Self:
        return cls(constant(array))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a symbol has no value to give.")

    __bool__ = __array__


class _Verbatim(Symbol):
    """A symbol whose formula is left exactly as it is written."""

    def _formula(self, row: Primitive, args: tuple[Term, ...], settings: Settings) -> Term:
        return Term(row.name, args, row(*[arg.value for arg in args], **settings), settings)


def _term(operand: Value) -> Term:
    return operand.term if isinstance(operand, Symbol) else constant(operand)


def named(entry: Entry, text: str) -> Term:
    return constant(entry.value) if entry.is_number else name(text, entry.value)


def _spelt(operands: Sequence[Entry], spell: Spell) -> tuple[Term, ...]:
    return tuple(constant(x.value) if x.is_number else spell(x) for x in operands)


def definition(entry: Entry, spell: Spell) -> Term:
    """How a result was computed, exactly as it was written."""
    if len(entry.operands) > MOST_OPERANDS:
        first, last = _spelt([entry.operands[0], entry.operands[-1]], spell)
        args: tuple[Term, ...] = (first, name("…", None), last)
    else:
        args = _spelt(entry.operands, spell)
    if entry.is_opaque and "position" in entry.settings:
        return Term("call", args, entry.value, text=f"result{entry.settings['position']}")
    if entry.op in ("custom", "broadcast_to"):
        return Term("call", args, entry.value, text=operation(entry))
    if entry.row and callable(entry.row.notation):
        return replace(entry.row.notation(*map(_Verbatim, args)).term, value=entry.value)
    return Term(entry.op, args, entry.value, entry.settings)


def share_formula(entry: Entry, slot: int, g: Term, spell: Spell) -> Term:
    """What a result whose gradient is `g` sends to one of its operands."""
    share = entry.share(slot)
    term = _from_rule(entry, slot, g, spell)
    if term is not None:
        term = _term(unbroadcast(Symbol(term), np.asarray(entry.operands[slot].value)))
        if len(as_text(term)) <= len(as_text(g)) + _LONGEST and _agree(term.value, share):
            return term
    if entry.is_elementwise and entry.operands[slot].shape == entry.shape:
        return replace(make("multiply", g, _primed(entry, slot, spell)), value=share)
    return Term("call", (g,), share, text=f"{operation(entry)}.backward")


def local_derivative(entry: Entry, slot: int, spell: Spell) -> Term | None:
    """The factor that multiplies the gradient, for an operation that has one."""
    if entry.is_opaque or (entry.shape and not entry.is_elementwise):
        return None
    one = constant(np.ones_like(entry.value)[()])
    term = _from_rule(entry, slot, one, spell)
    if term is not None and len(as_text(term)) <= _LONGEST:
        product = make("multiply", name("", entry.gradient), term).value
        if _agree(product, entry.raw_share(slot)):
            return term
    return _primed(entry, slot, spell) if entry.is_elementwise else None


def slope(entry: Entry, slot: int, g: Value = None) -> Value:
    """What the rule gives for a gradient of `g`, or of ones."""
    node, g = entry.node, np.ones_like(entry.value)[()] if g is None else g
    share = _apply_rule(entry, slot, g, node.value, *node.inputs)
    return share.dense() if isinstance(share, Piece) else share


def operation(entry: Entry) -> str:
    assert entry.row is not None
    return printable(entry.row.name)


def _primed(entry: Entry, slot: int, spell: Spell) -> Term:
    args = _spelt(entry.operands, spell)
    text = f"{operation(entry)}′" if len(args) == 1 else f"∂{slot + 1}{operation(entry)}"
    return Term("call", args, slope(entry, slot), text=text)


def _apply_rule(entry: Entry, slot: int, g: Value, out: Value, *inputs: Value) -> Value:
    node = with_values(entry.node, out, inputs)
    return dict(chain_rule(node, g, [node.parents[slot]]))[slot]


def _from_rule(entry: Entry, slot: int, g: Term, spell: Spell) -> Term | None:
    """The rule's formula, or None if it does not run on symbols."""
    if len(entry.operands) > 10 * MOST_OPERANDS or entry.is_opaque:
        return None  # a joint rule spells every share to give one
    args = _spelt(entry.operands, spell)
    out = replace(spell(entry), relu_of=args[slot] if entry.activation == "relu" else None)
    inputs = [arg.value if arg.op == "number" else Symbol(arg) for arg in args]
    try:
        share = _apply_rule(entry, slot, Symbol(g), Symbol(out), *inputs)
    except Exception:  # a user's rule may call anything, and has already run on the numbers
        return None
    if isinstance(share, Piece):
        parts = tuple(map(_term, share.operands))
        return make("scatter", *parts, indices=(share.index,), shape=share.shape)
    return _term(share)


def _agree(formula: Value, share: Value) -> bool:
    """Whether a formula gives the real numbers, apart from NaNs that were not selected."""
    formula, share = np.broadcast_arrays(np.asarray(formula, float), share)
    both = np.isfinite(formula) & np.isfinite(share)
    tolerance = float(np.finfo(share.dtype).eps) ** 0.4
    scale = np.abs(share[both]).max(initial=0)
    return bool(np.all(np.abs(formula - share)[both] <= tolerance * scale + 1e-12))
