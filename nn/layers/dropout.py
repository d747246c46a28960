"""Dropout."""

from typing import Any

from tinygrad_it.core.rules import keep
from tinygrad_it.core.table import Value
from tinygrad_it.modes import Variables
from tinygrad_it.ops.operands import as_floats
from tinygrad_it.randomness import new_stream, shared_stream, uniform
from tinygrad_it.tensors.listeners import listeners

from ..checks import Seed
from ..module import Module


class Dropout(Module):
    """While training, zeroes each element with probability `p`, and scales the rest up to match."""

    _shared_axes = 0  # how many of the last axes are kept or dropped together

    def __init__(self, p: float = 0.5, inplace: bool = False, *, rng: Seed = None) -> None:
        self.p = _probability(p)
        self.stream = new_stream(rng)

    def forward(self, x: Any) -> Any:
        if not self.training or not self.p:
            return x
        result = dropped(x, self.p, self.stream, self._shared_axes)
        for listener in listeners.get():
            listener.training_only(self, result)
        return result

    def extra_repr(self) -> str:
        return f"{self.p:g}"


class Dropout2d(Dropout):
    """Dropout of whole channels, for shape (examples, channels, height, width)."""

    _shared_axes = 2

    def forward(self, x: Any) -> Any:
        if (x := as_floats(x)).ndim != 4:
            raise ValueError(
                f"Dropout2d needs shape (examples, channels, height, width), not {x.shape}. For "
                "single elements, use Dropout."
            )
        return super().forward(x)


def rate_of(name: str) -> Any:
    """A layer's attribute `dropout`, which is the rate of the Dropout that it has under `name`."""

    def set_rate(layer: Module, p: float) -> None:
        if inner := getattr(layer, name):
            inner.p = _probability(p)
        elif p:
            setattr(layer, name, Dropout(p).train(layer.training))

    return property(lambda layer: getattr(getattr(layer, name), "p", 0.0), set_rate)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """`Dropout` as a function. Pass it `training=self.training`, or `eval()` will not stop it."""
    return dropped(input, p, shared_stream) if training else input


def dropped(x: Any, p: float, stream: Variables, shared_axes: int = 0) -> Value:
    if not (p := _probability(p)):
        return x
    x = as_floats(x)
    shape = x.shape[: x.ndim - shared_axes] + (1,) * shared_axes
    kept = keep(x, uniform(stream, shape) >= p)
    return kept * (1 / (1 - p)) if p < 1 else kept


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"Dropout needs a probability between 0 and 1, not {p!r}.")
    return float(p)
