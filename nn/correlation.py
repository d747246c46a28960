"""What `Conv2d` computes, as one operation: a matrix product with the windows of the images.

The windows of a batch are many times its size, so they are made again for the gradient, not kept.
Below the primitive, images and weights have their channels last.
"""

import math

import numpy as np

from tinygrad_it.core.primitives import Axes, as_rows
from tinygrad_it.core.table import Value, row
from tinygrad_it.numpy_api.shortcuts import BLOCK_BYTES, are_plain, in_blocks

from .windows import Window, channels_last, channels_second

_FEW_CHANNELS = 8  # fewer are too short to be an inner loop


def _forward(x: Value, w: Value, bias: Value, window: Window) -> Value:
    product = _plain_product if are_plain(x, w, bias) and len(x) else _product
    return channels_second(product(channels_last(x), channels_last(w), bias, window))


def _input_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    spread = _plain_spread if are_plain(g, w) and len(g) else _spread
    n, channels, height, width = x.shape
    shape = n, height, width, channels
    return channels_second(spread(channels_last(g), channels_last(w), shape, window))


def _weight_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    g, x = channels_last(g), channels_last(x)
    wide = np.promote_types(g.dtype, np.float32)  # a running sum in float16 soon stops growing
    if are_plain(g, x) and len(g):
        step = _examples_at_once(x.shape, x.itemsize, window)
        blocks = [slice(i, i + step) for i in range(0, len(x), step)]
        products = (as_rows(g[i]).T @ _plain_rows(x[i], window) for i in blocks)
        total: Value = sum(products, np.zeros((), wide))
    else:
        total = (_rows(x, window).mT @ _pixels(g)).sum(0, dtype=wide).T
    return channels_second(total.reshape(len(w), *window.size, w.shape[1])).copy()


def _bias_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    return channels_last(g)


conv2d = row("conv2d", _forward, _input_rule, _weight_rule, _bias_rule, traceable=True)


def _pixels(x: Value) -> Value:
    return x.reshape(len(x), x.shape[1] * x.shape[2], x.shape[3])


def _rows(x: Value, window: Window) -> Value:
    """For each example, a matrix with a row for each window."""
    parts = window.shifted(x, 0)
    if x.shape[3] >= _FEW_CHANNELS:
        return _pixels(np.concatenate(parts, -1))
    columns = np.concatenate([channels_second(part) for part in parts], 1)
    return _pixels(channels_last(columns))


def _product(x: Value, w: Value, bias: Value, window: Window) -> Value:
    out = _rows(x, window) @ w.reshape(len(w), -1).T + bias
    return out.reshape(len(x), *window.grid(*x.shape[1:3]), len(w))


def _spread(g: Value, w: Value, shape: Axes, window: Window) -> Value:
    places = math.prod(window.size)
    rows = (_pixels(g) @ w.reshape(len(w), -1)).reshape(*g.shape[:3], places, shape[3])
    return window.unshifted([rows[:, :, :, i] for i in range(places)], shape)


# The same for plain arrays, a few examples at a time, so that their windows stay in the cache.


def _examples_at_once(shape: Axes, itemsize: int, window: Window) -> int:
    windows = math.prod(window.grid(*shape[1:3]))
    fitting = BLOCK_BYTES // (windows * math.prod(window.size) * shape[3] * itemsize)
    return max(fitting, math.ceil(512 / windows))  # BLAS is slow on fewer rows


def _plain_rows(x: Value, window: Window) -> Value:
    """`_rows` of all the examples as one matrix, copied in the order that has the longer runs."""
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


def _plain_product(x: Value, w: Value, bias: Value, window: Window) -> Value:
    matrix, (rows, columns) = w.reshape(len(w), -1).T, window.grid(*x.shape[1:3])
    line_of_biases = bias[None].repeat(columns, 0).ravel()

    def product(x: Value) -> Value:
        return (_plain_rows(x, window) @ matrix).reshape(len(x), rows, -1) + line_of_biases

    out = in_blocks(product, x, rows=_examples_at_once(x.shape, x.itemsize, window))
    return out.reshape(len(x), rows, columns, -1)


def _plain_spread(g: Value, w: Value, shape: Axes, window: Window) -> Value:
    (height, width), (top, left), channels = window.size, window.padding, shape[3]
    padding = height - 1 - top, width - 1 - left
    if window.stride == (1, 1) and min(padding) >= 0 and len(w) <= 4 * channels:
        # The same product, with the window turned round: copying is quicker than adding up.
        turned, no_bias = w.swapaxes(0, 3)[:, ::-1, ::-1], np.zeros(channels, g.dtype)
        return _plain_product(g, turned, no_bias, window._replace(padding=padding))
    by_place = w.reshape(len(w), -1, channels).swapaxes(0, 1)

    def spread(g: Value) -> Value:
        if channels < _FEW_CHANNELS:
            parts = (as_rows(by_place.mT) @ as_rows(g).T).reshape(-1, channels, *g.shape[:3])
            parts = parts.transpose(0, 2, 3, 4, 1)
        else:
            parts = (as_rows(g) @ by_place).reshape(-1, *g.shape[:3], channels)
        return window.unshifted(parts, (len(g), *shape[1:]))

    return in_blocks(spread, g, rows=_examples_at_once(shape, g.itemsize, window))
