"""Which class a model gives to each point of the plane."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

import tinygrad_it as ti

from ..module import Module
from .points import Points
from .probe import Array, Layer, evaluated, plain, working_copy
from .style import GREY, INK, axes, colour, legend

_RESOLUTION = 200
_LETTERS_IN_A_ROW = 38  # of a legend that fits above the examples


def plot_decision_regions(
    model: Any,
    X: Any,
    y: Any,
    *,
    lines: bool = True,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The examples, the region of each class, and the line z = 0 of each first-layer neuron.

    `model` is a Module, a function of X, or anything with `predict`. With several outputs, the
    largest wins. One output is compared with `threshold`: by default 0 for a score or a logit,
    and halfway between the labels for an estimate of them. The legend says which it was.
    """
    points = Points(X, y, model)
    grid = points.grid(_RESOLUTION)
    scores, layers, threshold = _scores(model, points, grid.reshape(-1, 2), threshold)
    ax = axes(ax)
    handles = points.scatter(ax, points.X)

    winners = scores.argmax(1).reshape(grid.shape[:2])
    shades = to_rgba_array([colour(k) for k in range(scores.shape[1])], alpha=0.22)
    (left, bottom), (right, top) = grid[0, 0], grid[-1, -1]
    ax.imshow(shades[winners], extent=(left, right, bottom, top), origin="lower", aspect="auto")

    # A class's lead over its best rival is 0 on its border. Two classes share one border.
    leads = [
        scores[:, k] - np.delete(scores, k, axis=1).max(1)
        for k in np.unique(winners)[scores.shape[1] == 2 :]
    ]
    label = "boundary" if threshold is None else f"output = {threshold:g}"
    handles.append(_zeros(ax, grid, leads, color=INK, linewidth=1.6, zorder=2.5, label=label))
    if lines and len(layers) > 1:
        neurons = layers[0].z.reshape(len(scores), -1).T
        width = 1.0 if len(neurons) <= 16 else 0.4
        style = {"color": GREY, "linewidth": width, "linestyle": "--", "label": "neurons"}
        handles.append(_zeros(ax, grid, neurons, **style))
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel=points.names[0], ylabel=points.names[1])
    handles = [handle for handle in handles if handle.get_paths()]
    if sum(len(handle.get_label()) + 4 for handle in handles) <= _LETTERS_IN_A_ROW:
        legend(ax, handles, loc="upper center", ncols=4, columnspacing=0.8, handletextpad=0.3)
    else:
        legend(ax, handles, ncols=1 + len(handles) // 8)
    return ax


def animate_decision_regions(
    model: Module,
    X: Any,
    y: Any,
    path: Sequence[Mapping[str, Any]],
    *,
    lines: bool = True,
    threshold: float | None = None,
    frames: int = 30,
    ax: Axes | None = None,
) -> FuncAnimation:
    """The regions along `path`, a list of the `state_dict()`s that the model had in training.

    At most `frames` of them are shown, evenly spread. Call `.save("training.gif")` on the result,
    or `.to_jshtml()` for a notebook.
    """
    if isinstance(path, Mapping) or not len(path) or frames < 1:
        raise ValueError("path must be a list of model.state_dict()s, and frames at least 1.")
    model, points = working_copy(model), Points(X, y, model)
    model.load_state_dict(path[-1])  # one threshold for all frames: that of the trained model
    threshold = _scores(model, points, points.X, threshold)[2]
    canvas = axes(ax)

    def show(number: int) -> list[Any]:
        model.load_state_dict(path[number])
        canvas.clear()
        plot_decision_regions(model, X, y, lines=lines, threshold=threshold, ax=canvas)
        canvas.set_title(f"{number} of {len(path) - 1}")
        return []

    shown = np.linspace(len(path) - 1, 0, min(frames, len(path))).round().astype(int)[::-1]
    return FuncAnimation(canvas.figure, show, shown.tolist(), interval=150)  # type: ignore[arg-type]


@ti.no_grad()
def _scores(
    model: Any, points: Points, places: Array, threshold: float | None
) -> tuple[Array, list[Layer], float | None]:
    """A column for each class, the model's layers, and the threshold if there was need of one."""
    classes = points.classes
    if hasattr(model, "predict") and not isinstance(model, Module):
        return _estimator_scores(model, classes, points.like_X(places)), [], None

    def run(x: Array) -> tuple[Array, list[Layer]]:
        output, layers = evaluated(model, x) if isinstance(model, Module) else (plain(model(x)), [])
        if output.shape[:1] != (len(x),) or output.ndim > 2:
            raise ValueError(f"the model must give a row for each example, not {output.shape}.")
        if np.isnan(output).any():
            raise ValueError("the model's output is NaN on some of the plane. Check its weights.")
        return output.reshape(len(x), -1).astype(float), layers

    output, layers = run(places)
    n_outputs, known = output.shape[1], getattr(model, "classes_", None)
    known = [] if known is None else list(known)
    present = [known.index(x) if x in known else -1 for x in classes]
    if n_outputs == 1:
        usual = points.threshold(run(points.X)[0])
        threshold = usual if threshold is None else threshold
        scores = np.hstack([np.full_like(output, threshold), output])
        return scores[:, ::-1] if present == [1, 0] else scores, layers, threshold
    if threshold is not None:
        raise ValueError(f"threshold is for a model with one output, but this has {n_outputs}.")
    if not 0 <= min(present) <= max(present) < n_outputs:  # the model does not know these labels
        if n_outputs == len(classes):
            return output, layers, None
        if not set(classes.tolist()) <= set(range(n_outputs)):
            raise ValueError(
                f"the model has {n_outputs} outputs, but y has {len(classes)} classes."
            )
        present = classes.astype(int).tolist()
    # The classes that have no example here take the last colours.
    return output[:, [*present, *np.setdiff1d(range(n_outputs), present)]], layers, None


def _estimator_scores(model: Any, classes: Array, places: Any) -> Array:
    predicted = np.ravel(model.predict(places))
    known = list(dict.fromkeys([*classes.tolist(), *getattr(model, "classes_", ())]))
    scores = np.stack([predicted == label for label in known], axis=1).astype(float)
    if not scores.any(1).all():
        stranger = predicted[scores.any(1).argmin()]
        raise ValueError(f"the model predicts {stranger}, which is not one of the labels in y.")
    if len(known) == 2 and hasattr(model, "decision_function"):  # gives a border with no steps
        scores *= abs(model.decision_function(places)).reshape(-1, 1) + 1e-300
    return scores


def _zeros(ax: Axes, grid: Array, fields: Any, **style: Any) -> LineCollection:
    """Draw the curves on which each field is 0."""
    curves: list[Any] = []
    for field in fields:
        heights = field.reshape(grid.shape[:2])
        curves += contour_generator(grid[..., 0], grid[..., 1], heights).lines(0)
    collection = LineCollection(curves, **style)
    ax.add_collection(collection)
    return collection
