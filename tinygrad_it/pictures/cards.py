"""A graph as a tree: a card for each step, inside the modules and loops that it belongs to."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from ..explanations.record import Entry, Record
from .calls import Call

# How the turns of a loop are joined: not at all, or each to the next, with new weights or the same.
Wiring = Literal["parallel", "stacked", "recurrent"]


@dataclass(eq=False)
class Card:
    """One node of the picture. It stands for one `turn` or, in a loop, for several."""

    turns: list[list[Entry]]  # a turn is one value, or all that led to it within this card
    pattern: Hashable = None  # equal for cards that could be turns of one loop
    module: Call | None = None  # if this is a closed module
    is_gap: bool = False  # whether it only marks what was left out
    parts: list["Card"] = field(default_factory=list)  # the cards that were merged into it
    shown: int = -1  # the turn whose numbers appear, counted from the end
    place: int = 0  # among the cards, each after its operands
    boxes: list["Group"] = field(default_factory=list)  # those around it, outermost first

    @property
    def entry(self) -> Entry:
        return self.turns[self.shown][-1]

    @property
    def is_leaf(self) -> bool:
        return not self.entry.operands

    @property
    def loops(self) -> list["Group"]:
        return [box for box in self.boxes if box.is_loop]


@dataclass(eq=False)
class Group:
    """An open module, or a loop of `count` turns. Either is drawn as a box."""

    body: list["Card | Group"]
    module: Call | None = None
    count: int = 1
    wiring: Wiring | None = None

    @property
    def pattern(self) -> Hashable:
        kind = self.module and self.module.kind
        return hash((kind, self.count, self.wiring, *[item.pattern for item in self.body]))

    @property
    def is_loop(self) -> bool:
        return self.wiring is not None


Items = list[Card | Group]


def tree(record: Record, calls: list[Call], depth: int, close_layers: bool) -> Items:
    """A card for each result, but only one for each call that lies deeper than `depth`."""
    starting: dict[int, list[Call]] = {}
    for call in calls:
        starting.setdefault(call.start, []).append(call)
    whole: Items = []
    around = [(whole, len(record.results))]
    i = 0
    while i < len(record.results):
        while around[-1][1] <= i:
            around.pop()
        shut = None
        for call in starting.get(i, ()):
            if call.level >= depth or (close_layers and call.is_layer):
                shut = call
                break
            group = Group([], module=call)
            around[-1][0].append(group)
            around.append((group.body, call.stop))
        turn = record.results[i : shut.stop if shut else i + 1]
        around[-1][0].append(Card([turn], module=shut))
        i += len(turn)
    return whole


def set_patterns(items: Items, by_shape: bool = True) -> Items:
    """Mark what could be turns of one loop: the same operations, on arrays of the same shape."""
    twins: dict[str, list[Group]] = {}
    for item in items:
        if isinstance(item, Card):
            steps = item.module.kind if item.module else item.entry.node.primitive
            terms = 0 if item.module else len(item.turns[0])
            item.pattern = steps, terms, item.entry.shape if by_shape else len(item.entry.shape)
        elif item.module:
            set_patterns(item.body, by_shape)
            twins.setdefault(item.module.kind, []).append(item)
    for first, *others in twins.values():
        if others and first.pattern != others[0].pattern:
            first.body = _padded(first.body, others[0].body) or first.body
    return items


def _padded(short: Items, whole: Items) -> Items | None:
    """`short`, with a card of no turns for each that only `whole` has. None if it has others.

    The first call of a module is often short: what it did with constants alone left no trace.
    """
    waiting, padded = list(short), Items()
    for twin in reversed(whole):
        item = waiting[-1] if waiting else None
        if isinstance(item, Card) and isinstance(twin, Card) and _ends_alike(item, twin):
            padded.append(Card(item.turns, twin.pattern, waiting.pop().module))
        elif isinstance(item, Group) and isinstance(twin, Group):
            body = _padded(item.body, twin.body)
            padded.append(Group(body, waiting.pop().module) if body else _blank(twin))
        else:
            padded.append(_blank(twin))
    return None if waiting or 2 * len(short) < len(whole) else padded[::-1]


def _ends_alike(card: Card, twin: Card) -> bool:
    if not (card.turns and twin.turns) or card.pattern == twin.pattern:
        return card.pattern == twin.pattern
    is_same_step = card.entry.node.primitive is twin.entry.node.primitive
    return bool(twin.module) and is_same_step and card.entry.shape == twin.entry.shape


def _blank(item: Card | Group) -> Card | Group:
    if isinstance(item, Card):
        return Card([], item.pattern)
    return Group([_blank(inner) for inner in item.body], item.module)


def closed(module: Group) -> Card:
    """One card for an open module, with a turn for each time that it was called."""
    entries = sorted(entries_in([module]), key=lambda entry: entry.node.order)
    last = [*cards_in(module.body)][-1]
    ends = {turn[-1] for turn in last.turns} if last in module.body else {entries[-1]}
    stops = [i for i, entry in enumerate(entries, 1) if entry in ends]
    return Card([entries[a:b] for a, b in pairwise([0, *stops])], module=module.module)


def cards_in(items: Items) -> Iterator[Card]:
    for item in items:
        if isinstance(item, Group):
            yield from cards_in(item.body)
        elif item.turns:
            yield item


def groups_in(items: Items) -> Iterator[Group]:
    """Outer groups first."""
    for item in items:
        if isinstance(item, Group):
            yield item
            yield from groups_in(item.body)


def entries_in(items: Items) -> Iterator[Entry]:
    return (entry for card in cards_in(items) for turn in card.turns for entry in turn)
