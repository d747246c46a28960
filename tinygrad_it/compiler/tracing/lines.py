"""What each line of a function mentions, read from its bytecode."""

import dis
import functools
import inspect
import itertools
import logging
import re
import warnings
from collections import ChainMap, defaultdict
from dataclasses import dataclass, field
from types import CodeType, FrameType, MethodType
from typing import Any, NamedTuple

_PRINTING = [print, warnings.warn] + [
    getattr(owner, name)
    for owner in (logging, logging.Logger, logging.LoggerAdapter)
    for name in ("debug", "info", "warning", "error", "exception", "critical", "log")
]
_FORMATTING = (str, repr, format, str.format, str.join)
_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "cell", "FAST": "local"}
_OPERANDS = {  # that come after the object
    "LOAD_ATTR": 0, "STORE_ATTR": 0, "BINARY_SUBSCR": 1, "STORE_SUBSCR": 1, "BINARY_OP": 1,
    "BINARY_SLICE": 2, "STORE_SLICE": 2,
}  # fmt: skip


@dataclass
class Mention:
    """A variable and the attributes that follow it: `self.cfg.rate`, or `.rate` after a call."""

    # "global", "cell", "local", "constant" or "import". "is" stands for that operator, and "whole"
    # for one that may read all of an object, such as ==. "%" is itself, and "text" an f-string.
    scope: str = ""
    name: Any = None
    attributes: list[str] = field(default_factory=list)
    is_stored: bool = False
    # If it is called, as in `getattr(subject, asked)`, those of the arguments that are mentions.
    is_called: bool = False
    subject: "Mention | None" = None
    asked: "Mention | None" = None  # also as in `type(subject) is asked`


class Step(NamedTuple):
    words: list[str]  # of the instruction's name
    value: Any
    start: tuple[int, int]  # in the source
    instruction: dis.Instruction


def scope_of(words: list[str]) -> str | None:
    """The kind of variable that an instruction names, if it does."""
    return next((_SCOPES[word] for word in words[::-1] if word in _SCOPES), None)


def steps_of(code: CodeType) -> list[Step]:
    steps, instructions = [], list(dis.get_instructions(code))
    for i, x in enumerate(instructions):
        words, start = x.opname.split("_"), _start(x)
        if words.count("FAST") == 2:  # two in one
            second = ["LOAD" if "LOAD" in words[1:] else "STORE", "FAST"]
            steps.append(Step(words[:2], x.argval[0], start, x))
            user = _first_applied(instructions[i + 1 :]) if second[0] == "LOAD" else None
            at = _start(user) if user and _start(user)[0] == start[0] else (start[0], start[1] + 1)
            steps.append(Step(second, x.argval[1], at, x))
        elif x.opname not in ("EXTENDED_ARG", "PRECALL"):
            steps.append(Step(words, x.argval, start, x))
    return steps


def _start(x: dis.Instruction) -> tuple[int, int]:
    at = x.positions or dis.Positions()
    return at.lineno or 0, at.col_offset or 0


def _first_applied(later: list[dis.Instruction]) -> dis.Instruction | None:
    """The `.b`, `[i]` or `+= b` that follows the `a` just loaded, and so starts where it does.

    From Python 3.13, one instruction loads two variables, and the second's position is lost.
    """
    above = 0  # on the stack
    for x in later:
        if x.is_jump_target or x.opcode in dis.hasjrel or x.opname in ("COPY", "SWAP"):
            break
        if _OPERANDS.get(x.opname) == above:
            return x
        if (above := above + dis.stack_effect(x.opcode, x.arg)) <= 0:
            break
    return None


@functools.lru_cache(4096)
def mentions(code: CodeType, first_line: int) -> dict[int, list[Mention]]:
    steps, lines = steps_of(code), defaultdict(list)
    begun: dict[int, Mention] = {}  # by their first step
    ended: dict[int, Mention | None] = {}  # by their last
    last: Mention | None = None
    for i, (words, value, (line, _), instruction) in enumerate(steps):
        previous = ended[i - 1] = last
        last = None
        if words == ["IMPORT", "NAME"]:
            lines[line].append(Mention("import", (value, steps[i - 1].value, steps[i - 2].value)))
        elif scope := scope_of(words):
            begun[i] = last = Mention(scope, value, is_stored=words[0] != "LOAD")
            lines[line].append(last)
        elif instruction.opcode in dis.hasname:
            if (last := previous) is None or instruction.is_jump_target or "SUPER" in words:
                lines[line].append(last := Mention())
            last.attributes.append(value)
            last.is_stored = words[0] in ("STORE", "DELETE")
        elif words == ["MATCH", "CLASS"]:
            lines[line].append(Mention(attributes=["__match_args__", *steps[i - 1].value]))
        elif words in (["LOAD", "CONST"], ["LOAD", "SMALL", "INT"]):
            begun[i] = Mention("constant", value)
            if type(value) is str and (fields := fields_of(value)):
                lines[line].append(Mention(attributes=fields))
        elif words == ["BINARY", "OP"] and instruction.argrepr[:1] == "%":
            lines[line].append(Mention("%"))
        elif words[0] == "IS" and type(steps[i - 1].value) is bool:
            lines[line].append(Mention("is", asked=Mention("constant", steps[i - 1].value)))
        # Python 3.14 asks whether `tuple`, `all` or `any` is its COMMON_CONSTANT, to inline a call.
        elif words[0] == "IS" and {"CONST", "CONSTANT"}.isdisjoint(steps[i - 1].words):
            left = ended.get(i - 2 - len(previous.attributes)) if previous else None
            lines[line].append(Mention("is", subject=left, asked=previous))
        elif words[0] in ("COMPARE", "CONTAINS", "FORMAT", "CONVERT"):
            lines[line].append(Mention("whole" if words[-1] == "OP" else "text"))
        elif words == ["CALL"]:
            _describe_call(steps, begun, i)
    return dict(lines)


def fields_of(template: str) -> list[str]:
    """The attributes that `format` would read, as for "{0.rate}"."""
    paths = re.findall(r"\{\w*((?:\.\w+|\[[^]]*\])+)[!:}]", template)
    return re.findall(r"\.(\w+)", "".join(paths))


def _describe_call(steps: list[Step], begun: dict[int, Mention], end: int) -> None:
    first = next(i for i in begun | {end: None} if steps[i].start == steps[end].start)
    if first == end or begun[first].scope != "global" or begun[first].attributes:
        return
    callee, count = begun[first], steps[end].value
    callee.is_called = True

    def argument(at: int) -> Mention | None:
        """A mention is the whole argument if all the rest comes after it."""
        if not (mention := begun.get(at)):
            return None
        rest = steps[at + 1 + len(mention.attributes) : end]
        rest = [x for x in rest if x.start > steps[first].start]  # a branch may repeat the call
        return mention if all(x.start > steps[at].start for x in rest) else None

    callee.subject = argument(first + 1)
    later = range(end - count + 1, end)  # if each of the other arguments is one step
    if any(x.instruction.is_jump_target for x in steps[first + 1 : end + 1]):
        callee.asked = None
    elif later and all(i in begun for i in later):
        callee.asked = begun[later[0]]
    elif later and callee.subject:
        second = first + 2 + len(callee.subject.attributes)
        has_position = steps[second].instruction is not steps[second - 1].instruction
        callee.asked = argument(second) if has_position else None
    elif count == 1 and [x.words[0] for x in steps[end + 1 : end + 3]] == ["LOAD", "IS"]:
        callee.asked = Mention("constant", steps[end + 1].value)


@functools.lru_cache(4096)
def stored_attributes(code: CodeType) -> list[str]:
    """With its strings, if it may store by one of those."""
    names = [x.value for x in steps_of(code) if x.words in (["STORE", "ATTR"], ["DELETE", "ATTR"])]
    is_by_name = not {"setattr", "__setattr__", "vars", "__dict__"}.isdisjoint(code.co_names)
    constants = [y for x in code.co_consts for y in (x if type(x) is tuple else [x])]  # keywords
    return names + [x for x in constants if is_by_name and type(x) is str]


@functools.lru_cache(4096)
def catches_errors(code: CodeType) -> bool:
    """Whether it has a `try`, or may act as one, as `contextlib.suppress` does."""
    pairs = itertools.pairwise(x.opname for x in dis.get_instructions(code))
    has_try = any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs)
    return has_try or code.co_name == "__exit__"


@functools.lru_cache(4096)
def catches_warnings(code: CodeType) -> bool:
    """Whether it has an `except RuntimeWarning` or its like, for when warnings are made errors."""
    steps = list(dis.get_instructions(code))
    lines = {x.positions and x.positions.lineno for x in steps if x.opname == "CHECK_EXC_MATCH"}
    names = [str(x.argval) for x in steps if x.positions and x.positions.lineno in lines]
    return any(name.endswith("Warning") for name in names)


@functools.lru_cache(4096)
def block_ends(code: CodeType) -> set[int]:
    """The offsets between a block and its `__exit__` or `finally`, which an error would skip."""
    steps, ends = steps_of(code), set()
    names = [
        "None" if x.words == ["LOAD", "CONST"] and x.value is None else x.words[0] for x in steps
    ]
    for i, step in reversed(list(enumerate(steps[:-1]))):
        is_exit = names[i : i + 4] == ["None"] * 3 + ["CALL"] or names[i] == "WITH"
        is_idle = names[i] == "NOP" and steps[i + 1].start[0] != step.start[0]
        leads_there = (
            names[i] in ("NOP", "SWAP", "PUSH") and steps[i + 1].instruction.offset in ends
        )
        if is_exit or is_idle or leads_there:
            ends.add(step.instruction.offset)
    return ends


def is_printing(frame: FrameType) -> bool:
    """Whether the frame is in a call of `print` or of a logger, or is making its arguments."""
    steps = steps_of(frame.f_code)
    now = max(i for i, x in enumerate(steps) if x.instruction.offset <= frame.f_lasti)
    calls = {x.start for x in steps[now:] if x.words[0] == "CALL" and x.start <= steps[now].start}
    for start in sorted(calls, reverse=True):  # from the innermost outwards
        callee = _callee(frame, [x for x in steps[:now] if x.start == start])
        if not any(callee is f for f in _FORMATTING):
            return any(callee is f for f in _PRINTING)
    return False


def _callee(frame: FrameType, steps: list[Step]) -> Any:
    """What a chain such as `self.logger.info` gives, found without running any of it."""
    variables, value = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins), None
    for words, name, _, instruction in steps:
        if words == ["LOAD", "CONST"] and value is None:
            value = name
        elif words[0] == "LOAD" and not _SCOPES.keys().isdisjoint(words):
            value = variables.get(name)
        elif instruction.opcode in dis.hasname:
            value = inspect.getattr_static(value, name, None)
        elif words[0] == "CALL":
            value = logging.root if value is logging.getLogger else None
    return value.__func__ if type(value) is MethodType else value
