"""Linear systems, determinants and Cholesky factors, of matrices or stacks of them."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from ..arraylike.dispatch import overloads
from ..arraylike.indexing import getitem
from ..core import rules as p
from ..core.table import OVERLOADS, Family, Primitive, StandIn, Value, row
from .operands import as_floats, cast, require_square, reshaped

_SlogdetResult: Any = type(np.linalg.slogdet([[1.0]]))
_WELL_CONDITIONED = 1e5
_SLACK = 1e-13  # the rounding of a sum or a singular value, relative to the largest
_LOG_RANGE = 700  # of float64. A determinant may leave it though its cofactors do not
matrix_row = functools.partial(row, family=Family.MATRIX)


def square_matrices(a: Any, function: str) -> Value:
    a = as_floats(a)
    require_square(a, function)
    return a


# Solving


def _solve_rule(g: Value, out: Value, a: Value, b: Value) -> list[Value]:
    share = _solve_transposed(a, g)
    return [-share @ out.mT, share]


def _transposed_forward(a: Value, b: Value) -> Value:
    """The pivots that suit `a` may be the only good ones, as in a Vandermonde matrix.

    NumPy finds new ones for a transpose. Where they fail an equation, the inverse has the old.
    """
    if isinstance(a, StandIn) or isinstance(b, StandIn) or a.tobytes() == a.mT.tobytes():
        return solve_matrices(a.mT, b)
    dtype, a, b = np.result_type(a, b), a.astype(float, copy=False), b.astype(float, copy=False)
    x = solve_matrices(a.mT, b)
    with np.errstate(all="ignore"):
        if (fails := abs(a.mT @ x - b) > _SLACK * (abs(a.mT) @ abs(x))).any():
            better = (inv := inverse(a).mT) @ b
            better = better + inv @ (b - a.mT @ better)
            x = np.where((fails.any(-2) & np.isfinite(better).all(-2))[..., None, :], better, x)
    return x.astype(dtype, copy=False)


def _transposed_rule(g: Value, out: Value, a: Value, b: Value) -> list[Value]:
    share = solve_matrices(a, g)
    return [-out @ share.mT, share]


solve_matrices: Primitive = matrix_row("solve", np.linalg.solve, joint_rule=_solve_rule)
_solve_transposed: Primitive = matrix_row(
    "solve_transposed",
    _transposed_forward,
    joint_rule=_transposed_rule,
    traceable=True,
    notation=lambda a, b: solve_matrices(a.mT, b),
)
inverse = matrix_row("inv", np.linalg.inv, lambda g, out, a: -out.mT @ g @ out.mT)
OVERLOADS[np.linalg.inv] = lambda a: inverse(square_matrices(a, "np.linalg.inv"))


@overloads(np.linalg.solve)
def solve(a: Any, b: Any) -> Value:
    a, b = square_matrices(a, "np.linalg.solve"), as_floats(b)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(
            f"np.linalg.solve of shapes {a.shape} and {b.shape}: b must be one vector of length "
            f"{a.shape[-1]}, or matrices with that many rows. For a stack of vectors, pass "
            "b[..., None]."
        )
    if a.ndim == 2 and b.ndim > 2:  # as more columns, or each would get its own copy of `a`
        columns = np.moveaxis(b, -2, 0)
        solved = solve_matrices(a, reshaped(columns, (len(a), math.prod(columns.shape[1:]))))
        return np.moveaxis(reshaped(solved, columns.shape), 0, -2).copy()
    if b.ndim > 1:
        return solve_matrices(a, b)
    return reshaped(solve_matrices(a, reshaped(b, (*b.shape, 1))), a.shape[:-1])


# Determinants. The gradient is the matrix of cofactors, which a singular matrix has too.


@np.errstate(all="ignore")
def _cofactors_forward(a: Value) -> Value:
    """det(a) inv(a).T keeps the small cofactors that an SVD would drown, as of a triangle.

    But near a singular matrix, the two factors may have divided by different rounding errors.
    """
    wide, found = a.astype(float), np.array(np.nan)
    with contextlib.suppress(np.linalg.LinAlgError):
        signs, logs = (x[..., None, None] for x in np.linalg.slogdet(wide))
        in_range = abs(logs) < _LOG_RANGE
        inv = np.linalg.inv(np.where(in_range, wide, np.eye(a.shape[-1])))
        found = np.where(in_range, signs * np.exp(logs), np.nan) * inv.mT
        condition = abs(wide).sum(-1).max(-1, initial=0) * abs(inv).sum(-1).max(-1, initial=0)
        if in_range.all() and (condition < _WELL_CONDITIONED).all():
            return found.astype(a.dtype)
    rough, error = _cofactors_without_inverse(wide)
    agrees = (abs(found - rough) < error).all((-2, -1), keepdims=True)
    return np.where(agrees, found, rough).astype(a.dtype)


def _cofactors_without_inverse(a: Value) -> tuple[Value, Value]:
    """The cofactors of a product are the product of the cofactors, and a diagonal's are easy.

    Their sizes are multiplied as logarithms: in a large matrix, each alone may leave the range.
    The second result bounds their error.
    """
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a, logs = np.where(finite, a, 0), np.where(finite, 0, np.nan)
    for axis, across in ((a.ndim - 1, a.ndim - 2), (a.ndim - 2, a.ndim - 1)):
        sizes = abs(a).max(axis, keepdims=True)  # or the SVD would round small rows away
        is_other_zero = (sizes == 0).sum(across, keepdims=True) > (sizes == 0)
        a, own = a / (sizes := np.where(sizes, sizes, 1)), np.log(sizes)
        logs = logs + np.where(is_other_zero, -np.inf, own.sum(across, keepdims=True) - own)
    u, s, vt = np.linalg.svd(a)
    signs, s = np.sign(np.linalg.det(u @ vt))[..., None, None], s[..., None, :]
    # Each value may be off by the rounding of the largest, and all but the last are factors.
    sizes = np.exp(logs + np.log(s[..., :-1]).sum(-1, keepdims=True))
    most = np.exp(logs + np.log(s[..., :-1] + _SLACK * s[..., :1]).sum(-1, keepdims=True))
    return signs * sizes * ((u * np.where(s, s[..., -1:] / s, 1)) @ vt), most - sizes


def _cofactors_rule(g: Value, out: Value, a: Value) -> Value:
    # A determinant is linear in each row, so moving `a` along `g` replaces one row at a time.
    replaced = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    variants = p.where(replaced, g[..., None, :, :], a[..., None, :, :])
    return p.where(replaced, 0, _cofactors(variants)).sum(-3)


_cofactors: Primitive = matrix_row("cofactors", _cofactors_forward, _cofactors_rule)
_determinant = matrix_row(  # a cofactor may leave float32, though the share does not
    "det", np.linalg.det, lambda g, out, a: g[..., None, None] * _cofactors(cast(a, float))
)
OVERLOADS[np.linalg.det] = lambda a: _determinant(square_matrices(a, "np.linalg.det"))


def _slogdet_forward(a: Value) -> Value:
    """A primitive has one result, so the sign and the logarithm share a last axis."""
    both = np.empty((*a.shape[:-2], 2), a.dtype)
    both[..., 0], both[..., 1] = np.linalg.slogdet(a)
    return both


_sign_and_log = matrix_row(
    "slogdet", _slogdet_forward, lambda g, out, a: g[..., 1, None, None] * inverse(a).mT
)


@overloads(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    both = _sign_and_log(square_matrices(a, "np.linalg.slogdet"))
    return _SlogdetResult(getitem(both, index=(..., 0)), getitem(both, index=(..., 1)))


# Cholesky factors


@functools.lru_cache(1)
def _lower_half(n: int, dtype: np.dtype[Any]) -> Value:
    """Ones below the diagonal, and halves on it."""
    return np.tri(n, dtype=dtype) - np.eye(n, dtype=dtype) / 2


def onto_lower_triangle(share: Value) -> Value:
    """NumPy reads only the lower triangle, where each element also stands for its mirror image."""
    return (share + share.mT) * _lower_half(share.shape[-1], share.dtype)


def _cholesky_forward(a: Value) -> Value:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            f"np.linalg.cholesky of shape {a.shape}: the matrix is not positive definite. If only "
            f"rounding is to blame, add a little to its diagonal: a + 1e-6 * np.eye({a.shape[-1]})."
        ) from None


def _cholesky_rule(g: Value, out: Value, a: Value) -> Value:
    inv, lower_half = inverse(out), _lower_half(a.shape[-1], out.dtype)
    return onto_lower_triangle(inv.mT @ ((out.mT @ g) * lower_half) @ inv)


_cholesky = matrix_row("cholesky", _cholesky_forward, _cholesky_rule)


@overloads(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    a = square_matrices(a, "np.linalg.cholesky")
    return _cholesky(a.mT).mT.copy() if upper else _cholesky(a)
