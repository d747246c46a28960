"""Convolution, which is a matrix product with the windows of the images, and pooling.

The windows of a batch are many times its size, so they are made again for the gradient, not kept.
"""

import functools
import math

import numpy as np

from tinygrad_it.core.rules import add_up, keep
from tinygrad_it.core.table import Value, row
from tinygrad_it.ops.operands import cast
from tinygrad_it.ops.ranges import widened

from . import blackboards
from .windows import Window, channels_last, channels_second

FEW_CHANNELS = 8  # fewer are too short to be an inner loop


def _pixels(x: Value) -> Value:
    return x.reshape(len(x), x.shape[1] * x.shape[2], x.shape[3])


def _rows(x: Value, window: Window) -> Value:
    """For each example, a matrix with a row for each window."""
    parts = window.shifted(channels_last(x), 0)
    if x.shape[1] >= FEW_CHANNELS:
        return _pixels(np.concatenate(parts, -1))
    return _pixels(channels_last(np.concatenate([channels_second(part) for part in parts], 1)))


def _filters(w: Value) -> Value:
    """A matrix with a row for each filter."""
    return channels_last(w).reshape(len(w), -1)


def _convolve(x: Value, w: Value, bias: Value, window: Window) -> Value:
    out = _rows(x, window) @ _filters(w).T + bias
    return channels_second(out.reshape(len(x), *window.grid(*x.shape[2:]), len(w)))


def spread(g: Value, w: Value, image: tuple[int, ...], window: Window) -> Value:
    """A convolution's transpose: each pixel of `g` adds a window to an image of this size."""
    g, places, channels = channels_last(g), math.prod(window.size), w.shape[1]
    rows = (_pixels(g) @ _filters(w)).reshape(*g.shape[:3], places, channels)
    parts = [rows[:, :, :, i] for i in range(places)]
    return channels_second(window.unshifted(parts, (len(g), *image, channels)))


def _weight_rule(g: Value, out: Value, x: Value, w: Value, bias: Value, window: Window) -> Value:
    total = add_up(_rows(x, window).mT @ _pixels(channels_last(g)), axis=(0,), keepdims=False).T
    return channels_second(total.reshape(len(w), *window.size, w.shape[1])).copy()


conv2d = row(
    "conv2d",
    _convolve,
    lambda g, out, x, w, bias, window: spread(g, w, x.shape[2:], window),
    _weight_rule,
    lambda g, out, x, w, bias, window: channels_last(g),
    traceable=True,
    shortcut=True,
    role="layer",
    blackboard=blackboards.convolution,
)


conv_transpose2d = row(
    "conv_transpose2d",
    spread,
    lambda g, out, x, w, image, window: _convolve(g, w, 0, window),
    lambda g, out, x, w, image, window: _weight_rule(x, None, g, w, None, window),
    traceable=True,
    shortcut=True,
    blackboard=blackboards.transposed_convolution,
)


def _largest(x: Value, window: Window) -> Value:
    return channels_second(functools.reduce(np.maximum, window.shifted(channels_last(x), -np.inf)))


def _share_among_winners(g: Value, out: Value, x: Value, window: Window) -> Value:
    """As in `np.max`: ties share the gradient, and a NaN wins."""
    g, out, x = map(channels_last, (g, out, x))
    won = [(part == out) | (part != part) for part in window.shifted(x, -np.inf)]
    share = g / functools.reduce(np.add, won[1:], won[0].astype(g.dtype))
    return channels_second(window.unshifted([keep(share, mask) for mask in won], x.shape))


max_pool2d = row(
    "max_pool2d",
    _largest,
    _share_among_winners,
    selects=True,
    traceable=True,
    examples=(slice(0, 1), slice(0, 1)),
    blackboard=blackboards.max_pooling,
)


def _window_means(x: Value, window: Window) -> Value:
    parts = window.shifted(channels_last(widened(x) / math.prod(window.size)), 0)
    return cast(channels_second(functools.reduce(np.add, parts)), x.dtype)


def _share_evenly(g: Value, out: Value, x: Value, window: Window) -> Value:
    places = math.prod(window.size)
    shares = [channels_last(g / places)] * places
    return channels_second(window.unshifted(shares, channels_last(x).shape))


avg_pool2d = row(
    "avg_pool2d",
    _window_means,
    _share_evenly,
    selects=True,
    traceable=True,
    shortcut=True,
    blackboard=blackboards.average_pooling,
)
