"""Least squares, QR factors and polynomial fits."""

from typing import Any

import numpy as np

from ..arraylike.dispatch import UnsupportedError, overloads
from ..core import rules as p
from ..core.table import Value, elementwise
from .decompositions import is_rounding, unique
from .linalg import matrix_row, solve_matrices
from .operands import (
    as_floats,
    cast,
    is_traced,
    leave_to_numpy_unless_tensor,
    picked,
    reshaped,
    reversed_along,
)

_QRResult: Any = type(np.linalg.qr([[1.0]]))


def _factors(stacked: Value, a: Value) -> tuple[Value, Value]:
    """Q is kept on top of R."""
    rows = a.shape[-2]
    return stacked[..., :rows, :], np.triu(stacked[..., rows:, :])


_independent = elementwise(
    "independent", unique.forward, *unique.rules, traceable=True, notation=unique.notation
)


def _unique_factors(stacked: Value, a: Value) -> tuple[Value, Value]:
    """A column that the earlier ones span leaves its vector, and all that follows, to rounding."""
    q, r = _factors(stacked, a)
    is_spanned = np.diagonal(is_rounding(r.mT, r.mT), 0, -2, -1)[..., None, :]
    so_far = np.cumsum(is_spanned, -1)
    return _independent(q, so_far > 0), _independent(r, so_far > is_spanned)


def _qr_rule(g: Value, out: Value, a: Value) -> Value:
    (q, r), (gq, gr) = _unique_factors(out, a), _factors(g, a)
    m = r @ gr.mT - gq.mT @ q
    return solve_matrices(r, (gq + q @ (np.tril(m) + np.tril(m, -1).mT)).mT).mT


_tall_qr = matrix_row("qr", lambda a: np.concatenate(np.linalg.qr(a), -2), _qr_rule)


@overloads(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if (a := as_floats(a)).ndim < 2:
        raise np.linalg.LinAlgError(f"np.linalg.qr needs matrices, not shape {a.shape}.")
    rows, columns = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or rows > columns):
        raise UnsupportedError(f"mode={mode!r} for shape {a.shape}")
    q, r = _unique_factors(_tall_qr(a[..., :rows] if columns > rows else a), a)
    if columns > rows:  # the first columns settle Q
        r = np.concatenate([r, q.mT @ a[..., rows:]], -1)
    return r if mode == "r" else _QRResult(q, r)


@overloads(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Value, Value, Value, Value]:
    a, b = as_floats(a), as_floats(b)
    leave_to_numpy_unless_tensor(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            "np.linalg.lstsq needs a matrix, and a vector or matrix with as many rows, not shapes "
            f"{a.shape} and {b.shape}."
        )
    dtype, eps = np.result_type(a.dtype, b.dtype), np.finfo(float).eps
    a, b = cast(a, float), cast(b, float)  # as NumPy does
    rcond = eps * max(a.shape) if rcond is None else rcond if 0 < rcond < 1 else eps / 2
    inverse, values = np.linalg.pinv(a, rcond), np.linalg.svdvals(a)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # 0 but for rounding, which it takes out of the gradient too
    rank = np.sum(values > rcond * values[:1], dtype=np.int32)
    residuals = np.sum(reshaped(b - a @ x, (len(b), b.size // max(len(b), 1))) ** 2, 0)
    if a.shape[0] > a.shape[1] and is_traced(rank):
        # Their shape depends on the rank, so a program that uses them has NumPy check it.
        plain_a, plain_b = (x.numpy() if hasattr(x, "requires_grad") else x for x in (a, b))
        numpys = np.linalg.lstsq(plain_a, plain_b, rcond)[1]
        residuals = p.where(np.isnan(numpys), numpys, picked(residuals, slice(len(numpys))))
    elif a.shape[0] <= a.shape[1] or rank < a.shape[1]:
        residuals = picked(residuals, slice(0))
    return cast(x, dtype), cast(residuals, dtype), rank, cast(values, dtype)


@overloads(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ValueError(f"np.vander needs a vector, not shape {x.shape}.")
    x = cast(x, np.promote_types(x.dtype, int))
    is_first = np.indices([len(x) if N is None else N])[0] == 0
    powers = np.cumprod(p.where(is_first, 1, x[:, None]), 1)
    return powers if increasing else reversed_along(powers, 1)


@overloads(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, terms = as_floats(x), as_floats(y), int(deg) + 1
    if terms < 1 or x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise ValueError(
            "np.polyfit needs a degree from 0 up, a vector x, and a row of y for each element, "
            f"not degree {deg} and shapes {x.shape} and {y.shape}."
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers, for_each_fit = np.vander(x, terms), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        if (w := as_floats(w)).shape != x.shape:
            raise ValueError(f"np.polyfit needs weights of x's shape {x.shape}, not {w.shape}.")
        powers, y = powers * w[:, None], y * w[for_each_fit]
    scale = np.linalg.norm(powers, axis=0)  # equal columns are better conditioned
    powers = powers / scale
    scaled, residuals, rank, values = lstsq(powers, y, rcond)
    coefficients = scaled / scale[for_each_fit]
    if full:
        return coefficients, residuals, rank, values, rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= terms:
        raise ValueError(f"a covariance needs more than {terms} points. Pass cov='unscaled'.")
    spread = np.linalg.inv(powers.T @ powers) / np.outer(scale, scale)
    noise = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return coefficients, (spread[..., None] if y.ndim > 1 else spread) * noise
