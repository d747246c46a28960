"""`Linear`, normalisation and the losses."""

import functools
from typing import Any

import numpy as np

from tinygrad_it.core.rules import in_runs
from tinygrad_it.core.table import Evaluated, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.tools import filled, forward_kernel, is_floats, kernel, run_blockwise

from ..ops import dense, losses

# On small matrices `.dot` takes half the time of `@`. On large ones it first clears its result.
_LINEAR_RULES = (
    lambda g, out, x, weight, bias: g.dot(weight),
    lambda g, out, x, weight, bias: (
        g.T.dot(x) if max(weight.size, len(g)) < limits.CACHED else in_runs(g.T, x)
    ),
    lambda g, out, x, weight, bias: (
        filled(1, len(g), g.dtype).dot(g) if len(g) <= limits.SAFE_TERMS else g
    ),
)


@kernel(dense.linear)
def _linear(x: Value, weight: Value, bias: Value) -> Evaluated | None:
    if type(x) is not np.ndarray or x.ndim != 2 or x.dtype != weight.dtype or x.itemsize < 4:
        return None
    return x.dot(weight.T) + bias, _LINEAR_RULES


run_blockwise(dense.standardise)


@kernel(losses.mean_squared_error)
def _mean_squared_error(x: Value, target: Value) -> Evaluated | None:
    if not is_floats(x) or x.size > limits.LARGE or x.shape != target.shape:
        return None
    error, scale = x - target, 2 / x.size
    rules = [lambda g, *_: error * (g * scale), lambda g, *_: error * (g * -scale)]
    return np.vdot(error, error) / x.size, rules


@forward_kernel(losses.mean_binary_cross_entropy)
def _mean_binary_cross_entropy(x: Value, target: Value) -> Value:
    if not is_floats(x) or x.size > limits.SMALL:
        return None
    each = losses.binary_cross_entropy.forward(x, target).ravel()
    return each.dot(filled(1, each.size, each.dtype)) / each.size


@functools.lru_cache(16)
def _row_starts(examples: int, classes: int) -> Value:
    return np.arange(0, examples * classes, classes)


@kernel(losses.mean_cross_entropy)
def _mean_cross_entropy(x: Value, labels: Value) -> Evaluated | None:
    """Measured from its true class, an example's loss is just the log of a total."""
    if not is_floats(x):
        return None
    n, classes = labels.size, x.shape[-1]
    at_labels = _row_starts(n, classes) + labels.ravel()
    shifted = x.reshape(n, classes) - x.take(at_labels)[:, None]
    if not shifted.item(shifted.argmax()) < 50:  # exp might overflow
        return None
    weights = np.exp(shifted, order="C")
    totals = weights.dot(filled(1, classes, x.dtype))

    def rule(g: Value, out: Value, x: Value, labels: Value) -> Value:
        g = g / n
        share = weights * (g / totals)[:, None]
        share.ravel()[at_labels] -= g
        return share.reshape(x.shape)

    each = np.log(totals)
    total = each.dot(filled(1, n, x.dtype)) if n <= limits.SMALL else each.sum()
    return total / n, [rule]


def operands(like: Value, a: float, b: float) -> tuple[Value, Value]:
    """NumPy takes as long to convert a Python number as to multiply a small array by it."""
    return _as_arrays(a, b, like.dtype) if type(like) is np.ndarray else (a, b)


@functools.lru_cache(16)
def _as_arrays(a: float, b: float, dtype: np.dtype[Any]) -> tuple[Value, Value]:
    return np.array(a, dtype), np.array(b, dtype)
