"""Products of vectors, matrices and tensors. Each is one `matmul`, so that BLAS runs it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..core import rules as p
from ..core.table import OVERLOADS, Value, row
from .operands import cast, count, permuted, picked, require_square, reshaped

# For native kernels: sums over the first `axes` of both, which need no copy to become one axis.
leading_dot = row("leading_dot", lambda a, b, axes: np.tensordot(a, b, (range(axes), range(axes))))


def contract(
    a: Value, b: Value, summed: tuple[p.Axes, p.Axes], stacked: tuple[p.Axes, p.Axes] = ((), ())
) -> Value:
    """Sum products over pairs of axes. The result has the stacked axes, then a's rest, then b's."""
    rest_a = [i for i in range(a.ndim) if i not in summed[0] + stacked[0]]
    rest_b = [i for i in range(b.ndim) if i not in summed[1] + stacked[1]]
    stack = [a.shape[i] for i in stacked[0]]
    rows, columns = [a.shape[i] for i in rest_a], [b.shape[i] for i in rest_b]
    inner = count(a, summed[0])
    a = permuted(a, (*stacked[0], *rest_a, *summed[0]))
    b = permuted(b, (*stacked[1], *summed[1], *rest_b))
    if not summed[0]:
        a = reshaped(a, stack + rows + [1] * len(columns))
        return p.multiply(a, reshaped(b, stack + [1] * len(rows) + columns) if stack else b)
    if stack and not rows and not columns:  # a stack of dot products is slow in BLAS
        axes = tuple(range(len(stack), a.ndim))
        return p.reduce_sum(p.multiply(a, b), axis=axes, keepdims=False)
    a = reshaped(a, (*stack, math.prod(rows), inner) if stack or rows else (inner,))
    b = reshaped(b, (*stack, inner, math.prod(columns)) if stack or columns else (inner,))
    return reshaped(p.matmul(a, b), stack + rows + columns)


@overloads(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    a, b = as_array(a), as_array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    summed = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in summed[0]] != [b.shape[i] for i in summed[1]]:
        raise ValueError(
            f"cannot sum axes {summed[0]} of shape {a.shape} against axes {summed[1]} of shape "
            f"{b.shape}: their lengths differ. Transpose or reshape one."
        )
    return contract(a, b, summed)


@overloads(np.dot)
def dot(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    if not a.shape or not b.shape:
        return _scaled(a, b)
    return p.matmul(a, b) if len(b.shape) <= 2 else tensordot(a, b, (-1, -2))


@overloads(np.inner)
def inner(a: Any, b: Any, /) -> Value:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else _scaled(a, b)


def _scaled(a: Value, b: Value) -> Value:
    """Unlike `*`, these products take a Python number as a float64, also when it is traced."""
    dtype = np.result_type(a.dtype, b.dtype)
    return p.multiply(cast(a, dtype), cast(b, dtype))


def _flat(x: Any) -> Value:
    x = as_array(x)
    return reshaped(x, [x.size])


def _table_of(function: Any) -> Any:
    """`function.outer`."""

    def table(a: Any, b: Any, /) -> Value:
        a, b = as_array(a), as_array(b)
        return function(reshaped(a, a.shape + (1,) * b.ndim), b)

    return table


for _function in list(OVERLOADS):
    if isinstance(_function, np.ufunc) and (_function.nin, _function.nout) == (2, 1):
        OVERLOADS[_function.outer] = _table_of(_function)
del OVERLOADS[np.matmul.outer]  # NumPy refuses it

OVERLOADS[np.vdot] = lambda a, b, /: p.matmul(_flat(a), _flat(b))
OVERLOADS[np.outer] = lambda a, b: contract(_flat(a), _flat(b), ((), ()))
OVERLOADS[np.linalg.matmul] = lambda x1, x2, /: p.matmul(as_array(x1), as_array(x2))


@overloads(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Value:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("np.linalg.outer needs two vectors. np.outer flattens its operands.")
    return np.outer(x1, x2)


@overloads(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    a, b = (np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    return picked(p.matmul(a[..., None, :], b[..., None]), (..., 0, 0))


if hasattr(np, "matvec"):  # from NumPy 2.2
    OVERLOADS[np.matvec] = lambda a, v, /: picked(p.matmul(a, as_array(v)[..., None]), (..., 0))
    OVERLOADS[np.vecmat] = lambda v, a, /: picked(
        p.matmul(as_array(v)[..., None, :], a), (..., 0, slice(None))
    )


@overloads(np.kron)
def kron(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    outer, inside = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    a = reshaped(a, [length for n in outer for length in (n, 1)])
    b = reshaped(b, [length for n in inside for length in (1, n)])
    return reshaped(p.multiply(a, b), [m * n for m, n in zip(outer, inside, strict=True)])


@overloads(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"np.cross needs vectors of 2 or 3, not {a.shape[-1]} and {b.shape[-1]}.")
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (
        x if x.shape[-1] == 3 else np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)]) for x in (a, b)
    )
    second, third = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., second] * b[..., third] - a[..., third] * b[..., second], -1, axisc)


@overloads(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("np.linalg.cross needs vectors of 3.")
    return cross(x1, x2, axis=axis)


@overloads(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Value:
    matrices = [as_array(x) for x in arrays]
    if len(matrices) < 2:
        raise ValueError("np.linalg.multi_dot needs at least two arrays.")
    if len(matrices) == 2:
        return dot(*matrices)
    labels = [[i, i + 1] for i in range(len(matrices))]
    if matrices[0].ndim == 1:
        del labels[0][0]
    if matrices[-1].ndim == 1:
        del labels[-1][1]
    # einsum finds a cheap order for the products.
    return np.einsum(*[item for pair in zip(matrices, labels, strict=True) for item in pair])


@overloads(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    require_square(a, "np.linalg.matrix_power")
    if n == 0:
        return p.where(False, a, np.eye(a.shape[-1], dtype=a.dtype))
    result = base = np.linalg.inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
