"""What the lesson scripts share: a row of panels, and saving pictures in ./output."""

from pathlib import Path
from typing import Any

import nn.plots  # noqa: F401 (first, because it says what to install if matplotlib is missing)

# isort: split
from matplotlib.animation import Animation
from matplotlib.figure import Figure


def panels(columns: int, rows: int = 1, size: tuple[float, float] = (3.6, 3.4)) -> tuple[Any, Any]:
    """A figure that needs no screen, and its axes. `size` is that of one panel."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)


def save(picture: Any, name: str) -> None:
    """Write a figure, an animation or a picture of a graph, and say where."""
    path = Path("output", f"lesson-{name}").resolve()
    path.parent.mkdir(exist_ok=True)
    if isinstance(picture, Figure):
        picture.savefig(path, dpi=100)
    elif isinstance(picture, Animation):
        picture.save(path, writer="pillow", dpi=80)
    else:
        picture.save(path)
    print(f"wrote {path}")
