"""The linear layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.arraylike.elements import gathered
from tinygrad_it.ops.operands import as_floats
from tinygrad_it.randomness import generator

from ..checks import Seed, in_dtype
from ..module import Module, Parameter
from ..ops.dense import affine
from ..state.uncalled import NO_RESET
from .keywords import formerly, of_weight


def starting_weight(shape: tuple[int, ...], gain: float, rng: Seed, dtype: DTypeLike) -> Parameter:
    """Uniform, with standard deviation `gain / sqrt(n)` for the n inputs of each output."""
    limit = gain * math.sqrt(3 / math.prod(shape[1:]))
    return Parameter(generator(rng).uniform(-limit, limit, shape), dtype=dtype)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`Linear` as a function, for weights of your own."""
    weight = as_floats(weight)
    out = in_dtype(input, weight.dtype) @ weight.T
    return out if bias is None else out + bias


class Linear(Module):
    """`x @ weight.T + bias`. Weights start with standard deviation `gain / sqrt(in_features)`."""

    reset_parameters = NO_RESET

    @formerly(n_in="in_features", n_out="out_features")
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        gain: float = 1.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        n_in, n_out = in_features, out_features
        if not all(isinstance(n, int | np.integer) and n > 0 for n in (n_in, n_out)):
            raise ValueError(f"Linear needs positive whole sizes, not ({n_in!r}, {n_out!r}).")
        self.weight = starting_weight((n_out, n_in), gain, rng, dtype)
        self.bias = Parameter(np.zeros(n_out), dtype=dtype) if bias else None

    in_features = of_weight(lambda self: self.weight.shape[1])
    out_features = of_weight(lambda self: self.weight.shape[0])

    def forward(self, x: Any) -> ti.Tensor:
        x = x if type(x) is ti.Tensor else as_data(gathered(x))
        try:
            return affine(x, self.weight, self.bias)
        except ValueError:
            (n_out, n_in), shape = self.weight.shape, x.shape
            if shape[-1:] == (n_in,):
                raise
            raise ValueError(
                f"Linear({n_in}, {n_out}) needs {n_in} features in the last axis, but the input "
                f"has shape {shape}. Reshape it to (examples, {n_in}), or resize the layer."
            ) from None

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + ", bias=False" * (self.bias is None)
