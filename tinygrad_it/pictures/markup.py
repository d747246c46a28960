"""The colours, and the pieces of Graphviz's HTML-like labels: numbers, heat maps and bars."""

import html
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..core.table import Value
from ..explanations.numbers import as_matrix, number, statistics

# Blue against orange, and purple against grey, stay apart in each kind of colour blindness.
INK, MUTED, LINE, PAPER = "#1c2430", "#5d6877", "#a3adba", "#ffffff"
GRADIENT, FAULT, FAULT_TINT = "#6a3fb5", "#d0121b", "#fff0f0"
NEGATIVE, POSITIVE, NOT_FINITE = "#2166ac", "#e08a00", "#111111"
FONT = "Helvetica,Arial,sans-serif"

_MOST_NUMBERS, _MOST_COLUMNS = 9, 6
_MOST_HEAT_CELLS = 640
_LONGEST_HEAT_SIDE = 64
_BINS = 21
BLANK = "_" * 7  # for a student to fill in


class Figure(NamedTuple):
    label: str
    width: int
    height: int


def text(words: str, size: float = 12, colour: str = INK, bold: bool = False) -> str:
    """Any words, as they are. Graphviz would read a backslash as an escape."""
    escaped = html.escape(words or " ").replace("\\", "\\\\")
    escaped = f"<b>{escaped}</b>" if bold else escaped
    return f'<font point-size="{size}" color="{colour}">{escaped}</font>'


def text_width(words: str, size: float) -> float:
    """In points. It errs on the wide side, for Helvetica and the fonts that stand in for it."""
    return size * sum(map(_letter_width, words))


@cache
def _letter_width(letter: str) -> float:
    for letters, width in (("ijl.,:;|!' /It", 0.29), ("fr()[]·-", 0.35), ("₀₁₂₃₄₅₆₇₈₉²³ᵀ", 0.44)):
        if letter in letters:
            return width
    if letter in "mwMW%@…⊙⊗" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.75 if letter.isupper() or not (letter.isascii() or letter in "×−") else 0.58


def clipped(words: str, size: float, width: float) -> str:
    while len(words) > 1 and text_width(words, size) > width:
        words = words[:-2] + "…"
    return words


def wrapped(words: str, size: float, width: float) -> list[str]:
    """Lines of about equal length, broken at spaces."""
    whole = text_width(words, size)
    lines: list[str] = []
    for word in words.split(" ") if words else ():
        so_far = text_width(lines[-1], size) if lines else math.inf
        is_short = so_far < whole / math.ceil(whole / width) - size or len(word) < 3
        if so_far < 3 * size or (is_short and so_far + text_width(word, size) <= width * 1.1):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [words] if words and whole <= width else lines


def formula(words: str, size: float, colour: str = INK, bold: bool = False) -> str:
    """`text`, with the axis of each Σ in small letters."""
    small = r'Σ<font point-size="9">\1 </font>'
    return re.sub(r"Σ_(rows|columns|axis[\d,]+)", small, text(words, size, colour, bold))


def cell(content: str = "", **attributes: object) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[Sequence[str]], **attributes: object) -> str:
    attributes = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0} | attributes
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<table{_attributes(attributes)}>{body}</table>"


def fixed(rows: Iterable[Sequence[str]], width: int, height: int) -> Figure:
    return Figure(table(rows, width=width, height=height, fixedsize="true"), width, height)


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())


def swatch(colour: str, width: int, height: int) -> str:
    return cell(bgcolor=colour, width=width, height=height, fixedsize="true")


def heat(fraction: float) -> str:
    """The colour of a value between -1 and 1."""
    if not np.isfinite(fraction):
        return NOT_FINITE
    full = bytes.fromhex((NEGATIVE if fraction < 0 else POSITIVE)[1:])
    return "#" + bytes(round(246 + (c - 246) * abs(fraction)) for c in full).hex()


def array(x: Value, colour: str, images: Figure | None = None) -> Figure:
    """Numbers for a tiny array, a heat map for a medium one, and statistics for a large one."""
    if not np.size(x):
        return Figure(text("empty", 11, MUTED), 46, 14)
    if not np.shape(x):
        return Figure(text(number(x), 15, colour, bold=not np.isfinite(x)), 46, 18)
    if is_tiny(x):
        return sketch(x, 12, colour)
    facts, figure = statistics(x), images or sketch(x, 12)
    if images or _is_medium(_as_grid(x)):
        facts = {key: fact for key, fact in facts.items() if key not in ("mean", "std", "zeros")}
    else:
        facts.setdefault("zeros", "0%")
    lines = [fact if key == "range" else f"{key} {fact}" for key, fact in facts.items()]
    label = table([[cell(figure.label)], *[[cell(text(line, 11, colour))] for line in lines]])
    return Figure(label, max(figure.width, 104), figure.height + 14 * len(lines))


def sketch(x: Value, size: int, colour: str = INK) -> Figure:
    """An array's numbers, its heat map or its histogram."""
    matrix = _as_grid(x)
    scale = np.abs(matrix[np.isfinite(matrix)]).max(initial=0) or 1.0
    if is_tiny(x):
        cells = ([_numeral(v, scale, size, colour) for v in row] for row in matrix)
        widths = [max(text_width(number(v), size) + 8, 29) for v in matrix.flat]
        width = np.reshape(widths, matrix.shape).max(0).sum()
        return Figure(table(cells, cellspacing=1), math.ceil(width), (size + 11) * len(matrix))
    if _is_medium(matrix):
        return _heat_map(matrix / scale)
    return _histogram(matrix[np.isfinite(matrix)] / scale)


def blank(x: Value) -> str:
    """Room to write a gradient of the shape of `x`: a box for each number, if they are few."""
    rows, columns = as_matrix(x).shape if is_tiny(x) and np.size(x) else (1, 1)
    width, height = (44, 20) if is_tiny(x) else (100, 44)
    box = cell(width=width, height=height, border=1, color=GRADIENT, bgcolor=PAPER)
    return table([[box] * columns] * rows, cellspacing=1)


def array_width(x: Value) -> int:
    """About how wide `array` comes out, in points."""
    return 46 * as_matrix(x).shape[1] if is_tiny(x) else 104


def _is_medium(matrix: Value) -> bool:
    return matrix.size <= _MOST_HEAT_CELLS and max(matrix.shape) <= _LONGEST_HEAT_SIDE


def is_tiny(x: Value) -> bool:
    return np.size(x) <= _MOST_NUMBERS and as_matrix(x).shape[1] <= _MOST_COLUMNS


def _as_grid(x: Value) -> Value:
    """A matrix. A long vector takes several rows, if its length allows."""
    matrix = as_matrix(x)
    if len(matrix) > 1 or matrix.size <= _LONGEST_HEAT_SIDE:
        return matrix
    width = next((n for n in range(32, 15, -1) if matrix.size % n == 0), matrix.size)
    return matrix.reshape(-1, width)


def _numeral(value: float, scale: float, size: int, colour: str) -> str:
    if not np.isfinite(value):
        return cell(text(number(value), size, PAPER, bold=True), bgcolor=NOT_FINITE, cellpadding=3)
    tint = heat(0.32 * value / scale)
    return cell(text(number(value), size, colour), bgcolor=tint, cellpadding=3, width=28)


def _heat_map(matrix: Value) -> Figure:
    rows, columns = matrix.shape
    width, height = min(max(104 // columns, 2), 18), min(max(56 // rows, 2), 13)
    cells = ([swatch(heat(value), width, height) for value in row] for row in matrix)
    return fixed(cells, width * columns, height * rows)


def _histogram(values: Value) -> Figure:
    counts, edges = np.histogram(values, _BINS)
    middles = (edges[1:] + edges[:-1]) / 2
    colours = [heat(np.sign(middle) * (0.45 + 0.55 * min(abs(middle), 1))) for middle in middles]
    return bars(np.sqrt(counts / max(counts.max(), 1)), colours, width=4, height=22)


def bars(fractions: Iterable[float], colours: Iterable[str], width: int, height: int) -> Figure:
    columns = []
    for fraction, colour in zip(fractions, colours, strict=True):
        tall = max(round(fraction * height), 1)
        fill = swatch(colour if fraction else LINE, width, tall)
        bar = table([[fill]], valign="bottom", width=width, height=tall, fixedsize="true")
        columns.append(cell(bar, valign="bottom", width=width, height=height, fixedsize="true"))
    return fixed([columns], width * len(columns), height)
