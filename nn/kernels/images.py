"""Convolution and pooling, a few examples at a time, so that their windows stay in the cache.

Below the kernels, images and weights have their channels last.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_it.core.rules import Axes, as_rows, keep
from tinygrad_it.core.table import Evaluated, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.native import fused
from tinygrad_it.kernels.tools import in_blocks, is_floats, kernel
from tinygrad_it.ops.products import leading_dot

from ..ops.images import FEW_CHANNELS, avg_pool2d, conv2d, max_pool2d
from ..ops.windows import Window, channels_last, channels_second

_MOST_BANDS = 16  # of an image. Each is a loop of its own to compile


@kernel(conv2d)
def _conv2d(x: Value, w: Value, bias: Value, window: Window) -> Evaluated | None:
    if not is_floats(x):
        return None
    x, w = channels_last(x), channels_last(w)

    def input_rule(g: Value, *_: Value, window: Window) -> Value:
        return channels_second(_spread(channels_last(g), w, x.shape, window))

    def weight_rule(g: Value, *_: Value, window: Window) -> Value:
        return channels_second(_with_windows(channels_last(g), x, window).reshape(w.shape)).copy()

    return channels_second(_product(x, w, bias, window)), [input_rule, weight_rule, conv2d.rules[2]]


@kernel(max_pool2d)
def _max_pool2d(x: Value, window: Window) -> Evaluated | None:
    if not is_floats(x):
        return None
    rows = max(limits.BLOCK_BYTES // x[0].nbytes, 1)

    def largest(x: Value) -> Value:
        return functools.reduce(np.maximum, _shifted(window, x))

    def among_winners(g: Value, out: Value, x: Value) -> Value:
        won = [part == out for part in _shifted(window, x)]
        if g.strides != out.strides:  # NumPy is slow on operands in different orders
            g = np.positive(g, out=np.empty_like(out))
        ties = functools.reduce(np.add, won[1:], won[0].astype(np.min_scalar_type(len(won))))
        share = g / ties.astype(g.dtype)
        return _unshifted(window, [keep(share, mask) for mask in won], x.shape)

    def rule(g: Value, out: Value, x: Value, window: Window) -> Value:
        if (found := _pooled(max_pool2d.rules[0], g, out, x, window=window)) is not None:
            return found
        if np.isnan(out).any():
            return max_pool2d.rules[0](g, out, x, window)
        return channels_second(
            in_blocks(among_winners, *map(channels_last, (g, out, x)), rows=rows)
        )

    if (found := _pooled(max_pool2d.forward, x, window=window)) is not None:
        return found, [rule]
    return channels_second(in_blocks(largest, channels_last(x), rows=rows)), [rule]


@kernel(avg_pool2d)
def _avg_pool2d(x: Value, window: Window) -> Evaluated | None:
    def rule(*images: Value, window: Window) -> Value:
        found = _pooled(avg_pool2d.rules[0], *images, window=window)
        return avg_pool2d.rules[0](*images, window) if found is None else found

    out = _pooled(avg_pool2d.forward, x, window=window) if is_floats(x) else None
    return None if out is None else (out, [rule])


# For native code, which takes an example at a time and needs no copy of its windows.


def _natively(formula: Callable[..., Value], *operands: Value, rows: int = 1, **how: Any) -> Value:
    is_large = len(operands[0]) > 1 and max(x.size for x in operands) >= limits.NATIVE
    return is_large and fused(formula, *operands, rows=rows, **how)


def _pooled(formula: Callable[..., Value], *images: Value, window: Window) -> Value:
    """A row's own formula, for images as the row gets them. Or None."""
    found = _natively(_on_pixels, *map(channels_last, images), of=formula, window=window)
    return channels_second(found[0]) if found else None


def _on_pixels(*images: Value, of: Callable[..., Value], window: Window) -> Value:
    return channels_last(of(*map(channels_second, images), window))


def _windows(x: Value, window: Window) -> Value:
    """A view of shape (examples, rows, columns, lines of a window, all that is in such a line)."""
    (height, width), (down, across), (top, left), channels = *window, x.shape[3]
    lines = np.pad(x, [(n, n) for n in (0, top, left, 0)]).reshape(len(x), x.shape[1] + 2 * top, -1)
    every = sliding_window_view(lines, (height, width * channels), (1, 2))
    return every[:, ::down, :: across * channels]


def _directly(x: Value, by_line: Value, bias: Value, window: Window) -> Value:
    windows = _windows(x, window)
    return sum((windows[:, :, :, i] @ by_line[i] for i in range(len(by_line))), bias)


def _added_windows(g: Value, filters: Value, shape: Axes, window: Window) -> Value:
    parts = (g @ filters).reshape(*g.shape[:3], -1, shape[2])
    return window.unshifted([parts[:, :, :, i] for i in range(parts.shape[3])], (len(g), *shape))


def _summed_windows(g: Value, x: Value, bands: int, window: Window) -> tuple[Value]:
    """Each band of an image is read many times, and so should stay in the fastest cache."""
    windows, height = _windows(x, window), math.ceil(g.shape[1] / bands)
    parts = [(i, slice(j, j + height)) for i in range(len(x)) for j in range(0, g.shape[1], height)]
    return (sum(leading_dot(windows[part], g[part], axes=2) for part in parts),)


# Unlike a window's own methods, these two keep the order of the axes in memory.


def _shifted(window: Window, x: Value) -> list[Value]:
    padded = x
    if any(window.padding):
        padded = np.full_like(x, -np.inf, shape=window.padded_shape(x.shape))
        padded[window.inside(x.shape)] = x
    return [padded[place] for place in window.places(x.shape)]


def _unshifted(window: Window, parts: Sequence[Value], shape: Axes) -> Value:
    total = np.zeros_like(parts[0], shape=window.padded_shape(shape))
    overlap = window.size[0] > window.stride[0] or window.size[1] > window.stride[1]
    for place, part in zip(window.places(shape), parts, strict=True):
        if overlap:
            total[place] += part
        else:
            total[place] = part
    return total[window.inside(shape)]


def _examples_at_once(shape: Axes, itemsize: int, window: Window) -> int:
    windows = math.prod(window.grid(*shape[1:3]))
    fitting = limits.BLOCK_BYTES // (windows * math.prod(window.size) * shape[3] * itemsize)
    return max(fitting, math.ceil(limits.LONG_LINE / windows))  # BLAS is slow on fewer rows


def _rows(x: Value, window: Window) -> Value:
    """A row for each window of each example, copied in the order that has the longer runs."""
    n, height, width, channels = shape = window.padded_shape(x.shape)
    grid, (down, across) = window.grid(*x.shape[1:3]), window.stride
    by_window = channels * window.size[1] >= grid[1] / across
    memory = np.zeros(shape if by_window else (n, channels, height, width), x.dtype)
    padded = memory if by_window else channels_last(memory)
    padded[window.inside(x.shape)] = x
    example, line, pixel, channel = padded.strides
    strides = example, line * down, pixel * across, line, pixel, channel
    view: Value = np.ndarray((n, *grid, *window.size, channels), x.dtype, memory, 0, strides)
    if by_window:
        return view.reshape(n * math.prod(grid), -1)
    return view.transpose(3, 4, 5, 0, 1, 2).reshape(-1, n * math.prod(grid)).T


def _with_windows(g: Value, x: Value, window: Window) -> Value:
    """For each filter, the sum of all the windows as `g` weighs them."""
    fits = math.prod(window.size) * x.shape[3] * g.shape[3] * g.itemsize <= limits.WEIGHT_BYTES
    bands = min(math.ceil((g[0].nbytes + x[0].nbytes) / (4 * limits.NATIVE_BYTES)), _MOST_BANDS)
    how: Any = {"rows": max(4 // bands, 1), "totals": 1, "bands": bands, "window": window}
    if fits and (found := _natively(_summed_windows, g, x, **how)):
        return as_rows(found[0]).T
    step = _examples_at_once(x.shape, x.itemsize, window)
    blocks = [slice(i, i + step) for i in range(0, len(x), step)]
    return sum(as_rows(g[i]).T @ _rows(x[i], window) for i in blocks)


def _product(x: Value, w: Value, bias: Value, window: Window) -> Value:
    matrix, (rows, columns) = w.reshape(len(w), -1).T, window.grid(*x.shape[1:3])
    is_large = len(x) > 1 and max(x.size, len(x) * rows * columns * len(w)) >= limits.NATIVE
    if is_large and w.nbytes <= limits.WEIGHT_BYTES:
        by_line = matrix.reshape(w.shape[1], -1, len(w))
        if found := fused(_directly, x, by_line, bias, rows=1, finite=1, window=window):
            return found[0]
    line_of_biases = bias[None].repeat(columns, 0).ravel()

    def product(x: Value) -> Value:
        return (_rows(x, window) @ matrix).reshape(len(x), rows, -1) + line_of_biases

    out = in_blocks(product, x, rows=_examples_at_once(x.shape, x.itemsize, window))
    return out.reshape(len(x), rows, columns, -1)


def _spread(g: Value, w: Value, shape: Axes, window: Window) -> Value:
    (height, width), (top, left), channels = window.size, window.padding, shape[3]
    padding = height - 1 - top, width - 1 - left
    can_turn = window.stride == (1, 1) and min(padding) >= 0 and len(w) <= 4 * channels
    if can_turn and np.isfinite(w).all():  # the padding's zeros would spread an infinite weight
        # The same product, with the window turned round: copying is quicker than adding up.
        turned, no_bias = w.swapaxes(0, 3)[:, ::-1, ::-1], np.zeros(channels, g.dtype)
        return _product(g, turned, no_bias, window._replace(padding=padding))
    if w.nbytes <= limits.WEIGHT_BYTES and (
        found := _natively(_added_windows, g, w.reshape(len(w), -1), shape=shape[1:], window=window)
    ):
        return found[0]
    by_place = w.reshape(len(w), -1, channels).swapaxes(0, 1)

    def spread(g: Value) -> Value:
        if channels < FEW_CHANNELS:
            parts = (as_rows(by_place.mT) @ as_rows(g).T).reshape(-1, channels, *g.shape[:3])
            parts = parts.transpose(0, 2, 3, 4, 1)
        else:
            parts = (as_rows(g) @ by_place).reshape(-1, *g.shape[:3], channels)
        return _unshifted(window, parts, (len(g), *shape[1:]))

    return in_blocks(spread, g, rows=_examples_at_once(shape, g.itemsize, window))
