"""Results that are not new: arguments, objects from outside, each other, and views of those.

A program's outputs share memory with nothing, so such a result is put together after each call.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ...arraylike.in_place import InPlace
from ...arraylike.indexing import TracedKey
from ...arraylike.views import Step
from ...modes import Switch
from ...tensors import Tensor, live_data, local
from ...tensors.gradients import gradient_of
from ...trees import flatten, unflatten
from ..tracing.errors import EagerOnly
from ..tracing.observer import Tracer
from ..tracing.traced import Traced
from .surroundings import Surroundings

_CONTAINERS = (list, tuple, dict)


class _Call(NamedTuple):
    arguments: list[Any]  # as `nodes` lists them
    tensors: list[Tensor]
    computed: list[Any]  # the leaves of the program's result, and then the `extras`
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
        self._leaves = leaves = flatten(result)[0]
        arrays = [*found.arrays(), *leaves]
        self._outside = found.found
        self._given = {id(x): i for i, x in enumerate(nodes(arguments))}
        twins = [twin for twin, _ in tracer.stand_ins]
        self._tensors = {id(x): i for xs in (twins, tracer.tensors) for i, x in enumerate(xs)}
        self._owners: dict[int, tuple[Tensor, str]] = {}
        wholes = list(map(_whole, leaves))
        for x in [x for x in (*leaves, *wholes, *twins) if isinstance(x, Tensor)]:
            gradient = gradient_of(local(x)) if getattr(local(x), "touched_grad", True) else None
            for name, array in ("data", live_data(local(x))), ("grad", gradient):
                self._owners[id(array)] = x, name
                arrays.append(array)
        self._arrays = [x for x in arrays if isinstance(x, np.ndarray)]
        self._uses = Counter(id(self._owners.get(id(x), [x])[0]) for x in wholes)
        self.extras: list[Any] = []  # what the program has to compute besides
        self._numbers = {id(x): i for i, x in enumerate(leaves)}
        if any(type(x) is np.ndarray and x.dtype.hasobject and x.base is not None for x in leaves):
            for part, _ in tracer.tape.taken_apart:
                if self._is_known(_whole(part)):
                    raise EagerOnly("it may return np.asarray(x), which is x itself. Return x.")
        self._result = self._place(result)
        del self._leaves, self._arrays, self._outside, self._owners

    def restore(self, computed: Any, arguments: Any, tensors: list[Tensor]) -> Any:
        call = _Call([*nodes(arguments)], tensors, flatten(computed)[0], [])
        for step in self._steps:
            call.made.append(step(call))
        return call.made[self._result]

    def _is_known(self, x: Any) -> bool:
        known = self._given, self._tensors, self._owners, self._outside
        return any(id(x) in ids for ids in known)

    def _place(self, x: Any) -> int:
        if id(x) in self._places:
            self.is_needed |= _can_change(x)
        else:
            step = self._shared(x) if _can_change(x) else None
            self.is_needed |= step is not None
            self._steps.append(step or self._new(x))
            self._places[id(x)] = len(self._steps) - 1
        return self._places[id(x)]

    def _new(self, x: Any) -> Callable[[_Call], Any]:
        if x is not None and not isinstance(x, _CONTAINERS):
            number = self._numbers.get(id(x), len(self._leaves) + len(self.extras))
            self.extras += [] if id(x) in self._numbers else [x]
            return lambda call: call.computed[number]
        kind, keys, _ = cast(Any, flatten(x)[1])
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
        if isinstance(x, np.ndarray):
            others = [y for y in self._arrays if y is not x and np.shares_memory(x, y)]
            if any(id(y) in self._outside for y in others):
                return lambda _: x.view()
            if others:
                raise EagerOnly("it returns plain arrays that overlap. Return copies.")
        view = _view(x)
        if not view or not (self._is_known(view.whole) or self._uses[id(view.whole)] > 1):
            return None
        if any(step is None for step in view.steps()):
            raise EagerOnly("it returns what may or may not be a view. Return a copy.")
        i, number, view = self._place(view.whole), self._numbers[id(x)], copy.copy(view)
        steps = list(map(self._repeatable, view.steps()))
        view.whole = view.seen = view.step = view.earlier = None

        def taken_again(call: _Call) -> Any:
            with Switch(records=view.recording):
                part = view.take(call.made[i], [step(call) for step in steps])
            if (gradient := getattr(call.computed[number], "grad", None)) is not None:
                part.grad = gradient
            return part

        return taken_again

    def _repeatable(self, step: Step) -> Callable[[_Call], Step]:
        if type(step) is not TracedKey:
            return lambda _: step
        places = {k: self._place(x) for k, x in enumerate(step) if isinstance(x, Traced)}
        key = [None if k in places else x for k, x in enumerate(step)]
        return lambda call: tuple(
            call.made[places[k]] if k in places else x for k, x in enumerate(key)
        )


def _view(x: Any) -> Any:
    return x._view() if isinstance(x, InPlace) else None


def _whole(x: Any) -> Any:
    return view.whole if (view := _view(x)) else x


def _can_change(x: Any) -> bool:
    return isinstance(x.example if isinstance(x, Traced) else x, list | dict | np.ndarray | Tensor)
