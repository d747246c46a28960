"""A term as plain text, or as LaTeX. In both, · is a product and ⊙ an elementwise one."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..arraylike.indexing import ARRAY
from ..core.table import TABLE
from .numbers import number
from .spelling import is_one_symbol, latex_name, latex_text
from .terms import Term, counts_up, is_rows, is_transposed, parts_of, unstretched

PHRASE, NEGATIVE, SUM, PRODUCT, POWER, ATOM = range(6)  # how tightly each binds


class Form(NamedTuple):
    text: str
    latex: str
    binds: int = ATOM
    needs: tuple[int, ...] = ()  # how tightly each operand must bind to go without brackets


def _comparison(text: str, latex: str) -> Form:
    return Form(f"[{{0}} {text} {{1}}]", f"[{{0}} {latex} {{1}}]")


_FORMS = {
    "absolute": Form("|{0}|", r"\left|{0}\right|"),
    "add": Form("{0} + {1}", "{0} + {1}", SUM, (NEGATIVE, SUM)),
    "bitwise_and": Form("{0}·{1}", r"{0} \, {1}", PRODUCT, (PRODUCT, PRODUCT)),
    "divide": Form("{0} / {1}", r"\frac{{{0}}}{{{1}}}", PRODUCT, (PRODUCT, POWER)),
    "equal": _comparison("=", "="),
    "floor_divide": Form("⌊{0} / {1}⌋", r"\lfloor {0}/{1} \rfloor", ATOM, (PRODUCT, POWER)),
    "greater": _comparison(">", ">"),
    "greater_equal": _comparison("≥", r"\geq"),
    "invert": Form("1 − {0}", "1 - {0}", SUM, (PRODUCT,)),
    "less": _comparison("<", "<"),
    "less_equal": _comparison("≤", r"\leq"),
    "matmul": Form("{0}·{1}", r"{0} \, {1}", PRODUCT, (POWER, POWER)),
    "ndtr": Form("Φ({0})", r"\Phi\left({0}\right)"),
    "negative": Form("−{0}", "-{0}", NEGATIVE, (PRODUCT,)),
    "not_equal": _comparison("≠", r"\neq"),
    "outer": Form("{0} ⊗ {1}", r"{0} \otimes {1}", SUM, (POWER, POWER)),
    "power": Form("{0}^{1}", "{{{0}}}^{{{1}}}", POWER, (ATOM, ATOM)),
    "sigmoid": Form("σ({0})", r"\sigma\left({0}\right)"),
    "sqrt": Form("√{0}", r"\sqrt{{{0}}}", POWER, (ATOM,)),
    "square": Form("{0}²", "{{{0}}}^2", POWER, (ATOM,)),
    "stack over t": Form("stack({0} for each t)", r"\text{{stack}}_t\left({0}\right)"),
    "subtract": Form("{0} − {1}", "{0} - {1}", SUM, (NEGATIVE, PRODUCT)),
}
_TIMES = Form("{0}·{1}", r"{0} \cdot {1}", PRODUCT, (PRODUCT, PRODUCT))
_ELEMENTWISE = Form("{0} ⊙ {1}", r"{0} \odot {1}", PRODUCT, (PRODUCT, PRODUCT))
_GRADIENT = Form("∂{0}/∂{1}", r"\frac{{\partial {0}}}{{\partial {1}}}", POWER, (NEGATIVE, NEGATIVE))
_CUBE = Form("{0}³", "{{{0}}}^3", POWER, (ATOM,))
_TRANSPOSE = Form("{0}ᵀ", r"{{{0}}}^\top", POWER, (ATOM,))
_RAISED = _FORMS["square"], _CUBE, _TRANSPOSE
_OPEN_ENDED = _TIMES, _FORMS["negative"], _FORMS["subtract"]


def as_text(term: Term, numbers: bool = False) -> str:
    """With `numbers`, the scalars' values take the place of their names."""
    return _Writer(False, numbers).write(unstretched(term))[0]


def as_latex(term: Term, numbers: bool = False) -> str:
    return _Writer(True, numbers).write(unstretched(term))[0]


def conventions(terms: Iterable[Term]) -> list[str]:
    """What a reader of these terms may need to be told."""
    notes = {}
    for term in parts_of(*terms):
        if is_rows(term):
            notes["rows(x) has a row for each vector along the last axis of x."] = True
        elif is_transposed(term) and len(term.shape) > 2:
            notes["On a stack of matrices, ᵀ and · act on each matrix."] = True
        elif term.op == "element" and any(i.op != "index" for i in term.args[1:]):
            notes["A term is left out if its index is outside the array, or is not whole."] = True
    return list(notes)


def latex_number(text: str) -> str:
    text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", text).removeprefix(r"1 \times ")
    return text.replace("inf", r"\infty").replace("NaN", r"\text{NaN}")


class _Writer:
    def __init__(self, latex: bool, numbers: bool) -> None:
        self.latex, self.numbers = latex, numbers
        self.plain: Callable[[str], str] = latex_text if latex else str

    def write(self, term: Term) -> tuple[str, int]:
        """The term, and how tightly it binds."""
        op, args = term.op, term.args
        is_scalar = term.is_atom and term.value is not None and not term.shape  # "…" has no value
        if op == "number" or (self.numbers and is_scalar):
            text = number(term.value, 4)
            binds = NEGATIVE if text.startswith("-") else PRODUCT if "e" in text else ATOM
            return latex_number(text) if self.latex else text, binds
        if op in ("name", "words", "index"):
            binds = ATOM if is_one_symbol(term.text) else PHRASE
            return latex_name(term.text) if self.latex else term.text, binds
        if op == "gradient":
            return _Writer(self.latex, False).fill(_GRADIENT, args)
        if op == "keep" and args[0].equals(1):
            return self.write(args[1])
        if op == "multiply" and args[0].op == "number" and args[1].op == "index":
            return "".join(map(self.operand, args)), PRODUCT
        if op in ("element", "each", "sum over", "max over"):
            return self._with_indices(term)
        if form_found := _form(term):
            return self.fill(form_found, args)
        if op == "sum":
            return self._sum(term)
        if op == "getitem" or (op in ("reshape", "broadcast_to") and _added_axes(term)):
            index = term.settings.get("index") or _added_axes(term)
            return f"{self.operand(args[0], ATOM)}[{self._index(index, args[1:])}]", ATOM
        return self._call(term), ATOM

    def fill(self, form: Form, args: tuple[Term, ...]) -> tuple[str, int]:
        if self.latex and form is _FORMS["divide"] and _has_a_gradient(args[0]):
            sign = r"\odot" if all(map(_is_an_array, args)) else r"\cdot"  # not a fraction in one
            above, below = self.operand(args[0], PRODUCT), self.operand(args[1])
            return rf"\frac{{1}}{{{below}}} {sign} {above}", PRODUCT
        if self.latex and form in _RAISED and args[0].op == "name":
            base = self.operand(args[0], ATOM)
            if not {"'", "^"} & set(base):  # then the power goes right above a subscript
                return base + form.latex.removeprefix("{{{0}}}"), POWER
        needs = [*form.needs, *[0] * len(args)]
        if self.latex and form is not _GRADIENT and form.latex.startswith((r"\frac", r"\sqrt")):
            needs = [0] * len(args)
        elif form in (_TIMES, _ELEMENTWISE):  # (a·B) ⊙ c must not read as a·(B ⊙ c)
            needs = [POWER if self._mixes(arg, form) else PRODUCT for arg in args]
        binds = form.binds
        if args[-1].op in ("sum", "sum over") and form in _OPEN_ENDED:
            needs[len(args) - 1], binds = SUM, min(binds, SUM)  # a Σ reaches to the end anyway
        parts = map(self.operand, args, needs)
        return (form.latex if self.latex else form.text).format(*parts), binds

    def _mixes(self, arg: Term, form: Form) -> bool:
        is_a_slash = arg.op == "divide" and not self.latex
        return is_a_slash or (arg.op == "matmul" and form is _ELEMENTWISE)

    def operand(self, term: Term, needs: int = 0) -> str:
        text, binds = self.write(term)
        if binds >= needs:
            return text
        return rf"\left({text}\right)" if self.latex else f"({text})"

    def _sum(self, term: Term) -> tuple[str, int]:
        (x,), axis = term.args, tuple(term.settings["axis"])
        if len(axis) == len(x.shape):
            over = ""
        elif len(x.shape) == 2 and axis:
            over = ("rows", "columns")[axis[0]]
        else:
            over = "axis" + ",".join(map(str, axis))
        sign = rf"\sum_{{\text{{{over}}}}}" if self.latex else "Σ" + f"_{over}" * bool(over)
        return f"{sign} {self.operand(x, PRODUCT)}", SUM

    def _with_indices(self, term: Term) -> tuple[str, int]:
        body, *index = term.args
        places = [self.operand(i) for i in index]
        if term.op == "element":
            places = places if self.latex else [place.replace(" ", "") for place in places]
            if body.op == "gradient":  # the gradient in an element is an element of the gradient
                root, x = body.args
                return self.fill(_GRADIENT, (root, Term("element", (x, *index), None)))
            return f"{self.operand(body, ATOM)}[{','.join(places)}]", ATOM
        if term.op == "each":
            return f"({self.operand(body)}{self.plain(' for each ')}{','.join(places)})", ATOM
        below = _in_math(term.text) if self.latex else term.text
        below += ": {} = {}".format(*places) if places else ""
        sign = {"sum over": ("Σ", r"\sum"), "max over": ("max", r"\max")}[term.op][self.latex]
        below = below if len(below) == 1 else f"{{{below}}}"
        return f"{sign}_{below} {self.operand(body, SUM if body.op == 'sum' else PRODUCT)}", SUM

    def _index(self, index: tuple[object, ...], arrays: tuple[Term, ...]) -> str:
        remaining, written = iter(arrays), _in_math if self.latex else str
        return ", ".join(
            self.operand(next(remaining)) if part is ARRAY else written(_index_part(part))
            for part in index
        )

    def _call(self, term: Term) -> str:
        op, args, settings = term.op, term.args, term.settings
        notation = TABLE[op].notation if op in TABLE else None
        function = term.text or (notation if isinstance(notation, str) else op)
        parts = list(map(self.operand, args))
        if op == "broadcast_to" and args[0].equals(1):
            function, parts = "ones", list(map(str, term.shape))
        elif is_rows(term):
            function = "rows"
        elif op in ("broadcast_to", "reshape"):
            parts.append(str(term.shape))
        elif op == "scatter" and len(settings["indices"]) == 1:
            where = self._index(settings["indices"][0], args[1:])
            at = " added up at " if _may_repeat(args[1:]) else " at "
            return f"({parts[0]}{self.plain(at)}[{where}]{self.plain(', else 0')})"
        elif op == "setitem":
            parts[1:] = [f"[{self._index(settings['index'], args[2:])}] = {parts[1]}"]
        elif op == "transpose":
            parts.append(str(tuple(settings["axes"])))
        elif "axis" in settings and max(len(args[0].shape), 2 * (op == "call")) > 1 and term.shape:
            axis = settings["axis"]
            axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
            is_all = axis == tuple(range(len(args[0].shape)))
            if not is_all and ("softmax" not in op or axis != len(term.shape) - 1):
                parts.append(self.plain(f"axis={axis}"))
        inside = ", ".join(parts)
        if self.latex:
            return rf"{latex_text(function)}\left({inside}\right)"
        return f"{function}({inside})"


def _form(term: Term) -> Form | None:
    if term.op in ("multiply", "keep"):
        return _ELEMENTWISE if all(map(_is_an_array, term.args)) else _TIMES
    if term.op == "power" and (term.args[1].equals(2) or term.args[1].equals(3)):
        return _FORMS["square"] if term.args[1].equals(2) else _CUBE
    if is_transposed(term):
        return _TRANSPOSE
    return _FORMS.get(term.op)


def _is_an_array(term: Term) -> bool:
    """The value of an element is an array too, of what it is for every index."""
    if term.op in ("element", "index") or not term.shape:
        return False
    return term.op not in ("equal", "divide") or any(map(_is_an_array, term.args))


def _may_repeat(arrays: tuple[Term, ...]) -> bool:
    """Whether an index could pick an element twice, and so send it two gradients."""
    integers = [x.value for x in arrays if x.shape and x.value.dtype.kind != "b"]
    is_counted = any(map(counts_up, integers)) and all(x.ndim == 1 for x in integers)
    return bool(integers) and not is_counted


def _in_math(index: str) -> str:
    """An index or a limit of our own making."""
    index = index.replace("−", "-").replace("…", r"\ldots ").replace("′", "'")
    return index.replace(":", "{:}").replace("None", r"\text{None}")


def _has_a_gradient(term: Term) -> bool:
    return any(part.op == "gradient" for part in parts_of(term))


def _added_axes(term: Term) -> tuple[slice | None, ...]:
    """A reshape as an index such as [:, None], if it only adds axes. Otherwise nothing."""
    if tuple(n for n in term.shape if n != 1) != term.args[0].shape:
        return ()
    return tuple(None if n == 1 else slice(None) for n in term.shape)


def _index_part(part: object) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else str(part)
    bounds = (part.start, part.stop) if part.step is None else (part.start, part.stop, part.step)
    return ":".join("" if bound is None else str(bound) for bound in bounds)
