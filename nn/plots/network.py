"""A network drawn as neurons and edges."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from ..checks import finite_examples
from ..layers import Linear
from ..losses import mse_loss
from ..module import Module
from ..training.epochs import Loss
from .probe import Array, deltas, evaluated, plain, working_copy
from .style import BLUE, INK, ORANGE, axes, legend

MOST_NEURONS = 10  # of each layer


def plot_network(
    model: Module,
    x: Any = None,
    target: Any = None,
    *,
    loss: Loss | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Neurons, joined by edges as thick as their weights. A wide layer shows its first ten.

    Given one example `x`, each neuron shows its sum z and its output y. Given the `target` too, it
    shows δ = ∂loss/∂z. The loss is ½ Σ (y − target)² unless you pass another.
    """
    if (x is None and target is not None) or (target is None and loss is not None):
        raise ValueError("δ needs both an example and its target: plot_network(model, x, target).")
    weights, values = _weights_alone(model) if x is None else _pass(model, x, target, loss)
    widths = [weights[0].shape[1], *map(len, weights)]
    rows = min(max(widths), MOST_NEURONS) + 0.5 * (max(widths) > MOST_NEURONS)
    ax = axes(ax, (1.9 * len(widths), 0.9 + rows * (0.8 if values else 0.5)))
    heights = [(n - 1) / 2 - np.arange(n) for n in np.minimum(widths, MOST_NEURONS)]

    shown = [weight[:MOST_NEURONS, :MOST_NEURONS] for weight in weights]
    largest = max(abs(weight).max() for weight in shown) or 1.0
    for i, weight in enumerate(shown):
        edges = [[(i, start), (i + 1, end)] for end in heights[i + 1] for start in heights[i]]
        colours = [BLUE if w < 0 else ORANGE for w in weight.flat]
        thickness = 4 * abs(weight.ravel()) / largest
        ax.add_collection(LineCollection(edges, colors=colours, linewidths=thickness, alpha=0.8))

    # In small axes, neurons shrink rather than overlap. Their sizes are in points.
    room = np.array(ax.bbox.size) * 72 / ax.figure.dpi / (len(widths), rows + 0.5)
    size = min(8, *room / (8.5, 4.8 if values else 2.6))
    box = {"boxstyle": "round,pad=0.4,rounding_size=0.9", "facecolor": "white", "edgecolor": INK}
    for i, (width, column) in enumerate(zip(widths, heights, strict=True)):
        if values:
            for j, height in enumerate(column):
                text = "\n".join(f"{name} = {v[j] + 0.0:.3g}" for name, v in values[i].items())
                ax.text(i, height, text, ha="center", va="center", size=size, bbox=box)
        else:
            ax.scatter([i] * len(column), column, 5.5 * size**2, "white", edgecolors=INK, zorder=3)
        if width > MOST_NEURONS:
            more = f"and {width - MOST_NEURONS:,} more"
            ax.text(i, column[-1] - 0.7, more, ha="center", va="center", size=size)
    top = max(column[0] for column in heights) + 0.5
    ax.set(xlim=(-0.35, len(widths) - 0.65), ylim=(top - rows - 0.5, top))
    ax.set_axis_off()
    keys = [
        Line2D([], [], color=shade, linewidth=4, label=f"weight {sign * largest:+.3g}")
        for shade, sign in ((ORANGE, 1), (BLUE, -1))
    ]
    legend(ax, keys, loc="lower center", ncols=2, frameon=False, borderaxespad=0)
    return ax


Described = tuple[list[Array], list[dict[str, Array]]]  # weights, and each column's numbers


def _weights_alone(model: Module) -> Described:
    modules = [module for _, module in working_copy(model).named_modules()]
    weights = [module.weight.numpy() for module in modules if isinstance(module, Linear)]
    for width in dict.fromkeys(weight.shape[1] for weight in weights):
        try:  # only a run tells the order of the layers, and only the right width runs
            return _chain([layer.weight for layer in evaluated(model, np.ones((1, width)))[1]]), []
        except (ValueError, IndexError, TypeError):
            continue
    raise ValueError(
        "cannot tell how this model's nn.Linear layers follow each other. Pass an example: "
        "plot_network(model, x)."
    )


def _pass(model: Module, x: Any, target: Any, loss: Loss | None) -> Described:
    x = finite_examples(np.atleast_1d(plain(x)), "x")
    x = x if x.ndim > 1 and len(x) == 1 else x[None]  # a batch of one
    output, layers = evaluated(model, x)
    if any(layer.z.size != len(layer.weight) for layer in layers):
        raise ValueError(f"x must be one example, such as X[0], but has shape {x.shape[1:]}.")
    weights = _chain([layer.weight for layer in layers])
    if output.size != len(weights[-1]):
        raise ValueError("the model's output must have a number for each neuron of its last layer.")
    outputs = [layer.x for layer in layers[1:]] + [output]
    values = [{"z": layer.z, "y": y} for layer, y in zip(layers, outputs, strict=True)]
    if target is not None:
        target = plain(target)  # a number for each output, or a class
        target = target.reshape(output.shape if target.size == output.size else -1)
        loss = loss or (lambda y, target: mse_loss(y, target, reduction="sum") / 2)
        for column, delta in zip(values, deltas(model, x, lambda y: loss(y, target)), strict=True):
            column["δ"] = delta
    columns = [{"x": layers[0].x}, *values]
    return weights, [{name: v.ravel() for name, v in column.items()} for column in columns]


def _chain(weights: list[Array]) -> list[Array]:
    if not weights or any(len(a) != b.shape[1] for a, b in pairwise(weights)):
        raise ValueError(
            "plot_network draws a chain of nn.Linear layers, each feeding the next. For any other "
            "model, use tinygrad_it.draw(loss)."
        )
    if not all(np.isfinite(weight).all() for weight in weights):
        raise ValueError("the model's weights are not finite.")
    return weights
