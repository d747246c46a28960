"""Losses. Each takes `(prediction, target, reduction)`, with reduction "mean", "sum" or "none"."""

import functools
import math
from typing import Any
from weakref import ref

import numpy as np

import tinygrad_it as ti
from tinygrad_it.activations import as_floats
from tinygrad_it.checks import within
from tinygrad_it.core import primitives as p
from tinygrad_it.core.arrays import as_array
from tinygrad_it.core.graph import nobody
from tinygrad_it.core.quick import filled, sum_along
from tinygrad_it.core.table import NO_SETTINGS, Family, Rule, Settings, Value, row

from .layers import in_dtype


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The squared difference."""
    prediction = _as_tensor(prediction)
    return _squared_error(prediction, _like(prediction, target, "mse_loss"), reduction)


def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean"
) -> ti.Tensor:
    """The cross-entropy of `sigmoid(prediction)` against targets between 0 and 1."""
    logits = _as_tensor(prediction)
    target = _probabilities(_like(logits, target, "binary_cross_entropy_with_logits"))
    return _binary_cross_entropy(logits, target, reduction)


def cross_entropy(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The cross-entropy of `softmax(prediction)`, whose last axis holds the classes.

    `target` holds a class number for each example, or else a probability for each class.
    """
    logits, target = _as_tensor(prediction), as_array(target)
    shape = logits.shape
    if shape and target.shape == shape[:-1]:
        labels = target.numpy() if isinstance(target, ti.Tensor) else target
        check = within.forward if type(labels) is np.ndarray else within
        labels = check(labels, **_label_limits(shape[-1]))
        labels = labels if labels.dtype.kind == "i" else labels.astype(int)
        if reduction == "none":  # in steps, so that a row which a mask then drops leaves no NaN
            return -ti.log_softmax(logits)[_at_labels(labels)]
        return _cross_entropy(logits, labels, reduction)
    if not shape or target.shape != shape:
        raise ValueError(
            f"cross_entropy got logits of shape {shape} and a target of shape {target.shape}. "
            f"The target needs shape {shape[:-1]} for labels, or {shape} for probabilities. "
            "The classes are the last axis of the logits."
        )
    if shape[-1] == 1:
        raise ValueError(
            f"cross_entropy of logits of shape {shape} has one class, so it is always 0. Use "
            "binary_cross_entropy_with_logits, or give the model one output for each class."
        )
    target = _probabilities(in_dtype(target, logits.dtype))
    log_p = ti.log_softmax(logits)
    impossible = (log_p == -np.inf) & (target == 0)  # 0 log 0 is 0
    return _reduce(-(target * p.where(impossible, 0, log_p)).sum(-1), reduction)


def _as_tensor(prediction: Any) -> ti.Tensor:
    if isinstance(prediction, ti.Tensor) and prediction._value.dtype.kind == "f":
        return prediction
    prediction = as_floats(prediction)
    return prediction if isinstance(prediction, ti.Tensor) else ti.Tensor(prediction)


def _like(prediction: ti.Tensor, target: Any, loss: str) -> Value:
    target = in_dtype(target, prediction.dtype)
    if target.shape != prediction.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {prediction.shape} and a target of shape "
            f"{target.shape}. They must be equal, or broadcasting would compare the wrong pairs. "
            "Reshape one of them."
        )
    return target


def _probabilities(target: Value) -> Value:
    message = "a target must lie between 0 and 1, but target{position} is {value}. Rescale it."
    return within(target, low=0, high=1, whole=False, message=message)


@functools.cache
def _label_limits(n_classes: int) -> Settings:
    message = (
        f"cross_entropy has {n_classes} classes, so labels must be whole numbers from 0 to "
        f"{n_classes - 1}, but target{{position}} is {{value}}. Renumber them, or add outputs."
    )
    return {"low": 0, "high": n_classes - 1, "whole": True, "message": message}


class _Loss:
    """A loss for each example, and its mean as a single operation, which is much faster."""

    def __init__(self, name: str, forward: Rule, *rules: Rule, family: Family) -> None:
        def mean(x: Value, target: Value) -> Value:
            if type(x) is not np.ndarray:  # so that `vmap` knows `each` by its own rules
                return np.mean(self.each(x, target))
            each = forward(x, target)
            if each.size > 256 or each.itemsize == 2:
                return each.mean()
            return each.ravel().dot(filled(1, each.size, each.dtype)) / each.size

        def averaged(rule: Rule) -> Rule:
            return lambda g, out, x, target: rule(p.shared_out(g, target.size), None, x, target)

        self.each = row(name, forward, *rules, family=family, traceable=True)
        self.mean = row(f"mean_{name}", mean, *map(averaged, rules), traceable=True)

    def __call__(self, prediction: ti.Tensor, target: Value, reduction: str) -> ti.Tensor:
        if reduction != "mean":
            return _reduce(self.each(prediction, target), reduction)
        if not target.size:
            _reduce(prediction, reduction)
        return prediction._apply(self.mean, (prediction, target), NO_SETTINGS)


def _reduce(losses: ti.Tensor, reduction: str) -> ti.Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    if reduction == "mean" and not losses.size:
        raise ValueError(f"the mean loss of an empty batch, of shape {losses.shape}, is undefined.")
    return losses if reduction == "none" else getattr(losses, reduction)()


def _at_labels(labels: Value) -> tuple[Value, ...]:
    """The index of each example's true class."""
    if labels.ndim == 1:
        return np.arange(len(labels)), labels
    return *np.indices(labels.shape, sparse=True), labels


# What the last forward pass computed, so that its rule need not do it again. Arrays in a graph
# never change, so an entry is right until the next pass, or until its logits go.
_last_exponentials: dict[str, tuple[Any, ...]] = {}
_forget = functools.partial(_last_exponentials.pop, "of")  # Python code here would swallow a Ctrl-C


@functools.lru_cache(16)
def _row_starts(shape: tuple[int, ...]) -> Value:
    return np.arange(0, math.prod(shape), shape[-1]).reshape(shape[:-1])


def _exponentials(x: Value) -> tuple[Value, Value, Value]:
    shifted = x - np.maximum.reduce(x, -1, keepdims=True)  # so that exp cannot overflow
    weights = np.exp(shifted)
    return shifted, weights, sum_along(weights, -1)


def _cross_entropy_forward(x: Value, labels: Value) -> Value:
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.itemsize > 2:
        # Measured from the true class, the loss is just log(totals), if exp does not overflow.
        shifted = x - x.take(_row_starts(x.shape) + labels)[:, None]
        if shifted.item(shifted.argmax()) < 50:
            weights = np.exp(shifted, order="C")
            totals = sum_along(weights, -1)
            _last_exponentials["of"] = ref(x, _forget), weights, totals
            return np.log(totals)
    _forget(None)  # an entry may be of this very array, before it was written to
    shifted, _, totals = _exponentials(x)
    return np.log(totals) - shifted[_at_labels(labels)]


def _cross_entropy_rule(g: Value, out: Value, x: Value, labels: Value) -> Value:
    """g times the softmax, less g at the true class."""
    logits, weights, totals = _last_exponentials.get("of", (nobody, None, None))
    if logits() is not x:
        _, weights, totals = _exponentials(x)
    share = weights * (g / totals)[..., None]
    at_labels = _at_labels(labels)
    share[at_labels] = share[at_labels] - g
    return share


def _binary_cross_entropy_forward(x: Value, target: Value) -> Value:
    size, wrong = abs(x), abs((x > 0) - target)  # the probability on the other side from x
    return p.keep(size, wrong != 0) * wrong + np.log1p(np.exp(-size))  # an infinite x may be right


_squared_error = _Loss(
    "squared_error",
    lambda x, target: (x - target) ** 2,
    lambda g, out, x, target: 2 * g * (x - target),
    lambda g, out, x, target: 2 * g * (target - x),
    family=Family.ELEMENTWISE,
)
_binary_cross_entropy = _Loss(
    "binary_cross_entropy",
    _binary_cross_entropy_forward,
    lambda g, out, x, target: g * (p.sigmoid(x) - target),
    lambda g, out, x, target: -g * x,
    family=Family.ELEMENTWISE,
)
_cross_entropy = _Loss(
    "cross_entropy",
    _cross_entropy_forward,
    _cross_entropy_rule,
    family=Family.OTHER,
)
