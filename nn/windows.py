"""A window that slides over images of shape (examples, channels, height, width)."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from tinygrad_it.core.indexing import Index, scatter
from tinygrad_it.core.primitives import Axes
from tinygrad_it.core.table import Value

Pair = tuple[int, int]


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair

    def grid(self, shape: Axes) -> Pair:
        """The rows and columns of windows in an image."""
        (height, width), (down, across), (top, left) = self
        rows, columns = shape[-2] + 2 * top - height, shape[-1] + 2 * left - width
        return rows // down + 1, columns // across + 1

    def places(self, shape: Axes) -> tuple[Index, ...]:
        """For each place in the window, the index that reads it everywhere in the padded image."""
        return _places(self, shape[2:])

    def padded_shape(self, shape: Axes) -> Axes:
        return *shape[:2], shape[2] + 2 * self.padding[0], shape[3] + 2 * self.padding[1]

    def inside(self, shape: Axes) -> Index:
        """Where an image lies in its padded form."""
        top, left = self.padding
        return ..., slice(top, top + shape[2]), slice(left, left + shape[3])

    def shifted(self, x: Value, fill: float) -> list[Value]:
        """A view of the padded `x` for each place in the window."""
        padded = x
        if any(self.padding) and type(x) is np.ndarray:  # np.pad would lose the order in memory
            padded = np.full_like(x, fill, shape=self.padded_shape(x.shape))
            padded[self.inside(x.shape)] = x
        elif any(self.padding):
            margins = [(n, n) for n in (0, 0, *self.padding)]
            padded = np.pad(x, margins, constant_values=fill)
        return [padded[place] for place in self.places(x.shape)]

    def unshifted(self, parts: Any, shape: Axes) -> Value:
        """The gradient of an image, from that of each of its `shifted` views."""
        if type(parts[0]) is np.ndarray:
            total = np.zeros_like(parts[0], shape=self.padded_shape(shape))
            overlap = self.size[0] > self.stride[0] or self.size[1] > self.stride[1]
            for place, part in zip(self.places(shape), parts, strict=True):
                if overlap:
                    total[place] += part
                else:
                    total[place] = part
        else:
            total = scatter(*parts, indices=self.places(shape), shape=self.padded_shape(shape))
        return total[self.inside(shape)] if any(self.padding) else total


@functools.lru_cache(64)
def _places(window: Window, image: Axes) -> tuple[Index, ...]:
    rows, columns = (
        [slice(start, start + (n - 1) * step + 1, step) for start in range(size)]
        for size, step, n in zip(window.size, window.stride, window.grid(image), strict=True)
    )
    return tuple(itertools.product([...], rows, columns))
