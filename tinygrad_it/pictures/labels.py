"""What is written on a card, on a link, and in the legend."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.table import Value
from ..explanations.faults import Fault
from ..explanations.formulas import definition, local_derivative, share_formula
from ..explanations.names import printable
from ..explanations.not_finite import arithmetic
from ..explanations.notation import as_text
from ..explanations.numbers import as_matrix, counted, number
from ..explanations.record import peak
from ..explanations.terms import constant, name
from . import images, markup
from .cards import Card
from .markup import FAULT, GRADIENT, INK, LINE, MUTED, Figure, cell, formula, table, text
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


def title(scene: Scene, card: Card, turn: int | None = None) -> str:
    entries = card.turns[card.shown if turn is None else turn]
    result, spell = entries[-1], scene.speller(card, entries[-1])
    if card.is_gap:
        return f"… {counted(len(entries), 'operation')} left out"
    if not result.operands:
        return scene.name(card)
    if not card.module:
        term = definition(result, spell)
        if result.op == "getitem" and len(card.turns) > 1 and turn is None:
            term = replace(term, settings={"index": index_by_turn(card)})
        return f"{scene.name(card)} = {as_text(term)}"
    given = [entry.operands[slot] for entry, slot in scene.crossings(entries)]
    weights = {spell(x).text for x in given if x.node in scene.scope.paths}
    operands = sorted(dict.fromkeys(spell(x).text for x in given), key=lambda text: text in weights)
    operands[3:-1] = ["…"] if len(operands) > 4 else []
    return f"{outputs(scene, card)} = {printable(card.module.kind)}({', '.join(operands)})"


def outputs(scene: Scene, card: Card) -> str:
    """The name of a card's result, or those of a closed module's results."""
    names = [scene.name(card, entry) for entry in scene.outputs(card)]
    return ", ".join(names if len(names) < 4 else [names[0], "…", names[-1]])


def index_by_turn(card: Card) -> tuple[object, ...]:
    """The index of a folded `x[t]`, with t for the part that counts the turns."""
    indices = [turn[-1].settings["index"] for turn in card.turns]

    def counts_turns(i: int) -> bool:
        last = indices[-1][i]  # an inner loop counts up to it several times over
        n = last + 1 if isinstance(last, int) and last > 0 else len(indices)
        return all(index[i : i + 1] == (t % n,) for t, index in enumerate(indices))

    shown = card.entry.settings["index"]
    return tuple(
        "t" if i < len(indices[-1]) and counts_turns(i) else x for i, x in enumerate(shown)
    )


def subtitle(scene: Scene, card: Card) -> str:
    entry = card.entry
    parts = [scene.names.paths.get(entry), str(entry.shape) if entry.shape else None]
    if card.module:
        parts = [scene.path_of(card.module), *parts]
        parts.append(counted(len(card.turns[card.shown]), "operation"))
    return "  ·  ".join(printable(part) for part in (*parts, *remarks_on(card)) if part)


def remarks_on(card: Card) -> Iterator[str]:
    if cut := card.entry.node.cut:
        yield f"cut by {cut[0]}"
    if len(card.turns) > 1 and not card.boxes:
        yield f"×{len(card.turns):,}"


def card_label(scene: Scene, card: Card, narrow: bool) -> str:
    if card.is_gap:
        return text(title(scene, card), 13, MUTED)
    rows = [cell(formula(title(scene, card), 15, bold=True), cellpadding=1)]
    if below := subtitle(scene, card):
        rows.append(cell(text(below, 10.5, MUTED)))
    rows.append(cell(_numbers(scene, card, narrow)))
    if shows_trend(scene, card):
        rows.append(cell(_trend_with_caption(card)))
    if fault := fault_shown(scene, card):
        rows += [cell(text(line, 12, FAULT, is_bold)) for line, is_bold in fault_lines(fault)]
    return table(([row] for row in rows), cellspacing=2)


def fault_shown(scene: Scene, card: Card) -> Fault | None:
    fault = scene.fault_in(card)
    return None if fault and fault.backward and scene.is_worksheet else fault


def fault_lines(fault: Fault) -> list[tuple[str, bool]]:
    """What a card says of its fault, and whether each line is bold."""
    where = f"{number(fault.value)} begins here" + " in the gradient" * fault.backward
    calculation = arithmetic(fault)
    return [(where, True), (calculation, False)] if calculation else [(where, True)]


def _array(card: Card, x: Value, colour: str) -> Figure:
    return markup.array(x, colour, images.pictures(card.entry, x, 116))


def _numbers(scene: Scene, card: Card, narrow: bool) -> str:
    value, gradient = card.entry.value, card.entry.gradient
    if gradient is None:
        return table([[cell(_array(card, value, INK).label)]])
    in_rows = _in_rows(card, narrow)
    rows = []
    for kind, x, colour in (("value", value, INK), ("grad", gradient, GRADIENT)):
        caption = text(kind, 10.5, MUTED if kind == "value" else colour)
        is_blank = kind == "grad" and scene.is_worksheet
        figure = markup.blank(value) if is_blank else _array(card, x, colour).label
        numbers = cell(figure, align="left" if in_rows else "center")
        rows.append([cell(caption, align="right" if in_rows else "center"), numbers])
    pairs = rows if in_rows else zip(*rows, strict=True)
    upper, lower = ([left, cell(width=8), right] for left, right in pairs)
    is_stacked = in_rows and not _in_rows(card, narrow=False)
    return table([upper, *[[cell(height=8, colspan=3)]] * is_stacked, lower])


def _in_rows(card: Card, narrow: bool) -> bool:
    """Whether the gradient goes under the value, rather than beside it."""
    value = card.entry.value
    is_one_short_row = len(as_matrix(value)) == 1 and np.size(value) <= 64
    return is_one_short_row or (narrow and not markup.is_tiny(value))


def card_width(scene: Scene, card: Card, narrow: bool) -> float:
    """An estimate in points, to choose the direction by without a layout."""
    numbers = markup.array_width(card.entry.value)
    if card.entry.gradient is not None:
        numbers += 36 if _in_rows(card, narrow) else numbers + 8
    return 16 + max(numbers, 7.5 * len(title(scene, card)))


def card_height(scene: Scene, card: Card, narrow: bool) -> float:
    """An estimate too."""
    numbers = _array(card, card.entry.value, INK).height
    if card.entry.gradient is not None:
        numbers += numbers + 8 if _in_rows(card, narrow) else 14
    extras = 14 * bool(subtitle(scene, card)) + 36 * bool(scene.fault_in(card))
    return 34 + numbers + extras + 72 * shows_trend(scene, card)


def shows_trend(scene: Scene, card: Card) -> bool:
    """One chart for each loop is enough."""
    if len(card.turns) == 1 or card.entry.gradient is None or scene.is_worksheet:
        return False
    if card.is_leaf or not card.loops:
        return True
    return card is scene.summing_up([other for other in scene.cards if other.loops == card.loops])


def trend(sizes: Sequence[float], width: int, height: int) -> tuple[Figure, str, str]:
    """A chart of the size of the gradient in each turn, with its first and last numbers."""
    picks = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_BARS)).round()
    peaks = np.array([sizes[int(i)] for i in picks])
    logs = np.log10(peaks)
    finite = logs[np.isfinite(logs)]
    top = finite.max() if finite.size else 0.0
    span = max(top - finite.min(initial=top), 1.0)
    heights = np.nan_to_num(1 - 0.92 * (top - logs) / span, nan=1, posinf=1, neginf=0)
    colours = [GRADIENT if np.isfinite(size) else INK for size in peaks]
    chart = markup.bars(heights, colours, min(width // len(peaks), 16), height)
    return chart, number(peaks[0]), number(peaks[-1])


def sizes_by_turn(card: Card) -> list[float]:
    return [peak(turn[-1].gradient) for turn in card.turns]


def _trend_with_caption(card: Card) -> str:
    chart, earliest, latest = trend(sizes_by_turn(card), 200, 38)
    first = cell(text(f"first {earliest}", 11, GRADIENT), align="left")
    last = cell(text(f"last {latest}", 11, GRADIENT), align="right")
    caption = text(f"largest |grad| in each of {len(card.turns):,} turns, log scale", 10.5, MUTED)
    above = [[cell(caption, colspan=2, cellpadding=2)], [cell(chart.label, colspan=2)]]
    return table([*above, [first, last]])


def link_lines(scene: Scene, link: Link, narrow: bool) -> tuple[list[str], list[str]]:
    """What the backward pass does along a link, and any remarks on the link."""
    entry, slot, target = link.entry, link.slot, link.target
    operand, spell = entry.operands[slot], scene.speller(target, entry)
    loop = scene.loop_of(link)
    remarks = [] if not loop else ["next copy" if loop.wiring == "stacked" else "next turn"]
    if target.module or target.is_gap or link.source.is_gap:
        return [], remarks
    if entry.is_elementwise and operand.shape != entry.shape:
        remarks.append(f"broadcast to {entry.shape}")
    if not operand.node.requires_grad:
        return [], remarks
    local = None if entry.shape or operand.shape else local_derivative(entry, slot, spell)
    if local is None and scene.is_worksheet:
        return [], remarks
    if local is None:
        is_one = entry is scene.record.root and not entry.shape
        g = constant(entry.gradient) if is_one else name(scene.upstream, entry.gradient)
        rule = as_text(share_formula(entry, slot, g, spell))
        return textwrap.wrap(rule, _LONGEST_ON_A_LINK // (2 if narrow else 1)), remarks
    derivative = f"∂{spell(entry).text}/∂{spell(operand).text}"
    if entry.operands.count(operand) > 1:  # this link carries only a part of that derivative
        derivative = f"as operand {slot + 1}"
    if scene.is_worksheet:
        return [derivative, f"= {markup.BLANK}"], remarks
    factor, value = as_text(local), number(local.value)
    if local.op == "number" or factor.replace("−", "-") == value:
        return [derivative, f"= {value}"], remarks
    return [derivative, f"= {factor}", f"= {value}"], remarks


def link_width(scene: Scene, link: Link, narrow: bool) -> float:
    return 40 + 6 * max(map(len, link_lines(scene, link, narrow)[0]), default=0)


def link_label(scene: Scene, link: Link, narrow: bool) -> str | None:
    lines, remarks = link_lines(scene, link, narrow)
    is_worked_out = len(lines) > 1 and lines[-1].startswith("=")
    words = [formula(line, 13, GRADIENT, is_worked_out and line is lines[-1]) for line in lines]
    words += [text(remark, 10.5, MUTED) for remark in remarks]
    gap = cell(width=2 if narrow else 7)
    rows = [[gap, cell(line), gap] for line in words]
    return table([*rows, [cell(height=5, colspan=3)]]) if rows else None


def legend(scene: Scene, blocked: bool) -> str:
    """A key to what this picture uses, and the notes on what it leaves out."""
    keys = []
    for kind, (fill, outline) in LOOKS.items():
        if any(role(card) == kind for card in scene.cards):
            look = {"bgcolor": fill, "color": outline, "border": 1, "cellpadding": 3}
            look |= {"style": "rounded"} if kind == "result" else {}
            size = {"width": 66, "height": 22, "fixedsize": "true"}
            keys.append(cell(table([[cell(text(kind, 11), width=62)]], **look, **size), **size))
    lines = []
    if any(card.entry.shape for card in scene.cards):
        scale = [markup.swatch(markup.heat(fraction), 9, 11) for fraction in np.linspace(-1, 1, 7)]
        ends = [cell(text(word, 11, MUTED), cellpadding=3) for word in ("negative", "positive")]
        strip = cell(table([scale], width=63, height=11, fixedsize="true"))
        keys.append(cell(table([[ends[0], strip, ends[1]]])))
    if scene.is_worksheet:
        lines.append(f"Fill in the blanks. grad is ∂{scene.root_name}/∂(this card).")
    elif scene.links and scene.record.root.node.requires_grad:
        lines.append(
            f"grad is ∂{scene.root_name}/∂(this card). It flows back against the arrows; thicker "
            + ("is larger, dashed is blocked." if blocked else "is larger.")
        )
        has_arrays = any(link.source.entry.shape for link in scene.links.values())
        lines.append(
            f"On a link: what goes back, where {scene.upstream} is the gradient at its arrowhead. "
            "⊙ is elementwise."
            if has_arrays
            else "On a link: the local derivative, which multiplies the grad on its way back."
        )
    rows = [[cell(table([[cell(width=1), *keys, cell(width=1)]], cellspacing=5))]]
    rows += [[cell(text(line, 11.5, GRADIENT))] for line in lines]
    notes = [line for note in scene.notes for line in textwrap.wrap(note, 100)]
    rows += [[cell(text(line, 11.5))] for line in notes]
    return table([[cell(height=12)], *rows], cellspacing=1)
