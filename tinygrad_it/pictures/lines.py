"""The formula of a card that holds several operations."""

from dataclasses import replace
from functools import partial, reduce

from ..explanations.formulas import Spell, Textbook, definition, named
from ..explanations.names import printable
from ..explanations.notation import as_text
from ..explanations.record import Entry, peak
from ..explanations.terms import Term, is_transposed, name
from .cards import Card
from .labels import index_by_turn, outputs, title
from .merging import RESHAPES
from .scene import Scene

_MOST_TERMS = 4
_ALL = slice(None)


def formula_of(scene: Scene, card: Card) -> str:
    if card.is_gap or card.is_leaf:
        return title(scene, card)
    turn = card.turns[card.shown]
    inside, spell = set(turn), scene.speller(card, card.entry)
    parts = {x.turns[card.shown][-1]: x for x in card.parts if len(x.turns) >= -card.shown}

    def term(entry: Entry) -> Term:
        if entry not in inside:
            return spell(entry)
        part = parts.get(entry)
        steps = part.turns[card.shown] if part else [entry]
        if part and part.module:
            taken = dict.fromkeys(x for step in steps for x in step.operands)
            own = {*steps}
            given = [x for x in taken if x not in own and x.node not in scene.scope.paths]
            given = [x for x in given if x in inside or x in scene.card_of]
            return Term("call", _few(given, term), entry.value, text=printable(part.module.kind))
        if len(steps) > 1:
            terms = _terms(entry, set(steps))
            args = _few(terms, term)
            if entry.op == "concatenate":
                is_stack = len(terms[0].shape) < len(entry.shape)
                return Term("call", args, entry.value, text="stack" if is_stack else entry.op)
            return reduce(lambda a, b: Term("add", (a, b), entry.value), args)
        if entry.op in RESHAPES and len(parts) > 1:
            return _without_reshaping(entry, term(entry.operands[0]))
        if entry.op == "scatter" and len(entry.operands) == 1:
            return Term("call", (term(entry.operands[0]),), entry.value, text="pad")
        written = definition(entry, term)
        if entry.op != "getitem":
            return written
        index = index_by_turn(part) if part and len(part.turns) > 1 else entry.settings["index"]
        if len(index) == len(entry.operands[0].shape) > 2 and all(x == _ALL for x in index[:-1]):
            index = (..., index[-1])
        return replace(written, settings={"index": index})

    right = term(card.entry)
    if right.op == "name":
        right = Term("call", (right,), right.value, text="reshape")
    return f"{outputs(scene, card)} = {as_text(right)}"


def recurrence_in(scene: Scene, card: Card) -> tuple[list[str], list[float]]:
    """For an operation that is a whole loop: one turn's formulas, and each turn's gradient."""
    steps = [part.entry for part in card.parts if not part.module]
    layers = [x for x in steps if x.role == "layer" and x.row and x.row.blackboard]
    entry = next((x for x in layers if all(len(y.shape) < 4 for y in x.operands)), None)
    if entry is None or entry.gradient is None:
        return [], []
    names, root = scene.names, name(scene.root_name, scene.record.root.value)
    book = Textbook(
        entry, lambda x: named(x, names.get(x, "")), partial(names.of_part, entry), root
    )
    book.definition()
    forward = [line for line in book.new_lines() if line.t is not None]
    if not forward or not (last := forward[-1].t):
        return [], []
    book.share(0, name(scene.upstream, entry.gradient))
    state = f"∂{forward[-1].letter}"
    sizes = [peak(line.left.value) for line in book.new_lines()[::-1] if line.letter == state]
    turn = [f"{as_text(x.left)} = {as_text(x.right)}" for x in forward if x.t == last]
    return [x.replace(f"[{last}]", "[t]").replace(f"[{last - 1}]", "[t−1]") for x in turn], sizes


def _few(entries: list[Entry], spell: Spell) -> tuple[Term, ...]:
    if len(entries) <= _MOST_TERMS:
        return tuple(map(spell, entries))
    return *map(spell, entries[:2]), name("…", None), spell(entries[-1])


def _terms(total: Entry, steps: set[Entry]) -> list[Entry]:
    terms, waiting = [], [total]
    while waiting:
        entry = waiting.pop()
        if entry in steps and entry.op != "multiply":
            waiting += entry.operands[::-1]
        elif not (entry.is_number and entry.value == 0):  # what sum() starts from
            terms.append(entry)
    return terms


def _without_reshaping(entry: Entry, operand: Term) -> Term:
    """Only the transpose of a matrix, or of each in a stack, is worth writing."""
    term = Term(entry.op, (operand,), entry.value, entry.settings)
    return term if is_transposed(term) else replace(operand, value=entry.value)
