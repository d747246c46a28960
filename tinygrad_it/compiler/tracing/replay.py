"""Running a program one primitive at a time, on arrays, Tensors or traced values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.table import StandIn, Value
from ...tensors import value_of
from ...transforms.custom import UserPrimitive
from ...transforms.linearize import Linearization
from .bundles import Bundled
from .errors import EagerOnly, shape_depends_on_values
from .program import Op, Program, Var

Step = Callable[[Op, Sequence[Value]], Sequence[Value]]


def run_op(op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    """The results of one operation."""
    if isinstance(op.primitive, Bundled):
        results: Sequence[Value] = op.primitive.results(operands, **op.settings)
    else:
        results = [op.primitive(*operands, **op.settings)]
        if op.outputs[0].weak and _has_outgrown(results[0], op.outputs[0]):
            raise OverflowError(f"a program's {op.outputs[0]} cannot hold {results[0]}.")
        if not isinstance(op.primitive, UserPrimitive):
            return results
    for result, var in zip(results, op.outputs, strict=True):
        if np.shape(result) != var.shape:
            raise EagerOnly(shape_depends_on_values(f"{op.primitive.name}'s result"))
        if _is_spoilt_by(var.dtype, result):
            raise EagerOnly(
                f"the result of {op.primitive.name} was {var.dtype} at first, and does not fit "
                "that now. Give it one dtype, as by writing 0.0 for 0."
            )
    return results


def _is_spoilt_by(dtype: np.dtype[Any], x: Value) -> bool:
    if isinstance(x, StandIn) or (x := np.asarray(x)).dtype == dtype:
        return False
    with np.errstate(all="ignore"):
        return not np.array_equal(x.astype(dtype), x, equal_nan=True)


def _has_outgrown(x: Value, var: Var) -> bool:
    """Python's arithmetic changes type by value: `2**-1`, `(-1.0)**0.5`, or an int past 64 bits."""
    if type(x) is int:
        return not -(2**63) <= x < 2**63
    return type(x) is complex or (type(x) is float and var.dtype.kind != "f")


def replay(program: Program, inputs: Sequence[Value], step: Step = run_op) -> list[Value]:
    """The program's outputs. With Tensors as inputs, it records what the traced call recorded."""
    values = dict(zip(program.inputs, inputs, strict=True))
    for op, finished in zip(program.ops, program.last_uses, strict=True):
        operands = [values.get(var, var.constant) for var in op.inputs]
        if not op.flows:
            operands = list(map(value_of, operands))
        elif not all(op.flows):
            operands = only_flowing(operands, op.flows)
        values.update(zip(op.outputs, step(op, operands), strict=True))
        for var in finished:
            del values[var]
    return [values.get(var, var.constant) for var in program.outputs]


def linearized(
    program: Program, inputs: Sequence[Value], wanted: Sequence[int], results: Sequence[int]
) -> Linearization:
    """Some of the program's `results`, as a function of its `wanted` inputs."""

    def of_wanted(chosen: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(wanted, chosen, strict=True))
        outputs = replay(program, [replaced.get(i, x) for i, x in enumerate(inputs)])
        return [outputs[i] for i in results]

    return Linearization(of_wanted, [inputs[i] for i in wanted])


def pull_back(
    program: Program,
    inputs: Sequence[Value],
    wanted: Sequence[int],
    gradients: Sequence[Value],
    reads: Sequence[Value],
) -> list[Value]:
    """From `gradients` for the outputs, None where there is none, to the `wanted` inputs'.

    `reads` has the reach of each output, or None if all of it counts.
    """
    seeded = [i for i, g in enumerate(gradients) if g is not None]
    is_partial = any(reads[i] is not None for i in seeded)
    reach = reach_of(gradients, reads) if is_partial else ()
    call = linearized(program, inputs, wanted, seeded)
    return call.pull([gradients[i] for i in seeded], reads=reach and [reach[i] for i in seeded])


def reach_back(
    program: Program, inputs: Sequence[Value], wanted: Sequence[int], reach: Sequence[Value]
) -> list[Value]:
    """From the `reach` of the outputs to that of the `wanted` inputs. None stands for unused."""
    used = [i for i, x in enumerate(reach) if x is not None]
    call = linearized(program, list(map(value_of, inputs)), wanted, used)
    return call.reach([reach[i] for i in used])[0]


def reach_of(gradients: Sequence[Value], reads: Sequence[Value]) -> list[Value]:
    """The arguments of `pull_back` as that of `reach_back`."""
    return [
        None if g is None else np.ones(g.shape, g.dtype) if read is None else read
        for g, read in zip(gradients, reads, strict=True)
    ]


def only_flowing(values: Sequence[Value], flows: Sequence[bool]) -> list[Value]:
    """`values`, with the gradient cut where it does not flow."""
    return [x if flow else value_of(x) for x, flow in zip(values, flows, strict=True)]
