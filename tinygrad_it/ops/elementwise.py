"""Elementwise functions beyond the core's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arraylike.arrays import as_array, refuse_foreign
from ..arraylike.dispatch import overloads
from ..core import rules as p
from ..core.table import OVERLOADS, Primitive, Value, elementwise, ufunc
from .operands import as_floats, cast
from .ranges import rescaling, widened

LN2, LN10 = math.log(2), math.log(10)

# Division that gives 0 where the divisor is 0: the slope that a norm is given at its tip. It keeps
# the rules of true division, so a second derivative there is NaN rather than a false 0.
ratio = elementwise(
    "ratio", lambda x, y: x / p.where(y == 0, np.inf, y), *p.divide.rules, traceable=True
)

# Powers, exponentials and logarithms

OVERLOADS[np.positive] = OVERLOADS[np.conjugate] = p.identity
ufunc(np.square, lambda g, out, x: g * (2 * x))
ufunc(np.reciprocal, lambda g, out, x: -g * out * out)
ufunc(np.cbrt, lambda g, out, x: g / (3 * out**2))
ufunc(np.exp2, lambda g, out, x: g * (out * LN2))
ufunc(np.expm1, lambda g, out, x: g * np.exp(x))
ufunc(np.log2, lambda g, out, x: g / x / LN2)
ufunc(np.log10, lambda g, out, x: g / LN10 / x)
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x))
ufunc(np.ldexp, lambda g, out, x, n: np.ldexp(g, n))
_exponent = elementwise("exponent", lambda x: np.frexp(x)[1])


def _share_of_sum(g: Value, x: Value, ahead: Value) -> Value:
    """exp(x) / (exp(x) + exp(y)), from x - y. Equal infinities tie, and exp(-inf) gets nothing."""
    return g * p.keep(p.sigmoid(ahead), x != -np.inf)  # forwards, log(0)'s inf * 0 must stay NaN


def lead(x: Value, y: Value) -> Value:
    """x - y, with equal infinities level."""
    return p.where(np.isinf(y) & (x == y), 0, x - y)


logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: _share_of_sum(g, x, lead(x, y)),
    lambda g, out, x, y: _share_of_sum(g, y, lead(y, x)),
)
ufunc(
    np.logaddexp2,
    lambda g, out, x, y: _share_of_sum(g, x, lead(x, y) * LN2),
    lambda g, out, x, y: _share_of_sum(g, y, lead(y, x) * LN2),
)


@overloads(np.float_power)
def float_power(x: Any, y: Any, /) -> Value:
    for z in (x, y):
        refuse_foreign(z)
    x, y = (as_array(z) for z in (x, y))
    dtype = np.result_type(x.dtype, y.dtype, np.float64)
    return p.power(cast(x, dtype), cast(y, dtype))


@overloads(np.frexp)
def frexp(x: Value, /) -> tuple[Value, Value]:
    exponent = _exponent(x)
    return np.ldexp(x, -exponent), exponent


# Trigonometry

# 1 - x². As a product it keeps its digits near ±1, and with its own rule, its slope's near 0.
_one_less_square = elementwise(
    "one_less_square",
    lambda x: (1 - x) * (1 + x),
    lambda g, out, x: g * (-2 * x),
    traceable=True,
    notation=lambda x: 1 - x**2,
)
ufunc(np.tan, lambda g, out, x: g * (1 + out**2))
ufunc(np.arcsin, lambda g, out, x: g / np.sqrt(_one_less_square(x)))
ufunc(np.arccos, lambda g, out, x: -g / np.sqrt(_one_less_square(x)))
ufunc(np.sinh, lambda g, out, x: g * np.cosh(x))
ufunc(np.cosh, lambda g, out, x: g * np.sinh(x))
ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1))
ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
ufunc(np.arctanh, lambda g, out, x: g / _one_less_square(x))


def _damp(g: Value, x: Value) -> Value:
    is_far = abs(x) > 1e10  # where 1 + x² is x², which may overflow
    return g / p.where(is_far, x, 1 + p.where(is_far, 0, x) ** 2) / p.where(is_far, x, 1)


damped: Primitive = elementwise(
    "damped",
    _damp,
    lambda g, out, z, x: damped(g, x),
    lambda g, out, z, x: -2 * g * out * damped(x, x),
    traceable=True,
    notation=lambda z, x: z / (1 + x**2),
)
ufunc(np.arctan, lambda g, out, x: damped(g, widened(x)))

# Of the angle at (x, y). The quotient's own slope in x would be a difference, which cancels.
_cosine: Primitive = elementwise(
    "cosine",
    lambda x, y: ratio(x, np.sqrt(x**2 + y**2)),
    lambda g, out, x, y: g * (_cosine(y, x) ** 2 / hypot(x, y)),
    lambda g, out, x, y: g * (-out * _cosine(y, x) / hypot(x, y)),
    traceable=True,
    notation=lambda x, y: x / np.sqrt(x**2 + y**2),
)


def _over_radius(x: Value, y: Value, radius: Value) -> Value:
    """x / radius, even if the radius has left the range."""
    scale = widened(rescaling(radius))
    return _cosine(x * scale, y * scale)


hypot: Primitive = ufunc(
    np.hypot,
    lambda g, out, x, y: g * _over_radius(x, y, out),
    lambda g, out, x, y: g * _over_radius(y, x, out),
)


def _over_squared_radius(g: Value, z: Value, y: Value, x: Value, angle: Value) -> Value:
    radius = np.hypot(p.astype(y, dtype=widened(angle).dtype), x)
    return g * (z / radius) / radius  # its square, or the slope alone, could leave the range


ufunc(
    np.arctan2,
    lambda g, out, y, x: _over_squared_radius(g, x, y, x, out),
    lambda g, out, y, x: _over_squared_radius(-g, y, y, x, out),
)
OVERLOADS[np.radians] = ufunc(np.deg2rad, lambda g, out, x: np.deg2rad(g))
OVERLOADS[np.degrees] = ufunc(np.rad2deg, lambda g, out, x: np.rad2deg(g))


@overloads(np.sinc)
def sinc(x: Value) -> Value:
    angle = math.pi * as_floats(x)
    near = abs(angle) < 0.5  # where the quotient's derivatives cancel, and the series is exact
    far, squared = p.where(near, 1, angle), p.keep(angle, near) ** 2
    series = 1.0
    for k in range(18, 0, -2):
        series = 1 - squared / (k * (k + 1)) * series
    return p.where(near, series, np.sin(far) / far)


# Steps, and functions that are linear between steps

for _step in (np.floor, np.ceil, np.rint, np.trunc, np.spacing):
    ufunc(_step, p.no_gradient, selects=True)
OVERLOADS[np.fix] = lambda x: np.trunc(x)
ufunc(np.floor_divide, p.no_gradient, p.no_gradient, selects=True)
ufunc(np.heaviside, p.no_gradient, lambda g, out, x, y: p.keep(g, x == 0), selects=True)
ufunc(np.nextafter, lambda g, out, x, y: g, p.no_gradient, selects=True)
ufunc(np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * (x // y))
ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))
ufunc(np.fabs, *p.absolute.rules)
ufunc(np.copysign, lambda g, out, x, y: g * (np.sign(x) * np.sign(out)), p.no_gradient)
_round = elementwise(
    "round", lambda x, decimals=0: np.round(x, decimals), p.no_gradient, selects=True
)


@overloads(np.round, np.around)
def round_(a: Value, decimals: int = 0) -> Value:
    return _round(a, decimals=int(decimals))


@overloads(np.divmod)
def divmod_(x: Any, y: Any, /) -> tuple[Value, Value]:
    return np.floor_divide(x, y), np.remainder(x, y)


@overloads(np.modf)
def modf(x: Value, /) -> tuple[Value, Value]:
    x = as_floats(x)
    return np.fmod(p.where(np.isinf(x), 0, x), 1), np.trunc(x)


# Choosing


def _winner_share(g: Value, out: Value, x: Value, other: Value) -> Value:
    """The operand that became `out` gets the gradient. A tie shares it; a NaN passes it on."""
    won = (x == out) | ((x != x) & (out != out))
    return p.keep(p.where(x == other, g * 0.5, g), won)


maximum, minimum, _, _ = (
    ufunc(function, _winner_share, lambda g, out, x, y: _winner_share(g, out, y, x), selects=True)
    for function in (np.maximum, np.minimum, np.fmax, np.fmin)
)


def _as_mask(condition: Any) -> Value:
    condition = as_array(condition)
    return condition if condition.dtype == bool else condition != 0


@overloads(np.where)
def where(condition: Any, /, *choices: Any) -> Value:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("np.where needs both x and y, or neither.")
    return p.where(_as_mask(condition), *choices)


@overloads(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Value:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs one or more conditions, and a choice for each.")
    result = default
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        result = p.where(_as_mask(condition), choice, result)
    return result


# Between two numbers, all but the oldest NumPy leave the sign of a zero alone.
_CLIP_KEEPS_ZEROS = bool(np.signbit(np.clip([-0.0], 0, 1))[0])


@overloads(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("np.clip takes a_min and a_max, or min and max, but not both.")
    refuse_foreign(a)
    result = a = as_array(a)
    limits = (a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)
    given = [(bound, limit) for bound, limit in limits if bound is not None]
    keeps = _CLIP_KEEPS_ZEROS and len(given) == 2 and not any(np.ndim(end) for end, _ in given)
    for bound, limit in given:  # of 0.0 and -0.0, a limit gives the second
        result = limit(bound, result) if keeps else limit(result, bound)
    return a.copy() if result is a else result


@overloads(np.nan_to_num)
def nan_to_num(
    x: Value, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    if not copy:
        raise TypeError("np.nan_to_num cannot change a Tensor in place. Use its result.")
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    result = p.where(x == np.inf, largest if posinf is None else posinf, x)
    result = p.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return cast(p.where(np.isnan(x), nan, result), x.dtype)


# Types

OVERLOADS[np.real] = lambda val: val
OVERLOADS[np.imag] = lambda val: np.zeros_like(val)
OVERLOADS[np.copy] = lambda a, order="K", subok=False: a.copy(order)


@overloads(np.astype)
def astype(x: Value, dtype: DTypeLike, /, *, copy: bool = True) -> Value:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise TypeError(f"a Tensor needs a real dtype, not {dtype}.")
    if not copy and dtype == x.dtype:
        return x
    if dtype.kind != "f" and getattr(x, "requires_grad", False):
        x = x.detach()  # rounding is piecewise constant
    return p.astype(x, dtype=dtype)
