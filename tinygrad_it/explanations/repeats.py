"""Where a sequence of operations repeats itself, which is the trace that a loop leaves."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

_SHORT_PERIODS = range(1, 41)
_LIKELY_PERIODS = 24
Codes = NDArray[np.intp]
Run = tuple[int, int]  # a start and a stop


def coded(patterns: Iterable[Hashable]) -> Codes:
    """A number for each pattern, the same for equal ones."""
    numbering: dict[Hashable, int] = {}
    return np.array([numbering.setdefault(x, len(numbering)) for x in patterns], np.intp)


def periods(codes: Codes) -> list[int]:
    """Every short period, and the commonest distances between two operations of a kind."""
    order = np.argsort(codes, kind="stable")
    gaps, votes = np.unique(np.diff(order)[np.diff(codes[order]) == 0], return_counts=True)
    likely = gaps[np.argsort(-votes * gaps, kind="stable")[:_LIKELY_PERIODS]].tolist()
    return sorted(period for period in {*_SHORT_PERIODS, *likely} if 2 * period <= len(codes))


def runs_of(codes: Codes, period: int) -> list[Run]:
    """The runs in which a stretch of `period` codes comes twice or more."""
    same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
    spans = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
    long = spans[spans[:, 1] - spans[:, 0] >= period]
    return [(start, stop + period) for start, stop in long.tolist()]


def shortest_period(body: Codes) -> int:
    data = body.tobytes()
    return -(-(data + data).find(data, body.itemsize) // body.itemsize)
