"""The calculus: each basic operation, and the rule that sends a gradient back through it.

To add an operation, add a row: `ufunc(np.arctan, lambda g, out, x: g / (1 + x**2))` is all that
`np.arctan(t)` needs. The keywords after the rules are traits, which can be skipped at first.

A rule may return its share in the broadcast shape of `out`. Backpropagation sums it down to the
input's own shape, so no rule has to. Inputs past the last rule, such as a mask, get no gradient.
"""

import itertools
import math
import operator
from typing import Any, TypeAlias

import numpy as np

from .table import OVERLOADS, Family, Primitive, Value, elementwise, row, ufunc

Axes: TypeAlias = tuple[int, ...]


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

# Functions of one number

exp = ufunc(np.exp, lambda g, out, x: g * out)
log = ufunc(np.log, lambda g, out, x: g / x)
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x))
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x))
tanh = ufunc(np.tanh, lambda g, out, x: g * (1.0 - out * out))
sign = ufunc(np.sign, no_gradient, selects=True)
# Where both are 0, as in the gradient of abs(x)**2, a second derivative of 0 would be false.
signed = elementwise(
    "signed",
    lambda x, like: x * np.sign(like),
    lambda g, out, x, like: g * np.sign(like),
    lambda g, out, x, like: g * where((x == 0) & (like == 0), np.nan, 0).astype(g.dtype),
    traceable=True,
    notation=lambda x, like: x * np.sign(like),
)
absolute = ufunc(np.absolute, lambda g, out, x: signed(g, x))


def _sigmoid(x: Value) -> Value:
    x = x * 1.0  # unsigned integers cannot be negated
    small = np.exp(-abs(x))  # at most 1, so nothing overflows
    return np.maximum(small, x >= 0) / (1 + small)


sigmoid = elementwise("sigmoid", _sigmoid, lambda g, out, x: g * (out * (1 - out)), traceable=True)

# Choosing

# `x` where the mask holds, and 0 elsewhere. Unlike `x * mask`, it drops a NaN or an infinity too.
keep: Primitive = elementwise(
    "keep",
    lambda x, mask: np.where(mask, x, False),
    lambda g, out, x, mask: keep(g, mask),
    selects=True,
)
where: Primitive = elementwise(
    "where",
    np.where,
    no_gradient,
    lambda g, out, mask, x, y: keep(g, mask),
    lambda g, out, mask, x, y: where(mask, 0, g),
    selects=True,
)
relu = elementwise(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: keep(g, out != 0),
    selects=True,
    traceable=True,
)

# Powers

# A slope of x**y, unchanged. At x = 0 and up to y = 1 it is infinitely steep in the `other` input,
# which the rules' guards against 0 * inf would hide from a mixed second derivative.
_slope_of_power = elementwise(
    "slope_of_power",
    lambda slope, other, x, y: slope,
    lambda g, out, slope, other, x, y: g,
    lambda g, out, slope, other, x, y: g * where((x == 0) & (y <= 1), np.nan, 0).astype(g.dtype),
    no_gradient,
    no_gradient,
    traceable=True,
    notation=lambda slope, other, x, y: slope,
)


def _power_base(g: Value, out: Value, x: Value, y: Value) -> Value:
    y = astype(y, dtype=out.dtype)
    # x**(y - 1) is x**y / x. Below 0 only that stays in range, and far above, y - 1 would round.
    divides = (y < 0) | ((y > 1024) & (x != 0))
    # x**0 is constant even at x = 0, where the formula would give 0 * inf.
    exponent = where((x == 0) & (y == 0), 1.0, where(divides, y, y - 1.0))
    return (
        g
        * _slope_of_power(y * x**exponent, y, x, y)
        / where(divides, astype(x, dtype=out.dtype), 1)
    )


def _power_exponent(g: Value, out: Value, x: Value, y: Value) -> Value:
    x = astype(x, dtype=out.dtype)
    # 0**y is constant for y > 0, where the formula would give 0 * -inf.
    return g * _slope_of_power(out * np.log(x + (x == 0)), x, x, y)


def _fixed_power_base(g: Value, out: Value, x: Value, n: float) -> Value:
    if n < 0:
        return g * out / x * n
    return g * (n * fixed_power(x, n - 1)) if n else no_gradient(g, out)


power = ufunc(np.power, _power_base, _power_exponent, forward=operator.pow)
fixed_power = elementwise("fixed_power", power, _fixed_power_base, traceable=True, notation=power)


def raised(x: Value, y: Value, /) -> Value:
    """`x ** y`. An exponent that is a plain number, as in `x**2`, has the simpler rule."""
    return fixed_power(x, y) if type(y) in (int, float) and y <= 1024 else power(x, y)


OVERLOADS[np.power] = raised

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
broadcast_to = row("broadcast_to", np.broadcast_to, lambda g, out, x, shape: g, routes=True)


def _split_among(g: Value, out: Value, *parts: Value, axis: int) -> list[Value]:
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [g[(slice(None),) * axis + (slice(*span),)] for span in itertools.pairwise(edges)]


concatenate = row(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    joint_rule=_split_among,
    routes=True,
)

# Sums


def unreduce(reduced: Value, x: Value, axis: Axes) -> Value:
    """Put back, with length 1, the axes that a reduction took from `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if i in axis else n for i, n in enumerate(x.shape)])


def spread(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    """Every element that went into a sum gets that sum's gradient."""
    return broadcast_to(unreduce(g, x, axis), shape=x.shape)


reduce_sum = row("sum", np.add.reduce, spread, family=Family.REDUCTION, routes=True)
# The sum that rules use. It need not round as NumPy's does, so it can stay accurate however long.
add_up = row(
    "add_up",
    lambda x, axis, keepdims: np.add.reduce(x, axis, float, keepdims=keepdims).astype(x.dtype),
    spread,
    family=Family.REDUCTION,
    routes=True,
    notation=reduce_sum,
)

# Matrix products. For matrices the rules are g @ b.T and a.T @ g; the rest handles vectors.


def as_rows(x: Value) -> Value:
    """A stack of matrices, or a vector, as one matrix."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def in_runs(a: Value, b: Value, run: int = 1024) -> Value:
    """`a @ b`. A sum of very many terms is taken in runs, or float32 would lose digits."""
    if a.shape[-1] <= 64 * run or b.ndim > 2 or b.dtype.itemsize > 4 or not a.size * b.size:
        return a @ b
    n, rest = divmod(a.shape[-1], run)
    first = a[..., :rest] @ b[:rest]
    runs = a[..., rest:].reshape(-1, n, run).transpose(1, 0, 2) @ b[rest:].reshape(n, run, -1)
    return first + add_up(runs, axis=(0,), keepdims=False).reshape(first.shape)


def _matmul_left(g: Value, out: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1 and b.ndim > 2:
        return (b @ g[..., None])[..., 0]
    if a.ndim == 2 and b.ndim > 2:  # every matrix of a stack met the same a
        return in_runs(as_rows(g.mT).T, as_rows(b.mT))
    return in_runs(g, b.mT)


def _matmul_right(g: Value, out: Value, a: Value, b: Value) -> Value:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * (g if b.ndim == 2 else g[..., None, :])
    if b.ndim == 1:
        return in_runs(as_rows(a).T, g if g.ndim == 1 else g.reshape(-1))
    if b.ndim == 2:  # every matrix of a stack met the same b
        return in_runs(as_rows(a).T, as_rows(g))
    return a.mT @ g


matmul = OVERLOADS[np.matmul] = row("matmul", np.matmul, _matmul_left, _matmul_right)
