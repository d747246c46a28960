"""Everything outside a function that it could read: its closure, its globals and their attributes.

A program has these values built in, so `jit` checks them before each call. An attribute counts if
any code that the function can reach mentions its name. The search leaves out the code of libraries.
"""

import array
import functools
import gc
import io
import random
import sys
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Container, Iterable, Iterator, MappingView
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..core.graph import Node
from ..core.table import StandIn
from ..modes import Variables
from ..tensors import Tensor
from .bytecode import names_read
from .errors import is_foreign, is_library

PLAIN = (bool, int, float, complex, str, bytes, types.NoneType, np.generic, np.dtype, slice, range)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_TALLIES = (int, float, list, deque, dict)
_BUFFERS = (set, bytearray, array.array, memoryview)
_BY_COMPUTED_NAME = frozenset({
    "getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "methodcaller",
})  # fmt: skip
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
    def __init__(self, roots: Iterable[Any], used: Iterable[str] = ()) -> None:
        """`used`: names that count even if they are only added to, as other code reads them."""
        self.tensors: set[Tensor] = set()
        self.watches: list[Watch] = []
        self.fixtures: list[Watch] = []  # such as methods: checked, but never assigned to
        self.containers: list[Any] = []  # lists, dicts, sets and arrays, whose contents may change
        self.generators: list[Any] = []
        self.iterators: list[Any] = []
        self.user_names: set[str] = set()
        self.user_globals: set[str] = set()
        self._names: set[str] = set()  # of attributes
        self._used = set(used)  # the names that are not only added to
        self._seen: dict[Any, Any] = {}
        self._waiting = list(roots)
        self._objects: list[tuple[Any, set[str]]] = []  # each with the names not yet looked at
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for item, unread in self._objects:  # new code may have brought new names
                self._read_attributes(item, unread)

    def arrays(self) -> list[Any]:
        """The arrays that it found."""
        found = [*[watch.value for watch in self.watches], *self.containers]
        return [item for item in found if isinstance(item, np.ndarray)]

    def _watch(self, path: str, holder: Any, value: Any) -> None:
        self.watches.append(Watch(path, holder, value))
        if not isinstance(value, np.ndarray):  # the watch covers its contents
            self._waiting.append(value)

    def _visit(self, item: Any) -> None:
        if isinstance(item, Tensor):
            self.tensors.add(item)
        if isinstance(item, (*PLAIN, StandIn, Variables)) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, GENERATORS) or item is np.random or item is random:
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
        elif isinstance(item, weakref.ref):
            self._waiting.append(item())
        elif isinstance(item, ContextVar):
            self.fixtures.append(Watch("{}.get(None)", item, item.get(None)))
            self._waiting.append(item.get(None))
        elif isinstance(item, Iterator) and is_library(type(item).__module__):
            if not isinstance(item, io.IOBase) or item.closed or item.readable():  # not a log
                self.iterators.append(item)
        elif isinstance(item, types.MappingProxyType | MappingView):
            self._waiting += gc.get_referents(item)  # the dict behind it
        elif isinstance(item, UserDict | UserList | ChainMap):
            self._waiting.append(vars(item))
            self._visit_object(item)
        elif isinstance(item, types.ModuleType):
            if not is_library(item.__name__):
                self._visit_object(item)
        elif isinstance(item, type):
            if not is_library(item.__module__) and not is_foreign(item.__module__):
                self._visit_object(item)
        elif hasattr(type(item), "__array__") or isinstance(item, _BUFFERS):
            self.containers.append(item)
            if hasattr(type(item), "columns"):  # a table is read by their names
                self.fixtures.append(Watch("{}.columns", item, item.columns))
        elif isinstance(item, list | tuple | frozenset | deque | dict):
            if not isinstance(item, tuple | frozenset):
                self.containers.append(item)
            self._waiting += [*item, *item.values()] if isinstance(item, dict) else item
            if not is_library(type(item).__module__):
                self._visit_object(item)
        elif is_library(type(item).__module__) and "__wrapped__" in _own_attributes(item):
            self._waiting.append(item.__wrapped__)
        elif type(item).__module__.startswith("tinygrad_it."):  # such as a user's primitive
            self._waiting += _own_attributes(item).values()
        else:
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        names, ours = names_read(code), is_library(scope.get("__name__"))
        if is_foreign(scope.get("__name__")):  # what it calls would lead through a whole library
            for name in names.globals & names.used & scope.keys():
                if isinstance(scope[name], (*PLAIN, np.ndarray)):
                    self._watch(f"{{}}[{name!r}]", scope, scope[name])
            ours = True
        if str(scope.get("__name__")).startswith("nn.") or not ours:
            self._names |= names.attributes
            self._used |= _of_modules(names.used) if ours else names.used
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in names.cells and not _is_empty(cell):
                if ours:
                    self._waiting.append(cell.cell_contents)
                elif _matters(name, cell.cell_contents, self._used):
                    self._watch("{}.cell_contents", cell, cell.cell_contents)
        if ours:
            return
        self.user_names |= names.globals | names.attributes
        self.user_globals |= names.globals
        self.fixtures.append(Watch("{}.__code__", function, code))  # a notebook's autoreload
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._watch(f"{{}}.{name}", function, getattr(function, name))
        for name in names.imports:  # `import a.b` gives a, and `from a.b import c` reads a.b
            self._waiting += map(sys.modules.get, (name, name.partition(".")[0]))
        for name in names.globals & scope.keys():
            if (id(scope), name) not in self._seen and _matters(name, scope[name], self._used):
                self._seen[id(scope), name] = None
                self._watch(f"{{}}[{name!r}]", scope, scope[name])
        if vars(function):
            self._objects.append((function, set(vars(function))))

    def _visit_object(self, item: Any) -> None:
        names = {*_own_attributes(item), "__dict__"}
        for kind in (item if isinstance(item, type) else type(item)).__mro__:
            if not is_library(kind.__module__) or _is_from_nn(kind):
                names |= vars(kind).keys()
        self._objects.append((item, names))

    def _read_attributes(self, item: Any, unread: set[str]) -> None:
        computed = not self.user_names.isdisjoint(_BY_COMPUTED_NAME)
        if isinstance(item, types.ModuleType):
            computed = computed and not is_foreign(item.__name__)
        elif any(is_foreign(kind.__module__) for kind in type(item).__mro__):
            computed = True  # its methods are not searched, so they might read any of its data
        is_instance = not isinstance(item, types.ModuleType | types.FunctionType)
        own = {} if isinstance(item, type) else _own_attributes(item)
        if computed and is_instance and "__dict__" in unread and not _is_from_nn(type(item)):
            unread.remove("__dict__")
            self._waiting.append(own)  # an attribute that is not there yet counts too
        for name in unread - {"__dict__"}:
            special = name.startswith("__")
            if not (name in self._names or (computed and not special) or (special and is_instance)):
                continue
            if name in own and not computed and not _matters(f".{name}", own[name], self._used):
                continue
            unread.remove(name)
            if name not in own:
                self._read_member(item, name)
            elif not special and name.isidentifier():
                self._watch(f"{{}}.{name}", item, own[name])

    def _read_member(self, item: Any, name: str) -> None:
        """An attribute that comes from a class."""
        is_class, special = isinstance(item, type), name.startswith("__")
        kinds = (item if is_class else type(item)).__mro__
        members = [vars(kind)[name] for kind in kinds if name in vars(kind)]
        first = members[0]
        if not hasattr(first, "__get__") or isinstance(first, types.MemberDescriptorType):
            if not special and hasattr(item, name):
                self._watch(f"{{}}.{name}", item, getattr(item, name))
        elif is_foreign(next(kind for kind in kinds if name in vars(kind)).__module__):
            return
        elif name not in _NOT_WHILE_COMPUTING or is_class:
            self._waiting += members  # code, and `super()` may reach it all
            if isinstance(first, types.FunctionType) and not is_library(first.__module__):
                path = f"{{}}.{name}" + ".__func__" * (not is_class)
                self.fixtures.append(Watch(path, item, first))


def _matters(name: str, value: Any, used: Container[str]) -> bool:
    """A tally or a log does not: adding to it is a side effect, as printing is."""
    return name in used or not isinstance(value, _TALLIES)


def _of_modules(used: Iterable[str]) -> set[str]:
    """Those of the names in nn's code that could be attributes of the user's objects."""
    return {name for name in used if name[0] == "." and not hasattr(Node, name[1:])}


def _is_from_nn(kind: type) -> bool:
    return kind.__module__.startswith("nn.")


def _is_empty(cell: types.CellType) -> bool:
    return cell == types.CellType()


def _own_attributes(item: Any) -> Any:
    return getattr(item, "__dict__", {})
