"""A short, distinct name for each value: the user's own if there is one, or a textbook's."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..core.graph import CONSTANT
from .record import Entry, Record
from .scope import Scope

ACTIVATIONS = frozenset({"tanh", "sigmoid", "relu", "gelu", "silu", "softplus", "softmax"})
_LETTERS = {"weight": "W", "bias": "b"}
_LONGEST = 80
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def subscript(number: int | str) -> str:
    return str(number).translate(_SUBSCRIPTS)


def printable(text: str) -> str:
    """`text` on one line, with anything invisible spelt out."""
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_loss(entry: Entry) -> bool:
    return entry.op.endswith(("cross_entropy", "squared_error"))


def is_preactivation(entry: Entry) -> bool:
    """Whether a textbook would call it z, and its gradient δ."""
    if not entry.operands or entry.op in ACTIVATIONS:
        return False
    return entry.op in ("linear", "conv2d") or any(
        use.op in ACTIVATIONS or use.op.endswith("cross_entropy") for use, _ in entry.uses
    )


class Names(dict[Entry, str]):
    """The names of the `shown` entries. `paths` says where a model keeps a renamed parameter."""

    def __init__(self, record: Record, scope: Scope, shown: Sequence[Entry]) -> None:
        self.paths: dict[Entry, str] = {}
        stems = {}
        for entry in shown:
            given = given_name(entry, scope)
            path = scope.paths.get(entry.node)
            if given and given == path:
                last = printable(given.rpartition(".")[2])
                stems[entry] = _LETTERS.get(last, last if last.isidentifier() else "θ")
            elif given:
                self[entry] = printable(given)
            else:
                stems[entry] = "L" if entry is record.root and not entry.shape else _stem(entry)
            if path and path != stems.get(entry, given):
                self.paths[entry] = printable(path)
        for entry in [entry for entry, stem in stems.items() if stem == "z" and entry.uses]:
            # The z of a layer that the user calls y0 is z₀.
            if layer := re.fullmatch(r"\D(\d+)", self.get(entry.uses[0][0], "")):
                self[entry] = stems.pop(entry) + subscript(layer[1])
        repeats = Counter(self.values())
        stems |= {entry: self.pop(entry) for entry in list(self) if repeats[self[entry]] > 1}
        self._number((entry, stems[entry]) for entry in shown if entry in stems)

    def _number(self, stems: Iterable[tuple[Entry, str]]) -> None:
        stems = list(stems)
        taken = set(self.values())
        total, so_far = Counter(stem for _, stem in stems), Counter[str]()
        for entry, stem in stems:
            name = stem if total[stem] == 1 else ""
            while not name or name in taken or (name != stem and f"{stem}{so_far[stem]}" in taken):
                so_far[stem] += 1
                name = stem + subscript(so_far[stem])
            self[entry] = name
            taken.add(name)

    def in_full(self, entry: Entry) -> str:
        """The name to look for in the user's code."""
        return self.paths.get(entry) or self[entry]


def given_name(entry: Entry, scope: Scope) -> str | None:
    node = entry.node
    if node is CONSTANT:
        return scope.array_name(entry.value)
    return node.name or scope.paths.get(node) or scope.variables.get(node)


def without_index(name: str) -> str:
    """`x[49]` as `x[t]`: the name for every turn of a loop."""
    return re.sub(r"\d+\]$", "t]", name)


def _stem(entry: Entry) -> str:
    if entry.operands:
        if entry.op in ACTIVATIONS:
            return "h"
        return "z" if is_preactivation(entry) else "u"
    if entry.is_parameter:
        return "w"
    if np.result_type(entry.value).kind == "b":
        return "mask"
    if any(is_loss(use) and slot == 1 for use, slot in entry.uses):
        return "y"
    return "x" if any(use.op in ("linear", "matmul", "conv2d") for use, _ in entry.uses) else "c"
