"""The losses of each example, and their means."""

import math
from collections.abc import Callable

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.rules import keep, sigmoid
from tinygrad_it.core.table import Primitive, Rule, Value, elementwise, row
from tinygrad_it.ops.ranges import widened
from tinygrad_it.ops.reductions import shared_out


def _mean_of(each: Primitive, notation: str | Callable[..., Value]) -> Primitive:
    def averaged(rule: Rule) -> Rule:
        return lambda g, out, x, target: rule(shared_out(g, target.size), None, x, target)

    return row(
        f"mean_{each.name}",
        lambda x, target: np.mean(each(x, target)),
        *map(averaged, each.rules),
        traceable=True,
        shortcut=True,
        notation=notation,
        role=each.role,
    )


def _squared_error(x: Value, target: Value) -> Value:
    return (x - target) ** 2


squared_error = elementwise(
    "squared_error",
    _squared_error,
    lambda g, out, x, target: 2 * g * (x - target),
    lambda g, out, x, target: 2 * g * (target - x),
    traceable=True,
    notation=_squared_error,
    role="loss",
)
mean_squared_error = _mean_of(squared_error, lambda x, target: _squared_error(x, target).mean())


def _binary_cross_entropy(x: Value, target: Value) -> Value:
    size, wrong = abs(x), abs((x > 0) - target)  # the probability on the other side from x
    return keep(size, wrong != 0) * wrong + np.log1p(np.exp(-size))  # an infinite x may be right


binary_cross_entropy = elementwise(
    "binary_cross_entropy",
    _binary_cross_entropy,
    lambda g, out, x, target: g * (sigmoid(x) - target),
    lambda g, out, x, target: -g * x,
    traceable=True,
    notation="bce",
    role="loss of logits",
)
mean_binary_cross_entropy = _mean_of(binary_cross_entropy, "bce")


def _log(p: Value) -> Value:
    """The logarithm, but at least -100, as in PyTorch."""
    return np.where(p == 0, -100, np.maximum(np.log(p + (p == 0)), -100))


def _surprise_rule(g: Value, out: Value, p: Value, target: Value) -> Value:
    """Where the loss is cut off, as at 0 and 1, it is PyTorch's: finite, and pointing inward."""
    spread = widened(p) * (1 - p)
    least = 1e6 * float(np.finfo(spread.dtype).smallest_normal)  # so that it cannot overflow
    return g * (p - target) / np.where(spread < math.exp(-100), 1e-12, np.maximum(spread, least))


# Binary cross-entropy of a probability.
surprise = elementwise(
    "surprise",
    lambda p, target: -(target * _log(p) + (1 - target) * _log(1 - p)),
    _surprise_rule,
    lambda g, out, p, target: g * (_log(1 - p) - _log(p)),
    traceable=True,
    notation="bce",
    role="loss",
)


def at_labels(x: Value, labels: Value) -> Value:
    return x[(*np.indices(labels.shape, sparse=True), labels)]


def cross_entropy(logits: Value, target: Value) -> Value:
    """The loss of each example, against its label or against a probability for each class."""
    log_p = ti.log_softmax(logits)
    if target.ndim < logits.ndim:
        return -at_labels(log_p, target)
    impossible = (log_p == -np.inf) & (target == 0)  # 0 log 0 is 0
    return -(target * np.where(impossible, 0, log_p)).sum(-1)


one_hot = row(
    "onehot",
    lambda labels, classes, dtype: (labels[..., None] == np.arange(classes)).astype(dtype),
    traceable=True,
)


def _error(logits: Value, labels: Value) -> Value:
    return ti.softmax(logits) - one_hot(labels, classes=logits.shape[-1], dtype=logits.dtype)


mean_cross_entropy = row(
    "mean_cross_entropy",
    lambda logits, labels: cross_entropy(logits, labels).mean(),
    lambda g, out, logits, labels: shared_out(g, labels.size) * _error(logits, labels),
    traceable=True,
    shortcut=True,
    notation="cross_entropy",
    role="loss of logits",
)


def _count(counted: Value, like: Value) -> Value:
    return counted.sum().astype(np.result_type(like.dtype, np.float32))


def _mean_where(logits: Value, labels: Value, counted: Value) -> Value:
    each = keep(cross_entropy(logits, labels), counted)
    return (each.sum(dtype=_count(counted, each).dtype) / _count(counted, each)).astype(each.dtype)


def _counted_rule(g: Value, out: Value, logits: Value, labels: Value, counted: Value) -> Value:
    each = (g / _count(counted, g)).astype(g.dtype)
    return keep(each * _error(logits, labels), counted[..., None])


# The mean over the examples that are `counted`. A compiled loss is always this one.
counted_cross_entropy = row(
    "counted_cross_entropy",
    _mean_where,
    _counted_rule,
    traceable=True,
    shortcut=True,
    notation="cross_entropy",
    role="loss of logits",
)
