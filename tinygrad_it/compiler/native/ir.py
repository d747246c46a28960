"""Writing LLVM IR as text. `Vector` has NumPy's operators, so that formulas stay readable."""

import struct
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .expressions import BOOL, DType
from .host import IS_OLD_LLVM


def type_name(dtype: DType, lanes: int = 1, stored: bool = False) -> str:
    """A boolean is one bit in a register, and a byte when `stored`."""
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" and not stored else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


class Function:
    """The body of a function. An instruction that is still in scope is not written twice."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations  # of the module, by name
        self.lines = ["start:"]
        self.block = "start"
        self._known: ChainMap[str, str] = ChainMap()

    def fresh(self, prefix: str = "%v") -> str:
        self.lines.append("")  # so that the number is not used again
        return f"{prefix}{len(self.lines)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def new(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.do(f"{name} = {instruction}")
        return name

    def value(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = self.new(instruction)
        return self._known[instruction]

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def unless(self, condition: str, block: str) -> None:
        """Go on if `condition` holds, and otherwise jump to `block`."""
        onward = self.fresh("on")
        self.do(f"br i1 {condition}, label %{onward}, label %{block}")
        self.begin(onward)

    @contextmanager
    def only_if(self, condition: "Vector") -> Iterator[None]:
        after = self.fresh("after")
        self.unless(condition.name, after)
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.do(f"br label %{after}")
        self.begin(after)

    @contextmanager
    def loop(self, count: int, state: list[tuple[str, str]] | None = None) -> Iterator[str]:
        """Repeat the `with` block, which gets the counter.

        `state` holds a type and a value for each variable of the loop. The block finds their
        current values there, and leaves the next ones.
        """
        if count == 1:
            yield "0"
            return
        state = [] if state is None else state
        before, head, counter = self.block, self.fresh("loop"), self.fresh()
        initial = [("i64", "0"), *state]
        state[:] = [(kind, self.fresh()) for kind, _ in state]
        names = [counter, *[name for _, name in state]]
        self.do(f"br label %{head}")
        self.begin(head)
        top = len(self.lines)
        self.lines.append("")
        self._known = self._known.new_child()
        yield counter
        following = [self.new(f"add nuw nsw i64 {counter}, 1"), *[name for _, name in state]]
        self.lines[top] = "\n".join(
            f"  {name} = phi {kind} [{first}, %{before}], [{later}, %{self.block}]"
            for name, (kind, first), later in zip(names, initial, following, strict=True)
        )
        self.unless(self.new(f"icmp eq i64 {following[0]}, {count}"), head)
        self._known = self._known.parents

    @contextmanager
    def span(
        self, start: Any, stop: "Vector", step: int = 1, state: "list[Vector] | None" = None
    ) -> "Iterator[Vector]":
        """A `loop` over a range that is known only when it runs, and may be empty."""
        state = [] if state is None else state
        before, head, after = self.block, self.fresh("span"), self.fresh("after")
        initial = [stop.like(start), *state]
        counter, *current = [Vector(self, self.fresh(), x.dtype, x.lanes) for x in initial]
        self.do(f"br label %{head}")
        self.begin(head)
        top, state[:] = len(self.lines), current
        self.lines.append("")
        self._known = self._known.new_child()
        self.unless((counter < stop).name, after)
        yield counter
        turns = zip([counter, *current], initial, [counter + step, *state], strict=True)
        self.lines[top] = "\n".join(
            f"  {x.name} = phi {x.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            for x, first, later in turns
        )
        self.do(f"br label %{head}")
        self.begin(after)
        self._known, state[:] = self._known.parents, current

    def text(self) -> str:
        return "\n".join(filter(None, self.lines))


def _operator(opcodes: str, dtype: DType | None = None) -> "Callable[[Vector, Any], Vector]":
    return lambda x, y: x.binary(opcodes, y, dtype)


class Vector:
    """A register of `lanes` values, or a plain scalar if there is one lane."""

    def __init__(self, code: Function, name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @staticmethod
    def constant(code: Function, values: Any, dtype: DType, lanes: int) -> "Vector":
        """One value for every lane, or a list with a value for each."""
        kind = type_name(dtype)
        if lanes == 1:
            name = _literal(np.ravel(values)[0], dtype)
        elif isinstance(values, list):
            name = f"<{', '.join(f'{kind} {_literal(value, dtype)}' for value in values)}>"
        elif IS_OLD_LLVM:
            name = f"<{', '.join([f'{kind} {_literal(values, dtype)}'] * lanes)}>"
        else:
            name = f"splat ({kind} {_literal(values, dtype)})"
        return Vector(code, name, dtype, lanes)

    def like(self, other: Any) -> "Vector":
        if isinstance(other, Vector):
            return other
        return Vector.constant(self.code, other, self.dtype, self.lanes)

    def made(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> "Vector":
        name = self.code.value(instruction)
        return Vector(self.code, name, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def binary(self, opcodes: str, other: Any, dtype: DType | None = None) -> "Vector":
        """`opcodes` has those for floats, signed, unsigned and booleans. The last repeats."""
        choices = opcodes.split(",")
        opcode = choices[min("fiub".index(self.dtype.kind), len(choices) - 1)]
        return self.made(f"{opcode} {self}, {self.like(other).name}", dtype)

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"f{8 * self.dtype.itemsize}"
        return self.call(f"llvm.{name}.{suffix}", *others)

    def times_plus(self, factor: Any, term: Any) -> "Vector":
        return self.intrinsic("fmuladd", factor, term)

    def any(self) -> "Vector":
        """Whether any lane of a boolean holds."""
        bits = self.code.new(f"bitcast {self} to i{self.lanes}")
        return self.made(f"icmp ne i{self.lanes} {bits}, 0", lanes=1)

    def call(self, function: str, *others: Any) -> "Vector":
        types = ", ".join([self.type] * (1 + len(others)))
        self.code.declarations.setdefault(function, f"declare {self.type} @{function}({types})")
        arguments = ", ".join(str(self.like(x)) for x in (self, *others))
        return self.made(f"call {self.type} @{function}({arguments})")

    def converted(self, opcode: str, dtype: DType) -> "Vector":
        return self.made(f"{opcode} {self} to {type_name(dtype, self.lanes)}", dtype)

    def shuffled(self, positions: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """The lanes at `positions`. Those of `other` are numbered after ours."""
        if len(positions) == 1:
            return self.made(f"extractelement {self}, i32 {positions[0]}", lanes=1)
        kind, source = f"<{self.lanes} x {type_name(self.dtype)}>", self.name
        if self.lanes == 1:
            source = self.code.value(f"insertelement {kind} poison, {self}, i32 0")
        mask = Vector.constant(self.code, list(positions), np.dtype(np.int32), len(positions))
        second = other or f"{kind} poison"
        return self.made(f"shufflevector {kind} {source}, {second}, {mask}", lanes=len(positions))

    def resized(self, lanes: int) -> "Vector":
        """Its first lanes, or its lanes repeated."""
        positions = [i % self.lanes for i in range(lanes)]
        return self if lanes == self.lanes else self.shuffled(positions)

    def choose(self, yes: Any, no: Any) -> "Vector":
        model = yes if isinstance(yes, Vector) else no
        return model.made(f"select {self}, {model.like(yes)}, {model.like(no)}")

    __add__ = _operator("fadd,add,add,or")
    __sub__ = _operator("fsub,sub")
    __mul__ = _operator("fmul,mul,mul,and")
    __truediv__ = _operator("fdiv")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("-,ashr,lshr")
    __lt__ = _operator("fcmp olt,icmp slt,icmp ult", BOOL)
    __le__ = _operator("fcmp ole,icmp sle,icmp ule", BOOL)
    __gt__ = _operator("fcmp ogt,icmp sgt,icmp ugt", BOOL)
    __ge__ = _operator("fcmp oge,icmp sge,icmp uge", BOOL)
    __eq__ = _operator("fcmp oeq,icmp eq", BOOL)  # type: ignore[assignment]
    __ne__ = _operator("fcmp une,icmp ne", BOOL)  # type: ignore[assignment]

    def __neg__(self) -> "Vector":
        return self.made(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).choose(-self, self)

    def __invert__(self) -> "Vector":
        return self ^ -1


def _literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":  # LLVM spells a float32 as the float64 of the same value
        return "0x" + struct.pack(">d", dtype.type(value)).hex()
    return str(bool(value)).lower() if dtype.kind == "b" else str(int(value))
