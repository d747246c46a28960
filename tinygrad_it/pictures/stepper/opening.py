"""The views of a page: the picture as it is, and with each closed module or fold opened.

The page cannot lay out a graph, so each view is made beforehand.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import groupby

from ...explanations.record import Entry
from ..calls import Call
from ..cards import Card, Group, Items, cards_in, entries_in, groups_in, set_patterns, tree
from ..folding import fold, overlay
from ..scene import Scene, Survey

_MOST_CARDS = 120  # in a view
_MOST_CARDS_IN_ALL = 1200
_MOST_INSIDE = 24  # results in an opened module, before its repeats are folded


@dataclass(eq=False)
class View:
    scene: Scene
    title: str = ""
    parent: int | None = None  # the view that closing this one leads to
    opened: list[Group] = field(default_factory=list)  # the boxes that its parent has closed
    leads_to: dict[Card | Group, int] = field(default_factory=dict)  # the views that it opens


def views_of(scene: Scene) -> list[View]:
    """The first is `scene`. Modules come before folds, and outer ones before inner ones."""
    opener = _Opener(scene)
    for parent, view in enumerate(opener.views):
        opener.open_modules(parent, view)
    for parent, view in enumerate(list(opener.views)):
        opener.open_folds(parent, view)
    for view in opener.views:
        opener.borrow(view)
    return opener.views


class _Opener:
    def __init__(self, scene: Scene) -> None:
        self.survey: Survey = scene.survey
        self.views: list[View] = []
        self._room = _MOST_CARDS_IN_ALL
        self._add(_items(scene.results, {}), "", None, [])
        everything = tree(scene.record, self.survey.calls, len(self.survey.calls) + 1, False)
        self._modules = {
            _key(box.module, [*entries_in([box])][-1]): box for box in groups_in(everything)
        }
        self._opened_in: dict[tuple[int, Entry], int] = {}

    def _add(self, items: Items, title: str, parent: int | None, opened: list[Group]) -> int | None:
        if self.views and sum(1 for _ in cards_in(items)) > min(_MOST_CARDS, self._room):
            return None
        scene = Scene(self.survey, items)
        if self.views and len(scene.cards) > _MOST_CARDS + len(self.views[0].scene.cards):
            return None
        scene.notes = scene.record.caveats()  # the rest are about what a still picture hides
        scene.is_worksheet = False  # the page gives the answers
        self._room -= len(scene.cards)
        self.views.append(View(scene, title, parent, opened))
        return len(self.views) - 1

    def open_modules(self, parent: int, view: View) -> None:
        for card in _new_cards(view):
            if not card.module:
                continue
            keys = [_key(card.module, turn[-1]) for turn in card.turns]
            boxes = self._inside([self._modules[key] for key in keys if key in self._modules])
            items = _items(view.scene.results, {card: [*boxes]})
            title = view.scene.module_title(card.module)
            title = title.rpartition(": ")[2] if len(card.turns) > 1 else title
            if boxes and (child := self._add(items, title, parent, boxes)):
                view.leads_to[card] = child
                self._opened_in |= dict.fromkeys(keys, child)

    def _inside(self, calls: list[Group]) -> list[Group]:
        """One box for all the calls if they did the same, with the modules inside it closed."""
        boxes = [Group([_closed(item) for item in call.body], call.module) for call in calls]
        set_patterns([*boxes], by_shape=False)
        if len(boxes) > 1 and len({box.pattern for box in boxes}) == 1:
            boxes = [overlay(boxes)]
        for box in boxes:
            box.body = fold(box.body, lambda items: len([*cards_in(items)]) <= _MOST_INSIDE)
        return boxes

    def open_folds(self, parent: int, view: View) -> None:
        results = view.scene.results
        old = {box for card in results for box in card.boxes[: _depth_of_new(view, card)]}
        for loop in dict.fromkeys(box for card in results for box in card.boxes):
            inside = [card for card in results if loop in card.boxes]
            if not loop.is_loop or loop in old or loop.count * len(inside) > _MOST_CARDS:
                continue
            level = inside[0].boxes.index(loop) + 1
            copies = [self._turn(inside, level, k) for k in range(loop.count)]
            box = Group([item for copy in copies for item in copy], count=loop.count)
            outside = replace(inside[0], boxes=inside[0].boxes[: level - 1])
            kept = [outside if card is inside[0] else card for card in results]
            items = _items([card for card in kept if card not in inside], {outside: [box]})
            if child := self._add(items, f"the {loop.count} turns", parent, [box]):
                view.leads_to[loop] = child

    def _turn(self, inside: list[Card], level: int, k: int) -> Items:
        """Turn `k` of the loop that is box number `level` around these cards."""
        cards = []
        for card in inside:
            count, inner = card.boxes[level - 1].count, turns_of(card.boxes[level:])
            # Counted from the end, because the first turn may be short.
            turns = [
                x for i, x in enumerate(card.turns, -len(card.turns)) if i // inner % count == k
            ]
            if turns:
                module = card.module and self.survey.call_around(turns[-1][-1], card.module.level)
                cards.append(Card(turns, module=module, boxes=card.boxes[level:]))
        items = _items(cards, {})
        for box in groups_in(items):
            last = [*entries_in([box])][-1]
            box.module = box.module and self.survey.call_around(last, box.module.level)
        return items

    def borrow(self, view: View) -> None:
        """A module with no view of its own opens in another view that has it open."""
        for card in view.scene.cards:
            if card.module and (other := self._opened_in.get(_key(card.module, card.entry))):
                view.leads_to.setdefault(card, other)


def turns_of(boxes: list[Group]) -> int:
    """How often a card inside all of these boxes runs."""
    return math.prod(box.count for box in boxes if box.is_loop)


def _key(call: Call | None, last: Entry) -> tuple[int, Entry]:
    return call.level if call else -1, last


def _depth_of_new(view: View, card: Card) -> int:
    """How many of a card's boxes the parent view has too."""
    found = (i for i, box in enumerate(card.boxes) if box in view.opened)
    return next(found, len(card.boxes)) if view.opened else 0


def _new_cards(view: View) -> list[Card]:
    return [
        card for card in view.scene.results if not view.opened or {*view.opened} & {*card.boxes}
    ]


def _closed(item: Card | Group) -> Card:
    return Card([[*entries_in([item])]], module=item.module)


def _items(cards: list[Card], instead: dict[Card, Items], level: int = 0) -> Items:
    """A new tree of the cards, in their boxes. A scene writes on its cards, so it needs its own."""
    items: Items = []
    for boxes, run in groupby(cards, lambda card: card.boxes[level : level + 1]):
        if boxes:
            items.append(replace(boxes[0], body=_items(list(run), instead, level + 1)))
            continue
        for card in run:
            items += instead.get(card, [replace(card, shown=-1, boxes=[])])
    return items
