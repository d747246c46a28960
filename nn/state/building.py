"""What `__init__` made, which tells a model's settings and sizes from what it has learnt since."""

import functools
import inspect
import json
import re
import zlib
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tinygrad_it.tensors import Tensor

from .fixed import in_words, is_seed
from .homes import note_home
from .layouts import arrays_in, is_data, is_numeric, layout_of
from .losing import is_orphan, orphan_error
from .members import (
    ATOMS,
    BOOKKEEPING,
    contents,
    is_module,
    is_parameter,
    is_plain_object,
    is_result,
    search,
)
from .mentions import names_in, sources_in

_RANDOM = re.compile("seed|rng|random|(?<![a-z])rand", re.IGNORECASE)


class Built(NamedTuple):
    """One attribute, as `__init__` left it."""

    sizes: str = ""  # of its arrays and Tensors
    fingerprint: int | None = None  # if it has none of those
    is_given: bool = False  # it is made of arguments and literals, so nothing in it was drawn
    parameters: tuple[str, ...] = ()  # their paths, if it is a list or a dict
    is_result: bool = False
    arguments: tuple[tuple[str, float], ...] = ()  # the numbers that it may follow from
    checksum: int | None = None  # if it is an array that follows from those
    is_drawn: bool = False  # it was computed from something that is named like a random generator
    is_own: bool = False  # it is no argument or global


def noting(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, followed by a look at what it has made."""

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        is_ours = str(init.__module__).startswith("nn.")
        given = set() if is_ours else _given(init, [*args, *kwargs.values()])
        numbers = {} if is_ours else _numbers(init, self, *args, **kwargs)
        sources = {} if is_ours else _sources(init)
        may_draw = not is_ours and _may_draw(init)
        built = vars(self).get("_built", {}).copy()
        for name, value in vars(self).items():
            if name in BOOKKEEPING or is_module(value) or is_parameter(value):
                continue
            inner = [] if type(value) in ATOMS else list(search(value, name, (self,)))
            inner = [m for m in inner if sum(map(is_module, m.owners)) == 1]
            for member in inner:
                if is_orphan(member.value, any_leaf=True):
                    raise orphan_error(self, member.path)
            now = fingerprint(value)
            is_given = is_ours or _is_given(value, given)
            is_given |= name in built and built[name][1:3] == (now, True)  # by a base class
            weights = tuple(m.path for m in inner if getattr(m.value, "is_weight", False))
            old = built.get(name, Built(is_own=True))
            used, is_drawn = old.arguments, old.is_drawn
            if name in sources:
                used = tuple(x for x in numbers.items() if x[0] in sources[name])
                drawn = list(filter(_RANDOM.search, sources[name]))
                is_drawn = bool(drawn)
                if any(x[0] == "?" for x in drawn) and _is_literal(value, init):
                    is_given = False
            if isinstance(value, list | dict | set):  # any statement may have filled it
                is_drawn = is_drawn or may_draw
            crc, is_own = checksum(value) if used else None, old.is_own and id(value) not in given
            built[name] = Built(
                sizes(value), now, is_given, weights, is_result(value), used, crc, is_drawn, is_own
            )
        vars(self)["_built"] = built
        note_home(self, search(self))

    return __init__


def _sources(init: Any) -> dict[str, frozenset[str]]:
    return sources_in(init.__code__) if inspect.isfunction(init := inspect.unwrap(init)) else {}


def _is_literal(x: Any, init: Any) -> bool:
    return any(x is written for written in inspect.unwrap(init).__code__.co_consts)


def _may_draw(init: Any) -> bool:
    names = names_in(init.__code__)[0] if inspect.isfunction(init := inspect.unwrap(init)) else ()
    return any(map(_RANDOM.search, names))


def _numbers(init: Any, /, *args: Any, **kwargs: Any) -> dict[str, float]:
    """The arguments that are numbers. What follows from a seed is drawn, and so is state."""
    try:
        call = inspect.signature(init).bind(*args, **kwargs)
    except (TypeError, ValueError):  # a decorator passes it other arguments
        return {}
    call.apply_defaults()
    return {
        name: np.asarray(x).item()
        for name, x in call.arguments.items()
        if isinstance(x, int | float | np.integer | np.floating) and x == x
        if not _RANDOM.search(name)
    }


def _given(init: Any, arguments: list[Any]) -> set[int]:
    """The ids of its arguments, its literals and the globals that it names, and of their fields."""
    code = getattr(init, "__code__", None)
    written = [*code.co_consts, *map(init.__globals__.get, code.co_names)] if code else []
    # Python has only one of each small integer, so a literal cannot be told from a drawn one.
    named = _with_fields([x for x in written if not isinstance(x, int) or x > 256])
    defaults = [*(getattr(init, "__defaults__", None) or ())]
    defaults += (getattr(init, "__kwdefaults__", None) or {}).values()
    # Of the functions that it names, it may have drawn one.
    literals = [x for x in named if not callable(x) or is_plain_object(x)]
    return set(map(id, literals + _with_fields(arguments + defaults)))


def _with_fields(todo: list[Any]) -> list[Any]:
    found = set()
    for x in todo:  # not into lists, from which something may have been picked at random
        if id(x) not in found and (isinstance(x, dict) or is_plain_object(x)):
            todo += [part for _, part in contents(x)]
        found.add(id(x))
    return todo


def _is_given(x: Any, given: set[int]) -> bool:
    if x is None or id(x) in given:
        return True
    is_container = isinstance(x, dict | list | tuple) or is_plain_object(x)
    return is_container and all(part is None or id(part) in given for _, part in contents(x))


def _parts(x: Any) -> list[tuple[Any, Any]]:
    """`x` and everything inside it, with its key, short of other modules."""
    parts, seen = [(0, x)], set()
    for _, part in parts:  # the list grows as we go
        if not (type(part) in ATOMS or is_module(part) or id(part) in seen):
            seen.add(id(part))
            parts += enumerate(part) if isinstance(part, set | frozenset) else contents(part)
    return parts


def fingerprint(x: Any) -> int | None:
    """A number that follows the numbers, text and functions in `x`. None if it holds arrays."""
    parts = _parts(x)
    if any(isinstance(part, Tensor | np.ndarray | np.generic) for _, part in parts):
        return None
    plain = [(str(k), v) for k, v in parts if type(v) in ATOMS or isinstance(v, Enum)]
    plain += [(str(k), in_words(v)) for k, v in parts if callable(v) or is_seed(v)]
    return zlib.crc32(json.dumps(layout_of(x) if is_data(x) else plain, default=str).encode())


def checksum(x: Any) -> int | None:
    return zlib.crc32(x.tobytes()) if type(x) is np.ndarray and is_numeric(x) else None


def sizes(x: Any) -> str:
    """The dtype and shape of each array of numbers, as in "float64 (3,); int64 ()"."""
    arrays = arrays_in(x) if type(x) not in ATOMS and is_data(x) else ()
    return "; ".join(f"{a.dtype.name} {a.shape}" for a in arrays if a.dtype.kind in "fiub")
