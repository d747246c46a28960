"""Reading and writing parts of an array."""

from collections.abc import Sequence

import numpy as np

from ...arraylike.indexing import ARRAY, Index
from ..tracing.indices import block_position, spelled_out
from ..tracing.program import Op, Var
from .expressions import INDEX, Array, applied, cast, tested
from .schedule import Schedule


def part_of(plan: Schedule, x: Array, index: Index, arrays: Sequence[tuple[Var, Array]]) -> Array:
    """`x[index]`, to be read or written. If there are index arrays, `x` must be in memory."""
    shape: list[int] = []
    axes: list[tuple[int, int] | None] = []
    start: list[int] = []
    picked = []
    for part in spelled_out(index, len(x.shape)):
        axis = len(start)
        if part is None:
            shape.append(1)
            axes.append(None)
        elif type(part) is slice:
            span = range(x.shape[axis])[part]
            shape.append(len(span))
            axes.append((axis, span.step))
            start.append(span.start)
        else:
            start.append(0 if part is ARRAY else part % x.shape[axis])
            picked += [axis] * (part is ARRAY)
    if not arrays:
        return x.viewed(shape, axes, tuple(start))
    offsets = _offsets(plan, x, picked, arrays)
    at, block = block_position(index, len(x.shape)), offsets.shape
    shape[at:at], axes[at:at] = block, [None] * len(block)
    spread = [(i - at, 1) if at <= i < at + len(block) else None for i in range(len(shape))]
    view = x.viewed(shape, axes, tuple(start))
    return Array(view.shape, view.expr._replace(pick=offsets.viewed(shape, spread).expr))


def _offsets(
    plan: Schedule, x: Array, axes: Sequence[int], arrays: Sequence[tuple[Var, Array]]
) -> Array:
    """How far into `x` the index arrays point. Each is checked, so no read or write goes astray."""
    known, terms = np.zeros((), INDEX), []
    for axis, (var, index) in zip(axes, arrays, strict=True):
        n, stride = x.shape[axis], x.expr.strides[axis]
        if var.constant is not None:  # checked when it was traced
            known = known + np.asarray(var.constant, INDEX) % n * stride
            continue
        index = plan.stored(cast(index, INDEX))
        index = applied("where", tested("less", index, 0), applied("add", index, n), index)
        unsigned = np.dtype(np.uint64)  # so that what is still negative is too large
        # The check and the offset read one copy, which not even another thread can change.
        index = plan.stored(index)
        plan.require(tested("less", cast(index, unsigned), n))
        terms.append(applied("multiply", index, stride))
    total = plan.constant(known)
    for term in terms:
        total = applied("add", total, term)
    return plan.stored(total)


def getitem(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    arrays = list(zip(op.inputs, xs, strict=True))[1:]
    if not arrays:
        return part_of(plan, xs[0], op.settings["index"], ())
    return plan.stored(part_of(plan, plan.stored(xs[0]), op.settings["index"], arrays), into=into)


def setitem(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    if op.outputs[0].dtype.kind != "f" and xs[1].dtype != xs[0].dtype:
        return None  # NumPy checks that the number fits
    result = plan.blank(op.outputs[0], into)
    plan.write(result, xs[0])
    return assign(plan, op, [result, *xs[1:]])


def assign(plan: Schedule, op: Op, xs: Sequence[Array]) -> Array:
    """A `setitem`, in its operand's own memory."""
    part = part_of(plan, xs[0], op.settings["index"], list(zip(op.inputs, xs, strict=True))[2:])
    plan.write(part, cast(xs[1], part.dtype))
    return xs[0]


def copy_part(plan: Schedule, op: Op, xs: Sequence[Array]) -> Array:
    """A `getitem`, of memory that is about to be written to."""
    part = part_of(plan, xs[0], op.settings["index"], list(zip(op.inputs, xs, strict=True))[1:])
    result = plan.blank(op.outputs[0], None)
    plan.write(result, part)
    return result
