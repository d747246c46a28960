"""Functions known at sample points: differences, interpolation, integrals and convolutions."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..core import rules as p
from ..core.table import Value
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
        segment = np.minimum(knot, xp.size - 2)
        width, rise = picked(diff(xp), segment), picked(diff(fp), segment)
        slope = rise / p.where(width == 0, np.inf, width)
        offset = p.where(below | above, 0, x - picked(xp, knot))
        # Exactly at a knot, a missing value next to it must not spoil the result.
        result = result + p.keep(slope, np.isfinite(slope) | (offset != 0)) * offset
    result = p.where(below, fp[0] if left is None else left, result)
    return p.where(above, fp[-1] if right is None else right, result)


@overloads(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> Value:
    span = as_floats(as_operand(stop) - as_operand(start))
    steps = np.linspace(0, 1, operator.index(num), endpoint, dtype=span.dtype)
    fractions = steps.reshape((num,) + (1,) * span.ndim)
    points = p.where(fractions == 1, stop, as_operand(start) + fractions * span)
    return np.moveaxis(points, 0, axis).copy()


@overloads(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    x = as_array(x)
    total = np.zeros_like(x)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total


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
    return sliding_window_view(np.pad(a, margins[mode]), n) @ v


@overloads(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    longer, shorter = sorted(_signals(a, v), key=len, reverse=True)
    return correlate(longer, reversed_along(shorter, 0), mode)
