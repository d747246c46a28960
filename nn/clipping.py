"""Gradient clipping. Call it between `backward()` and `optimizer.step()`."""

import math
from collections.abc import Iterable

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.table import Value

from .optimizers import distinct_tensors, in_range


def clip_grad_norm(params: Iterable[Tensor], max_norm: float) -> Value:
    """Scale the gradients so that, as one vector, they are at most `max_norm` long.

    Returns the length that they had.
    """
    limit = max_norm if max_norm == math.inf else in_range("max_norm", max_norm)
    params = _with_gradients("clip_grad_norm", params)
    # In float64, because the square of an exploding float32 gradient would overflow.
    flat = [p._grad.astype(np.float64).reshape(-1) for p in params]
    norm = np.sqrt(sum(g @ g for g in flat))
    scale = np.minimum(limit / (norm + 1e-6), 1.0)
    for p in params:
        p._grad, p._grad_is_shared = p._grad * scale.astype(p.dtype), True
    return norm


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
