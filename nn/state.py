"""A model's state, taken out and put back.

Parameters and constant Tensors are always there, so their names are enough. Other data, such as an
array or a running mean, may be missing from a new model, or have another shape. So each attribute
that holds some gets a layout too.
"""

import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, value_of

from .layouts import arrays_in, fingerprint, from_layout, is_data, is_numeric, layout_of
from .members import (
    ATOMS,
    Member,
    attributes,
    contents,
    is_leaf,
    is_module,
    is_plain_object,
    is_result,
    is_view_of_weight,
    joined,
    search,
)

Layouts: TypeAlias = dict[str, Any]


class State:
    """What `model` holds now. Nothing is copied. `all_layouts` includes constant Tensors."""

    def __init__(self, model: Any, all_layouts: bool = False) -> None:
        self.members: dict[str, Member] = {}
        self.values: dict[str, Any] = {}  # Tensors and arrays, by path
        self.layouts: Layouts = {}
        self._names: dict[int, str] = {}  # one array may be held in several places
        done = None
        for member in search(model):
            path, value, owners, key = member
            if self.members.setdefault(path, member).value is not value:
                raise ValueError(f"two parts of the model are both called {path!r}. Rename one.")
            if done and path.startswith(done):
                continue
            if owners and _is_left_out(member):
                done = f"{path}."
            elif owners and is_data(value) and not isinstance(owners[-1], tuple | np.ndarray):
                done = f"{path}."
                is_changing = is_module(owners[-1]) and _has_changed(owners[-1], key, value)
                if is_changing or any(all_layouts or not is_leaf(x) for x in arrays_in(value)):
                    self.layouts[path] = layout_of(value, path, self._note)
                else:
                    self.values |= {
                        m.path: m.value for m in search(value, path) if is_leaf(m.value)
                    }
            elif isinstance(value, Tensor) or is_numeric(value):
                self.values[path] = value
            else:
                self.layouts |= {joined(path, key): x for key, x in _changing_numbers(value)}

    def _note(self, x: Any, path: str) -> str:
        self.values[path] = x
        return self._names.setdefault(id(x), path)

    def copy(self) -> dict[str, NDArray[Any]]:
        """The arrays. Any layouts travel with them, where PyTorch keeps its notes."""
        arrays = {path: np.array(value_of(x), order="C") for path, x in self.values.items()}
        return with_layouts(arrays, self.layouts) if self.layouts else arrays

    def generators(self) -> dict[str, Any]:
        """The sources of random numbers: streams such as Dropout's, and NumPy's generators."""
        found: dict[int, tuple[str, Any]] = {}
        for path, x, _, _ in self.members.values():
            if (isinstance(x, Variables) and "key" in x) or hasattr(type(x), "bit_generator"):
                found.setdefault(id(x), (path, x))
        return dict(found.values())

    def loader(self, state: Mapping[str, Any], optional: Container[str] = ()) -> Callable[[], None]:
        """Check that `state` fits, and return a function that puts it in place."""
        saved = getattr(state, "_metadata", {}).get("layouts")
        arrays = {path: as_data(value_of(array)) for path, array in state.items()}
        layouts = {path: x for path, x in (saved or {}).items() if self._slot(path)}
        described = {path for path in arrays if _holder(path, layouts)}
        # What has a layout may be absent from the state, and if that has layouts, may have changed.
        changing = {} if saved is None else layouts | self.layouts
        self._check_names(arrays, described, changing, optional)
        for path in self.values:
            if path in arrays and not _holder(path, changing):
                self._check_fit(path, arrays)
        writes: list[Callable[[], None]] = []
        built: dict[str, Any] = {}

        def restored(kind: str, path: str) -> Any:
            if path not in built:
                old = self.values.get(path)
                built[path] = _restored(kind, arrays[path], old, writes) if path in arrays else old
            return built[path]

        for path in arrays.keys() - described:
            if holder := _holder(path, self.layouts):
                layouts[holder] = self.layouts[holder]
        for path, layout in layouts.items():
            owner, key = self._slot(path)
            writes.append(partial(_put, owner, key, from_layout(layout, restored)))
        for path, x in self.values.items():
            if path in arrays and not _holder(path, layouts):
                writes.append(partial(_fill, x, arrays[path]))
        for path, (_, module, _, _) in self.members.items() if saved is not None else ():
            for key, first in module._reassigned.items() if is_module(module) else ():
                if first and joined(path, key) not in {**layouts, **arrays}:  # it has changed since
                    writes.append(partial(_put, module, key, *first))

        def load() -> None:
            for write in writes:
                write()

        return load

    def _slot(self, path: str) -> tuple[Any, ...]:
        """The owner and the key of `path`, if data may be put there."""
        parent, _, name = path.rpartition(".")
        if member := self.members.get(path):
            is_free = member.owners and not isinstance(member.owners[-1], tuple | np.ndarray)
            return (member.owners[-1], member.key) if is_free and is_data(member.value) else ()
        owner = self.members[parent].value if parent in self.members else None
        if isinstance(owner, dict | list):
            keys = [key for key, _ in contents(owner) if str(key) == name]
            is_named = isinstance(owner, dict) and all(type(key) is str for key in owner)
            return (owner, *(keys or [name])) if keys or is_named else ()
        is_record = is_module(owner) or is_plain_object(owner)
        is_free = not name.startswith("__") and is_data(getattr(owner, name, None))
        return (owner, name) if is_record and is_free else ()

    def _check_names(
        self,
        arrays: Mapping[str, Any],
        described: set[str],
        changing: Layouts,
        optional: Container[str],
    ) -> None:
        given = {id(self.values[path]) for path in arrays if path in self.values}
        missing = [
            path
            for path, x in self.values.items()
            if is_leaf(x) and id(x) not in given  # a shared one needs only one of its names
            if path not in optional and not _holder(path, changing)
        ]
        unexpected = sorted(arrays.keys() - self.values.keys() - described)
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


def with_layouts(arrays: Mapping[str, Any], layouts: Layouts) -> dict[str, NDArray[Any]]:
    state = OrderedDict(arrays)
    vars(state)["_metadata"] = {"layouts": layouts}
    return state


def _holder(path: str, parents: Container[str]) -> str:
    """`path`, or the part of it that is among `parents`, or nothing."""
    while path and path not in parents:
        path = path.rpartition(".")[0]
    return path


def _is_left_out(member: Member) -> bool:
    """A result that `forward` has kept is no state, unless it took the place of something else."""
    owner = member.owners[-1]
    if is_view_of_weight(member.value) or not is_module(owner):
        return is_view_of_weight(member.value)
    is_kept = is_result(member.value) and member.key not in owner._reassigned
    return is_kept or member.key in owner._unsaved


def _has_changed(module: Any, name: str, value: Any) -> bool:
    first = module._first_contents.get(name)
    return name in module._reassigned or (first is not None and first != fingerprint(value))


def _changing_numbers(x: Any) -> list[tuple[str, Any]]:
    """A module notes which numbers change. Elsewhere, those beside an array may count its parts."""
    if is_module(x):
        items = [(key, vars(x).get(key)) for key in x._reassigned if key not in x._unsaved]
    elif is_plain_object(x) and any(map(is_numeric, attributes(x).values())):
        items = list(attributes(x).items())
    else:
        return []
    return [(key, value) for key, value in items if type(value) in ATOMS]


def _restored(kind: str, array: NDArray[Any], old: Any, writes: list[Callable[[], None]]) -> Any:
    """An array is replaced, since the user may hold it too. A Tensor stays the same object."""
    if kind == "tensor" and is_leaf(old) and (old.shape, old.dtype) == (array.shape, array.dtype):
        writes.append(partial(_fill, old, array))
        return old
    if kind == "tensor":
        return Tensor(array)
    return np.array(array)[()] if kind == "scalar" else np.array(array)


def _fill(target: Any, array: NDArray[Any]) -> None:
    if isinstance(target, Tensor):
        target.data = array
    elif not np.array_equal(target, array):  # a constant table may be read-only
        target[...] = array


def _put(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, dict | list | deque):
        owner[key] = value
        return
    old = getattr(owner, key, ())
    if type(value) is dict and isinstance(old, dict):  # a defaultdict stays one
        items, value = value, copy.copy(old)
        value.clear()
        value.update(items)
    if value is not old:
        if is_module(owner):
            owner._note_change(key)
        object.__setattr__(owner, key, value)


def _overflows(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind != "f" or np.can_cast(array.dtype, dtype):
        return False
    return bool((np.isfinite(array) & (abs(array) > np.finfo(dtype).max)).any())
