"""Normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti

from ..checks import Seed, in_dtype, in_range, whole_number
from ..module import Module, Parameter
from ..ops.dense import scale_and_shift, standardised


class LayerNorm(Module):
    """Gives the last axes of each example mean 0 and variance 1, then a learnt scale and shift."""

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        *,
        rng: Seed = None,  # unused, but accepted as by every layer with weights
        dtype: DTypeLike = np.float64,
    ) -> None:
        sizes = shape if isinstance(shape, Sequence) and shape else [shape]
        shape = [whole_number("each size of LayerNorm", n) for n in sizes]
        self.eps = in_range("eps", eps)
        self.weight = Parameter(np.ones(shape), dtype=dtype)
        self.bias = Parameter(np.zeros(shape), dtype=dtype)

    def forward(self, x: Any) -> ti.Tensor:
        x, shape = in_dtype(x, self.weight.dtype), self.weight.shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(
                f"LayerNorm({self.extra_repr()}) needs an input whose shape ends in {shape}, not "
                f"{x.shape}. Reshape it, or resize the layer."
            )
        if len(shape) == 1:
            return scale_and_shift(standardised(x, self.eps), self.weight, self.bias)
        lines = x.reshape(*x.shape[: -len(shape)], self.weight.size)
        standard = standardised(lines, self.eps).reshape(x.shape)
        return scale_and_shift(standard, self.weight, self.bias)

    def extra_repr(self) -> str:
        return str(self.weight.shape if self.weight.ndim > 1 else self.weight.size)
