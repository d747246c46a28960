"""Which names a function reads, found in its bytecode."""

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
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


@functools.lru_cache(4096)
def names_read(code: CodeType) -> Names:
    """What `code` and the functions defined in it read. A tally or a log does not count."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    words = [f"{step.opname} {_argument(step)} " for step in steps]
    found: dict[str, set[str]] = {opname: set() for opname in _LOADS}
    for i, step in enumerate(steps):
        if step.opname in found and not _ONLY_ADDED_TO.match("".join(words[i + 1 : i + 8])):
            found[step.opname].add(step.argval)
    inner = [names_read(const) for const in code.co_consts if isinstance(const, CodeType)]
    attributes = found["LOAD_ATTR"] | found["LOAD_METHOD"] | found["IMPORT_FROM"]
    return Names(
        frozenset(found["LOAD_GLOBAL"] | found["LOAD_NAME"]).union(*[n.globals for n in inner]),
        frozenset(found["LOAD_DEREF"]).union(*[n.cells for n in inner]),
        frozenset(attributes).union(*[n.attributes for n in inner]),
    )


def _argument(step: dis.Instruction) -> str:
    if step.opname == "BINARY_OP":
        return step.argrepr
    return "" if step.opname == "LOAD_CONST" else str(step.argval).replace(" ", "")
