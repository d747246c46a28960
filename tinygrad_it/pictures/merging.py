"""Putting several operations on one card, where a person would write them on one line."""

from collections.abc import Callable
from dataclasses import replace

from ..explanations.record import Entry
from ..explanations.walks import reachable
from .cards import Card, Group, Items

RESHAPES = frozenset({"reshape", "transpose", "broadcast_to", "astype", "copy"})
_FEWEST_STEPS = 3


def gathered(items: Items) -> Items:
    """Make one card of each running total or stack. Folded, they would look like loops."""
    steps = {x.entry for x in items if isinstance(x, Card) and not x.module}
    chains: dict[Entry, list[Entry]] = {}
    stacks: dict[Entry, list[Entry]] = {}
    for item in items:
        if isinstance(item, Group):
            gathered(item.body)
        elif item.entry in steps and item.entry.op == "add":
            own = [x for x in item.entry.operands if x in steps and len(x.uses) == 1]
            pieces = [chains.pop(x) for x in own if x in chains]
            pieces += [[x] for x in own if _is_weighted_number(x)]
            pieces.sort(key=len)
            chain = chains[item.entry] = pieces.pop() if pieces else []
            chain += [*(entry for piece in pieces for entry in piece), item.entry]
        elif item.entry in steps and item.entry.op == "concatenate":
            reshapes = reachable([item.entry], lambda entry: _own_reshapes(entry, steps))
            stacks[item.entry] = reshapes[::-1]
    sums = {last: chain for last, chain in (chains | stacks).items() if len(chain) >= _FEWEST_STEPS}
    inside = {entry for chain in sums.values() for entry in chain[:-1]}
    items[:] = [x for x in items if isinstance(x, Group) or x.entry not in inside]
    for item in items:
        if isinstance(item, Card) and item.entry in sums:
            item.turns = [sorted(sums[item.entry], key=lambda entry: entry.node.order)]
    return items


def _own_reshapes(entry: Entry, steps: set[Entry]) -> list[Entry]:
    return [x for x in entry.operands if x in steps and x.op in RESHAPES and len(x.uses) == 1]


def _is_weighted_number(entry: Entry) -> bool:
    is_weighted = any(x.is_parameter for x in entry.operands)
    return entry.op == "multiply" and not entry.shape and is_weighted


def merged(items: Items, most_steps: int, stands_alone: Callable[[Entry], bool]) -> Items:
    """A copy, in which a value that is used only once is on the card that uses it.

    Reshapes and slices are not counted among the `most_steps` of a card.
    """
    done: dict[Card | Group, None] = {}
    waiting: dict[Entry, Card] = {}
    here = {x.entry for x in items if isinstance(x, Card) and x.turns}
    for item in items:
        if isinstance(item, Group):
            done[replace(item, body=merged(item.body, most_steps, stands_alone))] = None
        elif item.turns:
            card, uses = Card(item.turns, module=item.module, parts=[item]), item.entry.users
            # A reshape goes with the step that uses it, or else with the one that it follows.
            moves_on = len(uses) == 1 and uses[0] in here and not stands_alone(item.entry)
            most = most_steps if _steps(card) else 0 if moves_on else max(most_steps, 1)
            operands = _operands(item)
            for operand in operands:
                source = waiting.get(operand)
                if source and _belongs_on(source, card, most) and _feeds_only(source, card):
                    operands += [] if _steps(source) else _operands(source)
                    _absorb(card, source)
                    del done[source], waiting[operand]
            done[card] = None
            if not any(stands_alone(turn[-1]) for turn in item.turns):
                waiting[card.entry] = card
    return list(done)


def _operands(card: Card) -> list[Entry]:
    return [x for entry in card.turns[-1] for x in entry.operands]


def _steps(card: Card) -> list[Card]:
    return [x for x in card.parts if x.module or x.entry.op not in {*RESHAPES, "getitem"}]


def _is_layer(part: Card) -> bool:
    return bool(part.module) or part.entry.is_matrix_product


def _belongs_on(source: Card, card: Card, most_steps: int) -> bool:
    if any(x.module and not x.module.is_layer for x in (source, card)):
        return False
    steps = _steps(source)
    if not steps:
        return len(card.parts) + len(source.parts) <= 12
    if len(steps) + len(_steps(card)) > most_steps:
        return False
    # A layer, a gate or a neuron is a stage of its own.
    user = card.parts[-1]
    if _is_layer(user) and len(source.entry.shape) == 4:  # images
        return False
    if steps[-1].entry.activation:
        return len(source.parts) == 1 and len(user.turns[-1]) == 1 and not _is_layer(user)
    takes_scores = user.entry.activation == "softmax" or user.entry.role.startswith("loss")
    return not (any(map(_is_layer, steps)) and (_is_layer(user) or takes_scores))


def _feeds_only(source: Card, card: Card) -> bool:
    if len(source.turns) > len(card.turns):
        return False
    for ours, theirs in zip(source.turns[::-1], card.turns[::-1], strict=False):
        inside = {*ours, *theirs}
        if len(ours[-1].uses) != 1 or any(use not in inside for x in ours for use in x.users):
            return False
    return True


def _absorb(card: Card, source: Card) -> None:
    lacking: list[list[Entry]] = [[]] * (len(card.turns) - len(source.turns))
    card.turns = [a + b for a, b in zip(lacking + source.turns, card.turns, strict=True)]
    card.parts = source.parts + card.parts
    card.module = None
