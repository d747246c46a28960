"""Convolutions of images, of shape (examples, channels, height, width) or without the first."""

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.indexing import scatter
from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import as_floats

from ..checks import Seed, in_dtype, whole_number
from ..module import Parameter
from ..ops import images
from ..ops.windows import Window
from ..state.uncalled import IN_FORWARD, NO_RESET
from .keywords import of_weight
from .linear import starting_weight
from .windowed import Size, Windowed, both, check_images, on_batch, pair


class _Convolution(Windowed):
    weight: Parameter
    bias: Parameter | None
    in_channels: Any
    out_channels: Any
    reset_parameters, _conv_forward = NO_RESET, IN_FORWARD
    _lacks = {"padding_mode": "zeros"}  # noqa: RUF012

    def _images(self, x: Any) -> Value:
        x, n = in_dtype(x, self.weight.dtype), self.in_channels
        check_images(self, x)
        if x.shape[-3] != n:
            fix = "Put the channels before the height (x[:, None] adds one), or resize the layer."
            if x.shape[-1] == n:
                fix = (
                    "The channels seem to be last. Put the channels before the height with "
                    "np.moveaxis(x, -1, -3)."
                )
            raise ValueError(
                f"{self._label()} needs shape (examples, {n}, height, width), not {x.shape}. {fix}"
            )
        return x

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}" + ", bias=False" * (self.bias is None)


class Conv2d(_Convolution):
    """The same linear map, applied to every window. `padding` adds zeros on each side.

    With `padding="same"`, the result has the height and width of the input.
    """

    dilation: Any = (1, 1)  # pickles of release 0.1.0 have neither
    groups = 1
    _keeps_size = False  # whether it was given padding="same"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | Literal["same", "valid"] = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        gain: float = 1.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.groups = dilation, whole_number("groups", groups)
        n_in = whole_number("in_channels", in_channels)
        n_out = whole_number("out_channels", out_channels)
        if n_in % groups or n_out % groups:
            raise ValueError(f"groups={groups} must divide the channels, {n_in} and {n_out}.")
        self.weight = starting_weight((n_out, n_in // groups, *self.kernel_size), gain, rng, dtype)
        self.bias = Parameter(np.zeros(n_out), dtype=dtype) if bias else None

    in_channels = of_weight(lambda self: self.weight.shape[1] * self.groups)
    out_channels = of_weight(lambda self: len(self.weight))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "padding":
            value = tuple(value) if np.ndim(value) else value
            vars(self)["_keeps_size"] = value == "same"
            value = 0 if value in ("same", "valid") else value
        super().__setattr__(name, value)
        if (
            self._keeps_size
            and name in ("padding", "dilation", "weight")
            and "weight" in vars(self)
        ):
            reach = self._reach((1, *self.weight.shape[2:])[-2:])
            if max(self.stride) > 1 or not all(n % 2 for n in reach):
                raise ValueError('padding="same" needs stride 1 and an odd kernel_size.')
            super().__setattr__("padding", [n // 2 for n in reach][-self._axes :])

    def _reach(self, kernel: tuple[int, ...]) -> tuple[int, int]:
        """The size of a window, with the gaps that dilation leaves in it."""
        (height, width), (down, across) = kernel, self._pair("dilation")
        return (height - 1) * down + 1, (width - 1) * across + 1

    def forward(self, x: Any) -> ti.Tensor:
        return self._convolve(self._images(x), self.weight)

    def _convolve(self, x: Value, weight: Value) -> ti.Tensor:
        window = self._window_over(x, self._reach(weight.shape[2:]))  # it may have been replaced
        bias = np.zeros(len(weight), x.dtype) if self.bias is None else self.bias
        if window.size != weight.shape[2:]:
            places = tuple(slice(None, None, n) for n in (None, None, *self._pair("dilation")))
            weight = scatter(weight, indices=(places,), shape=(*weight.shape[:2], *window.size))
        if self.groups == 1:
            return on_batch(images.conv2d, x, weight, bias, window=window)
        parts = [np.split(a, self.groups, axis) for a, axis in ((x, -3), (weight, 0), (bias, 0))]
        outputs = [
            on_batch(images.conv2d, *group, window=window) for group in zip(*parts, strict=True)
        ]
        return np.concatenate(outputs, -3)  # type: ignore[return-value]

    def extra_repr(self) -> str:
        dilation = f", {self._shown('dilation')}" * (max(self.dilation) > 1)
        return super().extra_repr() + dilation + f", groups={self.groups}" * (self.groups != 1)


class Conv1d(Conv2d):
    """`Conv2d` along one axis, for shape (examples, channels, length) or without the first."""

    _axes = 1

    def forward(self, x: Any) -> ti.Tensor:
        x, n = in_dtype(x, self.weight.dtype), self.in_channels
        if x.ndim not in (2, 3) or x.shape[-2] != n:
            raise ValueError(
                f"{self._label()} needs shape (examples, {n}, length), not {x.shape}. If the "
                "channels are last, pass x.mT."
            )
        return self._convolve(x[..., None, :], self.weight[:, :, None])[..., 0, :]


def conv2d(input: Any, weight: Any, bias: Any = None, stride: Size = 1, padding: Size = 0) -> Any:
    """`Conv2d` as a function, for a weight of shape (outputs, channels, height, width)."""
    weight = as_floats(weight)
    x = in_dtype(input, weight.dtype)
    bias = np.zeros(weight.shape[:1], x.dtype) if bias is None else in_dtype(bias, x.dtype)
    if weight.ndim != 4 or x.shape[-3:-2] != weight.shape[1:2] or bias.shape != weight.shape[:1]:
        raise ValueError(
            "conv2d needs an input (examples, channels, height, width), a weight (outputs, channels"
            f", height, width) and a bias (outputs,), not {x.shape}, {weight.shape}, {bias.shape}."
        )
    window = Window(weight.shape[2:], pair("stride", stride), pair("padding", padding, least=0))
    if x.ndim > 4 or min(window.grid(*x.shape[-2:])) < 1:
        raise ValueError(
            f"conv2d cannot slide a weight of shape {weight.shape} over an input of shape "
            f"{x.shape}. It needs at most four axes, and a smaller kernel or padding."
        )
    return on_batch(images.conv2d, x, weight, bias, window=window)


class ConvTranspose2d(_Convolution):
    """`Conv2d` run backward: each pixel adds a window to a larger image, `stride` apart.

    `padding` is cut from each side of the result, and `output_padding` is given back on one.
    """

    _lacks = {"padding_mode": "zeros", "dilation": 1, "groups": 1}  # noqa: RUF012

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        *,
        bias: bool = True,
        gain: float = 1.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.output_padding: Any = output_padding
        if any(np.greater_equal(self.output_padding, self.stride)):
            raise ValueError(f"output_padding={output_padding} must be less than stride={stride}.")
        self.in_channels = n_in = whole_number("in_channels", in_channels)
        self.out_channels = n_out = whole_number("out_channels", out_channels)
        self.weight = starting_weight((n_in, n_out, *self.kernel_size), gain, rng, dtype)
        self.bias = Parameter(np.zeros(n_out), dtype=dtype) if bias else None

    def forward(self, x: Any) -> ti.Tensor:
        x, window = self._images(x), Window(both(self.weight.shape[2:]), self.stride, self.padding)
        sides = zip(x.shape[-2:], *window, self.output_padding, strict=True)
        image = tuple((n - 1) * step + size - 2 * cut + more for n, size, step, cut, more in sides)
        if min(image) < 1:
            raise ValueError(
                f"{self._label()} leaves nothing of an input of shape {x.shape}. Use less padding."
            )
        out = on_batch(images.conv_transpose2d, x, self.weight, image=image, window=window)
        return out if self.bias is None else out + self.bias[:, None, None]

    def extra_repr(self) -> str:
        more = f", {self._shown('output_padding')}" * any(self.output_padding)
        return super().extra_repr() + more
