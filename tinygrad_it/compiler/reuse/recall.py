"""The traces that `vmap` can use again, even for a function that is made anew for each call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copyreg import dispatch_table
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...core.table import Value
from ...modes import mode
from ...tensors import Tensor, value_of
from ..tracing.layouts import axis_order
from ..tracing.nan_checks import error_handling
from ..tracing.program import Var
from .conditions import conditions
from .followed import Followed
from .guards import Contents, Namespace, guard, is_plain, same

# For each kind of call: how many in a row were traced, and the last trace that was worth keeping.
Memory = dict[Any, tuple[int, "Remembered | None"]]
_MOST = 32
_for_all: Memory = {}  # only traces that keep no data alive
_WEIGHTLESS = (
    FunctionType,
    ModuleType,
    type,
    type(len),
    type(np.sum),
    np.ufunc,
    CodeType,
)


class Remembered:
    """A trace, without the examples that it was made on."""

    def __init__(self, followed: Followed, passed: int) -> None:
        self.call, self.catches_errors = followed.call, followed.catches_errors
        self.has_changes = bool(followed.changes)
        self._tensors: list[Any] = [None] * passed + self.call.tracer.tensors[passed:]

    def outer_values(self) -> list[Value]:
        return self.call.outer_values(self._tensors)

    def keep(self, followed: Followed, f: Any, shared: Sequence[Any]) -> None:
        found = followed.surroundings
        self._f, self._shared, self._found = f, shared, found.found
        self._holds: Callable[[], bool] = guard(partial(conditions, found))
        self._outer = self._describe_outer()
        watches = found.watches.values()
        held: list[Any] = [x.kept.values() for x in watches if type(x) is Namespace]
        held += [x.items() for x in watches if type(x) is Contents]
        held += [x for x in found.found.values() if isinstance(x, tuple | frozenset)]
        self._held = {id(x) for items in held for x in items}  # by more than a closure
        self.call.tracer.release()
        del self.call.tracer

    def is_right_for(self, f: Any) -> bool:
        return (
            self._stands_for(self._f, f, {})
            and self._holds()
            and self._outer == self._describe_outer()
        )

    def _describe_outer(self) -> list[Any]:
        needs = [x.requires_grad for x in self._tensors if x is not None]
        return needs + [Var(value_of(x)).signature for x in self.outer_values()]

    def _stands_for(self, old: Any, new: Any, pairs: dict[int, int]) -> bool:
        """Whether they are the same, or functions that nothing could tell apart."""
        if type(old) is not FunctionType or type(new) is not FunctionType:
            return same(new, old)
        if id(old) in pairs or id(new) in pairs.values():
            return pairs.get(id(old)) == id(new)
        pairs[id(old)] = id(new)
        if old is new:
            return True
        if id(old) in self._held or id(new) in self._found or old.__code__ is not new.__code__:
            return False
        a, b = _parts(old), _parts(new)
        return len(a) == len(b) and all(map(self._stands_for, a, b, [pairs] * len(a)))


def _parts(f: FunctionType) -> list[Any]:
    named = vars(f) | (f.__kwdefaults__ or {})
    parts = [f.__globals__, f.__name__, f.__defaults__, *named, *named.values()]
    with suppress(ValueError):  # an empty cell
        return parts + [cell.cell_contents for cell in f.__closure__ or ()]
    return [f.__closure__]


def _codes(f: Any, depth: int = 3) -> list[int]:
    """Of the functions that it wraps too, since every `grad(g)` has the same code."""
    if type(f) is not FunctionType:
        return [id(f)]
    inner = [x for x in _parts(f) if type(x) is FunctionType] if depth else []
    return [id(f.__code__), *[code for x in inner for code in _codes(x, depth - 1)]]


class Recall:
    """One call's way to its trace. `own` is the memory of the function that `vmap` returned."""

    def __init__(
        self, own: Memory, f: Any, layout: Any, batches: Sequence[Value], shared: Sequence[Any]
    ) -> None:
        self._own, self._f, self._shared, self._key = own, f, shared, None
        self._passed = sum([isinstance(x, Tensor) for x in batches])
        if not (active := mode.get()) or not active.observer:
            self._key = (
                *_codes(f),
                layout,
                not active or active.records,
                error_handling(),
                *[(type(x), x.shape[1:], x.dtype, getattr(x, "requires_grad", 0)) for x in batches],
                *[axis_order(x) for x in batches],
                *[(type(x), repr(x)) if is_plain(x) else id(x) for x in shared],
            )

    def find(self) -> Remembered | None:
        for memory in _for_all, self._own:
            misses, known = memory.get(self._key, (0, None))
            if known and known.is_right_for(self._f):
                if misses > 1:
                    memory[self._key] = 1, known
                return known
        return None

    def keep(self, followed: Followed) -> Remembered:
        new, call = Remembered(followed, self._passed), followed.call
        is_special = followed.changes or followed.forwards or followed.was_disturbed
        if not self._key or is_special or call.has_effects or call.tracer.grad_states:
            return new
        is_light = (
            all(
                isinstance(x, _WEIGHTLESS) or is_plain(x) or x is dispatch_table
                for x in followed.surroundings.found.values()
            )
            and sum(map(np.size, call.program.constants())) < 10_000
        )
        memory = _for_all if is_light and not call.reads else self._own
        misses, known = memory.pop(self._key, (0, None))
        if misses.bit_count() == 1:  # guards take time to make: try less and less often
            (known := new).keep(followed, self._f, self._shared)
        memory[self._key] = misses + 1, known
        for key in [*memory][:-_MOST]:
            memory.pop(key, None)
        return new
