"""A trace that is followed, and what is made of the changes that it leaves behind."""

import random
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, cast

import numpy as np

from ...arraylike.elements import made_since
from ...core.table import Primitive, Value
from ...tensors import live_data
from ...tensors.gradients import is_held
from ...trees import Structure
from ..tracing.calls import ELEMENTS, Trace, trace
from ..tracing.errors import (
    EagerOnly,
    NotYet,
    Origin,
    TracingError,
    line_at,
    line_of,
    origin_of_code,
    place_of,
    refuse_caught,
)
from ..tracing.tape import watch_forward
from .following import Follower
from .guards import CACHE, GENERATORS, Change, Contents
from .hidden import FROZEN, SUSPECTS, obstacle_in
from .surroundings import KEEPS, Surroundings

_BY_DTYPE = {"dtype", "result_type", "tobytes", "byteswap", "logical_and", "logical_or"}
# These treat an array of objects otherwise than one of floats, be the objects Tensors or not.
_NOT_FOR_OBJECTS = np.nan_to_num, np.asarray_chkfinite, np.matrix
# What a library draws from unless it is given a generator.
_SHARED_STREAMS = [cast(Any, f).__self__ for f in (np.random.normal, random.random)]
CHANGES_ARGUMENT = "it changes a list or dict that it was given. Return a new one instead."


class Followed(Follower):
    """A trace of `function(*arguments)`, what it found from `roots` on, and what it changed."""

    call: Trace

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Value],
        roots: Sequence[Any],
        is_eager: bool = False,
    ) -> None:
        self._again = function, arguments, roots
        super().__init__()
        self.forwards: list[tuple[str, Surroundings]] = []  # what each primitive's has read
        self.copies: set[int] = set()  # of the lists and dicts that were passed in, by id
        self._written: dict[int, Any] = {}  # what a later call could pass in as well
        self._outer = self.running()
        token = watch_forward.set(self._watch_forward)

        def watched(*given: Value) -> Any:
            self._check(self.surroundings.add(*roots))
            stepper = self._stepper()
            try:
                with stepper:
                    result = function(*given)
                refuse_caught(stepper.errors)
            finally:
                stepper.errors.clear()  # their frames hold the stepper
            if not stepper.saw_everything:
                self._check("a debugger took over while it was traced.")
            return result

        try:
            try:
                self.call = trace(watched, arguments, is_eager)
            finally:
                watch_forward.reset(token)
                self._finish()
            is_misled = any(id(f) in self.surroundings.found for f in _NOT_FOR_OBJECTS)
            is_misled = is_misled and made_since(self.call.tracer.tape.order)
            self._needs_floats |= not _BY_DTYPE.isdisjoint(self.names)
            if is_misled or (self._needs_floats and self.call.tracer.made_objects):
                raise EagerOnly(f"{ELEMENTS} Here the code may depend on their dtype.")
        except BaseException:
            self.undo()
            del self._again, self._obstacles[:]  # these lead to the arguments, in a cycle
            raise

    @staticmethod
    def running() -> Any:
        """The innermost one that is being traced, or None."""
        return getattr(watch_forward.get(), "__self__", None)

    def _on_line(self, frame: FrameType) -> None:
        is_cached = id(frame.f_code) in self.surroundings.behind_caches
        if is_cached and origin_of_code(frame) is Origin.USER and not self._outer:
            self._stop(NotYet(f"it adds to a cache. Fill that outside.{line_of(frame)}"))
        super()._on_line(frame)

    def _before_write(self, target: Any, frame: FrameType) -> list[Any]:
        """Even one that is taken back counts: an argument or a `.data` may be the same object."""
        if id(target) in self.copies:
            self._stop(EagerOnly(CHANGES_ARGUMENT + line_of(frame)))
        reached = super()._before_write(target, frame)
        if isinstance(target, np.ndarray):
            may_be_passed = any(isinstance(x, np.ndarray) for x in self._again[1]) or any(
                live_data(x) is not None or is_held(x) for x in self.surroundings.tensors
            )
        else:
            may_be_passed = bool(self.copies) and isinstance(target, list | dict)
        self._written |= {id(x): place_of(frame) for x in reached if may_be_passed}
        return reached

    def _watch_forward(self, primitive: Primitive, settings: Any, run: Callable[[], Any]) -> Any:
        """The program will call it again, later, so it must have no effect and find the same."""
        forward = _Forward()
        try:
            return forward.watch(primitive, settings, run)
        finally:
            self.forwards.append((primitive.name, forward.surroundings))
            if forward.has_effects:
                self._check(
                    f"the function that {primitive.name} calls changes or uses up something. Let "
                    "it compute from its inputs alone, and pass random numbers in."
                )

    def _finish(self) -> None:
        self.changes = self._own_changes()
        if self._outer:
            self._outer.forwards += self.forwards
        for change in self.changes:
            if change.name is None and isinstance(change.holder, GENERATORS):
                raise TracingError(FROZEN + self._line_of(change)) from None
        for error in self._obstacles:  # the user's code may have caught it, or made another of it
            # Only the engine has a right way round one: the program can call a primitive's rule.
            last = error.__traceback__ and error.__traceback__.tb_frame
            if not last or last.f_code.co_qualname != "_CheckedRule.__call__":
                raise error from None
        for written in self._written.keys() - {id(change.holder) for change in self.changes}:
            raise EagerOnly(
                f"it writes to a {type(self.surroundings.found[written]).__name__} that may be an "
                f"argument too, or a Tensor's. Change a copy.{line_at(self._written[written])}"
            )
        for name, read in self.forwards:
            for change in filter(_counts, read.changes()):
                raise EagerOnly(
                    f"it changes {change} after {name} has read it, which a program would call "
                    f"later. Pass that as an argument.{self._line_of(change)}"
                )

    def check_that_it_settles(self) -> None:
        """It may fill a cache or set a mode, which a second run leaves as it is, but not count."""
        try:
            for change in self.changes:
                if self.surroundings.holds_part_of_a_trace([change.new]):
                    raise EagerOnly(KEEPS.format(change) + self._line_of(change))
            if self.changes:
                (second := Followed(*self._again)).undo()
                for change in second.changes:
                    raise EagerOnly(
                        f"it changes {change} each time it runs. Do that outside, or keep that in "
                        f"a Tensor and write it with `t.data = ...`.{self._line_of(change)}"
                    )
        except BaseException:
            self.undo()
            raise

    def _line_of(self, change: Change) -> str:
        return line_at(self.surroundings.lines.get(change.name or id(change.holder)))


class _Forward(Follower):
    """A run of a primitive's forward function, which may use whatever cannot be used up."""

    has_effects = False
    _minds_holders = True

    def watch(self, primitive: Any, settings: Any, run: Callable[[], Any]) -> Any:
        streams = [Contents(x) for x in _SHARED_STREAMS]
        try:
            self._check(self.surroundings.add(primitive.forward.function, *settings.values()))
            with self._stepper():
                return run()
        finally:
            self.changes = list(filter(_counts, self._own_changes()))
            self.changes += [change for stream in streams for change in stream.changes()]
            # What it stores may be what was there already, but need not be for other inputs.
            self.has_effects |= bool(self.changes) or self.surroundings.is_assigned_to()
            self.undo()

    def _follows(self, frame: FrameType) -> bool:
        if id(frame.f_code) in SUSPECTS and FROZEN in str(obstacle_in(frame)):
            self.has_effects = True
        is_known = id(frame.f_code) in self.surroundings.functions
        return is_known and origin_of_code(frame) is not Origin.PACKAGE

    def _check(self, reason: str | None, name: Any = None) -> None:
        unknown = self.surroundings.unknown if reason else ()
        if any(hasattr(type(x), "__next__") or hasattr(type(x), "acquire") for x in unknown):
            self._stop(EagerOnly(reason))  # an iterator, a file, or the lock of a queue
        if self._has_company and any(issubclass(x, GENERATORS) for x in self.surroundings.kinds):
            self._stop(EagerOnly(FROZEN))  # afterwards, another thread's draws would pass for its

    def _before_write(self, target: Any, frame: FrameType) -> list[Any]:
        self.has_effects |= bool(reached := super()._before_write(target, frame))
        return reached

    def _stop(self, obstacle: EagerOnly) -> None:
        self.has_effects = True
        raise obstacle


def _counts(change: Change) -> bool:
    return not isinstance(change.holder, CACHE)


def roots_of(structure: Structure) -> Iterable[Any]:
    """What containers bring along besides their items: their classes, keys and attributes."""
    if structure:
        kind, keys, children = structure
        yield from (kind, *keys, *getattr(keys, "attributes", {}).values())
        for child in children:
            yield from roots_of(child)
