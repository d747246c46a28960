"""Optimizers, the training loop, and checkpoints."""

from .fitting import DivergenceError, History, fit

__all__ = ["DivergenceError", "History", "fit"]
