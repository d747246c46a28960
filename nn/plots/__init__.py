"""Plots of models and data. Each takes `ax=`, and leaves the model and its gradients alone."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError('plots need matplotlib: pip install "tinygrad_it[plot]"') from error

from .curves import plot_history
from .hidden import plot_hidden_space
from .network import plot_network
from .regions import animate_decision_regions, plot_decision_regions
from .surface import plot_loss_surface

__all__ = [
    "animate_decision_regions",
    "plot_decision_regions",
    "plot_hidden_space",
    "plot_history",
    "plot_loss_surface",
    "plot_network",
]
