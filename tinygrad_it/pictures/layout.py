"""Placing cards on a slide: in columns from left to right, which wrap as lines of text do.

Graphviz cannot wrap a long chain, nor say how large a picture will be without laying it out.
Lengths are in points, and y grows downwards.
"""

import math
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import fmean

from .cards import Card, Group

SLIDE_WIDTH, SLIDE_HEIGHT = 1920, 1080
BOX_MARGIN, BOX_TITLE = 10, 28
TRACK = 9  # between two links that go round to the next row
_COLUMN_GAP, _CARD_GAP, _ROW_GAP = 40, 14, 26
_LANE, _RETURN_LANE = 4, 22
_SWEEPS = 4
_AMPLE = 1.5  # a larger scale is no better
Pair = tuple[Card, Card]  # a source and its target


@dataclass(eq=False)
class Slot:
    """A card's place in a column, or that of a lane for the links that pass through."""

    column: "Column"
    height: float
    is_return: bool = False  # whether its links lead back, to the next turn of a loop
    y: float = 0  # of its middle
    before: list["Slot"] = field(default_factory=list)
    after: list["Slot"] = field(default_factory=list)


@dataclass(eq=False)
class Column:
    boxes: list[Group]
    width: float
    slots: list[Slot] = field(default_factory=list)
    x: float = 0  # of its left side
    row: int = 0

    @property
    def height(self) -> float:
        return sum(slot.height + _CARD_GAP for slot in self.slots) - _CARD_GAP

    @property
    def leaving(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.after]


@dataclass
class Row:
    columns: list[Column]
    right: float
    bottom: float


class Layout:
    """`scale` is how much it can be enlarged, and still fit on a slide above its legend."""

    def __init__(
        self,
        sizes: dict[Card, tuple[float, float]],
        boxes: dict[Card, list[Group]],
        pairs: list[Pair],
        legend: tuple[float, float],
    ) -> None:
        self.columns: list[Column] = []
        self.slots: dict[Card, Slot] = {}
        self._order = {card: i for i, card in enumerate(boxes)}
        for cards in _columns(boxes, pairs):
            column = Column(boxes[cards[0]], max(sizes[card][0] for card in cards))
            self.slots |= {card: Slot(column, sizes[card][1]) for card in cards}
            column.slots = [self.slots[card] for card in cards]
            self.columns.append(column)
        self._lanes: dict[tuple[Card, bool, Column], Slot] = {}
        self.paths = {pair: self._path(*pair) for pair in pairs}
        self._heights = [column.height for column in self.columns]
        self._gaps = [self._gap(i) for i in range(len(self.columns))]
        self._legend = legend
        ways = [self._wrapped(width) for width in range(SLIDE_WIDTH - 20, 600, -60)]
        self.scale, _, self._breaks = max(ways, key=lambda way: (min(way[0], 1), way[1]))
        self.rows: list[Row] = []

    def _path(self, source: Card, target: Card) -> list[Slot]:
        """The slots from one card to another, or just the lanes of a link that leads back."""
        is_return = self._order[source] >= self._order[target]
        first, last = sorted(self.columns.index(self.slots[x].column) for x in (source, target))
        passed = self.columns[first : last + 1] if is_return else self.columns[first + 1 : last]
        path = []
        for column in passed:
            key = source, is_return, column
            if key not in self._lanes:
                self._lanes[key] = Slot(column, _RETURN_LANE if is_return else _LANE, is_return)
                column.slots.append(self._lanes[key])
            path.append(self._lanes[key])
        path = path if is_return else [self.slots[source], *path, self.slots[target]]
        for left, right in pairwise(path):
            left.after.append(right)
            right.before.append(left)
        return path

    # Wrapping

    def _gap(self, i: int) -> float:
        """Before column `i`, with room for the boxes that end or begin there."""
        changes = {*self.columns[i - 1].boxes} ^ {*self.columns[i].boxes}
        links = sum(len({*slot.after}) for slot in self.columns[i - 1].slots)
        return _COLUMN_GAP + BOX_MARGIN * len(changes) + min(6 * max(links - 3, 0), 80)

    def _margin(self, i: int) -> float:
        """Beside a row, for the links that go round to column `i`."""
        crossing = len(self.columns[i - 1].leaving) if i else 0
        return 16 + TRACK * crossing if crossing else 0

    def _wrapped(self, widest: float) -> tuple[float, float, list[int]]:
        """The best rows of up to that width: their scale, how good they are and their ends."""
        best: list[tuple[float, float, float, list[int]]] = [(0, 0, 0, [0])]
        for stop, last in enumerate(self.columns, 1):
            width = self._margin(stop) + BOX_MARGIN * len(last.boxes) + _COLUMN_GAP
            awkward = self._awkwardness(stop)
            tallest, depth, choices = 0.0, 0, best[:0]
            for start in reversed(range(stop)):
                column = self.columns[start]
                width += column.width
                tallest, depth = max(tallest, self._heights[start]), max(depth, len(column.boxes))
                whole = width + BOX_MARGIN * len(column.boxes)
                if whole > widest and choices:
                    break
                height = tallest + depth * (BOX_TITLE + BOX_MARGIN) + self._below(stop)
                cost, above, wide, breaks = best[start]
                choices.append(
                    (cost + height + awkward, above + height, max(wide, whole), [*breaks, stop])
                )
                width += self._gaps[start]
            best.append(min(choices))
        cost, height, width, breaks = best[-1]
        scale = min(
            SLIDE_WIDTH / (max(width, self._legend[0]) + 2 * TRACK + 24),
            SLIDE_HEIGHT / (height + self._legend[1] + 24),
        )
        return scale, min(scale, _AMPLE) / (1 + (cost - height) / 2000), breaks

    def _awkwardness(self, stop: int) -> float:
        """Of ending a row there, as the height that it would be worth adding to avoid it."""
        if stop == len(self.columns):
            return 0
        last, following = self.columns[stop - 1 : stop + 1]
        is_orphan = stop in (1, len(self.columns) - 1)
        cut_boxes = {*last.boxes} & {*following.boxes}
        return 70 + 150 * is_orphan + 40 * len(last.leaving) + 45 * len(cut_boxes)

    def _below(self, stop: int) -> float:
        return _ROW_GAP + TRACK * len(self.columns[stop - 1].leaving) * (stop < len(self.columns))

    # Placing

    def place(self) -> None:
        self._untangle()
        top, left = 0.0, max(map(self._margin, self._breaks[:-1]))
        for start, stop in pairwise(self._breaks):
            columns = self.columns[start:stop]
            x = left + BOX_MARGIN * len(columns[0].boxes) - self._gaps[start]
            for i, column in enumerate(columns, start):
                column.x, column.row = x + self._gaps[i], len(self.rows)
                x = column.x + column.width
            depth, height = max(len(c.boxes) for c in columns), max(self._heights[start:stop])
            top += depth * BOX_TITLE
            _align(columns, top, top + height)
            top += height + depth * BOX_MARGIN
            self.rows.append(Row(columns, x + BOX_MARGIN * len(columns[-1].boxes), top))
            top += self._below(stop)

    def _untangle(self) -> None:
        """Order each column by where its neighbours are, so that few links cross."""
        for sweep in range(2 * _SWEEPS + 1):
            for column in self.columns[:: -1 if sweep % 2 else 1]:
                wanted = {x: _level(x, x.after if sweep % 2 else x.before) for x in column.slots}
                column.slots.sort(key=lambda slot: (slot.is_return, round(wanted[slot], 3)))
                _pack(column, [0] * len(column.slots), -math.inf, math.inf)


def _level(slot: Slot, neighbours: list[Slot]) -> float:
    return fmean(other.y for other in neighbours) if neighbours else slot.y


def _align(columns: list[Column], top: float, bottom: float) -> None:
    """Bring the slots of a row level with their neighbours, so that links run straight."""
    for column in columns:
        _pack(column, [(top + bottom) / 2] * len(column.slots), top, bottom)
    for sweep in range(2 * _SWEEPS + 1):
        for column in columns[:: -1 if sweep % 2 else 1]:
            wanted = []
            for slot in column.slots:
                near = slot.after if sweep % 2 else slot.before
                near = [other for other in near if other.column in columns]
                wanted.append(math.inf if slot.is_return else _level(slot, near))
            _pack(column, wanted, top, bottom)


def _pack(column: Column, wanted: list[float], top: float, bottom: float) -> None:
    """Put each slot as near to where it is wanted as their order allows."""
    blocks: list[list[float]] = []  # of slots that touch: where each would have the column begin
    offsets, y = [], 0.0
    for slot, level in zip(column.slots, wanted, strict=True):
        offsets.append(y + slot.height / 2)
        y += slot.height + _CARD_GAP
        blocks.append([level - offsets[-1]])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [fmean(block) for block in blocks for _ in block]
    for slot, start, offset in zip(column.slots, starts, offsets, strict=True):
        slot.y = max(top, min(start, bottom - y + _CARD_GAP)) + offset


def _columns(boxes: dict[Card, list[Group]], pairs: list[Pair]) -> list[list[Card]]:
    """Each box has columns of its own. A card follows its operands, or a leaf precedes its user."""
    columns = []
    users = {card: [target for source, target in pairs if source is card] for card in boxes}
    fed = {target for source, target in pairs if source.entry.operands or len(users[source]) > 1}
    for _, run in groupby(boxes, boxes.get):
        rank = dict.fromkeys(run, 0)
        cards = list(rank)
        later: dict[Card, list[tuple[Card, int]]] = {card: [] for card in rank}
        for source, target in pairs:
            if source in rank and target in rank and source is not target:
                first, second = sorted([source, target], key=cards.index)
                later[first].append((second, int(first is source)))
        for card in cards:
            for other, step in later[card]:
                rank[other] = max(rank[other], rank[card] + step)
        end = max(rank.values())
        for card in reversed(cards):
            latest = min((rank[other] - step for other, step in later[card]), default=end)
            if card.is_leaf or (later[card] and card not in fed):
                rank[card] = latest
        columns += [[x for x in cards if rank[x] == i] for i in sorted({*rank.values()})]
    return columns
