"""A formula compiled for one block of rows, and run on arrays with any number of rows.

The last block is moved back to end where the arrays do, so every row goes through the same code.
Threads claim runs of blocks, and no number depends on which of them got which.
"""

import array
import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.table import Value
from ...modes import Switch
from ...ops.checks import within
from ..tracing.observer import Tracer
from ..tracing.program import Program
from .host import HOST, MachineCode, MissingSymbolError
from .kernels import Kernel, Require
from .memory import ALIGNMENT
from .runtime import assembled, has_native_dtypes
from .simplify import simplified
from .threads import BRIEF, cost, share_function

_WORK_IN_A_PART = 2**18  # in the units of `_work`. For less, waking a thread eats the gain
_RUNS_IN_A_PART = 4  # so that a thread that starts late is not waited for
_GAP = 8192  # bytes between the threads' scratch, or each would prefetch what the other writes
_KEPT_BYTES = 2**20  # of scratch, from one call to the next
_DATA = object.__basicsize__  # where an ndarray keeps the address of its elements
# The words of a job. Then come a count of claims for each thread, the arrays, and the scratch.
_JOB = "failed", "plan", "parts", "each", "blocks", "last"
# The words of a plan. Then come two strides for each array, for a row and for a block, and a table.
_PLAN = "run", "rows", "arrays", "table.bytes", "scratch.slot", "scratch.bytes"


def _words(names: Sequence[str], of: str) -> str:
    return "\n  ".join(
        f"%{name}.at = getelementptr i64, ptr %{of}, i64 {i}\n  "
        f"%{name} = load {'ptr' if name in ('plan', 'run') else 'i64'}, ptr %{name}.at"
        for i, name in enumerate(names)
    )


def _data(name: str, number: str) -> str:
    return f"""%{name}.in.job = getelementptr ptr, ptr %objects, i64 {number}
  %{name}.object = load ptr, ptr %{name}.in.job
  %{name}.at = getelementptr i8, ptr %{name}.object, i64 {_DATA}
  %{name} = load ptr, ptr %{name}.at"""


@functools.cache
def _driver() -> Callable[[int], int]:
    """A function of a job's address. It runs without Python's lock, and says whether it failed."""
    source = f"""
declare ptr @memcpy(ptr, ptr, i64)

define internal void @task(ptr %job, i64 %part) nounwind {{
start:
  {_words(_JOB, "job")}
  {_words(_PLAN, "plan")}
  %claims = getelementptr i64, ptr %job, i64 {len(_JOB)}
  %objects = getelementptr ptr, ptr %claims, i64 %parts
  %strides = getelementptr i64, ptr %plan, i64 {len(_PLAN)}
  %template = getelementptr [2 x i64], ptr %strides, i64 %arrays
  {_data("memory", "%arrays")}
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, {ALIGNMENT - 1}
  %others = mul i64 %part, %scratch.bytes
  %offset = add i64 %gap, %others
  %table = getelementptr i8, ptr %memory, i64 %offset
  call ptr @memcpy(ptr %table, ptr %template, i64 %table.bytes)
  %scratch = getelementptr i8, ptr %table, i64 %table.bytes
  %scratch.in.table = getelementptr ptr, ptr %table, i64 %scratch.slot
  store ptr %scratch, ptr %scratch.in.table
  %runs = mul i64 %parts, %each
  %turns.end = add i64 %part, %parts
  br label %claim
claim:  ; from its own part first, whose data it may still have in its cache
  %turn = phi i64 [%part, %start], [%turn.next, %help], [%turn, %onward]
  %owner = urem i64 %turn, %parts
  %claimed.at = getelementptr i64, ptr %claims, i64 %owner
  %claimed = atomicrmw add ptr %claimed.at, i64 1 monotonic
  %has.failed = load atomic i64, ptr %failed.at monotonic, align 8
  %is.on = icmp eq i64 %has.failed, 0
  %is.left = icmp ult i64 %claimed, %each
  %is.wanted = and i1 %is.on, %is.left
  br i1 %is.wanted, label %bounds, label %help
help:
  %turn.next = add i64 %turn, 1
  %is.over = icmp eq i64 %turn.next, %turns.end
  br i1 %is.over, label %done, label %claim
bounds:  ; if two blocks overlap there are more blocks than runs, so the last run has both
  %before = mul i64 %owner, %each
  %k = add i64 %before, %claimed
  %k.next = add i64 %k, 1
  %first.scaled = mul i64 %k, %blocks
  %first = udiv i64 %first.scaled, %runs
  %end.scaled = mul i64 %k.next, %blocks
  %end = udiv i64 %end.scaled, %runs
  br label %block
block:
  %b = phi i64 [%first, %bounds], [%b.next, %onward]
  %intended = mul i64 %b, %rows
  %fits = icmp ult i64 %intended, %last
  %row = select i1 %fits, i64 %intended, i64 %last
  br label %point
point:
  %i = phi i64 [0, %block], [%i.next, %point]
  {_data("base", "%i")}
  %own = getelementptr [2 x i64], ptr %strides, i64 %i
  {_words(["per.row", "per.block"], "own")}
  %by.rows = mul i64 %row, %per.row
  %by.blocks = mul i64 %b, %per.block
  %shift = add i64 %by.rows, %by.blocks
  %moved = getelementptr i8, ptr %base, i64 %shift
  %in.table = getelementptr ptr, ptr %table, i64 %i
  store ptr %moved, ptr %in.table
  %i.next = add i64 %i, 1
  %pointed = icmp eq i64 %i.next, %arrays
  br i1 %pointed, label %call, label %point
call:
  %status = call i32 %run(ptr %table)
  %is.fine = icmp eq i32 %status, 0
  br i1 %is.fine, label %onward, label %fail
onward:
  %b.next = add i64 %b, 1
  %is.through = icmp eq i64 %b.next, %end
  br i1 %is.through, label %claim, label %block
fail:
  store atomic i64 1, ptr %failed.at monotonic, align 8
  br label %done
done:
  ret void
}}

define i64 @drive(ptr %job) nounwind {{
start:
  {_words(_JOB, "job")}
  %is.alone = icmp eq i64 %parts, 1
  br i1 %is.alone, label %alone, label %shared
alone:
  call void @task(ptr %job, i64 0)
  br label %done
shared:
  call void inttoptr (i64 {share_function()} to ptr)(ptr @task, ptr %job, i64 %parts, i64 {BRIEF})
  br label %done
done:
  %outcome = load i64, ptr %failed.at
  ret i64 %outcome
}}
"""
    code = MachineCode(source, "drive")
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(code.address)
    function.code = code  # which must live as long
    return function


class Blocks:
    """A program for one block. Its inputs with the most axes are cut, and the rest shared by all.

    The last `totals` results come back as a stack, with what each block gave.
    """

    def __init__(self, program: Program, totals: int) -> None:
        plan, module = assembled(program)
        steps = plan.levels[0]
        if not all(isinstance(step, Kernel | Require) for step in steps):
            raise NotImplementedError("a worker cannot call back to Python")
        self._code, self._constants = MachineCode(module.text, "run"), plan.constants
        self._work = sum(_work(step) for step in steps if isinstance(step, Kernel))
        self._spare: dict[int, Value] = {}  # scratch, by the number of parts
        longest = max(program.inputs, key=lambda var: len(var.shape))
        self.rows, kept = longest.shape[0], len(program.outputs) - totals
        self._results = [(var.shape[1:], var.dtype) for var in program.outputs[:kept]]
        self._totals = [(var.shape, var.dtype) for var in program.outputs[kept:]]

        def size(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
            return math.prod(shape) * dtype.itemsize

        strides = [
            (size(var.shape[1:], var.dtype) * (len(var.shape) == len(longest.shape)), 0)
            for var in program.inputs
        ]
        strides += [(size(*x), 0) for x in self._results] + [(0, size(*x)) for x in self._totals]
        table = [0] * len(strides) + [x.ctypes.data for x in plan.constants.values()]
        scratch_slot, table = len(table), [*table, 0, *[x or 0 for x in module.table]]
        table += [0] * (-len(table) % (ALIGNMENT // 8))  # a thread's copy comes before its scratch
        self._scratch_bytes = 8 * len(table) + module.scratch_bytes + _GAP
        words = [self._code.address, self.rows, len(strides), 8 * len(table), scratch_slot]
        words += [self._scratch_bytes, *[n for pair in strides for n in pair]]
        self._plan = array.array("Q", words + table)
        self._plan_address = self._plan.buffer_info()[0]

    def results(self, n: int) -> list[Value]:
        """Empty arrays for the results of `n` rows."""
        stacks = [np.empty((-(-n // self.rows), *shape), dtype) for shape, dtype in self._totals]
        return [np.empty((n, *shape), dtype) for shape, dtype in self._results] + stacks

    def run(self, n: int, arrays: Sequence[Value]) -> bool:
        """From the operands to the results, all contiguous. False if the program gave up."""
        whole = n // self.rows
        parts = min(HOST.threads, whole, whole * self._work // _WORK_IN_A_PART) or 1
        if (scratch := self._spare.pop(parts, None)) is None:  # no other caller may have it
            scratch = np.zeros(parts * self._scratch_bytes, np.uint8)
        each, blocks = min(_RUNS_IN_A_PART, whole // parts), -(-n // self.rows)
        words = 0, self._plan_address, parts, each, blocks, n - self.rows
        job = array.array("Q", [*words, *[0] * parts, *map(id, arrays), id(scratch)])
        has_failed = _driver()(job.buffer_info()[0])
        if len(scratch) <= _KEPT_BYTES:
            self._spare[parts] = scratch
        return not has_failed


def _work(kernel: Kernel) -> int:
    size = sum(cost(expr) for _, expr in kernel.stores)
    return int(math.prod(kernel.shape) * (1 / 4 if kernel.reduction == "dot" else size))


@np.errstate(all="ignore")
def compile_blocks(
    formula: Callable[..., Any], examples: Sequence[Value], totals: int, finite: int
) -> Blocks | None:
    """None if NumPy would have to help. It gives up unless its first `finite` results are that."""
    tracer = Tracer()
    with Switch(observer=tracer):
        inputs = [tracer.tape.new_input(x) for x in examples]
        variables, results = [x.variable for x in inputs], formula(*inputs)
        results = results if isinstance(results, tuple | list) else [results]
        for x in results[:finite]:
            within((~np.isfinite(x)).any(), low=0, high=0, whole=False, message="")
        outputs = list(map(tracer.tape.var_of, results))
    program = simplified(Program(variables, tracer.tape.ops, outputs))
    cut = [var for var in variables if len(var.shape) == max(map(np.ndim, examples))]
    if not program.reached_from(cut).difference(variables).issuperset(program.outputs):
        return None  # there is nothing to compute, or it is the same for every row
    try:
        return Blocks(program, totals) if has_native_dtypes(program) else None
    except (MissingSymbolError, NotImplementedError):
        return None
