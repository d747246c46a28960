"""Views, reductions and products as formulas and kernels, by the primitive's name."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.rules import matmul
from ..tracing.program import Op, Program
from . import layouts, matrices, scattering, selecting
from .expressions import INDEX, Array, applied, cast, tested
from .kernels import Kernel
from .schedule import Schedule

# Multiplications in one product. From the first, BLAS makes better use of the caches. Its threads
# then keep the other cores busy, so it also gets those from the second that ours would have shared.
BLAS_FROM, _ALSO_BLAS_FROM = 2**27, 2**23
_LONG_DOT = 8192  # float32 terms, past which a kernel's one running sum loses digits. BLAS has many
_FEW_KNOTS = 200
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


def _concatenate(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    result, axis, start = plan.blank(op.outputs[0], into), op.settings["axis"], 0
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


def _multiplications(op: Op) -> int:
    """In each product of floats. With a vector, each takes longer and counts as many."""
    if op.primitive is not matmul or op.outputs[0].dtype.kind != "f":
        return 0
    a, b = (var.shape for var in op.inputs)
    rows, columns = a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1
    return rows * columns * a[-1] * (16 if 1 in (rows, columns) else 1)


def needs_blas(program: Program) -> bool:
    return any(_multiplications(op) >= BLAS_FROM for op in program.every_op())


def _matmul(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    (a, b), out = xs, op.outputs[0]
    is_matrix = len(a.shape) > 1, len(b.shape) > 1
    if plan.uses_blas and _multiplications(op) >= _ALSO_BLAS_FROM:
        return None
    if out.dtype == np.float32 and a.shape[-1] > _LONG_DOT:
        return None
    # Both get the result's axes, and then the one that is summed.
    a, b = plan.stored(cast(a, out.dtype)), plan.stored(cast(b, out.dtype))
    if is_matrix[1]:
        a, b = a.with_axis(-1), b.mT.with_axis(-2) if is_matrix[0] else b.mT
    products = applied("multiply", a, b)
    name = "dot" if out.dtype.kind == "f" else "add"
    return plan.reduced(name, products, [len(products.shape) - 1], into)


def _leading_dot(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    (a, b), n = (plan.stored(cast(x, op.outputs[0].dtype)) for x in xs), op.settings["axes"]
    if math.prod(a.shape[:n]) > _LONG_DOT:
        return None
    shape, own = a.shape + b.shape[n:], [(i, 1) for i in range(max(len(a.shape), len(b.shape)))]
    left = a.viewed(shape, own[: len(a.shape)] + [None] * (len(b.shape) - n))
    right = b.viewed(shape, own[:n] + [None] * (len(a.shape) - n) + own[n : len(b.shape)])
    return plan.reduced("dot", applied("multiply", left, right), range(n), into)


def _correlate(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    """Or `convolve`, which is the same with margins of zeros and the taps turned round."""
    dtype, is_full = op.outputs[0].dtype, op.primitive.name == "convolve"
    signal, taps = sorted(xs, key=lambda x: -x.size)
    if dtype.kind != "f" or (dtype == np.float32 and taps.size > _LONG_DOT):
        return None
    signal, taps = cast(signal, dtype), plan.stored(cast(taps, dtype))
    if is_full:
        plan.require(tested("isfinite", taps))  # or they would make NaN of the margins
        covered = np.pad(np.ones(signal.size, bool), taps.size - 1)
        padded = plan.with_margin(covered, dtype)
        plan.write(padded.sliced(0, taps.size - 1, signal.size), signal)
        signal, taps = padded, taps.viewed(taps.shape, [(0, -1)], (taps.size - 1,))
    windows = plan.stored(signal, (0,)).viewed((*op.outputs[0].shape, taps.size), [(0, 1)] * 2)
    return plan.reduced("dot", applied("multiply", windows, taps), [1], into)


def _searchsorted(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    """Among a few knots, counting those that come before is quicker than a search."""
    n = xs[0].size
    if len(xs) > 2 or not 1 < n <= _FEW_KNOTS or xs[0].dtype != xs[1].dtype:
        return None
    knots, x = map(plan.stored, xs)
    later = tested(
        "greater" if op.settings.get("side") == "right" else "greater_equal",
        knots,
        x.with_axis(None),
    )
    count = plan.reduced("add", cast(later, INDEX), [len(x.shape)])
    is_sorted = tested("less_equal", knots.sliced(0, 0, n - 1), knots.sliced(0, 1, n - 1))
    return plan.or_numpys(op, [knots, x], applied("subtract", n, count), is_sorted, into)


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
    "leading_dot": _leading_dot,
    "getitem": selecting.getitem,
    "setitem": selecting.setitem,
    "scatter": scattering.scatter,
    "windows": _windows,
    "searchsorted": _searchsorted,
    "correlate": _correlate,
    "convolve": _correlate,
    **dict.fromkeys(_COMBINED_BY, _reduce),
    **dict.fromkeys(matrices.OPERATIONS, matrices.lower_matrix),
}
