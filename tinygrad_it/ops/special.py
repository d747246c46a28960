"""The error function and its relatives, and SciPy's names for them. SciPy is never imported.

NumPy has no erf, so it is computed from two polynomials. They are plain arithmetic, which the
compiler can turn into vector instructions.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..arraylike.dispatch import UFUNCS_BY_NAME
from ..core import rules as p
from ..core.table import Primitive, Rule, Value, elementwise
from .elementwise import maximum, minimum
from .operands import as_floats, cast

# Chebyshev interpolants (mpmath.chebyfit), highest power first, for float64 and for float32.
# erf(x) / x in powers of x², for |x| <= 1:
_NEAR_64 = (
    -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
    1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692,
    0.0052239776071164225, -0.02686617064323777, 0.11283791670945006, -0.37612638903183543,
    1.1283791670955126,
)  # fmt: skip
_NEAR_32 = (
    7.87587506e-05, -0.000801686429, 0.00518908742, -0.026854212, 0.112835947, -0.376126267,
    1.12837917,
)  # fmt: skip
# (1 + 2x) exp(x²) erfc(x), which is nearly flat, in powers of (x - 4) / (x + 4), for 0 <= x <= 28:
_FAR_64 = (
    -8.906208663934622e-09, -9.456271524915692e-09, 1.0181247475149971e-07, 5.883230632914435e-08,
    -8.187662562915786e-07, 3.0994402010831546e-07, 5.706827475068264e-06, -1.1232086023404734e-05,
    -2.4398609353512906e-05, 0.00015062567141369432, -0.00019925669640425623,
    -0.0007577743061693371, 0.005031969952329153, -0.016197733895959854, 0.03716751554242076,
    -0.06633036582729279, 0.09373283499798463, -0.10103906603558063, 0.06809705425470212,
    0.015379652102606133, -0.13962111684056255, 1.2329951186255526,
)  # fmt: skip
_FAR_32 = (
    -1.26812115e-05, 0.0048060031, -0.0171143829, 0.0372299006, -0.0658741828, 0.0937339443,
    -0.101136579, 0.068095688, 0.0153871377, -0.13962108, 1.23299503,
)  # fmt: skip

_REACH = 39.0  # the normal density has underflowed by here, and nothing overflows yet
_ROOT_2 = math.sqrt(2)


def _polynomial(x: Value, double: Sequence[float], single: Sequence[float]) -> Value:
    first, *middle, last = double if x.dtype.itemsize > 4 else single
    total = first * x
    for coefficient in middle:
        total += coefficient
        total *= x
    total += last
    return total


def _scaled_erfc(x: Value) -> Value:
    """exp(x²) erfc(x), for x >= 0."""
    return _polynomial((x - 4) / (x + 4), _FAR_64, _FAR_32) / (1 + 2 * x)


def _erfc_of_size(x: Value) -> Value:
    size = minimum(abs(x), 28.0)
    return np.exp(-size * size) * _scaled_erfc(size)


def size_and_tail(x: Value) -> tuple[Value, Value]:
    """|x|, and erfc(|x| / √2) / 2 with the constants folded in."""
    size = minimum(abs(x), _REACH)
    flat = _polynomial((size - 4 * _ROOT_2) / (size + 4 * _ROOT_2), _FAR_64, _FAR_32)
    return size, np.exp(-0.5 * size**2) * flat / (2 * _ROOT_2 * size + 2)


def normal_density(x: Value) -> Value:
    return np.exp(-0.5 * x**2) * (1 / math.sqrt(2 * math.pi))


def _erf(x: Value) -> Value:
    small = minimum(maximum(x, -1.0), 1.0)  # beyond ±1, this is the sign
    near = _polynomial(small * small, _NEAR_64, _NEAR_32)
    return small * p.where(abs(x) < 1, near, 1 - _erfc_of_size(x))


def _erfc(x: Value) -> Value:
    tail = _erfc_of_size(x)
    return p.where(x < 0, 2 - tail, tail)


def _normal_cdf(x: Value) -> Value:
    _, tail = size_and_tail(x)
    return tail + (x > 0) * (1 - 2 * tail)


def _gelu(x: Value) -> Value:
    size, tail = size_and_tail(x)
    return maximum(x, 0) - size * tail


def _gelu_rule(g: Value, out: Value, x: Value) -> Value:
    return g * (normal_cdf(x) + p.keep(x, np.isfinite(x)) * normal_density(x))


def _special(name: str, formula: Callable[[Value], Value], rule: Rule) -> Primitive:
    @functools.wraps(formula)
    def forward(x: Value) -> Value:
        x = as_floats(x)
        if x.dtype == np.float16:
            return cast(formula(cast(x, np.float32)), x.dtype)
        return formula(x)

    return elementwise(name, forward, rule, traceable=True)


erf = _special("erf", _erf, lambda g, out, x: g * (np.exp(-(x**2)) * (2 / math.sqrt(math.pi))))
erfc = _special("erfc", _erfc, lambda g, out, x: -erf.rules[0](g, out, x))
normal_cdf = _special("ndtr", _normal_cdf, lambda g, out, x: g * normal_density(x))
gelu = _special("gelu", _gelu, _gelu_rule)

UFUNCS_BY_NAME.update(erf=erf, erfc=erfc, ndtr=normal_cdf, expit=p.sigmoid)
