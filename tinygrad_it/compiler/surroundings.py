"""Everything outside a function that it could read: its closure, its globals and their attributes.

A program has these values built in, so `jit` checks them before each call. An attribute counts if
any code that the function can reach mentions its name.
"""

import functools
import random
import types
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.modes import Variables
from ..core.table import StandIn
from .bytecode import names_read
from .errors import is_library

PLAIN = (bool, int, float, complex, str, bytes, types.NoneType, np.generic, np.dtype, slice, range)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_BY_COMPUTED_NAME = frozenset({"getattr", "hasattr", "vars", "__dict__", "asdict", "attrgetter"})
_NOT_WHILE_COMPUTING = frozenset({
    "__init__", "__new__", "__post_init__", "__del__", "__repr__", "__str__", "__setattr__",
    "__getstate__", "__setstate__", "__reduce__", "__init_subclass__",
})  # fmt: skip


class Watch(NamedTuple):
    """`value` was read from `holder` by the expression `path`, in which {} is the holder."""

    path: str
    holder: Any
    value: Any


class Surroundings:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.watches: list[Watch] = []
        self.containers: list[Any] = []  # lists, dicts, sets and arrays, whose contents may change
        self.generators: list[Any] = []
        self.user_names: set[str] = set()
        self._names: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._waiting = list(roots)
        self._objects: list[tuple[Any, set[str]]] = []  # each with the names not yet looked at
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for item, unread in self._objects:  # new code may have brought new names
                self._read_attributes(item, unread)

    def _watch(self, path: str, holder: Any, value: Any) -> None:
        self.watches.append(Watch(path, holder, value))
        if not isinstance(value, np.ndarray):  # the watch covers its contents
            self._waiting.append(value)

    def _visit(self, item: Any) -> None:
        if isinstance(item, (*PLAIN, StandIn, Variables)) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, GENERATORS):
            self.generators.append(item)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, types.MethodType):
            self._waiting += (item.__self__, item.__func__)
        elif isinstance(item, types.BuiltinMethodType) or hasattr(type(item), "__func__"):
            self._waiting += (getattr(item, "__self__", None), getattr(item, "__func__", None))
        elif isinstance(item, functools.partial):
            self._waiting += (item.func, item.args, item.keywords)
        elif isinstance(item, property | functools.cached_property):
            self._waiting.append(item.fget if isinstance(item, property) else item.func)
        elif isinstance(item, types.ModuleType | type):
            if not is_library(item.__module__ if isinstance(item, type) else item.__name__):
                self._visit_object(item)
        elif hasattr(type(item), "__array__") or isinstance(item, set | bytearray):
            self.containers.append(item)
        elif isinstance(item, list | tuple | deque | dict):
            if not isinstance(item, tuple):
                self.containers.append(item)
            self._waiting += item.values() if isinstance(item, dict) else item
            if not is_library(type(item).__module__):
                self._visit_object(item)
        elif is_library(type(item).__module__) and "__wrapped__" in _own_attributes(item):
            self._waiting.append(item.__wrapped__)
        elif type(item).__module__.startswith("tinygrad_it."):  # such as a user's primitive
            self._waiting += _own_attributes(item).values()
        else:
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        names, ours = (
            names_read(function.__code__),
            is_library(function.__globals__.get("__name__")),
        )
        if function.__globals__.get("__package__") == "nn" or not ours:
            self._names |= names.attributes
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name in names.cells and cell != types.CellType():
                if ours:
                    self._waiting.append(cell.cell_contents)
                else:
                    self._watch("{}.cell_contents", cell, cell.cell_contents)
        if ours:
            return
        self.user_names |= names.globals | names.attributes
        self._waiting += (*(function.__defaults__ or ()), function.__kwdefaults__)
        for name in names.globals & function.__globals__.keys():
            if (key := hash((id(function.__globals__), name))) not in self._seen:
                self._seen[key] = None
                self._watch(f"{{}}[{name!r}]", function.__globals__, function.__globals__[name])
        if vars(function):
            self._objects.append((function, set(vars(function))))

    def _visit_object(self, item: Any) -> None:
        names = set(_own_attributes(item))
        for kind in (item if isinstance(item, type) else type(item)).__mro__:
            if not is_library(kind.__module__) or kind.__module__.startswith("nn."):
                names |= vars(kind).keys()
        self._objects.append((item, names))

    def _read_attributes(self, item: Any, unread: set[str]) -> None:
        computed = not self.user_names.isdisjoint(_BY_COMPUTED_NAME)
        is_instance = not isinstance(item, types.ModuleType | types.FunctionType)
        for name in list(unread):
            special = name.startswith("__")
            if not (name in self._names or (computed and not special) or (special and is_instance)):
                continue
            unread.remove(name)
            if name in _own_attributes(item) and not isinstance(item, type):
                if not special and name.isidentifier():
                    self._watch(f"{{}}.{name}", item, vars(item)[name])
                continue
            kinds = (item if isinstance(item, type) else type(item)).__mro__
            members = [vars(kind)[name] for kind in kinds if name in vars(kind)]
            is_slot = isinstance(members[0], types.MemberDescriptorType)
            if hasattr(members[0], "__get__") and not is_slot:  # code; `super()` may reach it all
                if name not in _NOT_WHILE_COMPUTING or isinstance(item, type):
                    self._waiting += members
            elif not special and hasattr(item, name):
                self._watch(f"{{}}.{name}", item, getattr(item, name))


def _own_attributes(item: Any) -> Any:
    return getattr(item, "__dict__", {})
