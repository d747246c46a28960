"""A window that slides over images.

Layers take images of shape (examples, channels, height, width). In here the channels come last,
because a pixel's channels are then one run of memory, which copies and vectorises well.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_it.arraylike.indexing import Index, scatter
from tinygrad_it.core.rules import Axes
from tinygrad_it.core.table import Value

Pair = tuple[int, int]


def channels_last(x: Value) -> Value:
    return x.transpose(0, 2, 3, 1)


def channels_second(x: Value) -> Value:
    return x.transpose(0, 3, 1, 2)


class Window(NamedTuple):
    """Its methods take images, and their shapes, with the channels last."""

    size: Pair
    stride: Pair
    padding: Pair

    def grid(self, height: int, width: int) -> Pair:
        """The rows and columns of windows in an image."""
        size, (down, across), (top, left) = self
        return (height + 2 * top - size[0]) // down + 1, (width + 2 * left - size[1]) // across + 1

    def padded_shape(self, shape: Axes) -> Axes:
        return shape[0], shape[1] + 2 * self.padding[0], shape[2] + 2 * self.padding[1], shape[3]

    def inside(self, shape: Axes) -> Index:
        """Where an image lies in its padded form."""
        top, left = self.padding
        return slice(None), slice(top, top + shape[1]), slice(left, left + shape[2])

    def places(self, shape: Axes) -> tuple[Index, ...]:
        return _places(self, shape[1:3])

    def shifted(self, x: Value, fill: float) -> list[Value]:
        """A view of the padded `x` for each place in the window."""
        places = self.places(x.shape)
        if any(self.padding):
            x = np.pad(x, [(n, n) for n in (0, *self.padding, 0)], constant_values=fill)
        return [x[place] for place in places]

    def unshifted(self, parts: Sequence[Value], shape: Axes) -> Value:
        """The gradient of an image, from that of each of its `shifted` views."""
        total = scatter(*parts, indices=self.places(shape), shape=self.padded_shape(shape))
        return total[self.inside(shape)] if any(self.padding) else total


@functools.lru_cache(64)
def _places(window: Window, image: Axes) -> tuple[Index, ...]:
    """For each place in the window, the index that reads it everywhere in the padded image."""
    rows, columns = (
        [slice(start, start + (n - 1) * step + 1, step) for start in range(size)]
        for size, step, n in zip(window.size, window.stride, window.grid(*image), strict=True)
    )
    return tuple(itertools.product([slice(None)], rows, columns))
