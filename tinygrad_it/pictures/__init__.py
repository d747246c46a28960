"""Pictures of a computation graph, with its values and gradients."""

from .picture import Picture, draw
from .stepper import Stepper

__all__ = ["Picture", "Stepper", "draw"]
