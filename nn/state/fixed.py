"""What a model's output depends on, but a load cannot set: it has to be the same in both models."""

import copyreg
import dis
import inspect
import itertools
import re
import sys
import warnings
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import methodcaller
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor, value_of

from .layouts import is_numeric
from .members import (
    ATOMS,
    BOOKKEEPING,
    Member,
    attribute_of,
    attributes,
    contents,
    holds,
    inherited,
    is_container,
    is_generator,
    is_leaf,
    is_module,
    is_parameter,
    is_plain_object,
    is_record,
    is_view_of_weight,
    not_saved,
    search,
)
from .mentions import Mentions, captured, is_installed, is_users, taken_by, variables_of

Held = Mapping[int, str] | None
_CODE = re.compile(r" \[[\w-]+:[0-9a-f]{8}\]")


def in_words(x: Any, held: Held = None) -> str:
    """Its name and a checksum of all that is inside it, with another for the code of lambdas."""
    if type(x) in ATOMS:
        return repr(x)
    parts = taken_apart(x, held)
    code = [[*_steps(y.__code__)] for y, _ in parts if _is_local(y) and y.__name__ == "<lambda>"]
    inside = f" #{_checksum([word for _, word in parts])}" * (len(parts) > 1)
    return name_of(x) + inside + f" [{sys.implementation.cache_tag}:{_checksum(code)}]" * bool(code)


def _checksum(words: list[Any]) -> str:
    return f"{zlib.crc32(repr(words).encode()):08x}"


def taken_apart(x: Any, held: Held) -> list[tuple[Any, Any]]:
    """Each part, with a word for it. What a model has `held` is None, and its word is its path."""
    todo, seen, parts = [x], set(), list[tuple[Any, Any]]()
    for part in todo:  # the list grows as we go, and keeps each `id` in use
        if type(part) in ATOMS or type(part) is bytes:
            parts.append((part, part))
        elif held and id(part) in held:
            parts.append((None, held[id(part)]))
        elif id(part) not in seen and not _is_apart(part, held):
            seen |= set() if type(part) is tuple else {id(part)}
            todo += (inside := list(_inside(part)))
            parts.append((part, (name_of(part), len(inside))))
    return parts


def name_of(x: Any) -> str:
    is_named = callable(x) and not is_record(x)
    return str(getattr(x, "__name__", type(x).__name__)) if is_named else type(x).__name__


def other_library(function: Any) -> str:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package if package != "numpy" and is_installed(package) else ""


def wrapped_by(function: Any) -> list[Any]:
    """The layer or closure that a transform or a decorator was given."""
    x = inspect.unwrap(function)
    return [x] if is_module(x) or _is_local(x) or isinstance(x, partial | MethodType) else []


def _is_apart(x: Any, held: Held) -> bool:
    """A layer may use the model or the trainer that holds it, which then answers for both."""
    if not held:  # the weights of a layer are its own business
        has_modules = is_plain_object(x) and any(map(is_module, attributes(x).values()))
        return has_modules or is_module(x) or is_parameter(x)
    return is_record(x) and any(held.get(id(member.value)) == "" for member in search(x))


def _is_local(x: Any) -> bool:
    """Whether it is a lambda or an inner function of the user's, whose name says too little."""
    return (
        isinstance(x, FunctionType)
        and is_users(str(x.__module__))
        and "<" in x.__code__.co_qualname
    )


def _inside(x: Any) -> Iterable[Any]:
    """Whatever is of no kind that is known here is taken apart as `pickle` would."""
    if isinstance(x, Tensor | np.ndarray | np.generic) and x.dtype != object:
        if not isinstance(a := value_of(x), np.ndarray | np.generic):
            return ()
        return [
            a.dtype.str,
            a.shape,
            zlib.crc32(np.ravel(np.asarray(a)).view(np.uint8).data),
            getattr(x, "mask", 0),
        ]
    if isinstance(x, set | frozenset):
        return sorted(x, key=in_words)
    if is_generator(x) or isinstance(x, type | ModuleType):
        return [x.__name__] if isinstance(x, ModuleType) else ()
    if _is_local(x):
        names = x.__code__.co_names
        kept = [y for y in captured(x) if not (type(y) is list and "append" in names)]  # no logs
        return [*kept, vars(x), names if x.__name__ == "<lambda>" else ()]
    if isinstance(x, FunctionType):  # SciPy's softmax is not ours
        return [*filter(None, [other_library(x)]), *wrapped_by(x)]
    if type(x).__module__.startswith("numpy.random"):  # a seed
        return [repr(getattr(x, "state", ""))]
    if is_container(x) or is_record(x):
        own = BOOKKEEPING if is_module(x) else ()
        return [y for key, part in contents(x) if key not in own for y in (key, part)]
    if isinstance(x, partial | MethodType) or type(x).__module__.startswith(("nn.", "tinygrad_it")):
        return captured(x)
    if isinstance(x, np.vectorize):
        return [x.pyfunc]
    try:
        with warnings.catch_warnings(action="ignore"):
            parts: Any = copyreg.dispatch_table.get(type(x), methodcaller("__reduce_ex__", 4))(x)
        if type(parts) is str:
            return filter(_is_local, captured(x))
        return [*parts[1:3], *[list(y or ()) for y in parts[3:5]]]
    except Exception:  # a lock or an open file
        return [repr(x)] if type(x).__module__ == "itertools" or type(x) is GeneratorType else ()


def is_beyond_saving(x: Any) -> bool:
    """Of a part: whether it may hold numbers that no program can make again."""
    package = type(x).__module__.partition(".")[0]
    if isinstance(x, Tensor | np.ndarray | bytearray | array):
        return not is_view_of_weight(x)
    if isinstance(x, Iterator):
        return package in ("builtins", "itertools") and type(x) is not itertools.count
    return (
        is_installed(package)
        and package != "numpy"
        and not hasattr(type(x), "__get__")
        and not isinstance(x, type)
    )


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


def outside(members: list[Member], forward: Mentions) -> dict[str, list[Any]]:
    """For each global that `forward` reads, or attribute through a class, the data in it."""
    modules = [member.value for member in members if is_module(member.value)]
    found = dict(forward.globals)
    kinds = [x for x in found.values() if isinstance(x, type)]
    if not forward.read.isdisjoint(("type", "__class__", "classmethod")):
        kinds += map(type, modules)
    found |= {name: x for kind in kinds for name, x in inherited(kind) if name in forward.read}
    for name, x in forward.globals.items():  # as in `config.mean`
        if type(x) is SimpleNamespace or (type(x) is ModuleType and is_users(x.__name__)):
            del found[name]
            found |= {key: y for key, y in vars(x).items() if key in forward.read}
    return {
        name: data
        for name, x in found.items()
        if type(x) not in ATOMS and not any(name in not_saved(module) for module in modules)
        if not is_container(x) or not holds(x, members[0].value)
        if (data := [*_data_in(_read_of(name, x, forward), members, forward)])
    }


def _read_of(name: str, x: Any, forward: Mentions) -> Any:
    """Of a dict that is read only by literal keys, those items, apart from counts and switches."""
    if not isinstance(x, dict) or forward.may_read(f"{name}[]"):
        return x
    read = [x[k] for k in sorted(x, key=str) if f"{name}[{k}]" in forward.read and k != "dropout"]
    return [y for y in read if type(y) is float or type(y) not in ATOMS]


def _data_in(x: Any, members: list[Member], forward: Mentions) -> Iterator[Any]:
    """Its arrays and Tensors, and the numbers and text of its tables. Not what the model holds."""
    todo, seen = [(x, True)], {id(member.value) for member in members}
    for x, is_table in todo:  # the list grows as we go, and keeps each `id` in use
        package = type(x).__module__.partition(".")[0]
        if type(x) in ATOMS:
            yield from [x] * is_table
            continue
        if id(x) in seen or is_generator(x) or package in ("matplotlib", "logging", "tqdm"):
            continue
        seen |= set() if isinstance(x, tuple | np.generic) else {id(x)}
        if isinstance(x, Tensor | np.ndarray | np.generic):
            yield from [x] * (x.dtype != object)
            todo += [(y, True) for _, y in contents(x)]
        elif package == "pandas" and hasattr(x, "to_numpy"):  # its insides vary with the version
            todo += [(y.to_numpy(), True) for y in (x, *getattr(x, "axes", ()))]
        elif isinstance(x, FunctionType):
            todo += [(y, type(y) not in ATOMS) for y in taken_by(x)]
        elif is_plain_object(x):  # its own numbers count if it applies them, as a scaler does
            read = [item for item in sorted(attributes(x).items()) if item[0] in forward.read]
            todo += [(y, type(y) not in ATOMS or is_applied(x, k, y)) for k, y in read]
        elif isinstance(x, dict) and all(type(key) in ATOMS for key in x):
            todo += [(y, is_table) for key in sorted(x, key=repr) for y in (key, x[key])]
        elif not (is_module(x) and holds(x, members[0].value)):
            todo += [(y, is_table and is_container(x)) for y in _inside(x)]


def is_applied(x: Any, name: Any, value: Any = 0.0) -> bool:
    """Whether a method of `x` brings this float to bear on an argument, as a scaler its mean."""
    codes = (f.__code__ for _, f in inherited(type(x)) if isinstance(f, FunctionType))
    return type(value) is float and any(name in c.co_names and c.co_argcount > 1 for c in codes)


def attached(member: Member, code: Mentions) -> Iterator[tuple[str, Any]]:
    """The attributes that were set on a Tensor, a dict or a list, and that `code` reads."""
    if isinstance(x := member.value, defaultdict):
        yield f"{member.path}.default_factory", x.default_factory
    if isinstance(x, Tensor | dict | list):
        for name in code.read & getattr(x, "__dict__", {}).keys():
            is_own = name in x if isinstance(x, dict) else name in vars(Tensor(0.0))
            if not is_own and name not in not_saved(attribute_of(member)[0]):
                yield f"{member.path}.{name}", vars(x)[name]


def outside_weights(members: list[Member], forward: Mentions) -> Iterator[tuple[str, Tensor]]:
    """Those that are trainable, unless they may belong to a teacher."""
    for code, found in [(forward, outside(members, forward)), *in_hooks(members)]:
        has_teacher = not code.read.isdisjoint(("detach", "no_grad"))
        for name, data in found.items():
            if isinstance(code.globals.get(name), Tensor) or not has_teacher:
                yield from ((name, w) for w in data if is_leaf(w) and w.requires_grad)


def in_hooks(members: list[Member]) -> Iterator[tuple[Mentions, dict[str, list[Any]]]]:
    """The code of each hook, and the data that it reads from outside the model."""
    for f in (hook.function for m in members if is_module(m.value) for hook in m.value._hooks):
        code = Mentions([f])
        if isinstance(f, FunctionType):
            code.globals |= variables_of(f)
        code.globals["hook"] = f.__defaults__ if isinstance(f, FunctionType) else f
        yield code, outside(members, code)


def digest(data: Iterable[Any]) -> list[float]:
    """A weighted sum and a length for each array, which bear rounding. The rest has a checksum."""
    arrays: list[Any] = []
    floats: list[Any] = []
    exact: list[Any] = []
    pairs: list[float] = []
    for x in data:
        if type(x) in ATOMS:
            (floats if type(x) is float else exact).append(x)
        elif is_numeric(a := np.asarray(value_of(x)).ravel()):
            arrays.append(a)
        elif a.dtype.kind in "US":
            exact += a.tolist()
    for a in arrays + [floats] * bool(floats):
        numbers = np.nan_to_num(np.array(a, float), False, 3, 5, -7)
        weights = np.arange(1, len(numbers) + 1) * 0.6180339887 % 1 - 0.5
        with np.errstate(all="ignore"):
            pairs += [float(numbers @ weights), float(np.linalg.norm(numbers))]
    return pairs + [int(_checksum(exact), 16), 0.0] * bool(exact)


def digests_differ(ours: list[float], theirs: list[float]) -> bool:
    apart = (
        abs(a - b) > 1e-6 * ours[i | 1] for i, (a, b) in enumerate(zip(ours, theirs, strict=True))
    )
    return len(ours) != len(theirs) or any(apart)
