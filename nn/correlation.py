"""What `Conv2d` computes, as one operation: a matrix product with the windows of the images.

The windows of a batch are many times its size, so they are made again for the gradient, not kept.
Plain arrays go a few examples at a time, which stay in the cache, and with the channels last in
memory, where a row of a window is one run to copy.
"""

import math

import numpy as np

from tinygrad_it.core.primitives import as_rows, quick_sum
from tinygrad_it.core.table import Value, row
from tinygrad_it.numpy_api.shortcuts import BLOCK_BYTES, are_plain, in_blocks

from .windows import Window

_LAST, _SECOND = (0, 2, 3, 1), (0, 3, 1, 2)  # transpositions that put the channels there


def _forward(x: Value, weight: Value, bias: Value, window: Window) -> Value:
    if are_plain(x, weight, bias) and len(x):
        return _plain_product(x, weight, bias, window)
    out = _flat(weight, 1) @ _columns(x, window) + bias[:, None]
    return out.reshape(*out.shape[:2], *window.grid(x.shape))


def _input_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    if are_plain(g, w) and len(g):
        return _plain_input_rule(g, w, window, x.shape)
    places = math.prod(window.size)
    columns = (_flat(w, 1).T @ _flat(g, 2)).reshape(*x.shape[:2], places, *g.shape[2:])
    return window.unshifted([columns[:, :, i] for i in range(places)], x.shape)


def _weight_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    if are_plain(g, x) and len(g):
        return _plain_weight_rule(g, x, window)
    return (_flat(g, 2) @ _columns(x, window).mT).sum(0).reshape(w.shape)


def _bias_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    if are_plain(g) and g.strides[1] == g.itemsize:
        return quick_sum(g.transpose(_LAST), (0, 1, 2), keepdims=False)
    return g.sum((0, 2, 3))


conv2d = row("conv2d", _forward, _input_rule, _weight_rule, _bias_rule, traceable=True)


def _flat(x: Value, start: int) -> Value:
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:]))


def _columns(x: Value, window: Window) -> Value:
    """For each example, a matrix with a column for each window."""
    stack = _flat(np.stack(window.shifted(x, 0), axis=2), 3)
    return stack.reshape(len(x), math.prod(stack.shape[1:3]), stack.shape[3])


# The same for plain arrays


def _rows(x: Value, window: Window) -> Value:
    """One matrix with a row for each window, in the order height, width, channel."""
    n, channels, height, width = shape = window.padded_shape(x.shape)
    grid, (down, across) = window.grid(x.shape), window.stride
    has_long_runs = channels * window.size[1] >= grid[1] / across
    memory = np.zeros((n, height, width, channels) if has_long_runs else shape, x.dtype)
    padded = memory.transpose(_SECOND) if has_long_runs else memory
    padded[window.inside(x.shape)] = x
    example, channel, line, pixel = padded.strides
    strides = example, line * down, pixel * across, line, pixel, channel
    view: Value = np.ndarray((n, *grid, *window.size, channels), x.dtype, memory, 0, strides)
    if has_long_runs:
        return view.reshape(n * math.prod(grid), -1)
    return view.transpose(3, 4, 5, 0, 1, 2).reshape(-1, n * math.prod(grid)).T


def _examples_at_once(x: Value, window: Window) -> int:
    windows = math.prod(window.grid(x.shape))
    fitting = BLOCK_BYTES // (windows * math.prod(window.size) * x.shape[1] * x.itemsize)
    return max(fitting, math.ceil(512 / windows))  # BLAS is slow on fewer rows


def _plain_product(x: Value, weight: Value, bias: Value, window: Window) -> Value:
    matrix, grid = _flat(weight.transpose(_LAST), 1).T, window.grid(x.shape)
    line_of_biases = bias[None].repeat(grid[1], 0).ravel()

    def product(x: Value) -> Value:
        return (_rows(x, window) @ matrix).reshape(len(x), grid[0], -1) + line_of_biases

    out = in_blocks(product, x, rows=_examples_at_once(x, window))
    return out.reshape(len(x), *grid, -1).transpose(_SECOND)


def _plain_input_rule(g: Value, weight: Value, window: Window, shape: tuple[int, ...]) -> Value:
    (height, width), (top, left) = window.size, window.padding
    padding = height - 1 - top, width - 1 - left
    if window.stride == (1, 1) and min(padding) >= 0 and len(weight) <= 4 * shape[1]:
        # The same operation again, with the window turned round: copying is quicker than adding.
        turned = weight.swapaxes(0, 1)[..., ::-1, ::-1]
        no_bias = np.zeros(len(turned), g.dtype)
        return _plain_product(g, turned, no_bias, window._replace(padding=padding))
    by_place = weight.transpose(2, 3, 1, 0).reshape(-1, shape[1], len(weight))

    def spread(g: Value) -> Value:
        rows, sizes = as_rows(g.transpose(_LAST)), (len(by_place), len(g), *g.shape[2:], shape[1])
        if shape[1] < 8:  # too few channels to be the inner loop
            parts = (as_rows(by_place) @ rows.T).reshape(len(by_place), shape[1], *sizes[1:4])
            return window.unshifted(parts.swapaxes(1, 2), (len(g), *shape[1:]))
        parts = (rows @ by_place.mT).reshape(sizes)
        return window.unshifted(parts.transpose(0, 1, 4, 2, 3), (len(g), *shape[1:]))

    return in_blocks(spread, g, rows=_examples_at_once(np.broadcast_to(g.flat[0], shape), window))


def _plain_weight_rule(g: Value, x: Value, window: Window) -> Value:
    step = _examples_at_once(x, window)
    total = sum(
        as_rows(g[i : i + step].transpose(_LAST)).T @ _rows(x[i : i + step], window)
        for i in range(0, len(x), step)
    )
    return np.reshape(total, (g.shape[1], *window.size, -1)).transpose(_SECOND).copy()
