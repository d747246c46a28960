"""Which lists, dicts and arrays a line is about to write to.

Comparing before and after cannot tell whose write it was, and misses one that is taken back.
"""

import dis
import functools
import gc
import inspect
import math
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from ...core.table import StandIn
from ..tracing.errors import Origin, origin_of
from ..tracing.lines import Step, scope_of, steps_of
from .kinds import is_trusted

is_writing_method = re.compile(
    r"(append|extend|pop)(left)?|insert|popitem|remove|clear|reverse|sort|rotate|add|discard|fill"
    r"|\w*update|setdefault|move_to_end|put|partition|__(setitem|delitem|i(add|sub|mul|or))__"
).fullmatch
_writes_to_first_argument = re.compile(
    r"copyto|put(mask|_along_axis)?|place|fill_diagonal|at|shuffle|heap[ipr]\w+|insort\w*"
    r"|setitem|delitem|i(add|sub|mul|concat|or)"
).fullmatch
_FUNCTIONS = FunctionType, type(len), type(np.sum), np.ufunc
_CLASSES = [(("global", name),) for name in ("list", "dict", "set")]
_UNKNOWN: Any = object()
# A variable, and then the way from there: ("attribute", name), ("item", link) or ("call", None).
# One that the line itself assigns to is a ("part", paths) of whatever else the line mentions.
Link = tuple[str | None, Any]
Path = tuple[Link, ...]
_CALL: Link = "call", None
_ANYTHING: Path = ((None, None),)


class Write(NamedTuple):
    target: Path
    method: str = "__setitem__"  # that the target must have
    item: Path = ()  # of `a[i] += b`, which leaves `a` as it is if `a[i]` is changed in place
    attribute: str | None = None  # if that is assigned to, and not the target's contents
    reads_it: bool = False  # whether the line reads that attribute too
    callee: Path = ()  # which may write to its argument at this `position`, whatever it is called
    position: int = 0


@functools.lru_cache(4096)
def writes(code: CodeType, first_line: int) -> dict[int, list[Write]]:
    steps = [x for x in steps_of(code) if x.words[0] not in ("COPY", "SWAP", "PUSH")]
    lines: dict[int, list[Write]] = defaultdict(list)
    paths: dict[Any, Path] = {}  # the steps of `a.b[i]` all start where `a` does
    updated, stored, loaded = set(), set(), set()
    for i, (words, value, start, instruction) in enumerate(steps):
        path, found = paths.get(start, _ANYTHING), lines[start[0]]
        if (scope := scope_of(words)) and words[0] != "LOAD":
            stored.add((start[0], value))
        elif scope and (start[0], value) in stored:  # as in `for x in xs: x += 1`
            sources = [_before_calls(x) for at, x in paths.items() if at[0] == start[0]]
            paths[start] = (("part", sources),)
        elif scope:
            paths[start] = ((scope, value),)
        elif words[0] == "LOAD" and instruction.opcode in dis.hasname:
            found += [Write(path, value)] if is_writing_method(value) else []
            paths[start] = *path, ("attribute", value)
            loaded.add((start[0], value))
        elif words[0] == "BINARY" and "=" in instruction.argrepr:
            found.append(Write(path))
            updated.add(start)
        elif words[0] == "BINARY" and (words[1] != "OP" or instruction.argrepr == "[]"):
            key = steps[i - 1]
            link = paths.get(key.start, (("constant", key.value),))[0]
            is_one_step = steps[i - 2].start == start and key.words[0] == "LOAD"
            paths[start] = *path, ("item", link if is_one_step else _ANYTHING[0])
        elif words[0] in ("STORE", "DELETE") and words[1] in ("SUBSCR", "SLICE"):
            found.append(Write(path[:-1], item=path) if start in updated else Write(path))
        elif words[0] in ("STORE", "DELETE") and words[1] == "ATTR":
            holder = path[:-1] if start in updated else path
            found.append(Write(holder, "__class__", (), value, (start[0], value) in loaded))
        elif words[0] == "CALL" and words[-1] in ("CALL", "KW"):
            written = _written_arguments(code, steps, i, path)
            found += [write._replace(target=paths[at]) for at, write in written if at in paths]
            paths[start] = *path, _CALL
    return {line: found for line, found in lines.items() if found}


def _before_calls(path: Path) -> Path:
    """`a.b` of `a.b.values()`."""
    return path[: max(path.index(_CALL) - 1, 1)] if _CALL in path else path


def _written_arguments(
    code: CodeType, steps: list[Step], end: int, callee: Path
) -> Iterator[tuple[Any, Write]]:
    """Where each starts, and a write that still lacks its target."""
    call, last = steps[end], steps[end - 1]
    has_keywords = call.words == ["CALL", "KW"] or last.words == ["KW", "NAMES"]
    keywords: Any = code.co_consts[last.instruction.arg or 0] if has_keywords else ()
    first = next(i for i, x in enumerate(steps) if x.start == call.start)
    starts = [x.start for x in steps[first:end] if x.start > call.start]
    if "out" in keywords:
        yield from ((at, Write(())) for at in starts[-1 if keywords[-1] == "out" else 0 :])
    elif starts and call.value > len(keywords):
        yield starts[0], Write((), callee=callee)
        for at in starts[0 if keywords else -1 :] if call.value - len(keywords) > 1 else ():
            yield at, Write((), callee=callee, position=call.value - len(keywords) - 1)


def is_made(write: Write, frame: FrameType) -> bool:
    """A function that writes to an argument goes by its own name, and by the one on the line."""
    if not write.callee:
        return True
    functions = targets(Write(write.callee, "__call__"), frame, ())
    names = [str(write.callee[-1][1]), *[f.__name__ for f in functions if type(f) in _FUNCTIONS]]
    if not write.position:
        if write.callee[:-1] in _CLASSES:  # as in `dict.__setitem__(self, key, x)`
            return bool(is_writing_method(names[0]))
        return any(map(_writes_to_first_argument, names))
    return any(write.position >= getattr(vars(np).get(name), "nin", math.inf) for name in names)


def targets(write: Write, frame: FrameType, outside: Collection[Any]) -> list[Any]:
    """All that it may write to. What cannot be told beforehand may be anything from `outside`."""
    if write.item and all(
        issubclass(type(x), StandIn) for x in _reached(write.item, frame, outside)
    ):
        return []
    values = _known(_reached(write.target, frame, outside), outside)
    return [x for x in values if hasattr(type(x), write.method)]


def _reached(path: Path, frame: FrameType, outside: Collection[Any]) -> list[Any]:
    if path[0][0] == "part":
        values = with_parts([x for source in path[0][1] for x in _reached(source, frame, outside)])
    else:
        values = [_variable(path[0], frame)]
    for link in path[1:]:
        values = [y for x in _known(values, outside) for y in _follow(x, link, frame)]
    return values


def _known(values: list[Any], outside: Collection[Any]) -> list[Any]:
    return [*values, *outside] if any(x is _UNKNOWN for x in values) else values


def with_parts(values: list[Any]) -> list[Any]:
    found = {id(x): x for x in values if x is not _UNKNOWN}
    for x in (values := [*found.values()]):
        if isinstance(x, list | tuple | dict | deque | zip | enumerate) or "iterator" in str(
            type(x)
        ):
            values += [
                found.setdefault(id(y), y) for y in gc.get_referents(x) if id(y) not in found
            ]
    return values


def _variable(link: Link, frame: FrameType) -> Any:
    scope, name = link
    if scope in (None, "constant", "part"):
        return name if scope == "constant" else _UNKNOWN
    return (frame.f_globals if scope == "global" else frame.f_locals).get(name)


def _follow(x: Any, link: Link, frame: FrameType) -> Iterator[Any]:
    (how, what), kind = link, type(x)
    if x is _UNKNOWN or issubclass(kind, StandIn):  # the tracer sees to writes to a stand-in
        return
    if issubclass(kind, np.ndarray) and not x.dtype.hasobject:
        if how != "attribute" or (what != "data" and hasattr(np.ndarray, what)):
            yield x  # or a view of it
    elif how == "attribute":
        value = inspect.getattr_static(x, what, None)
        if type(value) in (MemberDescriptorType, GetSetDescriptorType):
            value = getattr(x, what, None)
        if type(value) is not property:
            is_computed = hasattr(type(value), "__get__") and not callable(value)
            if value is None and type(ask := getattr(kind, "__getattr__", None)) is FunctionType:
                is_computed = not is_trusted(ask)
            yield _UNKNOWN if is_computed else value
        elif not (type(value.fget) is FunctionType and is_trusted(value.fget)):
            yield _UNKNOWN
    elif how == "item" and kind in (dict, list, tuple, deque):
        key = _variable(what, frame)
        if kind is dict:
            yield from [x.get(key)] if type(key) in (str, int) else [*x.values()]
        else:
            yield from [x[key]] if type(key) is int and -len(x) <= key < len(x) else [*x]
    elif origin_of(kind) is Origin.NN:
        yield from with_parts([getattr(x, "__dict__", None)])
    elif hasattr(kind, "__getitem__" if how == "item" else "__call__"):
        yield _UNKNOWN
