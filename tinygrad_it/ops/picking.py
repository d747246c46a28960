"""Functions that pick, reorder or repeat elements. Each is an index, and so has its gradient."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.indexing import ARRAY, scatter
from ..core import rules as p
from ..core.table import OVERLOADS, Value
from .inspecting import argsort
from .operands import along, as_setting, cast, one_axis, permuted, picked, reshaped, view_of


def _positions(indices: Any) -> Value:
    """Booleans count as 0 and 1 here, not as a mask."""
    indices = as_array(indices)
    return cast(indices, np.intp) if indices.dtype == bool else indices


@overloads(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    a, axis = one_axis(as_array(a), axis)
    indices = _positions(indices)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    return along(a, axis, indices)


@overloads(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    arr, axis = one_axis(as_array(arr), axis)
    indices = as_array(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"np.take_along_axis needs integer indices, not {indices.dtype}.")
    if indices.ndim != arr.ndim:
        raise ValueError(
            f"np.take_along_axis needs indices with as many axes as the array, not shape "
            f"{indices.shape} for {arr.shape}. Add one with [..., None]."
        )
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return picked(arr, tuple(key))


@overloads(np.sort)
def sort(
    a: Value, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Value:
    axis = axis if axis is None else normalize_axis_index(axis, a.ndim)
    return take_along_axis(a, argsort(a, axis, kind, descending=descending), axis)


@overloads(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    a, axis = one_axis(as_array(a), axis)
    counts = as_setting(repeats, "repeats")
    if counts.size != 1 or counts.dtype.kind not in "iu" or counts.item() < 0:
        return along(a, axis, np.repeat(np.arange(a.shape[axis]), counts))
    # As a broadcast, the gradient is one sum rather than a scatter.
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spaced = reshaped(a, (*before, n, 1, *after))
    copies = p.broadcast_to(spaced, shape=(*before, n, counts.item(), *after))
    return reshaped(copies, (*before, n * counts.item(), *after))


@overloads(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Value:
    arr, axis = one_axis(as_array(arr), axis)
    return along(arr, axis, np.delete(np.arange(arr.shape[axis]), _as_places(obj)))


@overloads(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Value:
    arr, axis = one_axis(as_array(arr), axis)
    values = cast(as_array(values), arr.dtype)
    if arr.dtype.kind != "f":
        raise UnsupportedError(f"an array of {arr.dtype}, which would round the new values")
    # Let NumPy arrange the elements' numbers, and then fetch the elements.
    old = np.arange(arr.size).reshape(arr.shape)
    new = arr.size + np.arange(values.size).reshape(values.shape)
    return picked(np.append(arr, values), np.insert(old, _as_places(obj), new, axis))


def _as_places(obj: Any) -> Any:
    return obj if isinstance(obj, slice | list | int) else as_setting(obj, "the positions")


# Diagonals and triangles


def _diagonal_places(rows: int, columns: int, offset: int) -> tuple[Value, Value]:
    steps = np.arange(max(-offset, 0), min(rows, columns - offset))
    return steps, steps + offset


@overloads(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    pair = normalize_axis_tuple((axis1, axis2), a.ndim)
    matrices = permuted(a, [*(i for i in range(a.ndim) if i not in pair), *pair])
    places = _diagonal_places(a.shape[axis1], a.shape[axis2], operator.index(offset))
    return view_of(a, picked(matrices, (..., *places)), lambda x: np.diagonal(x, offset, *pair))


@overloads(np.trace)
def trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Value:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


OVERLOADS[np.linalg.diagonal] = lambda x, /, *, offset=0: diagonal(x, offset, -2, -1)
OVERLOADS[np.linalg.trace] = lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype)


@overloads(np.fill_diagonal)
def fill_diagonal(a: Value, val: Any) -> None:
    if type(a) is np.ndarray or a.ndim != 2:
        raise UnsupportedError("filling anything but a Tensor with two axes")
    places, values = _diagonal_places(a.shape[0], a.shape[1], 0), as_array(val)
    if values.size:  # NumPy repeats them as often as it needs
        a[places] = picked(reshaped(values, [values.size]), places[0] % values.size)


@overloads(np.diagflat)
def diagflat(v: Value, k: int = 0) -> Value:
    n = v.size + abs(k := operator.index(k))
    places = _diagonal_places(n, n, k)
    return scatter(reshaped(v, [v.size]), *places, indices=((ARRAY, ARRAY),), shape=(n, n))


@overloads(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag needs a vector or a matrix, not shape {v.shape}.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def _lower_triangle(m: Value, k: int) -> Value:
    return np.tri(m.shape[normalize_axis_index(-min(m.ndim, 2), m.ndim)], m.shape[-1], k, bool)


OVERLOADS[np.tril] = lambda m, k=0: p.keep(m, _lower_triangle(m, k))
OVERLOADS[np.triu] = lambda m, k=0: p.keep(m, ~_lower_triangle(m, k - 1))
