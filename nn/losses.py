"""Losses. Each takes `(prediction, target, reduction)`, with reduction "mean", "sum" or "none"."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.rules import keep
from tinygrad_it.core.table import Primitive, Settings, StandIn, Value
from tinygrad_it.kernels.tools import are_integers_in
from tinygrad_it.modes import current_tracer
from tinygrad_it.ops.checks import OutOfRangeError, within
from tinygrad_it.ops.operands import as_floats, cast, picked
from tinygrad_it.ops.ranges import widened
from tinygrad_it.tensors import value_of

from .arguments import UNNAMED, refuse_moved_columns
from .checks import broadcasts_to, in_class_order, in_dtype, unlabelled
from .columns import is_table, refuse_other_order
from .ops import losses

_CLASSES_LAST = "The classes are the last axis."
# What each mean over labels has divided by, for `fit` to join the means of batches.
divisors: ContextVar[list[float] | None] = ContextVar("divisors", default=None)


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The squared difference."""
    prediction = _as_tensor(prediction, target)
    target = _like(prediction, target, "mse_loss")
    return _loss(losses.squared_error, losses.mean_squared_error, prediction, target, reduction)


def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> ti.Tensor:
    """The absolute difference."""
    prediction = _as_tensor(prediction, target)
    return _reduce(abs(prediction - _like(prediction, target, "l1_loss")), reduction)


def huber_loss(
    prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0
) -> ti.Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"delta must be more than 0, not {delta!r}.")
    prediction, delta = _as_tensor(prediction, target), float(delta)
    error = prediction - _like(prediction, target, "huber_loss")
    slope = np.clip(error, -delta, delta)
    return _reduce(slope * (error - slope / 2), reduction)


def binary_cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, weight: Any = None
) -> ti.Tensor:
    """The cross-entropy of probabilities against targets between 0 and 1. It is at most 100."""
    p = _as_tensor(prediction, target)
    target = _probabilities(_like(p, target, "binary_cross_entropy"))
    message = (
        "binary_cross_entropy takes probabilities, but prediction{position} is {value}. For "
        "logits, use binary_cross_entropy_with_logits."
    )
    within(value_of(p), low=0, high=1, whole=False, message=message)
    each = losses.surprise(p, target)
    return _reduce(each if weight is None else each * _broadcast(p, weight, "weight"), reduction)


def binary_cross_entropy_with_logits(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    pos_weight: Any = None,
) -> ti.Tensor:
    """The cross-entropy of `sigmoid(prediction)` against targets between 0 and 1.

    `weight` scales each element's loss, and `pos_weight` the part of it that a target of 1 causes.
    """
    logits = _as_tensor(prediction, target)
    target = _probabilities(_like(logits, target, "binary_cross_entropy_with_logits"))
    loss, mean = losses.binary_cross_entropy, losses.mean_binary_cross_entropy
    if weight is None and pos_weight is None:
        return _loss(loss, mean, logits, target, reduction)
    if pos_weight is None:
        each = loss(logits, target)
    else:
        positive = _broadcast(logits, pos_weight, "pos_weight") * target
        each = _weighed(ti.softplus(-logits), positive) + _weighed(ti.softplus(logits), 1 - target)
    each = each if weight is None else each * _broadcast(logits, weight, "weight")
    return _reduce(each, reduction)


def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> ti.Tensor:
    """The cross-entropy of `softmax(prediction)`, whose last axis holds the classes.

    `target` holds a class number for each example, or else a probability for each class. `weight`
    has a factor for each class, and examples labelled `ignore_index` do not count.
    `label_smoothing` is the share of each target that is spread evenly over the classes.
    """
    logits, target = _as_tensor(prediction, target), as_data(target)
    shape, weight = logits.shape, weight if weight is None else _for_each_class(logits, weight)
    _refuse_classes_second(shape, target.shape, "cross_entropy")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing!r}.")
    if shape and target.shape == shape[:-1]:
        labels, counted = _labels(target, shape[-1], ignore_index, "cross_entropy")
        _note_divisor(labels, counted, weight, reduction)
        if weight is None and not label_smoothing and reduction == "mean" and labels.size:
            if counted is None:
                return losses.mean_cross_entropy(logits, labels)
            return losses.counted_cross_entropy(logits, labels, counted)
        log_p = ti.log_softmax(logits)
        return _of_labels(log_p, labels, counted, weight, label_smoothing, reduction)
    if not shape or target.shape != shape:
        raise ValueError(
            f"cross_entropy got logits of shape {shape} and a target of shape {target.shape}. "
            f"The target needs shape {shape[:-1]} for labels, or {shape} for probabilities. "
            + _CLASSES_LAST
        )
    if shape[-1] == 1:
        raise ValueError(
            f"cross_entropy of logits of shape {shape} has one class, so it is always 0. Use "
            "binary_cross_entropy_with_logits, or give the model one output for each class."
        )
    if ignore_index >= 0:
        raise ValueError("ignore_index needs labels, but the target holds probabilities.")
    target = _probabilities(in_dtype(target, logits.dtype))
    if label_smoothing:
        target = target * (1 - float(label_smoothing)) + float(label_smoothing) / shape[-1]
    target = target if weight is None else target * weight
    return _reduce(losses.cross_entropy(logits, target), reduction)


def nll_loss(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = -100,
) -> ti.Tensor:
    """`cross_entropy` for labels, of a prediction that has been through `log_softmax` already."""
    log_p, target = _as_tensor(prediction, target), as_data(target)
    _refuse_classes_second(log_p.shape, target.shape, "nll_loss")
    if not log_p.ndim or target.shape != log_p.shape[:-1]:
        raise ValueError(
            f"nll_loss got a prediction of shape {log_p.shape}, so it needs labels of shape "
            f"{log_p.shape[:-1]}, not {target.shape}. {_CLASSES_LAST}"
        )
    labels, counted = _labels(target, log_p.shape[-1], ignore_index, "nll_loss")
    weight = weight if weight is None else _for_each_class(log_p, weight)
    _note_divisor(labels, counted, weight, reduction)
    return _of_labels(log_p, labels, counted, weight, 0.0, reduction)


def _refuse_classes_second(shape: tuple[int, ...], labels: tuple[int, ...], loss: str) -> None:
    """PyTorch has the classes in axis 1. Say so if the labels fit only that reading."""
    if len(shape) > 2 and labels == (shape[0], *shape[2:]) != shape[:-1]:
        moved = f"np.moveaxis(prediction, 1, -1).reshape(-1, {shape[1]})"
        raise ValueError(
            f"pass {moved} and target.reshape(-1) to {loss}, if a prediction of shape {shape} has "
            f"its classes in axis 1, as in PyTorch. {_CLASSES_LAST}"
        )


def _labels(target: Value, n_classes: int, ignore_index: int, loss: str) -> tuple[Value, Value]:
    """Checked labels, with 0 for those to ignore, and which count: None if all are known to."""
    labels = target.numpy() if isinstance(target, ti.Tensor) else target
    may_be_ignored = 0 <= ignore_index < n_classes
    if not may_be_ignored and are_integers_in(labels, 0, n_classes - 1):
        return labels, None
    limits = _label_limits(n_classes, loss)
    if not (may_be_ignored or isinstance(labels, StandIn)):
        try:
            return _integers(within(labels, **limits)), None
        except OutOfRangeError:
            pass  # perhaps only those to ignore
    counted = labels != ignore_index
    return _integers(within(keep(labels, counted), **limits)), counted


def _note_divisor(labels: Value, counted: Value, weight: Value, reduction: str) -> None:
    if (found := divisors.get()) is not None and reduction == "mean" and not current_tracer():
        shares = np.ones(labels.shape) if weight is None else value_of(weight)[labels]
        found.append(float(np.sum(shares if counted is None else shares * counted, dtype=float)))


def _integers(labels: Value) -> Value:
    return labels if labels.dtype.kind == "i" else labels.astype(int)


def _of_labels(
    log_p: Value, labels: Value, counted: Value, weight: Value, smoothing: float, reduction: str
) -> ti.Tensor:
    each, shares = -losses.at_labels(log_p, labels), np.ones(labels.shape, log_p.dtype)
    if weight is not None:
        shares = picked(weight, labels)
        each, log_p = each * shares, log_p * weight
    if smoothing:
        each = each * (1 - float(smoothing)) - log_p.mean(-1) * float(smoothing)
    if counted is not None:
        each, shares = keep(each, counted), keep(shares, counted)
    if reduction != "mean" or not each.size:
        return _reduce(each, reduction)
    return cast(widened(each).sum() / widened(shares).sum(), each.dtype)


def _weighed(loss: Value, share: Value) -> Value:
    return np.where((loss == np.inf) & (share == 0), 0, loss) * share


def _for_each_class(prediction: ti.Tensor, weight: Any) -> Value:
    weight = in_dtype(in_class_order(weight), prediction.dtype)
    if weight.shape != prediction.shape[-1:]:
        raise ValueError(
            f"weight needs a number for each class: shape {prediction.shape[-1:]} for a prediction "
            f"of shape {prediction.shape}, not {weight.shape}."
        )
    return weight


def _broadcast(prediction: ti.Tensor, weight: Any, name: str) -> Value:
    weight = in_dtype(unlabelled(weight, name), prediction.dtype)
    if not broadcasts_to(weight.shape, prediction.shape):
        raise ValueError(
            f"{name} has shape {weight.shape}, which does not broadcast to the prediction's "
            f"{prediction.shape}. Reshape it."
        )
    return weight


def _as_tensor(prediction: Any, target: Any) -> ti.Tensor:
    if type(target) not in UNNAMED and not is_table(prediction):
        refuse_moved_columns(target, "a loss goes by position, and its target")
    if isinstance(prediction, ti.Tensor) and prediction.dtype.kind == "f":
        return prediction
    for axis in "index", "columns":
        refuse_other_order(prediction, target, axis=axis)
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
def _label_limits(n_classes: int, loss: str) -> Settings:
    message = (
        f"{loss} has {n_classes} classes, so labels must be whole numbers from 0 to "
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
