"""Following a NaN or an infinity, element by element, to the operation where it began."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.table import Value
from .formulas import slope
from .numbers import position_in
from .record import Entry, Record

Position = tuple[int, ...]


@dataclass
class Fault:
    """Where a NaN or an infinity began."""

    entry: Entry
    position: Position
    value: float
    slot: int | None = None  # the operand whose share it is, if it began in the backward pass
    backward: bool = False
    turned_nan_at: Entry | None = None  # where an infinity went on to make a NaN


def find_faults(record: Record) -> list[Fault]:
    """The origins of what spoils the result or a gradient. A NaN that nothing reads is no fault."""
    if (position := _first_bad(record.root.value)) is not None:
        return [_forward_origin(record.root, position)]
    faults: dict[Entry, Fault] = {}
    followed: set[Entry] = set()
    for parameter in record.parameters:
        if (position := _first_bad(parameter.gradient)) is not None:
            fault = _backward_origin(parameter, position, followed)
            if fault:
                faults.setdefault(fault.entry, fault)
    return list(faults.values())


def element(x: Value, position: Position) -> float:
    """The element of `x` that broadcasting puts at `position`."""
    return float(np.asarray(x)[_narrowed(position, np.shape(x))])


def _narrowed(position: Position, shape: tuple[int, ...]) -> Position:
    own = position[len(position) - len(shape) :]
    return tuple(i if n > 1 else 0 for i, n in zip(own, shape, strict=True))


def _first_bad(x: Value, among: Value = True) -> Position | None:
    for bad in (np.isnan(x) & among, np.isinf(x) & among):
        if bad.any():
            return position_in(np.shape(bad), np.argmax(bad))
    return None


def _bad_at(x: Value, position: Position) -> Position | None:
    """Where `x` has the element that broadcasting puts at `position`, unless that is finite."""
    return None if np.isfinite(element(x, position)) else _narrowed(position, np.shape(x))


def _forward_origin(entry: Entry, position: Position) -> Fault:
    turned = None
    while True:
        value = element(entry.value, position)
        source = _bad_operand(entry, position)
        if source is None:
            return Fault(entry, position, value, turned_nan_at=turned)
        if np.isnan(value) and np.isinf(element(source[0].value, source[1])):
            if not source[0].operands:  # a given infinity, such as a mask, is meant
                return Fault(entry, position, value)
            turned = entry
        entry, position = source


def _bad_operand(entry: Entry, position: Position) -> tuple[Entry, Position] | None:
    """The operand's element that spoilt this one: a NaN first, and a result before a constant."""
    found = []
    for slot, operand in enumerate(entry.operands):
        if np.isfinite(operand.value).all():
            continue
        if entry.op == "where" and slot != (1 if element(entry.operands[0].value, position) else 2):
            continue  # it was not selected
        if entry.is_elementwise:
            at = _bad_at(operand.value, position)
        else:
            at = _first_bad(operand.value, _read_by(entry, slot, position))
        if at is not None:
            found.append((operand, at))
    found.sort(key=lambda pair: (np.isinf(element(pair[0].value, pair[1])), not pair[0].operands))
    return found[0] if found and not found[0][0].is_number else None


def _read_by(entry: Entry, slot: int, position: Position) -> Value:
    """Which of an operand's elements went into one element of the result."""
    primitive, operand = entry.node.primitive, entry.operands[slot]
    if not (primitive and primitive.routes and operand.node.requires_grad) or entry.is_opaque:
        return True
    only = np.zeros_like(entry.value)
    only[position] = 1
    share = slope(entry, slot, only[()])
    return share != 0 if share.shape == operand.shape else True


def _backward_origin(entry: Entry, position: Position, followed: set[Entry]) -> Fault | None:
    """None if the trail joins one that was already followed."""
    while entry not in followed:
        followed.add(entry)
        spoilt = (
            (use, slot)
            for use, slot in entry.uses
            if not np.isfinite(use.share_peak(slot)) and not np.isfinite(use.share(slot)[position])
        )
        use, slot = next(spoilt, (None, 0))
        if use is None:  # each share is finite, but not their sum
            return Fault(entry, position, element(entry.gradient, position), backward=True)
        share = use.raw_share(slot)
        at = _first_bad(share) or (0,) * share.ndim
        first_bad = partial(_bad_at, position=at) if use.is_elementwise else _first_bad
        if (upstream := first_bad(use.gradient)) is None:
            for operand in (use, *use.operands):  # the forward pass may have hidden a bad value
                if (hidden := first_bad(operand.value)) is not None:
                    return _forward_origin(use if operand.is_number else operand, hidden)
            return Fault(use, at, element(share, at), slot, backward=True)
        entry, position = use, upstream
    return None
