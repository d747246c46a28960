"""Looking inside any model: what each of its `Linear` layers received and produced."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti

from ..layers import Linear
from ..module import Module
from ..state.copying import exact_copy

Array = NDArray[Any]


class Layer(NamedTuple):
    """One call of a `Linear` layer: z = x @ weight.T + bias."""

    weight: Array
    x: Array
    z: Array


def plain(value: Any) -> Array:
    return value.numpy() if isinstance(value, ti.Tensor) else np.asarray(value)


def working_copy(model: Module) -> Module:
    """A copy in evaluation mode, which a plot is free to change."""
    if not isinstance(model, Module):
        raise TypeError(f"this plot needs an nn.Module, not {type(model).__name__}.")
    return exact_copy(model).eval()


def traced(model: Module, x: Array, nudges: Sequence[Any] = ()) -> tuple[Any, list[Layer]]:
    """The model's output, and its layers in the order of their calls. `nudges` are added to z."""
    model = working_copy(model)
    layers: list[Layer] = []

    def watched(forward: Callable[[Any], ti.Tensor], weight: Array, x: Any) -> ti.Tensor:
        z = forward(x)
        if nudges:
            z = z + nudges[len(layers)]
        layers.append(Layer(weight, plain(x), plain(z)))
        return z

    for _, module in model.named_modules():
        if isinstance(module, Linear):
            vars(module)["forward"] = partial(watched, module.forward, module.weight.numpy())
    return model(x), layers


@ti.no_grad()
def evaluated(model: Module, x: Array) -> tuple[Array, list[Layer]]:
    output, layers = traced(model, x)
    return plain(output), layers


def deltas(model: Module, x: Array, cost: Callable[[Any], Any]) -> list[Array]:
    """δ = ∂cost/∂z for each layer: how the cost responds to a nudge of z."""
    nudges = [np.zeros_like(layer.z) for layer in evaluated(model, x)[1]]
    return ti.grad(lambda nudges: cost(traced(model, x, nudges)[0]))(nudges)
