"""Reshaping, and moving axes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import primitives as p
from ..core.arrays import as_array
from ..core.dispatch import UnsupportedError
from ..core.table import OVERLOADS, Value, overloads

OVERLOADS[np.shape] = lambda a: a.shape
OVERLOADS[np.ndim] = lambda a: a.ndim
OVERLOADS[np.result_type] = lambda *xs: np.result_type(*[_dtype_or_self(x) for x in xs])


def _dtype_or_self(x: Any) -> Any:
    return x.dtype if hasattr(x, "_apply") else x


def as_shape(shape: Any) -> p.Axes:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


@overloads(np.reshape)
def reshape(a: Value, shape: Any, order: str = "C") -> Value:
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    if order != "C":
        raise UnsupportedError(f"order={order!r}")
    return a._lend(a._apply(p.reshape, (a,), {"shape": as_shape(shape)}))


@overloads(np.ravel)
def ravel(a: Value, order: str = "C") -> Value:
    return reshape(a, -1, order)


@overloads(np.transpose)
def transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return a._lend(a._apply(p.transpose, (a,), {"axes": tuple(order)}))


@overloads(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[i], order[j] = j, i
    return a._lend(a._apply(p.transpose, (a,), {"axes": tuple(order)}))


@overloads(np.broadcast_to)
def broadcast_to(array: Value, shape: Any) -> Value:
    return array._lend(p.broadcast_to(array, shape=as_shape(shape)))


@overloads(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Value:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        parts, axis = [part.reshape(-1) for part in parts], 0
    return p.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))


@overloads(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    parts = [as_array(part) for part in arrays]
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"np.stack needs parts of one shape, not {sorted(shapes)}.")
    return p.concatenate(*[p.reshape(part, shape=shape) for part in parts], axis=axis)


@overloads(np.dot)
def dot(a: Any, b: Any) -> Value:
    return p.matmul(as_array(a), as_array(b))


@overloads(np.zeros_like)
def zeros_like(a: Value, dtype: Any = None) -> Value:
    return a._from_array(np.zeros(a.shape, dtype or a.dtype))
