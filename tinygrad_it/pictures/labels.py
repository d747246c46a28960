"""What is written on a card, on a link, and in the legend."""

import textwrap

import numpy as np

from ..explanations.formulas import definition, local_derivative, share_formula
from ..explanations.names import printable
from ..explanations.notation import as_text
from ..explanations.numbers import counted, number
from ..explanations.record import peak
from ..explanations.terms import name
from .folding import Card
from .markup import FAULT, GRADIENT, INK, LINE, MUTED, array, bars, cell, heat, swatch, table, text
from .scene import Link, Scene

# The fill and the outline of each kind of card.
LOOKS = {
    "input": ("#eef1f4", LINE),
    "parameter": ("#e3f5ee", "#1b8a6b"),
    "result": ("#ffffff", "#46526a"),
}
_MOST_BARS = 50
_LONGEST_ON_A_LINK = 44


def role(card: Card) -> str:
    return "result" if card.entry.operands else "parameter" if card.entry.is_parameter else "input"


def title(scene: Scene, card: Card) -> str:
    if card.is_gap:
        return f"… {counted(len(card.turns[0]), 'operation')} left out"
    if card.module:
        sources = [link for link in scene.links.values() if link.target is card]
        operands = (scene.speller(card)(link.entry.operands[link.slot]).text for link in sources)
        shown = list(dict.fromkeys(operands))
        carried = any(link.loops_back for link in sources)
        if carried:  # the first turn's operands would only repeat the later ones
            turn = card.turns[card.shown]
            inside = set(turn)
            used = (x for entry in turn for x in entry.operands if x not in inside)
            shown = [
                *dict.fromkeys(scene.speller(card)(x).text for x in used if x in scene.card_of)
            ]
        return f"{scene.name(card)} = {printable(card.module.kind)}({', '.join(shown)})"
    if not card.entry.operands:
        return scene.name(card)
    return f"{scene.name(card)} = {as_text(definition(card.entry, scene.speller(card)))}"


def subtitle(scene: Scene, card: Card) -> str:
    entry = card.entry
    parts = [scene.names.paths.get(entry), str(entry.shape) if entry.shape else None]
    if card.module:
        parts = [scene.scope.module_paths.get(id(card.module.module)), *parts]
        parts.append(counted(len(card.turns[card.shown]), "operation"))
    if entry.node.cut:
        parts.append(f"cut by {entry.node.cut[0]}")
    if len(card.turns) > 1 and not card.boxes:
        parts.append(f"×{len(card.turns):,}")
    return "  ·  ".join(printable(part) for part in parts if part)


def card_label(scene: Scene, card: Card) -> str:
    if card.is_gap:
        return text(title(scene, card), 13, MUTED)
    rows = [cell(text(title(scene, card), 15, bold=True), cellpadding=1)]
    if below := subtitle(scene, card):
        rows.append(cell(text(below, 10.5, MUTED)))
    rows.append(cell(_numbers(card)))
    if len(card.turns) > 1 and card.entry.gradient is not None and _shows_trend(scene, card):
        rows.append(cell(_trend(card), **_part("trend", card)))
    if fault := scene.fault_in(card):
        where = " in the gradient" if fault.backward else ""
        rows.append(cell(text(f"{number(fault.value)} begins here{where}", 12, FAULT, bold=True)))
    return table(([row] for row in rows), cellspacing=2)


def _part(kind: str, card: Card) -> dict[str, str]:
    """Lets the stepper find a part of a card. Graphviz gives an id only to what has a tooltip."""
    return {"id": f"{kind}{card.place}", "tooltip": kind}


def _numbers(card: Card) -> str:
    entry = card.entry
    parts = [("value", entry.value, INK), ("grad", entry.gradient, GRADIENT)]
    parts = [part for part in parts if part[1] is not None]
    in_rows = len(entry.shape) < 2 and np.size(entry.value) <= 64
    captions = [cell(text(kind, 10.5, MUTED if kind == "value" else c)) for kind, _, c in parts]
    blocks = [cell(array(x, c), valign="top", **_part(kind, card)) for kind, x, c in parts]
    if len(parts) == 1:
        return table([blocks])
    if in_rows:
        return table(((a, cell(width=6), b) for a, b in zip(captions, blocks, strict=True)))
    return table([row[0], cell(width=10), row[1]] for row in (captions, blocks))


def _shows_trend(scene: Scene, card: Card) -> bool:
    """One chart for each loop is enough: on what it carries, or else on its last result."""
    if not card.entry.operands or not card.boxes:
        return True
    loop = [other for other in scene.cards if other.boxes == card.boxes]
    return card is ([other for other in loop if other in scene.carried] or loop)[-1]


def _trend(card: Card) -> str:
    picks = np.linspace(0, len(card.turns) - 1, min(len(card.turns), _MOST_BARS)).round()
    peaks = np.array([peak(card.turns[int(i)][-1].gradient) for i in picks])
    logs = np.log10(peaks)
    finite = logs[np.isfinite(logs)]
    top = finite.max() if finite.size else 0.0
    span = max(top - finite.min(initial=top), 1.0)
    heights = np.nan_to_num(1 - 0.92 * (top - logs) / span, nan=1, posinf=1, neginf=0)
    colours = [GRADIENT if np.isfinite(size) else INK for size in peaks]
    chart = bars(heights, colours, width=min(200 // len(peaks), 16), height=38)
    first = cell(text(f"first {number(peaks[0])}", 11, GRADIENT), align="left")
    last = cell(text(f"last {number(peaks[-1])}", 11, GRADIENT), align="right")
    caption = text(f"largest |grad| in each of {len(card.turns):,} turns, log scale", 10.5, MUTED)
    return table(
        [[cell(caption, colspan=2, cellpadding=2)], [cell(chart, colspan=2)], [first, last]]
    )


def link_lines(scene: Scene, link: Link) -> list[str]:
    """What the backward pass does along a link."""
    entry, slot, target = link.entry, link.slot, link.target
    operand, spell = entry.operands[slot], scene.speller(target)
    lines = ["next turn"] if link.loops_back and not link.source.is_gap else []
    if target.module or target.is_gap:
        return lines
    if entry.is_elementwise and operand.shape != entry.shape and operand.shape:
        lines.append(f"broadcast to {entry.shape}")
    if not operand.node.requires_grad:
        return lines
    local = None if entry.shape or operand.shape else local_derivative(entry, slot, spell)
    if local is None:
        formula = as_text(share_formula(entry, slot, name("g", entry.gradient), spell))
        return [*textwrap.wrap(formula, _LONGEST_ON_A_LINK), *lines]
    formula, value = as_text(local), number(local.value)
    is_plain = formula.replace("−", "-") == value or local.op == "number"
    return [*([] if is_plain else [formula]), f"× {value}", *lines]


def link_label(scene: Scene, link: Link) -> str | None:
    rows = []
    for line in link_lines(scene, link):
        is_note = line.startswith(("next turn", "broadcast to"))
        words = text(line, 10.5, MUTED) if is_note else text(line, 13, GRADIENT, line[0] == "×")
        rows.append([cell(width=5), cell(words), cell(width=5)])
    return table(rows) if rows else None


def legend(scene: Scene, blocked: bool) -> str:
    """A key to what this picture uses, and the notes on what it leaves out."""
    keys = []
    for kind, (fill, outline) in LOOKS.items():
        if any(role(card) == kind for card in scene.cards):
            look = {"bgcolor": fill, "color": outline, "border": 1, "cellpadding": 3}
            look |= {"style": "rounded"} if kind == "result" else {}
            keys.append(cell(table([[cell(text(kind, 11))]], **look)))
    lines = []
    if any(card.entry.shape for card in scene.cards):
        scale = [swatch(heat(fraction), 9, 11) for fraction in np.linspace(-1, 1, 7)]
        ends = [cell(text(word, 11, MUTED), cellpadding=3) for word in ("negative", "positive")]
        keys.append(cell(table([[ends[0], *scale, ends[1]]])))
    if scene.links:
        root = scene.name(scene.card_of[scene.record.root])
        lines.append(
            f"grad is ∂{root}/∂(this card). It flows back against the arrows; thicker is larger"
            + (", dashed is blocked." if blocked else ".")
        )
        has_arrays = any(link.source.entry.shape for link in scene.links.values())
        lines.append(
            "On a link: what goes back, where g is the grad of the card it points to."
            if has_arrays
            else "On a link: the local derivative, which multiplies the grad on its way back."
        )
    rows = [[cell(table([[cell(), *keys, cell()]], cellspacing=5))]]
    rows += [[cell(text(line, 11.5, GRADIENT))] for line in lines]
    notes = [line for note in scene.notes for line in textwrap.wrap(note, 100)]
    rows += [[cell(text(line, 11.5))] for line in notes]
    return table([[cell(height=12)], *rows], cellspacing=1)
