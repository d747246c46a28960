"""Putting a state back: every check comes first, so that a load changes all or nothing."""

import copy
import warnings
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.tensors import Tensor, overwrite, value_of
from tinygrad_it.tensors.stores import refuse_argument

from .building import built_of
from .fixed import in_words
from .homes import leave_orders, orders_of, past_of
from .layouts import arrays_in, as_kind, from_layout
from .matching import Matching, Unmatched, difference
from .members import FROM_FIT, Member, inherited, is_leaf, is_module, is_record
from .notes import Notes, as_item, from_item, holder, identity, is_written_out, notes_of
from .writes import settle

Write = Callable[[], object]
Arrays = dict[str, NDArray[Any]]


class Target(Matching):
    """A model that a state is to be loaded into."""

    def loader(
        self, state: Mapping[str, Any], strict: bool = True, optional: Container[str] = ()
    ) -> Callable[[], Unmatched]:
        """Check that `state` fits, and return a function that puts it in place."""
        self.strict, notes = strict, notes_of(state)
        for array in state.values():
            refuse_argument(array, "load_state_dict")
        arrays = {path: as_data(value_of(array)) for path, array in state.items()}
        saved = self._with_items(arrays, notes)
        if strict:
            self._check_fixed(saved, is_complete=bool(notes and (notes.is_whole or notes.model)))
        layouts = self._wanted(arrays, saved)
        if not notes:
            self._keep_given_data(arrays)
            layouts |= {path: ["array", path] for path in arrays if self._is_made_later(path)}
        described = {path for path in arrays if holder(path, layouts)}
        # What has a layout may be absent from the state, and if that has layouts, may have changed.
        changing = {*(layouts | self.notes.layouts if notes else saved.layouts)}
        changing |= self.inherited | self.borrowed
        unmatched = self._check_names(arrays, described, changing, optional, bool(notes))
        matrices = (path for path in unmatched.missing_keys if self.values[path].ndim > 1)
        for head, dot, _ in (path.rpartition(".") for path in matrices):
            layouts.pop(f"{head}{dot}_fit_classes", None)  # they name the rows that were left out
        for path, x in self.values.items():
            is_sized = holder(path, saved.sizes) and holder(path, self.notes.sizes)
            if path in arrays and (is_sized or not (holder(path, changing) or self._varies(path))):
                self._check_fit(path, arrays)
                arrays[path] = _in_dtype(arrays[path], x.dtype)
        for path in arrays.keys() - described:
            if whole := holder(path, self.notes.layouts):
                layouts.setdefault(whole, self.notes.layouts[whole])
        writes = [*self._writes(arrays, layouts, saved), *self._leftovers(state, notes)]

        def load() -> Unmatched:
            for write in writes:
                write()
            if hasattr(self.model, "feature_names_in_"):
                leave_orders(self.model, orders_of([self.model]))
            elif notes and (strict or notes.orders):
                leave_orders(self.model, notes.orders)
            settle()
            return unmatched

        return load

    def _with_items(self, arrays: Arrays, notes: Notes | None) -> Notes:
        """A copy of the notes, into which the items that stand for Python data are moved."""
        saved = copy.deepcopy(notes) if notes else Notes(shared=self.notes.shared)
        for path in {*saved.items} - arrays.keys():  # taken out on purpose
            saved.layouts.pop(path, None)
        for path in [path for path, x in arrays.items() if self._is_item(path, x, notes)]:
            item = arrays.pop(path)
            if path in saved.layouts and np.array_equal(item, as_item(saved.layouts[path])):
                continue
            layout = from_item(item, self.notes.layouts.get(path))
            saved.settings.pop(path, None)
            if layout is ...:
                saved.layouts.pop(path, None)
                message = f"{path} is no number or array, and has no average: it stays as it is."
                warnings.warn(message, stacklevel=4)
            elif type(layout) is list and layout[0] == "fixed":
                saved.fixed[path] = layout[1]
            else:
                saved.layouts[path] = layout
        return saved

    def _wanted(self, arrays: Arrays, saved: Notes) -> dict[str, Any]:
        """The layouts to put in place. It leaves in `arrays` only what is to be used."""
        wanted: dict[str, Any] = {}
        for path, layout in saved.layouts.items():
            if self._is_declined(path) or self._is_kept(path, layout, saved, arrays):
                continue
            if self._slot(path):
                is_foreign = saved.source(path) == "" and path not in self.members
                wanted |= {} if is_foreign else {path: layout}
            elif self.strict and path not in self.values and saved.source(path) != "":
                member = self.members.get(path)
                if self.reads(member) if member else self._minds_absence(path):
                    raise difference(path, self._attribute(path), "holds no data, but did")
        return wanted

    def _keep_given_data(self, arrays: Arrays) -> None:
        """Bare arrays do not say how they were built, but the model knows if it was given data."""
        for path, layout in self.notes.layouts.items():
            has_data = getattr(built_of(self.members[path]), "has_data", False)
            if has_data or holder(path, self.borrowed):
                layout = ["array", path] if path in arrays else layout
                self._is_kept(path, layout, Notes(settings={path: "?"}), arrays)

    def _leftovers(self, state: Mapping[str, Any], saved: Notes | None) -> Iterator[Write]:
        """Data that the saved model lacked. What the model's code made or cached is dropped."""
        for kind in {type(member.value) for member in self._all}:
            yield from (x.cache_clear for _, x in inherited(kind) if hasattr(x, "cache_clear"))
        for path in self.notes.layouts:
            member = self.members[path]
            owner, name = member.owners[-1], str(member.key)
            if path in state or path in self.inherited:
                continue
            if isinstance(getattr(type(owner), name, None), cached_property):
                if not (saved and path in saved.layouts):  # it is from the old weights
                    yield partial(vars(owner).pop, name, None)
            elif saved and (saved.is_whole or saved.model) and not holder(path, saved.layouts):
                is_made = name in self._code.assigned and name not in getattr(owner, "_built", ())
                is_anothers = self.strict and saved.model != identity(self.model)
                if name in FROM_FIT and (saved.is_whole or (is_anothers and name != "classes_")):
                    yield partial(vars(owner).pop, name, None)
                elif self.notes.source(path) != "" and self._minds_absence(path):
                    if is_made and is_module(owner):
                        yield partial(vars(owner).pop, name, None)
                    elif self.strict:
                        raise difference(path, self._attribute(path), "is set, but was not")

    def _writes(self, arrays: Arrays, layouts: dict[str, Any], saved: Notes) -> list[Write]:
        writes: list[Write] = []
        built: dict[str, Any] = {}
        twins: dict[tuple[int, str], Any] = {}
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
            if not (member and self._is_record(member, saved)):
                new = from_layout(layout, restored, member and member.value)
                if member and isinstance(member.value, list | dict | set | deque):
                    new = twins.setdefault((id(member.value), repr(layout)), new)  # shared still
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

    def _is_record(self, member: Member, saved: Notes) -> bool:
        """Whether a model that goes back to its own state keeps it, as it does its best loss."""
        path, x, owners, _ = member
        if saved.model != identity(self.model) or self.notes.source(path) is not None:
            return False
        is_sized = path in self.notes.sizes or isinstance(x, Tensor | np.ndarray)
        if saved.layouts.get(path) == self.notes.layouts.get(path):
            is_sized |= any(map(is_leaf, arrays_in(x)))
        is_buffer = is_sized and is_module(owners[-1]) and not np.isscalar(x)
        while not is_module(member.owners[-1]):  # an object goes back whole, or not at all
            member = self.members[holder(member.path.rpartition(".")[0], self.members)]
        return not (is_buffer or member.key in FROM_FIT or self.reads(member, self._forward))

    def _stays(self, member: Member, layout: Any, new: Any) -> bool:
        path, old, _, key = member
        is_same = layout == self.notes.layouts.get(path)
        if path in self.inherited:  # a copy would only hide the class's
            return is_same and in_words(new) == in_words(old)
        if is_same and in_words(new) == in_words(old) and not any(True for _ in arrays_in(old)):
            return True  # others may hold it too
        is_log = self.notes.source(path) is None and _is_longer_log(old, new)
        return is_log and not self._forward.may_read(key)

    def _is_item(self, path: str, array: NDArray[Any], notes: Notes | None) -> bool:
        """Whether it stands for Python data, as `State.copy` writes it."""
        if notes and path in notes.items:
            return True
        if array.shape or path in self.values:
            return is_written_out(array)
        if type((notes or self.notes).layouts.get(path)) in (bool, int, float):
            return True
        is_inside = holder(path, self.notes.layouts) not in (path, "")
        return not (notes or is_inside) and self._is_made_later(path, or_read=True)

    def _is_made_later(self, path: str, or_read: bool = False) -> bool:
        """Whether a new model lacks it until `fit` or its own code assigns it."""
        is_barred = path in self.values or self._is_declined(path) or holder(path, self.borrowed)
        if is_barred or not (slot := self._slot(path)):
            return False
        owner, name = slot
        is_lazy = isinstance(getattr(type(owner), str(name), None), cached_property)
        may_be_weight = not self._code.read.isdisjoint(("Parameter", "Tensor"))
        is_known = is_lazy or name in self._code.assigned or (or_read and name in self._code.read)
        return name in FROM_FIT or (is_known and not may_be_weight)


def _is_longer_log(old: Any, new: Any) -> bool:
    """Whether entries were only added since, as to a list of losses. Going back would lose them."""
    if isinstance(old, dict) and isinstance(new, dict):
        logs = (_is_longer_log(x, new.get(key, [])) for key, x in old.items())
        return bool(old) and new.keys() <= old.keys() and all(logs)
    is_longer = type(old) is type(new) is list and len(old) >= len(new)
    return is_longer and list(map(in_words, old[: len(new)])) == list(map(in_words, new))


def _is_writable(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.flags.writeable


def _in_dtype(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats take the model's precision. Integers stay integers, unless that would round."""
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype, copy=False)
    return cast if dtype.kind == "f" or np.array_equal(cast, array) else array


def _fill(target: Any, array: NDArray[Any]) -> None:
    if isinstance(target, Tensor):
        overwrite(target, array)
        if target.is_weight:
            past_of(target).is_loaded = True
    else:
        target[...] = array


def _put(owner: Any, key: Any, value: Any) -> None:
    if is_record(owner):
        object.__setattr__(owner, key, value)
    else:
        owner[key] = value
