"""What a model's output depends on, but a load cannot set: it has to be the same in both models."""

import dis
import itertools
import re
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor, value_of

from .layouts import arrays_in, is_numeric
from .members import (
    ATOMS,
    Member,
    attribute_of,
    attributes,
    holds,
    inherited,
    is_leaf,
    is_module,
    is_plain_object,
    not_saved,
)
from .mentions import Mentions, captured, is_users

_CODE = re.compile(r" \[[\w-]+:[0-9a-f]{8}\]")


def in_words(x: Any, inside: tuple[int, ...] = ()) -> str:
    """A number or a text as it is written, and a function by its name and what it was given."""
    if type(x) in ATOMS or type(x) in (complex, bytes, slice, itertools.count):
        return repr(x)
    if is_seed(x):
        return f"{type(x).__name__} {zlib.crc32(repr(x.state).encode()):08x}"
    if id(x) in inside:
        return ""
    words = partial(in_words, inside=(*inside, id(x)))
    if inside and isinstance(x, np.generic):
        return words(x.item())
    if inside and isinstance(x, tuple):
        return f"({', '.join(map(words, x))})"
    if isinstance(x, np.vectorize):
        return words(x.pyfunc)
    if isinstance(x, partial):
        given = [*map(words, x.args), *[f"{k}={words(v)}" for k, v in sorted(x.keywords.items())]]
        return f"partial({', '.join([words(x.func), *given])})"
    if not callable(x) or is_module(x) or is_plain_object(x):
        return ""
    name = str(getattr(x, "__name__", ""))
    if isinstance(x, FunctionType) and is_users(str(x.__module__)) and "<" in x.__qualname__:
        defaults, keywords, *cells = captured(x)
        if "append" not in x.__code__.co_names:  # or else they may be logs
            cells = [tuple(cell) if type(cell) is list else cell for cell in cells]
        given = [*(defaults or ()), *(keywords or {}).values(), *cells]
        given += x.__code__.co_names if x.__name__ == "<lambda>" else ()
        if held := [each for each in map(words, given) if each]:
            name += f" with {', '.join(held)}"
        if x.__name__ == "<lambda>":
            crc = zlib.crc32(repr(list(_steps(x.__code__))).encode())
            name += f" [{sys.implementation.cache_tag}:{crc:08x}]"
    return name


def is_seed(x: Any) -> bool:
    return type(x).__module__.startswith("numpy.random") and hasattr(x, "state")


def _steps(code: CodeType) -> Iterator[Any]:
    """What it computes, whatever its variables are called and wherever it was written."""
    for step in dis.get_instructions(code):
        x = step.argval
        if isinstance(x, CodeType):
            yield from _steps(x)
        elif step.opcode in dis.haslocal:
            yield step.arg
        elif step.opcode in dis.hasname or step.opcode in dis.hasfree:
            yield x
        elif step.opname.startswith(("LOAD_CONST", "LOAD_SMALL", "RETURN_CONST")):
            yield sorted(map(repr, x)) if type(x) is frozenset else x
        elif step.opname.startswith(("BINARY", "UNARY", "COMPARE", "IS_OP", "CONTAINS")):
            yield step.opname, step.arg


def words_differ(ours: str, theirs: str) -> bool:
    """Another version of Python compiles the same lambda differently, so its code says nothing."""
    if f"[{sys.implementation.cache_tag}:" not in theirs:
        ours, theirs = _CODE.sub("", ours), _CODE.sub("", theirs)
    return ours != theirs


def outside(members: list[Member], forward: Mentions) -> dict[str, Any]:
    """The arrays, Tensors and layers that `forward` reads from globals, or through a class."""
    modules = [member.value for member in members if is_module(member.value)]
    found = dict(forward.globals)
    kinds = [x for x in found.values() if isinstance(x, type)]
    if not forward.read.isdisjoint(("type", "__class__", "classmethod")):
        kinds += map(type, modules)
    found |= {name: x for kind in kinds for name, x in inherited(kind) if name in forward.read}
    held = {id(member.value) for member in members}
    for x in forward.globals.values():  # as in `config.mean`
        is_record = is_users(x.__name__) if type(x) is ModuleType else is_plain_object(x)
        for name, y in attributes(x).items() if is_record and id(x) not in held else ():
            if name in forward.read and isinstance(y, Tensor | np.ndarray):
                found[name] = y
    return {
        name: x
        for name, x in found.items()
        if isinstance(x, Tensor | np.ndarray | dict | list | tuple) or is_module(x)
        if id(x) not in held and not any(name in not_saved(module) for module in modules)
        if any(id(array) not in held for array in arrays_in(x)) and not holds(x, members[0].value)
    }


def attached(members: list[Member], forward: Mentions) -> Iterator[tuple[str, Any]]:
    """The numbers that `forward` reads from attributes which were set on a Tensor or a dict."""
    for member in members:
        if isinstance(x := member.value, Tensor | dict | list):
            for name in forward.read & getattr(x, "__dict__", {}).keys():
                is_own = name in x if isinstance(x, dict) else name[0] == "_"
                if not is_own and name not in not_saved(attribute_of(member)[0]):
                    y = vars(x)[name]
                    yield f"{member.path}.{name}", np.array(y) if type(y) in ATOMS else y


def outside_weights(members: list[Member], forward: Mentions) -> Iterator[tuple[str, Tensor]]:
    """Those that are trainable, unless they may belong to a teacher."""
    has_teacher = not forward.read.isdisjoint(("detach", "no_grad"))
    for name, x in outside(members, forward).items():
        if isinstance(x, Tensor) or not has_teacher:
            yield from ((name, w) for w in arrays_in(x) if is_leaf(w) and w.requires_grad)


def digest(x: Any) -> list[float]:
    """A weighted sum of its numbers, and their length. Unlike a checksum, it bears rounding."""
    arrays = [a.ravel() for a in map(value_of, arrays_in(x)) if is_numeric(a)]
    numbers = np.nan_to_num(np.concatenate([[], *arrays], dtype=float), False, 3, 5, -7)
    weights = np.arange(1, len(numbers) + 1) * 0.6180339887 % 1 - 0.5
    with np.errstate(all="ignore"):
        return [float(numbers @ weights), float(np.linalg.norm(numbers))]


def digests_differ(ours: list[float], theirs: list[float]) -> bool:
    return any(abs(a - b) > 1e-6 * ours[1] for a, b in zip(ours, theirs, strict=True))
