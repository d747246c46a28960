"""Images, filters and feature maps, as a row of small pictures."""

import math
from functools import cache

import numpy as np

from ..core.table import Value
from ..explanations.record import Entry
from .markup import NOT_FINITE, Figure, cell, fixed, heat, swatch

_MOST_PIXELS = 1600  # in a row of pictures: each is a cell for Graphviz to lay out
_LONGEST_SIDE = 32
_GAP = 4


def stack_in(entry: Entry, x: Value) -> Value | None:
    """`x`, the entry's value or gradient, as (pictures, channels, height, width), if it is so."""
    shape = entry.shape
    if not np.size(x) or len(shape) < 2:
        return None
    if len(shape) == 4 and min(shape[2:]) > 1 and _is_spatial(entry):
        return x[0][:, None] if entry.operands and shape[1] > 1 else x
    if len(shape) == 3 and min(shape[1:]) > 1 and _is_spatial(entry):
        return x[None] if shape[0] == 3 and not entry.operands else x[:, None]
    if side := _side_if_flattened(entry):
        return x.reshape(-1, 1, side, side)
    return None


def _is_spatial(entry: Entry) -> bool:
    """Square, or next to a layer of filters. (batch, time, features) is neither, as a rule."""
    layers = [x for x in (entry, *entry.operands[:1], *entry.users[:1]) if x.role == "layer"]
    if any(len(x.shape) == 4 and x.is_parameter for layer in layers for x in layer.operands):
        return True
    is_plain = (
        len(entry.shape) == 4 or entry.activation == "softmax" or not entry.node.requires_grad
    )
    return is_plain and entry.shape[-1] == entry.shape[-2] > 2


def _side_if_flattened(entry: Entry) -> int:
    """Rows of data are square images if their pixels resemble the ones below them."""
    side = math.isqrt(entry.shape[-1])
    if entry.node.requires_grad or len(entry.shape) != 2 or side < 8 or side**2 != entry.shape[1]:
        return 0
    rows = np.asarray(entry.value[:16], float)
    below, aside = (np.abs(rows[:, n:] - rows[:, :-n]).mean() for n in (side, side // 2))
    return side if below < 0.7 * aside else 0


def pictures(entry: Entry, x: Value, widest: int) -> Figure | None:
    """The first few. Data are in grey or in colour; the rest are blue where negative."""
    stack = stack_in(entry, x)
    if stack is None:
        return None
    is_given = x is entry.value and not entry.operands
    is_colour = is_given and stack.shape[1] == 3
    stack = _shrunk(np.asarray(stack[:8, : 3 if is_colour else 1], float))
    rows, columns = stack.shape[2:]
    side = max(rows, columns)
    pixel = max(round((56 if side > 7 else 30) / side), 1)
    n = max(min((widest + _GAP) // (pixel * columns + _GAP), _MOST_PIXELS // (rows * columns)), 1)
    stack = stack[:n].transpose(0, 2, 3, 1)
    finite = stack[np.isfinite(stack)] if np.isfinite(stack).any() else np.zeros(1)
    if is_colour or (is_given and not entry.is_parameter):
        levels, paint = (stack - finite.min()) / (np.ptp(finite) or 1), _light
    else:
        levels, paint = stack / (np.abs(finite).max() or 1), lambda level: heat(level[0])
    width, height = pixel * columns, pixel * rows
    cells = []
    square = cache(lambda *level: swatch(paint(list(level)), pixel, pixel))
    for picture in levels.round(2).tolist():
        grid = ([square(*level) for level in row] for row in picture)
        cells += [cell(width=_GAP), cell(fixed(grid, width, height).label)]
    return fixed([cells[1:]], len(levels) * (width + _GAP) - _GAP, height)


def _light(level: list[float]) -> str:
    if not all(map(math.isfinite, level)):
        return NOT_FINITE
    return "#" + bytes(round(255 * part) for part in level * (3 // len(level))).hex()


def _shrunk(stack: Value) -> Value:
    step = math.ceil(max(stack.shape[2:]) / _LONGEST_SIDE)
    for axis in (2, 3):
        starts = np.arange(0, stack.shape[axis], step)
        sums = np.add.reduceat(stack, starts, axis)
        stack = sums / np.add.reduceat(np.ones_like(stack), starts, axis)
    return stack
