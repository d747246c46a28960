"""The largest element of each window, as one operation."""

import functools
from typing import Any

import numpy as np

from tinygrad_it.core.primitives import keep
from tinygrad_it.core.table import Value, row
from tinygrad_it.numpy_api.shortcuts import are_plain, by_examples

from .windows import Window, channels_last, channels_second


def _largest(x: Value, window: Window) -> Value:
    return channels_second(functools.reduce(np.maximum, window.shifted(channels_last(x), -np.inf)))


def _share_among_winners(g: Value, out: Value, x: Value, window: Window) -> Value:
    """As in `np.max`: ties share the gradient, and a NaN wins."""
    g, out, x = map(channels_last, (g, out, x))
    parts = window.shifted(x, -np.inf)
    if are_plain(g, out, x) and not np.isnan(out).any():
        won = [part == out for part in parts]
        counter: Any = np.min_scalar_type(len(parts))
        if g.strides != out.strides:  # NumPy is slow on operands in different orders
            g = np.positive(g, out=np.empty_like(out))
    else:
        won, counter = [(part == out) | (part != part) for part in parts], g.dtype
    ties = functools.reduce(np.add, won[1:], won[0].astype(counter))
    share = g / ties.astype(g.dtype)
    return channels_second(window.unshifted([keep(share, mask) for mask in won], x.shape))


max_pool2d = row(
    "max_pool2d",
    by_examples(_largest),
    by_examples(_share_among_winners),
    selects=True,
    traceable=True,
)
