"""What convolution and pooling share."""

from collections.abc import Callable
from typing import Any

from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import reshaped

from ..checks import whole_number
from ..module import Module
from ..ops.windows import Window

Size = int | tuple[int, ...]
_LEAST = {"kernel_size": 1, "stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}


class Windowed(Module):
    """A layer that slides a window over an image."""

    _axes = 2  # along which it slides

    def __init__(self, kernel_size: Size, stride: Size, padding: Any) -> None:
        self.kernel_size: Any = kernel_size
        self.stride: Any = stride
        self.padding: Any = padding

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LEAST and name not in self._lacks:
            is_each = isinstance(value, tuple | list) and len(value) == self._axes
            sizes = value if is_each else [value] * self._axes
            value = tuple(whole_number(name, n, _LEAST[name]) for n in sizes)
        super().__setattr__(name, value)

    def _pair(self, name: str) -> Any:
        """A setting for the height and the width. A sequence is an image of one row."""
        return (_LEAST[name], *getattr(self, name))[-2:]

    def _window_over(self, x: Value, size: tuple[int, int] | None = None) -> Window:
        check_images(self, x)
        window = Window(size or self.kernel_size, self._pair("stride"), self._pair("padding"))
        if min(window.grid(*x.shape[-2:])) < 1:
            raise ValueError(
                f"the window of {self._label()} does not fit in an input of shape {x.shape}. Use a "
                "smaller kernel_size, or padding."
            )
        return window

    def extra_repr(self) -> str:
        return ", ".join(map(self._shown, ("kernel_size", "stride", "padding")))

    def _shown(self, name: str) -> str:
        sizes = getattr(self, name)
        return f"{name}={sizes[0] if sizes[0] == sizes[-1] else sizes}"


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
