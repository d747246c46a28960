"""What is checked before each call: that a function would find its surroundings as it did."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ...tensors import Tensor
from ..tracing.errors import is_native
from .guards import GENERATORS, PLAIN, Namer, Namespace, holds, is_plain
from .kinds import is_fixed, is_nns, is_the_engines, may_be_state
from .surroundings import Surroundings

_OPERATORS = {name for name in dir(Tensor) if name[:2] == "__"} - vars(Tensor).keys()
# A scheduler's own test. It counts who holds the optimizer, and while tracing there are too many.
_REFUSES = "_refuse_if_replaced"
_FLAT = {*PLAIN, np.float64, np.float32}


def conditions(around: Surroundings, named: Namer) -> Iterator[str]:
    """While all of these hold, the function would find just the same again."""
    for space, size in around.searched.values():
        yield f"len({(entries := named(space.entries))}) == {size}"
        for name in [name for name in space.entries if name not in space.names]:
            now, then = f"{entries}[{name!r}]", space.entries[name]  # it may become a weight
            is_settled = is_plain(then) or name == "_built"  # nn replaces that, but never edits
            is_same = f"{now} is {named(then)} or " * is_settled
            yield f"({is_same}not {named(_has_become_state)}({now}))"
    yield from dict.fromkeys(_unpatched(around, named))
    for item in around.found.values() if _REFUSES in around.names_in_nn else ():
        if is_nns(type(item)) and hasattr(item, _REFUSES):
            yield f"not {named(item)}.{_REFUSES}()"
    for watch in around.watches.values():
        item = watch.holder
        if isinstance(watch, Namespace):
            if isinstance(item, type) and not is_fixed(item):  # it may gain a special method
                yield f"len({named(watch.entries)}) == {len(watch.entries)}"
                yield f"{named(item)}.__mro__ is {named(item.__mro__)}"
            elif not isinstance(item, type | dict | ModuleType | FunctionType | Tensor):
                yield f"type({named(item)}) is {named(type(item))}"
            is_sparse = is_fixed(item) or type(item) is FunctionType or is_the_engines(item)
            yield from watch.conditions(
                named, around.asked | around.stored if is_sparse else watch.names
            )
        elif not isinstance(item, GENERATORS) or not around.names.isdisjoint(dir(item)):
            yield from watch.conditions(named)


def _unpatched(around: Surroundings, named: Namer) -> Iterator[str]:
    """The public methods that are used, of our classes and NumPy's, are still the same."""
    classes = [*around.kinds, Tensor, *[x for x in around.found.values() if isinstance(x, type)]]
    covered = set()  # a look-up in a class does for its bases too
    for kind in dict.fromkeys(x for x in classes if not is_native(x)):
        names = around.names | around.run_in_nn if is_nns(kind) else around.names
        if issubclass(kind, Tensor):  # it inherits its operators, so a patch is a new entry
            yield f"len({named(vars(kind))}) == {len(vars(kind))}"
            names = names | (vars(kind).keys() & _OPERATORS)
        for name in names:
            owner = next((base for base in kind.__mro__ if name in vars(base)), object)
            if is_native(owner) or not is_fixed(owner) or (kind, name) in covered:
                continue
            if type(method := vars(owner)[name]) is FunctionType:
                covered |= {(x, name) for x in kind.__mro__[: kind.__mro__.index(owner) + 1]}
                yield f"{named(kind)}.{name} is {named(method)}"
            else:
                yield holds(f"{named(vars(owner))}[{name!r}]", method, named)


def _has_become_state(value: Any) -> bool:
    """Of a list only the end counts: a history may be long, and grows there."""
    if type(value) is list and value:
        if _FLAT.issuperset(map(type, value[-32:])):
            return False
        value = value[-32:] if type(value[-1]) in _FLAT else value[-1:]
    return may_be_state(value)
