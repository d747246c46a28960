"""Many small writes to one large tensor, so that a loop of n `A[i] = v` costs O(n).

A recorded write copies the whole array. A draft only notes, for each element, which write it now
comes from. A read picks from those writes, and the whole array is made once, when it is needed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arraylike.indexing import ARRAY, Index, getitem, join_index, setitem
from ..core.rules import concatenate
from ..core.table import Value
from ..modes import Switch

_MOST_SOURCES = 8  # of one read. With more, making the whole array is cheaper
_MOST_READS = 64  # since the last write. After that, the loop has probably ended


class Draft:
    """The Tensor `start`, and the writes to it so far. Index arrays are plain arrays here."""

    def __init__(self, start: Any) -> None:
        self.start = start
        self.written: list[Any] = [None]  # the flat Tensors of the writes, numbered from 1
        self.source = np.zeros(start.shape, np.intp)  # each element's write, or 0 for none
        self.place = np.zeros(start.shape, np.intp)  # and its position in that write
        self.reads: list[tuple[Index, Any]] = []  # these bypass the whole, but count in its .grad

    def write(self, flat: Any, shape: tuple[int, ...], key: Index) -> None:
        """Note `tensor[key] = flat.reshape(shape)`. NumPy checks the key, and broadcasts."""
        self.place[key] = np.arange(flat.size).reshape(shape) if shape else 0
        self.source[key] = len(self.written)
        self.written.append(flat)
        self.reads.clear()

    def read(self, index: Index, arrays: Sequence[Value]) -> Any:
        """A part of the tensor, or None if it is better taken from the whole."""
        key = join_index(index, arrays)
        source, place = self.source[key], self.place[key]
        sources = set(source.ravel().tolist()) if is_small(source, self.source) else None
        if not sources or len(sources) > _MOST_SOURCES or len(self.reads) >= _MOST_READS:
            return None
        flat = self.written[sources.pop()] if len(sources) == 1 else None
        if flat is not None and flat.requires_grad:  # a constant would drop its share of `.grad`
            part = flat[place if place.shape else int(place)]
        else:
            part = self._overwritten(getitem(self.start, *arrays, index=index), source, place)
        self.reads.append((key, part))
        return part.copy()

    def catch_up(self, tensor: Any) -> Any:
        """Give `tensor` all of its value, which ends the draft."""
        with Switch(records=True, observer=None):
            whole = self._overwritten(self.start, self.source, self.place)
        tensor._pending = None
        tensor._follow(whole)
        return tensor

    def _overwritten(self, old: Any, source: Value, place: Value) -> Any:
        changed = source != 0
        if not changed.any():
            return old.copy()
        numbers, which = np.unique(source[changed], return_inverse=True)
        writes = [self.written[number] for number in numbers]
        starts = np.cumsum([0, *[write.size for write in writes]])
        new = getitem(concatenate(*writes, axis=0), starts[which] + place[changed], index=(ARRAY,))
        return setitem(old, new, changed, index=(ARRAY,))


def is_small(part: Value, whole: Value) -> bool:
    """Whether noting each element of `part` costs less than copying `whole`."""
    return part.size * 16 <= whole.size
