"""A program in basic primitives only, with nothing computed twice and nothing in vain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...arraylike.indexing import getitem, setitem
from ..tracing.nan_checks import check
from ..tracing.program import Op, Program, Var
from .algebra import Writer
from .loops import Scan, write_loop


def simplified(program: Program) -> Program:
    writer = Writer()
    outputs = _inline(writer, [], program, program.inputs)
    return Program(program.inputs, writer.ops, outputs).pruned(_narrowed)


def _narrowed(op: Op, needed: set[Var]) -> Op:
    if "body" in op.settings:
        return _narrowed_loop(op, needed)
    is_unused = op.primitive in (getitem, setitem) and op.outputs[0] not in needed
    return _only_the_check(op) if is_unused else op


def _only_the_check(op: Op) -> Op:
    """Of indexing whose result is unused, only the check of its index arrays has to stay."""
    arrays = op.inputs[1 + (op.primitive is setitem) :]
    whole = np.broadcast_to(False, op.inputs[0].shape)
    part = getitem.forward(whole, *[np.zeros(var.shape, int) for var in arrays], **op.settings)
    return Op(getitem, (Var(whole, constant=True), *arrays), op.settings, (Var(part),))


def _narrowed_loop(op: Op, needed: set[Var]) -> Op:
    """Without the carries, operands and results that make no difference."""
    whole = Scan.of(op, op.settings["body"])
    stacks = [(var, stack) for var, stack in whole.stacks if stack in needed]
    read = {carry for carry, final in whole.finals.items() if final in needed}
    while True:
        nexts = {carry: var for carry, var in whole.nexts.items() if carry in read}
        body = replace(whole, nexts=nexts, stacks=stacks).body.pruned(_narrowed)
        read.update(body.outputs, *[inner.inputs for inner in body.ops])
        if len(read.intersection(whole.nexts)) == len(nexts):
            break
    starts, finals, columns, fixed = (
        {var: outer for var, outer in group.items() if var in read}
        for group in (whole.starts, whole.finals, whole.columns, whole.fixed)
    )
    return Scan(
        replace(op), [*body.ops], starts, nexts, finals, columns, fixed, stacks
    ).put_together()


def _inline(
    writer: Writer, loops: list[Scan], program: Program, inputs: Sequence[Var]
) -> list[Var]:
    renamed = dict(zip(program.inputs, inputs, strict=True))
    for op in program.ops:
        operands = tuple([renamed.get(var) or writer.constant(var) for var in op.inputs])
        if op.primitive is check:  # the rest is for the message, which NumPy's run will give
            operands = operands[: op.settings["gradients"] + op.settings["given"]]
        if op.expansion:
            results: Sequence[Var] = _inline(writer, loops, op.expansion, operands)
        elif "body" in op.settings:
            loops.append(Scan.of(replace(op, inputs=operands), simplified(op.settings["body"])))
            results = write_loop(writer, loops[-1], loops[:-1])
        else:
            results = writer.results(Op(op.primitive, operands, op.settings, op.outputs))
        renamed.update(zip(op.outputs, results, strict=True))
    return [renamed.get(var, var) for var in program.outputs]
