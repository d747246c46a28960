"""Gradient clipping. Call it between `backward()` and `optimizer.step()`."""

import math
from collections.abc import Iterable, Iterator
from itertools import starmap

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.table import StandIn, Value
from tinygrad_it.ops.norms import sum_of_squares
from tinygrad_it.tensors.gradients import LOCK, due, overwrite_gradient

from ..checks import all_or_none, in_range
from ..state.members import is_result
from .gradients import refuse_bypassed_views, refuse_infinite
from .groups import distinct_tensors


def clip_grad_norm(params: Iterable[Tensor], max_norm: float) -> Value:
    """Scale the gradients so that, as one vector, they are at most `max_norm` long.

    Returns the length that they had.
    """
    limit = max_norm if max_norm == math.inf else in_range("max_norm", max_norm)
    with LOCK:
        gradients = _gradients("clip_grad_norm", params)
        norm = _norm([g for _, g in gradients])
        if isinstance(norm, StandIn) or norm == math.inf:
            refuse_infinite([g for _, g in gradients])
        scale = np.minimum(limit / (norm + 1e-6), 1.0)
        _replace([(tensor, _scaled(g, scale)) for tensor, g in gradients])
    return norm


def _scaled(g: Value, scale: Value) -> Value:
    if g.dtype.itemsize == 2:  # in float16, the scale itself could round to 0
        return (g.astype(float) * scale).astype(g.dtype)
    return g * (scale if scale.dtype is g.dtype else scale.astype(g.dtype))


def _norm(gradients: list[Value]) -> Value:
    norm = np.sqrt(sum(map(sum_of_squares, gradients)))
    may_have_overflowed = isinstance(norm, StandIn) or norm == math.inf
    if may_have_overflowed and (wide := [g for g in gradients if g.dtype == np.float64]):
        rescaled = np.sqrt(sum(sum_of_squares(g * 2.0**-600) for g in wide)) * 2.0**600
        return np.where((norm == math.inf) & (rescaled > 1e150), rescaled, norm)[()]
    return norm


def clip_grad_value(params: Iterable[Tensor], limit: float) -> None:
    """Move every element of the gradients into the range from `-limit` to `limit`."""
    limit = in_range("limit", limit)
    with LOCK:
        gradients = _gradients("clip_grad_value", params)
        _replace([(tensor, np.maximum(np.minimum(g, limit), -limit)) for tensor, g in gradients])


def _gradients(caller: str, params: Iterable[Tensor]) -> list[tuple[Tensor, Value]]:
    is_spent = isinstance(params, Iterator) and not getattr(params, "gi_frame", None)
    tensors = distinct_tensors(caller, [params] if isinstance(params, Tensor) else params)
    if not tensors and is_spent:
        raise ValueError(f"{caller} got an iterator that is used up. Make a list of it first.")
    if len(found := due(tensors)) < len(tensors):
        refuse_bypassed_views(tensors)
        if not found and tensors and all(map(is_result, tensors)):
            raise TypeError(f"{caller} takes the parameters, not gradients or other results.")
    return [(tensor, g) for _, tensor, g in found]


def _replace(gradients: list[tuple[Tensor, Value]]) -> None:
    all_or_none(lambda: list(starmap(overwrite_gradient, gradients)))
