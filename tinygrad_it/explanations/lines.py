"""`record_lines`: remembering which line of the user's code made each result."""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ..core.graph import Node
from ..core.table import Evaluated, Primitive, Value
from ..modes import Observer, Switch, current_observer
from .scope import user_frame

T = TypeVar("T")


@contextmanager
def record_lines() -> Iterator[None]:
    """Inside `with record_lines():`, results remember their source line for `diagnose` to quote.

    It slows every operation, so it is off by default.
    """
    with Switch(observer=_LineRecorder(current_observer() or Observer())):
        yield


class _LineRecorder(Observer):
    def __init__(self, outer: Observer) -> None:
        self._outer = outer

    def stand_in(self, state: T) -> T:
        return self._outer.stand_in(state)

    def evaluate(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Evaluated:
        return self._outer.evaluate(primitive, inputs, settings)

    def recorded(self, node: Node) -> None:
        self._outer.recorded(node)
        frame = user_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        node.line = f"{file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
