"""Averages, variances and covariances, composed of the reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Primitive, Value
from .operands import as_floats, axes_of, cast, count, kept_shape, merged_last, permuted, reshaped
from .reductions import centred, deviation, variance


@overloads(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, *, keepdims: bool = False) -> Value:
    a = as_array(a)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axis is None or weights.shape != tuple([a.shape[i] for i in axes]):
            raise ValueError(
                f"weights of shape {weights.shape} do not fit axis={axis} of {a.shape}."
            )
        spread = [n if i in axes else 1 for i, n in enumerate(a.shape)]
        weights = reshaped(permuted(weights, map(axes.index, sorted(axes))), spread)
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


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


@overloads(np.nansum)
def nansum(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return np.sum(p.keep(a, ~np.isnan(a)), axis, keepdims=keepdims)


@overloads(np.nanmean)
def nanmean(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    total = nansum(as_floats(a), axis, keepdims=keepdims)
    return cast(total / np.sum(~np.isnan(a), axis, keepdims=keepdims), total.dtype)


def _spread(primitive: Primitive, power: float) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
    ) -> Value:
        if ddof and correction:
            raise ValueError("ddof and correction mean the same. Give only one.")
        axes, ddof = axes_of(a, axis), ddof or correction
        result = primitive(as_floats(cast(a, dtype)), axis=axes, keepdims=bool(keepdims))
        if not ddof:
            return result
        n = count(a, axes)
        return result * (float(n / (n - ddof)) if n > ddof else np.inf) ** power

    return reduce


OVERLOADS[np.var] = _spread(variance, 1)
OVERLOADS[np.std] = _spread(deviation, 0.5)


@overloads(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Value:
    tables = [cast(as_array(x), np.float64) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in tables):
        raise ValueError("np.cov needs vectors or matrices. Reshape to (variables, observations).")
    deviations = centred(np.vstack([x if rowvar else x.T for x in tables]), (1,))
    freedom = max(deviations.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return np.squeeze(deviations @ deviations.T / freedom)
