"""What the page knows of one view: blank cards, and what goes on them and on links in each turn."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...explanations.names import printable
from ...explanations.numbers import as_matrix, number
from ...explanations.record import peak
from .. import dot, images, labels, markup
from ..cards import Card, Group
from ..markup import FAULT, GRADIENT, MUTED, cell, formula, table, text
from ..scene import Link, Scene
from .arrays import Arrays, Json
from .opening import View
from .rows import Rows
from .steps import Steps, Turn, turn_count

_SAMPLES = 60  # turns that are measured, to leave room for their numbers


class Sheet:
    def __init__(self, view: View, arrays: Arrays, rows: Rows) -> None:
        self.view, self.scene, self._arrays = view, view.scene, arrays
        self.steps = Steps(view.scene, rows)

    def content(self) -> Json:
        return {
            "title": self.view.title,
            "parent": self.view.parent,
            "steps": self.steps.all,
            "cards": [self._card(card) for card in self.scene.cards],
            "links": self._links(),
            "boxes": self._boxes(),
            "faults": [*filter(None, map(self.steps.fault, self.scene.faults))],
        }

    def _card(self, card: Card) -> Json:
        turns = self.steps.turns[card]
        stack = images.stack_in(card.entry, card.entry.value)
        return {
            "title": labels.title(self.scene, card),
            "name": self.scene.name(card),
            "look": labels.LOOKS[labels.role(card)],
            "images": None if stack is None else stack.shape,
            "isLeaf": card.is_leaf,
            "opens": self.view.leads_to.get(card),
            "isClosed": bool(card.module),
            "loop": self._box_names[card.loops[-1]] if card.loops else None,
            "count": turn_count(card),
            "shown": next(turn.place for turn in turns if turn.entries[-1] is card.entry),
            "turns": [self._turn(turn) for turn in turns],
        }

    def _turn(self, turn: Turn) -> Json:
        entry = turn.entries[-1]
        is_charted = len(turn.card.turns) > 1 and entry.gradient is not None
        return {
            "number": turn.number,
            "subtitle": _subtitle(self.scene, turn),
            "value": self._arrays.add(entry.value, on_a_card=True),
            "grad": self._arrays.add(entry.gradient, on_a_card=True),
            "peak": repr(peak(entry.gradient)) if is_charted else None,
            "forward": turn.forward or 0,
            "backward": turn.backward,
            "complete": turn.complete or len(self.steps.all) - 1,
        }

    def _links(self) -> list[Json]:
        """Each has a look for each turn of its target, or None where that turn does not use it."""
        crossings: dict[tuple[Link, Turn], tuple[Link, int]] = {
            (link, turn): (replace(link, entry=entry, slot=slot), step)
            for turns in self.steps.turns.values()
            for turn in turns
            for link, ((entry, slot), step) in turn.links.items()
        }
        widths = dot.link_widths(self.scene, [link for link, _ in crossings.values()])
        said: dict[Hashable, list[str]] = {}

        def look(link: Link, turn: Turn) -> Json | None:
            if (link, turn) not in crossings:
                return None
            now, step = crossings[link, turn]
            style = dot.link_look(self.scene, now, widths[now])
            found = {"step": step, "width": style["penwidth"], "colour": style.get("color")}
            found["isBlocked"] = style.get("style") == "dashed"
            if len(link.target.turns) > 1:
                if (key := _what_words_depend_on(now)) not in said:
                    said[key] = labels.link_lines(self.scene, now, False)[0]
                found["lines"] = said[key]
            return found

        return [
            {
                "target": link.target.place,
                "turns": [look(link, turn) for turn in self.steps.turns[link.target]],
            }
            for link in self.scene.links.values()
        ]

    @cached_property
    def _box_names(self) -> dict[Group, str]:
        """As they are called in the DOT text."""
        names: dict[Group, str] = {}
        for card in self.scene.cards:
            for level, box in enumerate(card.boxes):
                names.setdefault(box, f"cluster{card.place}_{level}")
        return names

    def _boxes(self) -> dict[str, Json]:
        boxes: dict[str, Json] = {}
        for box, name in self._box_names.items():
            card = self.scene.summing_up([x for x in self.scene.results if box in x.boxes])
            boxes[name] = {"card": card.place, "wiring": box.wiring, "count": box.count}
            boxes[name] |= {"opens": self.view.leads_to.get(box), "closes": box in self.view.opened}
            if box.module:
                ends = (turn.entries[-1] for turn in self.steps.turns[card])
                calls = (self.scene.survey.call_around(x, box.module.level) for x in ends)
                boxes[name]["titles"] = [self.scene.module_title(call) for call in calls]
        return boxes


def _what_words_depend_on(link: Link) -> Hashable:
    """A link between arrays has a formula and no numbers, so most turns say the same."""
    entry = link.entry
    if not entry.shape:
        return link
    operands = [float(x.value) if x.is_number else not x.operands for x in entry.operands[:3]]
    return link.place, link.slot, entry.shape, repr([entry.settings, operands])


def _subtitle(scene: Scene, turn: Turn) -> str:
    card, entry = turn.card, turn.entries[-1]
    if not turn.words:
        return labels.subtitle(scene, card)
    path = scene.scope.paths.get(entry.node)
    if card.module:
        path = scene.path_of(scene.survey.call_around(entry, card.module.level))
    return "  ·  ".join(filter(None, [turn.words, printable(path or ""), str(entry.shape or "")]))


# Blank cards


def blank_label(scene: Scene, card: Card, narrow: bool) -> str:
    """A card with room for the numbers of any turn, which the page draws in."""
    if card.is_gap:
        return labels.card_label(scene, card, narrow)
    rows = [cell(formula(labels.title(scene, card), 15, bold=True), cellpadding=1)]
    if below := _subtitle(scene, Turn(card, len(card.turns) - 1, 0)):
        rows.append(cell(text(below, 11.5, MUTED), **_part("subtitle", card)))
    rows.append(cell(_blank_numbers(card)))
    if labels.shows_trend(scene, card):
        rows.append(cell(table([[_room("trend", card, 230, 88)]])))
    if fault := scene.fault_in(card):
        words = table([cell(text(x, 12, FAULT, bold))] for x, bold in labels.fault_lines(fault))
        rows.append(cell(words, **_part("fault", card)))
    return table(([row] for row in rows), cellspacing=2)


def _blank_numbers(card: Card) -> str:
    entry, picks = card.entry, card.turns[:: len(card.turns) // _SAMPLES + 1]
    width, height = (68, 20) if not entry.shape else (116, 70)
    if entry.shape and markup.is_tiny(entry.value) and np.size(entry.value):
        arrays = (x for turn in picks for x in (turn[-1].value, turn[-1].gradient) if x is not None)
        longest = max(len(number(v)) for x in arrays for v in np.ravel(x)[:9])
        n_rows, n_columns = as_matrix(entry.value).shape
        width, height = n_columns * max(7 * longest + 6, 30), 21 * n_rows
    elif len(entry.shape) == 1:
        height = 34
    if entry.gradient is None:
        return table([[_room("value", card, width, height)]])
    kinds = {"value": MUTED, "grad": GRADIENT}
    captions = [cell(text(kind, 11, colour)) for kind, colour in kinds.items()]
    rooms = [_room(kind, card, width, height) for kind in kinds]
    is_flat = len(as_matrix(entry.value)) == 1
    return table(zip(captions, rooms, strict=True) if is_flat else [captions, rooms], cellspacing=3)


def _room(kind: str, card: Card, width: int, height: int) -> str:
    part = _part(kind, card)
    return cell("", bgcolor=markup.PAPER, width=width, height=height, fixedsize="true", **part)


def _part(kind: str, card: Card) -> dict[str, str]:
    """Lets the page find a part of a card. Graphviz gives an id only to what has a tooltip."""
    return {"id": f"{kind}{card.place}", "tooltip": kind}
