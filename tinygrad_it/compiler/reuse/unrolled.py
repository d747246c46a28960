"""`flatten` and `unflatten` written out for one plain structure, which is many times quicker."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...trees import Structure, flatten
from ..tracing.calls import Finish, Kind, Trace, dressed
from ..tracing.places import compiled

_DEEPEST = 20  # Python's parser has a limit


def _is_plain(structure: Structure, depth: int = 0) -> bool:
    if structure is None:
        return True
    kind, keys, children = structure
    if kind not in (list, tuple, dict, type(None)) or {type(keys), *map(type, keys)} - {tuple, str}:
        return False
    return depth < _DEEPEST and all(_is_plain(child, depth + 1) for child in children)


def _function(lines: Sequence[str], **scope: Any) -> Callable[[Any], Any]:
    exec(compiled("\n    ".join(["def unrolled(x):", *lines])), scope)
    return scope.pop("unrolled")


def taking_apart(arguments: Sequence[Any]) -> Callable[[Any], Sequence[Any] | None] | None:
    """Gives the leaves of arguments that are built like these, and None for any others."""
    leaves, structure = flatten(arguments)
    is_numeric = all(type(x) in (np.ndarray, float, np.float64, np.float32) for x in leaves)
    if not is_numeric or not _is_plain(structure):
        return None
    lines, found, numbers = list[str](), list[str](), itertools.count()

    def take(name: str, structure: Structure) -> None:
        kind, keys, children = structure or (type(leaves[len(found)]), (), ())
        names = [f"x{next(numbers)}" for _ in children]
        test = f"type({name}) is not {kind.__name__}"
        if kind in (list, tuple, dict):
            test += f" or tuple({name}) != {keys}" if keys else f" or len({name}) != {len(names)}"
        lines.append(f"if {test}: return None")
        found.extend([name] * (structure is None))
        if names:
            lines.append(f"{', '.join(names)}, = {name}{'.values()' * (kind is dict)}")
        for pair in zip(names, children, strict=True):
            take(*pair)

    take("x", structure)
    kinds = {type(x).__name__: type(x) for x in (*leaves, None)}
    return _function([*lines, f"return [{', '.join(found)}]"], **kinds)


def putting_together(call: Trace, finishes: Mapping[int, Finish]) -> Callable[[Sequence[Any]], Any]:
    """`call.result`."""
    if not _is_plain(call.structure) or any(isinstance(kind, str) for kind in call.kinds):
        return functools.partial(call.result, finishes=finishes)

    def text(structure: Structure, numbers: Iterator[int]) -> str:
        if structure is None:
            i = next(numbers)
            leaf = f"x[{i}]" if call.kinds[i] is Kind.PLAIN else f"dressed(kinds[{i}], x[{i}])"
            return f"finishes[{i}]({leaf})" if i in finishes else leaf
        kind, keys, children = structure
        items = [text(child, numbers) + "," for child in children]
        if kind is dict:
            items = [f"{key!r}: {item}" for key, item in zip(keys, items, strict=True)]
        return {list: "[%s]", tuple: "(%s)", dict: "{%s}"}.get(kind, "None%s") % "".join(items)

    source = text(call.structure, itertools.count())
    return _function([f"return {source}"], dressed=dressed, kinds=call.kinds, finishes=finishes)
