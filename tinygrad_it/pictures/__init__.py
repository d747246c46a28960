"""Pictures of a computation graph, with its values and gradients."""

from ..optional import importing

with importing("graphviz", "drawing"):
    import graphviz  # noqa: F401

from .picture import Picture, draw
from .stepper import Stepper

__all__ = ["Picture", "Stepper", "draw"]
