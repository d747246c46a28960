"""What goes into a picture: cards, the links between them, the boxes around them, and notes."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from ..explanations.faults import Fault, find_faults
from ..explanations.formulas import MOST_OPERANDS, Spell, named
from ..explanations.names import Names, for_every_turn, printable
from ..explanations.numbers import counted
from ..explanations.record import Entry, Record
from ..explanations.scope import Scope
from ..explanations.terms import Term
from .calls import Call, module_calls
from .cards import Card, Group, Items, cards_in, groups_in

_MOST_TOLD_APART = 40  # steps of one card, whose leaves each get a card
_ALWAYS_SHOWN = 2  # so few parameters are what the picture is for, even if a gap hides their uses


@dataclass(eq=False)
class Link:
    """An operand's card, and a card that uses it: as operand `slot` of `entry`, for one."""

    source: Card
    target: Card
    entry: Entry
    slot: int
    place: int

    @property
    def loops_back(self) -> bool:
        return self.source.place >= self.target.place

    @property
    def size(self) -> float | None:
        """How large a gradient goes back along it. None if its source needs none."""
        is_needed = self.entry.operands[self.slot].node.requires_grad
        return self.entry.share_peak(self.slot) if is_needed else None


class Survey:
    """What every scene of one graph starts from. It looks at the caller's variables."""

    def __init__(self, record: Record, is_worksheet: bool) -> None:
        self.record, self.scope, self.is_worksheet = record, Scope(record), is_worksheet
        self.names, self.faults = Names(record, self.scope), find_faults(record)
        self.calls = module_calls(record)

    def call_around(self, entry: Entry, level: int) -> Call:
        """The call of a module, inside `level` others, that computed `entry`."""
        return self._calls_around[entry, level]

    @cached_property
    def _calls_around(self) -> dict[tuple[Entry, int], Call]:
        results = self.record.results
        return {
            (x, call.level): call for call in self.calls for x in results[call.start : call.stop]
        }


class Scene:
    """The cards of a tree, with those of its leaves, and their names, links and boxes."""

    def __init__(self, survey: Survey, items: Items, results: list[Card] | None = None) -> None:
        """`results` are the cards of `items` that are drawn, with gaps in place of the others."""
        self.survey, record = survey, survey.record
        self.record, self.scope, self.faults = record, survey.scope, survey.faults
        self.names = survey.names
        self.is_worksheet = survey.is_worksheet  # whether the gradients are left blank
        self.results = results = results or list(cards_in(items))
        self.notes = record.caveats() + _what_is_hidden(record, results)
        self.card_of: dict[Entry, Card] = {}
        self._turn_of = _turns(results)
        self.cards = self._with_leaves(results)
        self._turn_of |= _turns([card for card in self.cards if card.is_leaf])
        self._show_the_faulty_turn()
        # What a link's formula calls the gradient at its arrowhead.
        stems = {name.partition("[")[0] for name in self.names.values()}
        self.upstream = next((g for g in ("g", "grad") if g not in stems), "ḡ")
        self.links: dict[tuple[Card, Card, int], Link] = {}
        self.arriving: dict[Card, list[Link]] = {card: [] for card in self.cards}
        self.users: dict[Card, list[Card]] = {card: [] for card in self.cards}
        for card in self.results:
            self._link(card)
        self.carried = {link.source for link in self.links.values() if link.loops_back}
        self._put_in_boxes(items)
        # The result of a loop is one turn's value, and `h[t]` would mean any turn's.
        self.root_name = self.speller(Card([[record.root]]), record.root)(record.root).text

    def outputs(self, card: Card) -> list[Entry]:
        """The values of its shown turn that leave a card. Only a closed module has several."""
        turn = [] if card.is_gap else card.turns[card.shown]
        inside = set(turn)
        return [x for x in turn if x is turn[-1] or not inside.issuperset(x.users)]

    def name(self, card: Card, entry: Entry | None = None) -> str:
        """Of its result, or of the output that `entry` is in its own turn."""
        if card.is_gap:
            return "…"
        like = entry if entry and card.module else card.entry
        turn = card.turns[self._turn_of[like]]
        back = 1 if like is turn[-1] else len(turn) - turn.index(like)

        def name_in(i: int) -> str:
            return self.names.get(card.turns[i][-back:][0], "…")

        name = name_in(card.shown)
        if len(card.turns) > 1 and name.endswith("]"):
            return for_every_turn(name_in(-1), name_in(-2)) or name
        varies = card in self.carried or (len(card.turns) > 1 and card.is_leaf)
        return f"{name}[t]" if varies else name

    def speller(self, user: Card, result: Entry) -> Spell:
        """How the formulas of one result on a card refer to values."""

        def spell(entry: Entry) -> Term:
            card = self.card_of.get(entry)
            name = "…" if card is None else self.name(card, entry)
            if card and len(card.turns) > 1:
                stem, turn = name.removesuffix("[t]"), self._turn_of[entry]
                left = [loop for loop in card.loops if loop not in user.boxes]
                if left and entry.operands and left != card.loops:  # an inner loop's turn
                    name = f"{stem}[{turn % math.prod(loop.count for loop in left)}]"
                elif not _in_step(card, user):
                    if entry is not card.entry or len(user.turns) == 1:
                        given = self.names.get(entry, "")
                        numbered = f"{stem}[{turn + len(card.turns)}]"
                        name = given if given.endswith("]") else numbered
                elif ahead := turn - self._turn_of[result]:
                    name = f"{stem}[t{'+' if ahead > 0 else '−'}{abs(ahead)}]"
            return named(entry, name)

        return spell

    def fault_in(self, card: Card) -> Fault | None:
        return next((f for f in self.faults if self.card_of.get(f.entry) is card), None)

    def crossings(self, turn: list[Entry]) -> list[tuple[Entry, int]]:
        """The operands that come into a turn from another card, each as its user and slot."""
        inside = set(turn)
        return [
            (entry, slot)
            for entry in turn
            for slot, operand in enumerate(entry.operands)
            if operand in self.card_of and operand not in inside
        ]

    def link_of(self, entry: Entry, slot: int) -> Link:
        return self.links[self._link_key(entry, slot)]

    def path_of(self, call: Call) -> str | None:
        return self.scope.module_paths.get(id(call.module))

    def module_title(self, call: Call) -> str:
        path = self.path_of(call)
        return printable(f"{path}: {call.kind}" if path else call.kind)

    def summing_up(self, cards: list[Card]) -> Card:
        """The card that best stands for a box: what it carries from turn to turn, or its last."""
        return ([card for card in cards if card in self.carried] or cards)[-1]

    def loop_of(self, link: Link) -> Group | None:
        """The loop whose next turn a link leads to."""
        around = (box for box in link.target.boxes[::-1] if box in link.source.boxes)
        chained = (box for box in around if box.wiring in ("stacked", "recurrent"))
        return next(chained, None) if link.loops_back and link.source.entry.operands else None

    # Leaves

    def _with_leaves(self, results: list[Card]) -> list[Card]:
        """Leaves that play the same part in each turn of a loop share a card."""
        self.card_of = {entry: card for card in results for turn in card.turns for entry in turn}
        leaves: dict[Card | None, dict[Hashable, Card]] = {}
        few = self.record.parameters if len(self.record.parameters) <= _ALWAYS_SHOWN else ()
        for entry in self.record.entries:
            if entry.operands:
                continue
            users = [self.card_of[use] for use in entry.users]
            is_behind_a_gap = entry in few and any(user.is_gap for user in users)
            if users and not is_behind_a_gap and not any(self._sees(u, entry) for u in users):
                continue
            user, part = self._part_played(entry)
            card = self.card_of[entry] = leaves.setdefault(user, {}).setdefault(part, Card([]))
            card.turns.append([entry])
        cards = list(leaves.get(None, {}).values())
        for card in results:
            cards += [*leaves.get(card, {}).values(), card]
        for place, card in enumerate(cards):
            card.place = place
        return cards

    def _sees(self, user: Card, leaf: Entry) -> bool:
        hides_weights = user.module and not user.module.is_layer
        return not user.is_gap and not (hides_weights and leaf.node in self.scope.paths)

    def _part_played(self, leaf: Entry) -> tuple[Card | None, Hashable]:
        """The first card to use a leaf, and what tells it from that card's other leaves."""
        if not leaf.uses:
            return None, leaf
        use, slot = leaf.uses[0]
        user = self.card_of[use]
        if user.is_gap:
            return user, leaf
        if user.module:  # however many it takes in, they must stay a few cards
            return user, (_part(use, slot), leaf.is_parameter, use.op, leaf.shape)
        turn = user.turns[self._turn_of[use]]
        step = turn.index(use) - len(turn) if len(turn) <= _MOST_TOLD_APART else 0
        return user, (_part(use, slot), leaf.is_parameter, step)

    def _show_the_faulty_turn(self) -> None:
        for fault in self.faults[:1]:
            card = self.card_of.get(fault.entry)
            if card and len(card.turns) > 1:
                turn = self._turn_of[fault.entry]
                for other in self.cards:
                    if _in_step(other, card) and -turn <= len(other.turns):
                        other.shown = turn
        if any(len(card.turns) > 1 for card in self.cards):
            early = [len(x.turns) + x.shown + 1 for x in self.cards if x.shown < -1]
            which = f"the faulty turn, number {max(early):,}" if early else "its last turn"
            self.notes.append(
                f"Repeats are folded ({counted(len(self.record.results), 'operation')} in all). "
                f"A folded card shows the numbers of {which}."
            )

    # Links and boxes

    def _link_key(self, entry: Entry, slot: int) -> tuple[Card, Card, int]:
        source, target = self.card_of[entry.operands[slot]], self.card_of[entry]
        return source, target, 0 if target.module or target.is_gap else _part(entry, slot)

    def _link(self, card: Card) -> None:
        for turn in (*card.turns, card.turns[card.shown]):  # the shown turn has the last word
            for entry, slot in self.crossings(turn):
                key = self._link_key(entry, slot)
                if key not in self.links:
                    self.links[key] = Link(key[0], card, entry, slot, len(self.links))
                    self.arriving[card].append(self.links[key])
                    self.users[key[0]].append(card)
                self.links[key].entry, self.links[key].slot = entry, slot

    def _put_in_boxes(self, items: Items) -> None:
        for card in self.cards:
            card.boxes = []
        for group in groups_in(items):
            for card in cards_in(group.body):
                card.boxes.append(group)
        for card, users in self.users.items():
            if card.is_leaf and users:
                card.boxes = _boxes_of_leaf(card, users)


def _turns(cards: list[Card]) -> dict[Entry, int]:
    """Which turn of its card each entry is in, counted from the end."""
    return {
        entry: i - len(card.turns)
        for card in cards
        for i, turn in enumerate(card.turns)
        for entry in turn
    }


def _boxes_of_leaf(leaf: Card, users: list[Card]) -> list[Group]:
    shared = (box for box in users[0].boxes if all(box in user.boxes for user in users))
    return list(takewhile(lambda box: not box.is_loop or len(leaf.turns) > 1, shared))


def _what_is_hidden(record: Record, cards: list[Card]) -> list[str]:
    notes = []
    if closed := [card.module.level for card in cards if card.module]:
        notes.append(f"A double outline is a closed module: depth={min(closed) + 1} opens it.")
    if missing := sum(len(card.turns[0]) for card in cards if card.is_gap):
        notes.append(
            f"{missing:,} of {counted(len(record.results), 'operation')} are left out. "
            "Raise max_nodes=, or draw an earlier result."
        )
    return notes


def _in_step(a: Card, b: Card) -> bool:
    """Whether their turns pair up, counting from the end. One may lack the first."""
    return min(len(a.turns), len(b.turns)) > 1 and abs(len(a.turns) - len(b.turns)) <= 1


def _part(entry: Entry, slot: int) -> int:
    return slot if len(entry.operands) <= MOST_OPERANDS else 0
