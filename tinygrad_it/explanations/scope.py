"""What the user calls things: the variables of the code that asked, and the paths in its models."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..core.graph import Node
from ..core.table import Value
from ..tensors import Tensor, current
from ..transforms.models import is_model
from ..trees import flatten
from .record import Record

_ENGINE = Path(__file__).parents[1]
_LIBRARIES = tuple(
    str(folder / "_")[:-1] for folder in (_ENGINE, _ENGINE.parent / "nn", Path(np.__file__).parent)
)
_ITEMS_SEARCHED = 2_000  # in one list or dict, or along one axis of an array
_FRAMES_SEARCHED = 3
_ROWS_SEARCHED = 100
_LARGEST_SLICED = 2_000_000
# The variable that held each result, in a function that may have returned. `record_lines` fills it.
LOCALS: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


def is_users(frame: FrameType) -> bool:
    is_ours = frame.f_code.co_filename.startswith(_LIBRARIES)
    return not is_ours and frame.f_globals.get("__name__") != "contextlib"


def user_frame() -> FrameType:
    """The innermost running frame that belongs to neither this project nor NumPy."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return frame


def _variables() -> list[tuple[str, Any]]:
    """The caller's variables first, and then those of the functions that called it."""
    frames = [user_frame()]
    while len(frames) < _FRAMES_SEARCHED and (outer := frames[-1].f_back):
        frames.append(outer)
    namespaces = [frame.f_locals for frame in frames] + [frames[0].f_globals]
    return [
        (name, thing)
        for namespace in {id(namespace): namespace for namespace in namespaces}.values()
        for name, thing in list(namespace.items())
        if name.isidentifier() and not name.startswith("_")
        if thing is not namespace.get("_oh")  # a notebook's Out, which holds all it has shown
    ]


def tensors_in(wrt: Any) -> list[Tensor]:
    """The tensors that a `wrt` argument stands for."""
    leaves, _ = flatten(list(wrt) if isinstance(wrt, Iterator) else wrt)
    tensors = [x for leaf in leaves for x in (leaf.parameters() if is_model(leaf) else [leaf])]
    for x in tensors:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"wrt takes a Tensor, a list or dict of them, or a model, not {type(x).__name__}."
            )
    return list(dict.fromkeys(current(x) for x in tensors))


class Scope:
    """The tensors, arrays and models within the caller's reach."""

    def __init__(self, record: Record) -> None:
        self.variables: dict[Node, str] = {}
        self.paths: dict[Node, str] = {}  # of parameters, within their models
        self.module_paths: dict[int, str] = {}
        self.tensors: list[Tensor] = []  # those held in a variable, a list or a dict
        self.families: list[list[Tensor]] = []  # those of one optimizer, list or dict
        self.models: list[list[Tensor]] = []  # the parameters of each
        self.optimized: set[Tensor] = set()
        self._arrays: dict[str, Value] = {}
        self._lists: dict[str, Sequence[Any]] = {}
        self._spellings: dict[tuple[int, ...], dict[bytes, str]] = {}

        variables = _variables()
        models = [(name, thing) for name, thing in variables if is_model(thing)]
        called = (call[0]() for entry in record.results for call in entry.node.calls)
        models += [("", model) for model in {id(m): m for m in called if m is not None}.values()]
        self._add_models(models, record)
        for name, thing in variables:
            self._add(name, thing)
        for name, thing in variables:  # second, so that `w` wins over `params[0]`
            self._add_contents(name, thing)

    def _add(self, name: str, thing: Any) -> None:
        if isinstance(thing, Tensor):
            self.variables.setdefault(thing.node, name)
            self.tensors.append(thing)
        elif type(thing) is np.ndarray and thing.dtype.kind in "fiub":
            self._arrays.setdefault(name, thing)
        elif type(thing) in (list, tuple):
            self._lists.setdefault(name, thing)

    def _add_contents(self, name: str, thing: Any) -> None:
        if hasattr(type(thing), "initial_state") and hasattr(thing, "params"):  # an optimizer
            self.optimized.update(thing.params)
            self.families.append(list(thing.params))
        contents = list(_items(name, thing))
        rows = [x for row in contents[:_ROWS_SEARCHED] for x in _items(*row, bare=False)]
        items = [(key, x) for key, x in contents + rows if isinstance(x, Tensor)]
        for key, item in items:
            self._add(key, item)
        is_only_tensors = items and len(contents) == len(thing)
        if is_only_tensors and all(item.node.primitive is None for _, item in items):
            self.families.append([item for _, item in items])

    def _add_models(self, models: list[tuple[str, Any]], record: Record) -> None:
        members = [(name, model, model.named_parameters()) for name, model in models]
        members.sort(key=lambda member: -len(member[2]))  # a model before its own layers
        outermost = []
        for name, model, parameters in members:
            if id(model) not in self.module_paths:
                self.module_paths |= {id(m): path or name for path, m in model.named_modules()}
                self.models.append([parameter for _, parameter in parameters])
                outermost.append((name, parameters))
        used = [any(p.node in record.by_node for _, p in found) for _, found in outermost]
        for (name, parameters), is_used in zip(outermost, used, strict=True):
            has_a_rival = sum(used) > is_used  # another model that is in the graph
            prefix = f"{name}." if name and has_a_rival else ""
            for path, parameter in parameters:
                self.paths.setdefault(parameter.node, prefix + path)

    def name_of(self, node: Node) -> str | None:
        return node.name or self.paths.get(node) or self.variables.get(node) or LOCALS.get(node)

    def sequence_name(self, values: Sequence[Value]) -> tuple[str, range] | None:
        """("x[:, ", range(8)) for the values x[:, 0] to x[:, 7] of the caller's array or list."""
        wanted, n = list(map(_fingerprint, values)), len(values)
        for start, items in self._sequences(np.shape(values[0])):
            known = list(map(_fingerprint, items[: n + _ITEMS_SEARCHED]))
            for i in (i for i, item in enumerate(known) if item in (wanted[0], wanted[-1])):
                if known[i : i + n] == wanted:
                    return start, range(i, i + n)
                if known[i : i + n] == wanted[::-1]:
                    return start, range(i, i + n)[::-1]
        return None

    def _sequences(self, shape: tuple[int, ...]) -> Iterator[tuple[str, Value]]:
        """What has items of this shape, and how an index into it begins."""
        for name, array in self._arrays.items():
            for axis in range(min(array.ndim, 2) if array.size <= _LARGEST_SLICED else 0):
                if array.shape[:axis] + array.shape[axis + 1 :] == shape:
                    yield f"{name}[{':, ' * axis}", array.swapaxes(0, axis)
        for name, items in self._lists.items():
            first = items[:_ITEMS_SEARCHED]
            if all(_is_numeric(item) and np.shape(item) == shape for item in first):
                yield f"{name}[", first

    def array_name(self, value: Value) -> str | None:
        """How the caller would write a plain array. The graph holds a copy, so go by contents."""
        if value.shape not in self._spellings:
            known = self._spellings.setdefault(value.shape, {})
            for name, array in self._candidates(value.shape):
                known.setdefault(_fingerprint(array), name)
        return self._spellings[value.shape].get(_fingerprint(value))

    def _candidates(self, shape: tuple[int, ...]) -> Iterator[tuple[str, Value]]:
        same = {name: array for name, array in self._arrays.items() if array.shape == shape}
        yield from same.items()
        yield from ((f"(1 − {name})", 1.0 - array) for name, array in same.items())
        for name, array in self._arrays.items():
            if (*array.shape, 1) == shape:
                yield f"{name}[:, None]", array
        for start, items in self._sequences(shape):
            yield from ((f"{start}{i}]", item) for i, item in enumerate(items[:_ITEMS_SEARCHED]))


def _items(name: str, thing: Any, bare: bool = True) -> Iterator[tuple[str, Any]]:
    """What a list, tuple or dict holds, by name. If `bare`, params["w"] is just w."""
    if isinstance(thing, list | tuple | dict):
        pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
        for key, item in islice(pairs, _ITEMS_SEARCHED):
            if isinstance(item, Tensor | list | tuple | dict):
                yield key if bare and isinstance(key, str) else f"{name}[{key!r}]", item


def _is_numeric(item: Any) -> bool:
    is_array = type(item) is np.ndarray or isinstance(item, np.generic)
    return item.dtype.kind in "fiub" if is_array else type(item) is float


def _fingerprint(array: Value) -> bytes:
    return np.asarray(array, np.float32).tobytes()  # a float32 model casts what it is fed
