"""Norms of vectors and matrices. At its tip, where a norm has no slope, its gradient is 0."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import primitives as p
from ..core.methods import Axis
from ..core.table import Family, Primitive, Value, overloads, row
from .elementwise import ratio
from .operands import as_floats, axes_of, kept_shape, reshaped


def _length(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if type(x) is np.ndarray and len(axis) == x.ndim and not keepdims:
        return np.linalg.norm(x)  # one call to BLAS
    return np.sqrt(p.reduce_sum(x * x, axis=axis, keepdims=keepdims))


def _p_norm_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool, ord: float) -> Value:
    slope = np.sign(x) * ratio(abs(x), p.unreduce(out, x, axis)) ** (ord - 1)
    return p.unreduce(g, x, axis) * slope


_euclidean = row(
    "norm",
    _length,
    lambda g, out, x, axis, keepdims: p.unreduce(g, x, axis) * ratio(x, p.unreduce(out, x, axis)),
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

# Singular values, for the spectral and nuclear norms. In a = U diag(s) Vᵀ, U is kept on top of V.


def _vectors_forward(a: Value) -> Value:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, vt.mT], -2)


def _halves(stacked: Value, a: Value) -> tuple[Value, Value]:
    return stacked[..., : a.shape[-2], :], stacked[..., a.shape[-2] :, :]


def _vectors_rule(g: Value, out: Value, a: Value) -> Value:
    (u, v), (gu, gv), s = _halves(out, a), _halves(g, a), _singular_values(a)[..., None, :]
    same = np.eye(s.shape[-1], dtype=bool)
    gaps = p.where(same, 1, s**2 - s.mT**2)  # equal singular values give NaN
    in_u, in_v = u.mT @ gu, v.mT @ gv
    share = u @ (((in_u - in_u.mT) * s + s.mT * (in_v - in_v.mT)) / gaps) @ v.mT
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also leave the space that they span
        return share + ((gu - u @ in_u) / s) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return share + u @ ((gv - v @ in_v) / s).mT
    return share


def _values_rule(g: Value, out: Value, a: Value) -> Value:
    u, v = _halves(_singular_vectors(a), a)
    return (u * (g * np.sign(out))[..., None, :]) @ v.mT


_singular_vectors = row("singular_vectors", _vectors_forward, _vectors_rule, family=Family.MATRIX)
_singular_values: Primitive = row("svdvals", np.linalg.svdvals, _values_rule, family=Family.MATRIX)


@overloads(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Value:
    x = as_floats(x)
    over: dict[str, Any] = {"axis": axes_of(x, axis), "keepdims": bool(keepdims)}
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a norm of vectors. Give a number, or two axes.")
    if ord is None or ord == 2:
        return _euclidean(x, **over)
    if ord == 1 or (ord == np.inf and not x.size):
        return p.reduce_sum(abs(x), **over)
    if ord == 0:
        return p.reduce_sum(abs(np.sign(x)), **over)
    if abs(ord) == np.inf:
        return (p.reduce_max if ord > 0 else p.reduce_min)(abs(x), **over)
    return _p_norm(x, **over, ord=float(ord))


def _matrix_norm(x: Value, ord: Any, rows: int, columns: int) -> Value:
    if ord in ("nuc", 2, -2):
        sizes = _singular_values(np.moveaxis(x, (rows, columns), (-2, -1)))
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
