"""Reductions and running totals. NumPy starts them afresh for each line, however short."""

import functools
import itertools
import math

import numpy as np

from ..core import rules as p
from ..core.table import Evaluated, Value
from ..ops import inspecting, norms, quantiles, reductions
from ..ops.operands import count, kept_shape
from . import limits
from .cores import shared
from .fusing import by_lines, natively
from .tools import HAS_FLAGS, filled, forward_kernel, is_floats, is_squarable, kernel

_reduce: Value = np.add.reduce


def _has_few_columns(x: Value, axis: p.Axes) -> bool:
    return is_floats(x, limits.LARGE) and axis == (x.ndim - 1,) and x.shape[-1] <= 4


def _to_columns(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    """Whatever read a broadcast would start afresh for each line too."""
    return np.stack([g.reshape(x.shape[:-1])] * x.shape[-1], -1)


def _sum(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    """In NumPy's order, and so to its last bit."""
    if _has_few_columns(x, axis):
        total: Value = sum(x[..., i] for i in range(x.shape[-1]))
        return total[..., None] if keepdims else total
    return _reduce(x, axis, None, None, keepdims)


def _is_small_whole(x: Value, axis: p.Axes, keepdims: bool) -> bool:
    """Whether a few floats are reduced to one number, as at the end of most losses."""
    is_whole = type(x) is np.ndarray and 0 < len(axis) == x.ndim and not keepdims
    return is_whole and 0 < x.size <= limits.LARGE and x.dtype.char in "fd"


def _to_each(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    share = np.empty(x.shape, g.dtype)
    share.fill(g)
    return share


def _shared_out(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return _to_each(g / x.size, out, x, axis, keepdims)


@kernel(p.reduce_sum)
def _total(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated:
    if _is_small_whole(x, axis, keepdims):
        return _reduce(x, None), (_to_each,)
    if type(x) is np.float64 and not axis:
        return x + 0.0, (lambda g, *_, **__: g,)
    return _sum(x, axis, keepdims), (_to_columns,) if _has_few_columns(
        x, axis
    ) else p.reduce_sum.rules


@kernel(reductions.reduce_mean)
def _mean(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated | None:
    if _is_small_whole(x, axis, keepdims):
        return _reduce(x, None) / x.size, (_shared_out,)
    if not is_floats(x):
        return None
    return _sum(x, axis, keepdims) / count(x, axis), reductions.reduce_mean.rules


@forward_kernel(p.add_up)
def _add_up(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    """As a product with ones."""
    if not is_floats(x) or not axis:
        return None
    if x.size <= limits.SMALL:
        return _reduce(x, axis, keepdims=keepdims)
    if not x.flags.c_contiguous or axis[-1] - axis[0] >= len(axis):
        return None
    n, after, run = count(x, axis), math.prod(x.shape[axis[-1] + 1 :]), limits.SAFE_TERMS
    if after == 1 and n > limits.LARGE:
        return _reduce(x, axis, keepdims=keepdims)  # which adds a long line in pairs
    terms = x.reshape(-1, n, after)
    if after == 1:
        total = terms[..., 0].dot(filled(1, n, x.dtype))
    elif n == 2 and after >= limits.SHORT_LINE:
        total = terms[:, 0] + terms[:, 1]
    elif n <= run:
        total = filled(1, n, x.dtype) @ terms
    else:
        runs = filled(1, run, x.dtype) @ terms[:, n % run :].reshape(len(terms), -1, run, after)
        total = _reduce(runs, 1, float if n > run * run else None)
        if n % run:
            total += filled(1, n % run, x.dtype) @ terms[:, : n % run]
        total = total.astype(x.dtype, copy=False)
    kept = x.shape[: axis[0]] + (1,) * len(axis) * keepdims + x.shape[axis[-1] + 1 :]
    return total.reshape(kept)[()]


@forward_kernel(reductions.reduce_max)
def _max(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if not is_floats(x) or axis != (x.ndim - 1,) or x.size <= x.shape[-1] * limits.SHORT_LINE // 2:
        return None
    if x.shape[-1] < limits.SHORT_LINE:
        peaks = np.maximum.reduce(p.as_rows(x).T.copy())
    else:
        peaks = np.take_along_axis(x, x.argmax(-1, keepdims=True), -1)
    return peaks.reshape(kept_shape(x, axis) if keepdims else x.shape[:-1])[()]


def _is_accurate(size: Value, x: Value, axis: p.Axes) -> bool:
    """Whether NumPy's root of a sum of squares is good enough for a rule to divide by."""
    is_short = x.itemsize == 8 or x.size <= limits.HUGE * size.size
    in_pairs = x.flags.c_contiguous and axis == tuple(range(x.ndim - len(axis), x.ndim))
    return (is_short or in_pairs) and is_squarable(size)


def _length_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if not _is_accurate(out, x, axis):
        return norms.euclidean.rules[0](g, out, x, axis, keepdims)
    if not out.ndim and x.itemsize == 4 and x.size > limits.CACHED:  # BLAS does not add in pairs
        out = np.sqrt(norms.sum_of_squares(x)).astype(x.dtype)
    return p.unreduce(g, x, axis) * (x / p.unreduce(out, x, axis))


@kernel(norms.euclidean)
def _length(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated | None:
    if not is_floats(x):
        return None
    is_whole = len(axis) == x.ndim and not keepdims
    out = np.linalg.norm(x) if is_whole else norms.euclidean.forward(x, axis, keepdims)
    return out, [_length_rule]


def _deviation_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if not _is_accurate(out, x, axis):
        return reductions.deviation.rules[0](g, out, x, axis, keepdims)
    scores = reductions.exact_deviations(x, axis) / p.unreduce(out, x, axis)
    return p.unreduce(g / count(x, axis), x, axis) * scores


@kernel(reductions.deviation)
def _deviation(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated | None:
    if not is_floats(x):
        return None
    return reductions.deviation.forward(x, axis, keepdims), [_deviation_rule]


def _product_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if x.size >= limits.SHARED:
        operands = p.unreduce(g, x, axis), p.unreduce(out, x, axis), x
        if found := by_lines(
            reductions.reduce_prod.rules[0], operands, {"axis": axis, "keepdims": True}
        ):
            return found[0]
    try:
        with np.errstate(over="raise", under="raise"):
            others = reductions.product_of_others(x, axis, reductions.before_times_after)
    except FloatingPointError:
        others = reductions.product_of_others(x, axis)
    return p.unreduce(g, x, axis) * others


@kernel(reductions.reduce_prod)
def _product(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated | None:
    if not HAS_FLAGS:
        return None
    if _has_few_columns(x, axis) and x.shape[-1] > 1:
        total = functools.reduce(np.multiply, np.moveaxis(x, -1, 0))
        return total[..., None] if keepdims else total, [_product_rule]
    return (x.prod(axis, keepdims=keepdims), [_product_rule]) if is_floats(x) else None


@forward_kernel(norms.sum_of_squares)
def _sum_of_squares(x: Value) -> Value:
    if not is_floats(x, limits.LARGE):
        return np.vdot(wide := x.astype(float), wide)
    if x.size <= limits.CACHED:  # BLAS keeps many running sums, and so each is short
        total = np.float64(np.vdot(x, x))
        return total if 1e-20 < total < 1e30 else None
    rows, rest = np.split(x.ravel("K"), [x.size - x.size % limits.LARGE])
    rows = rows.reshape(-1, limits.LARGE)  # short sums of squares keep their digits even in float32
    with np.errstate(all="ignore"):
        total = np.vecdot(rows, rows).sum(dtype=np.float64) + rest.dot(rest)
    return total if 1e-20 < total < 1e30 else None


def _running(function: np.ufunc, x: Value, axis: int) -> Value:
    is_wide = is_floats(x, limits.LARGE) and x.size >= limits.SMALL * x.shape[axis]
    if not is_wide or (axis and x.shape[axis] > 8):
        return None
    layers = np.moveaxis(x, axis, 0)[..., None].copy()
    for before, layer in itertools.pairwise(layers):
        function(before, layer, out=layer)
    return np.moveaxis(layers[..., 0], 0, axis)


forward_kernel(reductions.cumsum)(functools.partial(_running, np.add))
forward_kernel(reductions.cumprod)(functools.partial(_running, np.multiply))
natively(reductions.cumsum, cheap=True, rows=16)
natively(reductions.reduce_max, cheap=True)
natively(reductions.variance, reductions.variance.forward, cheap=True)


@forward_kernel(quantiles.partition_order)
def _partition_order(x: Value, axis: int, kth: p.Axes, **order: Value) -> Value:
    if x.ndim != 1:
        return None
    sources = np.empty(len(x), np.intp)
    sources[np.partition(x, kth, **order).argsort(0, "stable")] = x.argsort(0, "stable")
    return sources


@forward_kernel(inspecting.stable_order)
def _order(x: Value, axis: int) -> Value:
    """NumPy's unstable sort uses vectors. Only the lines with ties or NaNs need the stable one."""
    if not is_floats(x, limits.HUGE) or axis != x.ndim - 1 or x.shape[-1] < limits.SHORT_LINE:
        return None
    lines = p.as_rows(x)
    order = np.empty(lines.shape, np.intp)

    def work(span: slice) -> None:
        part, found = lines[span], order[span]
        ranked = np.sort(part)
        is_strict = (ranked[:, :-1] < ranked[:, 1:]).all(1)
        found[is_strict] = np.argsort(part[is_strict])
        found[~is_strict] = np.argsort(part[~is_strict], kind="stable")

    if x.size < limits.SHARED or not shared(work, len(lines)):
        work(slice(None))
    return order.reshape(x.shape)
