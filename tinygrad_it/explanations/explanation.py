"""`explain`, and its derivation set as text and as LaTeX."""

import textwrap
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from ..core.table import Value
from ..tensors import Tensor
from .derivation import Derivation
from .equations import Equation, Written, written
from .loops import only_stacks
from .names import describe
from .notation import as_latex, as_text, conventions, latex_number
from .numbers import aligned, as_matrix, counted, listed, number, summary
from .record import Record
from .scope import Scope, tensors_in
from .spelling import latex_name, latex_text
from .terms import Term, name

_MOST_NUMBERS, _MOST_COLUMNS = 32, 8


def explain(t: Tensor, wrt: Any = None, *, max_operations: int = 120) -> "Explanation":
    """The backward pass of `t` as a derivation: first in symbols, then with the numbers.

    `wrt` is a Tensor, a list or dict of them, or a model; by default, every parameter. Of a longer
    graph, the newest `max_operations` are written out, and a loop's count once, as a recurrence
    in t. No `.grad` changes.

    >>> w = Tensor(3.0, requires_grad=True)
    >>> print(explain(w**2))
    Forward
      L = w²
    Backward
      ∂L/∂w = 2·w
    With the numbers
      w     = 3
      L     = 3² = 9
      ∂L/∂w = 2·3 = 6
    """
    if not isinstance(max_operations, int | np.integer) or max_operations < 1:
        raise ValueError(f"max_operations must be a whole number from 1, not {max_operations!r}.")
    with np.errstate(all="ignore"):
        record = Record(t, "explain")
        scope, notes, wanted = Scope(record), record.caveats(), record.parameters
        if wrt is not None:
            tensors = tensors_in(wrt)
            wanted = record.reached(tensors)
            missing = [x for x in tensors if record.by_node.get(x.node) not in wanted]
            if missing and record.root.gradient is not None:
                names = [describe(x, scope) for x in missing]
                notes.append(f"No gradient reaches {listed(names)}: diagnose(t, wrt) says why.")
        derivation = Derivation(record, scope, wanted, max_operations)
        if derivation.left_out:
            notes.append(
                f"The {counted(derivation.left_out, 'earliest operation')} went into the numbers "
                "but not the formulas: raise max_operations= to write them out."
            )
        return Explanation(derivation, notes)


class _Row(NamedTuple):
    """One equation, as its sides in text and in LaTeX. The head of a loop has only a remark."""

    text: list[str]
    latex: list[str]
    remark: str = ""
    is_in_loop: bool = False


class Explanation:
    """`str()` gives the text, and `.latex` what a notebook shows."""

    def __init__(self, derivation: Derivation, notes: list[str]) -> None:
        names = derivation.names
        paths = [(names[x], names.paths[x]) for x in derivation.given if x in names.paths]
        self._key = [paths[i : i + 4] for i in range(0, len(paths), 4)]
        forward = list(written(derivation.forward))
        backward = list(written(derivation.backward))
        sections = {
            "Forward": list(map(_in_symbols, forward)),
            "Backward": list(map(_in_symbols, backward)),
            "With the numbers": list(map(_in_numbers, _worked_out(derivation))),
        }
        self._sections = {heading: rows for heading, rows in sections.items() if rows}
        notes = conventions(side for line in forward + backward for side in line.sides) + notes
        self._notes = [line for note in notes for line in textwrap.wrap(note, 100)]

    def __str__(self) -> str:
        lines = [", ".join(f"{short} is {path}" for short, path in line) for line in self._key]
        for heading, rows in self._sections.items():
            lines.append(heading)
            lefts = ["  " * row.is_in_loop + "".join(row.text[:1]) for row in rows]
            width = max(_width(left) for left in lefts)
            for left, row in zip(lefts, rows, strict=True):
                right = " = ".join(row.text[1:]).replace("\n", "\n" + " " * (width + 5))
                equation = f"{left}{' ' * (width - _width(left))} = {right}" if row.text else ""
                lines.append("  " + ",  ".join(filter(None, [equation, row.remark])))
        return "\n".join([*lines, *self._notes])

    __repr__ = __str__

    @property
    def latex(self) -> str:
        """The derivation, for LaTeX's math mode."""
        lines = [
            "&"
            + r",\; ".join(latex_name(short) + latex_text(f" is {path}") for short, path in line)
            for line in self._key
        ]
        for heading, rows in self._sections.items():
            lines.append(rf"&\textbf{{{heading}}}")
            for row, previous in zip(rows, [None, *rows], strict=False):
                if previous and previous.is_in_loop and row.latex and not row.is_in_loop:
                    lines.append(r"&\text{and then:}")
                lines.append(_latex_line(row))
        lines += [f"&{latex_text(note)}" for note in self._notes]
        return "\\begin{aligned}\n" + " \\\\[4pt]\n".join(lines) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


def _width(text: str) -> int:
    """How wide it is. The hat of x̂ is a character that takes no room."""
    return sum(not unicodedata.combining(c) for c in text)


def _latex_line(row: _Row) -> str:
    word, _, condition = row.remark.replace("…", r"\ldots").partition(" ")
    remark = rf"\text{{{word} }} {condition}" if word else ""
    if not row.latex:
        return f"&{remark}"
    return f"{row.latex[0]} &= {' = '.join(row.latex[1:])}" + rf" \qquad {remark}" * bool(word)


def _in_symbols(line: Written) -> _Row:
    text, latex = list(map(as_text, line.sides)), list(map(as_latex, line.sides))
    return _Row(text, latex, line.remark, line.is_in_loop)


def _worked_out(derivation: Derivation) -> list[Equation]:
    """What to give numbers for. Of a loop, that is the last turn, and the first turn's states."""
    turns = [x.turn for x in derivation.forward if x.turn]
    first, last = ({turn.loop: turn.t for turn in order} for order in (turns[::-1], turns))

    def is_shown(equation: Equation) -> bool:
        turn, entry = equation.turn, equation.entry
        if not turn or turn.t == last.get(turn.loop) or entry in derivation.wanted:
            return True
        return entry in derivation.states and turn.t == first.get(turn.loop)

    equations = list(filter(is_shown, derivation.forward + derivation.backward))
    names = derivation.names
    latest = {x.operands[slot] for x, slot in names.inputs if names.column(x)[-1] is x}
    earlier = {x.operands[slot] for x, slot in names.inputs} - latest
    # Of the turns that are left out, only the last is of use.
    by_column = {names.column(x)[0]: x for x in derivation.given}
    given = [x for x in by_column.values() if x not in earlier and not only_stacks(x)]
    return [Equation([name(names[x], x.value)], [], x) for x in given] + equations


def _in_numbers(equation: Equation) -> _Row:
    left = equation.left[0]
    row, (text, latex) = _Row([as_text(left)], [as_latex(left)]), _value(left.value)
    for formula in equation.right[:1]:
        filled = as_text(formula, numbers=True)
        if _is_all_scalars(formula) and filled.replace("−", "-") != text:
            row.text.append(filled)
            row.latex.append(as_latex(formula, numbers=True))
    return _Row([*row.text, text], [*row.latex, latex])


def _is_all_scalars(term: Term) -> bool:
    if term.op in ("sum over", "stack over t"):  # it holds one turn's numbers for all
        return False
    return not term.shape and (term.is_atom or all(map(_is_all_scalars, term.args)))


def _value(x: Value) -> tuple[str, str]:
    """A value in text and in LaTeX."""
    if not np.shape(x):
        return number(x, 4), latex_number(number(x, 4))
    matrix = as_matrix(x)
    if not 0 < matrix.size <= _MOST_NUMBERS or matrix.shape[1] > _MOST_COLUMNS or x.ndim > 2:
        return summary(x), latex_text(summary(x))
    rows = aligned(x, 4)
    body = r" \\ ".join(" & ".join(map(latex_number, row.split())) for row in rows)
    text = "\n ".join(f"[{row}]" for row in rows)
    return text if x.ndim == 1 else f"[{text}]", rf"\begin{{bmatrix}} {body} \end{{bmatrix}}"
