"""The affine map of `Linear`, and the two steps of a normalisation."""

import numpy as np

from tinygrad_it.core.rules import as_rows, in_runs
from tinygrad_it.core.table import Family, Value, elementwise, row
from tinygrad_it.ops.activations import line_sum

from ..checks import in_dtype
from . import blackboards


def times(x: Value, matrix: Value) -> Value:
    """`x @ matrix` in the matrix's dtype, as one product however many axes `x` has."""
    x = in_dtype(x, matrix.dtype)
    if x.ndim <= 2:
        return x @ matrix
    return (as_rows(x) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


def _weight_rule(g: Value, out: Value, x: Value, weight: Value, *bias: Value) -> Value:
    x = in_dtype(x, weight.dtype)
    return g[:, None] * x if x.ndim == 1 else in_runs(as_rows(g).T, as_rows(x))


linear = row(
    "linear",
    lambda x, weight, bias: times(x, weight.T) + bias,
    lambda g, out, x, weight, bias: times(g, weight),
    _weight_rule,
    lambda g, out, x, weight, bias: g,
    traceable=True,
    shortcut=True,
    notation=lambda x, weight, bias: x @ weight.T + bias,
    role="layer",
)
project = row(
    "project",
    lambda x, weight: times(x, weight.T),
    lambda g, out, x, weight: times(g, weight),
    _weight_rule,
    traceable=True,
    shortcut=True,
    notation=lambda x, weight: x @ weight.T,
    role="layer",
)


def affine(x: Value, weight: Value, bias: Value | None) -> Value:
    return project(x, weight) if bias is None else linear(x, weight, bias)


def _line_mean(x: Value, axis: int) -> Value:
    return line_sum(x, axis) * (1 / x.shape[axis])


def inverse_root(variance: Value) -> Value:
    """1 / √variance, but NaN and not a false 0 if the variance has overflowed."""
    return np.sqrt(variance) / variance


def centred_and_scale(x: Value, axis: int, eps: float) -> tuple[Value, Value]:
    """`x` less its mean, and one over its standard deviation."""
    centred = x - _line_mean(x, axis)
    return centred, inverse_root(_line_mean(centred * centred, axis) + eps)


def without_shift_and_stretch(g: Value, out: Value, axis: int) -> Value:
    """Shifting or stretching a line changes nothing, so those two parts of `g` are taken out."""
    return g - (out * _line_mean(g * out, axis) + _line_mean(g, axis))


def _standardise_rule(g: Value, out: Value, x: Value, axis: int, eps: float) -> Value:
    return without_shift_and_stretch(g, out, axis) * centred_and_scale(x, axis, eps)[1]


standardise = row(
    "standardise",
    lambda x, axis, eps: np.multiply(*centred_and_scale(x, axis, eps)),
    _standardise_rule,
    family=Family.ALONG_AXIS,
    traceable=True,
    role="normalisation",
    blackboard=blackboards.standardise,
)
scale_and_shift = elementwise(
    "scale_and_shift",
    formula := lambda x, weight, bias: x * weight + bias,
    lambda g, out, x, weight, bias: g * weight,
    lambda g, out, x, weight, bias: g * x,
    lambda g, out, x, weight, bias: g,
    traceable=True,
    notation=formula,
    role="product",
)


def standardised(x: Value, axis: int, eps: float) -> Value:
    """`x` with mean 0 and variance 1 along `axis`."""
    if x.dtype == np.float16:  # its squares would overflow
        return standardised(x.astype(np.float32), axis, eps).astype(x.dtype)
    return standardise(x, axis=axis, eps=eps)


def _batch_norm_rule(
    g: Value, out: Value, x: Value, weight: Value, bias: Value, eps: float
) -> Value:
    return _standardise_rule(g * weight, standardise(x, axis=0, eps=eps), x, 0, eps)


# Both steps at once, for each column of a matrix.
batch_norm = row(
    "batch_norm",
    lambda x, weight, bias, eps: standardise(x, axis=0, eps=eps) * weight + bias,
    _batch_norm_rule,
    lambda g, out, x, weight, bias, eps: g * standardise(x, axis=0, eps=eps),
    lambda g, out, x, weight, bias, eps: g,
    traceable=True,
    shortcut=True,
    role="normalisation",
    blackboard=blackboards.batch_norm,
)


def _moments(x: Value) -> Value:
    x = x.astype(np.float32) if x.dtype == np.float16 else x
    mean = _line_mean(x, 0)
    centred = x - mean
    return np.concatenate([mean, _line_mean(centred * centred, 0)])


# The mean and the variance of each column, as constants.
moments = row("moments", _moments, traceable=True)
