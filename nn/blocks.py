"""Dropout, layer normalisation, embeddings and flattening."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.activations import as_floats
from tinygrad_it.checks import within
from tinygrad_it.core.arrays import as_array
from tinygrad_it.core.primitives import keep
from tinygrad_it.core.table import Family, Value, elementwise, row
from tinygrad_it.numpy_api.shortcuts import blockwise, line_sum
from tinygrad_it.randomness import new_stream, uniform

from .data import whole_number
from .layers import Seed, in_dtype
from .module import Module, Parameter
from .optimizers import in_range


class Dropout(Module):
    """While training, zeroes each element with probability `p`, and scales the rest up to match."""

    _casts_its_inputs = True

    def __init__(self, p: float = 0.5, *, rng: Seed = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout needs a probability between 0 and 1, not {p!r}.")
        self.p = float(p)
        self.stream = new_stream(rng)

    def forward(self, x: Any) -> Any:
        if not self.training or not self.p:
            return x
        x = as_floats(x)
        kept = keep(x, uniform(self.stream, x.shape) >= self.p)
        return kept * (1 / (1 - self.p)) if self.p < 1 else kept

    def extra_repr(self) -> str:
        return f"{self.p:g}"


def _centred(x: Value, axis: int, eps: float) -> tuple[Value, Value]:
    """`x` less its mean, and one over its standard deviation."""
    share = 1 / x.shape[axis]
    centred = x - line_sum(x, axis) * share
    return centred, 1 / np.sqrt(line_sum(centred * centred, axis) * share + eps)


@blockwise
def _standardise_forward(x: Value, axis: int, eps: float) -> Value:
    centred, scale = _centred(x, axis, eps)
    centred *= scale
    return centred


@blockwise
def _standardise_rule(g: Value, out: Value, x: Value, axis: int, eps: float) -> Value:
    # Shifting or stretching a line changes nothing, so those two parts of g are taken out.
    share = 1 / x.shape[axis]
    shift, stretch = line_sum(g, axis) * share, line_sum(g * out, axis) * share
    result = g - (out * stretch + shift)
    result *= _centred(x, axis, eps)[1]
    return result


_standardise = row(
    "standardise", _standardise_forward, _standardise_rule, family=Family.ALONG_AXIS, traceable=True
)
_scale_and_shift = elementwise(
    "scale_and_shift",
    lambda x, weight, bias: x * weight + bias,
    lambda g, out, x, weight, bias: g * weight,
    lambda g, out, x, weight, bias: g * x,
    lambda g, out, x, weight, bias: g,
    traceable=True,
)


def _standardised(x: Value, eps: float) -> Value:
    if x.dtype == np.float16:  # its sums would overflow
        return _standardised(x.astype(np.float32), eps).astype(x.dtype)
    return _standardise(x, axis=x.ndim - 1, eps=eps)


class LayerNorm(Module):
    """Gives the last axes of each example mean 0 and variance 1, then a learnt scale and shift."""

    _casts_its_inputs = True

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
            return _scale_and_shift(_standardised(x, self.eps), self.weight, self.bias)
        lines = x.reshape(*x.shape[: -len(shape)], self.weight.size)
        standard = _standardised(lines, self.eps).reshape(x.shape)
        return _scale_and_shift(standard, self.weight, self.bias)

    def extra_repr(self) -> str:
        return str(self.weight.shape if self.weight.ndim > 1 else self.weight.size)


class Embedding(Module):
    """A learnt vector of length `size` for each whole number below `n_items`."""

    _casts_its_inputs = True

    def __init__(
        self, n_items: int, size: int, *, rng: Seed = None, dtype: DTypeLike = np.float64
    ) -> None:
        shape = whole_number("n_items", n_items), whole_number("size", size)
        self.weight = Parameter(np.random.default_rng(rng).standard_normal(shape), dtype=dtype)

    def forward(self, items: Any) -> ti.Tensor:
        items = items.numpy() if isinstance(items, ti.Tensor) else as_array(items)
        last = len(self.weight) - 1
        message = (
            f"Embedding({self.extra_repr()}) takes whole numbers from 0 to {last}, but "
            "input{position} is {value}. Renumber the items, or make the layer larger."
        )
        items = within(items, low=0, high=last, whole=True, message=message)
        return self.weight[items if items.dtype.kind == "i" else items.astype(int)]

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


class Flatten(Module):
    """Turns each example of a batch into a vector."""

    _casts_its_inputs = True

    def forward(self, x: Any) -> Any:
        x = as_array(x)
        return x.reshape(*x.shape[:1], math.prod(x.shape[1:]))
