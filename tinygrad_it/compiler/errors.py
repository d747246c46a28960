"""What cannot be traced raises an error that names the user's line."""

import functools
import inspect
import linecache
import sys
import traceback
import warnings
from types import FrameType

from ..transforms.custom import STAND_IN_ERRORS

_OURS = frozenset({"tinygrad_it", "nn", "numpy"})


class TracingError(TypeError):
    """The function does something that a fixed program of array operations cannot."""


class EagerOnly(TracingError):
    """What a program cannot follow, though it has fixed shapes and no branch. It runs eagerly."""


class EagerWarning(UserWarning):
    """A function could not be traced and ran eagerly: the answer is right, but no faster."""


def is_library(module: object) -> bool:
    """Whether the module of this name is ours, NumPy's or Python's, rather than the user's."""
    package = str(module).partition(".")[0]
    return package in _OURS or (package in sys.stdlib_module_names and package != "test")


def is_foreign(module: object) -> bool:
    """Whether it is part of an installed package that knows nothing of ours, such as SciPy."""
    return not is_library(module) and _is_foreign(str(module).partition(".")[0])


@functools.cache
def _is_foreign(package: str) -> bool:
    modules = [m for name, m in sys.modules.copy().items() if name.partition(".")[0] == package]
    scopes = [getattr(module, "__dict__", {}) for module in modules]
    if not any("-packages" in str(scope.get("__file__")) for scope in scopes):
        return False
    ours = [sys.modules[name] for name in ("tinygrad_it", "nn") if name in sys.modules]
    ours += [x for module in ours for x in vars(module).values() if _is_ours(x)]
    return {*map(id, ours)}.isdisjoint(id(x) for scope in scopes for x in [*scope.values()])


def _is_ours(x: object) -> bool:
    return callable(x) and str(x.__module__).startswith(("tinygrad_it.", "nn."))


def _is_at_fault(frame: FrameType) -> bool:
    return is_users(frame) and not is_foreign(frame.f_globals.get("__name__"))


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs code that is not ours, NumPy's or Python's."""
    return not is_library(frame.f_globals.get("__name__"))


def line_of(frame: FrameType | None) -> str:
    """Where the user's code stands, at or below `frame`."""
    frame = users_frame(frame)
    return _line(frame, frame.f_lineno) if frame else ""


def users_frame(frame: FrameType | None) -> FrameType | None:
    while frame and not _is_at_fault(frame):
        frame = frame.f_back
    return frame


def _line(frame: FrameType, number: int) -> str:
    path = frame.f_code.co_filename
    text = linecache.getline(path, number).strip()
    return f'\n  File "{path}", line {number}\n    {text}'.rstrip()


def refusal(message: str, kind: type[TracingError] = TracingError) -> TracingError:
    """An error about what the user's current line does."""
    return kind(message + line_of(inspect.currentframe()))


def obstacle(error: Exception) -> str | None:
    """What stopped a trace, if real arrays may get past it. An eager run then has the last word."""
    if isinstance(error, TracingError):
        return str(error) if isinstance(error, EagerOnly) else None
    if isinstance(error, IndexError) or not isinstance(error, STAND_IN_ERRORS):
        return None
    lines = [_line(*at) for at in traceback.walk_tb(error.__traceback__) if _is_at_fault(at[0])]
    return f"{type(error).__name__}: {error}{''.join(lines[-1:])}"


def warn_eager(transform: str, reason: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and not is_users(frame):
        frame, level = frame.f_back, level + 1
    message = f"{transform} could not trace this function, and ran it eagerly: {reason}"
    warnings.warn(message, EagerWarning, stacklevel=level)


def shape_depends_on_values(what: str) -> str:
    return (
        f"the shape of {what} depends on values, but a traced program has fixed shapes. Keep the "
        "shape with np.where(mask, x, 0), or compute it outside the traced function."
    )
