"""Elementwise rows, where the obvious call of NumPy branches or fails to use vectors."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..core import rules as p
from ..core.table import TABLE, Evaluated, Primitive, Value
from ..ops import checks, elementwise
from ..ops.ranges import lies_between, rescaling
from . import limits
from .cores import on_cores
from .fusing import by_lines, natively
from .tools import (
    BITS,
    HAS_FLAGS,
    are_integers_in,
    filled,
    forward_kernel,
    is_floats,
    is_squarable,
    kernel,
)


def _kept(x: Value, mask: Value) -> Value:
    """Multiplying the bit patterns is exact, and far faster than a branch for each element."""
    return (x.view(BITS[x.itemsize]) * mask).view(x.dtype)


@forward_kernel(p.keep)
def _keep(x: Value, mask: Value) -> Value:
    return _kept(x, mask) if is_floats(x, limits.SMALL) else None


@forward_kernel(p.where)
def _where(mask: Value, x: Value, y: Value) -> Value:
    is_mask = type(mask) is np.ndarray and mask.size > limits.HUGE and mask.dtype == bool
    if not is_mask or (dtype := np.result_type(x, y)).char not in "fd":
        return None
    x, y = (np.asarray(z, dtype).view(BITS[dtype.itemsize]) for z in (x, y))
    bits = (x ^ y) * mask
    bits ^= y
    return bits.view(dtype)


# NumPy vectorises a maximum or a minimum only for two arrays.


@kernel(p.relu)
def _relu(x: Value) -> Evaluated | None:
    if not is_floats(x):
        return None
    if x.size <= limits.CACHED:
        zeros = filled(0, x.shape, x.dtype)

        def rule(g: Value, out: Value, x: Value) -> Value:
            if x.size <= 2 * limits.LARGE:  # NumPy takes longer to set up a view and a cast
                share = g * np.sign(out)
                share += zeros  # which turns -0.0 into 0.0
                if (top := share.item(share.argmax())) == top:  # no NaN
                    return share
            return _kept(g, out != zeros)

        return np.maximum(x, zeros), [rule]
    if not x.flags.c_contiguous:
        return np.maximum(x, result := np.zeros_like(x), out=result), p.relu.rules
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    zeros, end = filled(0, limits.CACHED, x.dtype), x.size - x.size % limits.CACHED
    np.maximum(flat[:end].reshape(-1, len(zeros)), zeros, out=result[:end].reshape(-1, len(zeros)))
    np.maximum(flat[end:], zeros[: x.size - end], out=result[end:])
    return result.reshape(x.shape), p.relu.rules


def _limited(function: np.ufunc, x: Value, limit: Value) -> Value:
    if type(limit) not in (int, float) or not is_floats(x, limits.LARGE):
        return None
    return function(x, result := np.full_like(x, limit), out=result)


forward_kernel(elementwise.maximum)(lambda x, y: _limited(np.maximum, x, y))
forward_kernel(elementwise.minimum)(lambda x, y: _limited(np.minimum, x, y))


def _small_power_share(g: Value, x: Value, n: float) -> Value:
    return g * (n * (x if n == 2 else x * x))


def _small_power_rule(g: Value, out: Value, x: Value, n: float) -> Value:
    found = by_lines(_small_power_share, [g, x], {"n": n}, copies=False)
    return found[0] if found else _small_power_share(g, x, n)


@kernel(p.fixed_power)
def _fixed_power(x: Value, n: float) -> Evaluated:
    """To the last digit but one. NumPy is 100 times slower where `x` is negative."""
    if n in (2, 3) and is_floats(x, limits.SHARED):
        return x * x if n == 2 else x * x * x, [_small_power_rule]
    if n == 2:
        return x**n, [lambda g, out, x, n: g * (2 * x)]
    if -1 <= n <= 2 or not is_floats(x, limits.SHORT_LINE) or not abs(n) < 2**24 or n % 1:
        return x**n, p.fixed_power.rules
    if n == 3:
        return x * x * x, p.fixed_power.rules
    size = abs(x) ** n
    return np.copysign(size, x, out=size) if n % 2 else size, p.fixed_power.rules


@forward_kernel(p.sigmoid)
def _sigmoid(x: Value) -> Value:
    if not (is_floats(x) and HAS_FLAGS):
        return None
    result = np.negative(x)
    try:
        with np.errstate(over="raise"):  # where the result is tiny, but perhaps not 0
            np.exp(result, out=result)
    except FloatingPointError:
        return None
    result += 1
    return np.divide(1, result, out=result)


@kernel(elementwise.hypot)
def _hypot(x: Value, y: Value) -> Evaluated:
    rules = [lambda g, out, x, y: g * (x / out), lambda g, out, x, y: g * (y / out)]
    return (out := np.hypot(x, y)), rules if is_squarable(out) else elementwise.hypot.rules


@forward_kernel(elementwise.damped)
def _damped(z: Value, x: Value) -> Value:
    is_near = hasattr(x, "dtype") and lies_between(x, -1e10, 1e10)
    return z / (1 + x**2) if is_near else None


@forward_kernel(elementwise.logaddexp)
def _logaddexp(x: Value, y: Value) -> Value:
    is_large = is_floats(x, limits.LARGE) or is_floats(y, limits.LARGE)
    if not is_large or np.result_type(x, y).char not in "fd":
        return None
    with np.errstate(all="ignore"):
        gap = -abs(x - y)
        gap[np.isnan(gap)] = 0  # for equal infinities; a NaN operand comes through the maximum
        return np.log1p(np.exp(gap, out=gap), out=gap) + np.maximum(x, y)


@forward_kernel(p.broadcast_to)
def _broadcast_to(x: Value, shape: p.Axes) -> Value:
    """A small array is quicker to fill than to view."""
    return None if np.ndim(x) or math.prod(shape) > limits.HUGE else np.full(shape, x)


@kernel(checks.within)
def _labels_within(x: Value, low: float, high: float, **_: object) -> Evaluated | None:
    return (x, checks.within.rules) if are_integers_in(x, low, high) else None


def _wave(row: Primitive, slope: Callable[[Value], Value], sign: int) -> None:
    def rule(g: Value, out: Value, x: Value) -> Value:
        share = on_cores(slope, x)
        share *= g
        return share if sign > 0 else np.negative(share, share)

    @kernel(row)
    def wave(x: Value) -> Evaluated | None:
        return (on_cores(row.forward, x), [rule]) if is_floats(x, limits.SHARED) else None


_wave(p.sin, np.cos, 1)
_wave(p.cos, np.sin, -1)


def _over_squared_radius(g: Value, z: Value, y: Value, x: Value, angle: Value) -> Value:
    """With no call of `hypot`, which takes one number at a time."""
    z, y, x = (p.astype(each, dtype=angle.dtype) for each in (z, y, x))
    scale = rescaling(abs(x) + abs(y))
    radius = np.sqrt((x * scale) ** 2 + (y * scale) ** 2)
    return g * (z * scale / radius) / radius * scale


natively(
    TABLE["arctan2"],
    functools.partial(on_cores, np.arctan2),
    [
        lambda g, out, y, x: _over_squared_radius(g, x, y, x, out),
        lambda g, out, y, x: _over_squared_radius(-g, y, y, x, out),
    ],
    flattens=True,
)
for _row in (p.exp, p.tanh):
    natively(_row, functools.partial(on_cores, _row.forward), cheap=True)
for _row in (p.log, elementwise.log1p, p.sqrt):
    natively(_row, functools.partial(on_cores, _row.forward), cheap=True, flattens=True)
natively(p.power, functools.partial(on_cores, np.power), cheap=True, flattens=True)
natively(p.absolute, np.absolute, cheap=True)
for _row in (p.relu, p.keep, p.where, elementwise.maximum, elementwise.minimum):
    natively(_row, cheap=True)
natively(p.sigmoid)
natively(elementwise.logaddexp)
