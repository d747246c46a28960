"""Embeddings."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.ops.checks import within
from tinygrad_it.randomness import generator

from ..checks import Seed, whole_number
from ..module import Module, Parameter


class Embedding(Module):
    """A learnt vector of length `size` for each whole number below `n_items`."""

    def __init__(
        self, n_items: int, size: int, *, rng: Seed = None, dtype: DTypeLike = np.float64
    ) -> None:
        shape = whole_number("n_items", n_items), whole_number("size", size)
        self.weight = Parameter(generator(rng).standard_normal(shape), dtype=dtype)

    def forward(self, items: Any) -> ti.Tensor:
        items = items.numpy() if isinstance(items, ti.Tensor) else as_data(items)
        last = len(self.weight) - 1
        message = (
            f"Embedding({self.extra_repr()}) takes whole numbers from 0 to {last}, but "
            "input{position} is {value}. Renumber the items, or make the layer larger."
        )
        items = within(items, low=0, high=last, whole=True, message=message)
        return self.weight[items if items.dtype.kind == "i" else items.astype(int)]

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))
