"""Finding the loops that a program ran, from the list of operations that it left behind."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..explanations.record import Entry, Record
from .calls import Call

_SHORT_PERIODS = range(1, 41)
_LIKELY_PERIODS = 24
_PASSES = 12
_LONG = 6  # cards saved


@dataclass(eq=False)
class Card:
    """One node of the picture. It stands for one `turn` or, in a loop, for several."""

    turns: list[list[Entry]]  # a turn is one value, or all that a closed module computed
    pattern: Hashable = None  # equal for cards that could be turns of one loop
    module: Call | None = None  # if this is a closed module
    is_gap: bool = False  # whether it only marks what was left out
    shown: int = -1  # the turn whose numbers appear, counted from the end
    place: int = 0  # among the cards, each after its operands
    boxes: list["Box"] = field(default_factory=list)  # those around it, outermost first

    @property
    def entry(self) -> Entry:
        return self.turns[self.shown][-1]


@dataclass(eq=False)
class Box:
    title: str
    cards: set[Card]
    is_loop: bool
    start: int  # among the record's results


@dataclass(eq=False)
class Loop:
    count: int
    body: list["Card | Loop"]
    pattern: Hashable


Items = list[Card | Loop]


def cards_at(depth: int, record: Record, calls: list[Call], close_layers: bool) -> Items:
    """A card for each result, but only one for each call that lies deeper than `depth`."""
    closed = {
        call.start: call
        for call in reversed(calls)  # of two that start together, the outer one wins
        if call.level == depth or (close_layers and call.is_layer)
    }
    cards: Items = []
    i = 0
    while i < len(record.results):
        call = closed.get(i)
        turn = record.results[i : call.stop if call else i + 1]
        kind = call.kind if call else turn[0].node.primitive
        cards.append(Card([turn], (kind, len(turn), turn[-1].shape), call))
        i += len(turn)
    return cards


def cards_in(items: Items) -> Iterator[Card]:
    for item in items:
        if isinstance(item, Card):
            yield item
        else:
            yield from cards_in(item.body)


def loops_in(items: Items) -> Iterator[Loop]:
    """Outer loops first."""
    for item in items:
        if isinstance(item, Loop):
            yield item
            yield from loops_in(item.body)


def fold(items: Items, fits: Callable[[Items], bool]) -> Items:
    """Fold the repeats that save most, and then those inside them, until the picture fits."""
    whole = Loop(1, items, None)
    waiting = [whole]
    for loop in waiting:
        if fits(whole.body):
            break
        for _ in range(_PASSES):
            # Once one loop is folded, other long ones are too, for the picture to be consistent.
            folded = _fold_once(loop.body, least_saving=_LONG if fits(whole.body) else 1)
            if folded is None:
                break
            loop.body = folded
        inner = [item for item in loop.body if isinstance(item, Loop)]
        waiting += sorted(inner, key=lambda loop: -len(loop.body))[:_PASSES]
    return whole.body


def _fold_once(items: Items, least_saving: int) -> Items | None:
    numbering: dict[Hashable, int] = {}
    codes = np.array([numbering.setdefault(item.pattern, len(numbering)) for item in items])
    choices = [(period, _repeats(codes, period)) for period in _periods(codes)]
    savings = [sum(stop - start - period for start, stop in runs) for period, runs in choices]
    if max(savings, default=0) < least_saving:
        return None
    period, runs = choices[int(np.argmax(savings))]
    folded: Items = []
    done = 0
    for start, stop in runs:
        run = items[start:stop]
        body = [_merge(run[i::-period][::-1]) for i in range(-period, 0)]
        pattern = hash((len(run), *[item.pattern for item in body]))
        folded += [*items[done:start], Loop(math.ceil(len(run) / period), body, pattern)]
        done = stop
    return folded + items[done:]


def _periods(codes: NDArray[np.intp]) -> list[int]:
    """Every short period, and the commonest distances between two operations of a kind."""
    order = np.argsort(codes, kind="stable")
    gaps, votes = np.unique(np.diff(order)[np.diff(codes[order]) == 0], return_counts=True)
    likely = gaps[np.argsort(-votes * gaps, kind="stable")[:_LIKELY_PERIODS]].tolist()
    return sorted(period for period in {*_SHORT_PERIODS, *likely} if 2 * period <= len(codes))


def _repeats(codes: NDArray[np.intp], period: int) -> list[tuple[int, int]]:
    """The start and stop of each run in which a stretch of `period` codes repeats."""
    same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
    spans = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
    fewest = 2 if period > 3 else 3  # `a + b + c` is not a loop
    runs, done = [], 0
    for start, stop in spans[spans[:, 1] - spans[:, 0] >= (fewest - 1) * period].tolist():
        start = max(start, done)
        count, extra = divmod(stop + period - start, period)
        if count >= fewest and not _is_itself_a_repeat(codes[start : start + period]):
            # A first turn is often short: what it does with constants alone is not in the graph.
            done = start + count * period + (extra if 2 * extra > period else 0)
            runs.append((start, done))
    return runs


def _is_itself_a_repeat(body: NDArray[np.intp]) -> bool:
    """Then its shorter period is the real one."""
    data = body.tobytes()
    return (data + data).find(data, body.itemsize) < len(data)


def _merge(alike: list[Any]) -> Card | Loop:
    last = alike[-1]
    if isinstance(last, Card):
        turns = [turn for card in alike for turn in card.turns]
        turns.sort(key=lambda turn: turn[-1].node.order)  # those of an inner loop interleave
        return Card(turns, last.pattern, last.module)
    body = [_merge(list(column)) for column in zip(*[loop.body for loop in alike], strict=True)]
    return Loop(last.count, body, last.pattern)
