"""Reading and writing parts of an array, and the gradients of doing so.

An index is split in two. Its arrays are passed as inputs, like any other data. The rest is the
`index` setting: a tuple in which `ARRAY` marks where each array belongs.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .primitives import keep
from .table import StandIn, Value, row

Index = tuple[Any, ...]
ARRAY = "array"


def split_index(key: Any) -> tuple[Index, list[Value]]:
    """Separate what was written between the brackets into an `index` and its arrays."""
    index: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if type(part) is int or part is None or part is Ellipsis:
            index.append(part)
        elif type(part) is slice:
            bounds = (part.start, part.stop, part.step)
            index.append(slice(*[None if n is None else operator.index(n) for n in bounds]))
        elif isinstance(part, np.integer):
            index.append(int(part))
        else:
            index.append(ARRAY)
            arrays.append(_index_array(part))
    return tuple(index), arrays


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
    remaining = iter(arrays)
    return tuple([next(remaining) if part is ARRAY else part for part in index])


def _may_repeat(arrays: Sequence[Value]) -> bool:
    return any(array.dtype.kind != "b" and array.size > 1 for array in arrays)


class Piece(NamedTuple):
    """A gradient that is zero outside one part of its array.

    The walk collects these and fills the array once, so reading `x[i]` n times costs O(n).
    """

    gradient: Value
    at: Index
    arrays: Sequence[Value]


def assemble(pieces: Sequence[Piece], shape: tuple[int, ...]) -> Value:
    """Add up pieces into one array."""
    operands = [operand for piece in pieces for operand in (piece.gradient, *piece.arrays)]
    return scatter(*operands, indices=tuple([piece.at for piece in pieces]), shape=shape)


def as_pieces(operands: Iterable[Value], indices: Sequence[Index]) -> Iterator[Piece]:
    """The pieces that `scatter` was given."""
    remaining = iter(operands)
    for index in indices:
        yield Piece(next(remaining), index, [next(remaining) for part in index if part is ARRAY])


def _scatter(*operands: Value, indices: Sequence[Index], shape: tuple[int, ...]) -> Value:
    total = np.zeros(shape, operands[0].dtype)
    for gradient, index, arrays in as_pieces(operands, indices):
        if not arrays:
            total[index] += gradient
        elif _may_repeat(arrays):
            np.add.at(total, join_index(index, arrays), gradient)  # `+=` would count a repeat once
        else:
            total[join_index(index, arrays)] += gradient
    return total


def _gather(g: Value, out: Value, *operands: Value, indices: Any, shape: Any) -> list[Value]:
    shares = []
    for _, index, arrays in as_pieces(operands, indices):
        shares += [getitem(g, *arrays, index=index), *[None] * len(arrays)]
    return shares


def _setitem(x: Value, new: Value, *arrays: Value, index: Index) -> Value:
    result = np.array(x)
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
    lambda x, *arrays, index: x[join_index(index, arrays) if arrays else index],
    lambda g, out, x, *arrays, index: Piece(g, index, arrays),
    routes=True,
)
scatter = row("scatter", _scatter, joint_rule=_gather, routes=True)
setitem = row(
    "setitem",
    _setitem,
    lambda g, out, x, new, *arrays, index: setitem(g, 0, *arrays, index=index),
    _setitem_new,
    routes=True,
)
