"""Layers for images of shape (examples, channels, height, width), or for one such image."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.table import Primitive, Value
from tinygrad_it.ops.operands import as_floats, reshaped

from ..checks import Seed, in_dtype, whole_number
from ..module import Module, Parameter
from ..ops.images import conv2d, max_pool2d
from ..ops.windows import Window
from .linear import starting_weight

Size = int | tuple[int, int]


class _Windowed(Module):
    """A layer that slides a window over an image."""

    def __init__(self, kernel_size: Size, stride: Size, padding: Any) -> None:
        self.kernel_size = _pair("kernel_size", kernel_size)
        self.stride = _pair("stride", stride)
        self.padding = _pair("padding", padding, least=0)

    def _window_over(self, x: Value) -> Window:
        if x.ndim not in (3, 4):
            raise ValueError(
                f"{self._label()} needs shape (examples, channels, height, width), not {x.shape}. "
                "Reshape the input."
            )
        window = Window(self.kernel_size, self.stride, self.padding)
        if min(window.grid(*x.shape[-2:])) < 1:
            raise ValueError(
                f"the window of {self._label()} does not fit in an input of shape {x.shape}. Use a "
                "smaller kernel_size, or padding."
            )
        return window

    def extra_repr(self) -> str:
        sizes = {name: getattr(self, name) for name in ("kernel_size", "stride", "padding")}
        return ", ".join(f"{name}={a if a == b else (a, b)}" for name, (a, b) in sizes.items())


class Conv2d(_Windowed):
    """The same linear map, applied to every window. `padding` adds zeros on each side.

    With `padding="same"`, the result has the height and width of the input.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | Literal["same", "valid"] = 0,
        *,
        bias: bool = True,
        gain: float = 1.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(kernel_size, stride, 0 if padding in ("same", "valid") else padding)
        if padding == "same":
            height, width = self.kernel_size
            if self.stride != (1, 1) or not height % 2 or not width % 2:
                raise ValueError('padding="same" needs stride 1 and an odd kernel_size.')
            self.padding = height // 2, width // 2
        n_in = whole_number("in_channels", in_channels)
        n_out = whole_number("out_channels", out_channels)
        self.weight = starting_weight((n_out, n_in, *self.kernel_size), gain, rng, dtype)
        self.bias = Parameter(np.zeros(n_out), dtype=dtype) if bias else None

    def forward(self, x: Any) -> ti.Tensor:
        x, (n_out, n_in) = in_dtype(x, self.weight.dtype), self.weight.shape[:2]
        window = self._window_over(x)
        if x.shape[-3] != n_in:
            raise ValueError(
                f"{self._label()} needs shape (examples, {n_in}, height, width), not {x.shape}. "
                "Put the channels before the height (x[:, None] adds one), or resize the layer."
            )
        bias = np.zeros(n_out, x.dtype) if self.bias is None else self.bias
        return _on_batch(conv2d, x, self.weight, bias, window=window)

    def extra_repr(self) -> str:
        n_out, n_in = self.weight.shape[:2]
        return f"{n_in}, {n_out}, {super().extra_repr()}" + ", bias=False" * (self.bias is None)


class MaxPool2d(_Windowed):
    """The largest element of each window. By default the windows lie side by side."""

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding)
        if any(2 * pad > size for pad, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(
                f"the padding of {self._label()} must be at most half its kernel_size."
            )

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        return _on_batch(max_pool2d, x, window=self._window_over(x))


class Flatten(Module):
    """Turns each example of a batch into a vector."""

    def forward(self, x: Any) -> Any:
        x = as_data(x)
        return x.reshape(*x.shape[:1], math.prod(x.shape[1:]))


def _on_batch(operation: Primitive, x: Value, *weights: Value, window: Window) -> Value:
    if x.ndim == 4:
        return operation(x, *weights, window=window)
    out = operation(reshaped(x, (1, *x.shape)), *weights, window=window)
    return reshaped(out, out.shape[1:])


def _pair(name: str, size: Any, least: int = 1) -> tuple[int, int]:
    height, width = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return whole_number(name, height, least), whole_number(name, width, least)
