"""The calculus: each basic operation, and the rule that sends a gradient back through it.

A rule may return its share in the broadcast shape of `out`. The backward walk sums it down to
the input's own shape, so no rule has to.
"""

import itertools
import math
import operator
from typing import Any

import numpy as np

from . import quick
from .table import OVERLOADS, Family, Primitive, Value, elementwise, row, ufunc

Axes = tuple[int, ...]


def no_gradient(g: Value, out: Value, *inputs: Value, **settings: Any) -> Value:
    """The rule of an input that the result is piecewise constant in."""
    return np.zeros(g.shape, g.dtype)


# Arithmetic

add = ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, forward=operator.add)
subtract = ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g, forward=operator.sub)
multiply = ufunc(
    np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, forward=operator.mul
)
divide = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * out / y,
    forward=operator.truediv,
)
negative = ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)


def _as_wide_as(out: Value, x: Value) -> Value:
    """`x` in the dtype that NumPy computed `out` in. The log of a uint8 would be a float16."""
    return x if type(x) in (int, float) or x.dtype == out.dtype else astype(x, dtype=out.dtype)


def _power_base(g: Value, out: Value, x: Value, y: Value) -> Value:
    if type(y) in (int, float):
        return no_gradient(g, out) if y == 0 else g * (y * (x if y == 2 else quick.power(x, y - 1)))
    y = _as_wide_as(out, y)
    # x**0 is constant even at x = 0, where the formula would give 0 * inf.
    return g * (y * x ** where((x == 0) & (y == 0), 1.0, y - 1.0))


def _power_exponent(g: Value, out: Value, x: Value, y: Value) -> Value:
    x = _as_wide_as(out, x)
    # 0**y is constant for y > 0, where the formula would give 0 * -inf.
    return g * (out * np.log(x + (x == 0)))


power = ufunc(np.power, _power_base, _power_exponent, forward=quick.power)

# Functions of one number

exp = ufunc(np.exp, lambda g, out, x: g * out)
log = ufunc(np.log, lambda g, out, x: g / x)
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x))
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x))
tanh = ufunc(np.tanh, lambda g, out, x: g * (1 - out**2))
sign = ufunc(np.sign, no_gradient, selects=True)
absolute = ufunc(np.absolute, lambda g, out, x: g * np.sign(x))


def _sigmoid(x: Value) -> Value:
    if type(x) is np.ndarray and x.ndim and x.dtype.char in "fd":
        return quick.sigmoid(x)
    x = x * 1.0  # unsigned integers cannot be negated
    small = np.exp(-abs(x))  # at most 1, so nothing overflows
    return np.maximum(small, x >= 0) / (1 + small)


sigmoid = elementwise("sigmoid", _sigmoid, lambda g, out, x: g * (out * (1 - out)), traceable=True)

# Comparisons have no rules, and return plain boolean arrays.

less = ufunc(np.less, forward=operator.lt)
less_equal = ufunc(np.less_equal, forward=operator.le)
greater = ufunc(np.greater, forward=operator.gt)
greater_equal = ufunc(np.greater_equal, forward=operator.ge)
equal = ufunc(np.equal, forward=operator.eq)
not_equal = ufunc(np.not_equal, forward=operator.ne)

# Choosing

# `where(mask, x, 0)`. Unlike `x * mask`, it drops a NaN or an infinity too.
keep: Primitive = elementwise(
    "keep", quick.keep, lambda g, out, x, mask: keep(g, mask), selects=True
)
where: Primitive = elementwise(
    "where",
    quick.where,
    no_gradient,
    lambda g, out, mask, x, y: keep(g, mask),
    lambda g, out, mask, x, y: where(mask, 0, g),
    selects=True,
)


def winner_share(g: Value, out: Value, x: Value, other: Value) -> Value:
    """The operand that became `out` gets the gradient. A tie shares it; a NaN passes it on."""
    won = (x == out) | ((x != x) & (out != out))
    return keep(where(x == other, g * 0.5, g), won)


_WINNER_RULES = (winner_share, lambda g, out, x, y: winner_share(g, out, y, x))
maximum = ufunc(np.maximum, *_WINNER_RULES, selects=True)
minimum = ufunc(np.minimum, *_WINNER_RULES, selects=True)
relu = elementwise(
    "relu",
    quick.relu,
    lambda g, out, x: keep(g, out != quick.zero_for(out)),
    selects=True,
    traceable=True,
)

# Shapes and types

identity = elementwise("copy", lambda x: x, lambda g, out, x: g, routes=True)
astype = elementwise(
    "astype", lambda x, dtype: np.asarray(x, dtype)[()], lambda g, out, x, dtype: g, routes=True
)
reshape = row(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    routes=True,
)
transpose = row(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))]),
    routes=True,
)
broadcast_to = row("broadcast_to", quick.broadcast_to, lambda g, out, x, shape: g, routes=True)


def _split_among(g: Value, out: Value, *parts: Value, axis: int) -> list[Value]:
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [g[(slice(None),) * axis + (slice(*span),)] for span in itertools.pairwise(edges)]


concatenate = row(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    joint_rule=_split_among,
    routes=True,
)

# Reductions


def unreduce(reduced: Value, x: Value, axis: Axes) -> Value:
    """Put back, with length 1, the axes that a reduction took from `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if i in axis else n for i, n in enumerate(x.shape)])


def spread(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    """Every element that went into a sum gets that sum's gradient."""
    return broadcast_to(unreduce(g, x, axis), shape=x.shape)


def count(x: Value, axis: Axes) -> int:
    """How many elements go into each result of a reduction."""
    return math.prod([x.shape[i] for i in axis])


def shared_out(g: Value, n: int) -> Value:
    """`g / n`. In float16, a large `n` would itself be infinite."""
    return g / n if n <= 2048 or g.itemsize > 2 else astype(g / np.float32(n), dtype=g.dtype)


def _mean(x: Value, axis: Axes, keepdims: bool) -> Value:
    if x.dtype.char in "fd":  # the quick way; other types need a wider accumulator
        return quick.add_up(x, axis, keepdims) / count(x, axis)
    return np.mean(x, axis, keepdims=keepdims)


def _share_among_winners(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    won = (x == unreduce(out, x, axis)) | (x != x)
    ties = np.add.reduce(won.astype(g.dtype), axis, keepdims=True)
    return keep(unreduce(g, x, axis) / ties, won)


def reducer(function: np.ufunc) -> Any:
    """The forward function that reduces with a ufunc."""
    return lambda x, axis, keepdims: function.reduce(x, axis, keepdims=keepdims)


_REDUCTION = {"family": Family.REDUCTION, "routes": True}
reduce_sum = row("sum", quick.add_up, spread, **_REDUCTION)
reduce_max = row("max", reducer(np.maximum), _share_among_winners, selects=True, **_REDUCTION)
reduce_min = row("min", reducer(np.minimum), _share_among_winners, selects=True, **_REDUCTION)
reduce_mean = row(
    "mean",
    _mean,
    lambda g, out, x, axis, keepdims: spread(shared_out(g, count(x, axis)), out, x, axis, keepdims),
    **_REDUCTION,
)


def quick_sum(x: Value, axis: Axes, keepdims: bool) -> Value:
    """`reduce_sum`, with the terms added in any order."""
    total = quick.sum_by_product(x, axis, keepdims) if quick.is_large(x) else None
    return reduce_sum(x, axis=axis, keepdims=keepdims) if total is None else total


# Matrix products. For matrices the rules are g @ b.T and a.T @ g; the rest handles vectors.


def as_rows(x: Value) -> Value:
    """A stack of matrices, or a vector, as one matrix."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _matmul_left(g: Value, out: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1 and b.ndim > 2:
        return (b @ g[..., None])[..., 0]
    return g @ b.mT


def _matmul_right(g: Value, out: Value, a: Value, b: Value) -> Value:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * (g if b.ndim == 2 else g[..., None, :])
    if b.ndim == 1:
        return as_rows(a).T @ (g if g.ndim == 1 else g.reshape(-1))
    if b.ndim == 2:  # one large product, rather than a stack of them to be summed
        return as_rows(a).T @ as_rows(g)
    return a.mT @ g


matmul = OVERLOADS[np.matmul] = row("matmul", np.matmul, _matmul_left, _matmul_right)
