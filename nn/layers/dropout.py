"""Dropout."""

from typing import Any

from tinygrad_it.core.rules import keep
from tinygrad_it.core.table import Value
from tinygrad_it.modes import Variables
from tinygrad_it.ops.operands import as_floats
from tinygrad_it.randomness import new_stream, uniform
from tinygrad_it.tensors.listeners import listeners

from ..checks import Seed
from ..module import Module


class Dropout(Module):
    """While training, zeroes each element with probability `p`, and scales the rest up to match."""

    def __init__(self, p: float = 0.5, inplace: bool = False, *, rng: Seed = None) -> None:
        self.p = _probability(p)
        self.stream = new_stream(rng)

    def forward(self, x: Any) -> Any:
        if not self.training or not self.p:
            return x
        result = dropped(x, self.p, self.stream)
        for listener in listeners.get():
            listener.training_only(self, result)
        return result

    def extra_repr(self) -> str:
        return f"{self.p:g}"


def dropped(x: Any, p: float, stream: Variables) -> Value:
    if not (p := _probability(p)):
        return x
    x = as_floats(x)
    kept = keep(x, uniform(stream, x.shape) >= p)
    return kept * (1 / (1 - p)) if p < 1 else kept


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"Dropout needs a probability between 0 and 1, not {p!r}.")
    return float(p)
