"""exp, log and their relatives as polynomials, because the C library's take one number at a time.

Each is within a few units in the last place, for tiny arguments, infinities and NaN too.
"""

import math
from collections.abc import Sequence

import numpy as np

from .ir import Vector

# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}


def _series(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _bits(x: Vector) -> Vector:
    return x.converted("bitcast", np.dtype(f"u{x.dtype.itemsize}"))


def _rounder(x: Vector) -> float:
    """Adding this leaves a small number's nearest integer in the lowest bits."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def _nearest(x: Vector) -> Vector:
    return x + _rounder(x) - _rounder(x)


def _two_to(n: Vector) -> Vector:
    info = np.finfo(n.dtype)
    return (_bits(n + (_rounder(n) + info.maxexp - 1)) << info.nmant).converted("bitcast", n.dtype)


def _clamped(x: Vector, limit: float) -> Vector:
    x = (x > limit).choose(limit, x)  # a NaN passes through both
    return (x < -limit).choose(-limit, x)


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """n and p with exp(x) = 2ⁿ(1 + p)."""
    n = _nearest(x * math.log2(math.e))
    high, low = _LN2[x.dtype.itemsize]
    rest = n.intrinsic("fmuladd", -low, n.intrinsic("fmuladd", -high, x))
    degree = 7 if x.dtype.itemsize == 4 else 13
    tail = _series(rest, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return n, (rest * rest).intrinsic("fmuladd", tail, rest)


def exp(x: Vector) -> Vector:
    n, p = _reduced(_clamped(x, np.finfo(x.dtype).maxexp))
    half = _nearest(n * 0.5)  # 2ⁿ itself may be out of range when the result is not
    return (p + 1) * _two_to(half) * _two_to(n - half)


def _moderate_expm1(x: Vector) -> Vector:
    n, p = _reduced(_clamped(x, 40))
    return _two_to(n).intrinsic("fmuladd", p, _two_to(n) - 1)


def expm1(x: Vector) -> Vector:
    return (x > 40).choose(exp(x), _moderate_expm1(x).intrinsic("copysign", x))


def tanh(x: Vector) -> Vector:
    grown = _moderate_expm1(abs(x) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    is_tiny = x < info.smallest_normal
    normal = is_tiny.choose(x * 2.0**info.nmant, x)
    # x = 2ⁿm, with m between √½ and √2.
    one, root_half = (_bits(x.like(value)) for value in (1, math.sqrt(0.5)))
    shifted = _bits(normal) + (one - root_half)
    m = ((shifted & (2**info.nmant - 1)) + root_half).converted("bitcast", x.dtype)
    n = ((shifted >> info.nmant) | _bits(x.like(_rounder(x)))).converted("bitcast", x.dtype)
    n = n - (_rounder(x) + info.maxexp - 1) - is_tiny.choose(x.like(info.nmant), 0)
    # log m = 2 artanh s
    s = (m - 1) / (m + 1)
    terms = 5 if x.dtype.itemsize == 4 else 11
    log_m = s * _series(s * s, [2 / (2 * k + 1) for k in range(terms)])
    high, low = _LN2[x.dtype.itemsize]
    result = n.intrinsic("fmuladd", high, n.intrinsic("fmuladd", low, log_m))
    special = (x == 0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    corrected = log(rounded) + (x - (rounded - 1)) / rounded
    result = ((rounded > 0) & (rounded < math.inf)).choose(corrected, log(rounded))
    return (rounded == 1).choose(x, result)


POLYNOMIALS = {function.__name__: function for function in (exp, expm1, tanh, log, log1p)}
