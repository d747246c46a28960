"""Chains of layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.randomness import generator

from ..checks import Seed
from ..module import Module
from .activations import as_activation
from .linear import Linear


class Sequential(Module):
    """Calls its layers one after another. A layer is a Module or any function."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"Sequential takes layers, not {layer!r}. Write Sequential(*layers) for a "
                    "list, and ReLU() rather than ReLU."
                )
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _children(self) -> Mapping[Any, Any]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        return {**dict(enumerate(self.layers)), **others}  # "0.weight", as in PyTorch

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


class MLP(Sequential):
    """Linear layers of the given `sizes`, with an activation after each but the last."""

    if TYPE_CHECKING:

        def forward(self, x: Any) -> ti.Tensor: ...

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Callable[[Any], Any] = "relu",
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if len(sizes) < 2:
            raise ValueError(f"MLP needs an input and an output size at least, not {sizes}.")
        rng = generator(rng)
        as_activation(activation)  # a misspelt name is refused even with no hidden layer
        layers: list[Callable[[Any], Any]] = []
        for n_in, n_out in pairwise(sizes[:-1]):
            function = as_activation(activation)
            gain = getattr(function, "gain", 1.0)
            layers += [Linear(n_in, n_out, gain=gain, rng=rng, dtype=dtype), function]
        super().__init__(*layers, Linear(sizes[-2], sizes[-1], rng=rng, dtype=dtype))
