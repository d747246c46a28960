"""Examples that leak into each other, through an operation along the wrong axis.

Each element of the first layer's result is marked with the number of its example, and the marks are
carried forward to the prediction. Mixing that is usually meant, such as BatchNorm's or attention's,
and any operation that is not understood, ends the search with no finding.
"""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ...core.table import Family, Value
from ..findings import Case, Finding
from ..objective import LossTerm, is_square, unmoved
from ..record import Entry, earlier
from ..walks import dense, share_to
from .layers import weight_of

_SHARED = -1  # the mark of an element that belongs to no one example, such as a weight's
_ROUTES = ("reshape", "transpose", "getitem", "broadcast_to", "concatenate")
_ALONG = "Give it the axis of the features or classes, usually axis=-1"
_REMEDIES = {
    "reshape": "To exchange axes use transpose or swapaxes, since reshape only refills them in "
    "order. To flatten each example, keep the examples in the first axis: x.reshape(len(x), -1).",
    "getitem": "Index the other axis, and keep all the examples: x[:, -1], not x[-1].",
    "broadcast": "Keep the reduced axis with keepdims=True, so that each example meets its own.",
}


class _Stop(Exception):
    """The search is over. Its arguments, if any, are the operation to blame and why."""


def leaking_examples(case: Case) -> Iterator[Finding]:
    for term in case.terms[:1]:
        before = set(earlier(term.prediction))
        path = [entry for entry in case.record.results if entry in before]
        if not (firsts := list(filter(_is_first_layer, path))) or not term.shape:
            return
        shape = max((entry.shape for entry in firsts), key=np.prod)
        sources = [entry for entry in firsts if entry.shape == shape]
        rows = term.shape[:2]
        # Sequences may have their steps first. It is a leak only if no axis keeps examples apart.
        axes = [a for a in range(1 if len(shape) > 3 else len(shape) - 1) if shape[a] > 1]
        axes = [a for a in axes if rows[0] % shape[a] == 0 or shape[a] in rows]
        tries = [_Marks(path, sources, axis) for axis in axes]
        stops = {marks: marks.stop(term) for marks in tries}
        # The likeliest has a row of the prediction for each example, and keeps them apart longest.
        tries = [marks for marks in tries if rows[0] % marks.examples == 0]
        tries.sort(key=lambda marks: (marks.examples != rows[0], -len(marks.marks)))
        if tries and None not in stops.values() and (stop := stops[tries[0]]):
            entry, how = stop
            keep = ", with keepdims=True." if entry.family is Family.REDUCTION else "."
            yield Finding(
                "leak",
                f"Examples leak into each other at {case.formula(entry)}",
                f"It {_what_it_does(entry, how)}, so the prediction for one example depends on "
                "the others in its batch.",
                _REMEDIES.get(how, _ALONG + keep),
                entry.node.line,
            )


def _what_it_does(entry: Entry, how: str) -> str:
    if how == "axis":
        return f"works across the examples of shape {entry.operands[0].shape}"
    if how == "broadcast":
        return f"pairs shapes {entry.operands[0].shape} and {entry.operands[1].shape} crosswise"
    verb = "picks among" if how == "getitem" else "cuts across"
    return f"{verb} the examples, from shape {entry.operands[0].shape} to {entry.shape}"


def _is_first_layer(entry: Entry) -> bool:
    """A product of data with weights, or rows looked up in a table."""
    if entry.op == "getitem":
        table = entry.operands[0]
        return table.is_parameter and len(table.shape) == 2 and len(entry.operands) == 2
    return bool(weight_of(entry)) and not entry.operands[0].node.requires_grad


def _varies(marks: Value, axis: int | tuple[int, ...]) -> bool:
    highest = marks.max(axis, keepdims=True)
    return bool(np.any((marks != highest) & (marks != _SHARED)))


class _Marks:
    """Whose each element is, if the examples lie along `axis` of the `sources`."""

    def __init__(self, path: list[Entry], sources: list[Entry], axis: int) -> None:
        shape = sources[0].shape
        self.path, self.examples = path, shape[axis]
        numbers = np.indices(shape, np.int32, sparse=True)[axis]
        self.marks = dict.fromkeys(sources, np.broadcast_to(numbers, shape))
        # A reshape or an index does no harm until something is computed from its result.
        self.suspects: dict[Entry, Entry] = {}

    def stop(self, term: LossTerm) -> tuple[Any, ...] | None:
        """The arguments of the `_Stop`, or None if the examples stay apart to the end."""
        try:
            for entry in self.path:
                if entry not in self.marks and any(x in self.marks for x in entry.operands):
                    self._mark(entry)
            if (marks := self.marks.get(term.prediction)) is not None:
                is_mixed = _varies(marks, tuple(range(1, marks.ndim)))
                if is_mixed or len(np.unique(marks)) < self.examples:
                    self._blame_suspect(term.prediction)
        except _Stop as stop:
            return stop.args
        return None

    def _mark(self, entry: Entry) -> None:
        if not np.size(entry.value) or entry.is_opaque:
            raise _Stop
        if (marks := self._carried(entry)) is None:
            return
        self.marks[entry] = marks = np.broadcast_to(marks, entry.shape)
        inherited = next((self.suspects[x] for x in entry.operands if x in self.suspects), None)
        if entry.op in _ROUTES:
            axes = sum(_varies(marks, axis) for axis in range(marks.ndim))
            is_orderly = axes == 1 and marks.max() - marks.min() >= self.examples - 1
            inherited = None if is_orderly else inherited or entry
        if inherited:
            self.suspects[entry] = inherited

    def _carried(self, entry: Entry) -> Value:
        """The marks of a result, from those of its operands. None if it is no one example's."""
        first, family = self.marks.get(entry.operands[0]), entry.family
        if entry.op in _ROUTES:
            n = len(entry.operands) if entry.op == "concatenate" else 1
            moved = [self.marks.get(x, np.full(x.shape, _SHARED)) for x in entry.operands[:n]]
            return entry.computed_from(*moved, *[x.value for x in entry.operands[n:]])
        if family is Family.ELEMENTWISE:
            return self._combined(entry, [self.marks[x] for x in entry.operands if x in self.marks])
        if first is None:
            raise _Stop
        if family in (Family.REDUCTION, Family.ALONG_AXIS):
            return self._along_axis(entry, first)
        if (entry.is_matrix_product and len(entry.operands[1].shape) == 2) or entry.op == "matmul":
            return self._product(entry, first)
        return first if entry.role == "normalisation" else self._probed(entry, first)

    def _probed(self, entry: Entry, marks: Value) -> Value:
        """A convolution, a pooling or a recurrence: its rule shows what one slice depends on."""
        axes = [axis for axis in range(marks.ndim) if _varies(marks, axis)]
        if len(axes) == 1 and entry.op != "custom":
            line = np.moveaxis(marks, axes[0], 0).reshape(marks.shape[axes[0]], -1).max(1)
            for axis in np.flatnonzero(np.equal(entry.shape, len(line))):
                g = np.zeros_like(entry.value)
                np.moveaxis(g, axis, 0)[len(line) // 2] = 1
                share = dense(share_to(entry.node, 0, g))
                if set(np.nonzero(share)[axes[0]]) == {len(line) // 2}:
                    return line.reshape(-1, *[1] * (len(entry.shape) - axis - 1))
        self._blame_suspect(entry)

    def _combined(self, entry: Entry, operands: list[Value]) -> Value:
        stacked = np.stack(np.broadcast_arrays(*operands))
        if len(operands) > 1 and _varies(stacked, 0):
            flat = min(entry.operands, key=lambda x: len(x.shape))
            if flat.family is Family.REDUCTION and len(flat.shape) < len(entry.shape):
                raise _Stop(entry, "broadcast")
            raise _Stop
        return stacked.max(0)

    def _along_axis(self, entry: Entry, marks: Value) -> Value:
        axis, is_reduction = entry.settings["axis"], entry.family is Family.REDUCTION
        if not _varies(marks, axis):
            return marks.max(axis).reshape(entry.shape) if is_reduction else marks
        if entry.operands[0] in self.suspects:
            self._blame_suspect(entry)
        if entry.role == "normalisation":
            return marks
        if is_reduction and (_is_batch_statistic(entry) or _only_shifts_an_exponent(entry)):
            return None
        raise _Stop(entry, "axis")

    def _product(self, entry: Entry, left: Value) -> Value:
        right = self.marks.get(entry.operands[1])
        if _varies(left, -1) or (right is not None and right.ndim < 2):
            self._blame_suspect(entry)
        rows = left.max(-1, keepdims=len(entry.operands[1].shape) > 1)
        if right is None:
            return rows
        if _varies(right, (-2, -1)):
            self._blame_suspect(entry)
        return self._combined(entry, [rows, right.max((-2, -1), keepdims=True)])

    def _blame_suspect(self, entry: Entry) -> NoReturn:
        for x in (entry, *entry.operands):
            if (suspect := self.suspects.get(x)) and suspect.op in _REMEDIES:
                raise _Stop(suspect, suspect.op)
        raise _Stop


def _is_batch_statistic(entry: Entry) -> bool:
    """A variance, or a mean beside one: BatchNorm, written by hand."""
    x = entry.operands[0]
    if entry.op in ("var", "std") or is_square(x):
        return True
    near = [use for centred in x.users for use in centred.users if centred.op == "subtract"]
    return any(use.op in ("var", "std") or is_square(use) for use in (*x.users, *near))


def _only_shifts_an_exponent(entry: Entry) -> bool:
    return entry.op == "max" and all(use.op == "subtract" for use in entry.users)


def picked_columns(case: Case) -> Iterator[Finding]:
    """`p[:, y]` for `p[np.arange(n), y]`."""
    for entry in case.record.results:
        if entry.op != "getitem" or len(entry.operands) != 2 or len(entry.shape) != 2:
            continue
        (table, labels), n = entry.operands, entry.shape[0]
        is_all_pairs = n > 1 and labels.shape == (n,) and table.shape[0] == entry.shape[1] == n
        scores = unmoved(table)
        made_by = (scores.argument if scores.op == "log" else scores).op
        is_scores = made_by in ("softmax", "log_softmax", "divide")
        if is_all_pairs and is_scores and entry.settings["index"][0] == slice(None):
            yield Finding(
                "leak",
                f"Every example is scored against every label: {case.formula(entry)}",
                f"An index [:, labels] picks whole columns, and gives shape {entry.shape}.",
                "Pick one element of each row: p[np.arange(len(labels)), labels].",
                entry.node.line,
            )
            return
