"""A short, distinct name for each value: the user's own if there is one, or a textbook's."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..core.graph import CONSTANT
from ..tensors import Tensor
from .record import Entry, Record
from .scope import Scope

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
    return entry.role.startswith("loss")


def is_preactivation(entry: Entry) -> bool:
    """Whether a textbook would call it z, and its gradient δ."""
    if not entry.operands or entry.activation:
        return False
    feeds_an_activation = any(use.activation or use.role == "loss of logits" for use in entry.users)
    return entry.role == "layer" or feeds_an_activation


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
        self._number({entry: stems[entry] for entry in shown if entry in stems})

    def _number(self, stems: dict[Entry, str]) -> None:
        taken = set(self.values())
        total, so_far = Counter(stems.values()), Counter[str]()
        for entry, stem in stems.items():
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
    if entry.node is CONSTANT:
        return scope.array_name(entry.value)
    known = next(filter(None, map(scope.name_of, (entry.node, *entry.copies))), None)
    return known or (scope.array_name(entry.value) if entry.is_probe else None)


def describe(tensor: Tensor, scope: Scope) -> str:
    """What to call a tensor that is not in the graph."""
    return printable(scope.name_of(tensor.node) or f"a tensor of shape {tensor.shape}")


def for_every_turn(last: str, first: str) -> str | None:
    """One name for the values of a loop, if theirs differ only in an index.

    >>> for_every_turn("W[49][2]", "W[0][2]")
    'W[t][2]'
    """
    ours, theirs = (re.split(r"(?<=[\[ ])(\d+)(?=\])", name) for name in (last, first))
    if ours[::2] != theirs[::2] or ours == theirs:
        return None
    return "".join(part if part == other else "t" for part, other in zip(ours, theirs, strict=True))


def _stem(entry: Entry) -> str:
    if entry.operands:
        if entry.activation:
            return "h"
        return "z" if is_preactivation(entry) else "u"
    if entry.is_parameter:
        return "w"
    if np.result_type(entry.value).kind == "b":
        return "mask"
    if any(is_loss(use) and slot == 1 for use, slot in entry.uses):
        return "y"
    if entry.is_probe:
        return "x"
    for word, level in (("zeros", 0), ("ones", 1)):
        if entry.shape and np.all(entry.value == level):
            return word
    return "x" if any(use.is_matrix_product for use in entry.users) else "c"
