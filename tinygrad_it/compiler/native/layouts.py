"""Which axis of a kernel to compute in vectors. That axis should lie innermost in memory."""

import functools
import math
from collections.abc import Sequence

from .expressions import Array, DType, Load, Shape, loads
from .host import HOST

LONG = 16  # an axis of this length fills a vector
# In the time of one vector operation:
_PER_REARRANGED_ELEMENT = 0.4
_PER_SUM_ACROSS_LANES = 8


def lanes_for(length: int, dtype: DType) -> int:
    """The widest vector that fits in an axis."""
    return min(HOST.lanes(dtype), 1 << length.bit_length() - 1)


def lanes_for_series(length: int, lanes: int, nodes: int) -> int:
    """Each term of a series waits for the last, so several vectors take little longer than one."""
    choices = [n for n in (1, 2, 4)[: 2 + (nodes < 24)] if n * lanes <= length]
    return lanes * min(choices, key=lambda n: math.ceil(length / (n * lanes)) * (2 + n))


def with_innermost(ndim: int, axis: int | None) -> Shape:
    return tuple(sorted(range(ndim), key=lambda i: i == axis))


@functools.lru_cache(256)
def usual_order(shape: Shape) -> Shape:
    """NumPy's order if the last axis is long enough, and otherwise the longest axis innermost."""
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
    if axes and shape[axes[0]] < LONG:
        axes.sort(key=lambda axis: -shape[axis])
    return with_innermost(len(shape), axes[0] if axes else None)


def order_of(load: Load) -> Shape:
    """The axes from the largest stride to the smallest."""
    strides = load.strides
    return tuple(sorted(range(len(strides)), key=lambda i: -abs(strides[i]) or -math.inf))


def footprint(load: Load, shape: Shape) -> int:
    """How many different elements a load reads."""
    return math.prod(n for n, stride in zip(shape, load.strides, strict=True) if stride)


def is_awkward(load: Load, axis: int) -> bool:
    """Whether a vector along `axis` would have to be read one lane at a time."""
    return load.strides[axis] not in (0, 1, -1)


def elementwise_order(x: Array, preferred: Shape | None) -> Shape:
    """The order of the loops that compute `x`, and so of its axes in memory."""
    usual = usual_order(x.shape)
    if x.size <= 1 or len(x.shape) == 1:
        return usual
    reads = set(loads(x.expr))
    whole = sorted(order_of(load) for load in reads if footprint(load, x.shape) == x.size)

    def cost(order: Shape) -> float:
        mismatch = x.size * _PER_REARRANGED_ELEMENT * (preferred not in (None, order))
        return _cost(x, *_row(x, order)) + mismatch

    return min([*([preferred] if preferred else []), *whole, usual], key=cost)


def _row(x: Array, order: Shape) -> tuple[int, int]:
    """The innermost axis, and its length together with the axes that carry on evenly from it."""
    axes, reads, run = [axis for axis in order if x.shape[axis] != 1], set(loads(x.expr)), 1
    for axis in reversed(axes):
        if run > 1 and any(r.strides[axis] != r.strides[axes[-1]] * run for r in reads):
            break
        run *= x.shape[axis]
    return axes[-1], run


def has_short_rows(x: Array) -> bool:
    return x.size > LONG and _row(x, elementwise_order(x, None))[1] < min(2 * LONG, x.size)


def reduction_axis(x: Array, reduced: Sequence[int], preferred: int | None) -> int:
    """The axis to vectorise in a reduction of `x`."""
    results = x.size // math.prod(x.shape[axis] for axis in reduced)

    def cost(axis: int) -> float:
        across = results * _PER_SUM_ACROSS_LANES * (axis in reduced)
        mismatch = results * _PER_REARRANGED_ELEMENT * (axis != preferred and axis not in reduced)
        return _cost(x, axis, x.shape[axis]) + across + mismatch

    return min((axis for axis, n in enumerate(x.shape) if n != 1), key=cost)


def _cost(x: Array, axis: int, run: int) -> float:
    vectors = x.size / run * math.ceil(run / lanes_for(run, x.dtype))
    awkward = {load for load in loads(x.expr) if is_awkward(load, axis)}
    return vectors + _PER_REARRANGED_ELEMENT * sum(footprint(load, x.shape) for load in awkward)
