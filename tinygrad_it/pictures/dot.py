"""A scene in Graphviz's DOT language."""

import math
from collections.abc import Callable

import numpy as np
from graphviz import Digraph

from . import labels
from .cards import Card, Group
from .markup import FAULT, FAULT_TINT, FONT, GRADIENT, INK, LINE, MUTED, text
from .scene import Link, Scene

_WIDEST = 1300  # points; the estimate runs a little high, so this is about 1,600 pixels
_TALLEST = 690  # without the legend
_MOST_CURVED = 100


def to_dot(
    scene: Scene,
    direction: str | None,
    widest: float = _WIDEST,
    card_label: Callable[[Scene, Card, bool], str] = labels.card_label,
) -> str:
    graph = Digraph()
    # Across, a picture that is too wide gets narrow cards and links, with the grad under the value.
    across = direction == "right" or (not direction and _width_across(scene, True) <= widest)
    narrow = across and _width_across(scene, False) > widest
    graph.attr(rankdir="LR" if across else "TB", fontname=FONT, pad="0.15", tooltip=" ")
    graph.attr(nodesep="0.32", ranksep="0.02" if narrow else "0.24", newrank="true")
    if len(scene.links) > _MOST_CURVED:  # dot needs minutes to polish a tangle
        graph.attr(splines="line", nslimit="2", nslimit1="2", mclimit="0.2")
    graph.attr("node", shape="box", fontname=FONT, margin="0.08,0.04", width="0.6", height="0.3")
    graph.attr("edge", fontname=FONT, color=LINE, arrowsize="0.7")
    _add_cards(graph, scene, {card: card_label(scene, card, narrow) for card in scene.cards}, 0)

    for link, width in link_widths(scene, list(scene.links.values())).items():
        # One that loops back is laid out as a forward link, so that it does not turn the loop over.
        ends = [f"card{place}" for place in sorted([link.source.place, link.target.place])]
        look = _look(scene, link, width, across, narrow)
        graph.edge(*ends, id=f"link{link.place}", tooltip=" ", **look)
    if not across:
        _put_loops_below_their_start(graph, scene)
    cuts = _add_cuts(graph, scene)
    is_blocked = cuts or any(link.size == 0 for link in scene.links.values())
    graph.attr(label=f"<{labels.legend(scene, is_blocked)}>", labelloc="b")
    return graph.source


def fits_a_slide(scene: Scene) -> bool:
    """Whether, by an estimate, its smallest text would have 14 pixels at 1920 x 1080."""
    if any(card.is_gap for card in scene.cards) or _width_across(scene, True) > _WIDEST:
        return False
    narrow = _width_across(scene, False) > _WIDEST
    from_the_end = dict.fromkeys(scene.cards, 0)
    links = sorted(scene.links.values(), key=lambda link: -link.target.place)
    for link in (link for link in links if not link.loops_back):
        from_the_end[link.source] = max(from_the_end[link.source], from_the_end[link.target] + 1)
    heights = [0.0] * len(scene.cards)
    for card, rank in from_the_end.items():
        heights[rank] += labels.card_height(scene, card, narrow) + 23
    for link in links:
        first, last = sorted([from_the_end[link.source], from_the_end[link.target]])
        for rank in range(first + 1, last):
            heights[rank] += 70  # it passes through, with its label
    boxes = {box for card in scene.cards for box in card.boxes}
    return max(heights) + 60 * len(boxes) + 20 * len(scene.notes) <= _TALLEST


def _width_across(scene: Scene, narrow: bool) -> float:
    """A small graph reads best from left to right, and a long one from top to bottom."""
    reach: dict[Card, float] = {}
    for card in scene.cards:
        links = [link for link in scene.arriving[card] if not link.loops_back]
        before = [reach[link.source] + labels.link_width(scene, link, narrow) for link in links]
        reach[card] = labels.card_width(scene, card, narrow) + max(before, default=0)
    return max(reach.values())


def _add_cards(graph: Digraph, scene: Scene, cards: dict[Card, str], level: int) -> None:
    boxes: dict[Group, list[Card]] = {}
    for card in cards:
        if len(card.boxes) > level:
            boxes.setdefault(card.boxes[level], []).append(card)
        else:
            add_card(graph, scene, card, cards[card])
    for box, inside in boxes.items():
        with graph.subgraph(name=f"cluster{inside[0].place}_{level}") as cluster:
            words = scene.module_title(box.module) if box.module else f"×{box.count:,}"
            title = text(words, 20, INK, True) if box.is_loop else text(words, 13, MUTED)
            cluster.attr(label=f"<{title}>", labeljust="l", labelloc="t", margin="14")
            cluster.attr(**box_look(box))
            _add_cards(cluster, scene, {card: cards[card] for card in inside}, level + 1)


def box_look(box: Group) -> dict[str, str]:
    fill, line = ("#fffaef", "#d9b96a") if box.is_loop else ("#f5f8fc", "#c2cddd")
    return {"style": "rounded,filled", "fillcolor": fill, "color": line, "tooltip": " "}


def add_card(graph: Digraph, scene: Scene, card: Card, label: str, **place: str) -> None:
    role = labels.role(card)
    fill, outline = labels.LOOKS[role]
    look = {"style": "filled,rounded" if role == "result" else "filled", "penwidth": "1.2"}
    if card.is_gap:
        look["style"] = "filled,rounded,dotted"
    elif card.module:
        look["peripheries"] = "2"
    if labels.fault_shown(scene, card):
        fill, outline, look["penwidth"] = FAULT_TINT, FAULT, "3"
    name, look = f"card{card.place}", look | place
    graph.node(name, f"<{label}>", id=name, fillcolor=fill, color=outline, tooltip=role, **look)


def link_widths(scene: Scene, links: list[Link]) -> dict[Link, float]:
    sizes = {link: None if scene.is_worksheet else link.size for link in links}
    logs = {link: math.log10(size) for link, size in sizes.items() if size and math.isfinite(size)}
    top = max(logs.values(), default=0)
    span = max(top - min(logs.values(), default=0), 1.5)
    return {link: 4.2 - 3.4 * (top - logs[link]) / span if link in logs else 1.3 for link in sizes}


def link_look(scene: Scene, link: Link, width: float) -> dict[str, str]:
    size = link.size
    look = {"penwidth": f"{width:.2f}", "arrowsize": f"{np.interp(width, (1, 4), (0.8, 0.55)):.2f}"}
    if size is not None:
        is_blocked = size == 0 and not scene.is_worksheet
        look |= {"color": GRADIENT, "style": "dashed" if is_blocked else "solid"}
    faults = [] if scene.is_worksheet else scene.faults
    if any(fault.entry is link.entry and fault.slot == link.slot for fault in faults):
        look |= {"color": FAULT, "penwidth": "3"}
    return look


def _look(scene: Scene, link: Link, width: float, across: bool, narrow: bool) -> dict[str, str]:
    size, look = link.size, link_look(scene, link, width)
    if size is not None:
        look["weight"] = "4" if link.source.entry.operands else "1"
    label = labels.link_label(scene, link, narrow)
    # Two nudges, or the leaves of a card that follows a box would go far off, beside that box.
    siblings = scene.arriving[link.target]
    has_leaves = any(other.source.is_leaf for other in siblings)
    if not across and has_leaves and _leaves_a_box(link):
        look["minlen"] = "2"
    elif across and size is None and not link.source.boxes and any(map(_leaves_a_box, siblings)):
        look["minlen"] = "1" if label else "0"
    if label:
        look["label"] = f"<{label}>"
    return look | {"dir": "back", "weight": "0"} if link.loops_back else look


def _leaves_a_box(link: Link) -> bool:
    return not link.loops_back and any(box not in link.target.boxes for box in link.source.boxes)


def _put_loops_below_their_start(graph: Digraph, scene: Scene) -> None:
    """Or dot sets what comes before a loop beside it, and the picture is twice as wide."""
    fed = {link.target for link in scene.links.values() if not link.loops_back}
    orders = {
        (link.source.place, card.place)
        for link in scene.links.values()
        if link.source.entry.operands and link.source.boxes and not link.loops_back
        for box in link.target.loops
        if box not in link.source.boxes
        for card in scene.cards
        if box in card.boxes and card not in fed and card.place > link.source.place
    }
    for above, below in sorted(orders):
        graph.edge(f"card{above}", f"card{below}", style="invis")


def _add_cuts(graph: Digraph, scene: Scene) -> bool:
    """Join what was detached to where it came from, if that is in the picture."""
    found = False
    for card in scene.cards:
        if cut := card.entry.node.cut:
            origin = cut[1]()
            entry = scene.record.by_node.get(origin) if origin else None
            if source := entry and scene.card_of.get(entry):
                ends = f"card{source.place}", f"card{card.place}"
                label = f"<{text(f' {cut[0]} ', 12, GRADIENT)}>"
                graph.edge(*ends, label, style="dashed", color=GRADIENT, tooltip=" ")
                found = True
    return found
