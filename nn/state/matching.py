"""Whether a saved state fits a model, and which of its parts the model takes."""

import inspect
import re
import reprlib
from collections import Counter
from collections.abc import Container, Mapping
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.tensors import Tensor, value_of

from .building import Built, built_of, sizes
from .contents import State
from .fixed import digest, digests_differ, is_applied, words_differ
from .layouts import from_layout, is_data, is_numeric
from .members import (
    BOOKKEEPING,
    FROM_FIT,
    Member,
    attribute_of,
    contents,
    has_slots,
    is_container,
    is_leaf,
    is_module,
    is_parameter,
    is_record,
    joined,
    not_saved,
)
from .notes import Notes, holder, identity

_NO_EFFECT = re.compile(r"verbose|debug|dropout")  # though `forward` reads them


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Matching(State):
    """The checks of a load. None changes the model."""

    strict = True

    def _check_fixed(self, saved: Notes, is_complete: bool) -> None:
        """What a load cannot set has to be the same in both models."""
        # A state that never left this model has lost nothing, whatever its variables are now.
        is_own, own = saved.model == identity(self.model), self.notes.fixed
        for name, x in self.outside().items() if saved.outside and not is_own else ():
            if name in saved.outside and digests_differ(digest(x), saved.outside[name]):
                raise difference(f"the global {name!r}", name, "holds other numbers than")
        for path in (own if is_complete else {}) | saved.fixed:
            if self._is_declined(path):
                continue
            ours, theirs = own.get(path), saved.fixed.get(path)
            if ours and theirs:
                x = getattr(self.members.get(path), "value", None)
                is_same = is_own and ours.split(" #")[0] == theirs.split(" #")[0]
                differs = words_differ(ours, theirs) and not (is_same and callable(x))
            elif path in self.notes.layouts or path in saved.layouts:  # None, say
                differs = self.reads(self.members[holder(path, self.members)])
            else:  # a layer of yours may take a built-in one's weights
                has_weights = any(name.startswith(f"{path}.") for name in self.values)
                differs = not has_weights and self._minds_absence(path)
            if differs:
                ours, theirs = (words or "something else" for words in (ours, theirs))
                how = f"is {ours} in the model, but was {theirs}"
                raise difference(path, self._attribute(path), how)

    def _minds_absence(self, path: str) -> bool:
        """Whether the same code can run with and without it. If not, the class has changed."""
        parent = self.members[holder(path.rpartition(".")[0], self.members)]
        name = path.removeprefix(parent.path).lstrip(".").partition(".")[0]
        if not is_record(parent.value):
            return self.reads(parent)
        is_optional = hasattr(type(parent.value), name) or "hasattr" in self._computing.read
        return (
            name.isdigit() or name == "forward" or (is_optional and self._computing.may_read(name))
        )

    def _attribute(self, path: str) -> str:
        member = self.members.get(path)
        return str(attribute_of(member)[1]) if member else path.rpartition(".")[2]

    def _is_kept(self, path: str, layout: Any, saved: Notes, arrays: dict[str, Any]) -> bool:
        """Of a setting, or what is the caller's: it stays if that is harmless, or else refuses."""
        member, is_borrowed = self.members.get(path), bool(holder(path, self.borrowed))
        if not is_borrowed:
            ours, theirs = self.notes.source(path), saved.source(path)
            if ours is None or theirs is None or not member or path not in self.notes.layouts:
                return False
            is_free = ours and (ours == theirs or member.value is None)  # chance, or a placeholder
            if is_free or ((built_of(member) or Built()).is_drawn and not self.strict):
                return False
        elif not member:
            parent, _, name = path.rpartition(".")
            around = self.members[holder(parent, self.members)]
            owners = (*around.owners, around.value)
            member = Member(path, getattr(around.value, name, None), owners, name)
        old = from_layout(layout, lambda _, x: arrays.get(x, self.values.get(x)), member.value)
        is_same = _is_close(old, member.value, is_borrowed)
        if is_same and not is_borrowed:
            return False
        if self.strict and not is_same and self._minds(member, old, saved):
            how = f"is {_shown(member.value)} in the model, but was {_shown(old)}"
            remedy = " To take the saved one, set it to None before loading."
            if is_borrowed:
                remedy = " To have a load set an object that the model was given, make it a Module."
            raise difference(path, str(attribute_of(member)[1]), how, remedy)
        for name in [name for name in arrays if holder(name, (path,))]:
            del arrays[name]
        return True

    def _minds(self, member: Member, old: Any, saved: Notes) -> bool:
        """Whether it matters that it was `old`: if it is data, or if predicting reads it."""
        path, x, owners, key = member
        if _is_renumbered(old, x):
            return True
        is_config = isinstance(x, dict) and not self._computing.may_read(f"{key}[]")
        is_named = hasattr(x, "_fields") and getattr(old, "_fields", None) == x._fields
        if is_named or (is_config and isinstance(old, dict)):
            ours, theirs = dict(contents(x)), dict(contents(old))
            keys = [k for k in ours | theirs if not _is_close(theirs.get(k, ...), ours.get(k, ...))]
            parts = [Member(joined(path, k), ours.get(k), (*owners, x), k) for k in keys]
            minded = (self._minds(part, theirs.get(part.key), saved) for part in parts)
            return (bool(sizes(old)) or self.reads(member)) and any(minded)
        is_number = type(old) is float or getattr(old, "shape", None) == ()
        if is_applied(owners[-1], key) if is_number and not is_module(owners[-1]) else sizes(old):
            return saved.model != identity(self.model) or self.reads(member)
        is_idle = _NO_EFFECT.fullmatch(str(key)) and (built_of(member) or Built()).source
        return not is_idle and self.reads(member)

    def _varies(self, path: str) -> bool:
        """Whether it is in data that the model's code replaces, and so may have any shape."""
        whole = holder(path, self.notes.layouts)
        is_changed = whole and not holder(path, self.notes.sizes)
        return bool(is_changed) and self.members[whole].key in self._code.assigned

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
        is_free = not name.startswith("__") and name not in BOOKKEEPING
        old = inspect.getattr_static(owner, name, None)
        return (
            (owner, name)
            if is_record(owner) and is_free and (name in FROM_FIT or _is_free(old))
            else ()
        )

    def _check_names(
        self,
        arrays: Mapping[str, Any],
        described: set[str],
        changing: Container[str],
        optional: Container[str],
        is_ours: bool,
    ) -> Unmatched:
        # Another program may write a shared weight under only one of its names.
        counts = Counter(id(self.values[path]) for path in arrays if path in self.values)
        given = {key for key, count in counts.items() if count == 1 and not is_ours}
        missing = [
            path
            for path, x in self.values.items()
            if is_leaf(x) and path not in arrays and id(x) not in given
            if path not in optional and not (holder(path, changing) or self._is_declined(path))
        ]
        unknown = [path for path in arrays if path not in self.values and path not in described]
        unexpected = [path for path in unknown if not self._is_declined(path)]
        if self.strict and (missing or unexpected):
            raise ValueError(
                f"the state is for a different model: missing {missing}, unexpected {unexpected}."
            )
        if missing and len(unknown) == len(arrays):
            raise ValueError(
                f"nothing would be loaded: the state has {reprlib.repr(unknown)}, and the model "
                f"{reprlib.repr(missing)}. Rename its keys, or load it into the part that it is of."
            )
        return Unmatched(missing, unexpected)

    def _check_fit(self, path: str, arrays: Mapping[str, Any]) -> None:
        own, array = self.values[path], arrays[path]
        if array.shape != own.shape:
            raise ValueError(
                f"{path} has shape {own.shape} in the model, but {array.shape} in the state. Build "
                "the model with the sizes that it was saved with."
                + (not is_parameter(own))
                * " To keep its own, name it in its module's not_saved."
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


def difference(what: str, name: str, how: str, remedy: str = "") -> ValueError:
    return ValueError(
        f"{what} {how} when it was saved. Build it as it was saved. If you mean the difference, "
        f"name {name!r} in its module's not_saved, or load with strict=False.{remedy}"
    )


def _shown(x: Any) -> str:
    if isinstance(x, np.ndarray):
        return f"{reprlib.repr(x.ravel()[:7].tolist())} of shape {x.shape}"
    return reprlib.repr(x)


def _is_close(a: Any, b: Any, with_tensors: bool = True) -> bool:
    """But for rounding and types. A model's own Tensors are always state, and need not be."""
    if isinstance(b, Tensor) and not with_tensors:
        return is_numeric(a) or isinstance(a, Tensor)
    a, b = (value_of(x) if isinstance(x, Tensor) else x for x in (a, b))
    if is_container(a) and is_container(b):
        pairs = zip(contents(a), contents(b), strict=False)
        close = (i == j and _is_close(x, y, with_tensors) for (i, x), (j, y) in pairs)
        return len(a) == len(b) and all(close)
    if not (is_numeric(a) or type(a) is float) or not (is_numeric(b) or type(b) is float):
        return np.array_equal(a, b) if hasattr(a, "shape") or hasattr(b, "shape") else a == b
    a, b = np.asarray(a), np.asarray(b)
    eps = max(float(np.finfo(x.dtype).eps) if x.dtype.kind == "f" else 0 for x in (a, b))
    noise = 4 * eps * float(np.abs(b[np.isfinite(b)]).max(initial=0)) if b.dtype.kind == "f" else 0
    return a.shape == b.shape and np.allclose(a, b, 4 * eps, min(noise, 4 * eps), equal_nan=True)


def _is_renumbered(old: Any, new: Any) -> bool:
    """Whether it has the same words in other places, as a vocabulary that is made from a set."""
    if not (is_container(old) and is_container(new)):
        return False
    before, now = ([y for item in contents(x) for y in item] for x in (old, new))
    if {*map(type, before + now)} != {int, str}:
        return False
    return Counter(before) == Counter(now) and dict(contents(old)) != dict(contents(new))


def _is_free(x: Any) -> bool:
    """Whether data may take its place. A hidden state may begin as a leaf with a gradient."""
    is_lazy = isinstance(x, cached_property)
    return is_lazy or is_data(x) or isinstance(x, Enum) or (is_leaf(x) and not x.is_weight)


def _overflows(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind != "f" or np.can_cast(array.dtype, dtype):
        return False
    return bool((np.isfinite(array) & (abs(array) > np.finfo(dtype).max)).any())
