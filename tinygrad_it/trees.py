"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf; otherwise the container's type, its keys if it is a dict, and its children.
Structure: TypeAlias = "tuple[Any, tuple[Any, ...], tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and a hashable description of where they go."""
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, list | tuple):
        return type(tree), (), tuple([_describe(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_describe(c, leaves) for c in tree.values()])
    if tree is None:
        return type(None), (), ()
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if issubclass(kind, dict):
        rebuilt = kind()
        rebuilt.update(zip(keys, items, strict=True))
        return rebuilt
    if kind is type(None):
        return None
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def leaves_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that sit where `structure` has leaves. Dicts are matched by key."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if issubclass(kind, dict):
        parts = [tree[k] for k in keys] if isinstance(tree, dict) and {*tree} == {*keys} else None
    elif kind is type(None):
        parts = [] if tree is None else None
    else:
        parts = list(tree) if isinstance(tree, list | tuple) else None
    if parts is None or len(parts) != len(children):
        expected = f"the keys {list(keys)}" if keys else f"{len(children)} items"
        raise ValueError(f"{what} does not match: expected a {kind.__name__} with {expected}.")
    return [
        leaf
        for child, part in zip(children, parts, strict=True)
        for leaf in leaves_like(child, part, what)
    ]


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))
