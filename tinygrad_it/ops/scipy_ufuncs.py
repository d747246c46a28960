"""Rules for the ufuncs of `scipy.special`. SciPy is imported only when it has a value to compute.

Where a derivative's usual formula is a difference that cancels in a tail, it is a row of its own.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.dispatch import UFUNCS_BY_NAME
from ..core import rules as p
from ..core.table import TABLE, Primitive, Rule, Value, elementwise
from .operands import as_floats
from .ranges import widened

_ROOT_PI = math.sqrt(math.pi)


@functools.cache
def scipy_special() -> Any:
    import scipy.special

    return scipy.special


def _ufunc(name: str, *rules: Rule, formula: Callable[..., Value] | None = None) -> Primitive:
    """With a `formula` in NumPy's terms, the compiler need not call SciPy."""

    def first_call(*inputs: Value) -> Value:
        UFUNCS_BY_NAME[name].forward = scipys = getattr(scipy_special(), name)
        return scipys(*inputs)

    UFUNCS_BY_NAME[name] = elementwise(name, formula or first_call, *rules, traceable=bool(formula))
    return UFUNCS_BY_NAME[name]


def _in_float64(formula: Callable[..., Value]) -> Callable[..., Value]:
    """`formula` with all the digits and no warnings, rounded to the dtype of its float inputs."""

    @functools.wraps(formula)
    @np.errstate(all="ignore")
    def forward(*inputs: Value) -> Value:
        sizes = [x.itemsize for x in inputs if hasattr(x, "dtype") and x.dtype.kind == "f"]
        dtype = np.float32 if max(sizes, default=8) <= 4 else np.float64
        return np.asarray(formula(*[np.asarray(x, float)[()] for x in inputs]), dtype)[()]

    return forward


UFUNCS_BY_NAME.update(log1p=TABLE["log1p"], expm1=TABLE["expm1"])

# The gamma function


def _polygamma(n: Value, x: Value) -> Value:
    special = scipy_special()
    if n.ndim or n < 0:
        return special.polygamma(n, x)
    return (-1) ** (n + 1) * special.gamma(n + 1) * special.zeta(n + 1, x) if n else special.psi(x)


SHORT_STEP = 0.03  # relative to x. Over less, a difference of two values would lose digits
# Gauss and Legendre's four points on [0, 1], and their weights.
_POINTS = np.array(
    [0.06943184420297371, 0.33000947820757187, 0.6699905217924281, 0.9305681557970262]
)
_WEIGHTS = np.array(
    [0.17392742256872693, 0.3260725774312731, 0.3260725774312731, 0.17392742256872693]
)


def _polygamma_rise(n: Value, x: Value, step: Value) -> Value:
    """polygamma(n, x + step) - polygamma(n, x). Over a short step, the integral of its slope."""
    rise = _polygamma(n, x + step) - _polygamma(n, x)
    is_short = abs(step) < SHORT_STEP * x
    if not np.count_nonzero(is_short):
        return rise
    rise = np.array(rise)
    x, step = (np.broadcast_to(z, rise.shape)[is_short] for z in (x, step))
    rise[is_short] = step * (_polygamma(n + 1, x[:, None] + step[:, None] * _POINTS) @ _WEIGHTS)
    return rise


polygamma: Primitive = elementwise(
    "polygamma",
    _in_float64(_polygamma),
    p.no_gradient,
    lambda g, out, n, x: g * polygamma(n + 1, x),
)
polygamma_rise: Primitive = elementwise(
    "polygamma_rise",
    _in_float64(_polygamma_rise),
    p.no_gradient,
    lambda g, out, n, x, step: g * polygamma_rise(n + 1, x, step),
    lambda g, out, n, x, step: g * polygamma(n + 1, x + step),
)
digamma = _ufunc("psi", lambda g, out, x: g * polygamma(1, x))
gammaln = _ufunc("gammaln", lambda g, out, x: g * digamma(x))
_ufunc("gamma", lambda g, out, x: g * (out * digamma(x)))
betaln = _ufunc(
    "betaln",
    lambda g, out, a, b: -g * polygamma_rise(0, a, b),
    lambda g, out, a, b: -g * polygamma_rise(0, b, a),
)
_ufunc(
    "beta",
    lambda g, out, a, b: -g * (out * polygamma_rise(0, a, b)),
    lambda g, out, a, b: -g * (out * polygamma_rise(0, b, a)),
)
poch = _ufunc(
    "poch",
    lambda g, out, x, m: g * (out * polygamma_rise(0, x, m)),
    lambda g, out, x, m: g * (out * digamma(x + m)),
)

# Logarithms


def _logit(x: Value) -> Value:
    x = as_floats(x)
    with np.errstate(all="ignore"):
        return p.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))[()]


def _log_expit(x: Value) -> Value:
    x = as_floats(x)
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


def _unless_zero(formula: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """`formula`, but 0 where x is 0, for any y but NaN."""

    def forward(x: Value, y: Value) -> Value:
        dtype = np.result_type(x, y, 1.0)
        x, y = p.astype(x, dtype=dtype), p.astype(y, dtype=dtype)
        with np.errstate(all="ignore"):
            return p.keep(formula(x, y), (x != 0) | (y != y))[()]

    return forward


xdivy: Primitive = elementwise(
    "xdivy",
    _unless_zero(np.divide),
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * xdivy(out, y),
    traceable=True,
    notation=p.divide,
)
xlogy = _ufunc(
    "xlogy",
    lambda g, out, x, y: g * np.log(p.astype(y, dtype=out.dtype)),
    lambda g, out, x, y: g * xdivy(x, y),
    formula=_unless_zero(lambda x, y: x * np.log(y)),
)
xlog1py = _ufunc(
    "xlog1py",
    lambda g, out, x, y: g * np.log1p(p.astype(y, dtype=out.dtype)),
    lambda g, out, x, y: g * xdivy(x, 1 + y),
    formula=_unless_zero(lambda x, y: x * np.log1p(y)),
)
logit = _ufunc("logit", lambda g, out, x: g / (x * (1.0 - x)), formula=_logit)
log_expit = _ufunc("log_expit", lambda g, out, x: -g * np.expm1(out), formula=_log_expit)

# The normal distribution


def _inverse_mills_rule(g: Value, out: Value, x: Value) -> Value:
    """The slope is -out (x + out). Far to the left, that sum is Laplace's continued fraction."""
    is_far = x < -10
    fraction = distance = p.where(is_far, -widened(x), 10)
    for k in range(16, 1, -1):
        fraction = distance + k / fraction
    return -g * (out * p.where(is_far, 1 / fraction, p.keep(x, x != np.inf) + out))


# The normal density over its integral up to x.
_inverse_mills = elementwise(
    "inverse_mills",
    _in_float64(lambda x: math.sqrt(2) / _ROOT_PI / scipy_special().erfcx(-x / math.sqrt(2))),
    _inverse_mills_rule,
)
log_ndtr = _ufunc("log_ndtr", lambda g, out, x: g * _inverse_mills(x))
_ufunc("ndtri", lambda g, out, x: g * (math.sqrt(2) * _ROOT_PI * np.exp(out**2 / 2)))
_ufunc("erfinv", lambda g, out, x: g * (_ROOT_PI / 2 * np.exp(out**2)))
_ufunc("erfcinv", lambda g, out, x: -g * (_ROOT_PI / 2 * np.exp(out**2)))

# Modified Bessel functions, of a whole order v

_ASYMPTOTIC_FROM = 30


@functools.cache
def _asymptotic_series(v: int, n: int) -> list[float]:
    """Hankel's series for the nth derivative of exp(-x) iv(v, x). Term j is over x^(j+n+½)."""
    terms = [1 / math.sqrt(2 * math.pi)]
    for j in range(1, 20):
        terms.append(terms[-1] * ((2 * j - 1) ** 2 - 4 * v * v) / (8 * j))
    return [term * math.prod(-j - 0.5 - i for i in range(n)) for j, term in enumerate(terms)]


def _ivep(v: Value, x: Value, n: Value) -> Value:
    """The nth derivative of exp(-|x|) iv(v, x). Each is half a second difference in the order."""
    v, n, size, ive = int(v), int(n), abs(x), scipy_special().ive
    weights = [(-1) ** j * math.comb(2 * n, j) / 2**n for j in range(2 * n + 1)]
    result = ive(abs(np.arange(v - n, v + n + 1)), size[..., None]) @ weights
    if (is_far := size > _ASYMPTOTIC_FROM).any():
        series = np.polyval(_asymptotic_series(v, n)[::-1], 1 / size)
        result = np.where(is_far, series * size ** (-n - 0.5), result)
    return result * np.sign(x) if (v + n) % 2 else result


def _derivatives(name: str, formula: Callable[[Value, Value, Value], Value]) -> Primitive:
    derivative: Primitive = elementwise(
        name,
        _in_float64(formula),
        p.no_gradient,
        lambda g, out, v, x, n: g * derivative(v, x, n + 1),
    )
    return derivative


_bessel = _derivatives("ivp", lambda v, x, n: scipy_special().ivp(v, x, int(n)))
_scaled_bessel = _derivatives("ivep", _ivep)
_i1 = _ufunc("i1", lambda g, out, x: g * _bessel(1, x, 1))
_ufunc("i0", lambda g, out, x: g * _i1(x))
_ufunc("i0e", lambda g, out, x: g * _scaled_bessel(0, x, 1))
_ufunc("i1e", lambda g, out, x: g * _scaled_bessel(1, x, 1))
