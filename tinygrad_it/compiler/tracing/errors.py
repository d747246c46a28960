"""What cannot be traced raises an error that names the user's line."""

import functools
import inspect
import linecache
import os
import re
import site
import sys
import traceback
import warnings
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...tensors.nans import GradientError

# What a program raises with nothing changed. After any other error, an eager run has the last word.
CHECKED = IndexError, ValueError, GradientError
# In an error of Python's own. But a number is no more iterable, nor an array hashable.
_names_a_stand_in = re.compile(r"(?!.*(iterable|unhashable)).*\b(Traced|_Scalar|_Number)\b").match


class TracingError(TypeError):
    """The function does something that a fixed program of array operations cannot."""


class EagerOnly(TracingError):
    """What a program cannot follow, though it has fixed shapes and no branch. It runs eagerly."""


class NotYet(EagerOnly):
    """What may happen at the first call only, as filling a cache does."""


class EagerWarning(UserWarning):
    """A function could not be traced and ran eagerly: the answer is right, but no faster."""


class Origin(Enum):
    """Whose code it is. That goes by where its file lies: a user's module may have any name."""

    ENGINE = auto()
    NN = auto()
    NUMPY = auto()
    PACKAGE = auto()  # any other that is installed
    PYTHON = auto()
    USER = auto()


_ENGINE = next(p for p in Path(__file__).resolve().parents if p.name == "tinygrad_it")
_SITES = (*site.getsitepackages(), site.getusersitepackages())
_FOLDERS = {
    os.path.join(os.path.normcase(os.path.realpath(folder)), ""): origin
    for folder, origin in [
        (_ENGINE, Origin.ENGINE),
        (_ENGINE.with_name("nn"), Origin.NN),
        (Path(np.__file__).parent, Origin.NUMPY),
        *[(Path(p), Origin.PACKAGE) for p in _SITES if p],  # Pyodide has no user's site
        (Path(os.__file__).parent, Origin.PYTHON),
        (Path(sys.base_exec_prefix, "DLLs"), Origin.PYTHON),
    ]
}


@functools.cache
def origin_of_file(file: str | None) -> Origin:
    path = os.path.normcase(os.path.realpath(file)) if file else ""
    innermost = max(filter(path.startswith, _FOLDERS), key=len, default="")
    return _FOLDERS.get(innermost, Origin.USER)


def origin_of_code(frame: FrameType) -> Origin:
    return origin_of_file(frame.f_globals.get("__file__"))


def origin_of(item: Any) -> Origin:
    """Of a module, a class or a function."""
    if type(item) is FunctionType:
        return origin_of_file(item.__globals__.get("__file__"))
    module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
    scope = getattr(module, "__dict__", {})
    if isinstance(item, type) and not is_native(item) and scope.get(item.__name__) is not item:
        return Origin.USER  # its module may merely have the name of that one
    is_built_in = getattr(scope.get("__spec__"), "origin", None) in ("built-in", "frozen")
    return Origin.PYTHON if is_built_in else origin_of_file(scope.get("__file__"))


def is_native(kind: type) -> bool:
    """Whether the class is compiled code, whose state and methods cannot be seen."""
    return kind.__flags__ & (3 << 8) != 1 << 9  # a class statement makes a mutable heap type


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs code that is not ours, NumPy's or Python's."""
    return origin_of_code(frame) in (Origin.USER, Origin.PACKAGE)


def _is_at_fault(frame: FrameType) -> bool:
    return origin_of_code(frame) is Origin.USER


def place_of(frame: FrameType | None) -> tuple[str, int] | None:
    """Where the user's code stands, at or below `frame`."""
    while frame and not _is_at_fault(frame):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def line_of(frame: FrameType | None) -> str:
    return line_at(place_of(frame))


def line_at(place: tuple[str, int] | None) -> str:
    if not place:
        return ""
    return (
        f'\n  File "{place[0]}", line {place[1]}\n    {linecache.getline(*place).strip()}'.rstrip()
    )


def refusal(message: str, kind: type[TracingError] = TracingError) -> TracingError:
    """An error about what the user's current line does."""
    return kind(message + line_of(inspect.currentframe()))


def obstacle(error: Exception) -> str | None:
    """What stopped a trace, if real arrays may get past it. An eager run then has the last word."""
    if isinstance(error, TracingError):
        return str(error) if isinstance(error, EagerOnly) else None
    if isinstance(error, IndexError | ImportError):  # a program's own error, or llvmlite's
        return None
    steps = traceback.walk_tb(error.__traceback__)
    lines = [line_at((at.f_code.co_filename, n)) for at, n in steps if _is_at_fault(at)]
    return f"{type(error).__name__}: {error}{''.join(lines[-1:])}"


def refuse_caught(errors: Iterable[BaseException]) -> None:
    """After an `except`, the trace is on a path that real numbers, or others, may not take."""
    for error in errors:
        origins = [origin_of_code(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not (last := error.__traceback__) or origins[0] is Origin.ENGINE:  # where it stopped
            continue
        if isinstance(cause := error.__cause__ or error, TracingError):
            raise EagerOnly(str(cause))
        is_ours = Origin.ENGINE in origins or (Origin.NN in origins and type(error) is not KeyError)
        if is_ours or (isinstance(error, TypeError) and _names_a_stand_in(str(error))):
            line = line_at((last.tb_frame.f_code.co_filename, last.tb_lineno))
            raise EagerOnly(f"it catches {error!r}, which an eager call may not meet.{line}")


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


def refuse_lost_assignment(wrapper: Any, name: str) -> None:
    """After `model = jit(model)`, an assignment to `model.scale` would not reach the model."""
    path = ""
    while name[0] != "_" and (wrapper := getattr(wrapper, "__wrapped__", None)) is not None:
        path += ".__wrapped__"
        if hasattr(wrapper, name):
            raise AttributeError(
                f"this would set .{name} of what jit or vmap returned, not of what it was given. "
                f"Keep the original and assign to that, or to {path}.{name}."
            )
