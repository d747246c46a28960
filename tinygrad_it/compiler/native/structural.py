"""Views, reductions, products and indexing as formulas and kernels, by the primitive's name."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...arraylike.indexing import ARRAY, Index, scattered
from ..tracing.indices import block_position, spelled_out
from ..tracing.program import Op, Var
from . import layouts
from .expressions import INDEX, Array, applied, cast, number, tested
from .kernels import Kernel
from .schedule import Schedule

# Multiplications in one product, from which BLAS on all cores is faster than a kernel on one.
BLAS_FROM = 2**23
_LONG_DOT = 8192  # float32 terms, past which a kernel's one running sum loses digits. BLAS has many
Rule = Callable[[Schedule, Op, Sequence[Array], Array | None], Array | None]
_COMBINED_BY = {
    "sum": "add", "add_up": "add", "mean": "add", "prod": "multiply",
    "max": "maximum", "min": "minimum", "any": "bitwise_or", "all": "bitwise_and",
}  # fmt: skip


def _reshape(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    shape = op.outputs[0].shape
    in_c_order = tuple(range(len(xs[0].shape)))
    return xs[0].reshaped(shape) or plan.stored(xs[0], in_c_order).reshaped(shape)


def _transpose(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    return xs[0].transposed(op.settings["axes"])


def _broadcast_to(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    shape = op.outputs[0].shape
    return plan.settled(xs[0], math.prod(shape)).broadcast(shape)


def _blank(plan: Schedule, var: Var, into: Array | None) -> Array:
    """Memory for a result that several kernels fill."""
    if into and into.expr.buffer.ready < 0:
        return into
    return plan.scratch(var.shape, var.dtype, layouts.usual_order(var.shape))


def _concatenate(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    result, axis, start = _blank(plan, op.outputs[0], into), op.settings["axis"], 0
    for x in xs:
        plan.write(result.sliced(axis, start, x.shape[axis]), cast(x, result.dtype))
        start += x.shape[axis]
    return result


def _reduce(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    name, out, axes = op.primitive.name, op.outputs[0], op.settings["axis"]
    fits = name != "mean" and not op.settings["keepdims"]
    total = plan.reduced(_COMBINED_BY[name], cast(xs[0], out.dtype), axes, into if fits else None)
    if name == "mean":
        total = applied("divide", total, xs[0].size // total.size)
    return total.reshaped(out.shape)


def _running(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    """cumsum or cumprod. With their axis outermost, each layer is one step from the one before."""
    out, axis, name = op.outputs[0], op.settings["axis"], _COMBINED_BY[op.primitive.name[3:]]
    order, n = (axis, *[i for i in range(len(out.shape)) if i != axis]), out.shape[axis]
    x = plan.stored(cast(xs[0], out.dtype), order).transposed(order)
    result = plan.scratch(out.shape, out.dtype, order)
    layers = result.transposed(order)
    plan.write(layers.sliced(0, 0, 1), x.sliced(0, 0, 1))
    if n > 1:
        step = applied(name, layers.sliced(0, 0, n - 1), x.sliced(0, 1, n - 1))
        is_wide = x.size // n >= layouts.LONG  # or a vector would read what it has yet to write
        last = max([i for i, length in enumerate(step.shape) if length != 1], default=None)
        stores = [(layers.sliced(0, 1, n - 1).expr, step.expr)]
        kernel = Kernel(step.shape, stores, vector_axis=last if is_wide else None)
        plan.add(kernel, [result.expr.buffer])
    return result


def _position(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    """argmax or argmin: the first position that holds the extreme, or a NaN."""
    x, axes = plan.stored(xs[0]), op.settings["axis"]
    kept = tuple([1 if i in axes else n for i, n in enumerate(x.shape)])
    extreme = plan.stored(plan.reduced(_COMBINED_BY[op.primitive.name[3:]], x, axes)).reshaped(kept)
    assert extreme is not None
    wins = applied("bitwise_or", tested("equal", x, extreme), tested("isnan", x))
    count = x.size // extreme.size
    positions = np.arange(count).reshape([n if i in axes else 1 for i, n in enumerate(x.shape)])
    candidates = applied("where", wins, plan.constant(positions), count)
    return plan.reduced("minimum", candidates, axes).reshaped(op.outputs[0].shape)


def _matmul(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    (a, b), out = xs, op.outputs[0]
    is_matrix = len(a.shape) > 1, len(b.shape) > 1
    rows, columns = a.shape[-2] if is_matrix[0] else 1, b.shape[-1] if is_matrix[1] else 1
    work = rows * columns * a.shape[-1]
    if out.dtype.kind == "f" and work * (16 if 1 in (rows, columns) else 1) >= BLAS_FROM:
        return None
    if out.dtype == np.float32 and a.shape[-1] > _LONG_DOT:
        return None
    # Both get the result's axes, and then the one that is summed.
    a, b = plan.stored(cast(a, out.dtype)), plan.stored(cast(b, out.dtype))
    if is_matrix[1]:
        n = len(b.shape)
        b = b.transposed([*range(n - 2), n - 1, n - 2])
        a = _with_axis(a, -1)
        b = _with_axis(b, -2) if is_matrix[0] else b
    products = applied("multiply", a, b)
    name = "dot" if out.dtype.kind == "f" else "add"
    return plan.reduced(name, products, [len(products.shape) - 1], into)


def _with_axis(x: Array, before: int) -> Array:
    shape, axes = list(x.shape), [(i, 1) for i in range(len(x.shape))]
    return x.viewed([*shape[:before], 1, *shape[before:]], [*axes[:before], None, *axes[before:]])


def _part(plan: Schedule, x: Array, index: Index, arrays: Sequence[tuple[Var, Array]]) -> Array:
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


def _getitem(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    arrays = list(zip(op.inputs, xs, strict=True))[1:]
    if not arrays:
        return _part(plan, xs[0], op.settings["index"], ())
    return plan.stored(_part(plan, plan.stored(xs[0]), op.settings["index"], arrays), into=into)


def _setitem(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    if op.outputs[0].dtype.kind != "f" and xs[1].dtype != xs[0].dtype:
        return None  # NumPy checks that the number fits
    result = _blank(plan, op.outputs[0], into)
    plan.write(result, xs[0])
    return assign(plan, op, [result, *xs[1:]])


def assign(plan: Schedule, op: Op, xs: Sequence[Array]) -> Array:
    """A `setitem`, in its operand's own memory."""
    part = _part(plan, xs[0], op.settings["index"], list(zip(op.inputs, xs, strict=True))[2:])
    plan.write(part, cast(xs[1], part.dtype))
    return xs[0]


def copy_part(plan: Schedule, op: Op, xs: Sequence[Array]) -> Array:
    """A `getitem`, of memory that is about to be written to."""
    part = _part(plan, xs[0], op.settings["index"], list(zip(op.inputs, xs, strict=True))[1:])
    result = _blank(plan, op.outputs[0], None)
    plan.write(result, part)
    return result


def _scatter(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    result = _blank(plan, op.outputs[0], into)
    plan.write(result, number(0, result.dtype))
    return add_scattered(plan, op, xs, result)


def add_scattered(plan: Schedule, op: Op, xs: Sequence[Array], total: Array) -> Array:
    """Add a `scatter` to `total`, in its own memory."""
    pairs = tuple(zip(op.inputs, xs, strict=True))
    for (_, gradient), index, arrays in scattered(pairs, op.settings["indices"]):
        plan.write(_part(plan, total, index, arrays), cast(gradient, total.dtype), adds=True)
    return total


def _windows(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    x, axes = plan.stored(xs[0]), op.settings["axes"]
    steps = [(axis, 1) for axis in (*range(len(x.shape)), *axes)]
    return x.viewed(op.outputs[0].shape, steps)


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "argmax": _position,
    "argmin": _position,
    "cumsum": _running,
    "cumprod": _running,
    "matmul": _matmul,
    "getitem": _getitem,
    "setitem": _setitem,
    "scatter": _scatter,
    "windows": _windows,
} | dict.fromkeys(_COMBINED_BY, _reduce)
