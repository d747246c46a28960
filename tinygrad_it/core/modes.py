"""Switches that hold for one thread or asyncio task: `no_grad`, and an observer of operations."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar, Token
from typing import Any, TypeVar, cast, overload

from .graph import Node, clock
from .table import F, Primitive, Value

T = TypeVar("T")


class Observer:
    """Sees every operation on Tensors. Tracing and the recording of source lines build on it."""

    def stand_in(self, state: T) -> T:
        """What to read and write in place of a Tensor or of `Variables`."""
        return state

    def compute(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Value:
        return primitive.forward(*inputs, **settings)

    def recorded(self, node: Node) -> None:
        """Called with each node that joins a graph."""


recording: ContextVar[bool] = ContextVar("recording", default=True)
observing: ContextVar[Observer | None] = ContextVar("observing", default=None)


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
        observer = observing.get()
        return observer.stand_in(self) if observer else self


@contextmanager
def switched(mode: ContextVar[T], value: T) -> Iterator[None]:
    """Set a mode for the length of a `with` block."""
    token = mode.set(value)
    try:
        yield
    finally:
        mode.reset(token)


class _NoGrad:
    def __init__(self) -> None:
        self._tokens: list[Token[bool]] = []

    def __enter__(self) -> None:
        self._tokens.append(recording.set(False))

    def __exit__(self, *error: object) -> None:
        recording.reset(self._tokens.pop())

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
