"""Training curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..training.fitting import History
from .probe import plain
from .style import axes, colour, legend, literal


def plot_history(
    history: Mapping[str, Sequence[Any]] | Sequence[Any], *, ax: Axes | None = None
) -> Axes:
    """What `fit` returned, a list of losses, or a dict of such lists by name.

    Accuracies get a scale of their own, on the right. Losses that are positive and span more than
    a factor of 30 get a logarithmic one.
    """
    named = history if isinstance(history, Mapping) else {"loss": history}
    curves = {str(name): np.array([plain(v).item() for v in named[name]]) for name in named}
    if not any(map(len, curves.values())):
        raise ValueError("the history is empty: there is nothing to plot yet.")
    ax = axes(ax, (5.6, 3.6))
    losses = [curve for name, curve in curves.items() if "accuracy" not in name]
    right: Any = ax.twinx() if 0 < len(losses) < len(curves) else ax
    handles: list[Any] = []
    for k, (name, curve) in enumerate(curves.items()):
        side, dashes = (right, "--") if "accuracy" in name else (ax, "-")
        style = "o" * (len(curve) <= 30) + dashes
        steps = np.arange(1, len(curve) + 1)
        handles += side.plot(steps, curve, style, ms=3, color=colour(k), label=literal(name))
        side.set_ylabel("accuracy" if "accuracy" in name else "loss")
        if "accuracy" in name:
            side.yaxis.set_major_formatter(PercentFormatter(100 if (curve > 1).any() else 1))
    values = np.concatenate([np.empty(0), *losses])
    values = values[np.isfinite(values)]
    if values.size and 0 < 30 * values.min() < values.max():
        ax.set_yscale("log")
    ax.set_xlabel("epoch" if isinstance(history, History) else "step")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    legend(right, handles, loc="best" if right is ax else "center right")
    return ax
