"""`record_lines`: remembering which line of the user's code made each result."""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..core.graph import Node
from ..modes import Observer, Switch
from .scope import user_frame

T = TypeVar("T")


@contextmanager
def record_lines() -> Iterator[None]:
    """Inside `with record_lines():`, results remember their source line for `diagnose` to quote.

    It slows every operation, so it is off by default.
    """
    with Switch(observer=_LineRecorder()):
        yield


class _LineRecorder(Observer):
    def recorded(self, node: Node) -> None:
        super().recorded(node)
        frame = user_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        node.line = f"{file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
