"""Gradient clipping. Call it between `backward()` and `optimizer.step()`."""

import math
from collections.abc import Iterable

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.table import Value
from tinygrad_it.ops.norms import sum_of_squares
from tinygrad_it.tensors.gradients import due, marks_of, set_gradient

from ..checks import in_range
from .optimizers import distinct_tensors


def clip_grad_norm(params: Iterable[Tensor], max_norm: float) -> Value:
    """Scale the gradients so that, as one vector, they are at most `max_norm` long.

    Returns the length that they had.
    """
    limit = max_norm if max_norm == math.inf else in_range("max_norm", max_norm)
    gradients = _gradients("clip_grad_norm", params)
    norm = np.sqrt(sum(sum_of_squares(g) for _, g in gradients))
    scale = np.minimum(limit / (norm + 1e-6), 1.0)
    for parameter, g in gradients:
        set_gradient(parameter, g * scale.astype(g.dtype), marks_of(parameter) or ())
    return norm


def clip_grad_value(params: Iterable[Tensor], limit: float) -> None:
    """Move every element of the gradients into the range from `-limit` to `limit`."""
    limit = in_range("limit", limit)
    for parameter, g in _gradients("clip_grad_value", params):
        clipped = np.maximum(np.minimum(g, limit), -limit)
        set_gradient(parameter, clipped, marks_of(parameter) or ())


def _gradients(caller: str, params: Iterable[Tensor]) -> list[tuple[Tensor, Value]]:
    tensors = distinct_tensors(caller, [params] if isinstance(params, Tensor) else params)
    return [(tensor, g) for _, tensor, g in due(tensors)]
