"""Functions known at sample points: differences, interpolation, integrals and convolutions."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.indexing import ARRAY, getitem
from ..core import rules as p
from ..core.table import Primitive, Value, row
from .operands import along, as_floats, as_operand, cast, picked, reversed_along


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    """Every element but the first, and the element before each."""
    return along(x, axis, slice(1, None)), along(x, axis, slice(-1))


@overloads(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    if n < 0:
        raise ValueError(f"np.diff needs an order from 0 up, not {n}.")
    a = as_array(a)
    if n == 0:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(*_neighbours(a, axis))
    return a


@overloads(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    y = as_array(y)
    positive_axis = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = as_operand(dx)
    elif (x := as_array(x)).ndim == 1:
        widths = diff(x).reshape((-1,) + (1,) * (y.ndim - 1 - positive_axis))
    else:
        widths = diff(x, axis=axis)
    return (widths * p.add(*_neighbours(y, positive_axis)) / 2.0).sum(axis)


@overloads(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    """At a knot, the slope is that of the segment to its right; at the last, to its left."""
    x, xp, fp = (cast(as_array(z), np.float64) for z in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"np.interp needs xp and fp to be vectors of one length, not {xp.shape} and {fp.shape}."
        )
    if period is not None:
        if isinstance(period, int | float) and period == 0:
            raise ValueError("np.interp needs a period other than 0.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = picked(xp, order), picked(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])

    below, above = x < xp[0], x > xp[-1]
    knot = np.maximum(np.searchsorted(xp, x, side="right") - 1, 0)
    result = picked(fp, knot)
    if xp.size > 1:
        after = picked(fp, np.minimum(knot + 1, xp.size - 1))
        is_last = (x == picked(xp, knot)) & ~np.isfinite(after)  # before a missing value
        segment = np.clip(knot - is_last, 0, xp.size - 2)
        width, rise = picked(diff(xp), segment), picked(diff(fp), segment)
        slope = rise / p.where(width == 0, np.inf, width)
        offset = p.where(below | above, 0, x - picked(xp, knot))
        # Exactly at a knot, a missing value next to it must not spoil the result.
        result = result + p.keep(slope, np.isfinite(slope) | (offset != 0)) * offset
    result = p.where(below, fp[0] if left is None else left, result)
    return p.where(above, fp[-1] if right is None else right, result)


@overloads(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise UnsupportedError(f"dtype={np.dtype(dtype)}")
    span = as_array(as_operand(stop) - as_operand(start))
    if span.dtype.kind != "f":  # it may have wrapped around
        span = as_floats(stop) - as_floats(start)
    steps = np.linspace(0, 1, operator.index(num), endpoint, dtype=span.dtype)
    fractions = steps.reshape((num,) + (1,) * span.ndim)
    points = p.where(fractions == 1, stop, as_operand(start) + fractions * span)
    points = cast(np.moveaxis(points, 0, axis).copy(), dtype)
    gaps = num - bool(endpoint)
    return (points, span / gaps if gaps > 0 else np.nan) if retstep else points


@overloads(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    exponents = np.linspace(start, stop, num, endpoint, axis=-1)
    base = as_operand(base)
    powers = np.power(base[..., None] if np.ndim(base) else base, exponents)
    return cast(np.moveaxis(powers, -1, axis).copy(), dtype)


_FEW_SAMPLES = 256  # beyond which slices are quicker than arrays of positions


@functools.lru_cache(16)
def _chords(n: int, dtype: np.dtype[Any]) -> tuple[Value, Value, Value]:
    """The two ends of each element's chord, and how many steps lie between them."""
    ahead, behind = np.minimum(np.arange(1, n + 1), n - 1), np.maximum(np.arange(-1, n - 1), 0)
    return ahead, behind, (ahead - behind).astype(dtype)


def _slopes(f: Value, spacing: Value, axis: int, edge_order: int) -> Value:
    """Those of the parabola through each element and its neighbours."""
    if (n := f.shape[axis]) <= edge_order:
        raise ValueError(f"np.gradient needs {edge_order + 1} elements along axis {axis}, not {n}.")
    if (shape := getattr(spacing, "shape", ())) not in ((), (n,)):
        raise ValueError(
            f"np.gradient needs one spacing or {n} coordinates for axis {axis}, not shape {shape}."
        )
    if edge_order == 1 and not shape and n <= _FEW_SAMPLES:  # one chord for each element
        ahead, behind, steps = _chords(n, dtype := f.dtype)
        index = (slice(None),) * axis + (ARRAY,)
        rises = getitem(f, ahead, index=index) - getitem(f, behind, index=index)
        return cast(rises / (steps.reshape((n,) + (1,) * (f.ndim - 1 - axis)) * spacing), dtype)
    f = np.moveaxis(f, axis, -1)
    widths = diff(as_floats(spacing)) if shape else spacing * np.ones(n - 1, f.dtype)
    chords = diff(f) / widths
    spans = widths[1:] + widths[:-1]
    if shape:
        inner = (widths[1:] * chords[..., :-1] + widths[:-1] * chords[..., 1:]) / spans
    else:
        inner = (f[..., 2:] - f[..., :-2]) / spans
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first = first - widths[0] * (chords[..., 1:2] - first) / spans[0]
        last = last + widths[-1] * (last - chords[..., -2:-1]) / spans[-1]
    return cast(np.moveaxis(np.concatenate([first, inner, last], -1), -1, axis).copy(), f.dtype)


@overloads(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Value:
    f, spacings = as_floats(f), [as_operand(x) for x in varargs] or [1.0]
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) == 1 and not getattr(spacings[0], "shape", ()):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError(
            f"np.gradient needs one spacing or {len(axes)}, and an edge_order of 1 or 2."
        )
    slopes = [_slopes(f, x, i, edge_order) for x, i in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@overloads(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    x = as_array(x)
    total = np.zeros_like(x)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total


# Long signals. Each row's rules are calls of these two, so no array is longer than the signals.

# Up to either size, a product of windows batches and compiles better.
_FEW_TAPS, _FEW_PRODUCTS = 8, 2**16
_convolved: Primitive = row(
    "convolve",
    np.convolve,
    lambda g, out, a, v: _correlated(g, v),
    lambda g, out, a, v: _correlated(g, a),
)
_correlated: Primitive = row(  # `a` is the longer, and `v` stays within it
    "correlate",
    np.correlate,
    lambda g, out, a, v: _convolved(g, v),
    lambda g, out, a, v: _correlated(a, g),
)


def _signals(a: Any, v: Any) -> tuple[Value, Value]:
    a, v = (np.atleast_1d(as_array(x)) for x in (a, v))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"expected two vectors with elements, not shapes {a.shape} and {v.shape}.")
    return a, v


@overloads(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = _signals(a, v)
    if a.size < v.size:
        return reversed_along(correlate(v, a, mode), 0)
    n = v.size
    margins = {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}
    if mode not in margins:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")

    def windows(x: Value) -> Value:
        return sliding_window_view(np.pad(x, margins[mode]), n)

    # A tap that is not finite would make NaN of the margins' zeros.
    is_safe = (
        mode == "valid" or v.dtype.kind != "f" or (type(v) is np.ndarray and np.isfinite(v).all())
    )
    is_small = n * a.size <= _FEW_PRODUCTS
    if is_safe and (is_small or n <= _FEW_TAPS):
        return windows(a) @ v
    if is_small:
        return (windows(a) * np.where(windows(np.ones(a.size, bool)), v, 0)).sum(-1)
    if mode == "valid":
        return _correlated(a, v)
    before, after = margins[mode]
    return picked(_convolved(a, reversed_along(v, 0)), slice(n - 1 - before, a.size + after))


@overloads(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    longer, shorter = sorted(_signals(a, v), key=len, reverse=True)
    return correlate(longer, reversed_along(shorter, 0), mode)
