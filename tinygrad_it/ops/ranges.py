"""How a rule keeps its own arithmetic within a dtype's range. None of it changes the calculus."""

import functools
from typing import Any

import numpy as np

from ..core import rules as p
from ..core.table import Value, elementwise
from .operands import cast

_SHORT = 256  # terms, whose sum in float32 keeps its digits


def lies_between(x: Value, low: float, high: float = np.inf) -> bool:
    """Whether all of `x` is known to be strictly inside. Of a traced value, nothing is known."""
    if type(x) is np.ndarray and x.size:  # either position is that of a NaN, if there is one
        return low < x.item(x.argmin()) and x.item(x.argmax()) < high
    return isinstance(x, (float, int, np.floating, np.integer)) and bool(low < x < high)


def is_huge(x: Value) -> Value:
    """Where the floats `x` are so large that their gradient may matter even if it underflows."""
    return (abs(x) > float(np.finfo(x.dtype).max) ** 0.25) & (abs(x) < np.inf)


def widened(x: Value) -> Value:
    """`x` in float32 at least: float16 can hold neither 256² nor a count of 65,536."""
    return cast(x, np.promote_types(x.dtype, np.float32))


def for_adding(x: Value, terms: int) -> Value:
    """`x` in a dtype in which so many `terms` can be added one after another."""
    return cast(x, np.promote_types(x.dtype, float)) if terms > _SHORT else widened(x)


@functools.cache
def squarable(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The sizes between which a sum of squares keeps all its digits."""
    info = np.finfo(dtype)
    least = np.sqrt(info.smallest_normal / info.eps)
    return least, 1 / least


def _rescaling(size: Value) -> Value:
    least, most = squarable(size.dtype)
    one = size.dtype.type(1)
    step = np.ldexp(one, int(0.7 * np.finfo(size.dtype).maxexp))
    return p.where(size < least, step, p.where(size > most, 1 / step, one))


# A power of 2, usually 1, that makes numbers of this size squarable. The size may be 0 or infinite
# for having been found from squares.
rescaling = elementwise("rescaling", _rescaling, traceable=True)
