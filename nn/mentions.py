"""What a model's code mentions, and what its functions hold without a name."""

import dis
import functools
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any


def is_installed(module: str) -> bool:
    """Whether the module of this name belongs to another library."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return file.startswith(folders) and not is_ours_or_pythons(module)


def is_ours_or_pythons(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("tinygrad_it", "nn")


@functools.lru_cache(1024)
def is_users(module: str) -> bool:
    return not (is_ours_or_pythons(module) or is_installed(module))


def captured(x: Any) -> Iterator[Any]:
    """What a function carries with it."""
    if isinstance(x, functools.partial):
        yield from (x.func, x.args, x.keywords)
    elif isinstance(x, MethodType):
        yield from (x.__self__, x.__func__)
    elif isinstance(x, FunctionType):
        yield from (x.__defaults__, x.__kwdefaults__)
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
    elif callable(x) and not isinstance(x, type):
        yield getattr(x, "__dict__", {}).get("__wrapped__")  # as by `jit`


class Mentions:
    """The attributes that these objects' functions, and those they call, may read and assign."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._read: set[str] = set()
        self.assigned: set[str] = set()
        todo, seen = list(objects), {}
        for x in todo:  # the list grows as we go
            if id(x) in seen:
                continue
            seen[id(x)] = x
            if isinstance(x, FunctionType):
                if is_users(str(x.__module__)):
                    read, assigned = names_in(x.__code__)
                    self._read |= read
                    self.assigned |= assigned
                    todo += filter(callable, [*captured(x), *map(x.__globals__.get, read)])
            elif isinstance(x, type):
                for base in (base for base in x.__mro__ if is_users(base.__module__)):
                    todo += [v for k, v in vars(base).items() if k not in ("__init__", "__repr__")]
            elif isinstance(x, property | functools.cached_property | staticmethod | classmethod):
                todo += [getattr(x, name, None) for name in ("fget", "func", "__func__")]
            else:
                todo += [type(x), *captured(x)]

    def may_read(self, name: Any) -> bool:
        return not self._read.isdisjoint((name, "getattr", "vars", "__dict__"))


@functools.lru_cache(1024)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names that it reads, and the attributes that it assigns."""
    steps = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    read = {step.argval for step in steps if step.opname != "STORE_ATTR"}
    assigned = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read |= names_in(inner)[0]
            assigned |= names_in(inner)[1]
    return frozenset(read), frozenset(assigned)
