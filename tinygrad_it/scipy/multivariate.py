"""Distributions of vectors. As in SciPy, a parameter out of its range is an error here."""

import math
from typing import Any

import numpy as np

from ..core.table import Value, row
from ..ops.checks import within
from ..ops.operands import as_floats, reshaped
from ..ops.ranges import lies_between
from ..ops.scipy_ufuncs import digamma, gammaln
from ..tensors import Tensor, value_of
from ..tensors.writable import is_view
from ..trees import tree_map
from .densities import Distribution, Frozen, Power, flat_at_zero, is_nowhere, real, replaced
from .matrices import SINGULAR_BELOW, log_normal_rows, null_projector


def _between(x: Value, low: float, high: float, message: str) -> Value:
    if is_nowhere(~(((at := value_of(x)) >= low) & (at <= high))):
        return x
    return within(x, low=low, high=high, whole=False, message=message + ", not {value}.")


def _above_zero(x: Value, what: str) -> Value:
    return _between(x, math.ulp(0), np.inf, f"{what} must be positive")


def _is_scratch(x: Any) -> bool:
    """Unlike a variable, whose updates a frozen distribution follows."""
    return (
        bool(x.node.primitive and not is_view(x)) if isinstance(x, Tensor) else hasattr(x, "copy")
    )


def _squeezed(x: Value) -> Value:
    return np.squeeze(x)[()] if 1 in x.shape else x


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, which lie along the last axis of `x`.

    `cov` is a variance, a vector of them, or a matrix, whose lower triangle is read.
    """

    name = "multivariate_normal"

    def __call__(self, mean: Any = None, cov: Any = 1, *args: Any, **kwds: Any) -> Frozen:
        # SciPy's converts lists and factorises `cov` at once, so the caller may refill those.
        cov = tree_map(lambda x: x.copy() if _is_scratch(x) else x, cov)
        return super().__call__(tree_map(lambda x: x, mean), cov, *args, **kwds)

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
        x, alpha, is_inside = _dirichlet(x, alpha)
        if is_inside:
            return _squeezed(_log_dirichlet(x, alpha))
        return flat_at_zero(_squeezed(_log_constant(alpha) + _total(Power(x, alpha - 1).log())))

    def pdf(self, x: Any, alpha: Any) -> Any:
        """The density."""
        x, alpha, is_inside = _dirichlet(x, alpha)
        if is_inside:
            return np.exp(_squeezed(_log_dirichlet(x, alpha)))
        logs, factors = Power(x, alpha - 1).split()
        rest = np.exp(_log_constant(alpha) + _total(logs))
        return _squeezed(math.prod([x.prod(0) for x in factors], start=rest))


_total = np.add.reduce  # over the first axis


def _log_constant(alpha: Value) -> Value:
    return gammaln(_total(alpha)) - _total(gammaln(alpha))


# Away from the edges, where no power needs care.
_log_dirichlet = row(
    "log_dirichlet",
    lambda x, alpha: gammaln(_total(alpha)) + _total((alpha - 1.0) * np.log(x) - gammaln(alpha)),
    lambda g, out, x, alpha: g * ((alpha - 1.0) / x),
    lambda g, out, x, alpha: g * (np.log(x) - digamma(alpha) + digamma(_total(alpha))),
    traceable=True,
    shortcut=True,
)


def _dirichlet(x: Any, alpha: Any) -> tuple[Value, Value, bool]:
    """All the shares, `alpha` to broadcast with them, and whether none is known to need care."""
    x, alpha = as_floats(x), real(alpha)
    shape, size = x.shape, alpha.shape
    if len(size) != 1 or not shape or size[0] - shape[0] not in (0, 1):
        raise ValueError(
            f"x of shape {shape} and alpha of shape {size}: alpha must be a vector, and "
            "the first axis of x as long as it, or one shorter."
        )
    slack, x = 1e-9 if x.itemsize >= 8 else 16 * float(np.finfo(x.dtype).eps), real(x)
    if shape[0] < size[0]:
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    if len(shape) > 1:
        alpha = reshaped(alpha, size + (1,) * (len(shape) - 1))
    is_inside = lies_between(value_of(alpha), 0) and lies_between(at := value_of(x), 0, 1)
    if is_inside and lies_between(_total(at), 1 - slack, 1 + slack):
        return x, alpha, True
    alpha = _above_zero(alpha, "each alpha")
    total = _between(x.sum(0), 1 - slack, 1 + slack, "the shares in x must sum to 1")
    x = _between(x, 0, 1, "each share in x must lie between 0 and 1")
    return replaced(x, total < 0, 0.0), alpha, False  # the compiler drops a check that none reads
