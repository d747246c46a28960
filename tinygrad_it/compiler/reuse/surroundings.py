"""The objects outside a traced function that it has been found to reach, each under watch.

An attribute counts, in every object found so far, once a line that mentions its name is about to
run. What the attribute holds is then found in turn.
"""

import abc
import copyreg
import datetime
import functools
import gc
import logging
import random
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...core.graph import clock
from ...core.table import Primitive
from ...modes import Variables
from ...tensors import Tensor
from ..tracing.errors import Origin, origin_of
from ..tracing.lines import fields_of
from ..tracing.traced import Traced
from .guards import (
    CACHE,
    CONTAINERS,
    GENERATORS,
    MISSING,
    PLAIN,
    WRITABLE,
    Change,
    Contents,
    Namespace,
    Slot,
)
from .kinds import (
    REFLECTIVE,
    has_attributes,
    is_fixed,
    is_nns,
    is_the_engines,
    is_trusted,
    may_be_state,
    parts,
    patches_of,
    protocol_members,
    slots_of,
)
from .writes import is_writing_method, with_parts

ANY = "*"  # among the names that are assigned to
_MOST_WATCHED = 20_000  # items of containers. An object counts as ten
# What could not be undone, or not while another thread is at work, and so is stopped beforehand.
_FOR_GOOD = {
    "pop": deque, "popleft": deque, "set": ContextVar, "spawn": np.random.Generator,
    "resize": np.ndarray, "tofile": object, "__globals__": object, "__subclasses__": object,
    "dump": np.ndarray, "now": datetime.date, "utcnow": datetime.date, "today": datetime.date,
    "setflags": np.ndarray, "writeable": np.ndarray,
}  # fmt: skip
KEEPS = (
    "it keeps a traced value or a new weight in {}. Return it, or write it to a Tensor from "
    "outside with `t.data = ...`. Make the optimizer outside, and the layers too."
)
_ASKED_BY_NUMPY = {"shape", "ndim", "size", "real", "imag"}  # np.shape(x) tries x.shape


class Surroundings:
    def __init__(self) -> None:
        self.began_at = next(clock)
        # `copy` looks in this table, which would lead to every library that has added to it.
        self.found: dict[int, Any] = {id(copyreg.dispatch_table): copyreg.dispatch_table}
        self.kinds: dict[type, frozenset[str]] = {}  # of what was found, each with its slots
        self.tensors: set[Tensor] = set()
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)  # by their code's id
        self.watches: dict[Any, Namespace | Slot | Contents] = {}
        self.asked: set[str] = set()  # the names that `getattr` or `hasattr` was given
        self.stored: set[str] = set()  # the attributes that are assigned to
        self.assigned: set[Any] = set()  # names, or (id(holder), name) where that is known
        self.run_in_nn = {"__call__"}  # the names of its public functions that have run
        self.to_be_written: list[Any] = []  # the owners of methods like `log.append`
        self.unknown: list[Any] = []
        self.behind_caches: set[int] = set()  # the code whose new results could not be forgotten
        self.here: Any = None  # the line that is about to run
        self.lines: dict[Any, Any] = {}  # the line that brought each name, and each container
        self._objects: dict[int, Namespace] = {}
        self._models: list[Namespace] = []  # those of them in which nn's code may look
        self.names: set[str] = set()
        self.names_in_nn: set[str] = set()
        self.searched: dict[int, tuple[Namespace, int]] = {}
        self._is_any_name, self._size = False, 0
        self._waiting: list[Any] = []

    def add(self, *items: Any) -> str | None:
        """Take in `items` and all that is waiting. Returns the reason if any cannot be followed."""
        self._waiting += items
        reason = None
        while self._waiting:
            item = self._waiting.pop()
            if issubclass(type(item), str) and "{" in item:
                for name in fields_of(item):
                    reason = self.mention(name) or reason
            if type(item) not in PLAIN and id(item) not in self.found:
                reason = self._take(item) or reason
            if not self._waiting and "base" in self.names:
                bases = [x.base for x in self.arrays() if x.base is not None and not reason]
                self._waiting += [x for x in bases if id(x) not in self.found]
        return reason

    def mention(self, name: str) -> str | None:
        self.lines.setdefault(name, self.here)
        if name not in self.names:
            self.names.add(name)
            for space in self._objects.values():
                self._read(space, {name})
        if name in _FOR_GOOD and any(issubclass(kind, _FOR_GOOD[name]) for kind in self.kinds):
            return _unknown(f".{name}")
        return self.add(None)

    def mention_in_nn(self, names: set[str], stored: Iterable[str]) -> None:
        self.assigned.update(stored)
        names = names - self.names_in_nn
        self.names_in_nn |= names
        for space in self._models if names else ():
            self._read_as_nn(space, names)

    def search(self, item: Any) -> None:
        """nn looks through all of an object's attributes, but only for layers and weights."""
        if (space := self._objects.get(id(item))) and id(item) not in self.searched:
            self.searched[id(item)] = space, len(space.entries)
            names = {k for k, x in space.entries.items() if may_be_state(x)}
            slots = self._plain_slots(item) if origin_of(type(item)) is Origin.USER else ()
            self._read_as_nn(space, names.union(slots))

    def read_settings(self, item: Any) -> None:
        """nn asks an object for public attributes by names that its code does not spell out."""
        if space := self._objects.get(id(item)):
            self._read_as_nn(space, {name for name in space.entries if name[:1] != "_"})

    def open(self, item: Any) -> None:
        """Any of its attributes may be read or written."""
        if isinstance(item, type | ModuleType):
            if origin_of(item) in (Origin.USER, Origin.PACKAGE) or not isinstance(item, type):
                self._read(self.namespace(item), {k for k in vars(item) if k[:2] != "__"})
        elif (space := self._objects.get(id(item))) and not is_the_engines(item):
            self._waiting.append(space.entries)
            self._read(space, self._plain_slots(item))

    def namespace(self, holder: Any) -> Namespace:
        """Of an object, a class or a module, or of a function's globals."""
        kind = type(holder)
        has_dict = kind.__dictoffset__ or issubclass(kind, threading.local)
        entries = holder if kind is dict else vars(holder) if has_dict else {}
        space: Any = self.watches.setdefault(("names", id(holder)), Namespace(holder, entries))
        return space

    def slot(self, holder: Any, attribute: str, name: str) -> Any:
        """Watch an attribute that is in no dict, and return the value that it had at first."""
        return self.watches.setdefault((attribute, id(holder)), Slot(holder, attribute, name)).kept

    def _plain_slots(self, item: Any) -> list[str]:
        """Without Python's own, which would lead from a function to all its globals."""
        return [name for name in self.kinds[type(item)] if name[:2] != "__"]

    def _take(self, item: Any) -> str | None:
        held, kind = parts(item), type(item)
        if held is None or issubclass(kind, random.SystemRandom):
            self.unknown.append(item)
            return _unknown(getattr(item, "__name__", 0) or f"a {kind.__name__}")
        if _made_at(item) > self.began_at:  # it was stored by a name that no line had mentioned
            return KEEPS.format("an object from outside")
        if any(issubclass(kind, _FOR_GOOD[name]) for name in self.names & _FOR_GOOD.keys()):
            return _unknown(f"a {kind.__name__}")
        self._size += len(item) if kind in (tuple, frozenset) else 0  # as a container's items are
        if self._size > _MOST_WATCHED:
            self._waiting.clear()
            return (
                "it can reach more Python objects than are worth checking before each call. Pick "
                "out what it needs outside, and pass that in as arrays."
            )
        self.found[id(item)] = item
        if kind not in self.kinds:
            self.kinds[kind] = slots_of(kind)
            self._waiting += patches_of(kind)
        self._waiting += held
        if issubclass(kind, BaseException | defaultdict):  # their own code reads these
            self._waiting += [self.slot(item, name, name) for name in self._plain_slots(item)]
        if kind is FunctionType and not is_trusted(item):
            self._follow(item.__code__, item)
        elif issubclass(kind, Tensor):
            self.tensors.add(item)
        elif kind is BuiltinMethodType and is_writing_method(item.__name__):
            self.to_be_written.append(item.__self__)
        elif kind is MethodType and isinstance(item.__self__, GENERATORS):  # as `random.seed` is
            self.names.add(item.__name__)
        elif issubclass(kind, logging.Logger):  # the function may ask what is enabled
            self.watches[id(item)] = Contents(functools.partial(_levels, item))
        elif kind is type(np.sum) and item.__name__ in _ASKED_BY_NUMPY:
            self.mention(item.__name__)
        elif issubclass(kind, abc.ABCMeta):  # what `isinstance` goes by
            self.watches.setdefault(abc, Contents(abc.get_cache_token))
            for name in protocol_members(item):
                self.asked.add(name)
                self.mention(name)
        elif item is threading.get_ident or (
            issubclass(kind, CONTAINERS) and not issubclass(kind, Variables)
        ):
            self.watches[id(item)] = watch = Contents(item)
            self.lines[id(item)] = self.here
            self._waiting.append(items := watch.items())
            held = items
            if kind is CACHE and items and type(item.__wrapped__) is FunctionType:
                self.behind_caches.add(id(item.__wrapped__.__code__))
        for x in held:  # `==` on what holds it reads it whole
            if type(x) is SimpleNamespace and kind is not MethodType:
                self._waiting.append(vars(x))
        if has_attributes(item):
            self._take_attributes(item)
        if not self._is_any_name and any(item is f or kind is f for f in REFLECTIVE):
            self._is_any_name = True
            for space in list(self._objects.values()):
                self._open_unless_module(space.holder)
        return None

    def _follow(self, code: CodeType, function: FunctionType) -> None:
        if function in self.functions[id(code)]:
            return
        self.functions[id(code)].append(function)
        self.found[id(code)] = code
        for inner in code.co_consts:
            if type(inner) is CodeType:
                self._follow(inner, function)

    def _take_attributes(self, item: Any) -> None:
        space = self._objects[id(item)] = self.namespace(item)
        kind, entries, names = type(item), space.entries.items(), set(self.names)
        self._size += 0 if issubclass(kind, Tensor) else 10
        if issubclass(kind, type):  # Python calls special methods without a mention
            names |= {k for k, x in entries if k[:2] == "__" and hasattr(type(x), "__get__")}
            for _, x in entries:  # and NumPy may call any other, as `np.sum(x)` does `x.sum()`
                if type(x) is FunctionType and not is_trusted(x):
                    self._follow(x.__code__, x)
        elif kind is ModuleType and origin_of(item) is Origin.USER:
            names.add("__getattr__")
        elif origin_of(kind) is Origin.ENGINE and not issubclass(kind, Tensor | Primitive):
            names |= {k for k, x in entries if k[:1] != "_" or callable(x) or type(x) is Variables}
        elif origin_of(kind) is Origin.NUMPY or kind is functools.partialmethod:
            names |= {*space.entries, *dir(kind)}  # its own may come to hide one of its class
        elif not issubclass(kind, Tensor | ModuleType | FunctionType):
            names |= {"dtype", "__array_interface__"}.intersection(space.entries)  # NumPy may ask
        self._read(space, names)
        if issubclass(kind, type) or is_nns(kind):
            self._models.append(space)
            self._read_as_nn(space, self.names_in_nn)
        if self._is_any_name:
            self._open_unless_module(item)

    def _open_unless_module(self, item: Any) -> None:
        """A library's module would lead to all the others."""
        if not isinstance(item, ModuleType) or origin_of(item) is Origin.USER:
            self.open(item)

    def _read(self, space: Namespace, names: Collection[str]) -> None:
        item, kind = space.holder, type(space.holder)
        if "__match_args__" in names:
            names = [*names, *getattr(kind, "__match_args__", ())]
        slots = self.kinds.get(kind, frozenset()).intersection(names)
        if issubclass(kind, Tensor):  # the tracer follows what the engine keeps in it
            names = [name for name in names if name[:1] != "_" or not hasattr(Tensor, name)]
            slots = slots.intersection(names).union({"name"}.intersection(names))
        self._waiting += space.keep(names) + [self.slot(item, name, name) for name in slots]

    def _read_as_nn(self, space: Namespace, names: set[str]) -> None:
        unknown = {k for k in names.intersection(space.entries) if parts(space.entries[k]) is None}
        self._read(space, names - unknown)  # those are the user's, under a name that nn uses too

    # What was found

    def changes(self) -> list[Change]:
        watches = [watch for watch in self.watches.values() if not is_fixed(watch.holder)]
        return [change for watch in watches for change in watch.changes()]

    def is_mentioned(self, name: str) -> bool:
        return name in self.names

    def cannot_have_made(self, change: Change) -> bool:
        """Whether no code that has run has a way to make it."""
        holder, name = change.holder, change.name
        sets_any = ANY in self.assigned or id(setattr) in self.found or id(delattr) in self.found
        if (id(holder), name) in self.assigned or self.holds_part_of_a_trace([change.new], False):
            return False
        if name is None and isinstance(holder, defaultdict) and len(change.new) > len(change.old):
            return False  # to read is enough
        if name is None:  # a line that would write to a container is stopped beforehand
            held = [x.entries.get(key) for x in self._models for key in self.names_in_nn]
            return isinstance(holder, WRITABLE) and not any(x is holder for x in with_parts(held))
        return not (
            sets_any
            or name in self.assigned
            or (id(type(holder)), name) in self.assigned
            or {"__setattr__", "__delattr__"} & self.names
            or origin_of(type(holder)) in (Origin.ENGINE, Origin.NUMPY)
            or (type(holder) is ModuleType and change.old is MISSING)  # by an import
        )

    def is_assigned_to(self) -> bool:
        """Whether a line that has run assigns to a variable or an attribute that is watched."""
        for watch in self.watches.values():
            names = [watch.name] if isinstance(watch, Slot) else getattr(watch, "names", ())
            if any(x in self.assigned or (id(watch.holder), x) in self.assigned for x in names):
                return True
        return False

    def arrays(self) -> list[Any]:
        return [item for item in self.found.values() if issubclass(type(item), np.ndarray)]

    def holds_part_of_a_trace(self, values: Iterable[Any], weights: bool = True) -> bool:
        waiting, seen = list(values), set(self.found)
        while waiting:
            kind = type(item := waiting.pop())
            if id(item) not in seen and not issubclass(kind, type | ModuleType):
                seen.add(id(item))
                if issubclass(kind, Traced) or (
                    weights and issubclass(kind, Tensor) and item.requires_grad
                ):
                    return True
                waiting += (
                    item.__closure__ or () if kind is FunctionType else gc.get_referents(item)
                )
        return False


def _unknown(what: object) -> str:
    return (
        f"it uses {what}, whose state and effects a program cannot follow. Do that outside and "
        "pass the result in, or do it in a ti.primitive."
    )


def _made_at(item: Any) -> int:
    """By the graph's clock, if it may hold a part of a trace."""
    if issubclass(kind := type(item), Traced):
        return item.tape.order
    return item.made_at if issubclass(kind, Tensor) else item.order if kind is Variables else 0


def _levels(logger: logging.Logger) -> tuple[int, ...]:
    return logger.level, logger.getEffectiveLevel(), logger.disabled, logger.manager.disable
