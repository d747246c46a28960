"""Equations, and how they are laid out: an index on the left, and the turns of a loop as one."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from .record import Entry
from .recurrence import in_t
from .terms import Term


class Turn(NamedTuple):
    loop: Hashable
    step: Hashable  # of the loop's body
    t: int


@dataclass
class Equation:
    left: list[Term]  # the names of one quantity
    right: list[Term]  # formulas for it
    entry: Entry
    turn: Turn | None = None
    is_aside: bool = False  # whether it defines something on the way to the entry's own equation

    def sides(self) -> list[Term]:
        """As it is written. An array that is given by its elements has their index on the left."""
        index = next(_indices(self.right[0]), None) if len(self.right) == 1 else None
        sides = [*self.left, *self.right]
        return [_element(side, index) for side in sides] if index else sides


class Written(NamedTuple):
    """One line. Without sides, it is the head of a loop, and the `remark` is all of it."""

    sides: Sequence[Term]
    remark: str = ""
    is_in_loop: bool = False


def written(equations: Sequence[Equation]) -> Iterator[Written]:
    for loop, group in groupby(equations, lambda x: x.turn and x.turn.loop):
        if loop is None:
            yield from (Written(equation.sides()) for equation in group)
            continue
        block = [(equation.turn, equation) for equation in group if equation.turn]
        fullest, _ = Counter(turn.t for turn, _ in block).most_common(1)[0]
        steps = defaultdict[Hashable, dict[int, Term]](dict)
        steps.update({turn.step: {} for turn, _ in block if turn.t == fullest})  # for their order
        for turn, equation in block:
            steps[turn.step][turn.t] = Term("sides", tuple(equation.sides()), None)
        descends = any(s > t for turns in steps.values() for s, t in pairwise(turns))
        times = sorted({turn.t for turn, _ in block}, reverse=descends)
        yield Written((), f"for t = {_span(times)}:")
        for turns in steps.values():
            for ts, term in in_t(turns):
                yield Written(term.args, _condition(ts, times), True)


def _span(times: list[int]) -> str:
    return ", ".join(map(str, times if len(times) < 4 else [times[0], "…", times[-1]]))


def _condition(ts: list[int], times: list[int]) -> str:
    if len(ts) == len(times):
        return ""
    if len(ts) > 1 and min(ts) == min(times):
        return f"if t < {max(ts) + 1}"
    if len(ts) > 1 and max(ts) == max(times):
        return f"if t > {min(ts) - 1}"
    return f"if t = {_span(ts)}"


def _indices(term: Term) -> Iterator[tuple[Term, ...]]:
    if term.op == "each":
        yield term.args[1:]
    elif term.op == "add" and all(arg.shape == term.shape for arg in term.args):
        for arg in term.args:
            yield from _indices(arg)


def _element(term: Term, index: tuple[Term, ...]) -> Term:
    if term.op == "each" and [i.text for i in term.args[1:]] == [i.text for i in index]:
        return term.args[0]
    if term.op == "add" and any(_indices(term)):
        return Term("add", tuple(_element(arg, index) for arg in term.args), None)
    return Term("element", (term, *index), None)
