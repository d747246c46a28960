"""Linear layers, and chains of layers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.core.arrays import as_array
from tinygrad_it.core.primitives import as_rows
from tinygrad_it.core.quick import sum_along
from tinygrad_it.core.table import NO_SETTINGS, Value, row

from .activations import ACTIVATIONS, as_activation
from .module import Module, Parameter

Seed: TypeAlias = "int | np.random.Generator | None"  # quoted: numpy.random is slow to import


def _affine(x: Value, weight: Value, bias: Value) -> Value:
    if x.ndim > 2:  # one large product is faster than a stack of them
        return (as_rows(x) @ weight.T + bias).reshape(*x.shape[:-1], len(weight))
    return x.dot(weight.T) + bias  # on small matrices `.dot` takes half the time of `@`


def _input_rule(g: Value, out: Value, x: Value, weight: Value, bias: Value) -> Value:
    if x.ndim > 2:
        return (as_rows(g) @ weight).reshape(x.shape)
    return g.dot(weight) if type(weight) is np.ndarray else g @ weight  # `.dot` takes no stand-in


def _weight_rule(g: Value, out: Value, x: Value, weight: Value, bias: Value) -> Value:
    if x.ndim != 2:
        return g[:, None] * x if x.ndim == 1 else as_rows(g).T @ as_rows(x)
    is_small = type(x) is np.ndarray and weight.size < 16_384  # `.dot` clears its result first
    return g.T.dot(x) if is_small else g.T @ x


# One node for the whole map: it is faster, and reads better in a picture.
_linear = row(
    "linear",
    _affine,
    _input_rule,
    _weight_rule,
    lambda g, out, x, weight, bias: sum_along(g, 0) if x.ndim == 2 else g,
    traceable=True,
)


def in_dtype(x: Any, dtype: np.dtype[Any]) -> Value:
    """`x` as an array or Tensor of `dtype`."""
    x = as_array(x)
    return x if x.dtype == dtype else x.astype(dtype)


def starting_weight(shape: tuple[int, ...], gain: float, rng: Seed, dtype: DTypeLike) -> Parameter:
    """Uniform, with standard deviation `gain / sqrt(n)` for the n inputs of each output."""
    limit = gain * math.sqrt(3 / math.prod(shape[1:]))
    return Parameter(np.random.default_rng(rng).uniform(-limit, limit, shape), dtype=dtype)


class Linear(Module):
    """`x @ weight.T + bias`. Weights start with standard deviation `gain / sqrt(n_in)`."""

    _casts_its_inputs = True

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        *,
        gain: float = 1.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if not all(isinstance(n, int | np.integer) and n > 0 for n in (n_in, n_out)):
            raise ValueError(f"Linear needs positive whole sizes, not ({n_in!r}, {n_out!r}).")
        self.weight = starting_weight((n_out, n_in), gain, rng, dtype)
        self.bias = Parameter(np.zeros(n_out), dtype=dtype) if bias else None

    def forward(self, x: Any) -> ti.Tensor:
        weight = self.weight
        n_out, n_in = weight._value.shape
        array = x._value if type(x) is ti.Tensor else (x := as_array(x))
        if array.dtype is not weight._value.dtype:
            x = in_dtype(x, weight.dtype)
        shape = array.shape
        if not shape or shape[-1] != n_in:
            raise ValueError(
                f"Linear({n_in}, {n_out}) needs {n_in} features in the last axis, but the input "
                f"has shape {shape}. Reshape it to (examples, {n_in}), or resize the layer."
            )
        if self.bias is None and len(shape) > 2:
            return (as_rows(x) @ weight.T).reshape(*shape[:-1], n_out)
        if self.bias is None:
            return x @ weight.T
        return weight._apply(_linear, (x, weight, self.bias), NO_SETTINGS)

    def extra_repr(self) -> str:
        n_out, n_in = self.weight.shape
        return f"{n_in}, {n_out}" + ", bias=False" * (self.bias is None)


# These make one node each, so they need nothing of what `Module.__call__` adds.
_ONE_NODE = frozenset({Linear, *ACTIVATIONS.values()})


class Sequential(Module):
    """Calls its layers one after another. A layer is a Module or any function."""

    _casts_its_inputs = True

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
            x = layer.forward(x) if type(layer) in _ONE_NODE else layer(x)  # type: ignore[attr-defined]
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
        rng = np.random.default_rng(rng)
        as_activation(activation)  # a misspelt name is refused even with no hidden layer
        layers: list[Callable[[Any], Any]] = []
        for n_in, n_out in pairwise(sizes[:-1]):
            function = as_activation(activation)
            gain = getattr(function, "gain", 1.0)
            layers += [Linear(n_in, n_out, gain=gain, rng=rng, dtype=dtype), function]
        super().__init__(*layers, Linear(sizes[-2], sizes[-1], rng=rng, dtype=dtype))
