"""Results that are not new: arguments, objects from outside, and each other.

A program's outputs share memory with nothing, so such a result is looked up after each call. One
that shares only its memory with another object, as a view does, is left to an eager run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ...arraylike.in_place import InPlace
from ...arraylike.indexing import TracedKey
from ...tensors import Tensor, live_data, local, value_of
from ...tensors.gradients import gradient_of
from ...tensors.writable import be_like_an_array, is_like_an_array
from ...trees import flatten, unflatten
from ..tracing.calls import Finish, has_more_than_numbers
from ..tracing.errors import EagerOnly
from ..tracing.layouts import arrangement
from ..tracing.observer import Tracer
from ..tracing.traced import Traced
from .surroundings import Surroundings

_VIEW = "it returns a view of an argument, another result or an outer array. Return a .copy()."
_BESIDES_ITEMS = "it returns a container with data in its keys or attributes. Make that an item."
_CONTAINERS = (list, tuple, dict)


class _Call(NamedTuple):
    arguments: list[Any]  # as `nodes` lists them
    tensors: list[Tensor]
    computed: list[Any]  # the leaves of the program's result
    made: list[Any]  # by each step so far


def nodes(tree: Any) -> Iterator[Any]:
    """Every container and leaf."""
    yield tree
    if isinstance(tree, _CONTAINERS):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(item)


class Aliases:
    """The steps that give a call's result the same sharing as the traced `result` has."""

    def __init__(self, result: Any, arguments: Any, tracer: Tracer, found: Surroundings) -> None:
        self.is_needed = False
        self._steps: list[Callable[[_Call], Any]] = []
        self._places: dict[int, int] = {}
        leaves = flatten(result)[0]
        self._numbers = {id(x): i for i, x in enumerate(leaves)}
        self._outside = found.found
        self._given = {id(x): i for i, x in enumerate(nodes(arguments))}
        twins = [twin for twin, _ in tracer.stand_ins]
        self._tensors = {id(x): i for xs in (twins, tracer.tensors) for i, x in enumerate(xs)}
        self._owners: dict[int, tuple[Tensor, str]] = {}
        arrays = [*found.arrays(), *leaves]
        for x in [x for x in (*leaves, *twins) if isinstance(x, Tensor)]:
            gradient = gradient_of(local(x)) if getattr(local(x), "touched_grad", True) else None
            for name, array in ("data", live_data(local(x))), ("grad", gradient):
                self._owners[id(array)] = x, name
                arrays.append(array)
        new = [*{id(x): x for x in leaves if not self._is_known(x)}.values()]
        self.returns_a_constant = any(isinstance(value_of(x), np.ndarray) for x in new)
        if any(type(x) is np.ndarray and x.dtype.hasobject and x.base is not None for x in new):
            new += {id(x): x for x, _ in tracer.tape.taken_apart}.values()  # np.asarray(x) is x
        self._check_views(new, arrays)
        finishes = {i: _finish(x) for i, x in enumerate(leaves) if not self._is_known(x)}
        self.finishes = {i: finish for i, finish in finishes.items() if finish}
        self._result = self._place(result)
        del self._outside, self._owners

    def restore(self, computed: Any, arguments: Any, tensors: list[Tensor]) -> Any:
        call = _Call([*nodes(arguments)], tensors, flatten(computed)[0], [])
        for step in self._steps:
            call.made.append(step(call))
        return call.made[self._result]

    def _is_known(self, x: Any) -> bool:
        known = self._given, self._tensors, self._owners, self._outside
        return any(id(x) in ids for ids in known)

    def _check_views(self, new: Iterable[Any], arrays: list[Any]) -> None:
        """Parts of a new array that do not overlap are as good as arrays of their own."""
        plain, parts = [x for x in arrays if isinstance(x, np.ndarray)], defaultdict(list)
        for x in new:
            if isinstance(x, np.ndarray):
                if any(y is not x and np.shares_memory(x, y) for y in plain):
                    raise EagerOnly(_VIEW)
            elif isinstance(x, InPlace):
                whole = view.whole if (view := x._view()) else x
                is_lent = view and isinstance(whole, Tensor) and live_data(whole) is not None
                if is_lent or (self._is_known(whole) and _can_change(whole)):
                    raise EagerOnly(_VIEW)
                parts[id(whole)].append(view)
        if any(len(views) > 1 and _may_overlap(views) for views in parts.values()):
            raise EagerOnly(_VIEW)

    def _place(self, x: Any) -> int:
        if id(x) in self._places:
            self.is_needed |= any(map(_can_change, nodes(x)))
        else:
            step = self._shared(x) if _can_change(x) else None
            self.is_needed |= step is not None
            self._steps.append(step or self._new(x))
            self._places[id(x)] = len(self._steps) - 1
        return self._places[id(x)]

    def _new(self, x: Any) -> Callable[[_Call], Any]:
        if x is not None and not isinstance(x, _CONTAINERS):
            number = self._numbers[id(x)]
            return lambda call: call.computed[number]
        kind, keys, _ = cast(Any, flatten(x)[1])
        for part in nodes((*keys, *getattr(keys, "attributes", {}).values())):
            is_mutable = _can_change(part) or isinstance(part, Traced)
            if is_mutable and id(part) not in self._outside:
                raise EagerOnly(_BESIDES_ITEMS)
        items = list(map(self._place, x.values() if isinstance(x, dict) else x or ()))
        layout = kind, keys, (None,) * len(items)
        return lambda call: unflatten(layout, [call.made[i] for i in items])

    def _shared(self, x: Any) -> Callable[[_Call], Any] | None:
        if (i := self._given.get(id(x), -1)) >= 0:
            return lambda call: call.arguments[i]
        if (i := self._tensors.get(id(x), -1)) >= 0:
            return lambda call: call.tensors[i]
        if id(x) in self._outside:
            return lambda _: x
        if id(x) in self._owners:
            i, name = self._place(self._owners[id(x)][0]), self._owners[id(x)][1]
            return lambda call: getattr(call.made[i], name)
        return None


def _finish(x: Any) -> Finish | None:
    """What gives a new result all that it has besides its numbers."""
    if not isinstance(x, Tensor):
        example = x.current().example if isinstance(x, Traced) else x
        return arrangement(example) if type(example) is np.ndarray else None
    if has_more_than_numbers(x):
        raise EagerOnly(
            "it returns a new Parameter, or a Tensor with attributes of its own. Return the array, "
            "and make that outside."
        )
    name, is_array = x.name, is_like_an_array(x)

    def finish(tensor: Tensor) -> Tensor:
        tensor.name = name
        if is_array:
            be_like_an_array(tensor)
        return tensor

    return finish if name is not None or is_array else None


def _may_overlap(views: list[Any]) -> bool:
    """None stands for the whole."""
    if None in views or any(x is None or type(x) is TracedKey for v in views for x in v.steps()):
        return True
    places = np.arange(views[0].whole.size).reshape(views[0].whole.shape)
    return bool(np.any(np.bincount(np.concatenate([v.take(places).ravel() for v in views])) > 1))


def _can_change(x: Any) -> bool:
    return isinstance(x.example if isinstance(x, Traced) else x, list | dict | np.ndarray | Tensor)
