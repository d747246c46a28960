"""The page that steps through both passes. Its numbers are all worked out here, as text."""

import html
import json
from collections.abc import Iterator
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from ..core.table import Value
from ..explanations.formulas import local_derivative, share_formula
from ..explanations.notation import as_text
from ..explanations.numbers import aligned, as_matrix, counted, number, summary
from ..explanations.record import Entry
from ..explanations.terms import name
from . import labels
from .cards import Card
from .scene import Scene

_MOST_OPERATIONS = 600  # beyond this, a loop is stepped through once
_MOST_IN_A_STEP = 24  # numbers of one array
_MOST_ON_A_CARD = 2**17
Json = dict[str, Any]
Row = list[Json | str]  # boxes of numbers, and the signs between them


class Stepper:
    """One self-contained HTML page, shown inline in a notebook."""

    def __init__(self, scene: Scene, svg: str) -> None:
        data = {"steps": _Steps(scene).all(), "cards": _details(scene)}
        parts = {
            kind: files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
            for kind in ("html", "css", "js")
        }
        self.html = Template(parts.pop("html")).substitute(
            parts,
            svg=svg,
            title=html.escape(f"The gradient of {scene.root_name}"),
            data=json.dumps(data, ensure_ascii=False).replace("<", "\\u003c"),
        )

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 680px; border: 1px solid #d5dbe3"></iframe>'
        )


class _Steps:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        cards = [card for card in scene.cards if card.entry.operands]
        self.is_whole = sum(len(card.turns) for card in cards) <= _MOST_OPERATIONS
        self.turns = [
            (card, i)
            for card in cards
            for i in (range(len(card.turns)) if self.is_whole else [card.shown % len(card.turns)])
        ]
        self.turns.sort(key=lambda turn: turn[0].turns[turn[1]][-1].node.order)
        self.sums: dict[Entry, tuple[int, Value]] = {}

    def all(self) -> list[Json]:
        scene, root = self.scene, self.scene.record.root
        leaves = [card.place for card in scene.cards if not card.entry.operands]
        note = "Step with ← and →. Drag to pan, scroll to zoom, click a card for its numbers."
        if not self.is_whole:
            note += " This graph is long, so each loop is stepped through once."
        start = {"phase": "Start", "heading": "The inputs and parameters are given"}
        steps: list[Json] = [start | {"note": note, "values": leaves}]
        steps += [self._forward(card, i) for card, i in self.turns]
        if root.gradient is not None:
            place = scene.card_of[root].place
            heading = f"The backward pass starts from ∂{scene.root_name}/∂{scene.root_name} = 1"
            steps.append({"phase": "Backward", "heading": heading, "card": place, "grads": [place]})
            for card, i in reversed(self.turns):
                steps += self._backward(card, i)
        everything, note = [card.place for card in scene.cards], " ".join(scene.notes)
        done = {"phase": "Done", "heading": "Both passes are complete", "note": note}
        return [*steps, done | {"values": everything, "grads": everything}]

    def _step(self, phase: str, card: Card, i: int, crossings: list[tuple[Entry, int]]) -> Json:
        links = [self.scene.link_of(*crossing) for crossing in crossings]
        turn = f", turn {i + 1} of {len(card.turns)}" if len(card.turns) > 1 else ""
        return {
            "phase": phase + turn,
            "heading": labels.title(self.scene, card, i),
            "card": card.place,
            "links": [*{link.place for link in links}],
            "sources": [*{link.source.place for link in links}],
        }

    def _forward(self, card: Card, i: int) -> Json:
        entry, crossings = card.turns[i][-1], self.scene.crossings(card.turns[i][::-1])
        spell = self.scene.speller(card, entry)
        operands = [*dict.fromkeys(user.operands[slot] for user, slot in crossings)][:4]
        row: Row = [_box(spell(x).text, x.value) for x in operands]
        row += ["→", _box(spell(entry).text, entry.value, "result")]
        shown = [card.place] if entry is card.entry else []
        return self._step("Forward", card, i, crossings) | {"row": row, "values": shown}

    def _backward(self, card: Card, i: int) -> Iterator[Json]:
        crossings = self.scene.crossings(card.turns[i][::-1])
        crossings = [(x, slot) for x, slot in crossings if x.operands[slot].node.requires_grad]
        for entry, slot in crossings[-1:] if card.is_gap else crossings[:_MOST_OPERATIONS]:
            operand = entry.operands[slot]
            source = self.scene.card_of[operand]
            row = [] if card.is_gap else self._chain_rule(card, entry, slot)
            step = self._step("Backward", card, i, [(entry, slot)])
            row += self._adding_up(card, entry, slot)
            is_complete = self.sums[operand][0] == len(operand.uses) or not self.is_whole
            shown = [source.place] if is_complete and operand is source.entry else []
            yield step | {"row": row, "grads": shown}

    def _partial(self, card: Card, result: Entry, entry: Entry) -> str:
        return f"∂{self.scene.root_name}/∂{self.scene.speller(card, result)(entry).text}"

    def _chain_rule(self, card: Card, entry: Entry, slot: int) -> Row:
        operand, spell = entry.operands[slot], self.scene.speller(card, entry)
        contribution = _box(f"contribution to {spell(operand).text}", entry.share(slot), "gradient")
        if card.module:
            return [f"back through {self.scene.module_title(card.module)} →", contribution]
        g = name(self.scene.upstream, entry.gradient)
        partial = self._partial(card, entry, entry)
        upstream = _box(f"upstream {g.text} = {partial}", g.value, "gradient")
        local = local_derivative(entry, slot, spell)
        if local is None:
            rule = as_text(share_formula(entry, slot, g, spell))
            return [upstream, "→", {"label": "local rule", "text": rule}, "=", contribution]
        formula = as_text(local)
        factor = _box("local" if local.op == "number" else f"local {formula}", local.value)
        is_summed = entry.is_elementwise and operand.shape != entry.shape
        return [upstream, "×", factor, "summed =" if is_summed else "=", contribution]

    def _adding_up(self, card: Card, entry: Entry, slot: int) -> Row:
        operand, share = entry.operands[slot], entry.share(slot)
        count, before = self.sums.get(operand, (0, 0.0))
        self.sums[operand] = count + 1, before + share
        partial, n = self._partial(card, entry, operand), len(operand.uses)
        if n == 1:
            return []
        if not self.is_whole or any(self.scene.card_of[use].is_gap for use in operand.users):
            label = f"{partial}, from all {n:,} contributions"
            return ["|", _box(label, operand.gradient, "result")]
        label = f"{partial}, with {count + 1:,} of {counted(n, 'contribution')}"
        earlier: Row = [_box("so far", before, "gradient"), "+ this ="] if count else []
        return ["|", *earlier, _box(label, before + share, "result")]


def _box(label: str, x: Value, kind: str = "") -> Json:
    if np.ndim(x) == 1 and 6 < len(x) <= _MOST_IN_A_STEP:  # a long vector, four to a line
        cells = [number(value, 4) for value in x]
        cells = [text.rjust(max(map(len, cells))) for text in cells]
        lines = ["  ".join(cells[i : i + 4]) for i in range(0, len(cells), 4)]
        return {"label": label, "text": "[" + "\n ".join(lines) + "]", "kind": kind}
    fits = 0 < np.size(x) <= _MOST_IN_A_STEP and max(as_matrix(x).shape) <= 6
    text = "\n".join(aligned(x, 4)) if fits else summary(x, "\n")
    return {"label": label, "text": text, "kind": kind}


def _details(scene: Scene) -> dict[int, Json]:
    details = {}
    for card in scene.cards:
        arrays = {"value": card.entry.value, "grad": card.entry.gradient}
        details[card.place] = {
            "title": labels.title(scene, card),
            "subtitle": labels.subtitle(scene, card),
            "arrays": [_in_full(label, x) for label, x in arrays.items() if x is not None],
        }
    return details


def _in_full(label: str, x: Value) -> Json:
    matrix, most = as_matrix(x), _MOST_ON_A_CARD
    part = matrix[: max(most // max(matrix.shape[1], 1), 1), :most]
    if part.shape != matrix.shape:
        label += f" (the first {part.size:,} of {matrix.size:,} numbers)"
    return {"label": label, "text": "\n".join(aligned(part, 6))}
