"""Padding and sliding windows, which convolutions are made of."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..arraylike.indexing import getitem, scatter
from ..core import rules as p
from ..core.table import Value, row
from .operands import along, as_setting, as_shape, cast, permuted, view_of

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")


@overloads(np.pad)
def pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    widths = _widths(pad_width, array.ndim)
    zeros = type(constant_values) in (int, float) and constant_values == 0
    if mode == "constant" and zeros:
        spans = list(zip(widths, array.shape, strict=True))
        inside = tuple([slice(before, before + n) for (before, _), n in spans])
        return scatter(array, indices=(inside,), shape=tuple([sum(w) + n for w, n in spans]))
    if mode != "constant" and (mode not in _COPYING_MODES or not zeros):
        raise UnsupportedError(f"mode={mode!r}" + " with constant_values" * (not zeros))

    fills = np.broadcast_to(cast(as_array(constant_values), array.dtype), (array.ndim, 2))
    result = array
    for axis, width in enumerate(widths):
        if not any(width):
            continue
        if mode == "constant":
            shapes = [(*result.shape[:axis], n, *result.shape[axis + 1 :]) for n in width]
            ends = [np.broadcast_to(fills[axis, i], shape) for i, shape in enumerate(shapes)]
        else:
            n = array.shape[axis]
            sources = np.pad(np.arange(n), width, mode)  # type: ignore[call-overload]
            before, _, after = np.split(sources, [width[0], width[0] + n])
            ends = [along(result, axis, before), along(result, axis, after)]
        result = p.concatenate(ends[0], result, ends[1], axis=axis)
    return array.copy() if result is array else result


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        axes = normalize_axis_tuple([*pad_width], ndim)
        by_axis = dict(zip(axes, pad_width.values(), strict=True))
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    widths = as_setting(pad_width, "pad_width")
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold whole numbers from 0 up, not {pad_width!r}.")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


def _overlap_add(g: Value, out: Value, x: Value, sizes: p.Axes, axes: p.Axes) -> Value:
    """Add each window's gradient back where it was read: one shifted slice for each offset."""
    # Element i + j is offset j of window i, and offset i of window j. Loop over the fewer.
    order = list(range(g.ndim))
    for offset_axis, axis in enumerate(axes, x.ndim):
        if g.shape[offset_axis] > g.shape[axis]:
            order[axis], order[offset_axis] = offset_axis, axis
    g = permuted(g, order)
    if not math.prod(g.shape):
        return np.zeros(x.shape, x.dtype)
    layers, places = [], []
    for offsets in np.ndindex(g.shape[x.ndim :]):
        place = [slice(None)] * x.ndim
        for axis, offset in zip(axes, offsets, strict=True):
            place[axis] = slice(offset, offset + g.shape[axis])
        layers.append(getitem(g, index=(..., *offsets)))
        places.append(tuple(place))
    return scatter(*layers, indices=tuple(places), shape=x.shape)


# `axes` are distinct and counted from 0. The windows' own axes come last.
windows = row(
    "windows",
    lambda x, sizes, axes: sliding_window_view(x, sizes, axes),
    _overlap_add,
    routes=True,
)


@overloads(sliding_window_view)
def sliding_windows(x: Value, window_shape: Any, axis: Any = None) -> Value:
    sizes = as_shape(window_shape)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    if len(sizes) != len(axes):
        raise ValueError(f"window_shape {sizes} needs one length for each of the axes {axes}.")
    if len(set(axes)) == len(axes):
        result = windows(x, sizes=sizes, axes=axes)
    else:
        result = x
        for size, i in zip(sizes, axes, strict=True):
            result = windows(result, sizes=(size,), axes=(i,))
    return view_of(x, result, lambda whole: sliding_window_view(whole, sizes, axes))
