"""Neural networks on the `tinygrad_it` engine."""

from .layers import MLP, Linear, Sequential
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .module import Module, Parameter
from .optimizers import SGD, Adam, Optimizer

__all__ = [
    "MLP",
    "SGD",
    "Adam",
    "Linear",
    "Module",
    "Optimizer",
    "Parameter",
    "Sequential",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "mse_loss",
]
