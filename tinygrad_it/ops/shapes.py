"""Reshaping, and moving axes: what NumPy returns as a view."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Value
from .operands import as_shape, view_of


@overloads(np.reshape)
def reshape(a: Value, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    if copy:
        return reshape(a, shape, order).copy()
    if copy is False:
        raise UnsupportedError("copy=False, since a Tensor promises no layout in memory")
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    if order != "C":
        raise UnsupportedError(f"order={order!r}")
    shape = as_shape(shape)
    part = p.reshape(a, shape=shape)
    return a.lend(part, None, lambda x: x.reshape(shape), may_copy=True)


@overloads(np.ravel)
def ravel(a: Value, order: str = "C") -> Value:
    if order != "C":
        return ravel(a.T) if order == "F" else reshape(a, a.size, order)
    return a.lend(p.reshape(a, shape=(a.size,)), None, np.ravel, may_copy=True)


@overloads(np.expand_dims)
def expand_dims(a: Value, axis: Any) -> Value:
    ndim = a.ndim + len(as_shape(axis))
    new, lengths = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return reshape(a, [1 if i in new else next(lengths) for i in range(ndim)])


@overloads(np.squeeze)
def squeeze(a: Value, axis: Axis = None) -> Value:
    ones = tuple([i for i, n in enumerate(a.shape) if n == 1])
    gone = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not set(gone) <= set(ones):
        raise ValueError(f"cannot squeeze axis {axis} of shape {a.shape}: its length is not 1.")
    return reshape(a, [n for i, n in enumerate(a.shape) if i not in gone])


def _at_least(*new_axes: Any) -> Callable[..., Value]:
    """`new_axes[n]` are those to add to an array of `n` dimensions."""

    def widen(*arrays: Any) -> Value:
        results = [
            np.expand_dims(a, new_axes[a.ndim]) if a.ndim < len(new_axes) else a
            for a in map(as_array, arrays)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    return widen


OVERLOADS[np.atleast_1d] = _at_least(0)
OVERLOADS[np.atleast_2d] = _at_least((0, 1), 0)
OVERLOADS[np.atleast_3d] = _at_least((0, 1, 2), (0, 2), 2)


@overloads(np.transpose)
def transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(
            f"use swapaxes to exchange two axes, or .mT for the last two: transpose of shape "
            f"{a.shape} needs all {a.ndim} axes in their new order, not {axes}."
        )
    axes = tuple(order)
    return a.lend(p.transpose(a, axes=axes), None, lambda x: x.transpose(axes))


@overloads(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[i], order[j] = j, i
    return transpose(a, order)


@overloads(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Value, /) -> Value:
    return swapaxes(x, -1, -2)


@overloads(np.moveaxis)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    if len(source) != len(destination):
        raise ValueError("np.moveaxis needs as many destinations as sources.")
    moved = dict(zip(destination, source, strict=True))
    others = (i for i in range(a.ndim) if i not in source)
    return transpose(a, [moved[i] if i in moved else next(others) for i in range(a.ndim)])


@overloads(np.rollaxis)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@overloads(np.flip)
def flip(m: Value, axis: Axis = None) -> Value:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if i in axes else None) for i in range(m.ndim)])]


OVERLOADS[np.flipud] = lambda m: flip(m, 0)
OVERLOADS[np.fliplr] = lambda m: flip(m, 1)


@overloads(np.rot90)
def rot90(m: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    i, j = normalize_axis_tuple(axes, m.ndim)
    flipped = flip(m, [(), (j,), (i, j), (i,)][k % 4])
    return swapaxes(flipped, i, j) if k % 2 else flipped


@overloads(np.broadcast_to)
def broadcast_to(array: Value, shape: Any) -> Value:
    shape = as_shape(shape)
    return view_of(array, p.broadcast_to(array, shape=shape), lambda x: np.broadcast_to(x, shape))


@overloads(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Value, ...]:
    arrays = [as_array(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])
