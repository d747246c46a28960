"""A program in basic primitives only, with nothing computed twice and nothing in vain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...arraylike.indexing import getitem, setitem
from ...core.table import TABLE
from ..tracing.nan_checks import check
from ..tracing.program import Op, Program, Var

_COMPARED_UP_TO = 4096  # elements; larger constants count as equal only if they are one object


def simplified(program: Program) -> Program:
    writer = _Writer()
    outputs = writer.inline(program, program.inputs)
    ops = Program(program.inputs, writer.ops, outputs).pruned(_only_the_check).ops
    used = {var for op in ops for var in op.inputs}.union(outputs)
    ops = [_simplified_loop(op, used) if "body" in op.settings else op for op in ops]
    return Program(program.inputs, ops, outputs)


def _only_the_check(op: Op) -> Op:
    """Of indexing whose result is unused, only the check of its index arrays has to stay."""
    if op.primitive not in (getitem, setitem):
        return op
    arrays = op.inputs[1 + (op.primitive is setitem) :]
    whole = np.broadcast_to(False, op.inputs[0].shape)
    part = getitem.forward(whole, *[np.zeros(var.shape, int) for var in arrays], **op.settings)
    return Op(getitem, (Var(whole, constant=True), *arrays), op.settings, (Var(part),))


def _simplified_loop(op: Op, used: set[Var]) -> Op:
    body = op.settings["body"]
    kept = [i for i, var in enumerate(op.outputs) if i < op.settings["carries"] or var in used]
    body = simplified(Program(body.inputs, body.ops, [body.outputs[i] for i in kept]))
    outputs = tuple([op.outputs[i] for i in kept])
    return replace(op, settings=op.settings | {"body": body}, outputs=outputs)


class _Writer:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._known: dict[Any, Any] = {}

    def inline(self, program: Program, inputs: Sequence[Var]) -> list[Var]:
        renamed = dict(zip(program.inputs, inputs, strict=True))
        for op in program.ops:
            operands = tuple([renamed.get(var) or self._constant(var) for var in op.inputs])
            renamed.update(zip(op.outputs, self._results(op, operands), strict=True))
        return [renamed.get(var, var) for var in program.outputs]

    def _constant(self, var: Var) -> Var:
        if np.size(var.constant) > _COMPARED_UP_TO:
            return var
        return self._known.setdefault((var.signature, np.asarray(var.constant).tobytes()), var)

    def _results(self, op: Op, operands: tuple[Var, ...]) -> Sequence[Var]:
        name = op.primitive.name
        if op.expansion:
            return self.inline(op.expansion, operands)
        if op.primitive is check:  # the rest is for the message, which NumPy's run will give
            return self._write(op, operands[: op.settings["gradients"] + op.settings["given"]])
        if TABLE.get(name) is not op.primitive:  # a user's own, or a loop: no telling what it does
            return self._write(op, operands)
        if name in ("copy", "overwritten") and operands[-1].signature == op.outputs[0].signature:
            return operands[-1:]
        if all(var.constant is not None for var in operands):
            with np.errstate(all="ignore"):
                value = op.primitive.forward(*[var.constant for var in operands], **op.settings)
            return [self._constant(Var(value, constant=True))]
        key = name, operands, repr(op.settings)
        if key not in self._known:
            self._known[key] = self._write(op, operands)
        return self._known[key]

    def _write(self, op: Op, operands: tuple[Var, ...]) -> Sequence[Var]:
        self.ops.append(Op(op.primitive, operands, op.settings, op.outputs))
        return op.outputs
