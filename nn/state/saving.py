"""Taking a state out, and refusing one that would lack something."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.tensors import value_of

from .building import Built, built_of
from .contents import State
from .fixed import (
    digest,
    in_words,
    is_beyond_saving,
    outside_weights,
    taken_apart,
)
from .homes import orders_around
from .layouts import is_all_named
from .losing import outside_weight, refuse_lost_weights, unsaved_data
from .members import (
    BOOKKEEPING,
    LABELS,
    attribute_of,
    is_generator,
    is_leaf,
    is_module,
    is_searched,
)
from .notes import as_item, bare_notes, identity, noted


class Source(State):
    """A model whose state is to be copied."""

    def copy(self) -> dict[str, NDArray[Any]]:
        """The arrays, with the notes if there is anything to note."""
        refuse_lost_weights(self._all)
        notes = self.notes
        arrays = _copies(self.values)
        if not (notes.layouts or notes.fixed or notes.is_whole or self._has_users_code):
            return dict(noted(arrays, bare_notes(self.model)))
        notes.outside = {name: digest(x) for name, x in self.outside().items()}
        items = {path: ["fixed", x] for path, x in notes.fixed.items()} | notes.layouts
        notes.items, notes.model = list(filter(self._needs_item, items)), identity(self.model)
        changed = [x for x in notes.fixed if notes.source(x) is None and x not in notes.items]
        notes.orders, notes.lost = orders_around(self.model), self._lost(changed)
        return noted(arrays | {path: self._item(path, items[path]) for path in notes.items}, notes)

    def _item(self, path: str, layout: Any) -> NDArray[Any]:
        """A count is a float, for `ema[k] *= 0.9`, if a new model knows that it is a count."""
        words = str((built_of(self.members[path]) or Built()).words)
        is_count = isinstance(layout, int) and (words.isdigit() or words in ("True", "False"))
        return as_item(float(layout) if is_count and abs(layout) < 2**53 else layout)

    def _needs_item(self, path: str) -> bool:
        """Whether it is read, and a new model may not have it. PyTorch expects no other name."""
        member = self.members.get(path)
        if not member or path in self.values or is_all_named(self.notes.layouts.get(path)):
            return False
        module, name = attribute_of(member)
        is_function = name in module._built and callable(member.value)
        if path in self.notes.fixed and not is_function:
            return False
        is_counter = isinstance(member.value, int | float) and member.key in self._code.assigned
        is_empty = type(member.value) in (list, dict, set) and not member.value
        will_change = is_counter or is_empty or self.notes.source(path) is None
        if will_change and name in LABELS:
            return True
        return will_change and (code := self._computing).may_read(name) and self.reads(member, code)

    def _lost(self, paths: Iterable[str]) -> str:
        for member in filter(None, map(self.members.get, paths)):
            parts = [] if is_searched(member.value) else taken_apart(member.value, self._held)
            if any(is_beyond_saving(x) for x, _ in parts):
                return unsaved_data(member)
        return ""

    def refuse_what_is_lost(self) -> None:
        """Raise if a file would lack something that the model needs, and no program can repeat."""
        if lost := self._lost(self.notes.fixed):
            raise TypeError(lost)
        for name, _ in outside_weights(self._all, self._forward):
            raise TypeError(outside_weight(self.model, name))


def taken_from(model: Any) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Its state dict, and the Tensors and arrays that the items are copies of."""
    if values := _plain_values(model):
        return dict(noted(_copies(values), bare_notes(model))), values
    return (source := Source(model)).copy(), source.values


def _copies(values: dict[str, Any]) -> dict[str, NDArray[Any]]:
    return {path: np.array(value_of(x), order="C") for path, x in values.items()}


def _plain_values(
    model: Any, path: str = "", around: tuple[int, ...] = ()
) -> dict[str, Any] | None:
    """`State(model).values`, quickly, for built-in layers as they were built. Otherwise None."""
    if (
        not type(model).__module__.startswith("nn.layers.")
        or model.not_saved
        or id(model) in around
    ):
        return None
    arrays, built = {}, model._built
    for key, x in model._children().items():
        if is_leaf(x) and (x.is_weight or key in built):
            arrays[f"{path}{key}"] = x
        elif is_module(x):
            if (inner := _plain_values(x, f"{path}{key}.", (*around, id(model)))) is None:
                return None
            arrays |= inner
        elif key in BOOKKEEPING or is_generator(x):
            continue
        elif key not in built or built[key].words != in_words(x):
            return None
    return arrays
