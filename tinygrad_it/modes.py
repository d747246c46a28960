"""Switches that hold for one thread or asyncio task: `no_grad`, and an observer of operations."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast, overload
from weakref import ref

from .core import tensor
from .core.graph import ChainRule, Node, clock, constant_result
from .core.table import Evaluated, Primitive, Settings, Value

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Observer:
    """Sees every operation on Tensors. Tracing and the recording of source lines build on it.

    Unless a subclass says otherwise, it leaves everything to the one that was on before it.
    """

    def __init__(self) -> None:
        self.outer = current_observer()

    @property
    def tracer(self) -> "Observer | None":
        """The observer that is writing a program, if any is."""
        return self.outer and self.outer.tracer

    def stand_in(self, state: T) -> T:
        """What to read and write in place of a Tensor or of `Variables`."""
        return self.outer.stand_in(state) if self.outer else state

    def copied(self, original: Any, clone: Any) -> None:
        """Called with a leaf Tensor and its new copy."""
        if self.outer:
            self.outer.copied(original, clone)

    def evaluate(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Evaluated:
        if self.outer:
            return self.outer.evaluate(primitive, inputs, settings)
        return primitive.evaluate(inputs, settings)

    def recorded(self, node: Node) -> None:
        """Called with each node that joins a graph."""
        if self.outer:
            self.outer.recorded(node)

    def differentiated(
        self, given: Sequence[Value], gradients: Sequence[Value], seeds: Mapping[Node, Value]
    ) -> None:
        """Called after a backward pass on stand-ins, in which no NaN could be looked for."""
        if self.outer:
            self.outer.differentiated(given, gradients, seeds)

    def watching(self, shares_of: ChainRule) -> ChainRule:
        """The chain rule for a backward pass on stand-ins, in which no underflow can be seen."""
        return shares_of

    def refuse(self, condition: Value, message: str) -> None:
        """Have the program raise a `GradientError` whenever the stand-in `condition` is true."""
        if self.outer:
            self.outer.refuse(condition, message)


class _Block:
    """One `with` block of a `Switch`."""

    def __init__(self, switch: "Switch", frame: FrameType) -> None:
        self.switch = switch
        self.frame: FrameType | None = frame  # that of the `with`, and None once it has ended
        self.may_pause = bool(frame.f_code.co_flags & _GENERATORS)


class Mode:
    """The blocks that are open, innermost first.

    A block in a generator stays open while the generator is suspended, but must not hold for the
    code that runs meanwhile. Where there is one, the innermost block that is running decides.
    """

    def __init__(self, blocks: Sequence[_Block]) -> None:
        self.blocks = blocks
        self.observer: Observer | None = None
        self._records, self._may_pause = True, False
        for block in reversed(blocks):
            if block.switch.observer is not _UNCHANGED:
                self.observer = block.switch.observer
            if block.switch.records is not None:
                self._may_pause |= block.may_pause
                self._records = self._records if block.may_pause else block.switch.records

    @property
    def records(self) -> bool:
        frame = sys._getframe(1) if self._may_pause else None
        while frame:
            for block in self.blocks:
                if block.frame is frame and block.switch.records is not None:
                    return block.switch.records
            frame = frame.f_back
        return self._records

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
                node.cut, last_cut[0] = ("no_grad", ref(sources[-1])), node.order
        return value, node


class _Uninherited:
    """A `Mode` for the thread that made it, and an empty one for any other."""

    def __init__(self, blocks: Sequence[_Block]) -> None:
        self._modes = {threading.current_thread(): Mode(blocks)}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._modes.get(threading.current_thread()) or Mode(()), name)


# In free-threaded Python a thread starts with its creator's context, and keeps it for life.
_mode_of: Any = _Uninherited if getattr(sys.flags, "thread_inherit_context", False) else Mode
mode = cast(ContextVar[Mode | None], tensor.mode)
_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})
_UNCHANGED: Any = object()
last_cut = [0]  # when a result last went unrecorded, by the clock of the nodes


def is_recording() -> bool:
    active = mode.get()
    return not active or active.records


def current_observer() -> Observer | None:
    active = mode.get()
    return active.observer if active else None


def current_tracer() -> Observer | None:
    observer = current_observer()
    return observer and observer.tracer


class Switch:
    """Changes `records`, `observer` or both, for the length of a `with` block."""

    def __init__(self, records: bool | None = None, observer: Observer | None = _UNCHANGED) -> None:
        self.records, self.observer = records, observer

    def __enter__(self) -> None:
        blocks = active.blocks if (active := mode.get()) else ()
        mode.set(_mode_of([_Block(self, _owner(sys._getframe(1))), *blocks]))

    def __exit__(self, *error: object) -> None:
        # Generators end in any order, so this need not be the innermost block.
        blocks = active.blocks if (active := mode.get()) else ()
        own = next((block for block in blocks if block.switch is self and block.frame), None)
        if own:
            own.frame = None
            rest = [block for block in blocks if block is not own]
            mode.set(_mode_of(rest) if rest else None)


def _owner(frame: FrameType) -> FrameType:
    """The frame whose `with` this is, behind any context managers that merely pass it on."""
    while frame.f_back:
        is_driven = frame.f_code.co_flags & _GENERATORS and frame.f_back.f_code.co_name in _ENTERING
        if frame.f_code.co_name not in _ENTERING and not is_driven:
            break
        frame = frame.f_back
    return frame


class Variables(dict[Any, Any]):
    """Arrays and floats that last from call to call, such as an optimizer's, for `jit` to follow.

    Read and write them through `local()`. Their arrays belong to them alone.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.order = next(clock)  # as for a node: a trace tells by it what was made inside

    def __reduce__(self) -> tuple[Any, ...]:
        return Variables, (dict(self.local()),)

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
