"""What the plots share: axes, colours and legends."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a few more.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b4fb5", "#8c6d31")
BLUE, ORANGE = COLOURS[:2]
INK, GREY = "#222222", "#777777"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def axes(ax: Axes | None, size: tuple[float, float] = (5.2, 4.4)) -> Axes:
    """`ax`, or those of a new figure."""
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def literal(text: Any) -> str:
    """Keeps matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes | Figure, handles: list[Any], **options: Any) -> None:
    # Labels are passed too, or those that start with an underscore would be dropped.
    labels = [handle.get_label() for handle in handles]
    ax.legend(handles, labels, fontsize="small", **options)
