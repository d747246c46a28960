"""A watched run: the loss, and each layer's activations, gradients and updates over time."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..watching.samples import Sample
from .style import COLOURS, GREY, INK, axes, colour, legend, literal

_MOST_NAMED = 12
_TITLES = (
    "loss",
    "activations: standard deviation",
    "their gradients: standard deviation",
    "size of update / size of weight",
)


def plot_layers(samples: Sequence[Sample], ax: Any) -> list[Axes]:
    figure = None
    if ax is None:
        figure, ax = plt.subplots(2, 2, figsize=(9.6, 6), sharex=True, layout="constrained")
    if np.size(ax) != len(_TITLES):
        raise ValueError(f"ax must be four matplotlib Axes, not {np.size(ax)}.")
    panels = list(map(axes, np.ravel(ax)))
    steps = [sample.step for sample in samples]
    style = ".-" if len(steps) <= 30 else "-"
    panels[0].plot(steps, [sample.loss for sample in samples], style, color=INK, linewidth=1.2)

    samples = [sample for sample in samples if sample.is_from_inside]
    steps = [sample.step for sample in samples]
    names = list({name: None for x in samples for name in (*x.activations, *x.updates)})
    handles = []
    for k, name in enumerate(names):
        shade = colour(k) if len(names) <= len(COLOURS) else plt.get_cmap("viridis")(k / len(names))
        label = literal(name.removesuffix(".weight") if "." in name else name)
        for panel, measure in zip(panels[1:], ("activations", "gradients", "updates"), strict=True):
            values = [getattr(sample, measure).get(name, np.nan) for sample in samples]
            (line,) = panel.plot(steps, values, style, color=shade, linewidth=1.2, label=label)
        handles.append(line)
    if not names:
        updates = [sample.update for sample in samples]
        handles += panels[3].plot(steps, updates, style, color=INK, label="all parameters")
        for panel in panels[1:3]:
            note = "no weight is a matrix"
            panel.text(0.5, 0.5, note, ha="center", color=GREY, transform=panel.transAxes)
    usual = panels[3].axhline(1e-3, color=GREY, linestyle=":", label="usual update")

    for panel, title in zip(panels, _TITLES, strict=True):
        panel.set_title(title, size="medium")
        panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        _choose_scale(panel)
    for panel in panels[2:] if figure else panels:
        panel.set_xlabel("step")
    chosen = np.linspace(0, len(handles) - 1, min(len(handles), _MOST_NAMED)).round().astype(int)
    handles = [*(handles[k] for k in chosen), usual]
    legend(
        figure or panels[3], handles, title="layer", loc="outside right upper" if figure else "best"
    )
    return panels


def _choose_scale(panel: Axes) -> None:
    """Logarithmic, if the values are positive and span more than a factor of 10."""
    values = np.concatenate([np.empty(0), *(np.ravel(line.get_ydata()) for line in panel.lines)])
    values = values[np.isfinite(values) & (values != 0)]
    if values.size and 0 < values.min() < values.max() / 10:
        panel.set_yscale("log", nonpositive="mask")
        panel.set_ylim(max(values.min() / 2, 1e-100), min(values.max(), 1e100) * 2)
