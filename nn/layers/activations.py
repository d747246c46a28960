"""Activations as modules. Each has the `gain` that suits the layer before it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.rules import tanh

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

    def forward(self, x: Any) -> Any:
        return ti.relu(x)


class GELU(Activation):
    gain = ReLU.gain

    def forward(self, x: Any) -> Any:
        return ti.gelu(x)


class SiLU(Activation):
    gain = ReLU.gain

    def forward(self, x: Any) -> Any:
        return ti.silu(x)


class Softplus(Activation):
    gain = ReLU.gain

    def forward(self, x: Any) -> Any:
        return ti.softplus(x)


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
