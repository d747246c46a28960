"""The stages put together: a program goes in, and a Python function comes out."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.table import TABLE
from ..tracing.program import Program, Var
from ..tracing.replay import run_op
from ..tracing.stepping import uncollected
from .elementwise import mean_sizes
from .entry import built_in_function
from .expressions import Array, Buffer, DType, Shape, laid_out
from .hoping import without_masks
from .host import MissingSymbolError, compiled
from .kernels import Callback
from .lowering import lower
from .memory import ALIGNMENT
from .module import Module
from .overwriting import Overwrites
from .schedule import Schedule
from .simplify import simplified
from .structural import needs_blas

_ANY_MEMORY = ctypes.POINTER(ctypes.c_char * 2**46)


def versions(program: Program) -> Iterator[Callable[..., Any]]:
    """Ways to run a program, the quickest first. Each is compiled only when it is asked for."""
    hopeful = without_masks(program)
    return filter(None, map(compile_program, [hopeful, program] if hopeful else [program]))


@uncollected()  # a long program is many objects, and none of them is garbage
def compile_program(program: Program) -> Callable[..., Any] | None:
    """A function from the inputs to the outputs, which gives None where NumPy has to take over.

    There is none if the program uses a dtype that the processor lacks, such as float16, or a
    function that the C library lacks.
    """
    program = simplified(program)
    try:
        return _compile(program) if has_native_dtypes(program) else None
    except MissingSymbolError:
        return None


def assembled(program: Program) -> tuple[Schedule, Module]:
    """The module's table starts with the inputs, the outputs, the constants and the scratch."""
    plan = Schedule(needs_blas(program), mean_sizes(program))
    inputs, outputs = list(map(_given, program.inputs)), list(map(_given, program.outputs))
    lower(plan, program, inputs, outputs, Overwrites(program))
    given = [x.expr.buffer for x in inputs + outputs]
    return plan, Module(plan.levels[0], [*given, *plan.constants], plan.uses_blas)


def _compile(program: Program) -> Callable[..., Any]:
    (plan, module), given = assembled(program), [*program.inputs, *program.outputs]
    scratch = np.zeros(module.scratch_bytes + ALIGNMENT, np.uint8)
    table = np.zeros(len(given) + len(plan.constants) + 1 + len(module.table), np.uint64)
    addresses = [array.ctypes.data for array in plan.constants.values()]
    addresses.append(scratch.ctypes.data + -scratch.ctypes.data % ALIGNMENT)
    table[len(given) : len(given) + len(addresses)] = addresses
    callers = []
    for slot, step in enumerate(module.table, len(given) + len(addresses)):
        if isinstance(step, int):
            table[slot] = step
        elif step is not None:
            callers.append(Caller(step, table[slot + 1 :][: len(step.inputs) + len(step.outputs)]))
            table[slot] = id(callers[-1])
    owned = scratch, plan.constants, callers
    run = built_in_function(compiled(module.text), table, program.inputs, program.outputs, owned)
    return _with_python_integers(run, program)


def _given(var: Var) -> Array:
    return laid_out(Buffer(var.dtype, 0, 0, is_scratch=False), var.shape)


def has_native_dtypes(program: Program) -> bool:
    variables = [*program.inputs, *program.outputs]
    variables += [var for op in program.ops for var in op.inputs + op.outputs]
    bodies = [op.settings["body"] for op in program.ops if "body" in op.settings]
    return all(map(_is_native, variables)) and all(map(has_native_dtypes, bodies))


def _is_native(var: Var) -> bool:
    is_huge = type(var.constant) is int and abs(var.constant) >= 2**63
    return var.dtype.isnative and var.dtype.char in "?bBhHiIlLqQfd" and not is_huge


def _with_python_integers(run: Callable[..., Any], program: Program) -> Callable[..., Any]:
    """Native code takes and gives Python's ints and bools as NumPy's."""

    def positions(variables: Sequence[Var]) -> list[int]:
        return [i for i, var in enumerate(variables) if var.weak and var.dtype.kind != "f"]

    taken, given = positions(program.inputs), positions(program.outputs)

    def converting(*arguments: Any) -> Any:
        inputs = list(arguments)
        for i in taken:
            if type(inputs[i]) not in (int, bool) or abs(inputs[i]) >= 2**63:
                return None
            inputs[i] = np.asarray(inputs[i])
        outputs = run(*inputs)
        for i in given if outputs is not None else ():
            outputs[i] = outputs[i].item()
        return outputs

    return converting if taken or given else run


class Caller:
    """Runs an operation in NumPy, on the arrays that `addresses`, a part of the table, point to."""

    def __init__(self, step: Callback, addresses: Any) -> None:
        self.op, self.addresses = step.op, addresses
        self.layouts = [_layout(x) for x in (*step.inputs, *step.outputs)]
        self.writes_directly = type(step.op.primitive.forward) is np.ufunc and not step.op.settings

    @np.errstate(all="ignore")
    def __call__(self) -> Any:
        op, n = self.op, len(self.op.inputs)
        places = zip(self.addresses.tolist(), self.layouts, strict=True)
        arrays: list[Any] = [layout and _view(address, *layout) for address, layout in places]
        operands = [
            var.constant if var.constant is not None else x if var.shape else _number(x, var)
            for var, x in zip(op.inputs, arrays, strict=False)
        ]
        try:
            if self.writes_directly:
                op.primitive.forward(*operands, out=arrays[n])
                return self
            if TABLE.get(op.primitive.name) is not op.primitive:
                # Code that is not ours might keep them, and this memory is used again.
                operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
            for output, result in zip(arrays[n:], run_op(op, operands), strict=True):
                output[...] = result
        except Exception:
            return None  # the program is replayed, and raises it again from ordinary arrays
        return self


def _number(x: Any, var: Var) -> Any:
    return x.item() if var.weak else x[()]


def _layout(x: Array) -> tuple[Shape, DType, Shape] | None:
    strides = getattr(x.expr, "strides", None)  # a number has none, and is not in memory
    return None if strides is None else (x.shape, x.dtype, strides)


@functools.lru_cache(1024)
def _view(address: int, shape: Shape, dtype: DType, strides: Shape) -> Any:
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = tuple([stride * dtype.itemsize for stride in strides])
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory: Any = ctypes.cast(address - before, _ANY_MEMORY).contents
    return np.ndarray(shape, dtype, memory, before, strides)
