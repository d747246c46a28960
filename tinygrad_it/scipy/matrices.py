"""The rows behind `linalg`. No rule divides by a gap between eigenvalues, so these may repeat."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..core import rules as p
from ..core.table import Primitive, Value, elementwise
from ..ops.linalg import cholesky, matrix_row, onto_lower_triangle, solve_matrices
from ..ops.operands import cast
from ..ops.ranges import lies_between, widened
from ..tensors import value_of


def _finite(x: Value) -> Value:
    if not np.isfinite(x).all():
        raise ValueError("the array must not contain infs or NaNs, unless check_finite=False.")
    return x


# Returns `x`. As a row, the check still runs in compiled code.
_checked = elementwise("finite", _finite, lambda g, out, x: g, routes=True, notation=lambda x: x)


def finite(x: Value) -> Value:
    return x if lies_between(value_of(x), -np.inf) else _checked(x)


def _for_each(function: Callable[..., Value], *stacks: Value) -> Value:
    """A function of square matrices, on stacks of them."""
    stacks = tuple(np.broadcast_arrays(*stacks))
    result = np.empty(stacks[0].shape, np.result_type(*stacks))
    for i in np.ndindex(result.shape[:-2]):
        result[i] = function(*[x[i] for x in stacks])
    return result


# Triangular systems


def _triangle(a: Value, lower: bool) -> Value:
    below = np.arange(a.shape[-1])[:, None] >= np.arange(a.shape[-1])
    return p.keep(a, below if lower else below.T)


def _solve_triangular(a: Value, b: Value, lower: bool) -> Value:
    if a.ndim > 2 or not b.size:
        # NumPy would exchange the rows of a lower triangle, but not those of an upper one.
        a = _triangle(a, lower)
        if not lower:
            return np.linalg.solve(a, b)
        return np.linalg.solve(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :].copy()
    if b.ndim > 2:  # one call for the whole stack
        columns = np.moveaxis(b, -2, 0)
        x = _solve_triangular(a, columns.reshape(len(a), -1), lower)
        return np.moveaxis(x.reshape(columns.shape), 0, -2)
    lapack = scipy.linalg.lapack
    solve = lapack.strtrs if a.itemsize <= 4 and b.itemsize <= 4 else lapack.dtrtrs
    x, zero_at = solve(a, b, lower) if a.flags.f_contiguous else solve(a.T, b, not lower, 1)
    if zero_at:
        raise np.linalg.LinAlgError(f"singular matrix: element {zero_at - 1} of its diagonal is 0.")
    return x


def _right_side_rule(g: Value, out: Value, a: Value, b: Value, lower: bool) -> Value:
    return solve_triangular(a.mT, g, lower=not lower)


def _triangle_rule(g: Value, out: Value, a: Value, b: Value, lower: bool) -> Value:
    share = _right_side_rule(-g, out, a, b, lower)
    if a.ndim == 2 < out.ndim:  # one product, and not a stack of them to add up
        return _triangle(p.as_rows(share.mT).T @ p.as_rows(out.mT), lower)
    return _triangle(share @ out.mT, lower)


solve_triangular: Primitive = matrix_row(
    "solve_triangular", _solve_triangular, _triangle_rule, _right_side_rule
)

# The normal density of each row of x, around 0, as one row of logarithms


def _log_normal_rows(x: Value, cov: Value) -> Value:
    factor = cholesky(cov)
    squares = np.sum(solve_triangular(factor, x.mT, lower=True) ** 2, -2, keepdims=True)
    log_size = np.sum(np.log(np.diagonal(factor, 0, -2, -1))[..., None, :], -1, keepdims=True)
    return -0.5 * squares - (log_size + cov.shape[-1] * math.log(2 * math.pi) / 2)


def _divided(cov: Value, b: Value) -> Value:
    factor = cholesky(cov)
    return solve_triangular(factor.mT, solve_triangular(factor, b, lower=True), lower=False)


def covariance_share(g: Value, divided: Value, precision: Value) -> Value:
    total = p.reduce_sum(g, axis=(g.ndim - 1,), keepdims=True)
    return onto_lower_triangle((g * divided) @ divided.mT - total * precision) / 2


log_normal_rows = matrix_row(
    "log_multivariate_normal",
    _log_normal_rows,
    lambda g, out, x, cov: -(g * _divided(cov, x.mT)).mT,
    lambda g, out, x, cov: covariance_share(
        g, _divided(cov, x.mT), _divided(cov, np.eye(cov.shape[-1], dtype=cov.dtype))
    ),
    traceable=True,
)

# The exponential


def _expm(a: Value) -> Value:
    if a.itemsize <= 4:  # from 400 rows, SciPy's float32 result may have no right digit
        return _expm(a.astype(float)).astype(np.float32)
    gaps = abs(np.diff(a.diagonal(0, -2, -1)))
    if not ((gaps > 0) & (gaps < 1e-2)).any():
        return scipy.linalg.expm(a)
    # If it sees a triangle, SciPy divides by these gaps. A block in the corner hides the triangle.
    n = a.shape[-1]
    padded = np.zeros((*a.shape[:-2], n + 2, n + 2), a.dtype)
    padded[..., :n, :n], padded[..., n:, n:] = a, 1e-3
    return scipy.linalg.expm(padded)[..., :n, :n].copy()


def _expm_rule(g: Value, out: Value, a: Value) -> Value:
    """The exponential of [[aᵀ, g], [0, aᵀ]] has the share in its corner."""
    n, a, g, rows = a.shape[-1], cast(a.mT, float), cast(g, float), a.ndim - 2
    # The share is linear in g. A large g would cost digits, as would 1 where `a` has a tiny unit.
    exponent = _exponent(g) + np.maximum(_exponent(a), 0)
    top = p.concatenate(a, np.ldexp(g, -exponent), axis=rows + 1)
    bottom = p.concatenate(np.zeros(a.shape, a.dtype), a, axis=rows + 1)
    return np.ldexp(expm(p.concatenate(top, bottom, axis=rows))[..., :n, n:], exponent)


def _largest(a: Value) -> Value:
    return np.maximum.reduce(abs(a), (-2, -1), keepdims=True, initial=0)


_exponent = matrix_row("largest_exponent", lambda a: np.frexp(_largest(a))[1])
expm: Primitive = matrix_row("expm", _expm, _expm_rule)

# The square root


def _rounding(a: Value) -> Value:
    return 4 * a.shape[-1] * np.finfo(a.dtype).eps * _largest(a)


def _is_symmetric(a: Value) -> bool:
    """But for rounding, by each element's own row and column: one large variance hides nothing."""
    scales = np.sqrt(abs(a.diagonal(0, -2, -1)))
    slack = 32 * np.finfo(a.dtype).eps * scales[..., None] * scales[..., None, :]
    return bool((abs(a - a.mT) <= slack).all())


def _sqrtm(a: Value) -> Value:
    if not _is_symmetric(a):
        return _for_each(_real_root, a) if a.ndim == 2 else _for_each(_sqrtm, a)
    w, v = np.linalg.eigh(a)
    if (w < -_rounding(w[..., None, :])[..., 0]).any():
        raise np.linalg.LinAlgError(_NOT_REAL)
    return (v * np.sqrt(np.maximum(w, 0))[..., None, :]) @ v.mT


def _real_root(a: Value) -> Value:
    if not np.isfinite(a).all():
        return np.nan
    root = scipy.linalg.sqrtm(widened(a))
    if (abs(root.imag) > 100 * _rounding(root.real)).any():
        raise np.linalg.LinAlgError(_NOT_REAL)
    return root.real


_NOT_REAL = (
    "sqrtm: the matrix has a negative eigenvalue, so its square root is not real. If only rounding "
    "is to blame, add a little to its diagonal."
)


def _is_rounding(w: Value, v: Value, root: Value) -> Value:
    """Which of a root's eigenvalues `w` may be 0, but for its rounding or its square's."""
    cancelled = (abs(root) @ abs(v)).max(-2, initial=0)
    return abs(w) <= np.maximum(
        3 * np.finfo(root.dtype).eps ** 0.5 * cancelled, _rounding(root)[..., 0]
    )


def _sylvester(a: Value, b: Value) -> Value:
    """The x for which a @ x + x @ a = b, or NaN if `a` is singular."""
    if not _is_symmetric(a):
        return _for_each(_any_sylvester, a, b)
    w, v = np.linalg.eigh(widened(a))
    w = np.where(_is_rounding(w, v, a), np.nan, w)
    return v @ (v.mT @ b @ v / (w[..., None] + w[..., None, :])) @ v.mT


def _any_sylvester(a: Value, b: Value) -> Value:
    is_finite = np.isfinite(a).all() and np.isfinite(b).all()
    if not is_finite or _is_rounding(*np.linalg.eig(widened(a)), a).any():
        return np.nan
    a, b = widened(a), widened(b)
    size, size_of_b = _largest(a), _largest(b) + (not b.any())  # LAPACK alters what is tiny
    return scipy.linalg.solve_sylvester(a / size, a / size, b / size_of_b) * (size_of_b / size)


def _sylvester_rule(g: Value, out: Value, a: Value, b: Value) -> list[Value]:
    share = sylvester(a.mT, g)
    return [-(share @ out.mT + out.mT @ share), share]


sylvester: Primitive = matrix_row("sylvester", _sylvester, joint_rule=_sylvester_rule)
# From root @ root = a, a change of the root solves root @ change + change @ root = a's change.
sqrtm = matrix_row("sqrtm", _sqrtm, lambda g, out, a: sylvester(out.mT, g))

# The null space of a symmetric matrix

SINGULAR_BELOW = 1e6 * np.finfo(float).eps  # times the largest eigenvalue, as SciPy has it


def _null_projector(a: Value) -> Value:
    w, v = np.linalg.eigh(a)
    w = w[..., None, :]
    return (v * (abs(w) <= np.maximum(SINGULAR_BELOW * _largest(w), _rounding(w)))) @ v.mT


def _null_projector_rule(g: Value, out: Value, a: Value) -> Value:
    """For changes that keep the rank."""
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    pseudoinverse = solve_matrices(a + np.ldexp(out, _exponent(a)), identity - out)
    return -(pseudoinverse @ g @ out + out @ g @ pseudoinverse)


null_projector = matrix_row("null_projector", _null_projector, _null_projector_rule)
