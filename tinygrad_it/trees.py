"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MemberDescriptorType
from typing import Any, TypeAlias

# None for a leaf; otherwise the container's type, its keys if it is a dict, and its children.
Structure: TypeAlias = "tuple[Any, tuple[Any, ...], tuple[Structure, ...]] | None"
_BUILT_IN = frozenset({list, tuple, dict})
_USUAL_KEYS = frozenset({str, int})


class _Keys(tuple[Any, ...]):
    """A container's keys, for one that has `attributes` or unusual keys."""

    attributes: dict[str, Any] = {}  # noqa: RUF012
    aliases: dict[str, int] = {}  # noqa: RUF012  # the attributes that are items, by position

    def _signature(self) -> tuple[Any, ...]:
        attributes = [(k, id(x)) for k, x in self.attributes.items()]
        return *map(_exactly, self), *self.aliases.items(), *attributes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keys) and self._signature() == other._signature()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._signature())


def _exactly(key: Any) -> Any:
    """Tells apart the keys that a dict takes for one: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(key, tuple | frozenset):
        return type(key), *map(_exactly, key)
    return type(key), key, isinstance(key, float) and repr(key)


def _keys(tree: Any, items: Sequence[Any]) -> tuple[Any, ...]:
    keys = _Keys(tree if isinstance(tree, dict) else ())
    own = dict(getattr(tree, "__dict__", ()))
    if getattr(tree, "__dict__", None) is tree:  # a dict whose items are its attributes
        own = {"__dict__": None}
    for kind in () if isinstance(tree, tuple) else type(tree).__mro__:
        slots = [name for name, x in vars(kind).items() if type(x) is MemberDescriptorType]
        own |= {name: getattr(tree, name) for name in slots if hasattr(tree, name)}
    # Equal numbers are often one object by chance, so they count as an item only under its name.
    positions = {id(x): i for i, x in enumerate(items) if not isinstance(x, int | float | None)}
    keys.aliases = {name: positions[id(x)] for name, x in own.items() if id(x) in positions}
    keys.aliases |= {name: i for i, name in enumerate(keys) if own.get(name, keys) is items[i]}
    keys.attributes = {name: x for name, x in own.items() if name not in keys.aliases}
    return keys if own or not _USUAL_KEYS.issuperset(map(type, keys)) else tuple(keys)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and a hashable description of where they go."""
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, list | tuple | dict):
        items = list(tree.values()) if isinstance(tree, dict) else tree
        keys = (
            (tuple(tree) if _USUAL_KEYS.issuperset(map(type, tree)) else _Keys(tree))
            if type(tree) is dict
            else ()
            if type(tree) in _BUILT_IN
            else _keys(tree, items)
        )
        return type(tree), keys, tuple([_describe(item, leaves) for item in items])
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
    if kind in _BUILT_IN:
        return dict(zip(keys, items, strict=True)) if kind is dict else kind(items)
    if kind is type(None):
        return None
    # A subclass's constructor may take anything, so it is passed by, as `copy` does.
    if issubclass(kind, tuple):
        rebuilt = kind(items) if hasattr(kind, "n_fields") else tuple.__new__(kind, items)
    elif issubclass(kind, list):
        list.extend(rebuilt := kind.__new__(kind), items)
    else:
        rebuilt, base = kind.__new__(kind), OrderedDict if issubclass(kind, OrderedDict) else dict
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(rebuilt, key, item)
    if isinstance(keys, _Keys):
        for name, x in (keys.attributes | {k: items[i] for k, i in keys.aliases.items()}).items():
            object.__setattr__(rebuilt, name, rebuilt if name == "__dict__" else x)
    return rebuilt


def leaves_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that sit where `structure` has leaves. Keys and fields go by name."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if issubclass(kind, dict):
        parts = [tree[k] for k in keys] if isinstance(tree, dict) and {*tree} == {*keys} else None
    elif kind is type(None):
        parts = [] if tree is None else None
    elif {*getattr(tree, "_fields", ())} == {*getattr(kind, "_fields", [None])}:
        parts = [getattr(tree, name) for name in kind._fields]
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
