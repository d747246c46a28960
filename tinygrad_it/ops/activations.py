"""The functions of neural networks that NumPy lacks. They take Tensors, arrays and numbers."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arraylike.arrays import as_data
from ..arraylike.elements import gathered
from ..arraylike.methods import Axis, Methods
from ..core import rules as p
from ..core.table import OVERLOADS, Family, Value, elementwise, row
from . import special
from .elementwise import lead, maximum
from .operands import as_floats, axes_of, cast
from .ranges import widened
from .reductions import reduce_max

P = ParamSpec("P")
T = TypeVar("T", bound=Methods)


class Activation(Protocol[P]):
    """For type checkers: a Tensor gives a Tensor."""

    @overload
    def __call__(self, x: T, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, x: object, *args: P.args, **kwargs: P.kwargs) -> Any: ...


def _keeps_kind(function: Callable[Concatenate[Any, P], Any]) -> Activation[P]:
    return function  # type: ignore[return-value]


@_keeps_kind
def relu(x: Any) -> Any:
    """max(x, 0). Its derivative at 0 is 0."""
    return x.relu() if isinstance(x, Methods) else p.relu(as_data(gathered(x)))


@_keeps_kind
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), without overflow."""
    return p.sigmoid(as_floats(x))


@_keeps_kind
def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return _softplus(as_floats(x))


@_keeps_kind
def silu(x: Any) -> Any:
    """x * sigmoid(x)."""
    return _silu(as_floats(x))


@_keeps_kind
def erf(x: Any) -> Any:
    """The error function."""
    return special.erf(as_floats(x))


@_keeps_kind
def gelu(x: Any) -> Any:
    """x times the probability that a standard normal variable is below x. Not the tanh estimate."""
    return special.gelu(as_floats(x))


@_keeps_kind
def softmax(x: Any, axis: int = -1, *, dim: int | None = None) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = as_floats(x)
    return _softmax(x, axis=_one_axis(x, axis, dim))


@_keeps_kind
def log_softmax(x: Any, axis: int = -1, *, dim: int | None = None) -> Any:
    """log(softmax(x)), accurate even where the softmax rounds to 0."""
    x = as_floats(x)
    return _log_softmax(x, axis=_one_axis(x, axis, dim))


@_keeps_kind
def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow."""
    x = as_floats(x)
    return log_sum_exp(x, axis=axes_of(x, axis), keepdims=bool(keepdims))


def _one_axis(x: Value, axis: int, dim: int | None) -> int:
    if dim is not None and axis != -1:
        raise TypeError("pass axis or dim, which is PyTorch's name for it, but not both.")
    return normalize_axis_index(axis if dim is None else dim, x.ndim)


def line_sum(x: Value, axis: int) -> Value:
    """The sum along `axis`, which is kept."""
    return p.add_up(x, axis=(axis,), keepdims=True)


def _below_peak(x: Value, axis: int) -> Value:
    return x - reduce_max(x, axis=(axis,), keepdims=True) if x.size else x


def _softmax_forward(x: Value, axis: int) -> Value:
    weights = np.exp(_below_peak(widened(x), axis))
    return cast(weights / line_sum(weights, axis), x.dtype)


def _softmax_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    return out * (g - line_sum(g * out, axis))


def _log_softmax_forward(x: Value, axis: int) -> Value:
    below = _below_peak(widened(x), axis)
    return cast(below - np.log(line_sum(np.exp(below), axis)), x.dtype) if x.size else x


def _log_softmax_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    return g - np.exp(widened(out)) * line_sum(widened(g), axis)


def _weights_and_peak(x: Value, axis: p.Axes) -> tuple[Value, Value]:
    peak = np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore", over="ignore"):  # only where a weight is 0 or 1
        return np.exp(lead(widened(x), peak)), peak


def _logsumexp_forward(x: Value, axis: p.Axes, keepdims: bool) -> Value:
    weights, peak = _weights_and_peak(x, axis)
    with np.errstate(divide="ignore"):  # of no numbers at all
        total = cast(np.log(p.add_up(weights, axis=axis, keepdims=True)) + peak, x.dtype)
    return total if keepdims else np.squeeze(total, axis)[()]


def _logsumexp_rule(g: Value, out: Value, x: Value, axis: p.Axes, keepdims: bool) -> Value:
    weights, _ = _weights_and_peak(x, axis)  # not exp(x - out): a large `out` has lost digits
    scale = p.unreduce(g, x, axis) / p.add_up(weights, axis=axis, keepdims=True)
    return scale * p.keep(weights, x != -np.inf)


def _silu_rule(g: Value, out: Value, x: Value) -> Value:
    gate = p.sigmoid(x)
    return g * (gate + out * (1 - gate))


_softplus = elementwise(
    "softplus",
    lambda x: maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    lambda g, out, x: g * p.sigmoid(x),
    traceable=True,
)
_silu = elementwise("silu", lambda x: x * p.sigmoid(x), _silu_rule, traceable=True)
_softmax = row("softmax", _softmax_forward, _softmax_rule, family=Family.ALONG_AXIS, traceable=True)
_log_softmax = row(
    "log_softmax", _log_softmax_forward, _log_softmax_rule, family=Family.ALONG_AXIS, traceable=True
)
log_sum_exp = row(
    "logsumexp", _logsumexp_forward, _logsumexp_rule, family=Family.REDUCTION, traceable=True
)
ROWS = _softplus, _silu, _softmax, _log_softmax
OVERLOADS[np.logaddexp.reduce] = lambda x, axis=0, *, keepdims=False: logsumexp(x, axis, keepdims)
