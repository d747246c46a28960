"""A window that slides over images.

Layers take images of shape (examples, channels, height, width). In here the channels come last,
because a pixel's channels are then one run of memory, which copies and vectorises well.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from tinygrad_it.core.indexing import Index, scatter
from tinygrad_it.core.primitives import Axes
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

    def shifted(self, x: Value, fill: float) -> list[Value]:
        """A view of the padded `x` for each place in the window."""
        padded = x
        if any(self.padding) and type(x) is np.ndarray:  # np.pad would lose the order in memory
            padded = np.full_like(x, fill, shape=self.padded_shape(x.shape))
            padded[self.inside(x.shape)] = x
        elif any(self.padding):
            padded = np.pad(x, [(n, n) for n in (0, *self.padding, 0)], constant_values=fill)
        return [padded[place] for place in _places(self, x.shape[1:3])]

    def unshifted(self, parts: Any, shape: Axes) -> Value:
        """The gradient of an image, from that of each of its `shifted` views."""
        places = _places(self, shape[1:3])
        if type(parts[0]) is np.ndarray:
            total = np.zeros_like(parts[0], shape=self.padded_shape(shape))
            overlap = self.size[0] > self.stride[0] or self.size[1] > self.stride[1]
            for place, part in zip(places, parts, strict=True):
                if overlap:
                    total[place] += part
                else:
                    total[place] = part
        else:
            total = scatter(*parts, indices=places, shape=self.padded_shape(shape))
        return total[self.inside(shape)] if any(self.padding) else total


@functools.lru_cache(64)
def _places(window: Window, image: Axes) -> tuple[Index, ...]:
    """For each place in the window, the index that reads it everywhere in the padded image."""
    rows, columns = (
        [slice(start, start + (n - 1) * step + 1, step) for start in range(size)]
        for size, step, n in zip(window.size, window.stride, window.grid(*image), strict=True)
    )
    return tuple(itertools.product([slice(None)], rows, columns))
