"""What a loop keeps of each step's carry, for its derivative.

Usually that is the carry itself. But of a buffer that a step only indexes and assigns into, the
parts that it read are enough: the rules of indexing never look at values.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arraylike.indexing import getitem, setitem
from ..core.rules import add, identity
from ..core.table import NO_SETTINGS, Value
from .program import Op, Program, Var


class History:
    """`kept` lists the values to keep, each with the number of the carry that it is from."""

    def __init__(self, body: Program, carries: int) -> None:
        self.carry = body.inputs[:carries]
        self.body, self.kept = body, list[tuple[int, Var]]()
        for i, var in enumerate(self.carry):
            parts = _parts_read(body, var)
            self.kept += [(i, part) for part in ([var] if parts is None else parts)]

    def restored(self, values: Sequence[Value]) -> tuple[Program, list[Value], list[Value]]:
        """One step again, from its kept `values`: a body, its carry, and further inputs for it.

        A buffer is all zeros there, and each part that was kept is added to what is read from it.
        """
        known = {var: value for (_, var), value in zip(self.kept, values, strict=True)}
        carry = [
            known.pop(var) if var in known else np.full(var.shape, -0.0).astype(var.dtype)[()]
            for var in self.carry
        ]
        parts = {var: Var(np.broadcast_to(var.dtype.type(), var.shape)) for var in known}
        ops = []
        for op in self.body.ops:
            if op.primitive is getitem and (part := parts.get(op.outputs[0])):
                zero, flows = Var(np.broadcast_to(part.dtype.type(), part.shape)), op.flows[:1] * 2
                ops.append(replace(op, outputs=(zero,)))
                op = Op(add, (zero, part), NO_SETTINGS, op.outputs, flows)
            ops.append(op)
        body = Program([*self.body.inputs, *parts.values()], ops, self.body.outputs)
        return body, carry, list(known.values())


def _parts_read(body: Program, buffer: Var) -> list[Var] | None:
    """What a step reads of `buffer`, or None if it needs more than some parts read beforehand."""
    untouched, written, parts = {buffer}, set[Var](), list[Var]()
    for op in body.ops:
        if any(var in untouched or var in written for var in op.inputs[1:]):
            return None
        if not op.inputs or not (op.inputs[0] in untouched or op.inputs[0] in written):
            continue
        if op.primitive is identity and op.inputs[0] in untouched:
            untouched.update(op.outputs)
        elif op.primitive in (identity, setitem):
            written.update(op.outputs)
        elif op.primitive is getitem and op.inputs[0] in untouched:
            parts += op.outputs
        else:
            return None
    is_less = sum(math.prod(part.shape) for part in parts) < math.prod(buffer.shape)
    return parts if is_less and buffer.shape else None
