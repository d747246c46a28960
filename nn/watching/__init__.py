"""`watch`: what goes wrong over a run, and cannot be seen in any one graph."""

from .run import Run, watch

__all__ = ["Run", "watch"]
