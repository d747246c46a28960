"""The recurrences in a graph: turns that do the same with the same weights, each from the last.

A stack of layers is none, however alike they are, because each has weights of its own.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from operator import is_

import numpy as np

from .record import Entry, Record
from .repeats import Run, coded, periods, runs_of, shortest_period
from .scope import Scope

_FEWEST_TURNS = 3
_FEWEST_OPERATIONS = 6  # x * x * x * x is no loop
Column = list[Entry]  # what one step of a loop's body made, in each turn


class Loop:
    def __init__(self, columns: list[Column]) -> None:
        self.columns: list[Column] = []
        self.places: dict[Entry, tuple[Column, int]] = {}  # with the turn, from 0
        self.head, self.began = columns[0], columns[0][0].node.order  # where each turn begins
        self.times = range(len(columns[0]))  # the t of each turn
        for column in columns:
            self.add(column)

    def add(self, column: Column) -> None:
        self.columns.append(column)
        self.places |= {entry: (column, turn) for turn, entry in enumerate(column)}

    def time(self, turn: int) -> int:
        return self.times.start + self.times.step * turn

    def reads(self) -> Iterator[tuple[Column, int, Column]]:
        """The results of each column, with each slot and the operands in it."""
        for column in self.columns:
            results = column if column[0].operands else column[1:]
            for slot in range(len(column[-1].operands)):
                yield results, slot, [entry.operands[slot] for entry in results]

    def source(self, operands: Column) -> tuple[Column, int] | None:
        """The column that these are from, and how many turns before."""
        if operands[-1] not in self.places:
            return None
        column, turn = self.places[operands[-1]]
        is_in_step = all(map(is_, operands[::-1], column[turn::-1]))
        return (column, len(column) - 1 - turn) if turn and is_in_step else None

    def carried(self) -> list[Column]:
        """The state, which one turn leaves for another."""
        sources = filter(None, (self.source(operands) for _, _, operands in self.reads()))
        return list({column[0]: column for column, lag in sources if lag}.values())

    def starts(self) -> Iterator[tuple[Entry, int, Column, int]]:
        """Each result and slot that reads a state from before the loop, and as which turn."""
        for results, slot, operands in self.reads():
            state, lag = self.source(operands) or (results, 0)
            for entry in results[:lag]:
                if (turn := self.places[entry][1] - lag) < 0:
                    yield entry, slot, state, turn

    def inputs(self) -> Iterator[tuple[Column, int, Column]]:
        """Those of `reads` that take new data in each turn."""
        for results, slot, operands in self.reads():
            if not any(x.node.requires_grad for x in operands) and not _all_same(operands):
                yield results, slot, operands


def only_stacks(entry: Entry) -> bool:
    """Whether it is just a step of np.stack, or the copy that `scan` makes for that."""
    if len(entry.uses) != 1 or entry.op not in ("copy", "reshape"):
        return False
    use = entry.uses[0][0]
    if entry.op == "copy":
        return use.op == "reshape" and only_stacks(use)
    return use.op == "concatenate" and len(entry.shape) == len(entry.operands[0].shape) + 1


def find_loops(record: Record, scope: Scope) -> list[Loop]:
    results = [entry for entry in record.results if not only_stacks(entry)]
    codes, place = coded(map(_pattern, results)), {entry: i for i, entry in enumerate(results)}
    runs = [
        (period, start, stop)
        for period in periods(codes)
        for start, stop in runs_of(codes, period)
        if _is_long_enough(period, start, stop)
        if shortest_period(codes[start : start + period]) == period
    ]
    loops, taken = [], np.zeros(len(results), bool)
    for period, *run in sorted(runs, key=lambda run: run[0] + run[1] - run[2]):
        free = run[0] + np.flatnonzero(~taken[run[0] : run[1]])
        if not len(free) or not _is_long_enough(period, free[0], free[-1] + 1):
            continue
        for start, stop in _wired_alike(results, place, period, int(free[0]), int(free[-1]) + 1):
            loop = Loop([results[i:stop:period] for i in range(start, start + period)])
            if not taken[start:stop].any() and _is_a_recurrence(loop, scope):
                taken[start:stop] = True
                loops.append(loop)
    looped = {entry for loop in loops for entry in loop.places}
    for i, loop in enumerate(loops):
        if (longer := _with_first_turn(loop, looped)) and _is_a_recurrence(longer, scope):
            loops[i] = loop = longer
            looped.update(loop.places)
        _widen(loop, looped)
        loop.times = next(_counters(loop, scope), loop.times)
    return loops


def _pattern(entry: Entry) -> Hashable:
    weights = [x for x in entry.operands if x.is_parameter and len(x.uses) >= _FEWEST_TURNS]
    return entry.node.primitive, entry.shape, len(entry.operands), *weights


def _is_long_enough(period: int, start: int, stop: int) -> bool:
    return stop - start >= max(_FEWEST_TURNS * period, _FEWEST_OPERATIONS)


def _all_same(entries: Column) -> bool:
    first = entries[0]
    return all(
        x is first or (x.is_number and first.is_number and x.value == first.value) for x in entries
    )


def _wired_alike(
    results: list[Entry], place: dict[Entry, int], period: int, start: int, end: int
) -> Iterator[Run]:
    """The whole turns in a run that each use the run as the turn before did."""

    def differs(i: int) -> bool:
        for now, before in zip(results[i].operands, results[i - period].operands, strict=True):
            ours, theirs = place.get(now, -1), place.get(before, -1)
            if (theirs >= start or ours - period >= start) and ours - theirs != period:
                return True
        return False

    def carried_across(cut: int) -> int:
        used = {place.get(x, -1) for entry in results[cut : cut + period] for x in entry.operands}
        return sum(cut - period <= i < cut for i in used)

    while _is_long_enough(period, start, end):
        stop = next(filter(differs, range(start + period, end)), end)
        if _is_long_enough(period, start, stop):
            # Where a turn could begin at several places, it does where fewest values cross over.
            extra = (stop - start) % period
            shifts = range(extra, -1, -1)[: _FEWEST_OPERATIONS**2]
            shift = min(shifts, key=lambda shift: carried_across(start + period + shift))
            yield start + shift, stop - extra + shift
            start = stop - extra + shift
        else:
            start = max(start + 1, stop - period + 1)


def _is_a_recurrence(loop: Loop, scope: Scope) -> bool:
    shares_weights = has_its_own = False
    for _, _, operands in loop.reads():
        if loop.source(operands):
            continue
        if any(x in loop.places for x in operands):
            return False
        if _all_same(operands):
            shares_weights |= operands[0].node.requires_grad
        elif any(x.node.requires_grad for x in operands):
            has_its_own = True
            is_listed = all(x.is_parameter for x in operands) and listing(operands, scope)
            if not is_listed and not _are_alike(operands):
                return False
    first: dict[Hashable, Entry] = {}
    for entry, slot, state, turn in loop.starts():
        value = entry.operands[slot]
        if not _all_same([first.setdefault((state[0], turn), value), value]):
            return False
    # With other numbers in each turn, a few steps may look alike by chance.
    is_chance = len(loop.times) <= _FEWEST_TURNS and any(x[0].is_number for *_, x in loop.inputs())
    return bool(first) and (shares_weights or not has_its_own) and not is_chance


def _are_alike(entries: Column) -> bool:
    is_distinct = len(set(entries)) == len(entries)
    return is_distinct and all(x.operands for x in entries) and len({*map(_pattern, entries)}) == 1


def _with_first_turn(loop: Loop, looped: set[Entry]) -> Loop | None:
    """A first turn may leave a shorter trace: what it does with constants alone is not recorded.

    Such a step is then a constant at the head of its column.
    """
    waiting = [(state, x.operands[slot]) for x, slot, state, turn in loop.starts() if turn == -1]
    if not all(entry.operands for _, entry in waiting):
        return None
    first: dict[Entry, Entry] = {}  # by the column's entry in the turn after
    for column, entry in waiting:
        if column[0] in first or entry in looped or entry.is_number:
            if first.get(column[0]) is not entry:
                return None
            continue
        if entry.node.requires_grad and _pattern(entry) != _pattern(column[0]):
            return None
        first[column[0]] = entry
        for later, operand in zip(column[0].operands, entry.operands, strict=False):
            if later in loop.places:
                waiting.append((loop.places[later][0], operand))
        for use, slot in column[0].uses:  # such as an output, which no later turn needs
            alike = [x for x, i in entry.uses if i == slot and _pattern(x) == _pattern(use)]
            if len(alike) == 1 and use in loop.places and loop.places[use][1] == 0:
                waiting.append((loop.places[use][0], alike[0]))
    turn = set(first.values())
    if len(turn) < len(loop.columns) or any(not x.operands and {*x.users} - turn for x in turn):
        return None
    longer = Loop([[first[column[0]], *column] for column in loop.columns])
    longer.began = loop.began
    return longer


def _widen(loop: Loop, looped: set[Entry]) -> None:
    """Take in what was done for every turn beforehand or afterwards, such as a loss for each."""

    def take(column: Column) -> None:
        if _are_alike(column) and looped.isdisjoint(column):
            loop.add(column)
            looped.update(column)

    for _, _, operands in loop.reads():  # which goes on to the columns that are added
        is_whole = len(operands) == len(loop.times)
        if is_whole and all(use in loop.places for x in set(operands) for use in x.users):
            take(operands)
    for column in loop.columns:
        followers: dict[Hashable, Column] = defaultdict(list)
        for turn, entry in enumerate(column):
            for use, slot in entry.uses:
                if use not in looped and len(found := followers[_pattern(use), slot]) == turn:
                    newer = (x for x in use.operands if x.operands and x.node.order > loop.began)
                    if all(
                        x in found[-1:] or loop.places.get(x, (0, -1))[1] == turn for x in newer
                    ):
                        found.append(use)
        for found in followers.values():
            if len(found) == len(column):
                take(found)
    loop.columns.sort(key=lambda column: column[-1].node.order)


def listing(column: Column, scope: Scope) -> tuple[str, range] | None:
    """("hs[", range(8)) for values that the user has as hs[0] to hs[7]."""
    found = [re.fullmatch(r"(\w+\[)(\d+)\]", scope.name_of(x.node) or "") for x in column[:-1]]
    matches = [match for match in found if match]
    if len(matches) < len(found) or len({match[1] for match in matches}) > 1:
        return None
    times = _as_range([int(match[2]) for match in matches], len(column))
    return (matches[0][1], times) if times else None


def _as_range(numbers: list[int], length: int) -> range | None:
    steps = {b - a for a, b in pairwise(numbers)}
    if steps not in ({1}, {-1}):
        return None
    step = steps.pop()
    return range(numbers[0], numbers[0] + step * length, step)


def _counters(loop: Loop, scope: Scope) -> Iterator[range]:
    """How the user's code seems to count the turns."""
    for _, _, operands in loop.inputs():
        if found := scope.sequence_name([x.value for x in operands]):
            stop, step = found[1].stop, found[1].step
            yield range(stop - step * len(loop.times), stop, step)
    for column in loop.columns:
        for parts in zip(*[entry.settings.get("index", ()) for entry in column], strict=False):
            if all(type(n) is int for n in parts) and (times := _as_range([*parts], len(column))):
                yield times
    yield from (found[1] for column in loop.columns if (found := listing(column, scope)))
    if any(
        _pattern(x.operands[slot]) == _pattern(state[-1]) for x, slot, state, _ in loop.starts()
    ):
        yield range(1, len(loop.times) + 1)  # turn 0 worked on constants, and left a shorter trace
