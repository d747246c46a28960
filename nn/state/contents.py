"""A model's state, taken out. `loading.py` puts it back.

Parameters and constant Tensors are always there, so their names are enough. All other data, from a
number to a dict of arrays, may be missing from a new model, or have another shape. So it gets a
layout, and a note if it is still as `__init__` made it.
"""

from collections import Counter
from collections.abc import Iterator, MutableMapping, MutableSequence
from enum import Enum
from functools import cached_property, partial
from random import Random
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, live_data, value_of

from .building import Built, checksum, fingerprint, sizes
from .fixed import attached, digest, in_words, outside, outside_weights
from .layouts import arrays_in, as_item, is_all_named, is_data, is_numeric, layout_of
from .losing import beyond_saving, is_stream, outside_weight, refuse_lost_weights, unsaved_error
from .members import (
    BOOKKEEPING,
    Member,
    attribute_of,
    contents,
    has_other_names,
    inherited,
    is_leaf,
    is_module,
    is_parameter,
    is_plain_object,
    is_result,
    is_view_of_weight,
    joined,
    not_saved,
    refers_back,
    search,
)
from .mentions import Mentions, captured, is_users, reached
from .notes import GIVEN, MADE, Notes, identity

_INLINE_BYTES = 1 << 16


class State:
    """What `model` holds now. Nothing is copied."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.members: dict[str, Member] = {}  # without the insides of what has a layout
        self.values: dict[str, Any] = {}  # Tensors and arrays, by path
        self.notes = Notes()
        self.inherited: set[str] = set()  # the paths of class attributes
        self._names: dict[int, str] = {}  # one array may be held in several places
        self._all = list(search(model))
        tensors = [member.value for member in self._all if isinstance(member.value, Tensor)]
        self._live = {id(data) for data in map(live_data, tensors) if data is not None}
        self._paths = {member.path for member in self._all}
        self._left_out: set[str] = set()
        todo = [(self._all[0], cast(Built | None, None))]
        while todo:
            todo += reversed(list(self._visit(*todo.pop())))
        self.notes.shared = self._shared()

    @cached_property
    def _code(self) -> Mentions:
        return Mentions(member.value for member in self._all)

    @cached_property
    def _forward(self) -> Mentions:
        return reached([member.value for member in self._all])

    @cached_property
    def _methods(self) -> Mentions:
        """What the modules' own methods lead to, which may be few of their objects' methods."""
        objects = [member.value for member in self._all]
        return reached(objects, [k for x in objects if is_module(x) for k, _ in inherited(type(x))])

    def _visit(self, member: Member, built: Built | None) -> Iterator[tuple[Member, Built | None]]:
        """Take note of it, and give the parts that are yet to be visited."""
        path, value, owners, key = member
        if self.members.setdefault(path, member).value is not value:
            raise ValueError(f"two parts of the model are both called {path!r}. Rename one.")
        if owners and is_module(owners[-1]):
            built = owners[-1]._built.get(key)
            if built and not is_module(value):
                if built.fingerprint is not None and built.fingerprint == fingerprint(value):
                    self.notes.as_built[path] = GIVEN if built.is_given else MADE
                    if not built.is_given:
                        self.notes.arguments[path] = dict(built.arguments)
                    elif not is_users(type(owners[-1]).__module__):
                        return  # a built-in layer's setting
                elif built.sizes and built.sizes == sizes(value):
                    self.notes.as_built[path] = built.sizes
                    if built.checksum is not None and built.checksum == checksum(value):
                        self.notes.grids[path] = dict(built.arguments)
        if owners and is_data(value) and has_slots(owners[-1]):
            if is_leaf(value) and (built is None or path in self.notes.as_built):
                self.values[path] = value
                if built:
                    return
            self.notes.layouts[path] = layout_of(value, path, partial(self._note, built))
        elif isinstance(value, Enum):
            is_read = has_slots(owners[-1]) and self._code.may_read(key)
            if is_read and value.name in type(value).__members__:
                self.notes.layouts[path] = ["enum", value.name]
        elif isinstance(value, Tensor) or (is_numeric(value) and is_data(value)):
            self.values[path] = value
        elif owners and (words := in_words(value)):
            is_named = words == getattr(value, "__name__", None) or not callable(value)
            if not is_named or is_users(type(attribute_of(member)[0]).__module__):
                self.notes.fixed[path] = words
        elif not refers_back(value, owners):
            if is_plain_object(value) and is_module(owners[-1]) and not (built and built.is_own):
                self.notes.borrowed[path] = identity(value)
            for key, x in (*contents(value), *self._from_class(value, path)):
                part = Member(joined(path, key), x, (*owners, value), key)
                if is_module(value) and self._is_no_state(part):
                    self._left_out.add(part.path)
                elif not (
                    id(x) in map(id, part.owners)
                    or (is_plain_object(x) and part.path not in self._paths)  # it is elsewhere too
                    or (is_view_of_weight(x) or id(x) in self._live)
                ):
                    yield part, built

    def _from_class(self, x: Any, path: str) -> Iterator[tuple[str, Any]]:
        """The arrays that a module reads from its class. Numbers there are part of the program."""
        for key, part in inherited(type(x)) if is_module(x) else ():
            has_arrays = is_data(part) and any(True for _ in arrays_in(part))
            if has_arrays and key not in x._children() and self._code.may_read(key):
                self.inherited.add(joined(path, key))
                yield key, part

    def _is_no_state(self, member: Member) -> bool:
        """Of a module's attribute: whether it is neither saved, nor touched by a load."""
        path, x, (*_, owner), key = member
        if key in BOOKKEEPING or str(key) in not_saved(owner):
            return True
        if self._is_scratch(owner, key) and has_other_names(x, path, self._all):
            return True
        if isinstance(x, dict) and x and not owner._built.get(key, Built()).sizes:
            weights = {m.path for m in search(owner) if is_parameter(m.value)}
            if weights and weights <= x.keys() and is_data(x):  # a state_dict, kept for later
                return "state_dict" in self._code.read or not self._code.may_read(key)
        return is_result(x) and key not in owner._built and not self._code.may_read(key)

    def _is_scratch(self, owner: Any, key: Any) -> bool:
        """Whether `forward` leaves it behind, as it may its last input, and never looks back."""
        is_written = is_users(type(owner).__module__) and key in self._forward.assigned
        is_array = owner._built.get(key, Built()).sizes  # as a built-in layer's buffers are
        return is_written and not (is_array or self._code.may_read(key))

    def _note(self, built: Built | None, x: Any, path: str) -> str | None:
        if is_result(x) and not (built and built.sizes) and value_of(x).nbytes <= _INLINE_BYTES:
            return None  # PyTorch would not expect its name
        self.values[path] = x
        return self._names.setdefault(id(x), path)

    def _shared(self) -> list[str]:
        """The paths of the arrays that are views of one another, or that a function holds too."""
        arrays = {path: x for path, x in self.values.items() if type(x) is np.ndarray}
        bases = {id(x): id(x if x.base is None else x.base) for x in arrays.values()}
        held = [x for member in self._all for x in captured(member.value)]
        held = [m.value for m in search(held) if not any(map(is_module, m.owners))]
        held = [x if x.base is None else x.base for x in held if type(x) is np.ndarray]
        counts = Counter([*bases.values(), *map(id, held)])
        return [path for path, x in arrays.items() if counts[bases[id(x)]] > 1]

    def copy(self) -> dict[str, NDArray[Any]]:
        """The arrays, with the notes if there is anything to note."""
        refuse_lost_weights(self._all)
        notes = self.notes
        notes.outside = {name: digest(x) for name, x in self.outside().items()}
        notes.others = {member.path: identity(member.value) for member in self.beyond_saving()}
        items = {path: x for path, x in notes.layouts.items() if self._needs_item(path)}
        items |= {path: ["fixed", x] for path, x in notes.fixed.items() if self._is_unusual(path)}
        notes.items, notes.model = list(items), identity(self.model)
        arrays = {path: np.array(value_of(x), order="C") for path, x in self.values.items()}
        arrays |= {path: as_item(layout) for path, layout in items.items()}
        has_notes = notes.layouts or notes.fixed or notes.outside or notes.others
        return notes.on(arrays) if has_notes else arrays

    def _needs_item(self, path: str) -> bool:
        """Whether a copy of the items, which has no notes, would lose something that is read.

        What a new model has anyway gets none, since PyTorch would not expect its name.
        """
        member = self.members[path]
        module, name = attribute_of(member)
        if path in self.values or is_all_named(self.notes.layouts[path]):
            return False
        names = (name, member.key) if is_plain_object(member.owners[-1]) else (name,)
        is_read = all(map(self._code.may_read, names))
        built = module._built.get(name, Built())
        is_counter = isinstance(member.value, int | float) and member.key in self._code.assigned
        is_drawn = built.is_drawn and not built.is_given
        return is_read and (is_counter or is_drawn or self.notes.origin(path) not in (GIVEN, MADE))

    def _is_unusual(self, path: str) -> bool:
        """Of what a load cannot set: whether `forward` reads it, and it was drawn or replaced."""
        module, name = attribute_of(self.members[path])
        built = module._built.get(name, Built())
        is_replaced = built.fingerprint is not None and not self.notes.origin(path)
        is_drawn = built.is_drawn and not built.is_given
        return (is_replaced or is_drawn) and self._forward.may_read(name)

    def outside(self) -> dict[str, Any]:
        return outside(self._all, self._forward) | dict(attached(self._all, self._forward))

    def refuse_what_is_lost(self) -> None:
        """Raise if a file would lack something that the model needs, and no program can repeat."""
        for member in self.beyond_saving():
            raise unsaved_error(member)
        for name, _ in outside_weights(self._all, self._forward):
            raise TypeError(outside_weight(self.model, name))

    def beyond_saving(self) -> list[Member]:
        members = list(self.members.values())
        streams = [m for m in members if is_stream(m.value) and m.key in self._forward.read]
        return [*beyond_saving(members, self._all, self._code), *streams]

    def generators(self) -> dict[str, Any]:
        return generators(self._all)


def generators(members: list[Member]) -> dict[str, Any]:
    """The sources of random numbers: streams such as Dropout's, and NumPy's and Python's."""
    found: dict[int, tuple[str, Any]] = {}
    for path, x, _, _ in members:
        is_foreign = hasattr(type(x), "bit_generator") or type(x) in (np.random.RandomState, Random)
        if is_foreign or (isinstance(x, Variables) and "key" in x):
            found.setdefault(id(x), (path, x))
    return dict(found.values())


def has_slots(x: Any) -> bool:
    return is_module(x) or is_plain_object(x) or isinstance(x, MutableMapping | MutableSequence)
