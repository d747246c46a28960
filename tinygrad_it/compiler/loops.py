"""What a traced loop computes, and its derivative: another `scan`, which runs backward."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arraylike.indexing import getitem, setitem
from ..core.rules import add, identity
from ..core.table import NO_SETTINGS, Value
from .bundles import Bundle, item_of
from .program import Op, Program, Var
from .replay import pull_back, replay
from .traced import weaken


def split(operands: Sequence[Any], carries: int, columns: int) -> tuple[list[Any], ...]:
    """A loop's operands as its carry, what it scans, and what stays fixed."""
    end = carries + columns
    return list(operands[:carries]), list(operands[carries:end]), list(operands[end:])


def forward(
    *operands: Value, body: Program, carries: int, columns: int, length: int, **_: Any
) -> Bundle:
    carry, xs, fixed = split(operands, carries, columns)
    ys = [np.empty((length, *var.shape), var.dtype) for var in body.outputs[carries:]]
    for i in range(length):
        outputs = replay(body, [*carry, *[x[i] for x in xs], *fixed])
        carry = outputs[:carries]
        for stack, y in zip(ys, outputs[carries:], strict=True):
            stack[i] = y
    return Bundle(carry + ys)


def sketch(*operands: Value, length: int, carries: int, **settings: Any) -> Bundle:
    once = forward(*operands, length=1, carries=carries, **settings)
    ys = [np.broadcast_to(y, (length, *y.shape[1:])) for y in once[carries:]]
    return Bundle([*once[:carries], *ys])


def derivative(
    scan: Callable[..., Any],
    g: Bundle,
    out: Value,
    *operands: Value,
    body: Program,
    carries: int,
    columns: int,
    length: int,
    flows: Sequence[bool],
    wanted: Sequence[int],
) -> list[Value]:
    _, xs, fixed = split(operands, carries, columns)
    history = History(body, carries)
    kept = [item_of(out, i, flows[i]) for i in range(len(flows) - len(history.kept), len(flows))]
    carried = [i for i in range(carries) if flows[i] or i in wanted]
    scanned = [i for i in wanted if carries <= i < carries + columns]
    summed = [i for i in wanted if i >= carries + columns]

    def step_back(state: Any, row: Any) -> tuple[Any, Any]:
        (g_carry, totals), (values, x, g_ys) = state, row
        step, carry, parts = history.restored(values)
        carry = [weaken(c) if v.weak else c for c, v in zip(carry, body.inputs, strict=False)]
        seeds = [g_carry[i] if flows[i] else None for i in range(carries)] + g_ys
        positions = carried + scanned + summed
        found = pull_back(step, [*carry, *x, *fixed, *parts], positions, seeds)
        shares = dict(zip(positions, found, strict=True))
        state = {i: shares[i] for i in carried}, {i: totals[i] + shares[i] for i in summed}
        return state, {i: shares[i] for i in scanned}

    def zeros(i: int) -> Value:
        return np.zeros(body.inputs[i].shape, body.inputs[i].dtype)

    start = {i: zeros(i) if g[i] is None else g[i] for i in carried}, {i: zeros(i) for i in summed}
    rows = kept, xs, list(g[carries:])
    (g_carry, totals), g_xs = scan(step_back, start, rows, length, reverse=True)
    return [(g_carry | totals | g_xs).get(i) for i in range(len(operands))]


class History:
    """What a loop keeps of each step's carry, for its derivative.

    Usually that is the carry itself. But of a buffer that a step only indexes and assigns into, the
    parts that it read are enough: the rules of indexing never look at values. `kept` lists the
    values to keep, each with the number of the carry that it is from.
    """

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
        parts = {var: Var(var) for var in known}
        ops = []
        for op in self.body.ops:
            if op.primitive is getitem and (part := parts.get(op.outputs[0])):
                zero, flows = Var(part), op.flows[:1] * 2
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
