"""LAPACK called directly on one matrix of float64, and its factors kept for the way back."""

import math

import numpy as np
from scipy.linalg import lapack

from ..core.table import Evaluated, Value
from ..kernels.tools import kernel
from . import matrices
from .densities import is_nowhere


def _is_plain(a: Value) -> bool:
    return a.ndim == 2 and a.size and a.dtype.char == "d" and is_nowhere(~np.isfinite(a))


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


@kernel(matrices.sqrtm)
def _sqrtm(a: Value) -> Evaluated | None:
    if not (_is_plain(a) and is_nowhere(a != a.T)):
        return None
    w, v, has_failed = lapack.dsyevd(a)
    if has_failed or not w[0] > 1e-6 * w[-1]:  # near a singular matrix, the row knows what to do
        return None
    roots = np.sqrt(w)
    return (v * roots) @ v.T, [lambda g, *_: v @ (v.T @ g @ v / (roots[:, None] + roots)) @ v.T]
