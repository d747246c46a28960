"""Reading arguments as NumPy does, and taking parts of a value without making a view of it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError
from ..arraylike.indexing import getitem, split_index
from ..arraylike.methods import Axis
from ..arraylike.operators import Operand
from ..core import rules as p
from ..core.table import Value


def as_floats(x: Any) -> Value:
    """`x` as an array or Tensor of floats."""
    x = as_array(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def as_operand(x: Any) -> Value:
    """`as_array`, but a Python number stays one, so that it does not widen a float32."""
    return x if type(x) in (int, float) else as_array(x)


def as_shape(shape: Any) -> p.Axes:
    if type(shape) is int:
        return (shape,)
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def as_setting(value: Any, name: str) -> Value:
    """An argument that decides which elements are read, and so has to be known in advance."""
    if getattr(value, "requires_grad", False):
        raise UnsupportedError(f"a gradient in {name}")
    return np.asarray(value)


def leave_to_numpy_unless_tensor(*operands: Any) -> None:
    """With no gradient to follow, a program can hold NumPy's own call as one operation."""
    if not any(hasattr(x, "requires_grad") for x in operands):
        raise UnsupportedError("these operands")


def is_traced(x: Value) -> bool:
    """Of a value without a gradient: whether its numbers are unknown as yet."""
    return isinstance(x, Operand) and not x._gives_numbers()


def require_square(a: Value, function: str) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{function} needs square matrices, not shape {a.shape}.")


_ALL_AXES = [tuple(range(ndim)) for ndim in range(65)]  # NumPy allows no more


def axes_of(x: Value, axis: Axis) -> p.Axes:
    """`axis` as a sorted tuple of non-negative axes."""
    ndim = len(x.shape)
    if axis is None:
        return _ALL_AXES[ndim]
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if not ndim and axis in (0, -1):  # NumPy's reductions allow these on a scalar
        return ()
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def count(x: Value, axes: p.Axes) -> int:
    """How many elements go into each result of a reduction."""
    return math.prod([x.shape[i] for i in axes])


def kept_shape(x: Value, axes: p.Axes) -> p.Axes:
    """The shape of a reduction of `x` with `keepdims`."""
    return tuple([1 if i in axes else n for i, n in enumerate(x.shape)])


def cast(x: Value, dtype: Any) -> Value:
    """`x` in `dtype`, if one is given."""
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


# `x[key]`, `x.reshape` and `x.transpose` mark their result as a view, which refuses writes or
# passes them on. The functions below are for what NumPy returns as a new array.


def picked(x: Value, key: Any) -> Value:
    index, arrays = split_index(key)
    return getitem(x, *arrays, index=index)


def along(x: Value, axis: int, key: Any) -> Value:
    """`x` indexed on one axis, counted from 0."""
    return picked(x, (slice(None),) * axis + (key,))


def reversed_along(x: Value, axis: int) -> Value:
    return along(x, axis, slice(None, None, -1))


def reshaped(x: Value, shape: Any) -> Value:
    """It may be `x` itself, as may `permuted`."""
    return x if x.shape == (shape := tuple(shape)) else p.reshape(x, shape=shape)


def one_axis(x: Value, axis: int | None) -> tuple[Value, int]:
    """`x` and an axis of it counted from 0. None asks for `x` flattened."""
    if axis is None or not x.ndim:
        x, axis = reshaped(x, [x.size]), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


def permuted(x: Value, axes: Any) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(len(axes))) else p.transpose(x, axes=axes)


def merged_last(x: Value, axes: p.Axes) -> Value:
    """`x` with `axes` flattened into one, which comes last."""
    others = [i for i in range(x.ndim) if i not in axes]
    shape = [x.shape[i] for i in others]
    return reshaped(permuted(x, (*others, *axes)), (*shape, count(x, axes)))


def view_of(whole: Value, part: Value, again: Callable[[Value], Value]) -> Value:
    """Mark `part` as the view of `whole` that NumPy would return from `again(whole)`."""
    is_view = isinstance(whole, Operand) and part is not whole
    return whole.lend(part, None, again) if is_view else part
