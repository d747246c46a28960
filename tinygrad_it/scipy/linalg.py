"""`scipy.linalg`, for matrices or stacks of them. `overwrite_a` and its like never overwrite."""

import functools
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..core import rules as p
from ..core.table import Value
from ..ops import linalg
from ..ops.operands import as_floats, cast, reshaped
from . import matrices
from .fallback import scipys_own

__getattr__ = functools.partial(scipys_own, "linalg")

_IS_TRANSPOSED = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


def _square(a: Any, function: str, check_finite: bool = False) -> Value:
    a = as_floats(a)
    a = linalg.square_matrices(reshaped(a, (1, 1)) if a.ndim < 2 and a.size == 1 else a, function)
    return matrices.finite(a) if check_finite else a


def _solved(a: Value, b: Any, lower: bool, check_finite: bool, *transposes: bool) -> Value:
    """`b`, divided in turn by the triangle of `a` or by its transpose."""
    x = b = matrices.finite(as_floats(b)) if check_finite else as_floats(b)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(
            f"a triangular system of shapes {a.shape} and {b.shape}: b must be one vector of "
            f"length {a.shape[-1]}, or matrices with that many rows."
        )
    x = x if b.ndim > 1 else reshaped(x, (len(b), 1))
    for is_transposed in transposes:
        x = matrices.solve_triangular(a.mT if is_transposed else a, x, lower=lower != is_transposed)
    return x if b.ndim > 1 else reshaped(x, a.shape[:-1])


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The x for which a @ x = b, or with `trans`, a.T @ x = b. One triangle of `a` is read."""
    if trans not in _IS_TRANSPOSED:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    a = _square(a, "solve_triangular", check_finite)
    if unit_diagonal:
        a = p.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    return _solved(a, b, bool(lower), check_finite, _IS_TRANSPOSED[trans])


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The upper factor u of a = u.T @ u, or the `lower` one. The same triangle of `a` is read."""
    return linalg.cholesky(_square(a, "cholesky", check_finite), upper=not lower)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """The Cholesky factor and `lower`, for `cho_solve`."""
    return cholesky(a, lower, check_finite=check_finite), lower


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """The x for which a @ x = b, given `cho_factor(a)`."""
    c, lower = _square(c_and_lower[0], "cho_solve", check_finite), bool(c_and_lower[1])
    return _solved(c, b, lower, check_finite, not lower, lower)


def block_diag(*arrs: Any) -> Any:
    """The matrix that has these along its diagonal, and zeros elsewhere."""
    blocks = [np.atleast_2d(as_array(x)) for x in arrs or [np.empty(0)]]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in blocks])
    dtype = np.result_type(*[x.dtype for x in blocks])
    left, right, rows = 0, sum(x.shape[-1] for x in blocks), []
    for x in blocks:
        height, width = x.shape[-2:]
        right -= width
        before, after = (np.zeros((*stack, height, n), dtype) for n in (left, right))
        x = x if x.shape[:-2] == stack else np.broadcast_to(x, (*stack, height, width))
        rows.append(p.concatenate(before, cast(x, dtype), after, axis=len(stack) + 1))
        left += width
    return p.concatenate(*rows, axis=len(stack))


def expm(A: Any) -> Any:
    """The matrix exponential."""
    return matrices.expm(_square(A, "expm"))


def sqrtm(A: Any) -> Any:
    """The principal square root of a matrix. It must be real, as a covariance's is."""
    return matrices.sqrtm(_square(A, "sqrtm"))
