"""Layers that shrink images, of shape (examples, channels, height, width) or without the first."""

import math
from typing import Any

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import as_floats

from ..checks import whole_number
from ..module import Module
from ..ops import images
from .windowed import Size, Windowed, both, check_images, on_batch


class _Pool(Windowed):
    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding)
        if any(2 * pad > size for pad, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(
                f"the padding of {self._label()} must be at most half its kernel_size."
            )


class MaxPool2d(_Pool):
    """The largest element of each window. By default the windows lie side by side."""

    _lacks = {"ceil_mode": False, "dilation": 1, "return_indices": False}  # noqa: RUF012

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        return on_batch(images.max_pool2d, x, window=self._window_over(x))


class AvgPool2d(_Pool):
    """The mean of each window, in which padding counts as zeros."""

    _lacks = {"ceil_mode": False, "count_include_pad": True, "divisor_override": None}  # noqa: RUF012

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        return on_batch(images.avg_pool2d, x, window=self._window_over(x))


class AdaptiveAvgPool2d(Module):
    """Means over a grid of `output_size`, whatever the image's size. None keeps a side as it is."""

    def __init__(self, output_size: int | tuple[int | None, int | None] | None) -> None:
        self.output_size: Any = output_size

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "output_size":
            value = tuple(n if n is None else whole_number(name, n) for n in both(value))
        super().__setattr__(name, value)

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        check_images(self, x)
        for axis, n in zip((-2, -1), self.output_size, strict=True):
            x = x if n is None else _means_along(x, axis, n)
        return x

    def extra_repr(self) -> str:
        return str(self.output_size)


def _means_along(x: Value, axis: int, n: int) -> Value:
    """The means of `n` stretches, which overlap where they cannot share the axis evenly."""
    length, rest = x.shape[axis], (slice(None),) * (-1 - axis)
    spans = [slice(i * length // n, math.ceil((i + 1) * length / n)) for i in range(n)]
    return np.stack([x[(..., span, *rest)].mean(axis) for span in spans], axis)


def max_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """`MaxPool2d` as a function."""
    return MaxPool2d(kernel_size, stride, padding).forward(input)


def avg_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """`AvgPool2d` as a function."""
    return AvgPool2d(kernel_size, stride, padding).forward(input)
