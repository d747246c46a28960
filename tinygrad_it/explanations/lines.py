"""`record_lines`: remembering which line of the user's code made each result, and its name."""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ..core.graph import Node
from ..modes import Observer, Switch
from ..tensors import Tensor
from .scope import LOCALS, is_users, user_frame


@contextmanager
def record_lines() -> Iterator[None]:
    """Inside `with record_lines():`, results remember their source line and their variable.

    `diagnose` quotes the line. It, `draw` and `explain` use the name, even if that was local to a
    `forward` which has returned. It slows every operation, so it is off by default.
    """
    recorder = _LineRecorder(user_frame())
    try:
        with Switch(observer=recorder):
            yield
    finally:
        recorder.finish()


class _LineRecorder(Observer):
    """A result is assigned only after it is recorded, so variables are read one operation later."""

    def __init__(self, outermost: FrameType) -> None:
        super().__init__()
        self._outermost: FrameType | None = outermost
        # The user's running functions, innermost first, with the time of their first operation.
        self._frames: dict[FrameType, int] = {}

    def recorded(self, node: Node) -> None:
        super().recorded(node)
        frame = user_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        node.line = f"{file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
        self._read_variables()
        if self._outermost:  # a task that was started in the block may outlive it
            self._frames = {f: self._frames.get(f, node.order) for f in self._running(frame)}

    def finish(self) -> None:
        self._read_variables()
        self._outermost, self._frames = None, {}

    def _running(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame:
            if is_users(frame):
                yield frame
            frame = None if frame is self._outermost else frame.f_back

    def _read_variables(self) -> None:
        """A caller's name for a result wins over that in the function which returned it."""
        for frame, since in self._frames.items():
            for name, thing in reversed(list(frame.f_locals.items())):
                is_its_own = issubclass(type(thing), Tensor) and thing.node.order >= since
                if is_its_own and name.isidentifier() and not name.startswith("_"):
                    LOCALS[thing.node] = name
