"""Finding the loops that a program ran, from the list of operations that it left behind.

A stretch is a loop only if its turns do the same things and are wired in the same way. A module is
never cut in two: it repeats as a whole, or holds the whole loop.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..explanations.repeats import Run, coded, periods, runs_of, shortest_period
from .cards import Card, Group, Items, Wiring, entries_in

_PASSES = 12
_LONG = 6  # cards saved


def fold(items: Items, fits: Callable[[Items], bool]) -> Items:
    """Fold the repeats that save most, and then those inside them, until the picture fits."""
    whole, is_enough = Group(items), fits(items)
    for least_saving in (_LONG, 1):
        waiting = [whole]
        for group in waiting:
            if is_enough:
                return whole.body
            for _ in range(_PASSES):
                # Once it fits, other long loops are folded too, for the picture to be consistent.
                folded = _Sequence(group.body).folded(_LONG if is_enough else least_saving)
                if folded is None:
                    break
                group.body = folded
                is_enough = is_enough or fits(whole.body)
            inner = [item for item in group.body if isinstance(item, Group)]
            waiting += sorted(inner, key=lambda group: -_size(group))[:_PASSES]
    return whole.body


def _size(item: Card | Group) -> int:
    return 1 if isinstance(item, Card) else sum(map(_size, item.body))


class _Sequence:
    """The items of one group, in the order in which they ran."""

    def __init__(self, items: Items) -> None:
        self.items = items
        self.codes = coded(x.pattern for x in items)
        self.cards_before = [0, *np.cumsum([_size(item) for item in items]).tolist()]

    @cached_property
    def reads(self) -> list[set[int]]:
        """For each item, how far back the items are whose results it uses."""
        entries = [list(entries_in([item])) for item in self.items]
        place = {entry: i for i, inside in enumerate(entries) for entry in inside}
        return [
            {i - j for entry in inside for x in entry.operands if (j := place.get(x, i)) < i}
            for i, inside in enumerate(entries)
        ]

    def folded(self, least_saving: int) -> Items | None:
        """With the loops of one period folded. None if no period saves that many cards.

        It is the longest that saves half as much as any, so that outer loops come first.
        """
        alike = {period: self._alike(period) for period in periods(self.codes)}
        at_most = {period: self._saving(period, runs) for period, runs in alike.items()}
        best, period, runs = 0, 0, []
        for tried in sorted(alike, key=lambda period: -at_most[period]):
            enough = max(least_saving, best / 2 if tried > period else best + 1)
            if at_most[tried] >= enough:
                found = list(self._loops(tried, alike[tried]))
                if (saving := self._saving(tried, found)) >= enough:
                    best, period, runs = max(best, saving), tried, found
        folded: Items = []
        done = 0
        for start, stop in runs:
            folded += [*self.items[done:start], self._loop(period, start, stop)]
            done = stop
        return folded + self.items[done:] if runs else None

    def _saving(self, period: int, runs: list[Run]) -> int:
        before = self.cards_before
        return sum(before[stop - period] - before[start] for start, stop in runs)

    def _is_long_enough(self, period: int, start: int, stop: int) -> bool:
        cards = self.cards_before[min(start + period, stop)] - self.cards_before[start]
        return stop - start >= period * (2 if cards > 3 else 3)  # `a + b + c` is not a loop

    def _alike(self, period: int) -> list[Run]:
        """The runs in which a stretch of `period` patterns repeats."""
        return [run for run in runs_of(self.codes, period) if self._is_long_enough(period, *run)]

    def _loops(self, period: int, alike: list[Run]) -> Iterator[Run]:
        """The parts of those runs whose turns are also wired alike."""
        done = 0
        for start, end in alike:
            start = max(start, done)
            while self._is_long_enough(period, start, end):
                if self._has_a_shorter_period(period, start):
                    break
                stop = self._wired_alike_until(period, start, end)
                if not self._is_long_enough(period, start, stop):
                    start = max(start + 1, stop - 2 * period + 1)
                else:
                    start, done = self._whole_turns(period, start, stop)
                    yield start, done
                    start = done

    def _wired_alike_until(self, period: int, start: int, end: int) -> int:
        """The first item that does not use the run as its twin in the turn before did."""
        for i in range(start + period, end):
            differences = self.reads[i] ^ self.reads[i - period]
            if differences and min(differences) <= i - period - start:
                return i
        return end

    def _has_a_shorter_period(self, period: int, start: int) -> bool:
        shorter, stop = shortest_period(self.codes[start : start + period]), start + 2 * period
        return shorter < period and self._wired_alike_until(shorter, start, stop) == stop

    def _whole_turns(self, period: int, start: int, stop: int) -> Run:
        """Where a turn could begin at several places, it does where fewest values cross over."""
        extra = (stop - start) % period
        if 2 * extra > period:  # a short first turn: what it did with constants left no trace
            return start, stop
        crossing = np.zeros(2 * period + 1, int)
        near = range(period, min(3 * period, stop - start))
        last_use = {i - back: i for i in near for back in self.reads[start + i] if back <= period}
        for made, used in last_use.items():
            crossing[made + 1 : used + 1] += 1
        shift = int(np.argmin(crossing[period : period + extra + 1]))
        return start + shift, stop - extra + shift

    def _loop(self, period: int, start: int, stop: int) -> Group:
        run = self.items[start:stop]
        body = [overlay(run[i::-period][::-1]) for i in range(-period, 0)]
        count = math.ceil(len(run) / period)
        return Group(body, None, count, self._wiring(period, start, stop))

    def _wiring(self, period: int, start: int, stop: int) -> Wiring:
        last = stop - period
        if not any(start <= i - back < last for i in range(last, stop) for back in self.reads[i]):
            return "parallel"
        ours, theirs = (
            {x for entry in entries_in(turn) for x in entry.operands if x.is_parameter}
            for turn in (self.items[last:stop], self.items[last - period : last])
        )
        return "stacked" if ours and not ours & theirs else "recurrent"


def overlay(alike: list[Any]) -> Any:
    """One card for cards, or one group for groups, with the turns of them all."""
    last = alike[-1]
    if isinstance(last, Card):
        turns = [turn for card in alike for turn in card.turns]
        turns.sort(key=lambda turn: turn[-1].node.order)  # those of an inner loop interleave
        return Card(turns, last.pattern, last.module)
    body = [overlay(list(column)) for column in zip(*[group.body for group in alike], strict=True)]
    return Group(body, last.module, last.count, last.wiring)
