"""Singular values, eigenvalues of symmetric matrices, and their vectors.

Values and vectors are separate primitives. Where two values are equal their vectors have no
derivative, and a function of the values, or of the other vectors, must not meet that NaN.
"""

from typing import Any

import numpy as np

from ..arraylike.dispatch import UnsupportedError, overloads
from ..core import rules as p
from ..core.table import Primitive, Value, elementwise
from .linalg import matrix_row, onto_lower_triangle, square_matrices
from .operands import as_floats

_SVDResult: Any = type(np.linalg.svd([[1.0]]))
_EighResult: Any = type(np.linalg.eigh([[1.0]]))

# Repeated values. The rules for vectors leave out each gap that is only rounding, and whoever reads
# a vector beside such a gap reads it through `unique`, whose gradient is NaN there. So selection
# drops the NaN of a vector that is not read. A gradient that merely is 0 would not be safe: in
# (v * log(w)) @ v.T at w = 1, it stands for 0 / 0.

unique = elementwise(
    "unique_vectors",
    lambda x, mask: x,
    lambda g, out, x, mask: g * p.where(mask, np.nan, 1).astype(g.dtype),
    traceable=True,
    notation=lambda x, mask: x,
)


def _is_rounding(gaps: Value, values: Value) -> Value:
    """`values` are a row. Of float32's few digits, ordinary spectra need nearly all."""
    tolerance = 1e-13 if values.dtype.itemsize > 4 else 1e-6
    return abs(gaps) <= tolerance * np.maximum.reduce(abs(values), -1, keepdims=True, initial=0)


_is_repeated = matrix_row(
    "repeated",
    lambda values: _is_rounding(values - values.mT, values).sum(-2, keepdims=True) > 1,
    traceable=True,
)


def _over(x: Value, gaps: Value, values: Value) -> Value:
    """`x / gaps`, and 0 where a gap is only rounding."""
    return x / p.where(_is_rounding(gaps, values), np.inf, gaps)


# Singular values. In a = U diag(s) Vᵀ, U is kept on top of V.


def _vectors_forward(a: Value) -> Value:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, vt.mT], -2)


def _halves(stacked: Value, a: Value) -> tuple[Value, Value]:
    return stacked[..., : a.shape[-2], :], stacked[..., a.shape[-2] :, :]


def _unique_halves(stacked: Value, a: Value, s: Value) -> tuple[Value, Value]:
    """The longer vectors of an oblong matrix also have unlisted fellows, whose value is 0."""
    (u, v), repeated = _halves(stacked, a), _is_repeated(s)
    with_zero = repeated | _is_rounding(s, s)
    return (
        unique(u, with_zero if a.shape[-2] > a.shape[-1] else repeated),
        unique(v, with_zero if a.shape[-2] < a.shape[-1] else repeated),
    )


def _vectors_rule(g: Value, out: Value, a: Value) -> Value:
    s = singular_values(a)[..., None, :]
    (u, v), (gu, gv) = _unique_halves(out, a, s), _halves(g, a)
    in_u, in_v = u.mT @ gu, v.mT @ gv
    turn_u, turn_v = (in_u - in_u.mT) / 2, (in_v - in_v.mT) / 2
    share = u @ (_over(turn_u + turn_v, s - s.mT, s) + _over(turn_u - turn_v, s + s.mT, s)) @ v.mT
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also leave the space that they span
        return share + _over(gu - u @ in_u, s, s) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return share + u @ _over(gv - v @ in_v, s, s).mT
    return share


def _values_rule(g: Value, out: Value, a: Value) -> Value:
    u, v = _unique_halves(_singular_vectors(a), a, out[..., None, :])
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
    u, v = _unique_halves(_singular_vectors(a), a, values[..., None, :])
    return _SVDResult(u.copy(), values, v.mT.copy())


def _pseudoinverse_rule(g: Value, out: Value, a: Value) -> Value:
    """Golub and Pereyra's, for changes that keep the rank."""
    left, right = g.mT - a @ (out @ g.mT), g.mT - g.mT @ out @ a  # first, or `out`³ may underflow
    return left @ out @ out.mT + out.mT @ (out @ right) - out.mT @ g @ out.mT


_pseudoinverse = matrix_row("pinv", np.linalg.pinv, _pseudoinverse_rule)


@overloads(np.linalg.pinv)
def pinv(a: Any) -> Value:
    return _pseudoinverse(as_floats(a))


# Eigenvalues. In a = V diag(w) Vᵀ, only the lower triangle of `a` is read.


def _eigenvalues_rule(g: Value, out: Value, a: Value) -> Value:
    v = unique(_eigenvectors(a), _is_repeated(out[..., None, :]))
    return onto_lower_triangle((v * g[..., None, :]) @ v.mT)


def _eigenvectors_rule(g: Value, out: Value, a: Value) -> Value:
    w = _eigenvalues(a)[..., None, :]
    v = unique(out, _is_repeated(w))
    return onto_lower_triangle(v @ _over(v.mT @ g, w - w.mT, w) @ v.mT)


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
    w = _eigenvalues(a)
    return _EighResult(w, unique(_eigenvectors(a), _is_repeated(w[..., None, :])))
