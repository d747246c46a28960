"""How the hidden layers bend the plane until a straight line separates the classes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..module import Module
from .points import Points
from .probe import Array, Layer, evaluated
from .style import GREY, INK, axes, legend

_GRID_LINES, _POINTS_BETWEEN = 15, 8


def plot_hidden_space(
    model: Module, X: Any, y: Any, *, threshold: float | None = None, ax: Any = None
) -> Any:
    """A square grid and the examples: at the input, and after each hidden layer.

    `ax` is a list with Axes for each of these, or one Axes for the last hidden layer alone. A
    layer of more than two neurons is projected on a plane. With two classes, the last plane is at
    right angles to the output's boundary, so each point is on its true side of the line.
    `threshold` is as in `plot_decision_regions`.
    """
    points = Points(X, y, model)
    output, layers = evaluated(model, points.X)
    if len(layers) < 2:
        raise ValueError("the model has no hidden layer: it must call two nn.Linear or more.")
    grid = points.grid((_GRID_LINES - 1) * _POINTS_BETWEEN + 1, margin=0.05)
    lines = np.concatenate([grid[::_POINTS_BETWEEN], grid.swapaxes(0, 1)[::_POINTS_BETWEEN]])
    bent = evaluated(model, lines.reshape(-1, 2))[1]
    boundary = _boundary(layers[-1], output, points, threshold)

    if ax is None:
        size = (3.3 * len(layers), 3.4)
        ax = plt.subplots(1, len(layers), figsize=size, layout="constrained")[1]
    panels = [axes(panel) for panel in np.ravel(ax)]
    if len(panels) not in (1, len(layers)):
        raise ValueError(f"ax must be one Axes or {len(layers)} of them, not {len(panels)}.")
    for depth, panel in enumerate(panels, len(layers) - len(panels)):
        examples, width = layers[depth].x, layers[depth].x.shape[1]
        line = boundary if depth == len(layers) - 1 else None
        plane = _plane(examples, line[0] if line else None)
        curves = (bent[depth].x @ plane).reshape(lines.shape)
        panel.add_collection(LineCollection(list(curves), color=GREY, linewidth=0.5))
        handles = points.scatter(panel, examples @ plane)
        if line:
            _draw_line(panel, line[0] @ plane, line[1], (examples @ plane).mean(0))
        title = f"hidden layer {depth}" if depth else "input"
        panel.set_title(title + f" ({width} neurons, projected)" * (width > 2), size="medium")
    legend(panels[-1], handles)
    return ax


def _boundary(
    last: Layer, output: Array, points: Points, threshold: float | None
) -> tuple[Array, float] | None:
    """The normal and offset of the flat boundary, normal · h = offset, if there is just one."""
    if len(last.weight) > 2 or len(points.classes) != 2:
        return None
    mix = np.array([1.0] if len(last.weight) == 1 else [-1.0, 1.0])
    normal, z, level = mix @ last.weight, last.z @ mix, 0.0
    if len(mix) == 1:
        level = points.threshold(output) if threshold is None else threshold
        if not np.array_equal(output.ravel(), z):  # an activation follows: find where it crosses
            order = z.argsort()
            above = output.ravel()[order] > level
            crossing = float(np.interp(level, output.ravel()[order], z[order]))
            level = 0.0 if np.array_equal(above, z[order] > 0) else crossing
    return (normal, float(level - z[0] + last.x[0] @ normal)) if normal.any() else None


def _plane(examples: Array, first: Array | None) -> Array:
    """Two directions, as columns: `first`, if given, and those in which the examples spread."""
    if examples.shape[1] <= 2:
        return np.eye(examples.shape[1], 2)
    spread = examples - examples.mean(0)
    if first is None:
        return np.linalg.svd(spread, full_matrices=len(spread) < 2)[2][:2].T
    first = first / np.linalg.norm(first)
    rest = spread - np.outer(spread @ first, first)
    second = np.linalg.svd(rest, full_matrices=False)[2][0]
    return np.stack([first, second - (second @ first) * first], axis=1)


def _draw_line(ax: Axes, normal: Array, offset: float, near: Array) -> None:
    foot = near + normal * (offset - near @ normal) / (normal @ normal)
    along = np.array([-normal[1], normal[0]]) / np.linalg.norm(normal)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # the line must not widen the view
    ax.axline(tuple(foot), tuple(foot + along), color=INK, linewidth=1.6)
