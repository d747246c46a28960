"""The steps of both passes, and at which of them each turn of a card gets its numbers."""

import math
from dataclasses import dataclass, field

from ...explanations.faults import Fault
from ...explanations.not_finite import arithmetic
from ...explanations.numbers import number
from ...explanations.record import Entry
from .. import labels
from ..cards import Card
from ..scene import Link, Scene
from .arrays import Json
from .opening import turns_of
from .rows import Rows

_MOST_OPERATIONS = 20_000  # beyond this, only some of a loop's turns get steps
_MOST_OPERANDS = 600  # of one turn
Use = tuple[Entry, int]


@dataclass(eq=False)
class Turn:
    """One run of a card. Its moments are places among the steps."""

    card: Card
    index: int  # among the card's turns
    place: int  # among those that the page has
    forward: int | None = None  # when it is computed or, for a leaf, first used
    backward: int | None = None  # when its gradient starts on its way back
    complete: int | None = None  # when its gradient has all of its contributions
    links: dict[Link, tuple[Use, int]] = field(default_factory=dict)  # when each is travelled

    @property
    def entries(self) -> list[Entry]:
        return self.card.turns[self.index]

    @property
    def number(self) -> int:
        """From 1. The first turn of a loop may have left no trace on this card."""
        return self.index + 1 + turn_count(self.card) - len(self.card.turns)

    @property
    def words(self) -> str:
        count = turn_count(self.card)
        return f"turn {self.number:,} of {count:,}" if count > 1 else ""


def turn_count(card: Card) -> int:
    in_the_loop = turns_of(card.boxes)
    return in_the_loop if in_the_loop == len(card.turns) + 1 else len(card.turns)


class Steps:
    """`all` the steps, and the `turns` of each card. A step's time is the same in every view."""

    def __init__(self, scene: Scene, rows: Rows) -> None:
        self.scene, self._rows = scene, rows
        operations = sum(len(card.turns) for card in scene.results)
        self._stride = math.ceil(operations / _MOST_OPERATIONS) or 1
        self.turns = {
            card: [Turn(card, i, place) for place, i in enumerate(self._kept(card))]
            for card in scene.cards
        }
        every = [turn for turns in self.turns.values() for turn in turns]
        self.turn_of = {entry: turn for turn in every for entry in turn.entries}
        self._added: dict[Entry, list[Use]] = {}
        self._step_of: dict[Use, int] = {}
        self._is_stepped: dict[Entry, bool] = {}
        self._time = {entry: i for i, entry in enumerate(scene.record.results)}
        self.all: list[Json] = []
        results = [turn for turn in every if turn.card.entry.operands]
        self._both_passes(sorted(results, key=lambda turn: self._time[turn.entries[-1]]))

    def _kept(self, card: Card) -> list[int]:
        n = len(card.turns)
        return sorted({0, card.shown % n, *range(n - 1, -1, -self._stride)})

    def _both_passes(self, results: list[Turn]) -> None:
        scene, root = self.scene, self.scene.record.root
        note = f"This graph is long: one turn in {self._stride} has steps." * (self._stride > 1)
        heading = "The inputs and parameters are given"
        self.all.append({"phase": "Start", "time": -1, "heading": heading, "note": note})
        for turn in results:
            self._forward(turn)
        middle = len(self._time)
        if root.gradient is not None:
            last = self.turn_of[root]
            last.complete = len(self.all)
            heading = f"The backward pass starts from ∂{scene.root_name}/∂{scene.root_name} = 1"
            step = {"phase": "Backward", "time": middle, "heading": heading}
            self.all.append(step | {"card": [last.card.place, last.place]})
            for turn in reversed(results):
                self._backward(turn, 2 * middle - self._time[turn.entries[-1]])
        done = {"phase": "Done", "time": 2 * middle + 1, "heading": "Both passes are complete"}
        self.all.append(done | {"note": " ".join(scene.notes)})

    def _step(self, phase: str, turn: Turn, uses: list[Use]) -> Json:
        operands = (entry.operands[slot] for entry, slot in uses)
        sources = {self.scene.card_of[x]: self.turn_of.get(x) for x in operands}
        return {
            "phase": phase,
            "card": [turn.card.place, turn.place],
            "sources": [[card.place, source and source.place] for card, source in sources.items()],
            "links": sorted({self.scene.link_of(*use).place for use in uses}),
        }

    def _forward(self, turn: Turn) -> None:
        scene, result = self.scene, turn.entries[-1]
        uses = scene.crossings(turn.entries[::-1])
        operands = [*dict.fromkeys(entry.operands[slot] for entry, slot in uses)]
        for known in (turn, *map(self.turn_of.get, operands)):
            if known and known.forward is None:
                known.forward = len(self.all)
        turn.links = {scene.link_of(*use): (use, -1) for use in uses}
        step = self._step("Forward", turn, uses)
        step["heading"] = labels.title(scene, turn.card, turn.index)
        step["time"] = self._time[turn.entries[0]]
        step["rows"] = [self._rows.forward(operands, result, scene.speller(turn.card, result))]
        self.all.append(step)

    def _backward(self, turn: Turn, time: int) -> None:
        scene, card = self.scene, turn.card
        uses = scene.crossings(turn.entries[::-1])
        uses = [(x, slot) for x, slot in uses if x.operands[slot].node.requires_grad]
        heading = self.all[turn.forward or 0]["heading"]
        for entry, slot in uses[-1:] if card.is_gap else uses[:_MOST_OPERANDS]:
            spell, operand = scene.speller(card, entry), entry.operands[slot]
            rows = []
            if card.module:
                module = scene.module_title(scene.survey.call_around(entry, card.module.level))
                rows.append(self._rows.through(module, entry, slot, spell))
            elif not card.is_gap:
                rows.append(self._rows.chain_rule(scene, entry, slot, spell))
            added = self._added.setdefault(operand, [])
            added.append((entry, slot))
            if len(operand.uses) > 1:
                rows.append(
                    self._rows.running_total(scene, added, spell)
                    if self._has_all_its_steps(operand)
                    else self._rows.total(scene, operand, spell)
                )
            now = self._step_of[entry, slot] = len(self.all)
            turn.backward = turn.backward or now
            turn.links[scene.link_of(entry, slot)] = (entry, slot), now
            if (source := self.turn_of.get(operand)) and operand is source.entries[-1]:
                source.complete = now
            step = self._step("Backward", turn, [(entry, slot)])
            self.all.append(step | {"heading": heading, "time": time, "rows": rows})

    def _has_all_its_steps(self, operand: Entry) -> bool:
        if operand not in self._is_stepped:
            turns = [self.turn_of.get(user) for user in operand.users]
            own = self.turn_of.get(operand)
            self._is_stepped[operand] = all(x and x is not own and not x.card.is_gap for x in turns)
        return self._is_stepped[operand]

    def fault(self, fault: Fault) -> Json | None:
        """Where and when it begins, also in words."""
        if (turn := self.turn_of.get(fault.entry)) is None:
            return None
        step = turn.forward if turn.card.entry.operands else 0
        if fault.backward:
            is_a_sum = fault.slot is None
            step = self._step_of.get((fault.entry, fault.slot or 0)) if not is_a_sum else None
            step = step or (turn.complete if is_a_sum else turn.backward) or len(self.all) - 1
        place = [
            f"{number(fault.value)} begins in the {'back' if fault.backward else 'for'}ward pass",
            turn.words and f"in {turn.words}",
            f"at {labels.title(self.scene, turn.card, turn.index)}",
        ]
        words = ": ".join(filter(None, [", ".join(filter(None, place)), arithmetic(fault)]))
        return {"card": [turn.card.place, turn.place], "step": step, "words": f"{words}."}
