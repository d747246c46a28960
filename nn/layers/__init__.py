"""The layers. Each is an ordinary `Module`, and can serve as an example for your own."""

from .containers import MLP, Sequential
from .linear import Linear

__all__ = ["MLP", "Linear", "Sequential"]
