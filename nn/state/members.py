"""What a model holds: the search through its attributes."""

import functools
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Container, Iterable, Iterator, MutableMapping, MutableSequence
from enum import Enum
from inspect import isfunction
from random import Random
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from tinygrad_it.core.graph import Node
from tinygrad_it.core.table import StandIn
from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, viewed
from tinygrad_it.tensors.gradients import User

from .mentions import is_users

ATOMS = frozenset({type(None), bool, int, float, str})
PARAMETER_NODES: WeakSet[Node] = WeakSet()  # tells what a leaf was, even after its Tensor has gone
BOOKKEEPING: tuple[str, ...] = ("training", "not_saved", "_built", "_hooks", "_is_direct", "_met")
BOOKKEEPING += ("_has_spares", "_orders", "_keeps_size", "_went_along")
LABELS = ("classes_", "feature_names_in_", "_fit_classes", "_fit_columns", "_fit_thresholds")
FROM_FIT = (*LABELS, "_fit_threshold")
_MAPPINGS = (dict, UserDict, ChainMap, MappingProxyType)
_CONTAINERS: tuple[Any, ...] = (*_MAPPINGS, list, tuple, deque, UserList, type({}.values()))
_NO_RECORDS = (StandIn, User, type, Enum, int, float, str, bytes, set, frozenset, functools.partial)


class Member(NamedTuple):
    path: str
    value: Any
    owners: tuple[Any, ...]  # from the model down to whatever holds it
    key: Any  # its name or index there


def is_module(x: Any) -> bool:
    return hasattr(type(x), "_children")


def is_record(x: Any) -> bool:
    """Whether its attributes are searched."""
    return is_module(x) or is_plain_object(x)


def is_leaf(x: Any) -> bool:
    return isinstance(x, Tensor) and x.node.primitive is None


def is_parameter(x: Any) -> bool:
    """A plain Tensor that `parameters()` has listed stays one while it is frozen."""
    return is_leaf(x) and (x.is_weight or x.requires_grad or hasattr(x, "_was_listed"))


def is_result(x: Any) -> bool:
    """Whether it is a Tensor that was computed from something trainable."""
    return isinstance(x, Tensor) and x.node.primitive is not None and x.node.requires_grad


def is_view_of_weight(x: Any) -> bool:
    """Such as `self.weight.T`: it follows that Parameter, and has no value of its own."""
    return isinstance(x, Tensor) and getattr(viewed(x), "is_weight", False)


def is_loss(x: Any) -> bool:
    """Whether it is a built-in loss."""
    return getattr(x, "__module__", "") in ("nn.losses", "nn.layers.losses")


def is_criterion(name: Any) -> bool:
    return name in ("criterion", "loss", "loss_fn", "loss_func", "loss_function")


def has_weights(x: Any) -> bool:
    return any(is_parameter(member.value) for member in search(x))


def is_container(x: Any) -> bool:
    return isinstance(x, _CONTAINERS) or (isinstance(x, np.ndarray) and x.dtype == object)


def is_generator(x: Any) -> bool:
    """Whether it is a source of random numbers: a stream such as Dropout's, NumPy's or Python's."""
    kind = type(x)
    is_foreign = hasattr(kind, "bit_generator") or kind.__name__ == "RandomState" or kind is Random
    return is_foreign or (isinstance(x, Variables) and "key" in x)


def is_plain_object(x: Any) -> bool:
    """Whether it is a record of the user's own. A library's objects are its own business."""
    kind: type = type(x)
    return _is_plain_class(kind)


@functools.lru_cache(1024)
def _is_plain_class(kind: type) -> bool:
    if hasattr(kind, "_children") or issubclass(kind, (*_CONTAINERS, *_NO_RECORDS)):
        return False
    if kind is SimpleNamespace or kind.__module__ in ("tinygrad_it.randomness", "argparse"):
        return True
    return is_users(kind.__module__)


@functools.lru_cache(1024)
def _slots(kind: type) -> list[str]:
    declared = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [name for own in declared for name, x in own.items() if type(x) is MemberDescriptorType]


def attributes(x: Any) -> dict[str, Any]:
    own = getattr(x, "__dict__", {})
    kind: type = type(x)
    slots = _slots(kind)
    return own | {name: getattr(x, name) for name in slots if hasattr(x, name)} if slots else own


def contents(x: Any) -> Iterable[tuple[Any, Any]]:
    """What `x` holds under a name or a number."""
    if is_module(x):
        return x._children().items()
    if isinstance(x, _MAPPINGS):
        return () if isinstance(x, Variables) else x.items()
    if isinstance(x, _CONTAINERS):
        return enumerate(x)
    if isinstance(x, np.ndarray):
        return enumerate(x.flat) if x.dtype == object else ()
    return attributes(x).items() if is_plain_object(x) else ()


def search(x: Any, path: str = "", owners: tuple[Any, ...] = ()) -> Iterator[Member]:
    """`x` and all that is inside it, apart from numbers and text, by each path that leads there.

    A plain object comes only once: the nodes of a graph or a mesh have countless paths to them.
    """
    todo, seen = [Member(path, x, owners, "")], set()
    while todo:
        yield (member := todo.pop())
        path, x, owners, _ = member
        if isinstance(x, Tensor):
            continue
        own = BOOKKEEPING if is_module(x) else ()
        if not own and refers_back(x, owners):
            continue
        owners, prefix, inside = (*owners, x), path and f"{path}.", []
        for key, child in contents(x):
            if type(child) in ATOMS or key in own or id(child) in seen:
                continue
            if is_plain_object(child):
                seen.add(id(child))
            if isinstance(child, Tensor) or id(child) not in map(id, owners):
                inside.append(Member(f"{prefix}{key}", child, owners, key))
        todo += reversed(inside)


def inherited(kind: type) -> Iterable[tuple[str, Any]]:
    """The attributes that a class of the user's and its bases define."""
    bases = [base for base in reversed(kind.__mro__) if is_users(base.__module__)]
    found = {k: x for base in bases for k, x in vars(base).items() if k[:2] != "__"}
    functions = {k: vars(x).get("_as_written", x) for k, x in found.items() if isfunction(x)}
    return (found | functions).items()


def not_saved(module: Any) -> Container[str]:
    return [names] if isinstance(names := module.not_saved, str) else names


def holds(x: Any, model: Any) -> bool:
    return any(inner.value is model for inner in search(x))


def has_other_names(x: Any, path: str, members: Iterable[Member]) -> bool:
    """Whether each weight in `x`, which is at `path`, is among the `members` elsewhere too."""
    elsewhere = {id(m.value) for m in members if not f"{m.path}.".startswith(f"{path}.")}
    return all(id(m.value) in elsewhere for m in search(x) if is_parameter(m.value))


def joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def refers_back(x: Any, owners: tuple[Any, ...]) -> bool:
    """An object that holds the model, such as a trainer, is no part of it."""
    if not is_plain_object(x):
        return False
    held = set(map(id, attributes(x).values()))
    return any(id(owner) in held for owner in owners if is_module(owner))


def attribute_of(member: Member) -> tuple[Any, str]:
    """The innermost module that holds it, and the attribute of that module which it is in."""
    chain = (*member.owners, member.value)
    i = max(i for i, owner in enumerate(member.owners) if is_module(owner))
    if i == len(member.owners) - 1:
        return chain[i], member.key
    return chain[i], next(key for key, x in contents(chain[i]) if x is chain[i + 1])


def generators(members: Iterable[Member]) -> dict[str, Any]:
    found: dict[int, tuple[str, Any]] = {}
    for path, x, _, _ in members:
        if is_generator(x):
            found.setdefault(id(x), (path, x))
    return dict(found.values())


def is_searched(x: Any) -> bool:
    return is_record(x) or is_container(x)


def has_slots(x: Any) -> bool:
    return is_record(x) or isinstance(x, MutableMapping | MutableSequence)
