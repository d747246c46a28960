"""Which names a function reads, found in its bytecode."""

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

_GROUPS = {
    "globals": ("LOAD_GLOBAL", "LOAD_NAME"),
    "cells": ("LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF"),
    "attributes": ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"),
    "imports": ("IMPORT_NAME",),
}
# What follows a name that is only added to: `log.append(...)`, `calls += 1` or `calls["f"] += 1`.
_KEY = r"LOAD_(CONST|SMALL_INT) \S* "
_ITEM = r"(BINARY_SUBSCR \S* |BINARY_OP \[\] )"
_ONLY_ADDED_TO = re.compile(
    rf"LOAD_(ATTR|METHOD) (append|extend) |({_KEY}COPY 2 COPY 2 {_ITEM})?{_KEY}BINARY_OP \+= "
)


class Names(NamedTuple):
    globals: frozenset[str]
    cells: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    used: frozenset[str]  # those that are not only added to, as a log is; attributes as .name


@functools.lru_cache(4096)
def names_read(code: CodeType) -> Names:
    """What `code` and the functions defined in it read."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    words = [f"{step.opname} {_argument(step)} " for step in steps]
    found: dict[str, set[str]] = {field: set() for field in Names._fields}
    for i, step in enumerate(steps):
        for group, opnames in _GROUPS.items():
            if step.opname in opnames:
                found[group].add(step.argval)
                if not _ONLY_ADDED_TO.match("".join(words[i + 1 : i + 8])):
                    found["used"].add("." * (group == "attributes") + step.argval)
    inner = [names_read(const) for const in code.co_consts if isinstance(const, CodeType)]
    return Names(*map(frozenset().union, found.values(), *inner))


def _argument(step: dis.Instruction) -> str:
    if step.opname == "BINARY_OP":
        return step.argrepr
    return "" if step.opname == "LOAD_CONST" else str(step.argval).replace(" ", "")
