"""Singular values, eigenvalues of symmetric matrices, and their vectors.

Values and vectors are separate primitives. Where two values are equal the vectors have no
derivative, and a function of the values alone must not meet that NaN.
"""

from typing import Any

import numpy as np

from ..arraylike.dispatch import UnsupportedError, overloads
from ..core import rules as p
from ..core.table import Primitive, Value
from .linalg import matrix_row, onto_lower_triangle, square_matrices
from .operands import as_floats

_SVDResult: Any = type(np.linalg.svd([[1.0]]))
_EighResult: Any = type(np.linalg.eigh([[1.0]]))

# Singular values. In a = U diag(s) Vᵀ, U is kept on top of V.


def _vectors_forward(a: Value) -> Value:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, vt.mT], -2)


def _halves(stacked: Value, a: Value) -> tuple[Value, Value]:
    return stacked[..., : a.shape[-2], :], stacked[..., a.shape[-2] :, :]


def _vectors_rule(g: Value, out: Value, a: Value) -> Value:
    (u, v), (gu, gv), s = _halves(out, a), _halves(g, a), singular_values(a)[..., None, :]
    same = np.eye(s.shape[-1], dtype=bool)
    gaps = p.where(same, 1, s**2 - s.mT**2)  # equal singular values give NaN
    in_u, in_v = u.mT @ gu, v.mT @ gv
    share = u @ (((in_u - in_u.mT) * s + s.mT * (in_v - in_v.mT)) / gaps) @ v.mT
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also leave the space that they span
        return share + ((gu - u @ in_u) / s) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return share + u @ ((gv - v @ in_v) / s).mT
    return share


def _values_rule(g: Value, out: Value, a: Value) -> Value:
    u, v = _halves(_singular_vectors(a), a)
    return (u * (g * np.sign(out))[..., None, :]) @ v.mT


_singular_vectors = matrix_row("singular_vectors", _vectors_forward, _vectors_rule)
singular_values: Primitive = matrix_row("svdvals", np.linalg.svdvals, _values_rule)


@overloads(np.linalg.svdvals)
def svdvals(x: Any, /) -> Value:
    return singular_values(as_floats(x))


@overloads(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    values = singular_values(a := as_floats(a))
    if not compute_uv:
        return values
    if full_matrices and a.shape[-2] != a.shape[-1]:
        raise UnsupportedError("the extra vectors that it returns unless full_matrices=False")
    u, v = _halves(_singular_vectors(a), a)
    return _SVDResult(u.copy(), values, v.mT.copy())


def _pseudoinverse_rule(g: Value, out: Value, a: Value) -> Value:
    """Golub and Pereyra's, for changes that keep the rank."""
    left, right = g.mT @ out @ out.mT, out.mT @ out @ g.mT
    return left - a @ (out @ left) + right - (right @ out) @ a - out.mT @ g @ out.mT


_pseudoinverse = matrix_row("pinv", np.linalg.pinv, _pseudoinverse_rule)


@overloads(np.linalg.pinv)
def pinv(a: Any) -> Value:
    return _pseudoinverse(as_floats(a))


# Eigenvalues. In a = V diag(w) Vᵀ, only the lower triangle of `a` is read.


def _eigenvalues_rule(g: Value, out: Value, a: Value) -> Value:
    v = _eigenvectors(a)
    return onto_lower_triangle((v * g[..., None, :]) @ v.mT)


def _eigenvectors_rule(g: Value, out: Value, a: Value) -> Value:
    w, same = _eigenvalues(a)[..., None, :], np.eye(a.shape[-1], dtype=bool)
    turns = p.keep((out.mT @ g) / p.where(same, 1, w - w.mT), ~same)
    return onto_lower_triangle(out @ turns @ out.mT)


_eigenvalues: Primitive = matrix_row("eigvalsh", np.linalg.eigvalsh, _eigenvalues_rule)
_eigenvectors: Primitive = matrix_row(
    "eigenvectors", lambda a: np.linalg.eigh(a)[1], _eigenvectors_rule
)


def _by_lower_triangle(a: Any, triangle: str, function: str) -> Value:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}.")
    a = square_matrices(a, function)
    return a if triangle.upper() == "L" else a.mT


@overloads(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Value:
    return _eigenvalues(_by_lower_triangle(a, UPLO, "np.linalg.eigvalsh"))


@overloads(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    a = _by_lower_triangle(a, UPLO, "np.linalg.eigh")
    return _EighResult(_eigenvalues(a), _eigenvectors(a))
