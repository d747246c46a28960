"""`Linear`, normalisation and the losses."""

import functools
from typing import Any

import numpy as np

from tinygrad_it.core.rules import as_rows, in_runs
from tinygrad_it.core.table import Evaluated, StandIn, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.fusing import by_lines
from tinygrad_it.kernels.tools import filled, forward_kernel, is_floats, kernel, run_blockwise
from tinygrad_it.ops.activations import line_sum
from tinygrad_it.ops.norms import sum_of_squares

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
    if not is_floats(x) or x.dtype != weight.dtype:
        return None
    is_short = x.ndim == 2 and len(x) <= limits.SAFE_TERMS
    # With a single number on one side, `.dot` takes 0 times NaN for 0.
    if is_short and 1 not in (x.size, weight.size, len(x) * len(weight)):
        return x.dot(weight.T) + bias, _LINEAR_RULES
    n, size = x.size // x.shape[-1], x.shape[-1]
    if min(n, len(weight)) >= 3 * size and n > limits.SAFE_TERMS and bias.dtype == x.dtype:
        # As one more weight, on an input of 1, the bias needs no pass over the wider result.
        ones, weights = np.empty((n, size + 1), x.dtype), np.column_stack([weight, bias])
        ones[:, :size], ones[:, size] = as_rows(x), 1
        return (ones @ weights.T).reshape(*x.shape[:-1], -1), _STACKED_LINEAR_RULES
    out = dense.times(x, weight.T)
    return np.add(out, bias, out if bias.dtype == out.dtype else None), _STACKED_LINEAR_RULES


def _column_sums(g: Value) -> Value:
    """Over all the axes but the last, or `g` itself to leave a long sum to backpropagation."""
    rows, run = as_rows(g), limits.SAFE_TERMS
    if len(rows) > run:
        if len(rows) % run or len(rows) > run * run:
            return g
        rows = filled(1, run, g.dtype) @ rows.reshape(-1, run, rows.shape[1])
    return filled(1, len(rows), g.dtype).dot(rows)


_STACKED_LINEAR_RULES = (*dense.linear.rules[:2], lambda g, *_: _column_sums(g))


run_blockwise(dense.standardise)
_in_blocks: Any = dense.standardise.kernel


@kernel(dense.standardise)
def _standardise(x: Value, axis: int, eps: float) -> Evaluated | None:
    """Keeps the scale for the rule, and makes few temporaries."""
    is_small = is_floats(x) and x.shape[axis] <= limits.SAFE_TERMS
    if not is_small or x.nbytes > limits.BLOCK_BYTES or axis != x.ndim - 1:
        return _in_blocks(x, axis=axis, eps=eps)
    rows, n = as_rows(x), x.shape[-1]

    def means(a: Value, b: Value = None) -> Value:
        """Of each row of `a`, or of `a * b`."""
        sums = a.dot(filled(1, n, a.dtype)) if b is None else np.einsum("ij,ij->i", a, b)
        return sums[:, None] / n

    standard = rows - means(rows)
    scale = dense.inverse_root(means(standard, standard) + eps)
    standard *= scale

    def rule(g: Value, *_: Value, **__: Any) -> Value:
        g = as_rows(g)
        share = standard * means(g, standard)
        share += means(g)
        np.subtract(g, share, share)
        share *= scale
        return share.reshape(x.shape)

    return standard.reshape(x.shape), [rule]


@kernel(losses.mean_squared_error)
def _mean_squared_error(x: Value, target: Value) -> Evaluated | None:
    if not is_floats(x) or x.shape != target.shape:
        return None
    error, scale = x - target, 2 / x.size
    rules = [lambda g, *_: error * np.asarray(g * scale), lambda g, *_: error * (g * -scale)]
    if x.size <= limits.LARGE:
        return (flat := error.ravel()).dot(flat) / x.size, rules
    with np.errstate(over="ignore"):
        total = sum_of_squares(error)
    return ((total / x.size).astype(error.dtype), rules) if total < 1e30 else None


@forward_kernel(losses.mean_binary_cross_entropy)
def _mean_binary_cross_entropy(x: Value, target: Value) -> Value:
    if not is_floats(x) or x.size > limits.SMALL:
        return None
    each = losses.binary_cross_entropy.forward(x, target).ravel()
    return each.dot(filled(1, each.size, each.dtype)) / each.size


@functools.lru_cache(16)
def _row_starts(examples: int, classes: int) -> Value:
    return np.arange(0, examples * classes, classes)


def _weights_and_totals(rows: Value, true: Value, axis: int) -> tuple[Value, Value]:
    return (weights := np.exp(rows - true)), line_sum(weights, axis)


@kernel(losses.mean_cross_entropy)
def _mean_cross_entropy(x: Value, labels: Value) -> Evaluated | None:
    """Measured from its true class, an example's loss is just the log of a total."""
    if not is_floats(x):
        return None
    n, classes = labels.size, x.shape[-1]
    at_labels = _row_starts(n, classes) + labels.ravel()

    def to_classes(v: Value) -> Value:
        """A number for each example, as an operand. NumPy is slow to start broadcasting."""
        return v.repeat(classes).reshape(n, classes) if x.size <= limits.HUGE else v[:, None]

    rows, true = x.reshape(n, classes), x.take(at_labels)
    found = x.size >= limits.NATIVE and by_lines(
        _weights_and_totals, [rows, true[:, None]], {"axis": 1}
    )
    if found and found[1].max() < 1e21:
        weights, totals = found[0], found[1][:, 0]
    else:
        shifted = rows - to_classes(true)
        if not shifted.item(shifted.argmax()) < 50:  # exp might overflow
            return None
        weights = np.exp(shifted, order="C")
        totals = weights.dot(filled(1, classes, x.dtype))

    def rule(g: Value, out: Value, x: Value, labels: Value) -> Value:
        g = np.asarray(g / n)
        share = weights * to_classes(g / totals)
        share.ravel()[at_labels] -= g
        return share.reshape(x.shape)

    each = np.log(totals)
    total = each.dot(filled(1, n, x.dtype)) if n <= limits.SMALL else each.sum()
    return total / n, [rule]


def operands(like: Value, a: float, b: float) -> tuple[Value, Value]:
    """NumPy takes as long to convert a Python number as to multiply a small array by it."""
    is_known = type(like) is np.ndarray and not isinstance(b, StandIn)
    return _as_arrays(a, b, like.dtype) if is_known else (a, b)


@functools.lru_cache(16)
def _as_arrays(a: float, b: float, dtype: np.dtype[Any]) -> tuple[Value, Value]:
    return np.array(a, dtype), np.array(b, dtype)
