"""Order statistics, which are read from the sorted elements."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.indexing import ARRAY, getitem
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Family, StandIn, Value, row
from .checks import within
from .elementwise import ratio
from .inspecting import blank
from .operands import (
    as_floats,
    as_setting,
    as_shape,
    axes_of,
    cast,
    kept_shape,
    merged_last,
    one_axis,
    reshaped,
)


def _read_at(lines: Value, positions: Value, known: Value) -> Value:
    """On the straight line to the next of the `known` elements, or at the last to the previous."""
    below = np.floor(positions).astype(np.intp)
    other = p.where(below + 1 < known, below + 1, np.maximum(below - 1, 0))
    start, end = (np.take_along_axis(lines, i, -1) for i in (below, other))
    fraction = (positions - below) * (other - below)
    return start + fraction * p.keep(end - start, np.isfinite(end - start) | (fraction != 0))


def _by_weight(a: Value, axis: Axis, weights: Value, levels: Value, skips_nans: bool) -> Value:
    """In each sorted line, the first position at which the weights add up to each level."""
    axes = axes_of(a, axis)
    if weights.shape != a.shape:  # they run along the axes, in the order given
        weights = weights.transpose(np.argsort(normalize_axis_tuple(axis, a.ndim)))  # type: ignore[arg-type]
        weights = np.expand_dims(weights, [i for i in range(a.ndim) if i not in axes])
    weights = p.keep(weights.astype(float), ~(np.isnan(a) & skips_nans))
    order = np.argsort(merged_last(a, axes), kind="stable")
    totals = np.cumsum(np.take_along_axis(merged_last(weights, axes), order, -1), -1)
    shares = ratio(totals, totals[..., -1:]).astype(levels.dtype)
    return _reaching(shares, axis=shares.ndim - 1, levels=tuple(levels.ravel().tolist()))


def _first_reaching(shares: Value, axis: int, levels: tuple[float, ...]) -> Value:
    """Elements without weight are passed over, even for a level of 0."""
    rising = np.where(shares == 0, -1, shares)
    found = np.apply_along_axis(np.searchsorted, axis, rising, levels)
    return np.minimum(found, shares.shape[axis] - 1)


_reaching = row("first_reaching", _first_reaching, family=Family.ALONG_AXIS)


def _quantile(function: Any, whole: int, skips_nans: bool) -> Callable[..., Value]:
    def quantile(
        a: Any,
        q: Any,
        axis: Axis = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> Value:
        a, levels = as_array(a), as_array(q)
        axes, is_known = axes_of(a, axis), not isinstance(levels, StandIn)
        lines = np.sort(merged_last(as_floats(a), axes))
        if not (n := lines.shape[-1]):
            raise UnsupportedError("an axis without elements")
        known = np.sum(~np.isnan(lines), -1, keepdims=True) if skips_nans else n
        like = q if is_known else blank(q if isinstance(q, StandIn) else levels)
        dtype = function(np.zeros(1, a.dtype), like, method=method).dtype
        levels = reshaped(levels, (1,) * (lines.ndim - 1) + (levels.size,))
        if weights is not None and is_known:
            weights = as_setting(weights, "weights")
            function(np.zeros(a.shape), q, axis, method=method, weights=weights)  # for its errors
            positions = _by_weight(a, axis, weights, levels / whole, skips_nans)
        elif weights is not None:
            raise UnsupportedError("weights beside a q that is a Tensor")
        elif is_known and not skips_nans:  # among the numbers from 0, a quantile is its position
            positions = function(np.arange(float(n)), levels.ravel(), method=method)
            positions = positions.reshape(levels.shape)
        elif method == "linear":
            message = f"np.{function.__name__} needs q from 0 to {whole}, not {{value}}."
            levels = within(levels, low=0, high=whole, whole=False, message=message)
            positions = np.maximum(known - 1, 0) * (cast(levels, float) / whole)
        else:
            raise UnsupportedError(f"method={method!r} here")
        with np.errstate(invalid="ignore"):
            found = _read_at(lines, positions, known)
        if not skips_nans:
            last = lines[..., -1:]  # where sorting puts a NaN
            found = p.where(np.isnan(last), last, found)
        shape = kept_shape(a, axes) if keepdims else lines.shape[:-1]
        return cast(np.moveaxis(found, -1, 0).reshape((*np.shape(like), *shape)).copy(), dtype)

    return quantile


OVERLOADS[np.quantile] = _quantile(np.quantile, 1, skips_nans=False)
OVERLOADS[np.percentile] = _quantile(np.percentile, 100, skips_nans=False)
OVERLOADS[np.nanquantile] = _quantile(np.nanquantile, 1, skips_nans=True)
OVERLOADS[np.nanpercentile] = _quantile(np.nanpercentile, 100, skips_nans=True)


@overloads(np.nanmedian)
def nanmedian(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """The mean of the middle two, which unlike a quantile bears infinities."""
    lines = np.sort(merged_last(as_floats(a), axes := axes_of(a, axis)))
    if not lines.shape[-1]:
        raise UnsupportedError("an axis without elements")
    last = np.maximum(np.sum(~np.isnan(lines), -1, keepdims=True) - 1, 0)
    middle = np.take_along_axis(lines, (last + np.arange(2)) // 2, -1)
    is_one = last % 2 == 0  # added to itself, it might overflow
    median = np.sum(p.keep(middle, ~is_one | (np.arange(2) == 0)), -1, keepdims=True)
    return p.where(is_one, median, median / 2).reshape(
        kept_shape(a, axes) if keepdims else lines.shape[:-1]
    )


def _partition_order(x: Value, axis: int, kth: p.Axes, **order: Any) -> Value:
    """Where each element of np.partition's result comes from. np.argpartition may differ."""
    ranks = np.argsort(np.argsort(np.partition(x, kth, axis, **order), axis, "stable"), axis)
    return np.take_along_axis(np.argsort(x, axis, "stable"), ranks, axis)


partition_order = row("partition_order", _partition_order, family=Family.ALONG_AXIS)


@overloads(np.partition)
def partition(
    a: Value, kth: Any, axis: int | None = -1, kind: str = "introselect", *, descending: Any = None
) -> Value:
    order = {"descending": True} if descending else {}  # older NumPy has no such keyword
    a, axis = one_axis(a, axis)
    sources = partition_order(a, axis=axis, kth=as_shape(kth), **order)
    return (
        getitem(a, sources, index=(ARRAY,)) if a.ndim == 1 else np.take_along_axis(a, sources, axis)
    )
