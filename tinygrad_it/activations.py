"""The functions of neural networks that NumPy lacks. They take Tensors, arrays and numbers."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .core import primitives as p
from .core.arrays import as_array
from .core.methods import Axis, Methods
from .core.table import Family, Value, elementwise, row
from .numpy_api.operands import axes_of


def as_floats(x: Any) -> Value:
    """`x` as an array or Tensor of floats."""
    x = as_array(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def relu(x: Any) -> Any:
    """max(x, 0). Its derivative at 0 is 0."""
    return x.relu() if isinstance(x, Methods) else p.relu(as_array(x))


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), without overflow."""
    return p.sigmoid(as_floats(x))


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return _softplus(as_floats(x))


def silu(x: Any) -> Any:
    """x * sigmoid(x)."""
    return _silu(as_floats(x))


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = as_floats(x)
    return _softmax(x, axis=normalize_axis_index(axis, x.ndim))


def log_softmax(x: Any, axis: int = -1) -> Any:
    """log(softmax(x)), accurate even where the softmax rounds to 0."""
    x = as_floats(x)
    return _log_softmax(x, axis=normalize_axis_index(axis, x.ndim))


def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow."""
    x = as_floats(x)
    return _logsumexp(x, axis=axes_of(x, axis), keepdims=bool(keepdims))


def _below_peak(x: Value, axis: int) -> Value:
    return x - np.maximum.reduce(x, axis, keepdims=True)


def _softmax_forward(x: Value, axis: int) -> Value:
    weights = np.exp(_below_peak(x, axis))
    return weights / np.add.reduce(weights, axis, keepdims=True)


def _log_softmax_forward(x: Value, axis: int) -> Value:
    x = _below_peak(x, axis)
    return x - np.log(np.add.reduce(np.exp(x), axis, keepdims=True))


def _logsumexp_forward(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    peak = np.maximum.reduce(x, axis, keepdims=True)
    peak = p.keep(peak, np.isfinite(peak))
    with np.errstate(divide="ignore"):  # the sum of nothing but exp(-inf) is 0
        total = np.log(np.exp(x - peak).sum(axis, keepdims=keepdims))
    return total + peak.reshape(total.shape)


def _logsumexp_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    return p.keep(p.unreduce(g, x, axis) * np.exp(x - p.unreduce(out, x, axis)), x != -np.inf)


_softplus = elementwise(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    lambda g, out, x: g * p.sigmoid(x),
    traceable=True,
)
_silu = elementwise(
    "silu",
    lambda x: x * p.sigmoid(x),
    lambda g, out, x: g * (out + p.sigmoid(x) * (1 - out)),
    traceable=True,
)
_softmax = row(
    "softmax",
    _softmax_forward,
    lambda g, out, x, axis: out * (g - np.add.reduce(g * out, axis, keepdims=True)),
    family=Family.ALONG_AXIS,
    traceable=True,
)
_log_softmax = row(
    "log_softmax",
    _log_softmax_forward,
    lambda g, out, x, axis: g - np.exp(out) * np.add.reduce(g, axis, keepdims=True),
    family=Family.ALONG_AXIS,
    traceable=True,
)
_logsumexp = row(
    "logsumexp", _logsumexp_forward, _logsumexp_rule, family=Family.REDUCTION, traceable=True
)
