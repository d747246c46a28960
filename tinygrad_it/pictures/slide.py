"""A scene of compact cards, as DOT text in which everything has its place already."""

import re
from collections import Counter

from graphviz import Digraph

from ..explanations.names import printable
from . import dot, markup
from .cards import Card, Group
from .faces import LARGE, SMALL, Faces
from .layout import BOX_TITLE, Layout, Pair
from .markup import FONT, GRADIENT, INK, LINE, MUTED, cell, table, text, text_width
from .routes import ARROW, outlines, route
from .scene import Link, Scene

_WIRINGS = {
    "parallel": "side by side",
    "stacked": "one after another, each with its own weights",
    "recurrent": "turns, each feeding the next",
}
_LEGEND_WIDTH = 1100


class Slide:
    def __init__(self, faces: Faces, heat_maps: bool) -> None:
        self.scene, self.faces, self.heat_maps = faces.scene, faces, heat_maps
        self._links: dict[Pair, list[Link]] = {}
        for link in self.scene.links.values():
            loop = self.scene.loop_of(link)
            # Copies that follow one another are no recurrence, so no arrow leads back.
            if link.source in faces.parameters and not (loop and loop.wiring == "stacked"):
                self._links.setdefault((link.source, link.target), []).append(link)
        self._sizes = {card: faces.size(card, heat_maps) for card in faces.cards}
        self._legend = self._legend_lines()
        width = max((text_width(line, SMALL) for line, _ in self._legend), default=0)
        boxes = _boxes(self.scene, faces.cards)
        self.layout = Layout(self._sizes, boxes, [*self._links], (width, 19 * len(self._legend)))

    def _legend_lines(self) -> list[tuple[str, str]]:
        scene, cards = self.scene, self.faces.cards
        gradients, notes = [], list(scene.notes)
        if scene.record.root.node.requires_grad:
            gradients.append(f"grad is ∂{scene.root_name}/∂(this card).")
            gradients += ["Fill in the blanks."] * scene.is_worksheet
            has_arrays = any(x.entry.shape or self.faces.parameters[x] for x in cards)
            if has_arrays and not scene.is_worksheet:
                gradients.append(
                    "Bars show the largest |grad|, on a log scale from "
                    f"1e{self.faces.lowest} to 1e{self.faces.highest}."
                )
            if not scene.is_worksheet:
                gradients.append("Thicker links carry more.")
        if any(self.faces.parameters.values()):
            gradients.append("Green rows are parameters.")
        if self.heat_maps and any(card.entry.shape for card in cards):
            notes.append("The pictures are of values: blue is negative, and orange positive.")
        notes.insert(0, 'detail="full" shows more.')
        lines: list[tuple[str, str]] = []
        for sentences, colour in ((gradients, GRADIENT), (notes, MUTED)):
            for piece in (x for s in sentences for x in markup.wrapped(s, SMALL, _LEGEND_WIDTH)):
                joined = f"{lines[-1][0]} {piece}" if lines and lines[-1][1] == colour else ""
                if joined and text_width(joined, SMALL) <= _LEGEND_WIDTH:
                    lines[-1] = joined, colour
                else:
                    lines.append((piece, colour))
        return lines

    def source(self) -> str:
        layout, graph = self.layout, Digraph()
        layout.place()
        graph.attr(layout="nop2", fontname=FONT, pad="0.15", tooltip=" ", notranslate="true")
        graph.attr("node", shape="box", fontname=FONT, margin="0", fixedsize="true")
        graph.attr("edge", fontname=FONT, color=LINE)
        points = self._add_boxes(graph)
        for card, slot in layout.slots.items():
            column = slot.column
            middle = complex(column.x + column.width / 2, slot.y)
            points += [middle + sign * complex(column.width, slot.height) / 2 for sign in (-1, 1)]
            label = self.faces.label(card, self.heat_maps, column.width)
            size = {"width": f"{column.width / 72:.3f}", "height": f"{slot.height / 72:.3f}"}
            dot.add_card(graph, self.scene, card, label, pos=_point(middle), **size)
        points += self._add_links(graph)

        xs, bottom = [z.real for z in points], max(z.imag for z in points) + 14
        middle, height = (min(xs) + max(xs)) / 2, 19 * len(self._legend)
        half = max(max(xs) - middle, *[text_width(line, SMALL) / 2 for line, _ in self._legend])
        legend = ([cell(text(line, SMALL, colour), height=19)] for line, colour in self._legend)
        graph.attr(label=f"<{table(legend)}>", lp=_point(complex(middle, bottom + height / 2)))
        upper = complex(middle - half, min(z.imag for z in points))
        graph.attr(bb=_rectangle(upper, complex(middle + half, bottom + height)))
        return graph.source

    def _add_boxes(self, graph: Digraph) -> list[complex]:
        corners, begun = [], set()
        for i, (box, upper, lower) in enumerate(outlines(self.layout)):
            words = self._title(box, box in begun, (lower - upper).real - 16)
            begun.add(box)
            size = LARGE if box.is_loop else SMALL
            title = text(words, size, INK if box.is_loop else MUTED)
            at = upper + complex(10 + text_width(words, size) / 2, BOX_TITLE / 2)
            with graph.subgraph(name=f"cluster{i}") as cluster:
                cluster.attr(label=f"<{title}>", lp=_point(at), bb=_rectangle(upper, lower))
                cluster.attr(**dot.box_look(box))
            corners += [upper, lower]
        return corners

    def _title(self, box: Group, is_continued: bool, width: float) -> str:
        if box.module:
            short = whole = self.scene.module_title(box.module)
        else:
            kind = _only_module(box)
            short = f"{printable(kind.module.kind)} " if kind and kind.module else ""
            short += f"×{box.count:,}"
            whole = f"{short} {_WIRINGS[box.wiring or 'parallel']}"
        choices = [whole, re.sub(",\\s.*", "", whole), short]
        if is_continued:
            choices = [f"{short}, continued", f"… {short}"]
        size = LARGE if box.is_loop else SMALL
        fitting = (words for words in choices if text_width(words, size) <= width)
        return next(fitting, markup.clipped(choices[-1], size, width))

    def _add_links(self, graph: Digraph) -> list[complex]:
        points = []
        largest = {
            pair: max(links, key=lambda x: x.size or 0) for pair, links in self._links.items()
        }
        widths = dot.link_widths(self.scene, list(largest.values()))
        for pair, link in largest.items():
            curve = route(self.layout, pair)
            look = dot.link_look(self.scene, link, widths[link])
            look["pos"] = f"e,{_point(curve[-1] + ARROW)} " + " ".join(map(_point, curve))
            if self.scene.loop_of(link):
                lane = self.layout.paths[pair][-1]
                at = complex(lane.column.x + lane.column.width / 2, lane.y - 11)
                look |= {"label": f"<{text('to the next turn', SMALL, MUTED)}>", "lp": _point(at)}
            ends = (f"card{card.place}" for card in pair)
            graph.edge(*ends, id=f"link{link.place}", tooltip=" ", **look)
            points += curve
        return points


def _only_module(loop: Group) -> Group | None:
    (first, *others) = loop.body
    return first if isinstance(first, Group) and first.module and not others else None


def _boxes(scene: Scene, cards: list[Card]) -> dict[Card, list[Group]]:
    """The boxes that say something, for the cards in an order that keeps each box together."""
    results = [card for card in cards if card.entry.operands]
    inside = Counter(box for card in results for box in card.boxes)
    outermost = {card.boxes[0] for card in results if card.boxes}
    idle = {box for box in inside if box.module and (inside[box] == 1 or outermost == {box})}
    idle |= {inner for box in inside if box.is_loop and (inner := _only_module(box))}
    boxes = {card: [box for box in card.boxes if box not in idle] for card in cards}
    order = list(results)
    for leaf in (card for card in cards if card.is_leaf):
        user = min(scene.users[leaf], key=order.index, default=None)
        first = order.index(user) if user else 0
        if user and boxes[leaf] != boxes[user]:
            entered = boxes[user][len(boxes[leaf])]
            first = next(i for i, card in enumerate(order) if entered in boxes[card])
        order.insert(first, leaf)
    return {card: boxes[card] for card in order}


def _point(z: complex) -> str:
    return f"{z.real:.1f},{-z.imag:.1f}"


def _rectangle(upper: complex, lower: complex) -> str:
    return f"{_point(complex(upper.real, lower.imag))},{_point(complex(lower.real, upper.imag))}"
