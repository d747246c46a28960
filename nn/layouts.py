"""Layouts: JSON that says how to build lists, dicts and numbers around its arrays."""

import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor
from tinygrad_it.trees import flatten, tree_map

from .members import (
    ATOMS,
    contents,
    is_parameter,
    is_view_of_weight,
    joined,
    search,
)

_SEQUENCES = {"list": list, "tuple": tuple}
_DATA_CONTAINERS = (list, tuple, deque, dict, OrderedDict, defaultdict, Counter)


def layout_of(x: Any, path: str, note: Callable[[Any, str], str]) -> Any:
    """`note(array, path)` is told of each array and Tensor, and gives the name to find it by."""
    if type(x) in ATOMS:
        return x
    if isinstance(x, Tensor) or is_numeric(x):
        kind = "tensor" if isinstance(x, Tensor) else "scalar" if np.isscalar(x) else "array"
        return [kind, note(x, path)]
    if isinstance(x, np.ndarray | np.generic) and x.dtype != object:
        return ["bytes", x.tobytes().hex(), x.dtype.str, x.shape, np.isscalar(x)]
    items = [layout_of(item, joined(path, key), note) for key, item in contents(x)]
    if isinstance(x, np.ndarray):
        return ["objects", items, x.shape]
    if isinstance(x, dict):
        return ["dict", items, [layout_of(tree_map(_as_python, key), path, note) for key in x]]
    return [type(x).__name__, items, *([x.maxlen] if type(x) is deque else [])]


def is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" and x.itemsize <= 8


def is_data(x: Any, inside: tuple[int, ...] = ()) -> bool:
    """Whether a layout can describe it."""
    if type(x) in ATOMS or isinstance(x, Tensor):
        return not (is_parameter(x) or is_view_of_weight(x))
    if isinstance(x, np.ndarray | np.generic):
        if x.dtype.kind == "V" or np.ma.isMaskedArray(x):
            return False
    elif type(x) not in _DATA_CONTAINERS or id(x) in inside:
        return False
    keys = flatten(list(x))[0] if isinstance(x, dict) else ()
    return all(type(_as_python(key)) in ATOMS for key in keys) and all(
        type(item) in ATOMS or is_data(item, (*inside, id(x))) for _, item in contents(x)
    )


def _as_python(x: Any) -> Any:
    return x.item() if isinstance(x, np.generic) else x


def fingerprint(x: Any) -> int | None:
    """For a list or dict of plain numbers and text, a number that changes when they do."""
    is_plain = isinstance(x, list | dict | deque) and is_data(x) and not list(arrays_in(x))
    return zlib.crc32(ascii(x).encode()) if is_plain else None


def arrays_in(x: Any) -> Iterator[Any]:
    return (m.value for m in search(x) if isinstance(m.value, Tensor | np.ndarray | np.generic))


def from_layout(layout: Any, restored: Callable[[str, str], Any]) -> Any:
    if type(layout) in ATOMS:
        return layout
    kind, content, *extra = layout
    if kind in ("tensor", "array", "scalar"):
        return restored(kind, content)
    if kind == "bytes":
        array = np.frombuffer(bytearray.fromhex(content), extra[0]).reshape(extra[1])
        return array[()] if extra[2] else array
    items = [from_layout(item, restored) for item in content]
    if kind == "objects":
        return np.fromiter(items, object).reshape(extra[0])
    if kind == "dict":
        return dict(zip([from_layout(key, restored) for key in extra[0]], items, strict=True))
    return deque(items, *extra) if kind == "deque" else _SEQUENCES[kind](items)
