"""The colours, and the pieces of Graphviz's HTML-like labels: numbers, heat maps and bars."""

import html
import re
from collections.abc import Iterable, Sequence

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


def text(words: str, size: float = 12, colour: str = INK, bold: bool = False) -> str:
    """Any words, as they are. Graphviz would read a backslash as an escape."""
    escaped = html.escape(words or " ").replace("\\", "\\\\")
    escaped = f"<b>{escaped}</b>" if bold else escaped
    return f'<font point-size="{size}" color="{colour}">{escaped}</font>'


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


def array(x: Value, colour: str) -> str:
    """Numbers for a tiny array, a heat map for a medium one, and statistics for a large one."""
    matrix = as_matrix(x)
    if not matrix.size:
        return text("empty", 11, MUTED)
    if not np.shape(x):
        return text(number(x), 15, colour, bold=not np.isfinite(x))
    if len(matrix) == 1 and matrix.size > _LONGEST_HEAT_SIDE:
        matrix = _wrapped(matrix)
    scale = np.abs(matrix[np.isfinite(matrix)]).max(initial=0) or 1.0
    if is_tiny(x):
        return table(([_numeral(v, scale, colour) for v in row] for row in matrix), cellspacing=1)
    facts = statistics(x)
    if matrix.size <= _MOST_HEAT_CELLS and max(matrix.shape) <= _LONGEST_HEAT_SIDE:
        figure = _heat_map(matrix / scale)
        facts = {key: fact for key, fact in facts.items() if key not in ("mean", "std", "zeros")}
    else:
        figure = _histogram(matrix[np.isfinite(matrix)] / scale)
        facts.setdefault("zeros", "0%")
    lines = [fact if key == "range" else f"{key} {fact}" for key, fact in facts.items()]
    return table([[cell(figure)], *[[cell(text(line, 11, colour))] for line in lines]])


def array_width(x: Value) -> int:
    """About how wide `array` comes out, in points."""
    return 46 * as_matrix(x).shape[1] if is_tiny(x) else 104


def is_tiny(x: Value) -> bool:
    return np.size(x) <= _MOST_NUMBERS and as_matrix(x).shape[1] <= _MOST_COLUMNS


def _wrapped(row: Value) -> Value:
    """A long vector in several rows, if its length allows."""
    width = next((n for n in range(32, 15, -1) if row.size % n == 0), row.size)
    return row.reshape(-1, width)


def _numeral(value: float, scale: float, colour: str) -> str:
    if not np.isfinite(value):
        return cell(text(number(value), 12, PAPER, bold=True), bgcolor=NOT_FINITE, cellpadding=3)
    tint = heat(0.32 * value / scale)
    return cell(text(number(value), 12, colour), bgcolor=tint, cellpadding=3, width=28)


def _heat_map(matrix: Value) -> str:
    rows, columns = matrix.shape
    width, height = min(max(104 // columns, 2), 18), min(max(56 // rows, 2), 13)
    cells = ([swatch(heat(value), width, height) for value in row] for row in matrix)
    return table(cells, width=width * columns, height=height * rows, fixedsize="true")


def _histogram(values: Value) -> str:
    counts, edges = np.histogram(values, _BINS)
    middles = (edges[1:] + edges[:-1]) / 2
    colours = [heat(np.sign(middle) * (0.45 + 0.55 * min(abs(middle), 1))) for middle in middles]
    return bars(np.sqrt(counts / max(counts.max(), 1)), colours, width=4, height=22)


def bars(fractions: Iterable[float], colours: Iterable[str], width: int, height: int) -> str:
    columns = []
    for fraction, colour in zip(fractions, colours, strict=True):
        tall = max(round(fraction * height), 1)
        fill = swatch(colour if fraction else LINE, width, tall)
        bar = table([[fill]], valign="bottom", width=width, height=tall, fixedsize="true")
        columns.append(cell(bar, valign="bottom", width=width, height=height, fixedsize="true"))
    return table([columns], width=width * len(columns), height=height, fixedsize="true")
