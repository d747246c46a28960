"""What a row's `blackboard` writes with: names for its parts, indices, and sums over them.

`blackboard(board, out, *inputs, **settings)` gets symbols. It returns a function that gives the
result (or None), and for each input a function from `g` to its share. Whatever is written here is
computed as it is written, so that it can be compared with the real numbers before it is shown.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.table import Value
from .names import indexed
from .recurrence import stacked, summed, total
from .symbols import Symbol, term_of
from .terms import Term, constant, free_letters, name, parts_of


class NoRoomError(Exception):
    """A recurrence cannot be written out in place."""


class Line(NamedTuple):
    """The definition of a part."""

    left: Term
    right: Term
    letter: str
    t: int | None


class Board:
    """`label` gives a part's letter its full name. Without it, parts are written out in place."""

    def __init__(
        self,
        names: Sequence[Term],
        label: Callable[[str], str] | None = None,
        root: Term | None = None,
        may_use_t: bool = True,
    ) -> None:
        self._names, self._label, self._root, self._may_use_t = names, label, root, may_use_t
        self.lines: list[Line] = []

    def let(self, letter: str, x: Value, t: int | None = None) -> Symbol:
        """Name a part: of turn `t`, in a row that is a loop."""
        if not self._label:
            return Symbol(term_of(x))
        text = self._label(letter) if t is None else indexed(self._label(letter), t)
        return self._line(name(text, term_of(x).value), x, letter, t)

    def need_room(self) -> None:
        """Give up, unless parts can have lines of their own."""
        if not self._label:
            raise NoRoomError

    def let_gradient(self, part: Symbol, x: Value, t: int) -> Symbol:
        """Say that `x` is the gradient of the loss in a named part."""
        assert self._root is not None
        left = Term("gradient", (self._root, part.term), term_of(x).value)
        return self._line(left, x, "∂" + part.term.text.partition("[")[0], t)

    def _line(self, left: Term, x: Value, letter: str, t: int | None) -> Symbol:
        is_a_turn = self._may_use_t and t is not None and t >= 0
        self.lines.append(Line(left, term_of(x), letter, t if is_a_turn else None))
        return Symbol(left)

    def stack(self, turns: Mapping[int, Symbol]) -> Symbol:
        return Symbol(stacked({t: turns[t].term for t in sorted(turns)}, self._may_use_t))

    def pair(self, first: Symbol, second: Symbol) -> Symbol:
        return Symbol(stacked({0: first.term, 1: second.term}, may_use_t=False))

    def largest(self, x: Symbol) -> float:
        """To leave out a guard for a case that does not arise."""
        return float(np.max(x.term.value))

    def add_up(self, turns: Mapping[int, Symbol]) -> Symbol:
        terms = {t: x.term for t, x in turns.items()}
        parts = summed(terms, range(len(terms))) if self._may_use_t else list(terms.values())
        return Symbol(total(parts))

    # Index notation. An index is a range along an axis of its own, so arithmetic on it broadcasts.

    def indices(self, **sizes: int) -> list[Symbol]:
        ranges = np.ix_(*map(np.arange, sizes.values()))
        letters = free_letters(sizes, self._names)
        return [
            Symbol(Term("index", (), value, {"axis": axis}, letter))
            for axis, (letter, value) in enumerate(zip(letters, ranges, strict=True))
        ]

    def at(self, x: Symbol, *index: Symbol) -> Symbol:
        """An element. One that `x` does not have is NaN, and is left out of whatever uses it."""
        array, places = np.asarray(x.term.value), [i.term.value for i in index]
        if x.term.text.startswith("zeros") and not array.any():
            return Symbol(constant(0))
        sizes = zip(places, array.shape, strict=True)
        exists = [(i >= 0) & (i < n) & (i % 1 == 0) for i, n in sizes]
        value = array[tuple((i * ok).astype(int) for i, ok in zip(places, exists, strict=True))]
        for ok in exists:
            value = value if ok.all() else np.where(ok, value, np.nan)
        return Symbol(Term("element", (x.term, *[i.term for i in index]), value))

    def sum(self, over: Sequence[Symbol], *factors: Symbol) -> Symbol:
        """Σ of a product, which is never made in full."""
        terms, gone = [x.term for x in factors], _axes(over)
        shape = np.broadcast_shapes(*[term.shape for term in terms])
        left = [axis for axis, n in enumerate(shape) if n > 1 and axis not in gone]
        operands: list[Value] = []
        for term in terms:
            axes = [axis for axis, n in enumerate(term.shape) if n > 1]
            operands += [_present(term.value).squeeze(), axes]
        value = np.einsum(*operands, left, optimize=True)
        value = value.reshape([n if axis in left else 1 for axis, n in enumerate(shape)])
        product = terms[0] if len(terms) == 1 else Term("multiply", tuple(terms), None)
        return Symbol(Term("sum over", (product,), value, text=_limits(over, product)))

    def max(self, over: Sequence[Symbol], x: Symbol) -> Symbol:
        value = np.fmax.reduce(x.term.value, _axes(over), keepdims=True)
        return Symbol(Term("max over", (x.term,), value, text=_limits(over, x.term)))

    def each(self, index: Sequence[Symbol], x: Symbol) -> Symbol:
        """The array whose element at `index` is `x`."""
        value = np.moveaxis(_present(x.term.value), _axes(index), range(len(index)))
        value = value.reshape([i.size for i in index])
        return Symbol(Term("each", (x.term, *[i.term for i in index]), value))


def _axes(index: Sequence[Symbol]) -> tuple[int, ...]:
    return tuple(i.term.settings["axis"] for i in index)


def _present(x: Value) -> Value:
    return np.where(np.isnan(x), np.float32(0), x)


def _limits(over: Sequence[Symbol], body: Term) -> str:
    """An index that runs along a whole axis of some array needs no bound."""
    whole = {i for term in parts_of(body) if term.op == "element" for i in term.args[1:]}
    return ",".join(i.term.text + f"<{i.size}" * (i.term not in whole) for i in over)
