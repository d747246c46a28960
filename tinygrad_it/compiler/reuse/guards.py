"""Watches on Python's state. Each can tell whether it has changed, and can put it back."""

import array
import functools
import gc
import itertools
import operator
import pickle
import random
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ...arraylike.arrays import same_contents
from ...tensors.gradients import User
from ..tracing.places import compiled

PLAIN = (bool, int, float, complex, str, bytes, NoneType, np.number, np.bool_, np.dtype, range)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
CACHE: Any = type(functools.cache(abs))
_FILLED: tuple[Any, ...] = (OrderedDict, dict, list, deque, set, bytearray, array.array)
WRITABLE = (*_FILLED, np.ndarray)
CONTAINERS = (*WRITABLE, *GENERATORS, CACHE, ContextVar, weakref.ref)
MISSING: Any = object()
_now = itertools.count().__next__
Namer = Callable[[Any], str]  # gives an object a name in the source of a guard


class Change(NamedTuple):
    holder: Any
    name: str | None  # None for the holder's contents
    put: Callable[[Any], None]
    old: Any
    new: Any
    since: int  # when `old` was noted

    def __str__(self) -> str:
        return f"`{self.name}`" if self.name else f"a {type(self.holder).__name__}"


class Namespace:
    """Some `names` in the dict of an object, a class or a module. That one is absent counts too."""

    def __init__(self, holder: Any, entries: Any) -> None:
        self.holder, self.entries = holder, entries
        self.names: set[str] = set()
        self.kept: dict[str, Any] = {}
        self._since: dict[str, int] = {}

    def keep(self, names: Collection[str]) -> list[Any]:
        """Watch these too. Returns what they held at first, not what the function has put there."""
        now = _now()
        for name in names:
            if self._since.setdefault(name, now) == now and name in self.entries:
                self.kept[name] = self.entries[name]
        self.names.update(names)
        return [self.kept[name] for name in names if name in self.kept]

    def conditions(self, named: Namer, may_appear: set[str]) -> Iterator[str]:
        entries, absent = named(self.entries), (self.names & may_appear) - self.kept.keys()
        if (self.kept or absent) and getattr(self.holder, "__dict__", None) is self.entries:
            yield f"{named(self.holder)}.__dict__ is {entries}"
        yield from (holds(f"{entries}[{name!r}]", x, named) for name, x in self.kept.items())
        if len(absent) > len(self.entries) / 3:
            yield f"{named(absent)}.isdisjoint({entries})"
        else:
            yield from (f"{name!r} not in {entries}" for name in absent)

    def changes(self) -> Iterator[Change]:
        for name in self.kept.keys() | self.names.intersection(self.entries):
            old, new = self.kept.get(name, MISSING), self.entries.get(name, MISSING)
            if not same(new, old):
                put = functools.partial(self._put, name)
                yield Change(self.holder, name, put, old, new, self._since[name])

    def _put(self, name: str, value: Any) -> None:
        if isinstance(self.holder, type):
            _assign(self.holder, name, value)
        elif value is MISSING:
            self.entries.pop(name, None)
        else:
            self.entries[name] = value


class Slot:
    """An attribute that is in no dict, such as a closure's variable."""

    def __init__(self, holder: Any, attribute: str, name: str) -> None:
        self.holder, self.attribute, self.name = holder, attribute, name
        self.kept, self._since = _slot(holder, attribute), _now()

    def conditions(self, named: Namer) -> Iterator[str]:
        holder = named(self.holder)
        if self.kept is MISSING:
            yield f"{named(_slot)}({holder}, {self.attribute!r}) is {named(MISSING)}"
        else:
            yield holds(f"{holder}.{self.attribute}", self.kept, named)

    def changes(self) -> Iterator[Change]:
        if not same(new := _slot(self.holder, self.attribute), self.kept):
            put = functools.partial(_assign, self.holder, self.attribute)
            yield Change(self.holder, self.name, put, self.kept, new, self._since)


class Contents:
    """All that is in one of the `CONTAINERS`, or what a function like `get_ident` gives."""

    def __init__(self, holder: Any) -> None:
        self.holder, self.kept, self._since = holder, _contents(holder), _now()
        if isinstance(self.kept, np.ndarray):
            self.kept = self.kept.copy()
        self._was_empty = isinstance(holder, CACHE) and not holder.cache_info().currsize

    def conditions(self, named: Namer) -> Iterator[str]:
        holder = named(self.holder)
        if type(self.holder) is list and len(self.kept) <= 8:  # quicker than a loop
            yield f"len({holder}) == {len(self.kept)}"
            yield from (holds(f"{holder}[{i}]", x, named) for i, x in enumerate(self.kept))
        elif (
            type(self.holder) is dict
            and len(self.kept) <= 16
            and {*map(type, self.holder)} <= {str}
        ):
            keys = self.kept[: len(self.kept) // 2]
            yield f"[*{holder}] == {named(keys)}"
            pairs = zip(keys, self.kept[len(keys) :], strict=True)
            yield from (holds(f"{holder}[{key!r}]", x, named) for key, x in pairs)
        elif type(self.holder) is np.ndarray and self.holder.dtype.kind in "fiub":
            yield f"{named(same_contents)}({holder}, {named(self.kept)})"
        else:
            yield f"{named(self.is_unchanged)}()"

    def items(self) -> tuple[Any, ...]:
        if type(self.kept) is list:
            return tuple(self.kept)
        return tuple(self.kept.ravel().tolist()) if self.kept.dtype.hasobject else ()

    def is_unchanged(self) -> bool:
        new, old = _contents(self.holder), self.kept
        if isinstance(old, np.ndarray):
            return (new.shape, new.dtype, new.tobytes()) == (old.shape, old.dtype, old.tobytes())
        return len(new) == len(old) and (
            all(map(operator.is_, new, old)) or all(map(same, new, old))
        )

    def changes(self) -> Iterator[Change]:
        if not self.is_unchanged():
            yield Change(
                self.holder, None, self._put, self.kept, _contents(self.holder), self._since
            )

    def _put(self, items: Any) -> None:
        holder = self.holder
        if isinstance(holder, np.ndarray):
            if holder.shape != items.shape:
                holder.shape = items.shape
            np.copyto(np.asarray(holder), items)
        elif isinstance(holder, GENERATORS):
            _set_state(holder, pickle.loads(items[0]))
        elif self._was_empty:  # a cache can forget only all at once
            holder.cache_clear()
        elif isinstance(holder, dict):
            (base := _base(holder)).clear(holder)
            for key, value in zip(items, items[len(items) // 2 :], strict=False):
                base.__setitem__(holder, key, value)
        elif base := _base(holder):
            base.__delitem__(holder, slice(None)) if base is array.array else base.clear(holder)
            (base.update if base is set else base.extend)(holder, items)


def _contents(x: Any) -> Any:
    """A list or an array. No method of a subclass is called."""
    if base := _base(x):
        return [*base.__iter__(x), *(base.values(x) if isinstance(x, dict) else ())]
    if isinstance(x, np.ndarray):
        return np.asarray(x)
    if isinstance(x, GENERATORS):
        return [pickle.dumps(_state(x))]
    if isinstance(x, CACHE):
        parts = [part for part in gc.get_referents(x) if part is not vars(x)]
        # One of limited size lists each key, result and link's type in the order of their use.
        links = zip(parts, parts[1:], parts[2:], strict=False)
        linked = {(id(key), id(kind)): result for key, result, kind in links}
        pairs = [pair for part in parts if type(part) is dict for pair in part.items()]
        return [y for key, z in pairs for y in (key, linked.get((id(key), id(type(z))), z))]
    return [x.get(MISSING) if isinstance(x, ContextVar) else x()]


def _base(x: Any) -> Any:
    return next((base for base in _FILLED if isinstance(x, base)), None)


def _state(x: Any) -> Any:
    if isinstance(x, random.Random):
        return random.Random.getstate(x)
    if isinstance(x, np.random.RandomState):
        return x.get_state(legacy=False)
    bits = getattr(x, "bit_generator", x)
    return bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)


def _set_state(x: Any, state: Any) -> None:
    if isinstance(x, random.Random):
        random.Random.setstate(x, state)
    elif isinstance(x, np.random.RandomState):
        x.set_state(state)
    else:
        getattr(x, "bit_generator", x).state = state[0]


def _slot(holder: Any, attribute: str) -> Any:
    try:
        return object.__getattribute__(holder, attribute)
    except (AttributeError, ValueError):
        return MISSING


def _assign(holder: Any, attribute: str, value: Any) -> None:
    base: Any = type if isinstance(holder, type) else object
    if value is MISSING:
        base.__delattr__(holder, attribute)
    else:
        base.__setattr__(holder, attribute, value)


def same(new: Any, old: Any) -> bool:
    """Whether a program that had `old` built in is right for `new` too."""
    if new is old or type(new) is not type(old):
        return new is old
    if type(old) is tuple:
        return len(new) == len(old) and all(map(same, new, old))
    return is_plain(old) and repr(new) == repr(old)  # tells -0.0 from 0.0, and NaN is NaN


def is_plain(x: Any) -> bool:
    if type(x) is tuple:
        return all(map(is_plain, x))
    return type(x) in PLAIN or issubclass(type(x), np.number | np.dtype)


def holds(expression: str, value: Any, named: Namer) -> str:
    test = f"{expression} is {named(value)}"
    return f"({test} or {named(same)}({expression}, {named(value)}))" if is_plain(value) else test


def guard(conditions: Callable[[Namer], Iterable[str]]) -> Callable[..., bool]:
    """One function of `tensors` that tests all the conditions."""
    scope: dict[str, Any] = {}
    names: dict[int, str] = {}

    def named(value: Any) -> str:
        name = names.setdefault(id(value), f"v{len(names)}")
        # Clipping and schedulers go by which optimizers exist, so a replaced one has to go.
        is_weak = issubclass(type(value), User)
        scope[name] = weakref.ref(value) if is_weak else value
        return name + "()" * is_weak

    source = (
        "def hold(tensors=()):\n"
        "    try:\n"
        f"        return {' and '.join(conditions(named)) or True}\n"
        "    except (AttributeError, LookupError, ValueError):  # something was deleted\n"
        "        return False\n"
    )
    exec(compiled(source), scope)
    return scope.pop("hold")
