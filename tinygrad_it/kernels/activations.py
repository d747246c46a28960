"""Formulas of many steps, a block at a time, so that their temporaries stay in the cache."""

import math

from ..core.table import Value
from ..ops import activations, special
from .tools import run_blockwise


def _gelu_rule(g: Value, out: Value, x: Value) -> Value:
    squares = x * x
    if not (squares.item(squares.argmin()) > 0 and squares.item(squares.argmax()) < math.inf):
        return special.gelu.rules[0](g, out, x)
    # No x is tiny or infinite, so the result still holds the probability.
    return g * (out / x + special.normal_density(x) * x)


run_blockwise(special.gelu, _gelu_rule)
for _row in (special.erf, special.erfc, special.normal_cdf, *activations.ROWS):
    run_blockwise(_row)
