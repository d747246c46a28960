"""The steps of a program as an LLVM module: a function for each kernel, and `run` to call them.

`run` takes a table of pointers and returns a `Status`. It holds no address itself, so programs
that differ only in their constants share their machine code.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from enum import IntEnum
from typing import Any

import numpy as np

from .expressions import INDEX, Buffer, Load, loads, nodes
from .factorising import Matrix
from .ir import Function, Vector
from .kernels import Callback, Kernel, Loop, Places, Require, Routine, Step, buffers_of, every_step
from .loop_nests import Nest
from .memory import FEW, plan_memory
from .threads import BRIEF, PATIENT, Sharing, share_function, sharing

_WORK_BETWEEN_POLLS = 2**22  # elementary operations: about a millisecond
_STEPS_IN_A_FUNCTION = 64  # LLVM's time grows with the square of a function's length
_FROM_PYTHON = """
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
attributes #0 = { noinline nounwind "min-legal-vector-width"="512" "no-builtins" }
; A vector that is kept on the stack must not straddle two pages, or its loop is five times slower.
attributes #1 = { noinline nounwind "min-legal-vector-width"="512" "no-builtins" alignstack=64 }
attributes #2 = { alwaysinline nounwind "min-legal-vector-width"="512" "no-builtins" }
"""


class Status(IntEnum):
    DONE = 0
    GAVE_UP = 1
    RAISED = 2


class Module:
    """`table` lists what each slot of the table must point to, after those of `given`."""

    def __init__(self, steps: Sequence[Step], given: Sequence[Buffer], uses_blas: bool) -> None:
        self._offsets, self._on_stack, self.scratch_bytes = plan_memory(steps)
        self._slots = {buffer: slot for slot, buffer in enumerate(given)}
        self.table: list[Any] = []
        self._pointers: dict[Buffer, str] = {}  # those that loops move
        self._declarations: dict[str, str] = {}
        self._kernels: dict[str, str] = {}
        self._functions: dict[Any, tuple[str, list[tuple[int, int]]]] = {}  # by pattern
        self._scratch_slot = len(given)  # the slots of `table` follow it
        self._parts: list[str] = []
        self._uses_blas = uses_blas
        self._divided: dict[Buffer, int] = {}
        run = f"define i32 @run{self._definition(steps, [])}"
        kernels = [f"define internal void @{name}{text}" for text, name in self._kernels.items()]
        self.text = "\n".join(
            [_FROM_PYTHON, *self._declarations.values(), *kernels, *self._parts, run]
        )

    def __contains__(self, buffer: object) -> bool:
        """Whether a buffer exists in memory, rather than only in one kernel's registers."""
        return buffer in self._offsets or buffer in self._slots or buffer in self._pointers

    def _definition(self, steps: Sequence[Step], moving: Sequence[Buffer]) -> str:
        """A function that runs `steps`, given the table and the pointers that outer loops move."""
        self._code = code = Function(self._declarations)
        self._scratch = self._from_table(self._scratch_slot)
        self._pointers = {buffer: f"%moving{i}" for i, buffer in enumerate(moving)}
        header = ", ".join(f"ptr {name}" for name in ("%table", *self._pointers.values()))
        while self._on_stack:  # in `run`, which comes first
            buffer = self._on_stack.pop()
            self._pointers[buffer] = code.new(f"alloca [{buffer.nbytes} x i8], align 16")
        self._write(steps)
        for status in Status:
            if status:
                code.begin(status.name)
            code.do(f"ret i32 {status.value}")
        return f"({header}) #0 {{\n{code.text()}\n}}"

    def _part(self, steps: Sequence[Step]) -> None:
        """Run `steps` in a function of their own."""
        outer = code, _, pointers = self._code, self._scratch, self._pointers
        touched = {buffer for step in every_step(steps) for buffer in buffers_of(step)}
        moving = [buffer for buffer in pointers if buffer in touched]
        definition, name = self._definition(steps, moving), f"@part{len(self._parts)}"
        self._parts.append(f"define internal i32 {name}{definition}")
        self._code, self._scratch, self._pointers = outer
        arguments = "".join(f", ptr {pointers[buffer]}" for buffer in moving)
        result = code.new(f"call i32 {name}(ptr %table{arguments})")
        for status in (Status.GAVE_UP, Status.RAISED):
            code.unless(code.new(f"icmp ne i32 {result}, {status.value}"), status.name)

    def _slot(self, slot: int) -> str:
        return self._code.new(f"getelementptr ptr, ptr %table, i64 {slot}")

    def _from_table(self, slot: int) -> str:
        return self._code.new(f"load ptr, ptr {self._slot(slot)}")

    def _new_slot(self, content: Any) -> int:
        self.table.append(content)
        return self._scratch_slot + len(self.table)

    def _pointer(self, buffer: Buffer, offset: int = 0) -> str:
        if buffer in self._slots:
            base = self._from_table(self._slots[buffer])
        else:
            base = self._pointers.get(buffer, self._scratch)
        shift = self._offsets.get(buffer, 0) + offset * buffer.dtype.itemsize
        return self._code.new(f"getelementptr i8, ptr {base}, i64 {shift}")

    def _write(self, steps: Sequence[Step], most: int = _STEPS_IN_A_FUNCTION) -> None:
        code = self._code
        if len(steps) > most:
            for start in range(0, len(steps), _STEPS_IN_A_FUNCTION):
                self._part(steps[start : start + _STEPS_IN_A_FUNCTION])
            return
        for step in steps:
            if isinstance(step, Kernel):
                self._kernel(step)
            elif isinstance(step, Loop):
                self._loop(step)
            elif isinstance(step, Require):
                code.unless(self._flag(step.condition).name, Status.GAVE_UP.name)
            elif isinstance(step, Routine):
                self._routine(step)
            else:
                with code.only_if(~self._flag(step.unless)) if step.unless else nullcontext():
                    self._callback(step)

    def _flag(self, flag: Load) -> Vector:
        byte = self._code.new(f"load i8, ptr {self._pointer(flag.buffer, flag.offset)}")
        return Vector(self._code, byte, np.dtype(np.uint8), 1) != 0

    def _routine(self, step: Routine) -> None:
        with self._code.loop(step.stacks[0].shape[0]) as turn:
            index, matrices = Vector(self._code, turn, INDEX, 1), []
            for stack in step.stacks:
                between, down, across = map(index.like, stack.expr.strides)
                first = Matrix(self._pointer(*stack.expr[:2]), between, across)
                matrices.append(first.at(index, 0)._replace(down=down))
            step.function(*matrices, *step.numbers)

    def _kernel(self, kernel: Kernel) -> None:
        if not any(target.buffer in self for target, _ in kernel.stores):
            return
        shared = sharing(kernel, self._divided, self._uses_blas)
        kernel = shared.part if shared else kernel
        pattern, places = kernel.pattern(self)
        pattern = pattern, _is_inlined(kernel)
        if pattern not in self._functions:  # a program's layers and steps are much alike
            self._functions[pattern] = self._function(kernel, places)
        name, order = self._functions[pattern]
        pointers = [self._pointer(places[i][0], places[i][1] + shift) for i, shift in order]
        if shared:
            self._share(shared, name, pointers, [places[i][0] for i, _ in order])
        else:
            self._code.do(_call(name, pointers))

    def _share(
        self, shared: Sharing, kernel: str, pointers: Sequence[str], buffers: Sequence[Buffer]
    ) -> None:
        """The first part's pointers go in the table, and a task moves them on to its own part."""
        code, task, moved = self._code, Function(self._declarations), []
        function = self._from_table(self._new_slot(share_function()))
        slots = [self._slot(self._new_slot(None)) for _ in pointers]
        start = Vector(task, "%part", INDEX, 1) * shared.length
        start = (start < shared.last_start).choose(start, shared.last_start)
        for i, buffer in enumerate(buffers):
            code.do(f"store ptr {pointers[i]}, ptr {slots[i]}")
            slot = task.new(f"getelementptr ptr, ptr %slots, i64 {i}")
            first = task.new(f"load ptr, ptr {slot}")
            shift = start * (shared.strides[buffer] * buffer.dtype.itemsize)
            moved.append(task.new(f"getelementptr i8, ptr {first}, {shift}"))
        task.do(_call(kernel, moved))
        text = f"(ptr %slots, i64 %part) #0 {{\n{task.text()}\n  ret void\n}}"
        name = self._kernels.setdefault(text, f"task{len(self._kernels)}")
        numbers = f"i64 {shared.parts}, i64 {BRIEF if self._uses_blas else PATIENT}"
        code.do(f"call void {function}(ptr @{name}, ptr {slots[0]}, {numbers})")

    def _function(self, kernel: Kernel, places: Places) -> tuple[str, list[tuple[int, int]]]:
        """A kernel's name. Then for each parameter, one of `places` and a distance from it."""
        body = Function(self._declarations)
        parameters = Nest(kernel, body, self).parameters
        header = ", ".join(f"ptr noalias {name}" for name, _ in parameters.values())
        text = f"({header}) #{2 if _is_inlined(kernel) else 1} {{\n{body.text()}\n  ret void\n}}"
        where = {buffer: (i, offset) for i, (buffer, offset) in enumerate(places)}
        order = [(where[b][0], offset - where[b][1]) for b, (_, offset) in parameters.items()]
        return self._kernels.setdefault(text, f"kernel{len(self._kernels)}"), order

    def _callback(self, step: Callback) -> None:
        """Its arrays' addresses go in the slots after its own. On success it returns itself."""
        code, slot = self._code, self._new_slot(step)
        for x in (*step.inputs, *step.outputs):
            address = self._slot(self._new_slot(None))
            for load in loads(x.expr):
                code.do(f"store ptr {self._pointer(load.buffer, load.offset)}, ptr {address}")
        function = self._from_table(slot)
        result = code.new(f"call ptr @PyObject_CallNoArgs(ptr {function})")
        code.unless(code.new(f"icmp ne ptr {result}, null"), Status.RAISED.name)
        code.do(f"call void @Py_DecRef(ptr {result})")
        code.unless(code.new(f"icmp eq ptr {result}, {function}"), Status.GAVE_UP.name)

    def _loop(self, loop: Loop) -> None:
        code = self._code
        state = [("ptr", self._pointer(buffer)) for carry in loop.carries for buffer in carry[2:]]
        with code.loop(loop.length, state) as turn:
            for i, (now, then, _, _) in enumerate(loop.carries):
                self._pointers |= {now: state[2 * i][1], then: state[2 * i + 1][1]}
                state[2 * i : 2 * i + 2] = state[2 * i + 1], state[2 * i]
            for row, whole, offset, stride in loop.rows:
                shift = code.new(f"mul i64 {turn}, {stride * row.dtype.itemsize}")
                start = self._pointer(whole, offset)
                self._pointers[row] = code.new(f"getelementptr i8, ptr {start}, i64 {shift}")
            self._write(loop.steps, 4 * _STEPS_IN_A_FUNCTION)
            self._poll(turn, _WORK_BETWEEN_POLLS // _work(loop.steps))

    def _poll(self, turn: str, period: int) -> None:
        """Now and then, let other threads run and Ctrl-C through."""
        code, skip, mask = self._code, self._code.fresh("polled"), (1 << period.bit_length()) - 1
        code.unless(code.new(f"icmp eq i64 {code.new(f'and i64 {turn}, {mask}')}, {mask}"), skip)
        code.do(f"call void @PyEval_RestoreThread(ptr {code.new('call ptr @PyEval_SaveThread()')})")
        signalled = code.new("call i32 @PyErr_CheckSignals()")
        code.unless(code.new(f"icmp eq i32 {signalled}, 0"), Status.RAISED.name)
        code.do(f"br label %{skip}")
        code.begin(skip)


def _is_inlined(kernel: Kernel) -> bool:
    """In a loop, a few elements take less time than a call, and can stay in registers."""
    return math.prod(kernel.shape) <= FEW and any(x.buffer.depth for x in kernel.all_loads())


def _call(kernel: str, pointers: Sequence[str]) -> str:
    return f"call void @{kernel}({', '.join(f'ptr {pointer}' for pointer in pointers)})"


def _work(steps: Sequence[Step]) -> int:
    total = 64
    for step in steps:
        if isinstance(step, Kernel):
            total += 64 + math.prod(step.shape) * sum(nodes(expr) for _, expr in step.stores)
        elif isinstance(step, Routine):
            total += step.stacks[0].size * step.numbers[0]
        elif isinstance(step, Loop):
            total += step.length * _work(step.steps)
    return total
