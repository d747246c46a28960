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
from .operands import as_floats, as_setting

_SVDResult: Any = type(np.linalg.svd([[1.0]]))
_EighResult: Any = type(np.linalg.eigh([[1.0]]))

# Repeated values. The rules for vectors leave out each gap that is only rounding, and whoever reads
# a vector beside such a gap reads it through `unique`, whose gradient is NaN there. So selection
# drops the NaN of a vector that is not read. A gradient that merely is 0 would not be safe: in
# (v * log(w)) @ v.T at w = 1, it stands for 0 / 0.


def _stretched(x: Value, mask: Value) -> Value:
    """As any elementwise row broadcasts. Under `vmap`, the mask alone may have the batch axis."""
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return x if shape == x.shape else p.broadcast_to(x, shape=shape)


unique = elementwise(
    "unique_vectors",
    _stretched,
    lambda g, out, x, mask: g * p.where(mask, np.nan, 1).astype(g.dtype),
    traceable=True,
    notation=lambda x, mask: x,
)


def _largest(x: Value, axis: Any) -> Value:
    return np.maximum.reduce(abs(x), axis, keepdims=True, initial=0)


def _rounding(x: Value) -> float:
    """Of float32's few digits, ordinary spectra need nearly all."""
    return 1e-13 if x.dtype.itemsize > 4 else 1e-6


def is_rounding(gaps: Value, values: Value) -> Value:
    """`values` are a row."""
    return abs(gaps) <= _rounding(values) * _largest(values, -1)


_is_repeated = matrix_row(
    "repeated",
    lambda values: is_rounding(values - values.mT, values).sum(-2, keepdims=True) > 1,
    traceable=True,
)


def _over(x: Value, gaps: Value, values: Value) -> Value:
    """`x / gaps`, and 0 where a gap is only rounding."""
    return x / p.where(is_rounding(gaps, values), np.inf, gaps)


@np.errstate(all="ignore")
def _curvature_lost(skew: Value, sizes: Value, values: Value) -> Value:
    """Where a second derivative, which divides rounding by a gap twice, could be off by 1%."""
    gaps, most = values - values.mT, _largest(sizes, -1)
    turns = _over(skew, gaps, values)
    scale = np.fmax(_largest(turns, (-2, -1)) / most, 1 / _largest(values, -1))
    rounding = (sizes + sizes.mT) / most * (np.finfo(values.dtype).eps / 2)
    return (rounding > 0.01 * (gaps * scale) ** 2) & ~is_rounding(gaps, values)


_is_curvature_lost = matrix_row("curvature_lost", _curvature_lost, traceable=True)


def _turns(m: Value, g: Value, values: Value) -> Value:
    """How fast each pair of vectors turns, from `m`: their gradient `g`, in their own basis.

    In float32 a gap may be real, and yet magnify the rounding of `g` and its own beyond use.
    """
    skew, gaps, sizes = (m - m.mT) / 2, values - values.mT, _largest(g, -2)
    # Only a second derivative passes through the gaps: forward mode follows `g` alone.
    turns = _over(skew, unique(gaps, _is_curvature_lost(skew, sizes, values)), values)
    if values.dtype.itemsize > 4:
        return turns
    noise = np.finfo(np.float32).eps / 2 * (sizes + sizes.mT + abs(turns * values))
    is_close = is_rounding(gaps / 10, values) & ~is_rounding(gaps, values)
    is_lost = is_close & (noise > 0.01 * abs(gaps) * _largest(turns, (-2, -1)))
    # Forward mode and second derivatives differentiate this, and have no `g` to judge by.
    return unique(turns, is_close) * p.where(is_lost, np.nan, 1).astype(turns.dtype)


# Singular values. In a = U diag(s) Vᵀ, U is kept on top of V.


def _factors(a: Value, full_matrices: bool = False) -> tuple[Value, Value]:
    """U and Vᵀ. They are NaN for a matrix with an infinity, on which LAPACK may never return."""
    if not (infinite := np.isinf(a)).any():
        return np.linalg.svd(a, full_matrices)[::2]
    lost = infinite.any((-2, -1), keepdims=True)
    u, vt = _factors(np.where(lost, 0, a), full_matrices)
    return np.where(lost, np.nan, u), np.where(lost, np.nan, vt)


def _vectors_forward(a: Value) -> Value:
    u, vt = _factors(a)
    return np.concatenate([u, vt.mT], -2)


def _halves(stacked: Value, a: Value) -> tuple[Value, Value]:
    return stacked[..., : a.shape[-2], :], stacked[..., a.shape[-2] :, :]


def _unique_halves(stacked: Value, a: Value, s: Value) -> tuple[Value, Value]:
    """The longer vectors of an oblong matrix also have unlisted fellows, whose value is 0."""
    (u, v), repeated = _halves(stacked, a), _is_repeated(s)
    with_zero = repeated | is_rounding(s, s)
    return (
        unique(u, with_zero if a.shape[-2] > a.shape[-1] else repeated),
        unique(v, with_zero if a.shape[-2] < a.shape[-1] else repeated),
    )


def _vectors_rule(g: Value, out: Value, a: Value) -> Value:
    s = singular_values(a)[..., None, :]
    (u, v), (gu, gv) = _unique_halves(out, a, s), _halves(g, a)
    in_u, in_v = u.mT @ gu, v.mT @ gv
    apart = in_u - in_v
    share = u @ (_turns(in_u + in_v, g, s) + _over((apart - apart.mT) / 2, s + s.mT, s)) @ v.mT
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also leave the space that they span
        return share + _over(gu - u @ in_u, s, s) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return share + u @ _over(gv - v @ in_v, s, s).mT
    return share


def _values_rule(g: Value, out: Value, a: Value) -> Value:
    u, v = _unique_halves(_singular_vectors(a), a, out[..., None, :])
    return (u * g[..., None, :]) @ v.mT


_singular_vectors = matrix_row("singular_vectors", _vectors_forward, _vectors_rule)
singular_values: Primitive = matrix_row("svdvals", np.linalg.svdvals, _values_rule)


@overloads(np.linalg.svdvals)
def svdvals(x: Any, /) -> Value:
    return abs(singular_values(as_floats(x)))  # which has the kink of a value at 0


def _extra_forward(a: Value) -> Value:
    u, vt = _factors(a, full_matrices=True)
    return (u if a.shape[-2] > a.shape[-1] else vt.mT)[..., min(a.shape[-2:]) :]


def _unique_extra(extra: Value, a: Value) -> Value:
    """Only a lone one is settled by being at right angles to the rest."""
    s = singular_values(a)[..., None, :]
    return unique(extra, is_rounding(s, s)[..., -1:] | (extra.shape[-1] > 1))


def _extra_rule(g: Value, out: Value, a: Value) -> Value:
    out, inverse = _unique_extra(out, a), pinv(a)
    return -out @ (inverse @ g).mT if a.shape[-2] > a.shape[-1] else -inverse.mT @ g @ out.mT


# The columns that make the U or V of an oblong matrix square.
_extra_vectors = matrix_row("extra_vectors", _extra_forward, _extra_rule)


def _mirrored(a: Any, function: str) -> Value:
    """What `hermitian=True` takes the matrix for."""
    return np.tril(a := square_matrices(a, function)) + np.tril(a, -1).mT


@overloads(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian and compute_uv:
        raise UnsupportedError("hermitian=True for the vectors")
    if not compute_uv:
        return svdvals(_mirrored(a, "np.linalg.svd") if hermitian else a)
    a = as_floats(a)
    values = singular_values(a)  # at 0 they take the slope that their vectors imply, and no kink
    u, v = _unique_halves(_singular_vectors(a), a, values[..., None, :])
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = np.concatenate([u, _unique_extra(_extra_vectors(a), a)], -1)
    elif full_matrices and a.shape[-2] < a.shape[-1]:
        v = np.concatenate([v, _unique_extra(_extra_vectors(a), a)], -1)
    return _SVDResult(u.copy(), values, v.mT.copy())


def _chain(x: Value, y: Value, z: Value) -> Value:
    """`x @ y @ z`, unless `x @ y` would be far the larger way round."""
    is_large = x.shape[-2] * y.shape[-1] > 64 * y.shape[-2] * z.shape[-1]
    return x @ (y @ z) if is_large else x @ y @ z


def _unspanned(x: Value, a: Value, inverse: Value) -> Value:
    """The part of `x` outside the span of a's columns. The rule multiplies its error by 1 / s²."""
    for _ in range(4):  # each turn takes away most of what rounding has left of the span
        x = x - _chain(a, inverse, x)
    rank = p.add_up(a * inverse.mT, axis=(a.ndim - 2, a.ndim - 1), keepdims=True)
    return p.keep(x, ~(rank > a.shape[-2] - 0.5))


def _at_one_rank(g: Value, out: Value, a: Value) -> Value:
    """Golub and Pereyra's rule, for changes that keep the rank."""
    if a.shape[-2] < a.shape[-1]:
        return _at_one_rank(g.mT, out.mT, a.mT).mT
    # It holds in any fixed basis. In this one, rounding at the size of 1 / s² stays with that s.
    v = _graded_basis(a, out)
    g, out, a = v.mT @ g, v.mT @ out, a @ v
    # These come first, or `out`³ may underflow.
    left, right = _unspanned(g.mT, a, out), _unspanned(g, a.mT, out.mT)
    share = _chain(left, out, out.mT) + _chain(right, out.mT, out).mT - _chain(out.mT, g, out.mT)
    return share @ v.mT


@np.errstate(all="ignore")
def _condition(a: Value, inverse: Value) -> Value:
    """Roughly, of the worst in the stack."""
    return _largest(abs(a).sum(-1), None) * _largest(abs(inverse).sum(-1), None)


@np.errstate(all="ignore")
def _basis_forward(a: Value, inverse: Value) -> Value:
    """The right singular vectors of a tall matrix, unless it is so tame that any basis will do."""
    if _condition(a, inverse) ** 2 * np.finfo(a.dtype).eps < 1e-4:
        return np.tile(np.eye(a.shape[-1], dtype=a.dtype), (*a.shape[:-2], 1, 1))
    return np.where(_inverts_rounding(a, inverse), np.nan, _factors(a)[1].mT)


def _inverts_rounding(a: Value, inverse: Value) -> Value:
    """By the condition number in the best units for its rows or columns, which cost no digits."""
    size = _largest(a, (-2, -1)).astype(float)
    squares, inverse_squares = (a / size) ** 2, (inverse.mT * size) ** 2
    conditions = [np.sqrt(squares.sum(i) * inverse_squares.sum(i)).sum(-1) for i in (-1, -2)]
    return np.minimum(*conditions)[..., None, None] * _rounding(a) > 1


_graded_basis = matrix_row("graded_basis", _basis_forward)


def _pseudoinverse_rule(g: Value, out: Value, a: Value, rcond: float) -> Value:
    is_faint = rcond <= max(1e-15, np.finfo(a.dtype).eps * max(a.shape[-2:]))
    missed = _faint_cut(g, a, out, rcond=rcond) if is_faint else _across_the_cutoff(g, a, rcond)
    return _at_one_rank(g, out, a) + missed


def _across_the_cutoff(g: Value, a: Value, rcond: float) -> Value:
    """What that rule misses by taking the singular values that were cut off for zeros."""
    s = singular_values(a)[..., None, :]
    u, v = _unique_halves(_singular_vectors(a), a, s)
    is_kept = s > rcond * s[..., :1]
    across = is_kept != is_kept.mT
    kept, cut = p.where(across, np.maximum(s, s.mT), 1), p.keep(np.minimum(s, s.mT), across)
    h = (v.mT @ g @ u).mT
    return (
        u
        @ (((h + h.mT) / (kept - cut) - (h - h.mT) / (kept + cut)) * (cut / kept) / (2 * kept))
        @ v.mT
    )


def _faint_cut_forward(g: Value, a: Value, inverse: Value, rcond: float) -> Value:
    if _condition(a, inverse) * rcond > 1e-2:
        return _across_the_cutoff(g, a, rcond)
    return np.zeros(np.broadcast_shapes(g.mT.shape, a.shape), np.result_type(g, a))


def _faint_cut_rule(
    h: Value, out: Value, g: Value, a: Value, inverse: Value, rcond: float
) -> Value:
    return h * p.where(_largest(out, (-2, -1)) > 0, np.nan, 0).astype(h.dtype)


# The same for a default cutoff. That mostly cuts zeros, far below the rest, and needs no vectors.
_faint_cut: Primitive = matrix_row(
    "faint_cut",
    _faint_cut_forward,
    lambda h, out, g, a, inverse, rcond: _faint_cut(h.mT, a, inverse, rcond=rcond).mT,
    _faint_cut_rule,
    lambda h, out, g, a, inverse, rcond: np.zeros(h.mT.shape, h.dtype),
)


def _pseudoinverse_forward(a: Value, **settings: Any) -> Value:
    if np.isinf(a).any():  # LAPACK may never return
        raise np.linalg.LinAlgError("a matrix that holds an infinity has no pseudoinverse.")
    return np.linalg.pinv(a, **settings)


_pseudoinverse = matrix_row("pinv", _pseudoinverse_forward, _pseudoinverse_rule)


@overloads(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Value:
    a = _mirrored(a, "np.linalg.pinv") if hermitian else as_floats(a)
    if rcond is not None and rtol is not ...:
        raise ValueError("rcond and rtol mean the same. Give only one.")
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    cutoff = rcond if rcond is not None else 1e-15 if rtol is ... else rtol
    if (cutoff := as_setting(cutoff, "the cutoff")).ndim:
        raise UnsupportedError("a cutoff for each matrix")
    return _pseudoinverse(a, rcond=float(cutoff))


# Eigenvalues. In a = V diag(w) Vᵀ, only the lower triangle of `a` is read.


def _eigenvalues_rule(g: Value, out: Value, a: Value) -> Value:
    v = unique(_eigenvectors(a), _is_repeated(out[..., None, :]))
    return onto_lower_triangle((v * g[..., None, :]) @ v.mT)


def _eigenvectors_rule(g: Value, out: Value, a: Value) -> Value:
    w = _eigenvalues(a)[..., None, :]
    v = unique(out, _is_repeated(w))
    return onto_lower_triangle(v @ _turns(v.mT @ g, g, w) @ v.mT)


_eigenvalues: Primitive = matrix_row("eigvalsh", np.linalg.eigvalsh, _eigenvalues_rule)
_eigenvectors: Primitive = matrix_row(
    "eigenvectors", lambda a: np.linalg.eigh(a)[1], _eigenvectors_rule
)
# The same vectors, with the signs that LAPACK gives them when it starts from the other triangle.
_upper_eigenvectors = matrix_row(
    "upper_eigenvectors", lambda a: np.linalg.eigh(a.mT, "U")[1], _eigenvectors_rule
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
    w, v = _eigenvalues(a), (_eigenvectors if UPLO.upper() == "L" else _upper_eigenvectors)(a)
    return _EighResult(w, unique(v, _is_repeated(w[..., None, :])))
