"""Formulas of many steps: natively, or else in blocks whose temporaries stay in the cache."""

import math
from collections.abc import Callable

import numpy as np

from ..core import rules as p
from ..core.table import Evaluated, Primitive, Value
from ..modes import is_recording
from ..ops import activations, special
from ..ops.ranges import lies_between
from . import limits
from .fusing import by_lines, natively
from .tools import is_floats, kernel, run_blockwise


def _gelu_rule(g: Value, out: Value, x: Value) -> Value:
    squares = x * x
    if not (squares.item(squares.argmin()) > 0 and squares.item(squares.argmax()) < math.inf):
        return special.gelu.rules[0](g, out, x)
    # No x is tiny or infinite, so the result still holds the probability.
    return g * (out / x + special.normal_density(x) * x)


def _is_few(x: Value) -> bool:
    return type(x) is np.ndarray and 0 < x.size <= limits.SMALL and x.dtype.char == "d"


def _one_by_one(row: Primitive, function: Callable[[float], float]) -> None:
    """On a few numbers, `math` is quicker than the fifty calls of NumPy that a polynomial takes."""
    otherwise = row.kernel

    @kernel(row)
    def by_math(x: Value) -> Evaluated | None:
        if isinstance(x, float):
            return np.float64(function(float(x))), row.rules
        if _is_few(x) and x.ndim:
            values = np.fromiter(map(function, x.ravel().tolist()), float, x.size)
            return values if x.ndim == 1 else values.reshape(x.shape), row.rules
        return otherwise and otherwise(x)


@kernel(activations.log_sum_exp)
def _log_sum_exp(x: Value, axis: p.Axes, keepdims: bool) -> Evaluated | None:
    if not (_is_few(x) and x.ndim and lies_between(x, -1e300, 1e300)):
        return None
    weights = np.exp(x - (peak := np.maximum.reduce(x, axis, keepdims=True)))
    value = np.log(total := np.add.reduce(weights, axis, keepdims=True)) + peak
    rules = [lambda g, *_, **__: g.reshape(total.shape) / total * weights]
    return value if keepdims else value.squeeze(axis)[()], rules


_BY_MATH: dict[Primitive, Callable[[float], float]] = {
    special.erf: math.erf,
    special.erfc: math.erfc,
    special.normal_cdf: lambda x: math.erfc(x * -math.sqrt(0.5)) / 2,
}
run_blockwise(special.gelu, _gelu_rule)
for _row in (*_BY_MATH, *activations.ROWS):
    run_blockwise(_row)
    if _row in _BY_MATH:
        _one_by_one(_row, _BY_MATH[_row])
    natively(_row)
natively(activations.log_sum_exp)
natively(special.gelu)
_gelu_alone = special.gelu.kernel


def _gelu_and_slope(x: Value) -> tuple[Value, Value]:
    """The compiler finds that they share the costly part."""
    size, tail = special.size_and_tail(x)
    slope = tail - size * special.normal_density(size)
    return special.gelu(x), p.where(x > 0, 1 - slope, slope)


def _times(g: Value, slope: Value) -> Value:
    found = g.size >= limits.SHARED and by_lines(p.multiply, [g, slope], {}, copies=False)
    return found[0] if found else g * slope


@kernel(special.gelu)
def _gelu(x: Value) -> Evaluated | None:
    is_worth_it = is_floats(x, limits.NATIVE - 1) and is_recording()
    if is_worth_it and (found := by_lines(_gelu_and_slope, [x], {}, finite=1)):
        out, slope = found
        return out, [lambda g, out, x: _times(g, slope)]
    return _gelu_alone and _gelu_alone(x)
