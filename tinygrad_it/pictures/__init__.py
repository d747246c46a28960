"""Pictures of a computation graph."""

from .picture import Picture, draw

__all__ = ["Picture", "draw"]
