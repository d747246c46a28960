"""Layers that change no number."""

import math
from typing import Any

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.arraylike.elements import gathered

from ..module import Module


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`. By default, each example becomes a vector."""

    start_dim, end_dim = 1, -1  # pickles of release 0.1.0 have neither

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        x = as_data(gathered(x))
        start, end = (n + x.ndim * (n < 0) for n in (self.start_dim, self.end_dim))
        if (self.start_dim, self.end_dim) != (1, -1) and not 0 <= start <= end < x.ndim:
            raise ValueError(f"{self._label()} names axes that shape {x.shape} does not have.")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])

    def extra_repr(self) -> str:
        dims = self.start_dim, self.end_dim
        return "" if dims == (1, -1) else "start_dim={}, end_dim={}".format(*dims)
