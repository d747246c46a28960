"""Batch normalisation, in few passes over the batch."""

import math

import numpy as np

from tinygrad_it.core.table import Evaluated, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.native import at_once
from tinygrad_it.kernels.tools import filled, forward_kernel, is_floats, kernel, once_for_each
from tinygrad_it.ops.activations import line_sum

from ..ops import dense


class _Columns:
    """A matrix's columns, less their means. NumPy is slow on short rows, so several are joined."""

    def __init__(self, rows: Value) -> None:
        self.n, self.features = rows.shape
        self.joined = math.gcd(self.n, 64) if self.n > limits.SAFE_TERMS else 1
        rows = self.widened(rows)
        self.mean = self.sums(rows) / self.n
        self.centred = rows - self.tiled(self.mean)
        self.variance = self.sums(self.centred, self.centred) / self.n

    def widened(self, rows: Value) -> Value:
        return rows.reshape(-1, self.joined * self.features)

    def tiled(self, row: Value) -> Value:
        return row if self.joined == 1 else row[None].repeat(self.joined, 0).ravel()

    def sums(self, a: Value, b: Value = None) -> Value:
        """Of each column of `a`, or of `a * b`."""

        def short_sum(rows: slice) -> Value:
            if b is None:
                return filled(1, len(a[rows]), a.dtype).dot(a[rows])
            return np.einsum("ij,ij->j", a[rows], b[rows])

        if self.n <= (run := limits.SAFE_TERMS):
            return short_sum(slice(None))
        runs = [short_sum(slice(start, start + run)) for start in range(0, len(a), run)]
        return np.reshape(runs, (-1, self.features)).sum(0, float).astype(a.dtype)


def _shares(g: Value, x: Value, weight: Value, eps: float) -> list[Value]:
    """Those of all three rules, which need the same two sums."""
    centred, scale = dense.centred_and_scale(x, 0, eps)
    shift, stretch = line_sum(g, 0), line_sum(g * centred, 0) * scale
    rest = g - (centred * (stretch * scale / len(x)) + shift / len(x))
    return [rest * (scale * weight), stretch[0], shift[0]]


def _natively(x: Value, weight: Value, bias: Value, eps: float) -> Evaluated | None:
    @once_for_each
    def shares(g: Value) -> list[Value]:
        return at_once(_shares, g, x, weight, eps=eps) or _shares(g, x, weight, eps)

    found = at_once(dense.batch_norm.forward, x, weight, bias, finite=1, eps=eps)
    return (found[0], [lambda g, *_, eps, i=i: shares(g)[i] for i in range(3)]) if found else None


@forward_kernel(dense.moments)
def _moments(rows: Value) -> Value:
    if not is_floats(rows):
        return None
    if rows.size >= limits.NATIVE and (found := at_once(dense.moments.forward, rows, finite=1)):
        return found[0]
    columns = _Columns(rows)
    return np.array([columns.mean, columns.variance])


@kernel(dense.batch_norm)
def _batch_norm(rows: Value, weight: Value, bias: Value, eps: float) -> Evaluated | None:
    if not all(is_floats(x) and x.dtype == rows.dtype for x in (rows, weight, bias)):
        return None
    if rows.size >= limits.NATIVE and (found := _natively(rows, weight, bias, eps)):
        return found
    columns = _Columns(rows)
    centred, sums, tiled, widened = columns.centred, columns.sums, columns.tiled, columns.widened
    scale = dense.inverse_root(columns.variance + eps)
    stretch = tiled(scale * weight)
    if not (np.isfinite(stretch).all() and scale.all()):
        return None
    out = centred * stretch
    out += tiled(bias)

    def input_rule(g: Value, *_: Value, eps: float) -> Value:
        g = widened(g)
        share = centred * tiled(sums(g, centred) * scale * scale / columns.n)
        share += tiled(sums(g) / columns.n)
        np.subtract(g, share, share)
        share *= stretch
        return share.reshape(rows.shape)

    return out.reshape(rows.shape), [
        input_rule,
        lambda g, *_, eps: sums(widened(g), centred) * scale,
        lambda g, *_, eps: sums(widened(g)),
    ]
