"""Switches that hold for one thread or asyncio task: `no_grad`, and an observer of operations."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, TypeVar, cast, overload
from weakref import ref

from .core import tensor
from .core.graph import Node, clock, constant_result
from .core.table import Evaluated, Primitive, Settings, Value

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Observer:
    """Sees every operation on Tensors. Tracing and the recording of source lines build on it."""

    def stand_in(self, state: T) -> T:
        """What to read and write in place of a Tensor or of `Variables`."""
        return state

    def evaluate(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Evaluated:
        return primitive.evaluate(inputs, settings)

    def recorded(self, node: Node) -> None:
        """Called with each node that joins a graph."""


class Mode(NamedTuple):
    records: bool
    observer: Observer | None

    def record(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        parents: Sequence[Node],
        settings: Settings,
    ) -> tuple[Value, Node]:
        if self.observer:
            value, rules = self.observer.evaluate(primitive, inputs, settings)
        else:
            value, rules = primitive.evaluate(inputs, settings)
        sources = [parent for parent in parents if parent.requires_grad]
        if sources and self.records and primitive.differentiable:
            node = Node(True, primitive, value, inputs, parents, settings, rules)
            if self.observer:
                self.observer.recorded(node)
        else:
            node = constant_result(primitive, parents)
            if sources:
                node.cut = ("no_grad", ref(sources[-1]))
        return value, node


mode = cast(ContextVar[Mode | None], tensor.mode)
_USUAL = Mode(records=True, observer=None)


def is_recording() -> bool:
    return (mode.get() or _USUAL).records


def current_observer() -> Observer | None:
    return (mode.get() or _USUAL).observer


class Switch:
    """Changes `records`, `observer` or both, for the length of a `with` block."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._tokens: list[Token[Mode | None]] = []

    def __enter__(self) -> None:
        old, changes = mode.get() or _USUAL, self._changes
        new = Mode(changes.get("records", old.records), changes.get("observer", old.observer))
        self._tokens.append(mode.set(None if new == _USUAL else new))

    def __exit__(self, *error: object) -> None:
        mode.reset(self._tokens.pop())


class Variables(dict[Any, Any]):
    """Arrays and floats that last from call to call, such as an optimizer's, for `jit` to follow.

    Read and write them through `local()`. Their arrays belong to them alone.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.order = next(clock)  # as for a node: a trace tells by it what was made inside

    def __reduce__(self) -> tuple[Any, ...]:
        return Variables, (dict(self),)

    def local(self) -> "Variables":
        active = mode.get()
        return active.observer.stand_in(self) if active and active.observer else self


class _NoGrad(Switch):
    def __init__(self) -> None:
        super().__init__(records=False)

    def __call__(self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with _NoGrad():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with _NoGrad():
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            # The caller's own code runs between the items, and has to go on recording.
            with closing(function(*args, **kwargs)) as items:
                resume, sent = self(items.send), None
                try:
                    while True:
                        sent = yield resume(sent)
                except StopIteration as end:
                    return end.value

        if inspect.isasyncgenfunction(function):
            raise TypeError("no_grad cannot decorate an async generator. Use `with` inside it.")
        wrapper: Any = coroutine if inspect.iscoroutinefunction(function) else plain
        wrapper = generator if inspect.isgeneratorfunction(function) else wrapper
        return cast(F, functools.wraps(function)(wrapper))


@overload
def no_grad() -> _NoGrad: ...
@overload
def no_grad(function: F) -> F: ...
def no_grad(function: Any = None) -> Any:
    """Record nothing inside a `with no_grad():` block, or in a function that it decorates."""
    return _NoGrad() if function is None else _NoGrad()(function)
