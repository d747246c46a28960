"""What a model holds: the search through its attributes, and the places where weights get lost."""

import functools
import site
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from tinygrad_it.core.graph import Node
from tinygrad_it.core.table import StandIn
from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, viewed
from tinygrad_it.tensors.gradients import User

ATOMS = frozenset({type(None), bool, int, float, str})
PARAMETER_NODES: WeakSet[Node] = WeakSet()  # tells what a leaf was, even after its Tensor has gone
_BOOKKEEPING = (
    "_hooks",
    "_first_contents",
    "_reassigned",
    "_unsaved",
)  # a Module's notes about itself
_CONTAINERS = (dict, list, tuple, deque)


class Member(NamedTuple):
    path: str
    value: Any
    owners: tuple[Any, ...]  # from the model down to whatever holds it
    key: Any  # its name or index there


def is_module(x: Any) -> bool:
    return hasattr(type(x), "_children")


def is_leaf(x: Any) -> bool:
    return isinstance(x, Tensor) and x.node.primitive is None


def is_parameter(x: Any) -> bool:
    return is_leaf(x) and (x.is_weight or x.requires_grad)


def is_result(x: Any) -> bool:
    """Whether it is a Tensor that was computed from something trainable."""
    return isinstance(x, Tensor) and x.node.primitive is not None and x.node.requires_grad


def is_view_of_weight(x: Any) -> bool:
    """Such as `self.weight.T`: it follows that Parameter, and has no value of its own."""
    return isinstance(x, Tensor) and getattr(viewed(x), "is_weight", False)


def is_plain_object(x: Any) -> bool:
    """Whether it is a record of the user's own. A library's objects are its own business."""
    kind: type = type(x)
    return _is_plain_class(kind)


@functools.lru_cache(1024)
def _is_plain_class(kind: type) -> bool:
    if hasattr(kind, "_children") or issubclass(kind, (*_CONTAINERS, StandIn, User, type)):
        return False
    if kind is SimpleNamespace or kind.__module__ in ("tinygrad_it.randomness", "argparse"):
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    package = kind.__module__.partition(".")[0]
    is_installed = file.startswith((*site.getsitepackages(), site.getusersitepackages()))
    return not (is_installed or package in (*sys.stdlib_module_names, "tinygrad_it", "nn"))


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
    if isinstance(x, dict):
        return () if isinstance(x, Variables) else x.items()
    if isinstance(x, _CONTAINERS):
        return enumerate(x)
    if isinstance(x, np.ndarray):
        return enumerate(x.flat) if x.dtype == object else ()
    return attributes(x).items() if is_plain_object(x) else ()


def search(x: Any, path: str = "", owners: tuple[Any, ...] = (), key: Any = "") -> Iterator[Member]:
    """`x` and all that is inside it, apart from numbers and text, by each path that leads there."""
    yield Member(path, x, owners, key)
    own = _BOOKKEEPING if is_module(x) else ()
    if not own and _refers_back(x, owners):
        return
    owners, prefix = (*owners, x), path and f"{path}."
    for key, child in contents(x):
        if isinstance(child, Tensor):
            yield Member(f"{prefix}{key}", child, owners, key)
        elif not (type(child) in ATOMS or key in own or id(child) in map(id, owners)):
            yield from search(child, f"{prefix}{key}", owners, key)


def joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _refers_back(x: Any, owners: tuple[Any, ...]) -> bool:
    """An object that holds the model, such as a trainer, is no part of it."""
    if not is_plain_object(x):
        return False
    held = set(map(id, attributes(x).values()))
    return any(id(owner) in held for owner in owners if is_module(owner))


# Weights that would not be trained or saved


def is_orphan(x: Any, any_leaf: bool = False) -> bool:
    """Whether it was computed from a Parameter, or `any_leaf`, that nothing holds any more."""
    if not is_result(x):
        return False
    nodes, seen, is_lost = [x.node], {x.node}, False
    for node in nodes:
        if node.primitive is None:
            if node.owner() is not None:
                return False
            is_lost = is_lost or any_leaf or node in PARAMETER_NODES
        new = {parent for parent in node.parents if parent.requires_grad} - seen
        seen |= new
        nodes += new
    return is_lost


def orphan_error(model: Any, path: str) -> TypeError:
    return TypeError(
        f"{type(model).__name__}.{path} was computed from a weight that the model does not hold, "
        "and would never be trained. Wrap it last: nn.Parameter(a * 0.01), not "
        "nn.Parameter(a) * 0.01."
    )


def refuse_lost_weights(members: list[Member]) -> None:
    """Raise if the model, which is the first of its `members`, has a weight with no path."""
    model, seen = members[0].value, {id(member.value): member.value for member in members}
    for path, value, owners, _ in members:
        if isinstance(value, Tensor):
            is_view = is_view_of_weight(value) and value.requires_grad
            if is_orphan(value) or (is_view and id(viewed(value)) not in seen):
                raise orphan_error(model, path)
            continue
        hidden = [
            *_hidden(value),
            *(attributes(value).values() if _refers_back(value, owners) else ()),
        ]
        for x in hidden:  # the list grows as we go
            if type(x) in ATOMS or id(x) in seen:
                continue
            seen[id(x)] = x
            if is_parameter(x) and x.requires_grad:
                place = "its class" if is_module(value) else f"a {type(value).__name__}"
                raise TypeError(
                    f"{joined(type(model).__name__, path).rstrip('.')} holds a weight of shape "
                    f"{x.shape} in {place}, where it has no name to be trained and saved by. Make "
                    "it, or its layer, an attribute of the model: by itself, in a list or in a "
                    "dict. If it is not to be trained, set its requires_grad to False."
                )
            # A layer may use the larger model that it is part of, which then answers for both.
            if not (is_module(x) and any(inner.value is model for inner in search(x))):
                hidden += [*_hidden(x), *[child for _, child in contents(x)]]


def _hidden(x: Any) -> Iterator[Any]:
    """What `x` holds without naming it."""
    if isinstance(x, set | frozenset):
        yield from x
    elif isinstance(x, functools.partial):
        yield from (x.func, x.args, x.keywords)
    elif isinstance(x, MethodType):
        yield x.__self__
    elif isinstance(x, FunctionType):
        yield from (x.__defaults__, x.__kwdefaults__)
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
    elif is_module(x):
        for kind in type(x).__mro__:
            if not kind.__module__.startswith(("nn.", "builtins")):
                yield from (v for v in vars(kind).values() if not isinstance(v, FunctionType))
    elif not isinstance(x, ModuleType | type | StandIn):
        yield getattr(x, "__dict__", {}).get("__wrapped__")  # as by `jit`
