"""What each line of a function mentions, read from its bytecode."""

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

_PRINTING = {"print", "debug", "info", "warning", "warn", "error", "critical", "log"}
_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "cell", "FAST": "local"}


@dataclass
class Mention:
    """A variable and the attributes that follow it: `self.cfg.rate`, or `.rate` after a call."""

    scope: str = ""  # "global", "cell", "local" or "import"
    name: Any = None
    attributes: list[str] = field(default_factory=list)
    # If it is called, as in `getattr(subject, "asked")`, those of the arguments that are so simple.
    is_called: bool = False
    subject: "Mention | None" = None
    asked: str | None = None  # in `type(subject) is tuple`, it is "tuple"
    is_stored: bool = False


@functools.lru_cache(4096)
def mentions(code: CodeType, first_line: int) -> dict[int | None, list[Mention]]:
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "PRECALL")]
    starts: dict[int, Mention] = {}
    lines, last = defaultdict(list), None
    for i, step in enumerate(steps):
        line, words = _start(step)[0], step.opname.split("_")
        if step.opname == "IMPORT_NAME":
            arguments = step.argval, steps[i - 1].argval, steps[i - 2].argval
            lines[line].append(Mention("import", arguments))
        elif scope := next((_SCOPES[word] for word in words[::-1] if word in _SCOPES), None):
            name = step.argval[-1] if type(step.argval) is tuple else step.argval  # two in one
            lines[line].append(last := starts.setdefault(i, Mention(scope, name)))
            last.is_stored = words[0] == "STORE"
            continue
        elif step.opcode in dis.hasname:
            if last is None or step.is_jump_target or "SUPER" in words:
                lines[line].append(last := Mention())
            last.attributes.append(step.argval)
            last.is_stored = words[0] == "STORE"
            last = last if words[0] == "LOAD" else None
            continue
        elif step.opname == "MATCH_CLASS":  # a pattern may read any attribute
            lines[line].append(Mention(attributes=["__dict__"]))
        elif step.opname == "CALL":
            first = next(j for j in range(i + 1) if _start(steps[j]) == _start(step))
            if first in starts and None not in _start(step):
                _describe_call(
                    starts[first], starts.get(first + 1), steps[first + 1 : i + 1], steps
                )
                after = [s.opname for s in steps[i + 1 : i + 3]]
                if step.arg == 1 and after in (
                    ["LOAD_GLOBAL", "IS_OP"],
                    ["LOAD_GLOBAL", "COMPARE_OP"],
                ):
                    starts[first].asked = steps[i + 1].argval
        last = None
    return dict(lines)


def _describe_call(callee: Mention, subject: Mention | None, call: list[Any], steps: Any) -> None:
    callee.is_called = True
    if any(step.is_jump_target for step in call):
        return
    if subject and all(_start(s) != _start(call[0]) for s in call[len(subject.attributes) + 1 :]):
        name = call[0].argval[0] if type(call[0].argval) is tuple else subject.name
        stores = [s.argval for s in steps if _start(s)[0] == _start(call[0])[0] and _is_store(s)]
        if not any(name == x or (type(x) is tuple and name in x) for x in stores):
            callee.subject = Mention(
                subject.scope, name, subject.attributes * (name == subject.name)
            )
    later = call[-call[-1].arg : -1] if call[-1].arg else []
    is_simple = all(s.opname.startswith("LOAD") and s.opname != "LOAD_ATTR" for s in later)
    if later and is_simple and later[0].opname == "LOAD_CONST" and type(later[0].argval) is str:
        callee.asked = later[0].argval


def _is_store(step: dis.Instruction) -> bool:
    return step.opname.startswith("STORE")


def _start(step: Any) -> tuple[Any, Any]:
    return step.positions.lineno, step.positions.col_offset


def is_printing(frame: FrameType) -> bool:
    """Whether the frame is in a call of `print` or of a logger, or is making its arguments."""
    steps = list(dis.get_instructions(frame.f_code))
    now = next(step for step in reversed(steps) if step.offset <= frame.f_lasti)
    names = [s for s in steps if type(s.argval) is str and s.opname != "LOAD_CONST"]
    callees = {s.positions[0] for s in names if s.argval in _PRINTING and s.positions}
    calls: list[Any] = [s.positions for s in steps if "CALL" in s.opname and s.offset >= now.offset]
    return any(at.lineno in callees and at.lineno <= frame.f_lineno for at in calls)
