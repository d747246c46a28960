"""Gradient clipping. Call it between `backward()` and `optimizer.step()`."""

import math
from collections.abc import Iterable

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.quick import is_large
from tinygrad_it.core.table import Value

from .optimizers import distinct_tensors, in_range


def clip_grad_norm(params: Iterable[Tensor], max_norm: float) -> Value:
    """Scale the gradients so that, as one vector, they are at most `max_norm` long.

    Returns the length that they had.
    """
    limit = max_norm if max_norm == math.inf else in_range("max_norm", max_norm)
    params = _with_gradients("clip_grad_norm", params)
    norm = np.sqrt(sum(_squared_length(p._grad) for p in params))
    scale = np.minimum(limit / (norm + 1e-6), 1.0)
    for p in params:
        p._grad, p._grad_is_shared = p._grad * scale.astype(p.dtype), True
    return norm


def _squared_length(g: Value) -> Value:
    if is_large(g):  # short sums of squares keep their digits even in float32
        rows, rest = np.split(g.ravel("K"), [g.size - g.size % 1024])
        rows = rows.reshape(-1, 1024)
        with np.errstate(all="ignore"):
            total = np.vecdot(rows, rows).sum(dtype=np.float64) + rest.dot(rest)
        if 1e-20 < total < 1e30:
            return total
    g = g.astype(np.float64)  # the square of an exploding float32 gradient would overflow
    return np.vdot(g, g) if type(g) is np.ndarray else (g * g).sum()


def clip_grad_value(params: Iterable[Tensor], limit: float) -> None:
    """Move every element of the gradients into the range from `-limit` to `limit`."""
    limit = in_range("limit", limit)
    for p in _with_gradients("clip_grad_value", params):
        p._grad, p._grad_is_shared = np.maximum(np.minimum(p._grad, limit), -limit), True


def _with_gradients(caller: str, params: Iterable[Tensor]) -> list[Tensor]:
    """As in `step()`, gradients that an earlier step used count only if there are no others."""
    tensors = distinct_tensors(caller, [params] if isinstance(params, Tensor) else params)
    tensors = [p for p in map(Tensor._local, tensors) if p._grad is not None]
    return [p for p in tensors if not p._grad_used_by] or tensors
