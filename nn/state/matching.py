"""Whether a saved state fits a model, and which of its parts the model takes."""

import inspect
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contents import State, has_slots
from .fixed import digest, digests_differ, words_differ
from .layouts import from_layout, is_data
from .losing import unsaved_error
from .members import (
    BOOKKEEPING,
    attribute_of,
    is_leaf,
    is_module,
    is_plain_object,
    joined,
    not_saved,
)
from .mentions import is_users
from .notes import GIVEN, MADE, Notes, holder, identity


class Matching(State):
    """The checks of a load. None changes the model."""

    def _check_fixed(self, saved: Notes) -> None:
        """What a load cannot set has to be the same in both models."""
        for member in self.beyond_saving() if saved.others else ():
            if saved.others.get(member.path) not in (None, identity(member.value)):
                raise unsaved_error(member)
        # A state that never left this model has lost nothing, whatever its variables are now.
        is_own = saved.model == identity(self.model)
        for name, x in self.outside().items() if saved.outside and not is_own else ():
            if name in saved.outside and digests_differ(digest(x), saved.outside[name]):
                raise ValueError(
                    f"the model reads {name!r} from a global or another place that is not saved, "
                    "and it held other numbers when the model was. Set it as it was, or to go on "
                    f"with these, name {name.rpartition('.')[2]!r} in not_saved. To have it saved, "
                    "make it an attribute of the model."
                )
        for path, theirs in saved.fixed.items():
            is_setting = saved.origin(path) == self.notes.origin(path) == GIVEN
            ours = self.notes.fixed.get(path, theirs)
            if path in self.notes.layouts and self._forward_reads(path):  # None, say
                ours = repr(self.members[path].value)
            is_same = is_own and ours.partition(" with ")[0] == theirs.partition(" with ")[0]
            if words_differ(ours, theirs) and not (is_setting or is_same):
                module, name = attribute_of(self.members[path])
                if self._code.may_read(name) or not is_users(type(module).__module__):
                    raise ValueError(
                        f"{path} is {ours} in the model, but was {theirs} when it was saved, and a "
                        "load cannot set a function or a part of a tuple. Build it as it was "
                        f"saved, or to keep the model's own, name {str(name)!r} in not_saved."
                    )

    def _varies(self, path: str) -> bool:
        """Whether it is in data that the model's code replaces, and so may have any shape."""
        whole = holder(path, self.notes.layouts)
        is_changed = whole and not self.notes.origin(path)
        return bool(is_changed) and self.members[whole].key in self._code.assigned

    def _wanted(self, saved: Notes, layouts: Mapping[str, Any]) -> dict[str, Any]:
        """The layouts to put in place: all but the settings that both models were given."""
        wanted, differing = {}, defaultdict(list)
        for path, layout in layouts.items():
            if self._is_declined(path):
                continue
            theirs, ours = saved.origin(path), self.notes.origin(path)
            kind = GIVEN if theirs == ours == GIVEN else theirs and ours and MADE
            is_same = json.dumps(layout) == json.dumps(self.notes.layouts.get(path))
            if theirs in (GIVEN, MADE) and not is_same:
                differing[kind].append(path)
            if kind == GIVEN:
                if not is_same and path in self.notes.layouts:
                    self._check_numbering(path, layout)
                continue
            if self._slot(path):
                wanted[path] = layout
            elif not theirs and (self._may_read(path) or self._forward_reads(path)):
                raise ValueError(f"the model has no place for {path}. Build it as it was saved.")
        for path in differing[MADE]:
            whole = holder(path, self.notes.as_built)
            own, old = self.notes.arguments.get(whole, {}), saved.arguments.get(whole, {})
            if causes := differing[GIVEN] or [k for k, x in own.items() if old.get(k, x) != x]:
                if self._code.may_read(self.members[whole].key):
                    raise ValueError(
                        f"the model was built with another {causes[0]}, and its {path} differs "
                        "too, which may follow from that or be state. Build it as it was saved, or "
                        "to keep the model's own, name that attribute in not_saved."
                    )
                wanted.pop(path, None)
        return wanted

    def _check_numbering(self, path: str, layout: Any) -> None:
        """A vocabulary that was made from a set has another order in each process."""
        ours = self.members[path].value
        if isinstance(ours, list | tuple | dict):
            theirs = from_layout(layout, lambda *_: None)
            if isinstance(theirs, Collection) and ours != theirs and _bag(ours) == _bag(theirs):
                raise ValueError(
                    f"{path} has the same entries as when it was saved, in another order. Build it "
                    "as it was saved, as with sorted(set(words)), or to keep the model's own, name "
                    "that attribute in not_saved."
                )

    def _forward_reads(self, path: str) -> bool:
        member = self.members.get(path)
        return member is not None and self._forward.may_read(attribute_of(member)[1])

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


def _bag(x: Any) -> Counter[str]:
    return Counter(map(repr, [*x, *x.values()] if isinstance(x, dict) else x))


def _is_free(x: Any) -> bool:
    """Whether data may take its place. A hidden state may begin as a leaf with a gradient."""
    is_lazy = isinstance(x, cached_property)
    return is_lazy or is_data(x) or isinstance(x, Enum) or (is_leaf(x) and not x.is_weight)


def _overflows(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind != "f" or np.can_cast(array.dtype, dtype):
        return False
    return bool((np.isfinite(array) & (abs(array) > np.finfo(dtype).max)).any())
