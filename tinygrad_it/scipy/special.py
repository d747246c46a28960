"""`scipy.special`. Its ufuncs take Tensors as they are, and these are the other functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import Value, elementwise
from ..ops import activations, scipy_ufuncs
from ..ops.checks import within
from ..ops.operands import as_floats, as_operand, axes_of, merged_last, permuted, reshaped
from ..ops.ranges import lies_between
from ..tensors import value_of
from .fallback import scipys_own

__getattr__ = functools.partial(scipys_own, "special")


def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))), without overflow. `return_sign` splits off the sum's sign."""
    if b is None and not return_sign:
        return activations.logsumexp(a, axis, keepdims)
    a, b = as_floats(a), as_operand(1 if b is None else b)
    # Any shift gives the same result, so a rounded one, which has no gradient, will do.
    peak = np.floor(np.max(p.where(b == 0, -np.inf, a), axis, keepdims=True, initial=-np.inf))
    peak = p.keep(peak, np.isfinite(peak))
    # A term whose weight is 0 may be far above the peak, and 0 * inf would spoil the sum.
    below, most = a - peak, math.floor(np.log(np.finfo(a.dtype).max))
    below = p.where((b == 0) & ~(below < most), most, below)
    total = np.sum(b * np.exp(below), axis, keepdims=keepdims)
    size = abs(total) if return_sign else p.where(total < 0, np.nan, total)
    # An empty sum's logarithm is flat in `a`, but infinitely steep in a weight that could fill it.
    unused = np.sum(p.keep(b, (b == 0) & (a != -np.inf)), axis, keepdims=keepdims)
    unused = p.astype(unused, dtype=size.dtype)
    log = p.where(size == 0, scipy_ufuncs.xlogy(1, unused), np.log(size + (size == 0)))
    result = log + reshaped(peak, total.shape)
    return (result, np.sign(total)) if return_sign else result


def softmax(x: Any, axis: Axis = None) -> Any:
    """exp(x), scaled to sum to 1. Unlike `ti.softmax`, over all axes unless told otherwise."""
    return _over_axes(activations.softmax, as_floats(x), axis)


def log_softmax(x: Any, axis: Axis = None) -> Any:
    """log(softmax(x)), accurate even where the softmax rounds to 0."""
    return _over_axes(activations.log_softmax, as_floats(x), axis)


def _over_axes(function: Callable[[Value, int], Value], x: Value, axis: Axis) -> Value:
    axes = axes_of(x, axis)
    if len(axes) == 1:
        return function(x, axes[0])
    order = [i for i in range(x.ndim) if i not in axes] + list(axes)
    result = reshaped(function(merged_last(x, axes), -1), [x.shape[i] for i in order])
    return permuted(result, map(order.index, range(x.ndim)))


def polygamma(n: Any, x: Any) -> Any:
    """The nth derivative of the digamma function."""
    if getattr(n, "requires_grad", False):
        raise TypeError("polygamma has no derivative in its order n. Pass n as a whole number.")
    return scipy_ufuncs.polygamma(as_operand(n), as_floats(x))


def multigammaln(a: Any, d: int) -> Any:
    """The logarithm of the gamma function of dimension `d`."""
    if type(d) is not int and (as_array(d).ndim or d != int(d)):
        raise ValueError(f"multigammaln needs a whole number for the dimension d, not {d!r}.")
    a, d = as_floats(a), int(d)
    if not lies_between(value_of(a), least := (d - 1) / 2):
        message = f"multigammaln needs a > (d - 1) / 2 = {least}, but a is {{value}}."
        low = float(np.nextafter(a.dtype.type(least), np.inf))
        a = within(a, low=low, high=np.inf, whole=False, message=message)
    return _multigammaln(a, d=d)


def _over_halves(function: Callable[[Value], Value], a: Value, d: int) -> Value:
    terms = function(reshaped(a, (*a.shape, 1)) - np.arange(d, dtype=a.dtype) / 2)
    return p.reduce_sum(terms, axis=(len(a.shape),), keepdims=False)


_multigammaln = elementwise(
    "multigammaln",
    lambda a, d: _over_halves(scipy_ufuncs.gammaln, a, d) + d * (d - 1) / 4 * math.log(math.pi),
    lambda g, out, a, d: g * _over_halves(scipy_ufuncs.digamma, a, d),
    traceable=True,
)
