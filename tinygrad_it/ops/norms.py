"""Norms of vectors and matrices. At its tip, where a norm has no slope, its gradient is 0."""

import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arraylike.dispatch import overloads
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import Family, Value, elementwise, row
from .decompositions import svdvals
from .elementwise import ratio
from .operands import as_floats, axes_of, kept_shape, reshaped
from .ranges import rescaling, widened
from .reductions import reduce_max, reduce_min


def _length(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return np.sqrt(p.reduce_sum(x * x, axis=axis, keepdims=keepdims))


def _length_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    # `out` may have overflowed or underflowed, as NumPy's does, but a direction has no scale.
    scaled = widened(x) * p.unreduce(rescaling(out), x, axis)
    length = np.sqrt(p.add_up(scaled**2, axis=axis, keepdims=True))
    return p.unreduce(g, x, axis) * (scaled * ratio(1, length))


def _p_norm_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool, ord: float) -> Value:
    sizes = abs(widened(x))
    if x.size:  # in units of the one that counts most, so that the sum of powers is in range
        sizes = ratio(
            sizes, (reduce_max if ord > 0 else reduce_min)(sizes, axis=axis, keepdims=True)
        )
    total = p.add_up(sizes**ord, axis=axis, keepdims=True)
    return p.unreduce(g, x, axis) * np.sign(x) * ratio(sizes, total ** (1 / ord)) ** (ord - 1)


# In float64, where the square of a large float32 does not overflow.
sum_of_squares = row("sum_of_squares", lambda x: np.square(x.astype(float)).sum(), traceable=True)
euclidean = row(
    "norm",
    _length,
    _length_rule,
    family=Family.REDUCTION,
    traceable=True,
)
_p_norm = row(
    "p_norm",
    lambda x, axis, keepdims, ord: (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord),
    _p_norm_rule,
    family=Family.REDUCTION,
    traceable=True,
)


_root_of_squares = elementwise(
    "root_of_squares",
    np.sqrt,
    lambda g, out, x: g * ratio(0.5, out),
    traceable=True,
    notation="sqrt",
)
_NUMPYS_LINALG = vars(sys.modules["numpy.linalg._linalg"])


@overloads(np.sqrt)
def sqrt(x: Value) -> Value:
    """NumPy works out the norm of a list of Tensors itself, and hands over only the root."""
    caller: Any = sys._getframe(2)  # of the ufunc, or else the method that an object array calls
    ends_a_norm = caller.f_globals is _NUMPYS_LINALG or (
        caller.f_back and caller.f_back.f_globals is _NUMPYS_LINALG
    )
    return (_root_of_squares if ends_a_norm else p.sqrt)(x)


@overloads(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Value:
    x = as_floats(x)
    over: dict[str, Any] = {"axis": axes_of(x, axis), "keepdims": bool(keepdims)}
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a norm of vectors. Give a number, or two axes.")
    if ord is None or ord == 2:
        return euclidean(x, **over)
    if ord == 1 or (ord == np.inf and not x.size):
        return p.reduce_sum(abs(x), **over)
    if ord == 0:
        return p.reduce_sum(p.where(x != x, 1, abs(np.sign(x))), **over)
    if abs(ord) == np.inf:
        return (reduce_max if ord > 0 else reduce_min)(abs(x), **over)
    return _p_norm(x, **over, ord=float(ord))


def _matrix_norm(x: Value, ord: Any, rows: int, columns: int) -> Value:
    if ord in ("nuc", 2, -2):
        sizes = svdvals(np.moveaxis(x, (rows, columns), (-2, -1)))
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.moveaxis(abs(x), (rows, columns), (-2, -1)).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"ord={ord!r} is not a norm of matrices. Use 'fro', 'nuc', 1, 2 or inf.")
    if ord == "nuc" or not sizes.shape[-1]:
        return sizes.sum(-1)
    return sizes.max(-1) if ord > 0 else sizes.min(-1)


@overloads(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    x = as_floats(x)
    if axis is None and ord is None:
        return vector_norm(x, keepdims=keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) not in (1, 2):
        raise ValueError(f"np.linalg.norm works on one or two axes, not {axes} of shape {x.shape}.")
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    result = _matrix_norm(x, ord, *axes)
    return reshaped(result, kept_shape(x, axes)) if keepdims else result


@overloads(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)
