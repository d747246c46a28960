"""`draw`, and the picture that it returns."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from ..explanations.record import Record
from ..files import write_whole
from ..tensors import Tensor
from .dot import fits_a_slide, to_dot
from .fitting import compact_slide, full_scene
from .rendering import render, render_svg
from .scene import Scene, Survey
from .stepper import Stepper

MOST_NODES = 120
_USUAL_NODES = 30


def draw(
    t: Tensor,
    *,
    depth: int | None = None,
    max_nodes: int | None = None,
    direction: Literal["right", "down"] | None = None,
    detail: Literal["full", "compact"] | None = None,
    worksheet: bool = False,
) -> "Picture":
    """Draw the graph that computed `t`, with its values, gradients and local derivatives.

    It works before `backward()`, after it and after `optimizer.step()`, and changes no `.grad`.
    A graph too large for a 16:9 slide gets compact cards, with its repeats folded and its modules
    closed as far as needed. `detail="full"` gives each operation a card, up to `max_nodes` (30).
    `depth` says how many levels of modules to open: 0 shows a whole model as one card.
    A `worksheet` leaves the gradients blank.

    >>> w = Tensor(0.5, requires_grad=True)
    >>> "tanh(w)" in draw(np.tanh(w)).source
    True
    """
    if depth is not None and (not isinstance(depth, int | np.integer) or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0, not {depth!r}.")
    most = _USUAL_NODES if max_nodes is None else max_nodes
    if not isinstance(most, int | np.integer) or not 1 <= most <= MOST_NODES:
        raise ValueError(
            f"max_nodes must be a whole number from 1 to {MOST_NODES}, not {max_nodes!r}. A larger "
            "picture is too slow to lay out: draw an earlier result to see another part."
        )
    if direction not in (None, "right", "down"):
        raise ValueError(f'direction must be "right", "down" or None, not {direction!r}.')
    if detail not in (None, "full", "compact"):
        raise ValueError(f'detail must be "full", "compact" or None, not {detail!r}.')
    if detail == "compact" and direction:
        raise ValueError('a compact picture wraps, so it has no direction. Use detail="full".')
    with np.errstate(all="ignore"):
        survey = Survey(Record(t, "draw"), bool(worksheet))
        scene = full_scene(survey, depth, most)
        if detail is None:
            detail = "full" if max_nodes or direction or fits_a_slide(scene) else "compact"
        if detail == "full":
            return Picture(to_dot(scene, direction), len(scene.cards), scene, direction)
        slide = compact_slide(survey, depth, most)
        return Picture(slide.source(), len(slide.faces.cards), scene, direction)


class Picture:
    """A drawing of a graph, shown inline in a notebook. `source` is its DOT text."""

    def __init__(self, source: str, n_cards: int, scene: Scene, direction: str | None) -> None:
        self.source, self._n_cards = source, n_cards
        self._scene, self._direction = scene, direction  # in full detail, for the stepper
        self._svg = ""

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
            return Stepper(self._scene, self._direction)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Picture of {self._n_cards} nodes: .save() it, or show it in a notebook>"
