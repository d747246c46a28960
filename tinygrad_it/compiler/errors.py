"""What cannot be traced raises an error that names the user's line."""

import inspect
import linecache
import sys
from types import FrameType

_OURS = frozenset({"tinygrad_it", "nn", "numpy"})


class TracingError(TypeError):
    """The function does something that a fixed program of array operations cannot."""


def is_library(module: object) -> bool:
    """Whether the module of this name is ours, NumPy's or Python's, rather than the user's."""
    package = str(module).partition(".")[0]
    return package in _OURS or (package in sys.stdlib_module_names and package != "test")


def line_of(frame: FrameType | None) -> str:
    """Where the user's code stands, at or below `frame`."""
    while frame and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    if frame is None:
        return ""
    path = frame.f_code.co_filename
    source = linecache.getline(path, frame.f_lineno).strip()
    return f'\n  File "{path}", line {frame.f_lineno}\n    {source}'.rstrip()


def refusal(message: str) -> TracingError:
    """An error about what the user's current line does."""
    return TracingError(message + line_of(inspect.currentframe()))


def shape_depends_on_values(what: str) -> str:
    return (
        f"the shape of {what} depends on values, but a traced program has fixed shapes. Keep the "
        "shape with np.where(mask, x, 0), or compute it outside the traced function."
    )
