"""How arrays lie in memory, which decides `ravel("K")` and whether a reshape is a view."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def axis_order(x: Any) -> tuple[int, ...]:
    """Its axes from the outermost in memory, or none if that is their usual order.

    Some functions keep only an exact Fortran order, so a last item tells that from its like.
    """
    if type(x) is not np.ndarray or x.ndim < 2 or x.flags.c_contiguous:
        return ()
    axes = [axis for axis, length in enumerate(x.shape) if length > 1 and x.strides[axis]]
    order = sorted(axes, key=lambda axis: -abs(x.strides[axis]))
    return () if order == axes else (*order, x.flags.f_contiguous)


def arrangement(x: Array) -> Callable[[Array], Array] | None:
    """What copies an array to the order and gaps of `x`, each gap narrowed. None for C order."""
    axes = [axis for axis, length in enumerate(x.shape) if length > 1]
    if x.flags.c_contiguous or not all(x.strides[axis] for axis in axes):
        return None
    steps, first, size, dense = [0] * x.ndim, 0, 1, x.itemsize
    for axis in sorted(axes, key=lambda axis: abs(x.strides[axis])):
        length, stride = x.shape[axis], x.strides[axis]
        step = size + (abs(stride) != dense)
        steps[axis] = step if stride > 0 else -step
        first += (length - 1) * step * (stride < 0)
        size, dense = step * length, abs(stride) * length

    def arranged(y: Array) -> Array:
        strides = [step * y.itemsize for step in steps]
        new = np.ndarray(y.shape, y.dtype, np.empty(size, y.dtype), first * y.itemsize, strides)
        new[...] = y
        return new

    return arranged


def laid_out_as(model: Array, x: Array) -> Array:
    if x.strides == model.strides:
        return x
    return (arrangement(model) or np.ascontiguousarray)(x)
