"""A state dict: its items, and what it says beside them. A checkpoint keeps that as JSON."""

import json
import os
import weakref
import zlib
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .homes import orders_around
from .layouts import is_numeric

_MARK = b"layout:"
_identities: dict[int, tuple[Callable[[], Any], str]] = {}


@dataclass
class Notes:
    """Each dict is by path in the model."""

    layouts: dict[str, Any] = field(default_factory=dict)  # what a load can set
    fixed: dict[str, str] = field(default_factory=dict)  # what it can only compare, in words
    outside: dict[str, list[float]] = field(default_factory=dict)  # the digest of each global
    settings: dict[str, str] = field(default_factory=dict)  # each with its `Built.source`
    sizes: dict[str, str] = field(default_factory=dict)  # of the arrays that are as large as built
    shared: list[str] = field(default_factory=list)  # the arrays that are views of one another
    is_whole: bool = False  # whether it has the settings of built-in layers too, as a file does
    orders: list[list[str]] = field(default_factory=list, compare=False)  # of a part's columns
    # A file needs none of these.
    lost: str = ""  # why its items alone would not do
    items: list[str] = field(default_factory=list)  # the layouts that are also items of the dict
    model: str = ""  # its identity

    @classmethod
    def from_json(cls, written: Mapping[str, Any]) -> Self:
        return cls(**{x.name: written[x.name] for x in fields(cls) if x.name in written})

    def to_json(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("lost", "items", "model")}

    def source(self, path: str) -> str | None:
        """None unless `path` is in a setting: what `__init__` set, and is still the same."""
        return self.settings.get(holder(path, self.settings))


class Noted(dict[str, NDArray[Any]]):
    notes: Notes

    def __missing__(self, path: str) -> NDArray[Any]:
        """Data that is as it was built is no item, but in another model's state it may be one."""
        if self.notes.source(path) is None or path in self.notes.items:
            raise KeyError(path)
        return as_item(self.notes.layouts.get(path, ["fixed", self.notes.fixed.get(path)]))


class Carrier(np.ndarray):
    """A state dict's first item. It takes the notes into a copy that is made item by item."""

    carried: tuple[set[str], Notes] | None

    def __array_finalize__(self, source: Any) -> None:
        self.carried = getattr(source, "carried", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _Incomplete(Carrier):
    _computes_as_numpy_does = True

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func in (np.savez, np.savez_compressed) and self.carried:
            raise TypeError(self.carried[1].lost)
        return super().__array_function__(func, types, args, kwargs)


def bare_notes(model: Any) -> Notes:
    return Notes(orders=orders_around(model), model=identity(model))


def noted(arrays: Mapping[str, Any], notes: Notes) -> Noted:
    state = Noted(arrays)
    state.notes = notes
    for path in [*arrays][:1]:
        kind = _Incomplete if notes.lost else Carrier
        state[path] = carrier = arrays[path].view(kind).copy()  # so that its views hold it
        carrier.carried = {*arrays}, notes
    return state


def notes_of(state: Mapping[str, Any]) -> Notes | None:
    carried = (x.carried for x in state.values() if isinstance(x, Carrier) and x.carried)
    # Beside other items, empty notes would only say that those are not there.
    keys = state.keys()
    fit = (
        x for names, x in carried if names == keys or (names < keys and x != Notes(model=x.model))
    )
    copied = next(fit, None)
    return getattr(state, "notes", copied) if isinstance(state, Noted) else copied


def as_item(layout: Any) -> NDArray[Any]:
    """A number as itself, and the rest as JSON, padded so that two states can be added up."""
    if type(layout) in (bool, int, float) and is_numeric(number := np.array(layout)):
        return number
    text = _sealed(json.dumps(layout).encode())
    size = next(16**n for n in range(3, 16) if 16**n >= len(text))
    return np.frombuffer(text.ljust(size, b"\0"), np.uint8).astype(float)


def _sealed(text: bytes) -> bytes:
    return b"%s%08x%s" % (_MARK, zlib.crc32(text), text)


def is_written_out(item: NDArray[Any]) -> bool:
    """Whether it begins with the mark, or has been scaled from one that did."""
    if item.ndim != 1 or len(item) < len(_MARK) or not is_numeric(item) or not item[0]:
        return False
    return np.allclose(item[: len(_MARK)] / item[0] * _MARK[0], list(_MARK), 1e-3)


def from_item(item: NDArray[Any], old: Any) -> Any:
    """The layout, or `...` if arithmetic has mixed two of them."""
    if not item.shape:  # a count is still a whole number after states have been averaged
        x = item.item()
        return type(old)(round(x)) if type(old) in (bool, int) and _is_whole(item) else x
    written = item.round().astype(np.uint8).tobytes().rstrip(b"\0")
    is_intact = _is_whole(item) and written == _sealed(text := written[len(_MARK) + 8 :])
    return json.loads(text) if is_intact else ...


def _is_whole(item: NDArray[Any]) -> bool:
    return bool(np.isfinite(item).all()) and np.allclose(item, np.rint(item), 1e-12, 0)


def holder(path: str, parents: Container[str]) -> str:
    """`path`, or the part of it that is among `parents`, or nothing."""
    while path and path not in parents:
        path = path.rpartition(".")[0]
    return path


def identity(x: Any) -> str:
    """A text that no other object has, in this process or another. An `id` is given out again."""
    if id(x) not in _identities or _identities[id(x)][0]() is not x:
        held = weakref.ref(x) if type(x).__weakrefoffset__ else lambda: x
        _identities[id(x)] = held, os.urandom(8).hex()
    return f"{os.getpid()} {_identities[id(x)][1]}"
