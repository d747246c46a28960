"""What a traced loop computes, and its derivative: another `scan`, which runs backward."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from ...arraylike.indexing import getitem, setitem
from ...core.rules import add, identity
from ...core.table import NO_SETTINGS, Value
from ...tensors import value_of
from ...trees import tree_map
from ..tracing.bundles import Bundle, item_of, needs_gradient
from ..tracing.program import Op, Program, Var
from ..tracing.python_numbers import weaken
from ..tracing.replay import pull_back, reach_back, reach_of, replay
from .reading import LoopReading, Read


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
    scan: Callable[..., Any], g: Bundle, out: Value, *operands: Value, **settings: Any
) -> list[Value]:
    return _WayBack(scan, reach_of(g, g.reads), out, operands, **settings).shares(g, g.reads)


def reach(
    scan: Callable[..., Any],
    reads: Bundle,
    out: Value,
    *operands: Value,
    asked: Sequence[int],
    **settings: Any,
) -> list[Value]:
    """Where the operands are read. It takes a loop only if one that is `asked` is read in part."""
    way = _WayBack(scan, reads, out, operands, **settings)
    found: list[Value] = [None] * len(operands)
    unknown = []
    for i in settings["wanted"]:
        x, read = operands[i], way.reading.of_operand(i, i in way.summed)
        if read is Read.SOME and i in asked:
            rows = way.reading.rows_read(i, way.length) if i in way.scanned else None
            if rows is None:
                unknown.append(i)
            else:
                found[i] = np.broadcast_to(rows.astype(x.dtype), x.shape[::-1]).T
        elif read is not Read.NONE:
            found[i] = np.ones(x.shape, x.dtype)
    looped = way.shares(reads, [None] * len(reads), of_reach=True) if unknown else []
    return [looped[i] if i in unknown else x for i, x in enumerate(found)]


def sources(
    results: frozenset[int], body: Program, carries: int, length: int, **_: Any
) -> set[int]:
    """The operands that a gradient gets to from these results."""
    carry, found = frozenset(range(carries)), set[int]()
    for _turn in range(length):
        found |= (inputs := body.sources(results)) - carry
        results, later = (results - carry) | (inputs & carry), results
        if results == later:
            break
    return found | (results & carry)


class _WayBack:
    """From a loop's results, which have this `reach`, to its operands."""

    def __init__(
        self,
        scan: Callable[..., Any],
        reach: Sequence[Value],
        out: Value,
        operands: Sequence[Value],
        body: Program,
        carries: int,
        columns: int,
        length: int,
        flows: Sequence[bool],
        kept: int,
        wanted: Sequence[int],
    ) -> None:
        self.scan, self.reach, self.body, self.carries = scan, reach, body, carries
        self.length = length
        carry, self.xs, self.fixed = split(operands, carries, columns)
        self.kept = []
        for i in range(len(flows) - kept, len(flows)):
            used = [operands[j] for j in sources(frozenset([i]), body, carries, length)]
            self.kept.append(item_of(out, i, flows[i] and any(map(needs_gradient, used))))
        self.carried = [i for i in range(carries) if flows[i] or i in wanted]
        self.scanned = [i for i in wanted if carries <= i < carries + columns]
        self.summed = [i for i in wanted if i >= carries + columns]
        self.positions = self.carried + self.scanned + self.summed
        first = [*carry, *[value_of(x)[0] for x in self.xs], *self.fixed]
        results = list(map(Read.of, reach))
        self.reading = LoopReading(body, first, self.positions, results, carries, length)

    def shares(
        self, g: Sequence[Value], reads: Sequence[Value], of_reach: bool = False
    ) -> list[Value]:
        """Each operand's gradient. With `of_reach`, `g` is a reach, and so are the answers."""
        n, reading = self.carries, self.reading
        state = (
            {i: self._or_zeros(g[i], i) for i in self.carried},
            {i: self._or_zeros(self.reach[i], i) for i in reading.in_part if not of_reach},
            {i: self._or_zeros(None, i) for i in self.summed},
        )
        rows = self.kept, self.xs, list(g[n:]), list(reads[n:])
        end, parts = self.length, []
        for used in reading.used_apart:
            end -= 1
            state, row = self._step(used, of_reach, state, tree_map(itemgetter(end), rows))
            parts.append({i: np.stack([x]) for i, x in row.items()})
        rows = tree_map(itemgetter(slice(end)), rows) if parts else rows
        step = functools.partial(self._step, reading.used, of_reach)
        (g_carry, _, totals), g_xs = self.scan(step, state, rows, end, reverse=True)
        if parts:
            g_xs = {i: np.concatenate([x, *[p[i] for p in parts[::-1]]]) for i, x in g_xs.items()}
        return [(g_carry | totals | g_xs).get(i) for i in range(len(self.body.inputs))]

    def _step(self, used: set[int], of_reach: bool, state: Any, row: Any) -> tuple[Any, Any]:
        (g_carry, masks, totals), (values, x, g_ys, y_reads) = state, row
        step, carry, parts = _restored(self.body, self.carries, values)
        carry = [weaken(c) if v.weak else c for c, v in zip(carry, self.body.inputs, strict=False)]
        inputs = [*carry, *x, *self.fixed, *parts]
        seeds = [g_carry.get(i) if i in used else None for i in range(self.carries)] + g_ys
        reads = [masks.get(i) for i in range(self.carries)] + y_reads
        if of_reach:
            found = reach_back(step, inputs, self.positions, seeds)
        else:
            found = pull_back(step, inputs, self.positions, seeds, reads)
        if masks:
            earlier = reach_back(step, inputs, list(masks), reach_of(seeds, reads))
            masks = {i: self._or_zeros(mask, i) for i, mask in zip(masks, earlier, strict=True)}
        shares = {i: self._or_zeros(x, i) for i, x in zip(self.positions, found, strict=True)}
        totals = {i: totals[i] + shares[i] for i in self.summed}
        state = {i: shares[i] for i in self.carried}, masks, totals
        return state, {i: shares[i] for i in self.scanned}

    def _or_zeros(self, x: Value, i: int) -> Value:
        return np.zeros(self.body.inputs[i].shape, self.body.inputs[i].dtype) if x is None else x


def history(body: Program, carries: int) -> list[tuple[int, Var]]:
    """What a loop keeps of each step for its derivative, each with the number of its carry.

    Usually that is the carry itself. But of a buffer that a step only indexes and assigns into, the
    parts that it read are enough: the rules of indexing never look at values.
    """
    kept = []
    for i, var in enumerate(body.inputs[:carries]):
        parts = _parts_read(body, var)
        kept += [(i, part) for part in ([var] if parts is None else parts)]
    return kept


def _restored(
    body: Program, carries: int, values: Sequence[Value]
) -> tuple[Program, list[Value], list[Value]]:
    """One step again: a body, its carry, and further inputs for it.

    The `values` that were kept are those of the body's last outputs. A buffer is all zeros here,
    and each part that was kept is added to what is read from it.
    """
    known = dict(zip(body.outputs[len(body.outputs) - len(values) :], values, strict=True))
    carry = [
        known.pop(var) if var in known else np.full(var.shape, -0.0).astype(var.dtype)[()]
        for var in body.inputs[:carries]
    ]
    parts = {var: Var(var) for var in known}
    ops = []
    for op in body.ops:
        if op.primitive is getitem and (part := parts.get(op.outputs[0])):
            zero, flows = Var(part), op.flows[:1] * 2
            ops.append(replace(op, outputs=(zero,)))
            op = Op(add, (zero, part), NO_SETTINGS, op.outputs, flows)
        ops.append(op)
    return Program([*body.inputs, *parts.values()], ops, body.outputs), carry, [*known.values()]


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
