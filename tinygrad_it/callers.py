"""What the calling code is doing just now, read from its bytecode."""

import dis
import functools
import itertools
import sys
from collections import ChainMap
from types import CodeType, FrameType, SimpleNamespace
from typing import TypeAlias

Place: TypeAlias = tuple[CodeType, int]  # a code object, and the offset of one of its instructions
_WRITERS = ("fill", "partition", "put", "sort")  # the methods that change an array in place


@functools.lru_cache(64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _up_to(code: CodeType, offset: int) -> list[dis.Instruction]:
    return list(itertools.takewhile(lambda step: step.offset <= offset, _instructions(code)))


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    at = step.positions
    return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)


def is_operand_of(frame: FrameType, made_at: Place) -> bool:
    """Whether the frame's present expression begins with the one that ran at `made_at`.

    That is so for `A[i]` in `A[i][j] = v`, and no name can then hold its value.
    """
    if made_at[0] is not frame.f_code or made_at[1] >= frame.f_lasti:
        return False
    earlier, now = (_up_to(frame.f_code, offset)[-1] for offset in (made_at[1], frame.f_lasti))
    return _start(now) is not None and _start(earlier) == _start(now)


def fate_of_result(frame: FrameType) -> str:
    """Of what the frame's present step gives, if no name gets it: "written" or "looped"."""
    return _fate(frame.f_code, frame.f_lasti)


@functools.lru_cache(256)
def _fate(code: CodeType, offset: int) -> str:
    done = _up_to(code, offset)
    start, later = _start(done[-1]), _instructions(code)[len(done) :]
    later = [
        step for step in later if step.opname != "CALL" or step.positions != done[-1].positions
    ]
    is_view = bool(later) and later[0].argval in ("values", "items")
    if later and later[0].opname in ("LOAD_ATTR", "LOAD_METHOD") and later[0].argval in _WRITERS:
        return "written"
    for step in later:
        if step.opname in ("STORE_SUBSCR", "STORE_SLICE") and start and _start(step) == start:
            return "written"
        if step.opname == "GET_ITER" and is_view:
            return "looped"
        if step.opname.startswith(("STORE", "POP_TOP", "RETURN")):
            break
    return ""


def what_it_does(frame: FrameType) -> str:
    """The name that the frame is calling, the operator that it applies, or else its opcode."""
    return _doing(frame.f_code, frame.f_lasti)


@functools.lru_cache(256)
def _doing(code: CodeType, offset: int) -> str:
    steps = _up_to(code, offset)
    now = steps[-1]
    if now.opname == "BINARY_OP":
        return now.argrepr
    if "CALL" in now.opname:
        for step in reversed(steps):
            if _start(step) == _start(now) and step.opname.startswith("LOAD"):
                return str(step.argval)
    return now.opname


def calls_ahead(frame: FrameType, names: tuple[str, ...]) -> set[tuple[str, str]]:
    """Those of these names that the frame may yet call, each with what makes its last argument."""
    is_named = any(map(frame.f_code.co_names.__contains__, names))
    return _calls_after(frame.f_code, frame.f_lasti, names) if is_named else set()


@functools.lru_cache(256)
def _calls_after(code: CodeType, offset: int, names: tuple[str, ...]) -> set[tuple[str, str]]:
    steps = [step for step in _instructions(code) if step.opname not in ("PRECALL", "KW_NAMES")]
    for step in reversed(steps):  # a loop comes back to earlier lines
        if step.offset >= offset and "BACKWARD" in step.opname:
            offset = min(offset, step.argval)
    pairs, found = list(itertools.pairwise(steps)), set()
    for last, step in pairs:
        name = _doing(code, step.offset) if "CALL" in step.opname and step.offset >= offset else ""
        if name in names:
            store = f"STORE{last.opname.removeprefix('LOAD').removesuffix('_BORROW')}", last.argval
            is_given = last.argval in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            makers = [a for a, b in pairs if (b.opname, b.argval) == store and not is_given]
            found |= {(name, _doing(code, maker.offset)) for maker in makers or [last]}
    return found


def named_in_call(frame: FrameType) -> list[object]:
    """The variables, and their attributes, that the frame's present call mentions.

    An attribute that would have to be computed is there by its `__name__` alone.
    """
    steps = _up_to(frame.f_code, frame.f_lasti)
    start, scope = _start(steps[-1]), ChainMap(frame.f_locals, frame.f_globals)
    found: list[object] = []
    for step in steps if start else ():
        if step.opname.startswith("LOAD") and (at := _start(step)) and at >= start:  # type: ignore[operator]
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                known = getattr(found[-1], "__dict__", {}) if found else {}
                found.append(known.get(step.argval, SimpleNamespace(__name__=step.argval)))
            elif step.opname not in ("LOAD_CONST", "LOAD_SMALL_INT"):
                found += map(scope.get, names)
    return found


def is_about_to_call(frame: FrameType) -> bool:
    """Whether the attribute that the frame is loading is written as a method, as in `t.size(0)`."""
    code, at = frame.f_code.co_code, frame.f_lasti
    if sys.version_info < (3, 12):
        return code[at] == dis.opmap["LOAD_METHOD"]
    return code[at] == dis.opmap["LOAD_ATTR"] and bool(code[at + 1] & 1)


def is_augmenting(frame: FrameType) -> bool:
    """Whether the frame is loading or storing the attribute in something like `t.a += 1`."""
    code, at = frame.f_code.co_code, frame.f_lasti - 2
    return dis.opname[code[at - 2 * (code[at] == dis.EXTENDED_ARG)]] in ("COPY", "SWAP")


def unpacks(frame: FrameType) -> bool:
    """Whether the frame's present call has a `*` or a `**` among its arguments."""
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["CALL_FUNCTION_EX"]
