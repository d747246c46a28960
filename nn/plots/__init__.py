"""Plots of models and data. Each takes `ax=`, and leaves the model and its gradients alone."""

from tinygrad_it.optional import importing

with importing("matplotlib", "plotting"):
    import matplotlib  # noqa: F401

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
