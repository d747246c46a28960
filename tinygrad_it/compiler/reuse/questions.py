"""What a line may ask that a stand-in would answer wrongly: its identity, or its exact type.

Each check gives the reason to run eagerly, or None. `outside` has the ids of the outer objects.
"""

import inspect
from collections.abc import Container
from types import FrameType
from typing import Any

import numpy as np

from ..tracing.lines import Mention
from ..tracing.observer import StandInTensor
from ..tracing.program import PYTHON_NUMBERS
from ..tracing.traced import Traced
from .guards import MISSING

_KINDS_OF_NUMBER = {"int", "float", "bool", "Integral", "integer", "floating", "float64", "generic"}
_INSPECTING = {"type", "str", "repr", "format", "text", "hasattr", "__class__"}


def asks_for_identity(
    test: Mention, frame: FrameType, line: list[Mention], outside: Container[int]
) -> str | None:
    """For `a is b`."""
    a, b, *values = (foreseen(x, frame, line) for x in (test.subject, test.asked, *line))
    if type(b) is bool and any(isinstance(x, Traced) and x.variable.weak for x in values):
        return "a traced comparison is neither True nor False. Leave out `is`."
    is_traced = any(isinstance(x, Traced) and _is_a_number(x) for x in (a, b))
    may_be_numbers = all(x is MISSING or type(x) is int or _is_a_number(x) for x in (a, b))
    if may_be_numbers and (is_traced or _is_a_number(b)):
        return "a program cannot tell whether two numbers are one object. Write == or np.isnan."
    kinds = Traced, np.ndarray, list, tuple, dict
    may_be_one = all(x is MISSING or isinstance(x, kinds) for x in (a, b))
    if (
        (a is not b or a is MISSING)
        and may_be_one
        and any(_may_be_a_copy(x, outside) for x in values)
    ):
        return "a program cannot tell whether two arrays, lists or dicts are one. Pass in a flag."
    return None


def asks_what_it_is(
    callee: Any, name: Any, subject: Any, asked: str | None, outside: Container[int]
) -> str | None:
    """For `id(subject)`, `type(subject)`, or asking whether it has a length."""
    if callee is not id:
        if _misleads(subject, callee, asked):
            return f"{name}() would not see through a traced value. Use isinstance."
    elif (
        subject is MISSING
        or isinstance(subject, Traced | StandInTensor)
        or _may_be_a_copy(subject, outside)
    ):
        return "id() would not see through a traced value. Pass in a name instead."
    return None


def hands_over_type(mention: Mention, frame: FrameType, line: list[Mention]) -> str | None:
    """For `map(type, xs)` or `key=type`."""
    is_bare = mention.name == "type" and not mention.is_called
    if is_bare and foreseen(mention, frame, line) is type:
        names = {x.name for x in line if x.scope == "global"}
        if names.isdisjoint({"isinstance", "issubclass"}):
            return "type() would not see through a traced value. Use isinstance."
    return None


def asks_for_attribute(subject: Any, name: str) -> str | None:
    """For `hasattr` and its like: a stand-in has `.tanh()`, which an array lacks."""
    if subject is MISSING or isinstance(subject, Traced):
        real = np.ndarray if subject is MISSING else subject.example
        is_ours, is_real = hasattr(Traced, name), hasattr(real, name)
        # One that only an array has stops the trace by itself, unless it is special.
        is_shown = is_ours and name[0] != "_" and type(real) not in PYTHON_NUMBERS
        if is_ours != is_real and (name[:2] == "__" or is_shown):
            return (
                f"a traced value and an array differ in whether they have .{name}. Use isinstance."
            )
    return None


def _is_a_number(x: Any) -> bool:
    """Other than a plain int, of which there is one object for each small value."""
    if isinstance(x, Traced):
        return type(x) is not Traced
    return isinstance(x, float | np.number | np.bool_)


def _may_be_a_copy(x: Any, outside: Container[int]) -> bool:
    """Whether it may stand for an argument, and so be another object than in an eager run."""
    return type(x) is Traced or (isinstance(x, list | tuple | dict) and id(x) not in outside)


def tells_ints_from_floats(line: list[Mention]) -> bool:
    """In np.array([x[0], 1]) the 1 stays an int while tracing."""
    names = {name for x in line for name in (x.scope, x.name, *x.attributes)}
    asks = "isinstance" in names and not _KINDS_OF_NUMBER.isdisjoint(names)
    return asks or ("print" not in names and not _INSPECTING.isdisjoint(names))


def foreseen(mention: Mention | None, frame: FrameType, line: list[Mention]) -> Any:
    """What it will give when the line runs, or MISSING if that cannot be told beforehand."""
    if mention is None or mention.scope == "constant":
        return mention.name if mention else MISSING
    names = {mention.name, *mention.attributes}
    if any(x.is_stored and (x.name, *x.attributes)[-1] in names for x in line):
        return MISSING
    scope = frame.f_globals if mention.scope == "global" else frame.f_locals
    value = scope.get(mention.name, MISSING)
    if value is MISSING and mention.scope == "global":
        value = frame.f_builtins.get(mention.name, MISSING)
    for name in mention.attributes:
        value = inspect.getattr_static(value, name, MISSING)
        value = MISSING if hasattr(type(value), "__get__") else value
    return value


def _misleads(subject: Any, callee: Any, asked: str | None) -> bool:
    """Whether `type(subject)`, or asking for its `__len__`, might tell a stand-in from a value."""
    if asked in ("tuple", "list", "dict", "set", "str", "slice"):
        return False
    if not isinstance(subject, Traced):
        return subject is MISSING or type(subject) is StandInTensor
    if asked in ("int", "float", "bool"):
        return subject.variable.weak
    return callee is type or not isinstance(subject.example, np.ndarray)
