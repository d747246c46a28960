"""SciPy and LAPACK called directly on float64, with by-products kept for the way back."""

import functools
import math

import numpy as np
from scipy.linalg import lapack
from scipy.special import gammaln, psi

from ..core.table import TABLE, Evaluated, Value
from ..kernels import limits
from ..kernels.special import are_float64
from ..kernels.tools import kernel, once_for_each
from ..ops.ranges import lies_between
from . import matrices, multivariate, signal, special  # noqa: F401 (they have rows)
from .densities import is_nowhere


def _is_plain(a: Value) -> bool:
    return a.ndim == 2 and a.dtype.char == "d" and lies_between(a, -np.inf)


@kernel(matrices.log_normal_rows)
def _log_normal_rows(x: Value, cov: Value) -> Evaluated | None:
    if not (_is_plain(x) and _is_plain(cov)):
        return None
    factor, has_failed = lapack.dpotrf(cov, 1)
    if has_failed:
        return None
    white = lapack.dtrtrs(factor, x.T, 1)[0]
    constant = np.add.reduce(np.log(factor.diagonal())) + len(cov) * math.log(2 * math.pi) / 2

    def divided() -> Value:
        return lapack.dtrtrs(factor, white, 1, 1)[0]

    def covariance_rule(g: Value, *_: Value) -> Value:
        inverse = lapack.dtrtri(factor, 1)[0]
        return matrices.covariance_share(g, divided(), inverse.T @ inverse)

    value = -0.5 * np.add.reduce(white * white, 0, keepdims=True) - constant
    return value, (lambda g, *_: -(g * divided()).T, covariance_rule)


@functools.lru_cache(16)
def _triangle(n: int, lower: bool) -> Value:
    return np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T


@kernel(matrices.solve_triangular)
def _solve_triangular(a: Value, b: Value, lower: bool) -> Evaluated | None:
    if not (a.ndim == b.ndim == 2 and a.size <= limits.HUGE and b.size and are_float64(a, b)):
        return None
    solve = matrices.solve_triangular.forward
    back = once_for_each(lambda g: solve(a.T, g, not lower))

    def triangle_rule(g: Value, out: Value, *_: Value, lower: bool) -> Value:
        return np.where(_triangle(len(a), lower), -back(g) @ out.T, 0.0)

    return solve(a, b, lower), (triangle_rule, lambda g, *_, lower: back(g))


@kernel(TABLE["multigammaln"])
def _multigammaln(a: Value, d: int) -> Evaluated | None:
    if not are_float64(a):
        return None
    steps = np.add.outer(np.arange(d) / -2, a)
    value = np.add.reduce(gammaln(steps)) + d * (d - 1) / 4 * math.log(math.pi)
    return value, (lambda g, *_, d: g * np.add.reduce(psi(steps)),)


@kernel(TABLE["convolve_valid"])
def _convolve(a: Value, b: Value, method: str) -> Evaluated | None:
    is_short = a.ndim == 1 and len(b) <= min(len(a), limits.SHORT_LINE) and are_float64(a, b)
    if not is_short or method not in ("auto", "direct") or not lies_between(b, -np.inf):
        return None
    rules = (
        lambda g, *_, **__: np.convolve(g, b[::-1]),
        lambda g, *_, **__: np.correlate(a, g)[::-1],
    )
    return np.convolve(a, b, "valid"), rules


@kernel(TABLE["log_dirichlet"])
def _log_dirichlet(x: Value, alpha: Value) -> Evaluated | None:
    if x.ndim != 1 or not are_float64(x, alpha):
        return None
    logs, exponents, total = np.log(x), alpha - 1.0, np.add.reduce(alpha)
    value = gammaln(total) + np.add.reduce(exponents * logs - gammaln(alpha))
    return value, (
        lambda g, *_: g * (exponents / x),
        lambda g, *_: g * (logs - psi(alpha) + psi(total)),
    )


@kernel(matrices.sqrtm)
def _sqrtm(a: Value) -> Evaluated | None:
    if not (_is_plain(a) and is_nowhere(a != a.T)):
        return None
    w, v, has_failed = lapack.dsyevd(a)
    if has_failed or not w[0] > 1e-6 * w[-1]:  # near a singular matrix, the row knows what to do
        return None
    roots = np.sqrt(w)
    return (v * roots) @ v.T, [lambda g, *_: v @ (v.T @ g @ v / (roots[:, None] + roots)) @ v.T]
