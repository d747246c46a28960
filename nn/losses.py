"""Losses. Each takes `(prediction, target, reduction)`, with reduction "mean", "sum" or "none"."""

import functools
from collections.abc import Callable
from typing import Any

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.table import Primitive, Settings, Value
from tinygrad_it.ops.checks import within
from tinygrad_it.ops.operands import as_floats

from .checks import in_dtype
from .ops import losses


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The squared difference."""
    prediction = _as_tensor(prediction)
    target = _like(prediction, target, "mse_loss")
    return _loss(losses.squared_error, losses.mean_squared_error, prediction, target, reduction)


def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean"
) -> ti.Tensor:
    """The cross-entropy of `sigmoid(prediction)` against targets between 0 and 1."""
    logits = _as_tensor(prediction)
    target = _probabilities(_like(logits, target, "binary_cross_entropy_with_logits"))
    each, mean = losses.binary_cross_entropy, losses.mean_binary_cross_entropy
    return _loss(each, mean, logits, target, reduction)


def cross_entropy(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The cross-entropy of `softmax(prediction)`, whose last axis holds the classes.

    `target` holds a class number for each example, or else a probability for each class.
    """
    logits, target = _as_tensor(prediction), as_data(target)
    shape = logits.shape
    if shape and target.shape == shape[:-1]:
        labels = target.numpy() if isinstance(target, ti.Tensor) else target
        labels = within(labels, **_label_limits(shape[-1]))
        labels = labels if labels.dtype.kind == "i" else labels.astype(int)
        return _loss(losses.cross_entropy, losses.mean_cross_entropy, logits, labels, reduction)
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
    return _reduce(losses.cross_entropy(logits, target), reduction)


def _as_tensor(prediction: Any) -> ti.Tensor:
    if isinstance(prediction, ti.Tensor) and prediction.dtype.kind == "f":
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


def _loss(
    each: Callable[..., Value],
    mean: Primitive,
    prediction: ti.Tensor,
    target: Value,
    reduction: str,
) -> ti.Tensor:
    if reduction == "mean" and target.size:
        return mean(prediction, target)
    return _reduce(each(prediction, target), reduction)


def _reduce(each: ti.Tensor, reduction: str) -> ti.Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    if reduction == "mean" and not each.size:
        raise ValueError(f"the mean loss of an empty batch, of shape {each.shape}, is undefined.")
    return each if reduction == "none" else getattr(each, reduction)()
