"""The loss over a plane of parameters, with the paths that optimizers took."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

import tinygrad_it as ti
from tinygrad_it.tensors import overwrite

from ..checks import whole_number
from ..module import Module
from .probe import Array, plain, working_copy
from .style import INK, axes, colour, legend, literal

State = Mapping[str, Any]
_SHADES = LinearSegmentedColormap.from_list("loss", ["#ffffff", "#8d99a6"])


def plot_loss_surface(
    model: Module,
    loss: Callable[[Any], Any],
    path: Sequence[State] | Mapping[str, Sequence[State]] = (),
    *,
    directions: tuple[State, State] | None = None,
    resolution: int = 41,
    ax: Axes | None = None,
) -> Axes:
    """Contours of `loss(model)` on a plane through the model's present parameters.

    `path` is a list of the `state_dict()`s that the model had in training, or a dict of such lists
    by name. With two parameters in all, the plane is theirs and the picture is exact. Otherwise
    the paths are projected on it, and it follows the two `directions` (each shaped like a state),
    or those in which the paths spread most, or, with no path, two random ones.
    """
    resolution = whole_number("resolution", resolution, 3)
    model = working_copy(model)
    parameters = dict(model.named_parameters())
    centre = _flat(model.state_dict(), parameters)
    if len(centre) < 2:
        raise ValueError(f"a surface needs 2 parameters at least, but there are {len(centre)}.")
    named = path if isinstance(path, Mapping) else {"path": path} if len(path) else {}
    moves = {
        name: np.array([_flat(state, parameters) - centre for state in states])
        for name, states in named.items()
    }
    everywhere = np.vstack([np.zeros_like(centre), *moves.values()])
    origin = np.zeros(2)
    if directions is not None:
        plane = np.array([_flat(direction, parameters) for direction in directions])
        if len(plane) != 2 or np.linalg.matrix_rank(plane) < 2:
            raise ValueError("directions must be two states, and not parallel.")
        labels = ["first direction", "second direction"]
    elif len(centre) == 2:
        plane, origin, labels = np.eye(2), centre, _element_names(parameters)
    else:
        plane, labels = _widest_plane(everywhere)
    project = np.linalg.pinv(plane)

    places = everywhere @ project
    span = np.ptp(places, axis=0)
    border = 0.25 * np.maximum(span, span.max() / 2) if span.any() else np.ones(2)
    us, vs = np.linspace(places.min(0) - border, places.max(0) + border, resolution).T
    heights = np.array(
        [[_loss_at(centre + (u, v) @ plane, model, parameters, loss) for u in us] for v in vs]
    )
    # Quantiles put as many contours in the valley as on the steep walls around it.
    finite = heights[np.isfinite(heights)]
    if not finite.size or not np.ptp(finite):
        raise ValueError(
            "the loss is constant or NaN on the whole plane. It must use the model that it is "
            "given: lambda model: nn.mse_loss(model(X), y)."
        )
    levels = np.unique(np.quantile(finite, np.linspace(0, 1, 15) ** 1.6))

    ax = axes(ax, (6, 4.4))
    surface = (us + origin[0], vs + origin[1], heights, levels)
    filled = ax.contourf(*surface, colors=_SHADES(np.linspace(0, 1, len(levels) - 1)))
    ax.contour(*surface, colors=INK, linewidths=0.3, linestyles="solid")
    ax.figure.colorbar(filled, ax=ax, label="loss", format="%.3g")
    handles = []
    for k, (name, move) in enumerate(moves.items()):  # ever thinner, so that none hides another
        route, width = move @ project + origin, 1.5 + 2.4 * (1 - (k + 1) / len(moves))
        handles += ax.plot(*route.T, color=colour(k), linewidth=width, label=literal(name))
        ax.plot(*route[0], "o", color=colour(k), markerfacecolor="white")
        ax.plot(*route[-1], "o", color=colour(k), markersize=4 + 2 * width)
    if isinstance(path, Mapping):
        legend(ax, handles)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def _flat(state: State, parameters: dict[str, ti.Tensor]) -> Array:
    for name, parameter in parameters.items():
        if not isinstance(state, Mapping) or np.shape(state.get(name, [])) != parameter.shape:
            raise ValueError(
                f"each state needs {name!r}, of shape {parameter.shape}. A path is a list of "
                "this model's state_dict()s."
            )
    flat = np.concatenate([np.empty(0), *(plain(state[name]).ravel() for name in parameters)])
    if not np.isfinite(flat).all():
        raise ValueError("some weights are not finite. Cut the path before training diverged.")
    return flat


def _element_names(parameters: dict[str, ti.Tensor]) -> list[str]:
    return [
        literal(name) + (str(list(index)) if parameter.size > 1 else "")
        for name, parameter in parameters.items()
        for index in np.ndindex(parameter.shape)
    ]


def _widest_plane(moves: Array) -> tuple[Array, list[str]]:
    if not moves.any():
        random = np.random.default_rng(0).standard_normal((moves.shape[1], 2))
        return np.linalg.qr(random)[0].T, ["a random direction", "another random direction"]
    _, spread, directions = np.linalg.svd(moves, full_matrices=False)
    shares = spread**2 / np.sum(spread**2)
    return directions[:2], [f"direction {k + 1} ({shares[k]:.1%} of the path)" for k in (0, 1)]


@ti.no_grad()
def _loss_at(flat: Array, model: Module, parameters: dict[str, ti.Tensor], loss: Any) -> float:
    start = 0
    for parameter in parameters.values():
        overwrite(parameter, flat[start : start + parameter.size].reshape(parameter.shape))
        start += parameter.size
    value = plain(loss(model))
    if value.size != 1:
        raise ValueError(f"loss(model) must be one number, but has shape {value.shape}.")
    return float(value.item())
