"""The arrays of a page: each one once, in binary, and cut short if there are too many numbers."""

from bisect import bisect_right
from typing import Any

import numpy as np

from ...core.table import Value
from ...explanations.numbers import statistics

Json = dict[str, Any]
_MOST_IN_ALL = 750_000  # about 4 MB of page
_MOST_OF_ONE = 2**17
_ALWAYS_WHOLE = 24
_MOST_IN_PASSING = 640


class Arrays:
    def __init__(self) -> None:
        self._places: dict[int, int] = {}
        self._arrays: list[Value] = []
        self._on_cards: set[int] = set()

    def add(self, x: Value, on_a_card: bool = False) -> int | None:
        """Its place in the page's list. What only a step shows is the first to be left out."""
        if x is None:
            return None
        place = self._places.setdefault(id(x), len(self._arrays))
        if place == len(self._arrays):
            self._arrays.append(x)
        if on_a_card:
            self._on_cards.add(place)
        return place

    def packed(self) -> tuple[list[Json], bytes]:
        """A description of each array, and the bytes that the descriptions point into."""
        descriptions, numbers = [], bytearray()
        for x, count in zip(self._arrays, self._counts(), strict=True):
            part = _narrowed(np.ravel(x)[:count].astype("<f8"))
            numbers += bytes(-len(numbers) % part.itemsize)
            where = {"at": len(numbers), "count": count, "bytes": part.itemsize}
            facts = statistics(x) if np.ndim(x) else {}
            descriptions.append(where | {"shape": np.shape(x), "facts": facts})
            numbers += part.tobytes()
        return descriptions, bytes(numbers)

    def _counts(self) -> list[int]:
        """How many numbers of each array to keep. The largest give way first."""
        sizes = np.array([np.size(x) for x in self._arrays], int)
        is_on_a_card = np.isin(np.arange(len(sizes)), list(self._on_cards))
        limits, held = range(_ALWAYS_WHOLE + 1, _MOST_OF_ONE + 1), sizes[is_on_a_card]
        most = _ALWAYS_WHOLE + bisect_right(
            limits, _MOST_IN_ALL, key=lambda limit: held.clip(max=limit).sum()
        )
        for in_passing in (_MOST_IN_PASSING, _ALWAYS_WHOLE):
            counts = np.where(is_on_a_card, sizes.clip(max=most), sizes * (sizes <= in_passing))
            if counts.sum() <= _MOST_IN_ALL:
                break
        return counts.tolist()


def _narrowed(x: Value) -> Value:
    """In half the bytes, unless it is small anyway or lies beyond their range."""
    if x.size <= _ALWAYS_WHOLE:
        return x
    narrow = x.astype("<f4")
    is_lost = np.isfinite(x) & (np.abs(narrow - x) > 1e-7 * np.abs(x))
    return x if is_lost.any() else narrow
