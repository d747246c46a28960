"""Reading and writing parts of an array, and the gradients of doing so.

An index is split in two. Its arrays are passed as inputs, like any other data. The rest is the
`index` setting: a tuple in which `ARRAY` marks where each array belongs.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.graph import Sparse
from ..core.rules import keep
from ..core.table import Primitive, StandIn, Value, row

Index = tuple[Any, ...]
ARRAY = "array"
_IS_32_BIT = np.dtype(np.intp).itemsize == 4  # as under Pyodide


def split_index(key: Any) -> tuple[Index, list[Value]]:
    """Separate what was written between the brackets into an `index` and its arrays."""
    index: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if type(part) is int or part is None or part is Ellipsis:
            index.append(part)
        elif type(part) is slice:
            index.append(slice(_bound(part.start), _bound(part.stop), _bound(part.step)))
        elif isinstance(part, np.integer):
            index.append(int(part))
        else:
            index.append(ARRAY)
            arrays.append(_index_array(part))
    return tuple(index), arrays


def _bound(n: Any) -> int | None:
    return None if n is None else operator.index(n)


def _index_array(part: Any) -> Value:
    array: Value = part if isinstance(part, StandIn) else np.asarray(part)
    if array.dtype.kind in "biu":
        return array
    if array.size == 0:
        return np.zeros(array.shape, int)
    raise IndexError(
        f"an index must hold integers or booleans, not {array.dtype}. Convert it with .astype(int)."
    )


def join_index(index: Index, arrays: Iterable[Value]) -> Index:
    """Undo `split_index`."""
    if len(index) == 1 and index[0] is ARRAY:
        key = tuple(arrays)
    else:
        remaining = iter(arrays)
        key = tuple([next(remaining) if part is ARRAY else part for part in index])
    if _IS_32_BIT:
        _check_width(key)
    return key


def _check_width(key: Index) -> None:
    """NumPy would drop the upper bits of an array's index, and read element 0 for 2**40."""
    for part in key:
        is_wide = isinstance(part, np.ndarray | np.generic) and not np.can_cast(part.dtype, np.intp)
        ends = (part.min(), part.max()) if is_wide and part.size else (part,) * (type(part) is int)
        for end in ends:
            if not -(2**31) <= int(end) < 2**31:
                raise IndexError(f"index {end} is out of bounds for any axis")


class TracedKey(tuple[Any, ...]):
    """An index with stand-ins for ints, which takes a view as the ints would."""

    def __contains__(self, item: object) -> bool:
        return any(part is item for part in self)


def _may_repeat(arrays: Sequence[Value]) -> bool:
    return any(array.dtype.kind != "b" and array.size > 1 for array in arrays)


def _may_have_a_favourite(rows: Value) -> bool:
    """However large a table is, most may look up one row. A sample tells, unless it is traced."""
    if type(rows) is not np.ndarray or not _may_repeat([rows]):
        return _may_repeat([rows])
    return bool(
        np.unique(rows.flat[:: rows.size // 256 | 1], return_counts=True)[1].max()
        > 2**21 / rows.size + 3
    )


class Piece(Sparse):
    """A gradient that is zero outside one part of the array `whole`.

    Adding only collects these, and the array is filled once, so reading `x[i]` n times costs O(n).
    """

    def __init__(self, operands: Sequence[Value], index: Any, whole: Value) -> None:
        self.operands, self.index = operands, index  # the part's gradient, then the index's arrays
        self.shape, self.dtype = whole.shape, operands[0].dtype

    def __add__(self, other: Value) -> "_Pile":
        return (other if isinstance(other, _Pile) else _Pile() + other) + self

    def dense(self) -> Value:
        return self.assemble([self])

    def assemble(self, pieces: Sequence["Piece"]) -> Value:
        """The sum of `pieces`, which are all of this kind and of this whole."""
        operands = [operand for piece in pieces for operand in piece.operands]
        indices = tuple([piece.index for piece in pieces])
        if not self._adds_too_many(pieces):
            return scatter(*operands, indices=indices, shape=self.shape)
        operands = [x.astype(float) if x.dtype.kind == "f" else x for x in operands]
        return scatter(*operands, indices=indices, shape=self.shape).astype(self.dtype)

    def _adds_too_many(self, pieces: Sequence["Piece"]) -> bool:
        """Repeats are added one after another, and in float16 2048 + 1 is 2048."""
        if self.dtype.itemsize != 4:
            return self.dtype.itemsize < 4
        lookups = sum([piece.operands[-1].size for piece in pieces if ARRAY in piece.index])
        terms = sum([piece.operands[0].size for piece in pieces])
        keys = (piece.operands[1] for piece in pieces if len(piece.operands) == 2)
        is_crowded = terms > 4 * math.prod(self.shape)
        return lookups > 2**15 and (is_crowded or any(map(_may_have_a_favourite, keys)))


class _Pile(Piece):
    """The shares of one gradient so far: its pieces, and the sum of the rest."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.rest: Value = None

    def __add__(self, share: Value) -> "_Pile":
        if isinstance(share, Piece):
            self.pieces.append(share)
        else:
            self.rest = share if self.rest is None else self.rest + share
        return self

    def dense(self) -> Value:
        total = self.pieces[0].assemble(self.pieces)
        return total if self.rest is None else total + self.rest


def scattered(
    operands: Sequence[Value], indices: Sequence[Index]
) -> Iterator[tuple[Value, Index, Sequence[Value]]]:
    """What `scatter` was given, as a gradient, its index and that index's arrays for each piece."""
    start = 0
    for index in indices:
        stop = start + 1 + index.count(ARRAY)
        yield operands[start], index, operands[start + 1 : stop]
        start = stop


def _scatter(
    *operands: Value, indices: Sequence[Index], shape: tuple[int, ...], add_at: Any = np.add.at
) -> Value:
    total = np.zeros(shape, operands[0].dtype)
    for number, (gradient, index, arrays) in enumerate(scattered(operands, indices)):
        key = join_index(index, arrays) if arrays else index
        if arrays and _may_repeat(arrays):
            add_at(total, key, gradient)  # `+=` would count a repeat once
        elif number:
            total[key] += gradient
        else:
            total[key] = gradient
    return total


def _gather(g: Value, out: Value, *operands: Value, indices: Any, shape: Any) -> list[Value]:
    shares = []
    for _, index, arrays in scattered(operands, indices):
        shares += [getitem(g, *arrays, index=index), *[None] * len(arrays)]
    return shares


def _setitem(x: Value, new: Value, *arrays: Value, index: Index) -> Value:
    result = np.array(x)
    if any(array.ndim > 1 for array in arrays) and _may_repeat(arrays):
        # NumPy may write in the order of memory, and the rule must know which write is the last.
        arrays = tuple([np.asarray(array, order="C") for array in arrays])
        new = np.asarray(new, order="C") if np.ndim(new) else new
    result[join_index(index, arrays)] = new
    return result


def _setitem_new(g: Value, out: Value, x: Value, new: Value, *arrays: Value, index: Index) -> Value:
    share = getitem(g, *arrays, index=index)
    if not _may_repeat(arrays):
        return share
    # Of several writes to one element only the last counts. Number them to see which that was.
    writes = np.arange(math.prod(share.shape)).reshape(share.shape)
    last = setitem(np.zeros(x.shape, int), writes, *arrays, index=index)
    return keep(share, getitem(last, *arrays, index=index) == writes)


getitem = row(
    "getitem",
    lambda x, *arrays, index: x[join_index(index, arrays) if arrays or _IS_32_BIT else index],
    lambda g, out, x, *arrays, index: Piece((g, *arrays), index, x),
    selects=True,
)
scatter = row("scatter", _scatter, joint_rule=_gather, routes=True)
setitem: Primitive = row(
    "setitem",
    _setitem,
    lambda g, out, x, new, *arrays, index: setitem(g, 0, *arrays, index=index),
    _setitem_new,
    selects=True,
)
