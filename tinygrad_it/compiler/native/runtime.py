"""The stages put together: a program goes in, and a Python function comes out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..program import Program, Var
from .callbacks import Caller
from .entry import built_in_function
from .expressions import Array, Buffer, laid_out
from .lowering import lower
from .machine import compiled
from .memory import ALIGNMENT
from .module import Module
from .overwriting import Overwrites
from .schedule import Schedule
from .simplify import simplified


def compile_program(program: Program) -> Callable[..., Any] | None:
    """A function from the inputs to the outputs, which gives None where NumPy has to take over.

    There is none if the program uses a dtype that the processor lacks, such as float16.
    """
    program = simplified(program)
    if not _has_native_dtypes(program):
        return None
    plan = Schedule()
    inputs, outputs = list(map(_given, program.inputs)), list(map(_given, program.outputs))
    lower(plan, program, inputs, outputs, Overwrites(program))
    given = [x.expr.buffer for x in inputs + outputs]
    module = Module(plan.levels[0], [*given, *plan.constants])

    scratch = np.empty(module.scratch_bytes + ALIGNMENT, np.uint8)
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
    return laid_out(Buffer(var.dtype, 0, 0, address=""), var.shape)


def _has_native_dtypes(program: Program) -> bool:
    variables = [*program.inputs, *program.outputs]
    variables += [var for op in program.ops for var in op.inputs + op.outputs]
    return all(
        var.dtype.isnative
        and var.dtype.char in "?bBhHiIlLqQfd"
        and not (type(var.constant) is int and abs(var.constant) >= 2**63)
        for var in variables
    ) and all(
        _has_native_dtypes(op.settings["body"]) for op in program.ops if "body" in op.settings
    )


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
