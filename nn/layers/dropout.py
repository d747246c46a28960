"""Dropout."""

from typing import Any

from tinygrad_it.core.rules import keep
from tinygrad_it.ops.operands import as_floats
from tinygrad_it.randomness import new_stream, uniform

from ..checks import Seed
from ..module import Module


class Dropout(Module):
    """While training, zeroes each element with probability `p`, and scales the rest up to match."""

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
