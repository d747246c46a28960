"""Layouts: JSON that says how to build lists, dicts and numbers around its arrays."""

import copy
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, value_of

from .members import ATOMS, contents, is_parameter, is_view_of_weight, joined, search

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_DICTS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FROM_TEXT: dict[type, Any] = {complex: complex, Fraction: Fraction, Decimal: Decimal}
_FROM_TEXT |= {bytes: bytes.fromhex, date: date.fromisoformat, datetime: datetime.fromisoformat}
_SPAN = ("start", "stop", "step")
_FIELDS: dict[type, Any] = {slice: _SPAN, range: _SPAN}
_FIELDS[timedelta] = ("days", "seconds", "microseconds")
_SIMPLE = {kind.__name__: kind for kind in (*_FROM_TEXT, *_FIELDS)}


def layout_of(x: Any, path: str = "", note: Callable[[Any, str], Any] = lambda *_: None) -> Any:
    """`note(array, path)` gives the name to find it by, or None to keep it in the layout."""
    if type(x) in ATOMS:
        return x
    if type(x) in _FROM_TEXT:
        return [type(x).__name__, x.hex() if type(x) is bytes else str(x)]
    if isinstance(x, Tensor | np.ndarray | np.generic) and x.dtype != object:
        kind = "tensor" if isinstance(x, Tensor) else "scalar" if np.isscalar(x) else "array"
        if (kind == "tensor" or is_numeric(x)) and (name := note(x, path)) is not None:
            return [kind, name]
        return ["inline", np.asarray(value_of(x)).tobytes().hex(), x.dtype.str, x.shape, kind]
    if type(x) in _FIELDS:
        return [type(x).__name__, layout_of(_fields(x))]
    if isinstance(x, set | frozenset):
        return [type(x).__name__, sorted(map(layout_of, x), key=repr)]
    items = [layout_of(item, joined(path, key), note) for key, item in contents(x)]
    if isinstance(x, np.ndarray):
        return ["objects", items, x.shape]
    if isinstance(x, dict):
        return [type(x).__name__ if type(x) in _DICTS.values() else "dict", items, layout_of([*x])]
    if hasattr(x, "_fields"):
        return ["namedtuple", items, type(x).__name__, x._fields]
    return [type(x).__name__, items, *([x.maxlen] if type(x) is deque else [])]


def _fields(x: Any) -> list[Any]:
    return [getattr(x, name) for name in _FIELDS[type(x)]]


def is_numeric(x: Any) -> bool:
    is_array = isinstance(x, np.ndarray | np.generic) and not is_special_array(x)
    return is_array and x.dtype.kind in "fiub" and x.itemsize <= 8


def is_special_array(x: Any) -> bool:
    return x.dtype.kind == "V" or isinstance(x, np.matrix) or hasattr(x, "mask")


def is_data(x: Any, inside: tuple[int, ...] = ()) -> bool:
    """Whether a layout can describe it."""
    if type(x) in ATOMS or type(x) in _FROM_TEXT:
        return True
    if type(x) in _FIELDS:
        return is_data(_fields(x))
    if isinstance(x, Tensor):
        return not (is_parameter(x) or is_view_of_weight(x))
    if isinstance(x, np.ndarray | np.generic):
        if is_special_array(x):
            return False
    elif isinstance(x, Variables) or not (
        type(x) in (*_SEQUENCES.values(), deque)
        or isinstance(x, dict)
        or (isinstance(x, tuple) and hasattr(x, "_fields"))
    ):
        return False
    parts = [*(x if isinstance(x, dict | set | frozenset) else ()), *[y for _, y in contents(x)]]
    return id(x) not in inside and all(
        type(part) in ATOMS or is_data(part, (*inside, id(x))) for part in parts
    )


def arrays_in(x: Any) -> Iterator[Any]:
    return (m.value for m in search(x) if isinstance(m.value, Tensor | np.ndarray | np.generic))


def from_layout(layout: Any, restored: Callable[[str, str], Any], old: Any = None) -> Any:
    """A dict or a namedtuple gets the class of the `old` one, whose place it takes."""
    if type(layout) in ATOMS:
        return layout
    kind, content, *extra = layout
    if kind in ("tensor", "array", "scalar"):
        return restored(kind, content)
    if kind == "enum":
        if content not in (members := getattr(type(old), "__members__", {})):
            raise ValueError(f"the model has {old!r} where it had an Enum's {content}. Assign one.")
        return members[content]
    if (simple := _SIMPLE.get(kind)) in _FROM_TEXT:
        return _FROM_TEXT[simple](content)
    if simple:
        return simple(*from_layout(content, restored))
    if kind == "inline":
        return as_kind(extra[2], np.frombuffer(bytes.fromhex(content), extra[0]).reshape(extra[1]))
    keys = from_layout(extra[0], restored) if kind in _DICTS else range(len(content))
    olds = dict(contents(old))
    items = [from_layout(x, restored, olds.get(key)) for key, x in zip(keys, content, strict=True)]
    if kind in _DICTS:
        new = copy.copy(old) if isinstance(old, dict) else _DICTS[kind]()
        new.clear()
        for key, item in zip(keys, items, strict=True):
            new[key] = item
        return new
    if kind == "namedtuple":
        is_same = getattr(old, "_fields", None) == tuple(extra[1])
        record: Any = type(old) if is_same else namedtuple(*extra, rename=True)
        return record._make(items)
    if kind == "objects":
        return np.fromiter(items, object).reshape(extra[0])
    return deque(items, *extra) if kind == "deque" else _SEQUENCES[kind](items)


def as_kind(kind: str, array: Any) -> Any:
    if kind == "tensor":
        return Tensor(array)
    return np.array(array)[()] if kind == "scalar" else np.array(array)


def is_all_named(layout: Any) -> bool:
    """Whether it describes only arrays that are items of their own, and their containers."""
    if type(layout) is not list or layout[0] in ("tensor", "array", "scalar"):
        return type(layout) is list
    return type(layout[1]) is list and bool(layout[1]) and all(map(is_all_named, layout[1]))
