"""Putting a state back: every check comes first, so that a load changes all or nothing."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.tensors import Tensor, value_of

from .fixed import digest
from .homes import past_of
from .layouts import as_kind, from_item, from_layout, is_data, is_written_out
from .matching import Matching
from .members import (
    Member,
    inherited,
    is_leaf,
    is_module,
    is_plain_object,
)
from .mentions import Mentions, reached
from .notes import Notes, holder, identity, notes_of

Write = Callable[[], None]
Arrays = dict[str, NDArray[Any]]


class Target(Matching):
    """A model that a state is to be loaded into."""

    def loader(self, state: Mapping[str, Any], optional: Container[str] = ()) -> Write:
        """Check that `state` fits, and return a function that puts it in place."""
        arrays = {path: as_data(value_of(array)) for path, array in state.items()}
        if (saved := notes_of(state)) and (added := saved.spare().keys() & arrays.keys()):
            as_built = {path: x for path, x in saved.as_built.items() if path not in added}
            saved = replace(saved, items=[*saved.items, *added], as_built=as_built)
        layouts = self._plan(arrays, saved, optional)
        writes = self._writes(arrays, layouts, saved or Notes(shared=self.notes.shared))
        for path, (_, _, owners, key) in self.members.items():
            is_cached = owners and is_module(owners[-1]) and _is_cached(owners[-1], key)
            if is_cached and saved and path not in saved.layouts:  # from the old weights
                writes.append(partial(vars(owners[-1]).pop, key, None))

        def load() -> None:
            for write in writes:
                write()

        return load

    def _plan(
        self, arrays: Arrays, notes: Notes | None, optional: Container[str]
    ) -> dict[str, Any]:
        """The layouts to put in place. It leaves in `arrays` only what is to be used."""
        saved, own = notes or Notes(), self.notes
        paths = [
            p for p, x in arrays.items() if (p in saved.items if notes else self._is_item(p, x))
        ]
        items = {path: from_item(path, arrays.pop(path), own.layouts.get(path)) for path in paths}
        for path in [p for p, x in items.items() if type(x) is list and x[0] == "fixed"]:
            saved.fixed.setdefault(path, items.pop(path)[1])
        self._check_fixed(saved)
        layouts = self._wanted(saved, saved.layouts | items)
        for path, arguments in saved.grids.items():
            is_other = own.grids.get(path, arguments) != arguments and path in arrays
            if is_other and arrays[path].shape != self.values[path].shape:  # as was asked for
                del arrays[path], layouts[path]
        if not notes:
            layouts |= {path: ["array", path] for path in arrays if self._is_made_later(path)}
        described = {path for path in arrays if holder(path, layouts)}
        # What has a layout may be absent from the state, and if that has layouts, may have changed.
        changing = {*items, *self.inherited, *(layouts | own.layouts if notes else ())}
        self._check_names(arrays, described, changing, optional)
        for path, x in self.values.items():
            is_fixed = saved.origin(path) and own.origin(path)
            if path in arrays and (is_fixed or not (holder(path, changing) or self._varies(path))):
                self._check_fit(path, arrays)
                arrays[path] = _in_dtype(arrays[path], x.dtype)
        for path in arrays.keys() - described:
            if whole := holder(path, own.layouts):
                layouts.setdefault(whole, own.layouts[whole])
        return layouts

    def _writes(self, arrays: Arrays, layouts: dict[str, Any], saved: Notes) -> list[Write]:
        writes: list[Write] = []
        built: dict[str, Any] = {}
        shared = {*self.notes.shared} & {*saved.shared}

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

        for path, layout in layouts.items():
            member = self.members.get(path)
            if not (
                member and (self._is_the_users(member, saved) or self._is_record(member, saved))
            ):
                new = from_layout(layout, restored, member and member.value)
                if not (member and self._stays(member, layout, new)):
                    owner, key = self._slot(path)
                    writes.append(partial(_put, owner, key, new))
        for path, x in self.values.items():
            if path in arrays and not holder(path, layouts):
                if isinstance(x, Tensor) or (_is_writable(x) and x.dtype == arrays[path].dtype):
                    writes.append(partial(_fill, x, arrays[path]))
                elif not np.array_equal(x, arrays[path], equal_nan=True):
                    raise ValueError(f"{path} cannot be set. Keep it in a list, not a tuple.")
        return writes

    def _is_the_users(self, member: Member, saved: Notes) -> bool:
        """Whether it is an unread field of the very object that was saved, and so not lost."""
        lent = holder(member.path, self.notes.borrowed)
        if not lent or saved.borrowed.get(lent) != self.notes.borrowed[lent]:
            return False
        name = member.path.removeprefix(f"{lent}.").partition(".")[0]
        return not all(map(self._methods.may_read, (self.members[lent].key, name)))

    def _is_record(self, member: Member, saved: Notes) -> bool:
        """Whether it is a number, such as the best loss, of a loop that restores its own model."""
        owner = member.owners[-1]
        if not (isinstance(member.value, Real) and is_module(owner)):
            return False
        codes = {k: getattr(x, "__code__", None) for k, x in inherited(type(owner))}
        loops = {k for k, code in codes.items() if code and "load_state_dict" in code.co_names}
        if not loops or saved.model != identity(self.model):
            return False
        objects = [member.value for member in self._all]
        is_kept = member.key in Mentions(objects, loops).assigned
        return is_kept and not reached(objects, codes.keys() - loops).may_read(member.key)

    def _stays(self, member: Member, layout: Any, new: Any) -> bool:
        path, old, _, key = member
        if path in self.inherited:  # a copy would only hide the class's
            return layout == self.notes.layouts[path] and digest(new) == digest(old)
        is_log = path not in self.notes.as_built and _is_longer_log(old, new)
        return is_log and not self._forward.may_read(key)

    # A state without notes

    def _is_item(self, path: str, array: NDArray[Any]) -> bool:
        """Whether it stands for Python data, as `State.copy` writes it."""
        if array.shape or path in self.values:
            return is_written_out(array)
        if type(self.notes.layouts.get(path)) in (bool, int, float):
            return True
        is_inside = holder(path, self.notes.layouts) not in (path, "")
        return not is_inside and self._is_made_later(path, or_read=True)

    def _is_made_later(self, path: str, or_read: bool = False) -> bool:
        """Whether a new model lacks it until `fit` or its own code assigns it."""
        if path in self.values or self._is_declined(path) or not (slot := self._slot(path)):
            return False
        owner, name = slot
        is_lazy = isinstance(getattr(type(owner), str(name), None), cached_property)
        may_be_weight = not self._code.read.isdisjoint(("Parameter", "Tensor"))
        is_known = is_lazy or name in self._code.assigned or (or_read and name in self._code.read)
        return name == "classes_" or (is_known and not may_be_weight)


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


def _in_dtype(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats take the model's precision. Integers stay integers, unless that would round."""
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype, copy=False)
    return cast if dtype.kind == "f" or np.array_equal(cast, array) else array


def _fill(target: Any, array: NDArray[Any]) -> None:
    if isinstance(target, Tensor):
        target.data = array
        past_of(target).is_new = False
    else:
        target[...] = array


def _put(owner: Any, key: Any, value: Any) -> None:
    if is_module(owner) or is_plain_object(owner):
        object.__setattr__(owner, key, value)
    else:
        owner[key] = value
