"""`draw`, and the picture that it returns."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from ..explanations.record import Record
from ..files import write_whole
from ..tensors import Tensor
from .dot import to_dot
from .fitting import full_scene
from .rendering import render, render_svg
from .scene import Scene, Survey
from .stepper import Stepper

MOST_NODES = 120


def draw(
    t: Tensor,
    *,
    depth: int | None = None,
    max_nodes: int = 30,
    direction: Literal["right", "down"] | None = None,
) -> "Picture":
    """Draw the graph that computed `t`, with its values, gradients and local derivatives.

    It works before `backward()`, after it and after `optimizer.step()`, and changes no `.grad`.
    A graph of more than `max_nodes` has its repeats folded and its modules closed. `depth` says
    how many levels of modules to open: 0 shows a whole model as one card.

    >>> w = Tensor(0.5, requires_grad=True)
    >>> "tanh(w)" in draw(np.tanh(w)).source
    True
    """
    if depth is not None and (not isinstance(depth, int | np.integer) or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0, not {depth!r}.")
    if not isinstance(max_nodes, int | np.integer) or not 1 <= max_nodes <= MOST_NODES:
        raise ValueError(
            f"max_nodes must be a whole number from 1 to {MOST_NODES}, not {max_nodes!r}. A larger "
            "picture is too slow to lay out: draw an earlier result to see another part."
        )
    if direction not in (None, "right", "down"):
        raise ValueError(f'direction must be "right", "down" or None, not {direction!r}.')
    with np.errstate(all="ignore"):
        return Picture(full_scene(Survey(Record(t, "draw")), depth, max_nodes), direction)


class Picture:
    """A drawing of a graph, shown inline in a notebook. `source` is its DOT text."""

    def __init__(self, scene: Scene, direction: str | None) -> None:
        self._scene, self._direction = scene, direction
        self._svg = ""
        self.source = to_dot(scene, direction)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .svg, .png, .pdf or .dot file, or an .html page to step through."""
        path = Path(path).expanduser()
        writers: dict[str, Callable[[], bytes]] = {
            ".svg": lambda: self.svg().encode(),
            ".png": lambda: render(self.source, "png"),
            ".pdf": lambda: render(self.source, "pdf"),
            ".dot": self.source.encode,
            ".html": lambda: self.stepper().html.encode(),
        }
        if path.suffix.lower() not in writers:
            raise ValueError(f"cannot save {path.name!r}: end it with one of {', '.join(writers)}.")
        write_whole(path, writers[path.suffix.lower()])
        return path

    def svg(self) -> str:
        """The picture as SVG text."""
        self._svg = self._svg or render_svg(self.source)
        return self._svg

    def stepper(self) -> Stepper:
        """The page that steps through both passes, to show in a notebook."""
        with np.errstate(all="ignore"):
            source = to_dot(self._scene, self._direction, widest=np.inf)  # the page can pan
            return Stepper(self._scene, render_svg(source))

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Picture of {len(self._scene.cards)} nodes: .save() it, or show it in a notebook>"
