"""Sums, means and their relatives."""

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..core import primitives as p
from ..core.methods import Axis
from ..core.table import OVERLOADS, Primitive, Value


def axes_of(x: Value, axis: Axis) -> p.Axes:
    """`axis` as a sorted tuple of non-negative axes."""
    if axis is None:
        return tuple(range(x.ndim))
    if type(axis) is int and -x.ndim <= axis < x.ndim:
        return (axis % x.ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _reduction(primitive: Primitive, default_axis: Axis) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = default_axis,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Value:
        a = a if dtype is None else a.astype(dtype)
        return a._apply(primitive, (a,), {"axis": axes_of(a, axis), "keepdims": bool(keepdims)})

    return reduce


OVERLOADS[np.sum] = _reduction(p.reduce_sum, None)
OVERLOADS[np.mean] = _reduction(p.reduce_mean, None)
OVERLOADS[np.max] = OVERLOADS[np.amax] = _reduction(p.reduce_max, None)
OVERLOADS[np.min] = OVERLOADS[np.amin] = _reduction(p.reduce_min, None)
OVERLOADS[np.add.reduce] = _reduction(p.reduce_sum, 0)
OVERLOADS[np.maximum.reduce] = _reduction(p.reduce_max, 0)
OVERLOADS[np.minimum.reduce] = _reduction(p.reduce_min, 0)
