"""From a program to steps: kernels, loops, and calls back to NumPy for all the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...core.rules import reshape
from ...core.table import TABLE, Family
from ..loops.rules import split
from ..tracing.nan_checks import check
from ..tracing.program import Op, Program, Var
from ..tracing.underflows import watch
from . import layouts
from .alarms import Alarm, refuse_underflow
from .elementwise import lower_elementwise
from .expressions import Apply, Array, Buffer, Load, Number, laid_out
from .instructions import COSTLY
from .kernels import Callback, Loop
from .overwriting import Overwrites
from .scattering import add_scattered
from .schedule import MAX_NODES, Schedule
from .selecting import assign, copy_part
from .structural import RULES


def lower(
    plan: Schedule,
    program: Program,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    overwrites: Overwrites,
) -> None:
    """Add the steps that compute `program` from `inputs`, and store its results in `outputs`."""
    values = dict(zip(program.inputs, inputs, strict=True))
    homes = dict(zip(program.outputs, outputs, strict=True))
    for op in reversed(program.ops):  # what is only reshaped on its way out can be made there
        home = homes.get(op.outputs[0]) if op.primitive is reshape else None
        if home and home.size and (earlier := home.reshaped(op.inputs[0].shape)):
            homes.setdefault(op.inputs[0], earlier)
    uses = Counter(var for op in program.ops for var in op.inputs)
    alarms = {op: Alarm(plan) for op in program.ops if op.primitive is check}

    def value_of(var: Var) -> Array:
        if var not in values:
            values[var] = plan.constant(var.constant)
        return values[var]

    def results_of(op: Op) -> Sequence[Array]:
        if scatter := overwrites.scatters.get(op):
            xs = list(map(value_of, scatter.inputs))
            return [add_scattered(plan, scatter, xs, value_of(overwrites.old[op]))]
        xs = list(map(value_of, op.inputs))
        if op in overwrites.old:
            return [assign(plan, op, xs)]
        if op in overwrites.reads:
            return [copy_part(plan, op, xs)]
        return _lower_op(plan, op, xs, homes)

    absorbed = set(overwrites.scatters.values())
    for op in [op for op in overwrites.ops if op not in absorbed and op not in alarms]:
        for var, x in zip(op.outputs, results_of(op), strict=True):
            if isinstance(x.expr, Apply) and (var in homes or _is_worth_storing(x.expr, uses[var])):
                x = plan.stored(x, into=homes.get(var))
            values[var] = x
    for var, output in zip(program.outputs, outputs, strict=True):
        plan.write(output, value_of(var))
    for op, alarm in alarms.items():
        xs, n = list(map(value_of, op.inputs)), op.settings["gradients"]
        alarm.refuse_nans(xs[:n], xs[n:], op.settings.get("only"), op.settings.get("batch", ()))


def _is_worth_storing(expr: Apply, uses: int) -> bool:
    is_cheap = expr.name not in COSTLY and not any(isinstance(x, Apply) for x in expr.arguments)
    return expr.nodes > MAX_NODES // 2 or (uses > 1 and not is_cheap)


def _lower_op(
    plan: Schedule, op: Op, xs: Sequence[Array], homes: Mapping[Var, Array]
) -> Sequence[Array]:
    if "body" in op.settings:
        return _lower_loop(plan, op, xs, homes)
    if op.primitive is watch:
        return [refuse_underflow(plan, *xs)]
    name, result = op.primitive.name, None
    if TABLE.get(name) is op.primitive and not any(0 in v.shape for v in op.inputs + op.outputs):
        if op.primitive.family is Family.ELEMENTWISE:
            result = lower_elementwise(plan, op, xs)
        elif name in RULES:
            result = RULES[name](plan, op, xs, homes.get(op.outputs[0]))
    if result is not None:
        return [result]
    inputs = [
        plan.stored(x) if var.constant is None else x for var, x in zip(op.inputs, xs, strict=True)
    ]
    outputs = [homes.get(var) or plan.scratch(var.shape, var.dtype) for var in op.outputs]
    plan.add(Callback(op, inputs, outputs), [x.expr.buffer for x in outputs])
    return outputs


def _lower_loop(
    plan: Schedule, op: Op, xs: Sequence[Array], homes: Mapping[Var, Array]
) -> Sequence[Array]:
    n, length = op.settings["carries"], op.settings["length"]
    xs = [x if isinstance(x.expr, Number) else plan.stored(x) for x in xs]
    carry, columns, fixed = split(xs, n, op.settings["columns"])
    loop, inside = Loop(length), plan.depth + 1

    def row_of(x: Array) -> Array:
        if isinstance(x.expr, Number):
            return Array(x.shape[1:], x.expr)
        row = Buffer(x.dtype, 0, inside, is_scratch=False)
        loop.rows.append((row, x.expr.buffer, x.expr.offset, x.expr.strides[0]))
        return Array(x.shape[1:], Load(row, 0, x.expr.strides[1:]))

    def stack_for(var: Var) -> Array:
        order = (0, *[axis + 1 for axis in layouts.usual_order(var.shape[1:])])
        return homes.get(var) or plan.scratch(var.shape, var.dtype, order)

    # A carry lives in two buffers, which take turns at being read and being written. One is
    # enough if the step only writes to parts of it, or never reads it.
    body = op.settings["body"]
    overwrites = Overwrites(body, body.inputs[:n])
    overwritten = set(overwrites.old.values())
    read = {var for inner in body.ops for var in inner.inputs}.union(body.outputs)
    current, following, final = [], [], []
    for x, before, after in zip(carry, body.inputs, body.outputs, strict=False):
        order, stays = layouts.usual_order(x.shape), overwrites.origin.get(after) is before
        order = tuple(range(len(x.shape))) if before in overwritten else order
        pair = [plan.scratch(x.shape, x.dtype, order) for _ in range(2)]
        pair[1] = pair[before in read and not stays]
        plan.write(pair[0], x)
        now, then = (Buffer(x.dtype, x.size, inside, is_scratch=False) for _ in range(2))
        now.ready = 0 if before in overwritten else -1  # so that no write joins an earlier kernel
        loop.carries.append((now, then, pair[0].expr.buffer, pair[1].expr.buffer))
        current.append(laid_out(now, x.shape, order))
        following.append(laid_out(now if stays else then, x.shape, order))
        final.append(pair[length % 2])
    stacks = list(map(stack_for, op.outputs[n:]))

    plan.levels.append(loop.steps)
    inputs = [*current, *map(row_of, columns), *fixed]
    lower(plan, body, inputs, [*following, *map(row_of, stacks)], overwrites)
    plan.levels.pop()
    plan.add(loop, [x.expr.buffer for x in final + stacks])
    return final + stacks
