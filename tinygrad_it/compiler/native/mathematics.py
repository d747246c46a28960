"""exp, log, sin and their relatives as polynomials: the C library's take one number at a time.

Each is within a few units in the last place, for tiny arguments, infinities and NaN too. Those in
`PARTIAL` also say for which lanes they hold, and the C library takes the rest.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .expressions import DOUBLE
from .ir import Vector

# ln 2 and π/2 in parts. All but the last are short, so that their small multiples are exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21


def _series(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The even and the odd terms apart, so that neither waits for the other."""
    halves = []
    for *earlier, last in (coefficients[::2], coefficients[1::2]):
        halves.append(x.like(last))
        for coefficient in earlier[::-1]:
            halves[-1] = halves[-1].times_plus(x * x, coefficient)
    return halves[1].times_plus(x, halves[0])


def _bits(x: Vector) -> Vector:
    return x.converted("bitcast", np.dtype(f"u{x.dtype.itemsize}"))


def _rounder(x: Vector) -> float:
    """Adding this leaves a small number's nearest integer in the lowest bits."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def _two_to(low_bits: Vector, like: Vector) -> Vector:
    info = np.finfo(like.dtype)
    return ((low_bits + (info.maxexp - 1)) << info.nmant).converted("bitcast", like.dtype)


def _clamped(x: Vector, limit: float) -> Vector:
    x = (x > limit).choose(limit, x)  # a NaN passes through both
    return (x < -limit).choose(-limit, x)


def _reduced(x: Vector, step: Sequence[float]) -> tuple[Vector, Vector]:
    """The nearest whole number of steps to `x`, in the lowest bits, and what is left over."""
    rounded = x.times_plus(1 / sum(step), _rounder(x))
    for part in step:
        x = (rounded - _rounder(x)).times_plus(-part, x)
    return _bits(rounded), x


def _exp_in_parts(x: Vector) -> tuple[Vector, Vector]:
    """n and p with exp(x) = 2ⁿ(1 + p)."""
    n, rest = _reduced(x, _LN2[x.dtype.itemsize])
    degree = 7 if x.dtype.itemsize == 4 else 13
    tail = _series(rest, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return n, (rest * rest).times_plus(tail, rest)


def exp(x: Vector) -> Vector:
    n, p = _exp_in_parts(_clamped(x, np.finfo(x.dtype).maxexp))
    half = n >> 1  # 2ⁿ itself may be out of range when the result is not
    return p.times_plus(_two_to(half, x), _two_to(half, x)) * _two_to(n - half, x)


def _moderate_expm1(x: Vector) -> Vector:
    n, p = _exp_in_parts(x)
    return _two_to(n, x).times_plus(p, _two_to(n, x) - 1)


def expm1(x: Vector) -> Vector:
    return (x > 40).choose(exp(x), _moderate_expm1(_clamped(x, 40)).intrinsic("copysign", x))


def tanh(x: Vector) -> Vector:
    grown = _moderate_expm1((abs(x) > 20).choose(20, abs(x)) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _log_in_parts(x: Vector) -> tuple[Vector, Vector]:
    """n and log m, where x = 2ⁿm is a normal number and m lies between √½ and √2."""
    info = np.finfo(x.dtype)
    one, root_half = (_bits(x.like(value)) for value in (1, math.sqrt(0.5)))
    shifted = _bits(x) + (one - root_half)
    m = ((shifted & (2**info.nmant - 1)) + root_half).converted("bitcast", x.dtype)
    n = ((shifted >> info.nmant) | _bits(x.like(_rounder(x)))).converted("bitcast", x.dtype)
    s = (m - 1) / (m + 1)  # log m = 2 artanh s
    terms = 5 if x.dtype.itemsize == 4 else 11
    tail = _series(s * s, [2 / (2 * k + 1) for k in range(1, terms)])
    return n - (_rounder(x) + info.maxexp - 1), s * (s * s).times_plus(tail, 2)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    is_tiny = x < info.smallest_normal
    n, log_m = _log_in_parts(is_tiny.choose(x * 2.0**info.nmant, x))
    n = n - is_tiny.choose(x.like(info.nmant), 0)
    high, low = _LN2[x.dtype.itemsize]
    special = (x == 0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(n.times_plus(high, n.times_plus(low, log_m)), special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    corrected = log(rounded) + (x - (rounded - 1)) / rounded
    result = ((rounded > 0) & (rounded < math.inf)).choose(corrected, log(rounded))
    return (rounded == 1).choose(x, result)


def _sine(x: Vector, quarter_turns: int) -> tuple[Vector, Vector]:
    n, r = _reduced(x, _HALF_PI)
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(18)]
    sine = (r * (r * r)).times_plus(_series(r * r, terms[3::2]), r)
    cosine = (r * r).times_plus(_series(r * r, terms[2::2]), 1)
    n += quarter_turns
    size = ((n & 1) == 0).choose(sine, cosine)
    return (_bits(size) ^ ((n >> 1) << 63)).converted("bitcast", DOUBLE), abs(x) < 1e6


def sin(x: Vector) -> tuple[Vector, Vector]:
    result, holds = _sine(x, 0)
    return (x == 0).choose(x, result), holds  # with its sign


def cos(x: Vector) -> tuple[Vector, Vector]:
    return _sine(x, 1)


def arctan2(y: Vector, x: Vector) -> tuple[Vector, Vector]:
    """An angle of at most π/8 from the nearest axis or diagonal, and then reflections."""
    is_steep = abs(y) > abs(x)
    rise, run = is_steep.choose(abs(x), abs(y)), is_steep.choose(abs(y), abs(x))
    is_diagonal = rise > run * math.tan(math.pi / 8)
    t = is_diagonal.choose(rise - run, rise) / is_diagonal.choose(rise + run, run)
    tail = _series(t * t, [(-1) ** k / (2 * k + 1) for k in range(1, 21)])
    angle = (t * (t * t)).times_plus(tail, t) + is_diagonal.choose(x.like(math.pi / 4), 0)
    angle = is_steep.choose(x.like(math.pi / 2) - angle, angle)
    angle = (x < 0).choose(x.like(math.pi) - angle, angle)
    return angle.intrinsic("copysign", y), (run > 1e-300) & (run < 1e300)


def _other_side(x: Vector) -> Vector:
    return ((x.like(1) - x) * (x + 1)).intrinsic("sqrt")


def power(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """2ⁿʸ exp(y log m). The whole part of ny is taken out exactly, or it would cost digits."""
    n, log_m = _log_in_parts(x)
    short = (_bits(y) & (2**64 - 2**26)).converted("bitcast", DOUBLE)
    whole = short.times_plus(n, _rounder(x))
    fraction = (y - short).times_plus(n, short * n - (whole - _rounder(x)))
    more, p = _exp_in_parts(fraction.times_plus(math.log(2), y * log_m))
    scale = _two_to(_bits(whole) + more, x)
    holds = (x > 2.0**-120) & (x < 2.0**120) & (abs(y) < 8)
    result = p.times_plus(scale, scale)
    # A power may be exact, as 3 ** 2 and 81 ** 0.75 are, and a user may count on that.
    is_round = ((_bits(result) + 32) & (2**24 - 1)) < 64
    return result, holds & ~is_round & (y != y.intrinsic("rint"))


POLYNOMIALS = {function.__name__: function for function in (exp, expm1, tanh, log, log1p)}
PARTIAL: dict[str, Callable[..., tuple[Vector, Vector]]] = {
    **{function.__name__: function for function in (sin, cos, power, arctan2)},
    "arctan": lambda x: arctan2(x, x.like(1)),
    "arcsin": lambda x: arctan2(x, _other_side(x)),
    "arccos": lambda x: arctan2(_other_side(x), x),
}
