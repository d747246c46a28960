"""What a traced loop computes, and its derivative: another `scan`, which runs backward."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.table import Value
from .bundles import Bundle, item_of
from .history import History
from .program import Program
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
