"""Averages, variances and covariances, composed of the reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.indexing import ARRAY, scatter
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Primitive, Value, elementwise
from .checks import within
from .operands import (
    as_floats,
    as_operand,
    as_setting,
    axes_of,
    cast,
    count,
    is_traced,
    kept_shape,
    leave_to_numpy_unless_tensor,
    merged_last,
    permuted,
    reshaped,
)
from .ranges import for_adding
from .reductions import centred, deviation, read_where, variance


@overloads(np.average)
def average(
    a: Any,
    axis: Axis = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Value:
    a = as_array(a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        return (mean, np.full_like(mean, count(a, axes_of(a, axis)))) if returned else mean
    weights = as_array(weights)
    weights = cast(weights, np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind != "f")))
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axis is None or weights.shape != tuple([a.shape[i] for i in axes]):
            raise ValueError(
                f"weights of shape {weights.shape} do not fit axis={axis} of {a.shape}."
            )
        spread = [n if i in axes else 1 for i, n in enumerate(a.shape)]
        weights = reshaped(permuted(weights, map(axes.index, sorted(axes))), spread)
    total = np.sum(weights, axis, keepdims=keepdims)
    mean = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(cast(total, mean.dtype), mean.shape).copy()) if returned else mean


@overloads(np.median)
def median(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    axes = axes_of(a, axis)
    lines = np.sort(merged_last(as_floats(a), axes))
    n = lines.shape[-1]
    middle = lines[..., (n - 1) // 2 : n // 2 + 1].mean(-1)
    if n:
        last = lines[..., -1]  # where sorting puts a NaN
        middle = p.where(np.isnan(last), last, middle)
    return reshaped(middle, kept_shape(a, axes)) if keepdims else middle


def _spread_of_some(
    a: Value, axes: p.Axes, ddof: float, keepdims: bool, where: Any, mean: Any, is_root: bool
) -> Value:
    read, wide = read_where(a, where), for_adding(a, count(a, axes))
    mean = np.mean(wide, axes, keepdims=True, where=read) if mean is None else as_operand(mean)
    deviations = p.keep(wide - mean, read)
    freedom = np.sum(read, axes, keepdims=keepdims) - ddof
    freedom = p.where(freedom > 0, freedom, np.nan)
    if not is_root:
        return cast(np.sum(deviations**2, axes, keepdims=keepdims) / freedom, a.dtype)
    length = np.linalg.vector_norm(deviations, axis=axes, keepdims=keepdims)  # it has a slope at 0
    return cast(length / np.sqrt(freedom), a.dtype)


def _spread(primitive: Primitive, power: float) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
        where: Any = True,
        mean: Any = None,
    ) -> Value:
        if out is not None:
            raise UnsupportedError("out=")
        if ddof and correction:
            raise ValueError("ddof and correction mean the same. Give only one.")
        axes, ddof = axes_of(a, axis), ddof or correction
        a = as_floats(cast(a, dtype))
        if where is not True or mean is not None:
            return _spread_of_some(a, axes, ddof, keepdims, where, mean, primitive is deviation)
        result = primitive(a, axis=axes, keepdims=bool(keepdims))
        if not ddof:
            return result
        n = count(a, axes)
        return result * (float(n / (n - ddof)) if n > ddof else np.inf) ** power

    return reduce


OVERLOADS[np.var] = _spread(variance, 1)
OVERLOADS[np.std] = _spread(deviation, 0.5)


@overloads(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    tables = [cast(as_array(x), dtype or np.float64) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in tables):
        raise ValueError("np.cov needs vectors or matrices. Reshape to (variables, observations).")
    table = np.vstack([x if rowvar or (i and len(x) == 1) else x.T for i, x in enumerate(tables)])
    n, ddof = table.shape[1], int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        deviations = centred(table, (1,))
        return np.squeeze(deviations @ deviations.T / max(n - ddof, 0))
    importance = _weights(aweights, n, "aweights", whole=False)
    weights = _weights(fweights, n, "fweights", whole=True) * importance
    deviations = table - average(table, 1, weights, keepdims=True)
    freedom = np.maximum(weights.sum() - ddof * (weights @ importance) / weights.sum(), 0)
    return np.squeeze((deviations * weights) @ deviations.T / freedom)


def _weights(given: Any, n: int, name: str, whole: bool) -> Value:
    weights = np.ones(n) if given is None else cast(as_array(given), float)
    if weights.shape != (n,):
        raise ValueError(f"np.cov needs {name} of shape {(n,)}, not {weights.shape}.")
    message = f"np.cov needs {name} that are {'whole ' * whole}numbers from 0 up, not {{value}}."
    return within(weights, low=0, high=np.inf, whole=whole, message=message)


# It has no rule: taking away an error of rounding must not flatten a slope, as a clip would.
_past_one = elementwise("past_one", lambda x: x - np.clip(x, -1, 1), traceable=True)


@overloads(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    if not (covariance := cov(x, y, rowvar, dtype=dtype)).ndim:
        return covariance / covariance
    spreads = np.sqrt(np.diag(covariance))
    correlation = covariance / spreads[:, None] / spreads
    return correlation - _past_one(correlation)


@overloads(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Value:
    if weights is None:
        raise UnsupportedError("a gradient in the bins")
    if is_traced(x):
        leave_to_numpy_unless_tensor(weights)
    bins, weights = as_setting(x, "the bins"), cast(as_array(weights), float)
    shape = np.bincount(bins, minlength=minlength).shape
    if weights.shape != bins.shape:
        raise ValueError(f"np.bincount needs weights of shape {bins.shape}, not {weights.shape}.")
    return scatter(weights, bins.astype(np.intp), indices=((ARRAY,),), shape=shape)
