"""Choosing how much of a graph to show: which loops to fold, and which modules to close."""

from itertools import islice

from ..explanations.formulas import MOST_OPERANDS
from .cards import Card, Items, cards_in, entries_in, set_patterns, tree
from .folding import fold
from .scene import Scene, Survey

_AROUND_A_FAULT = 3


def full_scene(survey: Survey, depth: int | None, max_nodes: int) -> Scene:
    """A card for each operation and each leaf, cut down to about `max_nodes`."""

    def fits(items: Items) -> bool:
        return _size(list(islice(cards_in(items), max_nodes + 1))) <= max_nodes

    for level in _depths(survey, depth):
        items = fold(set_patterns(tree(survey.record, survey.calls, level, depth is None)), fits)
        if fits(items):
            return Scene(survey, items)
    return Scene(survey, items, _abridged(survey, list(cards_in(items)), max_nodes))


def _depths(survey: Survey, depth: int | None) -> list[int]:
    """Deepest first. Closing the outermost model would leave nothing to look at."""
    deepest = 1 + max((call.level for call in survey.calls), default=0)
    return list(range(deepest, 0, -1)) if depth is None else [depth]


def _size(cards: list[Card]) -> int:
    opened = (card for card in cards if not card.module or card.module.is_layer)
    results = (entry for card in opened for entry in card.turns[-1])
    operands = (x for entry in results for x in entry.operands[:MOST_OPERANDS])
    return len(cards) + len({x for x in operands if not x.operands and not x.is_number})


def _abridged(survey: Survey, cards: list[Card], max_nodes: int) -> list[Card]:
    """Keep the newest cards and those around a fault, and put a gap in place of the others."""
    origins = {fault.entry for fault in survey.faults[:1]}
    origins |= {use for entry in origins if not entry.operands for use in entry.users[:1]}
    kept = set(cards[-1:])
    for i, card in enumerate(cards):
        if origins and not origins.isdisjoint(entries_in([card])):
            kept.update(cards[max(i - _AROUND_A_FAULT, 0) : i + _AROUND_A_FAULT])
    for card in reversed(cards):
        if _size([*kept, card]) >= max_nodes and card not in kept:
            break
        kept.add(card)
    abridged: list[Card] = []
    for card in cards:
        if card in kept:
            abridged.append(card)
            continue
        if not abridged or not abridged[-1].is_gap:
            abridged.append(Card([[]], is_gap=True))
        abridged[-1].turns[0] += entries_in([card])
    return abridged
