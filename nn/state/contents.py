"""What a model's state is. `saving.py` takes it out, and `loading.py` puts it back.

Each thing that a model holds is an array, which is an item; or Python data, which has a layout; or
it is fixed, and has words to be compared by.
"""

from collections import Counter
from collections.abc import Iterator
from enum import Enum
from functools import partial
from inspect import ismethod, unwrap
from types import FunctionType
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor, live_data, value_of

from .building import Built, built_of, sizes
from .fixed import (
    attached,
    in_words,
    name_of,
    other_library,
    wrapped_by,
)
from .layouts import arrays_in, is_data, is_numeric, layout_of
from .members import (
    BOOKKEEPING,
    LABELS,
    Member,
    contents,
    has_other_names,
    has_slots,
    has_weights,
    inherited,
    is_generator,
    is_leaf,
    is_loss,
    is_module,
    is_parameter,
    is_plain_object,
    is_result,
    is_searched,
    is_view_of_weight,
    joined,
    not_saved,
    refers_back,
    search,
)
from .mentions import captured, is_users
from .notes import Notes
from .reading import Reading

_INLINE_BYTES = 1 << 16
_TRAINING_ONLY = ("p", "momentum", "track_running_stats")  # of the built-in layers' settings


class State(Reading):
    """What `model` holds now. Nothing is copied."""

    def __init__(self, model: Any, is_whole: bool = False) -> None:
        super().__init__(model)
        self.members: dict[str, Member] = {}  # without the insides of what has a layout
        self.values: dict[str, Any] = {}  # Tensors and arrays, by path
        self.notes = Notes(is_whole=is_whole)
        self.inherited: set[str] = set()  # the paths of class attributes
        self.borrowed: set[str] = set()  # those of the objects that are the caller's
        self._names: dict[int, str] = {}  # one array may be held in several places
        tensors = [member.value for member in self._all if isinstance(member.value, Tensor)]
        self._live = {id(data) for data in map(live_data, tensors) if data is not None}
        self._paths = {member.path for member in self._all}
        self._left_out: set[str] = set()
        todo = [self._all[0]]
        while todo:
            todo += reversed(list(self._visit(todo.pop())))
        self.notes.shared = self._shared()

    def _visit(self, member: Member) -> Iterator[Member]:
        """Take note of it, and give the parts that are yet to be visited."""
        path, value, owners, _ = member
        if self.members.setdefault(path, member).value is not value:
            raise ValueError(f"two parts of the model are both called {path!r}. Rename one.")
        if self._has_users_code:
            self.notes.fixed |= {name: in_words(x) for name, x in attached(member, self._code)}
        if is_parameter(value):
            self.values[path] = value
            return
        built = built_of(member) if owners else None
        if owners and is_module(owners[-1]) and self._is_borrowed(member, built):
            self.borrowed.add(path)
        if built and is_module(owners[-1]) and not is_module(value):
            if built.sizes and built.sizes == sizes(value):
                self.notes.sizes[path] = built.sizes
            is_chance = built.is_drawn and not (built.has_data and built.sizes)  # or noisy data
            if not (is_chance or is_leaf(value)) and built.words == in_words(value):
                self.notes.settings[path] = built.source
        if owners and is_data(value) and has_slots(owners[-1]):
            if is_leaf(value) and (built is None or path in self.notes.sizes):
                self.values[path] = value
                if built:
                    return
            if member.key in LABELS and type(value) is np.ndarray and not self.notes.source(path):
                self.notes.layouts[path] = layout_of(value)  # out of reach of a mean of states
            else:
                self.notes.layouts[path] = layout_of(value, path, partial(self._note, built))
        elif isinstance(value, Enum) and has_slots(owners[-1]) and value in [*type(value)]:
            self.notes.layouts[path] = ["enum", value.name]
        elif isinstance(value, Tensor) or is_numeric(value):
            self.values[path] = value
        elif not is_searched(value):
            if not (is_generator(value) or _is_dtype(value)) and self._is_compared(member):
                self.notes.fixed[path] = in_words(value, self._held)
        elif not refers_back(value, owners):
            if owners and (kind := self._kind(value)) and self._is_compared(member):
                self.notes.fixed[path] = kind
            yield from self._parts(member)

    def _is_borrowed(self, member: Member, built: Built | None) -> bool:
        """Whether it is a record that the caller still owns. A layer is handed over."""
        _, x, _, key = member
        if (
            callable(x)
            or not is_searched(x)
            or not (built.is_given if built else is_plain_object(x))
        ):
            return False
        is_config = isinstance(x, dict) and not self._computing.may_read(f"{key}[]")
        is_lent = (is_config or not is_data(x)) and key not in self._code.assigned
        tensors = (m for m in search(x) if isinstance(m.value, Tensor))
        return is_lent and all(
            is_plain_object(x) and not (is_parameter(m.value) or is_module(m.owners[-1]))
            for m in tensors
        )

    def _parts(self, member: Member) -> Iterator[Member]:
        path, value, owners, _ = member
        owners, built = (*owners, value), value._built if is_module(value) else {}
        for key, x in (*contents(value), *self._from_class(value, path)):
            if key in BOOKKEEPING and is_module(value):
                self._left_out.add(joined(path, key))
                continue
            is_setting = key in built and not built[key].source and not isinstance(x, Tensor)
            is_usual = is_setting and not self.notes.is_whole and built[key].words == in_words(x)
            if is_usual or (is_setting and key in _TRAINING_ONLY):
                continue  # a built-in layer's
            part = Member(joined(path, key), x, owners, key)
            if is_module(value) and self._is_no_state(part):
                self._left_out.add(part.path)
                if is_loss(x) and str(key) not in not_saved(value):  # only its buffers are state
                    own = (item for item in contents(x) if item[0] not in not_saved(x))
                    self.values |= {joined(part.path, k): y for k, y in own if is_leaf(y)}
            elif not (
                id(x) in map(id, owners)
                or (is_plain_object(x) and part.path not in self._paths)  # it is elsewhere too
                or (is_view_of_weight(x) or id(x) in self._live)
            ):
                yield part

    def _is_compared(self, member: Member) -> bool:
        """Our function or NumPy's in a Sequential is a layer, and a file has its label."""
        if member.key == "forward" and callable(member.value):  # it may only have been compiled
            method = getattr(unwrap(member.value, stop=ismethod), "__func__", None)
            return method is not getattr(type(member.owners[-1]), "forward", ...)
        is_layer = is_module(member.owners[-1]) and member.key not in vars(member.owners[-1])
        if is_layer and isinstance(member.value, np.ufunc | FunctionType):
            module = str(getattr(member.value, "__module__", "nn"))
            return is_users(module) or bool(other_library(member.value) or wrapped_by(member.value))
        is_scaler = hasattr(type(member.value), "inverse_transform")  # for use outside the model
        return is_scaler or self.reads(member)

    def _kind(self, x: Any) -> str:
        """What tells it from another that has the same contents: its class, or their order."""
        if isinstance(x, dict) or type(x).__name__ == "ModuleDict":
            keys = [str(key) for key, y in contents(x) if not is_data(y) and key not in BOOKKEEPING]
            return f"a dict of {keys}" if keys else ""
        return name_of(x) if is_users(type(x).__module__) or is_loss(x) else ""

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
        if str(key) in not_saved(owner) or (
            is_loss(x) and not (has_weights(x) or self.reads(member))
        ):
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
        if not arrays:
            return []
        held = [x for member in self._all for x in captured(member.value)]
        held = [m.value for m in search(held) if not any(map(is_module, m.owners))]
        held = [x if x.base is None else x.base for x in held if type(x) is np.ndarray]
        counts = Counter([*bases.values(), *map(id, held)])
        return [path for path, x in arrays.items() if counts[bases[id(x)]] > 1]


def _is_dtype(x: Any) -> bool:
    """A model may be loaded in another precision."""
    return isinstance(x, np.dtype) or x is float or (type(x) is type and issubclass(x, np.floating))
