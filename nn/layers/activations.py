"""Activations as modules. Each has the `gain` that suits the layer before it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.rules import tanh, where
from tinygrad_it.ops.operands import as_floats

from ..module import Module


class Activation(Module):
    """A function with no weights."""

    # Starting weights are scaled by this, to keep the signal's size steady from layer to layer.
    gain = 1.0


class Tanh(Activation):
    def forward(self, x: Any) -> Any:
        return tanh(x)


class Sigmoid(Activation):
    def forward(self, x: Any) -> Any:
        return ti.sigmoid(x)


class ReLU(Activation):
    gain = math.sqrt(2)  # half of the signal is cut off

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` allows PyTorch to overwrite the input. Here that would save nothing."""

    def forward(self, x: Any) -> Any:
        return ti.relu(x)


class LeakyReLU(Activation):
    gain = ReLU.gain

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = float(negative_slope)

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        return where(x > 0, x, x * self.negative_slope)

    def extra_repr(self) -> str:
        return f"{self.negative_slope:g}"


class GELU(Activation):
    gain = ReLU.gain
    approximate = "none"

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "approximate" and value not in ("none", "tanh"):
            raise ValueError(f'approximate must be "none" or "tanh", not {value!r}.')
        super().__setattr__(name, value)

    def forward(self, x: Any) -> Any:
        if self.approximate == "none":
            return ti.gelu(x)
        x = as_floats(x)  # (1 + tanh(z)) / 2 is sigmoid(2z)
        return x * ti.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))

    def extra_repr(self) -> str:
        return "" if self.approximate == "none" else f"approximate={self.approximate!r}"


class SiLU(Activation):
    gain = ReLU.gain
    __init__ = ReLU.__init__

    def forward(self, x: Any) -> Any:
        return ti.silu(x)


class Softplus(Activation):
    gain = ReLU.gain
    beta = 1.0
    _lacks = {"threshold": 20}  # noqa: RUF012

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = float(beta)

    def forward(self, x: Any) -> Any:
        if self.beta == 1:
            return ti.softplus(x)
        return ti.softplus(as_floats(x) * self.beta) / self.beta

    def extra_repr(self) -> str:
        return "" if self.beta == 1 else f"beta={self.beta:g}"


class Softmax(Activation):
    """Probabilities along the axis `dim`. Give `cross_entropy` the logits instead."""

    _function = staticmethod(ti.softmax)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        x = as_floats(x)
        if self.dim is None and x.ndim > 2:
            raise ValueError(
                f"{type(self).__name__} needs dim= for shape {x.shape}: the axis of the classes."
            )
        return self._function(x, -1 if self.dim is None else self.dim)

    def extra_repr(self) -> str:
        return "" if self.dim is None else f"dim={self.dim}"


class LogSoftmax(Softmax):
    """The logarithms of those probabilities, which `nll_loss` takes."""

    _function = staticmethod(ti.log_softmax)


ACTIVATIONS: dict[str, type[Activation]] = {
    kind.__name__.lower(): kind for kind in (ReLU, Tanh, Sigmoid, GELU, SiLU, Softplus)
}


def as_activation(activation: Any) -> Callable[[Any], Any]:
    """A layer, from a name, a class, a module or a function."""
    for name, kind in ACTIVATIONS.items():
        if activation == name or activation is (np.tanh if kind is Tanh else getattr(ti, name, "")):
            return kind()
    if not callable(activation):
        raise ValueError(
            f"unknown activation {activation!r}. Pass a function or one of {list(ACTIVATIONS)}."
        )
    return activation() if isinstance(activation, type) else activation
