"""Choosing how much of a graph to show: which loops to fold, and which modules to close."""

from dataclasses import replace
from functools import partial
from itertools import islice

from ..explanations.formulas import MOST_OPERANDS
from ..explanations.names import given_name
from ..explanations.record import Entry
from .cards import Card, Group, Items, cards_in, closed, entries_in, groups_in, set_patterns, tree
from .faces import Faces
from .folding import fold
from .merging import gathered, merged
from .scene import Scene, Survey
from .slide import Slide

_AROUND_A_FAULT = 3
_ROOMY = 1.2
_FEW, _FEW_SCALARS = 12, 20  # cards, of which none need be merged


def full_scene(survey: Survey, depth: int | None, max_nodes: int) -> Scene:
    """A card for each operation and each leaf, cut down to about `max_nodes`."""

    def fits(items: Items) -> bool:
        return _size(list(islice(cards_in(items), max_nodes + 1))) <= max_nodes

    for level in _depths(survey, depth):
        items = fold(set_patterns(tree(survey.record, survey.calls, level, depth is None)), fits)
        if fits(items):
            return Scene(survey, items)
    return Scene(survey, items, _abridged(survey, list(cards_in(items)), max_nodes))


def compact_slide(survey: Survey, depth: int | None, max_nodes: int) -> Slide:
    """The most that fits on a slide. It gives up operations, turns and modules, in that order."""
    faulty = {fault.entry for fault in survey.faults}
    named = {entry for entry in survey.record.results if _is_named(survey, entry)}
    few = _FEW if any(entry.shape for entry in survey.record.results) else _FEW_SCALARS
    found: list[Slide] = []

    def fits(items: Items, most_steps: int, alone: set[Entry], most: int = max_nodes) -> bool:
        if any(islice(cards_in(items), most * (most_steps + 3), None)):
            return False
        items = merged(items, most_steps, (alone | faulty).__contains__)
        if not any(islice(cards_in(items), most, None)):
            found.extend(_slides(Scene(survey, items), most))
        return bool(found)

    for level in _depths(survey, depth):
        for by_shape, most_steps, alone in [(True, 4, named), (False, 4, named), (False, 8, set())]:
            items = gathered(tree(survey.record, survey.calls, level, depth is None))
            if by_shape and fits(items, 0, alone, min(max_nodes, few)):
                return found[0]
            attempt = partial(fits, most_steps=most_steps, alone=alone)
            items = fold(set_patterns(items, by_shape), attempt)
            if found:
                # Folding may have gone on after it first fitted.
                first = found.pop()
                return found[0] if attempt(items) else first
            if attempt(_with_twins_closed(items, set())):
                return found[0]
    items = merged(items, 4, faulty.__contains__)
    while True:
        scene = Scene(survey, items, _abridged(survey, list(cards_in(items)), max_nodes))
        max_nodes = max_nodes * 2 // 3
        if (slides := _slides(scene, len(scene.cards))) or not max_nodes:
            return slides[0] if slides else Slide(Faces(scene), heat_maps=False)


def _is_named(survey: Survey, entry: Entry) -> bool:
    return not (given_name(entry, survey.scope) or "]").endswith("]")


def _slides(scene: Scene, most: int) -> list[Slide]:
    """The fullest that is legible, or none."""
    faces = Faces(scene)
    if len(faces.cards) > most or (slide := Slide(faces, heat_maps=False)).layout.scale < 1:
        return []
    fuller = Slide(faces, heat_maps=True)
    return [fuller if fuller.layout.scale >= _ROOMY else slide]


def _with_twins_closed(items: Items, seen: set[str]) -> Items:
    """Of the modules of one kind that would not fold together, one stays open to show them all."""
    loops = [item for item in items if isinstance(item, Group) and item.is_loop]
    folded = {x.module.kind for loop in loops for x in groups_in(loop.body) if x.module}
    result: Items = []
    for item in items:
        if isinstance(item, Card):
            result.append(item)
        elif item.module and item.module.kind in seen | folded:
            result.append(closed(item))
        else:
            inner = _with_twins_closed(item.body, seen if item.is_loop else set())
            seen |= {item.module.kind} if item.module else set()
            result.append(replace(item, body=inner))
    return result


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
