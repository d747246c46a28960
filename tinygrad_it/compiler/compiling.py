"""`jit`: trace a function once for each kind of call, and run the compiled program from then on."""

import copy
import datetime
import functools
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from ..arraylike.arrays import as_array
from ..modes import mode
from ..tensors import Tensor, current
from ..tensors.writable import is_like_an_array
from ..trees import flatten
from .reuse.executable import BACKENDS, default_backend
from .reuse.guards import is_plain
from .reuse.specialization import MISS, Specialization
from .reuse.specializing import specialize
from .tracing.calls import is_special
from .tracing.errors import NotYet, obstacle, refuse_lost_assignment, warn_eager
from .tracing.layouts import axis_order
from .tracing.nan_checks import error_handling
from .tracing.program import Program

P = ParamSpec("P")
R = TypeVar("R")
MAX_PROGRAMS = 32
# If what a function reads has changed before this many calls in a row, tracing does not pay.
_RESTLESS = 4
_TOLD_BY_REPR = slice, np.str_, np.bytes_, datetime.date, datetime.timedelta
_NEVER_BOUND = staticmethod, MethodType


@overload
def jit(f: Callable[P, R], *, backend: str | None = None) -> "Compiled[P, R]": ...
@overload
def jit(*, backend: str | None = None) -> "Callable[[Callable[P, R]], Compiled[P, R]]": ...
def jit(f: Any = None, *, backend: str | None = None) -> Any:
    """Compile `f`: a pure function, or a training step that calls `backward()` and `step()`.

    `backend` is "native", the default where llvmlite is installed, or "numpy".

    >>> double = jit(lambda x: 2 * x)
    >>> double(np.ones(2))
    array([2., 2.])
    >>> double.program
    program(v0: float64[2]):
        v1: float64[2] = multiply(2, v0)
        return v1
    """
    if backend not in (None, *BACKENDS):
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    if f is None:
        return functools.partial(jit, backend=backend)
    if not callable(f):
        raise TypeError(f"jit takes a function, not a {type(f).__name__}. Write jit(f)(x).")
    return Compiled(f, backend)


class Compiled(Generic[P, R]):
    """What `jit` returns."""

    __wrapped__: Callable[P, R]

    def __init__(self, f: Callable[P, R], backend: str | None) -> None:
        functools.update_wrapper(self, f, updated=())
        self._backend = backend
        self._binds = hasattr(type(f), "__get__") and not isinstance(f, _NEVER_BOUND)
        self._lock = threading.RLock()  # a step reads its state, runs, and writes it back
        self._known: dict[Any, list[Specialization]] = {}
        self._last: Specialization | None = None
        self._misses = 0
        self._untraceable: deque[Any] = deque(maxlen=MAX_PROGRAMS)  # keys
        self._put_off: deque[Any] = deque(maxlen=MAX_PROGRAMS)  # keys that get a second try
        self._reasons: deque[str] = deque(maxlen=MAX_PROGRAMS)  # that were given in a warning
        self._traced_numbers: tuple[type, ...] = (float, int)

    @property
    def program(self) -> Program | None:
        """The program of the last call, for printing."""
        return self._last.executable.program if self._last else None

    @property
    def backend(self) -> str | None:
        """What ran the last call: "native" or "numpy", or None if nothing compiled did."""
        return self._last.executable.backend if self._last else None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        active, last = mode.get(), self._last
        if last and last.is_usual and not active and not kwargs:
            with self._lock:
                if (result := last.run_as_usual(args)) is not MISS:
                    if self._misses:
                        self._misses = 0
                    return result
        if active and active.observer:  # it becomes part of the program that is being traced
            return self.__wrapped__(*args, **kwargs)
        key: list[Any] = [(not active or active.records, error_handling())]
        values = self._describe(args, kwargs, key)
        with self._lock:
            for known in self._known.get(tuple(key), ()):
                result = known.run(values, (args, kwargs))
                if result is not MISS:
                    if known is not self._last or self._misses:
                        self._last, self._misses = known, 0
                    return result
            last = known = None  # type: ignore[assignment]  # or they would outlive this
            return self._call_anew(tuple(key), args, kwargs)

    def _describe(self, args: Any, kwargs: Any, key: list[Any]) -> Sequence[Any]:
        """The arguments that are traced. Adds to `key` what tells one program from another."""
        for x in args:
            if type(x) is not np.ndarray:
                break
            key += (x.shape, x.dtype, x.flags.c_contiguous or axis_order(x) or True)
        if not kwargs and len(key) > 3 * len(args):  # anything but arrays takes longer
            return args
        del key[1:]
        leaves, structure = flatten((args, kwargs) if kwargs else args)
        key += (structure, bool(kwargs))
        values: list[Any] = []
        firsts: dict[Tensor, int] = {}
        for x in leaves:
            if not self._is_traced(x):
                is_value = is_plain(x) or type(x) in _TOLD_BY_REPR
                key.append((type(x), repr(x)) if is_value else _identity(x))
                continue
            if isinstance(x, Tensor):
                node = current(x).node
                key.append((type(x), x.shape, x.dtype, node.requires_grad, node.primitive is None))
                key += firsts.setdefault(x, len(values)), is_like_an_array(x)
            elif type(x) in self._traced_numbers:
                key.append(type(x))
            else:
                x = x if type(x) is np.ndarray or isinstance(x, np.generic) else as_array(x)
                key += (x.shape if type(x) is np.ndarray else None, x.dtype, axis_order(x))
            values.append(x)
        return values

    def _is_traced(self, x: Any) -> bool:
        if type(x) in self._traced_numbers:
            return type(x) is float or abs(x) < 2**63
        if type(x) is np.ndarray or isinstance(x, Tensor | np.number | np.bool_):
            return True
        return isinstance(x, np.ndarray) and not is_special(x)

    def _call_anew(self, key: Any, args: Any, kwargs: Any) -> Any:
        self._last = None
        if key in self._untraceable or self._is_restless(key) or self._forget_abandoned():
            return self.__wrapped__(*args, **kwargs)
        try:
            new, values = self._with_fewest_numbers_built_in(key, args, kwargs)
        except Exception as error:
            if (reason := obstacle(error)) is None:
                raise
            traceback.clear_frames(error.__traceback__)  # they hold the arguments, in a cycle
            is_final = not isinstance(error, NotYet) or key in self._put_off
        else:
            self._last = new
            if key in self._put_off:
                self._put_off.remove(key)
            return new.run_first(values, (args, kwargs))
        result = self.__wrapped__(*args, **kwargs)
        (self._untraceable if is_final else self._put_off).append(key)
        if is_final and reason not in self._reasons:
            warn_eager("jit", reason)
            self._reasons.append(reason)
        return result

    def _forget_abandoned(self) -> bool:
        """Let go of replaced models. True if a scheduler is left, which an eager call refuses."""
        abandoned = {x: x.abandoned() for programs in self._known.values() for x in programs}
        kept = {key: [x for x in xs if not abandoned[x]] for key, xs in self._known.items()}
        self._known = {key: programs for key, programs in kept.items() if programs}
        return any(x() is not None for optimizers in abandoned.values() for x in optimizers)

    def _is_restless(self, key: Any) -> bool:
        """Whether to run eagerly, because each program has been outdated by the next call."""
        if not self._known or (key not in self._known and float in self._traced_numbers):
            return False
        last = self._known.get(key) or next(reversed(self._known.values()))
        if any("body" in op.settings for op in last[0].executable.program.ops):
            return False  # a loop repays its tracing within one call
        self._misses += 1
        return self._misses > _RESTLESS and self._misses.bit_count() > 1  # try less and less often

    def _with_fewest_numbers_built_in(self, key: Any, args: Any, kwargs: Any) -> Any:
        """A number may be a size, a count or a name. Then its value is part of the program."""
        numbers, given = self._traced_numbers, set(map(type, flatten((args, kwargs))[0]))
        choices = [c for c in (set(), {int}, {float}, {int, float}) if c <= given & set(numbers)]
        for built_in in choices:
            self._traced_numbers = tuple(set(numbers) - built_in)
            if built_in:
                self._describe(args, kwargs, key := [key[0]])
            try:
                return self._specialize(tuple(key), args, kwargs)
            except BaseException as error:
                self._traced_numbers = numbers
                if built_in is choices[-1] or not isinstance(error, Exception):
                    raise

    def _specialize(self, key: Any, args: Any, kwargs: Any) -> tuple[Specialization, Sequence[Any]]:
        positions = [i for i, x in enumerate(flatten((args, kwargs))[0]) if self._is_traced(x)]
        values, backend = self._describe(args, kwargs, [None]), self._backend or default_backend()
        new = specialize(self.__wrapped__, (args, kwargs), positions, values, backend)
        self._remember(key, new)
        return new, values

    def _remember(self, key: Any, new: Specialization) -> None:
        self._known[key] = [new, *self._known.pop(key, ())]
        if sum(map(len, self._known.values())) > MAX_PROGRAMS:
            oldest = next(iter(self._known))
            self._known[oldest].pop()
            if not self._known[oldest]:
                del self._known[oldest]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return MethodType(self, instance) if self._binds and instance is not None else self

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_lost_assignment(self, name)
        super().__setattr__(name, value)

    def __reduce__(self) -> Any:
        """Programs are left behind: the copy traces for itself."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        if found is self:  # it has taken the function's name, under which pickle would look
            if self.__module__ != "__main__":
                return self.__qualname__
            # Another process has another `__main__`, so let cloudpickle send the function itself.
            self.__wrapped__.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return Compiled, (self.__wrapped__, self._backend)

    def __deepcopy__(self, memo: Any) -> "Compiled[P, R]":
        return Compiled(copy.deepcopy(self.__wrapped__, memo), self._backend)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _identity(x: Any) -> Any:
    """A bound method is a new object at each use. The program keeps `x`, and so its id."""
    return (id(x.__self__), x.__func__) if isinstance(x, MethodType) else id(x)
