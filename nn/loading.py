"""Putting a state back: every check comes first, so that a load changes all or nothing."""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from enum import Enum
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.tensors import Tensor, value_of

from .fixed import digest, digests_differ, words_differ
from .layouts import as_kind, from_item, from_layout, is_data, is_written_out
from .losing import unsaved_error
from .members import (
    BOOKKEEPING,
    attribute_of,
    inherited,
    is_leaf,
    is_module,
    is_plain_object,
    joined,
    not_saved,
)
from .mentions import Mentions, is_users, reached
from .state import GIVEN, MADE, State, has_slots, holder, identity

Write = Callable[[], None]


class Target(State):
    """A model that a state is to be loaded into."""

    def loader(self, state: Mapping[str, Any], optional: Container[str] = ()) -> Write:
        """Check that `state` fits, and return a function that puts it in place."""
        notes = getattr(state, "_metadata", {})
        saved, as_built = notes.get("layouts"), notes.get("as_built", {})
        arrays = {path: as_data(value_of(array)) for path, array in state.items()}
        self._check_fixed(notes)
        paths = [path for path, x in arrays.items() if self._is_item(path, x, notes)]
        items = {path: self._as_layout(path, arrays.pop(path)) for path in paths}
        layouts = self._wanted({**notes, "layouts": (saved or {}) | items})
        for path, arguments in notes.get("grids", {}).items():
            is_other = self.grids.get(path, arguments) != arguments and path in arrays
            if is_other and arrays[path].shape != self.values[path].shape:  # as was asked for
                del arrays[path], layouts[path]
        if saved is None:
            layouts |= {path: ["array", path] for path in arrays if self._is_made_later(path)}
        described = {path for path in arrays if holder(path, layouts)}
        # What has a layout may be absent from the state, and if that has layouts, may have changed.
        changing = {*items, *self.inherited, *(() if saved is None else layouts | self.layouts)}
        self._check_names(arrays, described, changing, optional)
        for path, x in self.values.items():
            is_fixed = holder(path, as_built) and holder(path, self.as_built)
            if path in arrays and (is_fixed or not (holder(path, changing) or self._varies(path))):
                self._check_fit(path, arrays)
                arrays[path] = _in_dtype(arrays[path], x.dtype)
        writes: list[Write] = []
        built: dict[str, Any] = {}
        shared = {*self._shared()} & {*notes.get("shared", self.values)}

        def restored(kind: str, path: str) -> Any:
            """An array is replaced, since the user may hold it too, unless it has views."""
            old, new = self.values.get(path), arrays.get(path)
            if new is None or path in built:
                return built.get(path, old)
            stays = is_leaf(old) if kind == "tensor" else path in shared and _is_writable(old)
            stays = stays and not holder(path, self.inherited)  # other models have it too
            if stays and old is not None and (old.shape, old.dtype) == (new.shape, new.dtype):
                writes.append(partial(_fill, old, new))
                return built.setdefault(path, old)
            return built.setdefault(path, as_kind(kind, new))

        for path in arrays.keys() - described:
            if whole := holder(path, self.layouts):
                layouts.setdefault(whole, self.layouts[whole])
        for path, layout in layouts.items():
            old = self.members[path].value if path in self.members else None
            owner, key = self._slot(path)
            new = from_layout(layout, restored, old)
            if not self._stays(path, layout, new, notes):
                writes.append(partial(_put, owner, key, new))
        for path, x in self.values.items():
            if path in arrays and not holder(path, layouts):
                if isinstance(x, Tensor) or (_is_writable(x) and x.dtype == arrays[path].dtype):
                    writes.append(partial(_fill, x, arrays[path]))
                elif not np.array_equal(x, arrays[path], equal_nan=True):
                    raise ValueError(f"{path} cannot be set. Keep it in a list, not a tuple.")

        for path, (_, _, owners, key) in self.members.items():
            is_cached = owners and is_module(owners[-1]) and _is_cached(owners[-1], key)
            if is_cached and saved is not None and path not in saved:  # from the old weights
                writes.append(partial(vars(owners[-1]).pop, key, None))

        def load() -> None:
            for write in writes:
                write()

        return load

    @cached_property
    def _methods(self) -> Mentions:
        """What the modules' own methods lead to, which may be few of their objects' methods."""
        objects = [member.value for member in self._all]
        return reached(objects, [k for x in objects if is_module(x) for k, _ in inherited(type(x))])

    def _is_item(self, path: str, array: NDArray[Any], notes: Mapping[str, Any]) -> bool:
        """Whether it stands for Python data, as `State.copy` writes it."""
        if "layouts" in notes:
            return path in notes.get("items", ())
        if is_written_out(array):
            return True
        if array.shape or path in self.values or holder(path, self.layouts) not in (path, ""):
            return False
        is_known = path in self.layouts or self._code.may_read(path.rpartition(".")[2])
        may_be_weight = not self._code.read.isdisjoint(("Parameter", "Tensor"))
        is_number = path in self.layouts and self.layouts[path] is not None
        return is_known and (is_number or not may_be_weight) and bool(self._slot(path))

    def _as_layout(self, path: str, item: NDArray[Any]) -> Any:
        """A count is still a whole number after states have been averaged."""
        layout = from_item(item)
        is_count = type(self.layouts.get(path)) is int and type(layout) is float
        return int(layout) if is_count and layout.is_integer() else layout

    def _stays(self, path: str, layout: Any, new: Any, notes: Mapping[str, Any]) -> bool:
        """Whether to keep what the model has there now."""
        if path not in self.members:
            return False
        _, old, _, key = member = self.members[path]
        if path in self.inherited:  # a copy would only hide the class's
            return layout == self.layouts[path] and digest(new) == digest(old)
        lent = holder(path, self.borrowed)
        if lent and notes.get("borrowed", {}).get(lent) == self.borrowed[lent]:
            # The very object that was saved: it has lost nothing, and has a life of its own.
            names = (attribute_of(member)[1], path.removeprefix(f"{lent}.").partition(".")[0])
            if not all(map(self._methods.may_read, names)):
                return True
        is_log = path not in self.as_built and _is_longer_log(old, new)
        return is_log and not self._forward.may_read(key)

    def _check_fixed(self, notes: Mapping[str, Any]) -> None:
        """What a load cannot set has to be the same in both models."""
        for member in self.beyond_saving() if (others := notes.get("others", {})) else ():
            if others.get(member.path, id(member.value)) != id(member.value):
                raise unsaved_error(member)
        # A state that never left this model has lost nothing, whatever its variables are now.
        is_own = notes.get("model") == identity(self._all[0].value)
        digests = {} if is_own else notes.get("outside", {})
        for name, x in self.outside().items() if digests else ():
            if name in digests and digests_differ(digest(x), digests[name]):
                raise ValueError(
                    f"the model reads {name!r} from a global or through a class, and its numbers "
                    "were others when it was saved. Set it as it was, or to go on with these, name "
                    f"{name!r} in not_saved. To have it saved, make it an attribute of the model."
                )
        for path, theirs in notes.get("fixed", {}).items():
            both = (notes["as_built"], self.as_built)
            is_setting = all(x.get(holder(path, x)) == GIVEN for x in both)
            ours = self.fixed.get(path, theirs)
            is_same = is_own and ours.partition(" with ")[0] == theirs.partition(" with ")[0]
            if words_differ(ours, theirs) and not (is_setting or is_same):
                module, name = attribute_of(self.members[path])
                if self._code.may_read(name) or not is_users(type(module).__module__):
                    raise ValueError(
                        f"{path} is {ours} in the model, but was {theirs} when it was saved, and a "
                        "load cannot set a function or a part of a tuple. Build it as it was "
                        f"saved, or to keep the model's own, name {str(name)!r} in not_saved."
                    )

    def _is_made_later(self, path: str) -> bool:
        """Whether it is an array that a new model lacks until `fit` or its own code assigns it."""
        if path in self.values or self._is_declined(path) or not (slot := self._slot(path)):
            return False
        owner, name = slot
        is_lazy = isinstance(getattr(type(owner), str(name), None), cached_property)
        may_be_weight = not self._code.read.isdisjoint(("Parameter", "Tensor"))
        is_assigned = is_lazy or name in self._code.assigned
        return name == "classes_" or (is_assigned and not may_be_weight)

    def _varies(self, path: str) -> bool:
        """Whether it is in data that the model's code replaces, and so may have any shape."""
        whole = holder(path, self.layouts)
        is_changed = whole and not holder(path, self.as_built)
        return bool(is_changed) and self.members[whole].key in self._code.assigned

    def _wanted(self, notes: Mapping[str, Any]) -> dict[str, Any]:
        """The layouts to put in place: all but the settings that both models were given."""
        wanted, differing, as_built = {}, defaultdict(list), notes.get("as_built", {})
        for path, layout in notes.get("layouts", {}).items():
            if self._is_declined(path):
                continue
            theirs, ours = (x.get(holder(path, x)) for x in (as_built, self.as_built))
            kind = GIVEN if theirs == ours == GIVEN else theirs and ours and MADE
            is_same = json.dumps(layout) == json.dumps(self.layouts.get(path))
            if theirs in (GIVEN, MADE) and not is_same:
                differing[kind].append(path)
            if kind == GIVEN:
                continue
            if self._slot(path):
                wanted[path] = layout
            elif not theirs and self._may_read(path):
                raise ValueError(f"the model has no place for {path}. Build it as it was saved.")
        for path in differing[MADE]:
            whole = holder(path, self.as_built)
            own, saved = self.arguments.get(whole, {}), notes.get("arguments", {}).get(whole, {})
            if causes := differing[GIVEN] or [k for k, x in own.items() if saved.get(k, x) != x]:
                if self._code.may_read(self.members[whole].key):
                    raise ValueError(
                        f"the model was built with another {causes[0]}, and its {path} differs "
                        "too, which may follow from that or be state. Build it as it was saved, or "
                        "to keep the model's own, name that attribute in not_saved."
                    )
                wanted.pop(path, None)
        return wanted

    def _may_read(self, path: str) -> bool:
        rest = path.removeprefix(holder(path.rpartition(".")[0], self.members)).lstrip(".")
        names = [*path.split(".")[-rest.count(".") - 2 :]]
        return not self._is_declined(path) and any(map(self._code.may_read, names[:-1]))

    def _is_declined(self, path: str) -> bool:
        """Whether the model says that it is no state."""
        parent = holder(path.rpartition(".")[0], self.members)
        owner, name = self.members[parent].value, path.removeprefix(parent).lstrip(".")
        name = name.partition(".")[0]
        if joined(parent, name) in self.members or not is_module(owner):
            return False
        return joined(parent, name) in self._left_out or name in not_saved(owner)

    def _slot(self, path: str) -> tuple[Any, ...]:
        """The owner and the key of `path`, if data may be put there."""
        parent, _, name = path.rpartition(".")
        if member := self.members.get(path):
            is_free = member.owners and has_slots(member.owners[-1]) and _is_free(member.value)
            return (member.owners[-1], member.key) if is_free else ()
        owner = self.members[parent].value if parent in self.members else None
        if isinstance(owner, dict):
            return (owner, name) if all(type(key) is str for key in owner) else ()
        is_record = is_module(owner) or is_plain_object(owner)
        is_free = not name.startswith("__") and name not in BOOKKEEPING
        old = inspect.getattr_static(owner, name, None)
        return (owner, name) if is_record and is_free and _is_free(old) else ()

    def _check_names(
        self,
        arrays: Mapping[str, Any],
        described: set[str],
        changing: Container[str],
        optional: Container[str],
    ) -> None:
        given = {id(self.values[path]) for path in arrays if path in self.values}
        missing = [
            path
            for path, x in self.values.items()
            if is_leaf(x) and id(x) not in given  # a shared one needs only one of its names
            if path not in optional and not holder(path, changing)
        ]
        unknown = arrays.keys() - self.values.keys() - described
        unexpected = sorted(path for path in unknown if not self._is_declined(path))
        if missing or unexpected:
            raise ValueError(
                f"the state is for a different model: missing {missing}, unexpected {unexpected}."
            )

    def _check_fit(self, path: str, arrays: Mapping[str, Any]) -> None:
        own, array = self.values[path], arrays[path]
        if array.shape != own.shape:
            raise ValueError(
                f"{path} has shape {own.shape} in the model, but {array.shape} in the state. Build "
                "the model with the sizes that it was saved with."
            )
        twin = self._names.setdefault(id(own), path)
        if twin != path and not np.array_equal(array, arrays.get(twin, array), equal_nan=True):
            raise ValueError(
                f"{path} and {twin} are one tensor in the model, but differ in the state. Build "
                "the model without sharing them."
            )
        if _overflows(array, own.dtype):
            raise ValueError(
                f"{path} holds numbers too large for {own.dtype}. Build the model with "
                f"dtype={array.dtype}."
            )


def _is_longer_log(old: Any, new: Any) -> bool:
    """Whether numbers were only added since, as to a list of losses. Going back would lose them."""
    if isinstance(old, dict) and isinstance(new, dict):
        logs = (_is_longer_log(x, new.get(key, [])) for key, x in old.items())
        return bool(old) and new.keys() <= old.keys() and all(logs)
    if not (type(old) is type(new) is list and len(old) >= len(new)):
        return False
    numbers = [value_of(x) for x in (*old, *new)]
    is_plain = all(isinstance(x, Real) or getattr(x, "shape", None) == () for x in numbers)
    return is_plain and numbers[: len(new)] == numbers[len(old) :]


def _is_writable(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.flags.writeable


def _is_cached(module: Any, name: Any) -> bool:
    is_lazy = isinstance(getattr(type(module), str(name), None), cached_property)
    return is_lazy and is_data(vars(module)[name])


def _is_free(x: Any) -> bool:
    """Whether data may take its place. A hidden state may begin as a leaf with a gradient."""
    is_lazy = isinstance(x, cached_property)
    return is_lazy or is_data(x) or isinstance(x, Enum) or (is_leaf(x) and not x.is_weight)


def _in_dtype(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats take the model's precision. Integers stay integers, unless that would round."""
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype, copy=False)
    return cast if dtype.kind == "f" or np.array_equal(cast, array) else array


def _fill(target: Any, array: NDArray[Any]) -> None:
    if isinstance(target, Tensor):
        target.data = array
    else:
        target[...] = array


def _put(owner: Any, key: Any, value: Any) -> None:
    if is_module(owner) or is_plain_object(owner):
        object.__setattr__(owner, key, value)
    else:
        owner[key] = value


def _overflows(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind != "f" or np.can_cast(array.dtype, dtype):
        return False
    return bool((np.isfinite(array) & (abs(array) > np.finfo(dtype).max)).any())
