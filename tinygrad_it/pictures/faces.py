"""What is written on a compact card. Each piece knows its size, so that a slide can be planned."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import takewhile

import numpy as np

from ..core.graph import CONSTANT
from ..explanations.names import printable
from ..explanations.numbers import counted, number
from ..explanations.record import Entry, peak
from . import images, labels, markup
from .cards import Card
from .lines import formula_of, recurrence_in
from .markup import FAULT, GRADIENT, INK, MUTED, Figure, cell, swatch, table, text, text_width
from .scene import Scene

SMALL, LARGE = 14, 16
_WIDEST_LINE = 290
_METER, _NUMBER = 48, 58
_MOST_ROWS = 4  # of parameters
_FEW_SCALARS = 8
_TRACK = "#e6dff3"
_PADDING = 18
# What makes a row of a card, once the width of the card is known; and the room that it needs.
Row = tuple[Callable[[int], str], float, float]


class Faces:
    """The `cards` of a scene that are drawn, each with the parameters that only it uses."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        is_small = len(scene.record.parameters) <= _FEW_SCALARS
        held = {
            card
            for card, targets in scene.users.items()
            if card.entry.is_parameter and len({*targets}) == 1 and not scene.fault_in(card)
            if (card.entry.shape or not is_small) and not any(x.is_gap for x in targets)
        }
        self.cards = [
            card for card in scene.cards if card not in held and not _is_trivial(scene, card)
        ]
        drawn = set(self.cards)
        self.parameters: dict[Card, list[Entry]] = {}
        for card in self.cards:
            turn = [] if card.is_gap else card.turns[card.shown]
            used = dict.fromkeys(x for entry in turn for x in entry.operands if x.is_parameter)
            self.parameters[card] = [x for x in used if scene.card_of.get(x) not in drawn]
        shown = [x for card in self.cards for x in (card.entry, *self.parameters[card])]
        self._peaks = {x: peak(x.gradient) for x in shown}
        for card in self.cards:
            self._peaks[card.entry] = np.max([peak(x.gradient) for x in scene.outputs(card)] or 0)
        logs = {x: math.log10(size) for x, size in self._peaks.items() if 0 < size < math.inf}
        # The gradient of a bias before a BatchNorm is only rounding, and must not set the scale.
        floor = min((log for x, log in logs.items() if not x.is_parameter), default=0) - 4
        least = min((log for log in logs.values() if log > floor), default=0)
        self.highest = math.ceil(max(logs.values(), default=0))
        self.lowest = min(math.floor(least - 0.2), self.highest - 2)
        self._images = cache(lambda entry: images.pictures(entry, entry.value, 210))
        self._formula = cache(partial(formula_of, scene))
        self._recurrence = cache(partial(recurrence_in, scene))

    def size(self, card: Card, heat_maps: bool) -> tuple[float, float]:
        _, widths, heights = zip(*self._rows(card, heat_maps), strict=True)
        return max(widths) + _PADDING, sum(heights) + 12

    def label(self, card: Card, heat_maps: bool, width: float) -> str:
        rows, inner = self._rows(card, heat_maps), int(width) - _PADDING + 2
        return table([cell(make(inner), height=height)] for make, _, height in rows)

    def _rows(self, card: Card, heat_maps: bool) -> list[Row]:
        scene, entry = self.scene, card.entry
        if card.is_gap:
            return _words(self._formula(card), SMALL, MUTED)
        rows = _words(self._formula(card), LARGE, INK, bold=True)
        rows += _words(self._subtitle(card), SMALL, MUTED)
        if not entry.shape:
            rows.append(self._scalar(entry))
            rows += self._local_derivatives(card)
        else:
            rows += self._figures(entry, heat_maps)
            if entry.gradient is None:
                rows += _words(_shape(entry), SMALL, MUTED)
            else:
                rows.append(self._meter(_shape(entry), self._peaks[entry]))
        if labels.shows_trend(scene, card):
            rows += _trend(labels.sizes_by_turn(card))
        formulas, sizes = self._recurrence(card)
        rows += [row for formula in formulas for row in _words(formula, SMALL, INK)]
        rows += _trend(sizes) if sizes and not scene.is_worksheet else []
        rows += self._parameter_rows(card)
        if fault := labels.fault_shown(scene, card):
            for line, is_bold in labels.fault_lines(fault):
                rows += _words(line, SMALL, FAULT, is_bold)
        return rows

    def _subtitle(self, card: Card) -> str:
        scene, entry = self.scene, card.entry
        paths = [scene.scope.paths.get(x.node, "").split(".")[:-1] for x in self.parameters[card]]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
        where = ".".join(parts[0] for parts in shared) or scene.names.paths.get(entry)
        if card.module:
            where = scene.path_of(card.module)
        where = f"layer {where}" if where and where.isdigit() else where
        return " · ".join(printable(part) for part in (where, *labels.remarks_on(card)) if part)

    def _scalar(self, entry: Entry) -> Row:
        value = number(entry.value)
        pieces = [("value ", SMALL, MUTED), (value, LARGE, INK)]
        if entry.gradient is not None:
            grad = markup.BLANK if self.scene.is_worksheet else number(entry.gradient)
            pieces += [("   grad ", SMALL, GRADIENT), (grad, LARGE, GRADIENT)]
        width = sum(text_width(words, size) for words, size, _ in pieces)
        return lambda _: "".join(text(*piece) for piece in pieces), width, 22

    def _local_derivatives(self, card: Card) -> list[Row]:
        if len(card.turns[card.shown]) > 1:
            return []
        rows = []
        for link in self.scene.arriving[card][:2]:
            lines, _ = labels.link_lines(self.scene, link, narrow=False)
            if lines and lines[0].startswith("∂"):
                rows += _words(f"{lines[0]} {lines[-1]}", SMALL, GRADIENT)
        return rows

    def _figures(self, entry: Entry, heat_maps: bool) -> list[Row]:
        if found := self._images(entry):
            return [_figure(found)]
        if not heat_maps and entry.activation != "softmax":
            return []
        if not np.size(entry.value) or np.result_type(entry.value).kind != "f":
            return []
        return [_figure(markup.sketch(entry.value, SMALL))]

    def _parameter_rows(self, card: Card) -> list[Row]:
        parameters, spell = self.parameters[card], self.scene.speller(card, card.entry)
        is_named = all(x in self.scene.card_of for x in parameters)
        tint = labels.LOOKS["parameter"][0]
        if parameters and (len(parameters) > _MOST_ROWS or not is_named or not parameters[0].shape):
            total = counted(sum(np.size(x.value) for x in parameters), "weight")
            return [self._meter(total, np.max([self._peaks[x] for x in parameters]), tint)]
        rows = []
        for x in parameters:
            words = f"{markup.clipped(spell(x).text, SMALL, 150)}  {_shape(x)}"
            rows.append(self._meter(words, self._peaks[x], tint))
            if filters := self._images(x):
                rows.append(_figure(filters))
        return rows

    def _meter(self, words: str, size: float, tint: str | None = None) -> Row:
        """A row that ends in the size of a gradient, as a bar and as a number."""

        def make(width: int) -> str:
            exact = {"height": 19, "fixedsize": "true"}
            caption = text(words, SMALL, INK if tint else MUTED)
            cells = [cell(caption, align="left", width=width - _METER - _NUMBER, **exact)]
            if self.scene.is_worksheet:
                blank = text(f"grad {markup.BLANK}", SMALL, GRADIENT)
                cells.append(cell(blank, align="right", width=_METER + _NUMBER, **exact))
            else:
                numeral = text(number(size, 2), SMALL, GRADIENT)
                cells.append(cell(self._bar(size), width=_METER, **exact))
                cells.append(cell(numeral, align="right", width=_NUMBER, **exact))
            return table([cells], width=width, **exact, **({"bgcolor": tint} if tint else {}))

        return make, text_width(words, SMALL) + 8 + _METER + _NUMBER, 20

    def _bar(self, size: float) -> str:
        share = (np.log10(size) - self.lowest) / (self.highest - self.lowest)
        filled = round(_METER * np.clip(np.nan_to_num(share, nan=1), 0, 1))
        parts = [(GRADIENT, filled), (_TRACK, _METER - filled)]
        bar = [swatch(colour, length, 10) for colour, length in parts if length]
        return markup.fixed([bar], _METER, 10).label


def _is_trivial(scene: Scene, card: Card) -> bool:
    """A mask, zeros, or what only the first turn of a recurrence adds to the inputs of each."""
    entry = card.entry
    is_plain = card.is_leaf and not entry.node.requires_grad and not entry.node.cut
    if not is_plain or not entry.uses or scene.fault_in(card):
        return False
    users = [scene.card_of[use] for use in entry.users]
    loops = {box for user in users for box in user.boxes if box.wiring == "recurrent"}
    is_fed = any(x.is_leaf and loops & {*x.boxes} for x in scene.cards)
    is_start = bool(loops) and all(
        len(user.turns) > 1 and use in user.turns[0]
        for use, user in zip(entry.users, users, strict=True)
    )
    is_zeros = entry.node is CONSTANT and len(card.turns) == 1 and not np.any(entry.value)
    is_mask = np.result_type(entry.value).kind == "b" and all(x.op == "where" for x in entry.users)
    return is_mask or (is_start and is_fed) or (is_zeros and scene.name(card).startswith("zeros"))


def _shape(entry: Entry) -> str:
    return "×".join(map(str, entry.shape))


def _figure(figure: Figure) -> Row:
    return lambda _: figure.label, figure.width, figure.height + 6


def _words(words: str, size: int, colour: str, bold: bool = False) -> list[Row]:
    def row(line: str) -> Row:
        return lambda _: text(line, size, colour, bold), text_width(line, as_wide_as), size + 5

    as_wide_as = size * (1.06 if bold else 1)
    return [row(line) for line in markup.wrapped(words, as_wide_as, _WIDEST_LINE)]


def _trend(sizes: list[float]) -> list[Row]:
    chart, first, last = labels.trend(sizes, 180, 30)
    return [_figure(chart), *_words(f"first {first}, last {last}", SMALL, GRADIENT)]
