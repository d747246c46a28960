"""A short, distinct name for each value: the user's own if there is one, or a textbook's."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable
from itertools import chain, count

import numpy as np

from ..core.graph import CONSTANT
from ..tensors import Tensor
from .loops import Column, Loop, find_loops, listing
from .record import Entry, Record
from .scope import LOCALS, Scope
from .spelling import look
from .steps import is_lookup, is_preactivation, worth_a_line
from .terms import counts_up

_LETTERS = {"weight": "W", "bias": "b"}
_LONGEST = 80
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def subscript(number: int | str) -> str:
    return str(number).translate(_SUBSCRIPTS)


def printable(text: str) -> str:
    """`text` on one line, with anything invisible spelt out."""
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def indexed(stem: str, t: int) -> str:
    return stem + f"[{t}]".replace("-", "−")


def is_loss(entry: Entry) -> bool:
    return entry.role.startswith("loss")


class Names(dict[Entry, str]):
    """A name for every entry. It depends on the graph alone, so each view of it has the same.

    A value in a loop has its turn as an index, as in h[3].
    """

    def __init__(self, record: Record, scope: Scope) -> None:
        self.paths: dict[Entry, str] = {}  # where a model keeps a renamed parameter
        self.loops = find_loops(record, scope)
        self.loop_of = {entry: loop for loop in self.loops for entry in loop.places}
        self.inputs: dict[tuple[Entry, int], str] = {}  # a loop's data, by its user and slot
        self._stems: dict[Entry, str] = {}
        self._taken: set[str] = set()
        self._parts: dict[tuple[str, str], str] = {}
        given = {entry: given_name(entry, scope) for entry in record.entries}
        self.steps = worth_a_line(record, self.loops, {x for x, name in given.items() if name})

        # Of the values that share a name and differ by an index, the first speaks for all.
        series, stems = self._series(scope, given)
        hidden = {entry for members in series.values() for entry in members} - series.keys()
        entries = [x for x in dict.fromkeys([*record.entries, *series]) if x not in hidden]
        entries = [x for x in entries if x not in self]
        for entry in entries:
            name, path = given.get(entry), scope.paths.get(entry.node)
            if name and name == path:
                stems[entry] = _parameter_stem(entry, printable(name.rpartition(".")[2]))
            elif name:
                self[entry] = printable(name)
            elif entry not in stems:
                stems[entry] = "L" if entry is record.root and not entry.shape else _stem(entry)
            if path and path != stems.get(entry, name):
                self.paths[entry] = printable(path)
        stems = {entry: stem for entry, stem in stems.items() if entry not in self}
        self._name_after_activations(stems)
        self._settle(entries, stems, series)
        for first, members in series.items():
            stem = self[first]
            self.update({entry: indexed(stem, t) for entry, t in members.items()})
            self._stems |= dict.fromkeys(members, stem)
        for loop in self.loops:
            for column, slot, operands in loop.inputs():
                for entry, operand in zip(column, operands, strict=True):
                    self.inputs.setdefault((entry, slot), self.get(operand, ""))
        self._of_a_kind: dict[Hashable, dict[str, None]] = defaultdict(dict)
        for entry in record.results:
            if entry.row and entry.row.blackboard:
                self._of_a_kind[_kind(entry)][self.stem(entry)] = None

    def _series(
        self, scope: Scope, given: dict[Entry, str | None]
    ) -> tuple[dict[Entry, dict[Entry, int]], dict[Entry, str]]:
        """The t of each value in each series, and stems. `given` gets each series' own name."""
        series, stems, starts = {}, {}, set()
        for loop in self.loops:
            for column in loop.columns:
                series[column[0]] = dict(zip(column, loop.times, strict=True))
                given[column[0]] = _column_name(column, loop, scope)
                gate = "g" if column[-1].op == "sigmoid" else "a"  # h is kept for the state
                stems[column[0]] = gate if column[-1].activation else _stem(column[-1])
            for state in loop.carried():
                is_hidden = state[-1].activation or any(map(_feeds_a_layer, state[-2].users))
                stems[state[0]] = "h" if is_hidden else "c" if state[0].shape else "s"
            for user, slot, state, turn in loop.starts():
                start = user.operands[slot]
                is_filled = start.is_number or _stem(start) in ("zeros", "ones")
                is_free = not is_filled and start not in self.loop_of and start not in starts
                if is_free and given[start] in (None, given[state[0]]):
                    series[state[0]][start] = loop.time(turn)
                    starts.add(start)
            for column, slot, operands in loop.inputs():
                if found := scope.sequence_name([x.value for x in operands]):
                    for entry, operand, i in zip(column, operands, found[1], strict=True):
                        self.inputs[entry, slot] = printable(f"{found[0]}{i}]")
                        if operand not in self.loop_of:
                            self[operand] = self.inputs[entry, slot]
                    continue
                is_free = not any(x in starts or x in self or x in self.loop_of for x in operands)
                if is_free and len(set(operands)) == len(operands):
                    times = loop.times[-len(operands) :]
                    series[operands[0]] = dict(zip(operands, times, strict=True))
                    given[operands[0]] = _column_name(operands, loop, scope)
                    starts.update(operands)
        return series, stems

    def _name_after_activations(self, stems: dict[Entry, str]) -> None:
        """The z of a layer that the user calls y0 is z₀, and that of a gate f is z_f."""
        for entry in [entry for entry, stem in stems.items() if stem == "z" and entry.uses]:
            use = entry.uses[0][0]
            name = self.get(use, "")
            if layer := re.fullmatch(r"\D(\d+)", name):
                self[entry] = stems.pop(entry) + subscript(layer[1])
            elif entry in self.loop_of and use.activation and len(name) == 1 and name != "h":
                self[entry] = f"{stems.pop(entry)}_{name}"

    def _settle(
        self, entries: list[Entry], stems: dict[Entry, str], series: Container[Entry]
    ) -> None:
        """Number what shares a name: first the lines of a derivation, then the steps between."""
        owners = defaultdict(list)
        for entry in entries:
            if entry in self:
                owners[self[entry]].append(entry)
        for rivals in (rivals for rivals in owners.values() if len(rivals) > 1):
            loops = [entry for entry in rivals if entry in series]
            stems |= {entry: self.pop(entry) for entry in rivals if [entry] != loops}
        taken = self._taken = set(map(look, self.values()))
        unnamed = [entry for entry in entries if entry in stems]
        lines = [x for x in unnamed if x in self.steps or not x.operands]
        total, so_far = Counter(stems.values()), Counter[str]()
        for entry in dict.fromkeys(lines + unnamed):
            stem = stems[entry]
            name = stem if total[stem] == 1 else ""
            while not name or look(name) in taken:
                so_far[stem] += 1
                name = stem + subscript(so_far[stem])
            self[entry] = name
            taken.add(look(name))

    def stem(self, entry: Entry) -> str:
        """Its name, without the index of its turn."""
        return self._stems.get(entry) or self[entry]

    def column(self, entry: Entry) -> Column:
        """What its step made in each turn of its loop. Outside a loop, that is itself."""
        loop = self.loop_of.get(entry)
        return loop.places[entry][0] if loop else [entry]

    def is_free(self, name: str) -> bool:
        return look(name) not in self._taken

    def of_part(self, entry: Entry, letter: str) -> str:
        """The name of something inside an operation: μ₂ for the mean behind x̂₂."""
        stem = self.stem(entry)
        if (stem, letter) not in self._parts:
            alike = list(self._of_a_kind[_kind(entry)])
            name = letter + (subscript(alike.index(stem) + 1) if alike[1:] else "")
            numbered = (letter + subscript(n) for n in count(2))
            name = self._parts[stem, letter] = next(filter(self.is_free, chain([name], numbered)))
            self._taken.add(look(name))
        return self._parts[stem, letter] + self[entry][len(stem) :]

    def in_full(self, entry: Entry) -> str:
        """The name to look for in the user's code."""
        return self.paths.get(entry) or self[entry]


def _feeds_a_layer(use: Entry) -> bool:
    return use.is_matrix_product or use.op == "concatenate"


def _kind(entry: Entry) -> Hashable:
    return entry.role if entry.role == "normalisation" else entry.row


def _column_name(column: Column, loop: Loop, scope: Scope) -> str | None:
    """A variable holds the last turn's value. A list will do if it counts as the loop does."""
    last = given_name(column[-1], scope)
    if last and last != "t" and not last.endswith("]"):
        return last
    listed = listing(column, scope)
    if listed and listed[1] == loop.times:
        return listed[0][:-1]
    return LOCALS.get(column[-1].node)


def _parameter_stem(entry: Entry, attribute: str) -> str:
    """W for a weight, W_hh for weight_hh_l0, γ for a normalisation's, and E for an embedding."""
    use, slot = entry.uses[0] if entry.uses else (entry, 0)
    if attribute in _LETTERS and use.role in ("product", "normalisation") and slot:
        return "γ" if attribute == "weight" else "β"
    if attribute == "weight" and is_lookup(use):
        return "E"
    words = attribute.split("_")
    for word in _LETTERS.keys() & words[:1] or _LETTERS.keys() & words[-1:]:
        return "_".join([_LETTERS[word], *[other for other in words if other != word][:1]])
    return attribute if attribute.isidentifier() else "θ"


def given_name(entry: Entry, scope: Scope) -> str | None:
    if entry.node is CONSTANT:
        return scope.array_name(entry.value) if entry.shape else None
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
            return "A" if entry.op == "softmax" and len(entry.shape) > 2 else "h"
        if entry.role == "normalisation" and len(entry.operands) == 1:  # with no scale or shift
            return "x̂"
        return "z" if is_preactivation(entry) else "u"
    if entry.is_parameter:
        return "w"
    if np.result_type(entry.value).kind == "b":
        return "mask"
    if any(is_loss(use) and slot == 1 for use, slot in entry.uses):
        return "y"
    if entry.is_probe:
        return "x"
    if counts_up(entry.value):
        return f"arange({len(entry.value)})"
    for word, level in (("zeros", 0), ("ones", 1)):
        if entry.shape and np.all(entry.value == level):
            return word
    return "x" if any(use.is_matrix_product for use in entry.users) else "c"
