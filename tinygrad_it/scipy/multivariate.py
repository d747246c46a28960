"""Distributions of vectors. As in SciPy, a parameter out of its range is an error here."""

import functools
import math
from typing import Any

import numpy as np

from ..core import rules as p
from ..core.table import Family, Value, row
from ..ops.checks import within
from ..ops.operands import as_floats, reshaped
from ..ops.scipy_ufuncs import digamma, gammaln
from ..tensors import value_of
from .densities import Distribution, Power, flat_at_zero, is_nowhere, real, replaced
from .matrices import SINGULAR_BELOW, log_normal_rows, null_projector


def _between(x: Value, low: float, high: float, message: str) -> Value:
    if is_nowhere(~(((at := value_of(x)) >= low) & (at <= high))):
        return x
    return within(x, low=low, high=high, whole=False, message=message + ", not {value}.")


def _above_zero(x: Value, what: str) -> Value:
    return _between(x, math.ulp(0), np.inf, f"{what} must be positive")


def _squeezed(x: Value) -> Value:
    return np.squeeze(x)[()] if 1 in x.shape else x


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, which lie along the last axis of `x`.

    `cov` is a variance, a vector of them, or a matrix, whose lower triangle is read.
    """

    name = "multivariate_normal"

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
        """The logarithm of the density."""
        x, (mean, cov) = real(x), _mean_and_covariance(mean, cov)
        n = len(mean)
        if n == 1 and x.ndim < 2:
            x = reshaped(x, (x.size, 1))
        if x.ndim and x.shape[-1] not in (1, n):
            raise ValueError(f"x has shape {x.shape}, but its last axis must have length {n}.")
        shape = x.shape[:-1]
        deviations = reshaped(x - mean, (math.prod(shape), n))
        log = (_on_subspace if allow_singular else _log_normal)(deviations, cov)
        return flat_at_zero(_squeezed(reshaped(log, shape)))

    def pdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
        """The density."""
        return np.exp(self.logpdf(x, mean, cov, allow_singular))


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Value, Value]:
    cov = real(1 if cov is None else cov)
    mean = np.zeros(len(cov) if cov.ndim else 1) if mean is None else real(mean)
    mean = reshaped(mean, [1]) if mean.size == 1 else mean
    if mean.ndim != 1 or cov.ndim > 2 or cov.shape != mean.shape * cov.ndim:
        raise ValueError(
            f"a mean of shape {mean.shape} and a cov of shape {cov.shape}: the mean must be a "
            "vector, and cov a number, a vector or a square matrix of its length."
        )
    return mean, cov


def _log_normal(deviations: Value, cov: Value) -> Value:
    """Of rows whose mean is 0."""
    if cov.ndim == 2:
        return reshaped(log_normal_rows(deviations, cov), [len(deviations)])
    scales = np.sqrt(_above_zero(cov, "a variance")) * np.ones(n := deviations.shape[1])
    squares = ((deviations / scales) ** 2).sum(1)
    return -0.5 * squares - (np.log(scales).sum() + n * math.log(2 * math.pi) / 2)


def _on_subspace(deviations: Value, cov: Value) -> Value:
    """Give the directions that have no variance one, and take their part of the density out."""
    cov = np.tril(cov) + np.tril(cov, -1).T if cov.ndim == 2 else cov * np.eye(deviations.shape[1])
    null, size = null_projector(cov), np.trace(cov)
    variance, dimensions = size + (size == 0), np.rint(np.trace(null))
    log = _log_normal(deviations, cov - null @ cov @ null + variance * null)
    log = log + dimensions / 2 * np.log(2 * math.pi * variance)
    is_off = np.linalg.norm(deviations @ null, axis=1) > 1e3 * SINGULAR_BELOW * size
    return replaced(log, is_off, -np.inf)


class Dirichlet(Distribution):
    """The distribution of shares that sum to 1. They lie along the first axis of `x`.

    The last share may be left out.
    """

    name = "dirichlet"

    def logpdf(self, x: Any, alpha: Any) -> Any:
        """The logarithm of the density."""
        rest, powers = _dirichlet(x, alpha)
        return flat_at_zero(_squeezed(rest + p.reduce_sum(powers.log(), axis=(0,), keepdims=False)))

    def pdf(self, x: Any, alpha: Any) -> Any:
        """The density."""
        rest, powers = _dirichlet(x, alpha)
        logs, factors = powers.split()
        return _squeezed(math.prod([x.prod(0) for x in factors], start=np.exp(rest + logs.sum(0))))


def _log_constant_formula(alpha: Value, axis: p.Axes, keepdims: bool) -> Value:
    total = functools.partial(p.reduce_sum, axis=axis, keepdims=keepdims)
    return gammaln(total(alpha)) - total(gammaln(alpha))


def _log_constant_rule(g: Value, out: Value, alpha: Value, axis: p.Axes, keepdims: bool) -> Value:
    total = p.reduce_sum(alpha, axis=axis, keepdims=True)
    return p.unreduce(g, alpha, axis) * (digamma(total) - digamma(alpha))


_log_constant = row(
    "log_dirichlet_constant",
    _log_constant_formula,
    _log_constant_rule,
    family=Family.REDUCTION,
    traceable=True,
)


def _dirichlet(x: Any, alpha: Any) -> tuple[Value, Power]:
    x, alpha = as_floats(x), real(alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            f"x of shape {x.shape} and alpha of shape {alpha.shape}: alpha must be a vector, and "
            "the first axis of x as long as it, or one shorter."
        )
    slack, x = max(1e-9, 16 * float(np.finfo(x.dtype).eps)), real(x)
    alpha = _above_zero(alpha, "each alpha")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    total = _between(x.sum(0), 1 - slack, 1 + slack, "the shares in x must sum to 1")
    x = _between(x, 0, 1, "each share in x must lie between 0 and 1")
    x = replaced(x, total < 0, 0.0)  # the compiler would drop a check that nothing reads
    exponents = reshaped(alpha - 1, (len(alpha), *[1] * (x.ndim - 1)))
    return _log_constant(alpha, axis=(0,), keepdims=False), Power(x, exponents)
