"""Stepping through a function line by line, without disturbing a debugger or a coverage tool."""

import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

from .lines import block_ends

_pause: ContextVar[object] = ContextVar("pause", default=None)  # for the steppers begun before it
_ignored: dict[int, CodeType] = {}  # by id: the code for which `follows` has said None
_ROUTINE = StopIteration, GeneratorExit, AttributeError  # which are no sign of a failure
_TOGGLING_IS_CHEAP = sys.version_info < (3, 12)


@contextmanager
def uncollected() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class Stepper:
    """In its `with`, calls `on_line` before each line of the frames that `follows` accepts."""

    def __init__(
        self, follows: Callable[[FrameType], bool | None], on_line: Callable[[FrameType], None]
    ) -> None:
        self._follows, self._on_line = follows, on_line
        self._running: dict[FrameType, Any] = {}
        self.errors: list[BaseException] = []  # that those frames have met

    def __enter__(self) -> None:
        self._theirs, pause = sys.gettrace(), _pause.get()

        def on_call(frame: FrameType, event: str, arg: Any) -> Any:
            if id(frame.f_code) in _ignored and not self._theirs:
                return None
            theirs = self._theirs and self._relay(self._theirs, frame, event, arg)
            if id(frame.f_code) in _ignored or _pause.get() is not pause:
                return theirs
            if follows := self._follows(frame):
                return self._running.setdefault(frame, _Hook(self._on_event, [theirs]))
            if follows is None:
                _ignored[id(frame.f_code)] = frame.f_code
            return theirs

        vars(on_call)["is_alone"] = not self._theirs or getattr(self._theirs, "is_alone", False)
        self._on_call: Any = on_call
        self._collector = uncollected()  # its callbacks would look like calls of the function's
        self._collector.__enter__()
        sys.settrace(on_call)

    def __exit__(self, *error: object) -> None:
        is_on = sys.gettrace() is self._on_call
        self.saw_everything, self._on_call = is_on and not self._running, None
        if is_on:
            sys.settrace(self._theirs)
        self._collector.__exit__(None, None, None)

    def _on_event(self, theirs: list[Any], frame: FrameType, event: str, arg: Any) -> Any:
        hook = self._running.pop(frame, None) if event == "return" else self._running.get(frame)
        is_outermost = frame.f_trace is hook
        try:
            theirs[0] = theirs[0] and (self._relay(theirs[0], frame, event, arg) or theirs[0])
            if event == "line" and hook and frame.f_lasti not in block_ends(frame.f_code):
                self._on_line(frame)
            elif event == "exception" and hook and not isinstance(arg[1], _ROUTINE):
                self.errors.append(arg[1])
        except BaseException:
            # Python now stops stepping and then drops `f_trace`, which is the moment to start
            # again: the `finally` and `except` blocks that are to come need watching too.
            if is_outermost:
                frame.f_trace = functools.partial(print)
                weakref.finalize(frame.f_trace, _resume, sys.gettrace(), {frame: hook})
            raise
        return hook

    def _relay(self, theirs: Any, frame: FrameType, event: str, arg: Any) -> Any:
        ours = sys.gettrace()
        result = theirs(frame, event, arg)
        if sys.gettrace() is not ours:  # it has put itself back, or has left
            self._theirs = sys.gettrace()
            _resume(ours, {f: hook for f, hook in self._running.items() if not f.f_trace})
        return result


class _Hook(functools.partial[Any]):
    """The `f_trace` of a frame that is followed."""


def _resume(on_call: Any, hooks: dict[FrameType, Any]) -> None:
    sys.settrace(on_call)
    for frame, hook in hooks.items():
        frame.f_trace = hook


def unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    """Make a call that the program will make again each time it runs."""
    if (hook := sys.gettrace()) is None:
        return function(*arguments)
    if _TOGGLING_IS_CHEAP and getattr(hook, "is_alone", False):
        sys.settrace(None)
        try:
            return function(*arguments)
        finally:
            sys.settrace(hook)
    token = _pause.set(object())
    try:
        return function(*arguments)
    finally:
        _pause.reset(token)


def is_followed(frame: FrameType) -> bool:
    return type(frame.f_trace) is _Hook
