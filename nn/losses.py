"""Losses. Each takes `(prediction, target, reduction)`, with reduction "mean", "sum" or "none"."""

from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.activations import as_floats
from tinygrad_it.checks import within
from tinygrad_it.core import primitives as p
from tinygrad_it.core.arrays import as_array
from tinygrad_it.core.table import Value, elementwise, row

from .layers import in_dtype


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The squared difference."""
    prediction = _as_tensor(prediction)
    return _reduce(_squared_error(prediction, _like(prediction, target, "mse_loss")), reduction)


def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean"
) -> ti.Tensor:
    """The cross-entropy of `sigmoid(prediction)` against targets between 0 and 1."""
    logits = _as_tensor(prediction)
    target = _probabilities(_like(logits, target, "binary_cross_entropy_with_logits"))
    return _reduce(_binary_cross_entropy(logits, target), reduction)


def cross_entropy(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The cross-entropy of `softmax(prediction)`, whose last axis holds the classes.

    `target` holds a class number for each example, or else a probability for each class.
    """
    logits, target = _as_tensor(prediction), as_array(target)
    shape = logits.shape
    if shape and target.shape == shape[:-1]:
        labels = _labels(target.numpy() if isinstance(target, ti.Tensor) else target, shape[-1])
        return _reduce(_cross_entropy(logits, labels), reduction)
    if not shape or target.shape != shape:
        raise ValueError(
            f"cross_entropy got logits of shape {shape} and a target of shape {target.shape}. "
            f"The target needs shape {shape[:-1]} for labels, or {shape} for probabilities."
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


def _labels(target: Value, n_classes: int) -> Value:
    message = (
        f"cross_entropy has {n_classes} classes, so labels must be whole numbers from 0 to "
        f"{n_classes - 1}, but target{{position}} is {{value}}. Renumber them, or add outputs."
    )
    labels = within(target, low=0, high=n_classes - 1, whole=True, message=message)
    return labels if labels.dtype.kind == "i" else labels.astype(int)


def _reduce(losses: ti.Tensor, reduction: str) -> ti.Tensor:
    if reduction == "none":
        return losses
    if reduction not in ("mean", "sum"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    shape = losses.shape
    if reduction == "mean" and 0 in shape:
        raise ValueError(f"the mean loss of an empty batch, of shape {shape}, is undefined.")
    reduce = p.reduce_mean if reduction == "mean" else p.reduce_sum
    return reduce(losses, axis=tuple(range(len(shape))), keepdims=False)


def _is_label(logits: Value, labels: Value) -> Value:
    return labels[..., None] == np.arange(logits.shape[-1])


def _cross_entropy_forward(logits: Value, labels: Value) -> Value:
    logits = logits - np.maximum.reduce(logits, -1, keepdims=True)  # so that exp cannot overflow
    chosen = np.add.reduce(p.keep(logits, _is_label(logits, labels)), -1)
    return np.log(np.add.reduce(np.exp(logits), -1)) - chosen


_squared_error = elementwise(
    "squared_error",
    lambda x, target: (x - target) ** 2,
    lambda g, out, x, target: g * (2 * (x - target)),
    lambda g, out, x, target: g * (2 * (target - x)),
    traceable=True,
)
_binary_cross_entropy = elementwise(
    "binary_cross_entropy",
    lambda x, target: np.maximum(x, 0) - x * target + np.log1p(np.exp(-abs(x))),
    lambda g, out, x, target: g * (p.sigmoid(x) - target),
    lambda g, out, x, target: -g * x,
    traceable=True,
)
_cross_entropy = row(
    "cross_entropy",
    _cross_entropy_forward,
    lambda g, out, x, labels: g[..., None] * (ti.softmax(x) - _is_label(x, labels)),
    traceable=True,
)
