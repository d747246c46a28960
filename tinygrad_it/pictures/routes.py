"""The curves of the links in a layout, and the outlines of its boxes."""

from collections.abc import Iterator
from itertools import pairwise

from .cards import Group
from .layout import BOX_MARGIN, BOX_TITLE, TRACK, Layout, Pair, Slot

Curve = list[complex]  # a start, and then three points for each cubic piece; x + iy
ARROW = 9
_RADIUS = 12


def route(layout: Layout, pair: Pair) -> Curve:
    """From the right side of the source to an arrow's length before the target."""
    source, target = (layout.slots[card] for card in pair)
    path = layout.paths[pair]
    pieces = [_hop(layout, left, right, right is target) for left, right in pairwise(path)]
    if path[0].is_return:
        start, end = _right(source), _left(target) + 0.3j * target.height - ARROW
        out, back = start.real + 18, end.real - 12
        down = [start, complex(out, start.imag), complex(out, path[-1].y), _right(path[-1])]
        up = [_left(path[0]), complex(back, path[0].y), complex(back, end.imag), end]
        pieces = [_rounded(down), *[piece[::-1] for piece in pieces[::-1]], _rounded(up)]
    curve = pieces[0]
    for piece in pieces[1:]:
        curve += [curve[-1], piece[0], *piece]
    return curve


def _left(slot: Slot) -> complex:
    return complex(slot.column.x, slot.y)


def _right(slot: Slot) -> complex:
    return _left(slot) + slot.column.width


def _hop(layout: Layout, left: Slot, right: Slot, is_last: bool) -> Curve:
    """To the next column, which may be at the start of the next row."""
    start, end = _right(left), _left(right)
    if is_last:  # arrowheads side by side, in the order that they come from
        arriving = sorted({*right.before}, key=lambda slot: slot.y)
        spacing = min(13, 0.6 * right.height / len(arriving))
        end += 1j * spacing * (arriving.index(left) - (len(arriving) - 1) / 2) - ARROW
    if left.column.row == right.column.row:
        handle = (end - start).real * 0.55
        return [start, start + handle, end - handle, end]
    row, leaving = layout.rows[left.column.row], left.column.leaving
    track = TRACK * leaving[::-1].index(left)  # the highest goes round the others
    out, below = row.right + 16 + track, row.bottom + 13 + TRACK / 2 + track
    corners = [(out, start.imag), (out, below), (track, below), (track, end.imag)]
    return _rounded([start, *[complex(*corner) for corner in corners], end])


def _rounded(points: list[complex]) -> Curve:
    curve = points[:1]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        enter, leave = (
            corner + (other - corner) * min(_RADIUS / (abs(other - corner) or 1), 0.5)
            for other in (before, after)
        )
        curve += [curve[-1], enter, enter, (enter + corner) / 2, (leave + corner) / 2, leave]
    return [*curve, curve[-1], points[-1], points[-1]]


def outlines(layout: Layout) -> Iterator[tuple[Group, complex, complex]]:
    """Each box's upper left and lower right corners, in each row that it runs through."""
    for row in layout.rows:
        for box in dict.fromkeys(box for column in row.columns for box in column.boxes):
            corners = []
            for column in (column for column in row.columns if box in column.boxes):
                depth = len(column.boxes) - column.boxes.index(box)
                first, last = column.slots[0], column.slots[-1]
                upper = _left(first) - 0.5j * first.height - depth * complex(BOX_MARGIN, BOX_TITLE)
                lower = _right(last) + 0.5j * last.height + depth * complex(BOX_MARGIN, BOX_MARGIN)
                corners += [upper, lower]
            xs, ys = [z.real for z in corners], [z.imag for z in corners]
            yield box, complex(min(xs), min(ys)), complex(max(xs), max(ys))
