"""The numbers under the picture: operands → result, or upstream × local = contribution."""

from collections.abc import Callable, Hashable

from ...core.table import Value
from ...explanations.formulas import Spell, local_derivative, share_formula
from ...explanations.notation import as_text
from ...explanations.numbers import counted
from ...explanations.record import Entry
from ...explanations.terms import name
from ..scene import Scene
from .arrays import Arrays, Json

Row = list[Json]  # boxes of numbers, each with the sign that comes before it
_MOST_OPERANDS = 4


class Rows:
    """The rows of all the views, which have most of them in common. Each is known by its place."""

    def __init__(self, arrays: Arrays) -> None:
        self.all: list[Row] = []
        self._arrays = arrays
        self._places: dict[Hashable, int] = {}
        self._shares: dict[tuple[Entry, int], Value] = {}
        self._sums: dict[tuple[Entry, int, int], Value] = {}  # by last use, and how many uses

    def forward(self, operands: list[Entry], result: Entry, spell: Spell) -> int:
        shown = [*operands[:_MOST_OPERANDS], result]
        names = [spell(x).text for x in shown]

        def row() -> Row:
            boxes = [self._box("", text, x.value) for text, x in zip(names, shown, strict=True)]
            more = len(operands) - _MOST_OPERANDS
            sign = f"and {more:,} more →" if more > 0 else "→"
            return [*boxes[:-1], boxes[-1] | {"sign": sign, "kind": "result"}]

        return self._place((*shown, *names), row)

    def through(self, module: str, entry: Entry, slot: int, spell: Spell) -> int:
        sign, key = f"back through {module} →", (entry, slot, spell(entry.operands[slot]).text)
        return self._place((sign, *key), lambda: [self._contribution(sign, entry, slot, spell)])

    def chain_rule(self, scene: Scene, entry: Entry, slot: int, spell: Spell) -> int:
        g, operand = name(scene.upstream, entry.gradient), entry.operands[slot]
        label = f"upstream {g.text} = {_partial(scene, entry, spell)}"

        def row() -> Row:
            upstream = self._box("", label, g.value, "gradient")
            local = local_derivative(entry, slot, spell)
            if local is None:
                formula = as_text(share_formula(entry, slot, g, spell))
                rule = {"sign": "→", "label": "local rule", "text": formula}
                return [upstream, rule, self._contribution("=", entry, slot, spell)]
            words = "local" if local.op == "number" else f"local {as_text(local)}"
            sign = "summed =" if entry.is_elementwise and operand.shape != entry.shape else "="
            factor = self._box("×", words, local.value)
            return [upstream, factor, self._contribution(sign, entry, slot, spell)]

        near = (operand, *entry.operands[: 2 * _MOST_OPERANDS])
        return self._place((entry, slot, label, *[spell(x).text for x in near]), row)

    def total(self, scene: Scene, operand: Entry, spell: Spell) -> int:
        """For a gradient some of whose contributions have no step."""
        label = f"{_partial(scene, operand, spell)}, from all {len(operand.uses):,} contributions"
        return self._place(
            (operand, label), lambda: [self._box("|", label, operand.gradient, "result")]
        )

    def running_total(self, scene: Scene, added: list[tuple[Entry, int]], spell: Spell) -> int:
        """After the contributions of `added`, which are uses of one value."""
        entry, slot = added[-1]
        operand = entry.operands[slot]
        so_far = f"{len(added):,} of {counted(len(operand.uses), 'contribution')}"
        label = f"{_partial(scene, operand, spell)}, with {so_far}"

        def row() -> Row:
            if len(added) == 1:
                self._sums[entry, slot, 1] = self._share(entry, slot)
                return [self._box("|", label, self._share(entry, slot), "result")]
            before = self._sums[*added[-2], len(added) - 1]
            after = self._sums[entry, slot, len(added)] = before + self._share(entry, slot)
            earlier = self._box("|", "so far", before, "gradient")
            return [earlier, self._box("+ this =", label, after, "result")]

        return self._place((entry, slot, label), row)

    def _share(self, entry: Entry, slot: int) -> Value:
        """The same object each time, so that the page holds it once."""
        operand = entry.operands[slot]
        if (entry, slot) not in self._shares:
            is_all = len(operand.uses) == 1
            self._shares[entry, slot] = operand.gradient if is_all else entry.share(slot)
        return self._shares[entry, slot]

    def _contribution(self, sign: str, entry: Entry, slot: int, spell: Spell) -> Json:
        label = f"contribution to {spell(entry.operands[slot]).text}"
        return self._box(sign, label, self._share(entry, slot), "gradient")

    def _box(self, sign: str, label: str, x: Value, kind: str = "") -> Json:
        return {"sign": sign, "label": label, "array": self._arrays.add(x), "kind": kind}

    def _place(self, key: Hashable, make: Callable[[], Row]) -> int:
        if key not in self._places:
            self._places[key] = len(self.all)
            self.all.append(make())
        return self._places[key]


def _partial(scene: Scene, entry: Entry, spell: Spell) -> str:
    return f"∂{scene.root_name}/∂{spell(entry).text}"
