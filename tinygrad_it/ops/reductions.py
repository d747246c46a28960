"""Sums, products, extremes and their running forms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Family, Primitive, Value, elementwise, row
from .elementwise import maximum, minimum, ratio
from .operands import (
    along,
    as_floats,
    axes_of,
    cast,
    count,
    kept_shape,
    merged_last,
    one_axis,
    permuted,
    reshaped,
)
from .operands import reversed_along as backwards
from .ranges import for_adding, rescaling, widened


def shared_out(g: Value, n: int) -> Value:
    """`g / n`, where `n` may be too large for g's own dtype, and the result too small."""
    return widened(g) / n


def _mean_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return p.spread(cast(shared_out(g, count(x, axis)), g.dtype), out, x, axis, keepdims)


def _share_among_winners(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    won = (x == p.unreduce(out, x, axis)) | (x != x)
    ties = p.add_up(won.astype(widened(g).dtype), axis=axis, keepdims=True)
    return p.keep(p.unreduce(g, x, axis) / ties, won)


reduce_mean = row("mean", np.mean, _mean_rule, family=Family.REDUCTION, routes=True)
reduce_max, reduce_min = (
    row(name, function.reduce, _share_among_winners, family=Family.REDUCTION, selects=True)
    for name, function in (("max", np.maximum), ("min", np.minimum))
)

# Running sums and products. No rule divides by a zero, so zeros are exact to every order.


def _delayed(x: Value, axis: int, steps: int, fill: int) -> Value:
    """`x` moved `steps` places up an axis, with `fill` coming in."""
    steps = min(steps, x.shape[axis])
    start = np.full((*x.shape[:axis], steps, *x.shape[axis + 1 :]), fill, x.dtype)
    return p.concatenate(start, along(x, axis, slice(x.shape[axis] - steps)), axis=axis)


def _product_before(x: Value, axis: int) -> Value:
    return _delayed(cumprod(x, axis=axis), axis, 1, 1)


_excess = elementwise("excess", lambda x: np.maximum(abs(x) / 1e10, 1), traceable=True)


def _cumprod_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    # Solve later[i] = g[i] + x[i + 1] * later[i + 1], looking twice as far ahead at each turn.
    g, x = cast(g, float), cast(x, float)  # a part of a product may be far larger than the whole
    running = out if out.dtype == x.dtype else cumprod(x, axis=axis)
    # In these units, no part spans from a huge running product to a tiny one.
    units = _excess(p.keep(running, np.isfinite(along(running, axis, slice(-1, None)))))
    ahead = _delayed(backwards(x * (_delayed(units, axis, 1, 1) / units), axis), axis, 1, 1)
    later = backwards(g * units, axis)
    for turn in range((x.shape[axis] - 1).bit_length()):
        ahead = ahead * _delayed(ahead, axis, 2 ** (turn - 1), 0) if turn else ahead
        later = later + ahead * _delayed(later, axis, 2**turn, 0)
    return _delayed(running, axis, 1, 1) / units * backwards(later, axis)


def _cumsum_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    return backwards(cumsum(backwards(for_adding(g, x.shape[axis]), axis), axis=axis), axis)


cumsum: Primitive = row(
    "cumsum", np.add.accumulate, _cumsum_rule, family=Family.ALONG_AXIS, routes=True
)
cumprod: Primitive = row("cumprod", np.multiply.accumulate, _cumprod_rule, family=Family.ALONG_AXIS)


def _product_after(x: Value, axis: int) -> Value:
    return backwards(_product_before(backwards(x, axis), axis), axis)


def before_times_after(x: Value, axis: int) -> Value:
    return _product_before(x, axis) * _product_after(x, axis)


def _others_in_range(x: Value, axis: int) -> Value:
    """A part of a product may leave even float64, though the whole does not."""
    x = cast(x, float)
    before, after = _product_before(x, axis), _product_after(x, axis)
    whole = along(cumprod(x, axis=axis), axis, slice(-1, None))
    lost = (abs(after) < np.finfo(float).smallest_normal) | np.isinf(after)
    lost = lost & (whole != 0) & np.isfinite(whole)  # so no element is 0
    return p.where(lost, whole / p.where(lost, x, 1), before * after)


def product_of_others(
    x: Value, axis: p.Axes, of_lines: Callable[[Value, int], Value] = _others_in_range
) -> Value:
    """For each element, the product of the rest along `axis`."""
    lines = merged_last(x, axis)
    order = [i for i in range(x.ndim) if i not in axis] + list(axis)
    others = reshaped(of_lines(lines, lines.ndim - 1), [x.shape[i] for i in order])
    return permuted(others, [order.index(i) for i in range(x.ndim)])


reduce_prod = row(
    "prod",
    np.multiply.reduce,
    lambda g, out, x, axis, keepdims: p.unreduce(g, x, axis) * product_of_others(x, axis),
    family=Family.REDUCTION,
)

# Spread


def centred(x: Value, axis: p.Axes) -> Value:
    return x - reduce_mean(x, axis=axis, keepdims=True)


def _variance(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return reduce_mean(centred(x, axis) ** 2, axis=axis, keepdims=keepdims)


def _exact_mean(x: Value, axis: p.Axes) -> Value:
    return p.add_up(x, axis=axis, keepdims=True) / count(x, axis)


def exact_deviations(x: Value, axis: p.Axes) -> Value:
    """Centred twice: for equal elements, the mean's rounding error would be all that is left."""
    return (x := centred(widened(x), axis)) - _exact_mean(x, axis)


def _variance_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return p.unreduce(2 * shared_out(g, count(x, axis)), x, axis) * exact_deviations(x, axis)


def _deviation_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    if count(x, axis) == 1:
        return np.zeros(x.shape, x.dtype)
    scaled = exact_deviations(x, axis) * p.unreduce(rescaling(out), x, axis)
    scores = scaled * ratio(1, np.sqrt(_exact_mean(scaled**2, axis)))
    return p.unreduce(shared_out(g, count(x, axis)), x, axis) * scores


def _variance_on_the_board(board: Any, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Any:
    return None, lambda g: 2 * p.unreduce(g, x, axis) * centred(x, axis) / count(x, axis)


def _deviation_on_the_board(board: Any, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Any:
    size = count(x, axis) * p.unreduce(out, x, axis)
    return None, lambda g: ratio(p.unreduce(g, x, axis) * centred(x, axis), size)


variance = row(
    "var",
    _variance,
    _variance_rule,
    family=Family.REDUCTION,
    traceable=True,
    blackboard=_variance_on_the_board,
)
deviation = row(
    "std",
    lambda x, axis, keepdims: np.sqrt(_variance(x, axis, keepdims)),
    _deviation_rule,
    family=Family.REDUCTION,
    traceable=True,
    blackboard=_deviation_on_the_board,
)

# NumPy's ways of calling them


def read_where(a: Value, where: Any) -> Value:
    """The `where=` of a reduction, in the shape of `a`."""
    return np.broadcast_to(cast(as_array(where), bool), a.shape)


def _total(
    primitive: Primitive, of_two: Primitive, neutral: int, default_axis: Axis
) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = default_axis,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        if where is not True:
            a = p.where(read_where(a, where), a, a.dtype.type(neutral))
        settings = {"axis": axes_of(a, axis), "keepdims": bool(keepdims)}
        if dtype is None and initial is None:  # NumPy sent it here, so `a` is a stand-in
            return a._apply(primitive, (a,), settings)
        total = cast(primitive(cast(a, dtype), **settings), dtype)
        return total if initial is None else of_two(total, cast(as_array(initial), total.dtype))

    return reduce


@overloads(np.mean)
def mean(
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    if where is True:
        return cast(
            reduce_mean(cast(a, dtype), axis=axes_of(a, axis), keepdims=bool(keepdims)), dtype
        )
    a, read = as_floats(cast(a, dtype)), read_where(a, where)
    total = np.sum(widened(a), axis, keepdims=keepdims, where=read)
    return cast(total / np.sum(read, axis, keepdims=keepdims), dtype or a.dtype)


def _extreme(primitive: Primitive, of_two: Primitive, default_axis: Axis) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = default_axis,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        if where is not True:
            if initial is None:
                raise ValueError(f"{primitive.name} with where= needs initial= too.")
            a = p.where(read_where(a, where), a, _never_chosen(a.dtype, primitive))
        settings = {"axis": axes_of(a, axis), "keepdims": bool(keepdims)}
        if initial is None:
            return primitive(a, **settings)
        if not a.size:
            return cast(p.reduce_sum(a, **settings) + initial, a.dtype)
        return cast(of_two(primitive(a, **settings), initial), a.dtype)

    return reduce


def _never_chosen(dtype: np.dtype[Any], extreme: Primitive) -> Value:
    ends: Any = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    if dtype.kind in "iu":
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(ends[extreme is reduce_min])


def _running(primitive: Primitive, default_axis: int | None) -> Callable[..., Value]:
    def accumulate(a: Value, axis: int | None = default_axis, dtype: Any = None) -> Value:
        a, axis = one_axis(a, axis)
        return cast(primitive(cast(a, dtype), axis=axis), dtype)

    return accumulate


def _cumulative(running: Callable[..., Value], neutral: int) -> Callable[..., Value]:
    def accumulate(
        x: Value, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError(f"a running total of shape {x.shape} needs an axis.")
        x, axis = one_axis(x, axis)
        totals = running(x, axis, dtype)
        start = np.full(kept_shape(x, (axis,)), neutral, totals.dtype)
        return p.concatenate(start, totals, axis=axis) if include_initial else totals

    return accumulate


if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
    OVERLOADS[np.cumulative_sum] = _cumulative(np.cumsum, 0)
    OVERLOADS[np.cumulative_prod] = _cumulative(np.cumprod, 1)
OVERLOADS[np.sum] = _total(p.reduce_sum, p.add, 0, None)
OVERLOADS[np.prod] = _total(reduce_prod, p.multiply, 1, None)
OVERLOADS[np.max] = OVERLOADS[np.amax] = _extreme(reduce_max, maximum, None)
OVERLOADS[np.min] = OVERLOADS[np.amin] = _extreme(reduce_min, minimum, None)
OVERLOADS[np.cumsum] = _running(cumsum, None)
OVERLOADS[np.cumprod] = _running(cumprod, None)
OVERLOADS[np.add.reduce] = _total(p.reduce_sum, p.add, 0, 0)
OVERLOADS[np.multiply.reduce] = _total(reduce_prod, p.multiply, 1, 0)
OVERLOADS[np.maximum.reduce] = _extreme(reduce_max, maximum, 0)
OVERLOADS[np.minimum.reduce] = _extreme(reduce_min, minimum, 0)
OVERLOADS[np.add.accumulate] = _running(cumsum, 0)
OVERLOADS[np.multiply.accumulate] = _running(cumprod, 0)


@overloads(np.ptp)
def ptp(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
