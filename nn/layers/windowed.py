"""What convolution and pooling share."""

from collections.abc import Callable
from typing import Any

from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import reshaped

from ..checks import whole_number
from ..module import Module
from ..ops.windows import Window

Size = int | tuple[int, int]


class Windowed(Module):
    """A layer that slides a window over an image."""

    def __init__(self, kernel_size: Size, stride: Size, padding: Any) -> None:
        self.kernel_size = pair("kernel_size", kernel_size)
        self.stride = pair("stride", stride)
        self.padding = pair("padding", padding, least=0)

    def _window_over(self, x: Value, size: tuple[int, int] | None = None) -> Window:
        check_images(self, x)
        window = Window(size or self.kernel_size, self.stride, self.padding)
        if min(window.grid(*x.shape[-2:])) < 1:
            raise ValueError(
                f"the window of {self._label()} does not fit in an input of shape {x.shape}. Use a "
                "smaller kernel_size, or padding."
            )
        return window

    def extra_repr(self) -> str:
        return ", ".join(map(self._shown, ("kernel_size", "stride", "padding")))

    def _shown(self, name: str) -> str:
        height, width = getattr(self, name)
        return f"{name}={height if height == width else (height, width)}"


def check_images(layer: Module, x: Value) -> None:
    if x.ndim not in (3, 4):
        raise ValueError(
            f"{layer._label()} needs shape (examples, channels, height, width), not {x.shape}. "
            "Reshape the input."
        )


def on_batch(operation: Callable[..., Value], x: Value, *weights: Value, **settings: Any) -> Value:
    """Let an operation on batches take one image too."""
    if x.ndim == 4:
        return operation(x, *weights, **settings)
    out = operation(reshaped(x, (1, *x.shape)), *weights, **settings)
    return reshaped(out, out.shape[1:])


def both(size: Any) -> tuple[Any, Any]:
    """A height and a width, from a pair or from one size."""
    return tuple(size) if isinstance(size, tuple | list) and len(size) == 2 else (size, size)


def pair(name: str, size: Any, least: int = 1) -> tuple[int, int]:
    height, width = both(size)
    return whole_number(name, height, least), whole_number(name, width, least)
