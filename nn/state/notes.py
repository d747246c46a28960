"""What a state dict says beside its arrays. A checkpoint keeps it as JSON."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from numpy.typing import NDArray

from .layouts import as_item, is_all_named

# Of data that is as `__init__` left it. For arrays, their sizes are noted instead.
GIVEN, MADE = "given", "made"
_identities: dict[int, tuple[Callable[[], Any], str]] = {}


@dataclass
class Notes:
    """Each dict is by path in the model."""

    layouts: dict[str, Any] = field(default_factory=dict)
    as_built: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, dict[str, float]] = field(default_factory=dict)  # behind what was MADE
    grids: dict[str, dict[str, float]] = field(default_factory=dict)  # behind unchanged arrays
    shared: list[str] = field(default_factory=list)  # the arrays that are views of one another
    fixed: dict[str, str] = field(default_factory=dict)  # what a load cannot set, in words
    outside: dict[str, list[float]] = field(default_factory=dict)  # the digest of each global
    others: dict[str, str] = field(default_factory=dict)  # the identity of what no layout holds
    borrowed: dict[str, str] = field(default_factory=dict)  # and of each object that it was given
    # A file needs neither of these.
    items: list[str] = field(default_factory=list)  # the layouts that are also items of the dict
    model: str = ""  # its identity

    @classmethod
    def from_json(cls, written: Mapping[str, Any]) -> Self:
        return cls(**{x.name: written[x.name] for x in fields(cls) if x.name in written})

    def to_json(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("items", "model")}

    def origin(self, path: str) -> str | None:
        """GIVEN, MADE or sizes, if `path` is in an attribute that is as `__init__` left it."""
        return self.as_built.get(holder(path, self.as_built))

    def spare(self) -> dict[str, Any]:
        """The layouts that would be items, had they changed since `__init__`."""
        found = {path: ["fixed", x] for path, x in self.fixed.items()} | self.layouts
        found = {path: x for path, x in found.items() if not is_all_named(x)}
        return {
            path: x for path, x in found.items() if self.origin(path) and path not in self.items
        }

    def on(self, arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        state = Noted(arrays)
        vars(state)["_notes"] = self
        return state


class Noted(OrderedDict[str, NDArray[Any]]):
    def __missing__(self, path: str) -> NDArray[Any]:
        """Data that is as it was built is no item, but in another model's state it may be one."""
        notes = notes_of(self) or Notes()
        if path not in notes.spare():
            raise KeyError(path)
        return as_item(notes.spare()[path])


def notes_of(state: Mapping[str, Any]) -> Notes | None:
    return getattr(state, "_notes", None)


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
