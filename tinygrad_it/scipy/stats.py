"""`scipy.stats`: densities and their logarithms, differentiable in the data and the parameters.

A parameter out of its range gives NaN, and a point outside the support a density of 0, with
gradient 0. In a count, the derivative is that of the formula with gamma functions for factorials.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.table import Value
from ..ops.ranges import lies_between
from ..ops.scipy_ufuncs import betaln, digamma, gammaln, log_ndtr, poch, polygamma_rise
from ..ops.special import normal_cdf
from ..tensors import value_of
from .densities import (
    Density,
    Distribution,
    Power,
    flat_at_zero,
    fused,
    positive,
    real,
    replaced,
    shifted,
    valid,
)
from .fallback import scipys_own
from .multivariate import Dirichlet, MultivariateNormal

__getattr__ = functools.partial(scipys_own, "stats")

_NORMAL_FROM = 1e100  # degrees of freedom, an infinity of which would give inf * 0


class _Univariate(Distribution):
    def __init__(self, density: Callable[..., Density]) -> None:
        self.name, self.density = density.__name__, density
        self.__doc__ = density.__doc__


class Continuous(_Univariate):
    def logpdf(self, x: Any, *args: Any, **kwds: Any) -> Any:
        """The logarithm of the density."""
        return flat_at_zero(self.density(x, *args, **kwds).log())

    def pdf(self, x: Any, *args: Any, **kwds: Any) -> Any:
        """The density."""
        return self.density(x, *args, **kwds).value()


class Discrete(_Univariate):
    def logpmf(self, k: Any, *args: Any, **kwds: Any) -> Any:
        """The logarithm of the probability of `k`."""
        return self.density(k, *args, **kwds).log()

    def pmf(self, k: Any, *args: Any, **kwds: Any) -> Any:
        """The probability of `k`."""
        return self.density(k, *args, **kwds).value()


class _Normal(Continuous):
    def cdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        """The probability of at most `x`."""
        return normal_cdf(_score(x, loc, scale))

    def logcdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        """The logarithm of `cdf`, accurate in both tails."""
        return log_ndtr(_score(x, loc, scale))

    def sf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        """The probability of more than `x`."""
        return normal_cdf(-_score(x, loc, scale))

    def logsf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        """The logarithm of `sf`, accurate in both tails."""
        return log_ndtr(-_score(x, loc, scale))


def _score(x: Any, loc: Any, scale: Any) -> Value:
    """(x - loc) / scale. An infinite one, as at the open end of a bin, depends on nothing."""
    z = shifted(x, loc) / positive(scale)
    if lies_between(value_of(z), -np.inf):
        return z
    return replaced(replaced(z, z == np.inf, np.inf), z == -np.inf, -np.inf)


_log_normal = fused(
    "log_normal",
    lambda x, scale: -0.5 * (x / scale) ** 2 - np.log(scale) - math.log(2 * math.pi) / 2,
    lambda g, out, x, scale: -g * (x / scale / scale),
    lambda g, out, x, scale: g * (((x / scale) ** 2 - 1) / scale),
)


@_Normal
def norm(x: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """The normal distribution."""
    return Density(_log_normal(shifted(x, loc), positive(scale)))


def _log_t_formula(z: Value, df: Value) -> Value:
    peak = poch(0.5 * df, 0.5) / np.sqrt(math.pi * df)
    return np.log(peak) - (0.5 * df + 0.5) * np.log1p(z**2 / df)


def _degrees_rule(g: Value, out: Value, z: Value, df: Value) -> Value:
    square = z**2
    of_peak = polygamma_rise(0, 0.5 * df, 0.5) - 1 / df
    return 0.5 * g * (of_peak + (1 + 1 / df) * (square / (df + square)) - np.log1p(square / df))


_log_t = fused(
    "log_t", _log_t_formula, lambda g, out, z, df: -g * (df + 1) * (z / (df + z**2)), _degrees_rule
)


@Continuous
def t(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """Student's t distribution, with `df` degrees of freedom."""
    df, scale = positive(df), positive(scale)
    df = replaced(df, value_of(df) > _NORMAL_FROM, _NORMAL_FROM)
    return Density(_log_t(shifted(x, loc) / scale, df) - np.log(scale))


@Continuous
def laplace(x: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """The Laplace distribution."""
    scale = positive(scale)
    return Density(-abs(shifted(x, loc) / scale) - np.log(2 * scale))


@Continuous
def expon(x: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """The exponential distribution, whose rate is 1 / scale."""
    x, scale = shifted(x, loc), positive(scale)
    return Density(-(x / scale) - np.log(scale), outside=value_of(x) < 0)


# The next two raise x, not x / scale, to a power: its infinite slope at 0 must not reach the scale.
# A point outside the support is moved into it, so that the formula raises no warning.


def _with_scale(log_area: Value, a: Value, scale: Value) -> Value:
    return log_area if type(scale) is np.float64 and scale == 1 else log_area + a * np.log(scale)


# The logarithms away from the edges, where no power needs care.
_log_gamma = fused(
    "log_gamma_density",
    lambda x, a, scale: (a - 1.0) * np.log(x) - (x / scale + _with_scale(gammaln(a), a, scale)),
    lambda g, out, x, a, scale: g * ((a - 1.0) / x - 1 / scale),
    lambda g, out, x, a, scale: g * (np.log(x) - np.log(scale) - digamma(a)),
    lambda g, out, x, a, scale: g * ((x / scale - a) / scale),
)
_log_beta = fused(
    "log_beta_density",
    lambda x, a, b, scale: (
        (a - 1.0) * np.log(x)
        + (b - 1.0) * np.log1p(x / -scale)
        - _with_scale(betaln(a, b), a, scale)
    ),
    lambda g, out, x, a, b, scale: g * ((a - 1.0) / x - (b - 1.0) / (scale - x)),
    lambda g, out, x, a, b, scale: g * (np.log(x) - np.log(scale) + polygamma_rise(0, a, b)),
    lambda g, out, x, a, b, scale: g * (np.log1p(x / -scale) + polygamma_rise(0, b, a)),
    lambda g, out, x, a, b, scale: g * (((b - 1.0) * x / (scale - x) - a) / scale),
)


@Continuous
def gamma(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """The gamma distribution, of shape `a`."""
    x, a, scale = shifted(x, loc), positive(a), positive(scale)
    if lies_between(value_of(x), 0):
        return Density(_log_gamma(x, a, scale))
    x = replaced(x, outside := (x < 0) | (x == np.inf), 1.0)
    return Density(-(x / scale + _with_scale(gammaln(a), a, scale)), [Power(x, a - 1)], outside)


@Continuous
def beta(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Density:
    """The beta distribution."""
    x, a, b, scale = shifted(x, loc), positive(a), positive(b), positive(scale)
    if lies_between(at := value_of(x), 0) and lies_between(value_of(scale) - at, 0):
        return Density(_log_beta(x, a, b, scale))
    x = replaced(x, outside := (x < 0) | (x > scale), 0.5 * scale)
    powers = [Power(x, a - 1), Power(x / -scale, b - 1, of_one_plus=True)]
    return Density(-_with_scale(betaln(a, b), a, scale), powers, outside)


def _count(k: Any, loc: Any, most: Value) -> tuple[Value, Value]:
    """A count within the support, and where it was outside."""
    k = shifted(k, loc)
    outside = (k > np.floor(k)) | (k < 0.0) | (k > most)
    return replaced(k, outside, 0.0), outside


def _trials(successes: Value, failures: Value, chance: Any) -> list[Power]:
    chance = real(chance)
    chance = valid(chance, ((at := value_of(chance)) >= 0) & (at <= 1))
    return [Power(chance, successes), Power(-chance, failures, of_one_plus=True)]


_log_poisson = fused(
    "log_poisson",
    lambda k, mu: k * np.log(mu) - (gammaln(k + 1.0) + mu),
    lambda g, out, k, mu: g * (np.log(mu) - digamma(k + 1.0)),
    lambda g, out, k, mu: g * (k / mu - 1.0),
)


@Discrete
def poisson(k: Any, mu: Any, loc: Any = 0) -> Density:
    """The Poisson distribution, of mean `mu`."""
    (k, outside), mu = _count(k, loc, sys.float_info.max), real(mu)
    if lies_between(value_of(mu), 0):
        return Density(_log_poisson(k, mu), (), outside)
    mu = valid(mu, value_of(mu) >= 0)
    return Density(-gammaln(k + 1) - mu, [Power(mu, k)], outside)


@Discrete
def bernoulli(k: Any, p: Any, loc: Any = 0) -> Density:
    """1 with probability `p`, and otherwise 0."""
    k, outside = _count(k, loc, 1)
    return Density(0.0, _trials(k, 1 - k, p), outside)


@Discrete
def binom(k: Any, n: Any, p: Any, loc: Any = 0) -> Density:
    """The number of successes in `n` trials, each of probability `p`."""
    n = real(n)
    n = valid(n, (n >= 0) & (n == np.floor(n)))
    k, outside = _count(k, loc, n)
    log_choices = betaln(n + 1, 1.0) - betaln(n - k + 1, k + 1)
    return Density(log_choices, _trials(k, n - k, p), outside)


multivariate_normal = MultivariateNormal()
dirichlet = Dirichlet()
