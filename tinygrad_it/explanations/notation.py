"""A term as plain text, or as LaTeX. In both, · is a product and ⊙ an elementwise one."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from ..arraylike.indexing import ARRAY
from ..core.table import TABLE
from .numbers import number
from .terms import Term, unstretched

NEGATIVE, SUM, PRODUCT, POWER, ATOM = range(5)  # how tightly each binds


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
    "subtract": Form("{0} − {1}", "{0} - {1}", SUM, (NEGATIVE, PRODUCT)),
}
_TIMES = Form("{0}·{1}", r"{0} \cdot {1}", PRODUCT, (PRODUCT, PRODUCT))
_ELEMENTWISE = Form("{0} ⊙ {1}", r"{0} \odot {1}", PRODUCT, (PRODUCT, PRODUCT))
_CUBE = Form("{0}³", "{{{0}}}^3", POWER, (ATOM,))
_TRANSPOSE = Form("{0}ᵀ", r"{{{0}}}^\top", POWER, (ATOM,))
_IN_MATH = {c: rf"\{c}" for c in "#$%&_{}"} | {"\\": r"\backslash ", "^": r"\hat{\ }"}
_IN_MATH |= {"~": r"\sim ", "<": "{<}", ">": "{>}", "|": "{|}", "−": "-", "…": r"\ldots "}
_IN_MATH |= {"′": "{}'", "∂": r"\partial "}
_GREEK = "αβγδεζηθικλμνξπρστυφχψω"


def as_text(term: Term, numbers: bool = False) -> str:
    """With `numbers`, the scalars' values take the place of their names."""
    return _Writer(False, numbers).write(unstretched(term))[0]


def as_latex(term: Term, numbers: bool = False) -> str:
    return _Writer(True, numbers).write(unstretched(term))[0]


def latex_text(text: str) -> str:
    """Any text, as typed. Special characters go outside `\\text`, where every renderer agrees."""
    parts = re.split(f"([{re.escape(''.join(_IN_MATH))}])", text)
    return "".join(_IN_MATH.get(part) or rf"\text{{{part}}}" for part in parts if part)


def latex_name(text: str) -> str:
    match = re.fullmatch(f"([A-Za-z{_GREEK}])([0-9₀-₉]*)", text)
    if not match:
        return latex_text(text)
    letter, digits = match[1], unicodedata.normalize("NFKC", match[2])
    if letter in _GREEK:
        letter = "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"{letter}_{{{digits}}}" if digits else f"{{{letter}}}"


def latex_number(text: str) -> str:
    text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", text)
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
        if op in ("name", "words"):
            return latex_name(term.text) if self.latex else term.text, ATOM
        if op == "gradient":
            form = Form("∂{0}/∂{1}", r"\frac{{\partial {0}}}{{\partial {1}}}", POWER)
            return _Writer(self.latex, False).fill(form, args)
        if op == "keep" and args[0].equals(1):
            return self.write(args[1])
        if form_found := _form(term):
            return self.fill(form_found, args)
        if op == "sum":
            return self._sum(term)
        if op == "getitem" or (op == "reshape" and _added_axes(term)):
            index = term.settings.get("index") or _added_axes(term)
            return f"{self.operand(args[0], ATOM)}[{self._index(index, args[1:])}]", ATOM
        return self._call(term), ATOM

    def fill(self, form: Form, args: tuple[Term, ...]) -> tuple[str, int]:
        needs = [*form.needs, *[0] * len(args)]
        if self.latex and form.latex.startswith((r"\frac", r"\sqrt")):
            needs = [0] * len(args)
        elif form in (_TIMES, _ELEMENTWISE):  # (a·B) ⊙ c must not read as a·(B ⊙ c)
            needs = [POWER if _mixes(arg, form) else PRODUCT for arg in args]
        binds = form.binds
        if args[-1].op == "sum" and form in (_TIMES, _FORMS["negative"], _FORMS["subtract"]):
            needs[len(args) - 1], binds = SUM, min(binds, SUM)  # a Σ reaches to the end anyway
        parts = map(self.operand, args, needs)
        return (form.latex if self.latex else form.text).format(*parts), binds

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

    def _index(self, index: tuple[object, ...], arrays: tuple[Term, ...]) -> str:
        remaining = iter(arrays)
        return ", ".join(
            self.operand(next(remaining)) if part is ARRAY else self.plain(_index_part(part))
            for part in index
        )

    def _call(self, term: Term) -> str:
        op, args, settings = term.op, term.args, term.settings
        notation = TABLE[op].notation if op in TABLE else None
        function = term.text or (notation if isinstance(notation, str) else op)
        parts = list(map(self.operand, args))
        if op == "broadcast_to" and args[0].equals(1):
            function, parts = "ones", list(map(str, term.shape))
        elif op in ("broadcast_to", "reshape"):
            parts.append(str(term.shape))
        elif op == "scatter" and len(settings["indices"]) == 1:
            where = self._index(settings["indices"][0], args[1:])
            return f"({parts[0]}{self.plain(' at ')}[{where}]{self.plain(', else 0')})"
        elif op == "setitem":
            parts[1:] = [f"[{self._index(settings['index'], args[2:])}] = {parts[1]}"]
        elif op == "transpose":
            parts.append(str(tuple(settings["axes"])))
        elif "axis" in settings and len(args[0].shape) > 1 and term.shape:
            axis = settings["axis"]
            axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
            if "softmax" not in op or axis != len(term.shape) - 1:
                parts.append(self.plain(f"axis={axis}"))
        inside = ", ".join(parts)
        if self.latex:
            return rf"{latex_text(function)}\left({inside}\right)"
        return f"{function}({inside})"


def _form(term: Term) -> Form | None:
    if term.op in ("multiply", "keep"):
        return _ELEMENTWISE if all(arg.shape for arg in term.args) else _TIMES
    if term.op == "power" and (term.args[1].equals(2) or term.args[1].equals(3)):
        return _FORMS["square"] if term.args[1].equals(2) else _CUBE
    if term.op == "transpose" and tuple(term.settings["axes"]) == (1, 0):
        return _TRANSPOSE
    return _FORMS.get(term.op)


def _mixes(arg: Term, form: Form) -> bool:
    return arg.op == "divide" or (arg.op == "matmul" and form is _ELEMENTWISE)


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
