"""Solving and inverting by halves where a quarter of the matrix is zero, as in a Cholesky factor.

NumPy has no triangular solver, and would factorise such a matrix again. Also singular values that
lie apart, and the pseudoinverse at full rank, whose rules need only the forward pass's factors.
"""

import operator

import numpy as np

from ..core.table import TABLE, Evaluated, Value
from ..ops import decompositions, linalg
from ..ops.ranges import lies_between
from . import limits
from .tools import forward_kernel, kernel


def _halves(a: Value) -> tuple[slice, slice] | None:
    """The unknowns that can be found without the others, and then those others."""
    if a.ndim == 2 and len(a) >= limits.HALVED_FROM and a.dtype == np.float64:
        head, tail = slice(len(a) // 2), slice(len(a) // 2, None)
        for first, rest, corner in ((head, tail, a[0, -1]), (tail, head, a[-1, 0])):
            if not corner and not a[first, rest].any():
                return (first, rest) if np.isfinite(a).all() else None  # NumPy spreads a NaN
    return None


@forward_kernel(linalg.solve_matrices)
def solve_by_halves(a: Value, b: Value) -> Value:
    """`np.linalg.solve`, for a matrix or a stack on the right."""
    halves = _halves(a) if b.ndim == 2 and len(a) >= 2 * limits.HALVED_FROM else None
    if halves is None or not np.isfinite(b).all():
        return np.linalg.solve(a, b)
    (first, rest), x = halves, np.empty(b.shape)
    x[first] = solve_by_halves(a[first, first], b[first])
    x[rest] = solve_by_halves(a[rest, rest], b[rest] - a[rest, first] @ x[first])
    return x


def _is_plain(a: Value) -> bool:
    return a.ndim == 2 and a.dtype.char == "d" and lies_between(a, -np.inf)


@kernel(decompositions.singular_values)
def _singular_values(a: Value) -> Evaluated | None:
    if not _is_plain(a):
        return None
    factors = np.linalg.svd(a, False) if a.size <= limits.SMALL else None  # at little more cost

    def rule(g: Value, out: Value, a: Value) -> Value:
        values = [*out.tolist(), 0.0]
        if not min(map(operator.sub, values, values[1:])) > 1e-10 * values[0]:  # a tie, or a zero
            return decompositions.singular_values.rules[0](g, out, a)
        u, _, vt = factors or np.linalg.svd(a, False)
        return (u * g).dot(vt)

    return factors.S if factors else np.linalg.svd(a, compute_uv=False), (rule,)


@kernel(TABLE["pinv"])
def _pseudoinverse(a: Value, rcond: float) -> Evaluated | None:
    if not _is_plain(a):
        return None
    u, s, vt = np.linalg.svd(a, False)
    if not s.item(-1) > max(rcond, 1e-3) * s.item(0) > 1e-100:  # the row's rule keeps more digits
        return None
    scales = 1.0 / s[:, None]

    def rule(g: Value, *values: Value, rcond: float) -> Value:
        if not _is_plain(g):
            return TABLE["pinv"].rules[0](g, *values, rcond=rcond)
        is_tall = len(u) >= vt.shape[1]
        long, short, g = (u, scales * vt, g) if is_tall else (vt.T, scales * u.T, g.T)
        inside = (h := short.dot(g)).dot(long)
        share = (h.T - long.dot(inside + inside.T)).dot(short)
        return share if is_tall else share.T

    return vt.T @ (scales * u.T), (rule,)


@forward_kernel(linalg.inverse)
def invert_by_halves(a: Value) -> Value:
    """`np.linalg.inv`."""
    if (halves := _halves(a)) is None:
        return np.linalg.inv(a)
    (first, rest), x = halves, np.zeros(a.shape)
    x[first, first] = invert_by_halves(a[first, first])
    x[rest, rest] = invert_by_halves(a[rest, rest])
    x[rest, first] = -(x[rest, rest] @ (a[rest, first] @ x[first, first]))
    return x
