"""Formulas of many steps: natively, or else in blocks whose temporaries stay in the cache."""

import math

from ..core import rules as p
from ..core.table import Evaluated, Value
from ..modes import is_recording
from ..ops import activations, special
from . import limits
from .fusing import by_lines, natively
from .tools import is_floats, kernel, run_blockwise


def _gelu_rule(g: Value, out: Value, x: Value) -> Value:
    squares = x * x
    if not (squares.item(squares.argmin()) > 0 and squares.item(squares.argmax()) < math.inf):
        return special.gelu.rules[0](g, out, x)
    # No x is tiny or infinite, so the result still holds the probability.
    return g * (out / x + special.normal_density(x) * x)


run_blockwise(special.gelu, _gelu_rule)
for _row in (special.erf, special.erfc, special.normal_cdf, *activations.ROWS):
    run_blockwise(_row)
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
