"""The optimizers' steps."""

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.kernels.tools import forward_kernel, is_floats

from ..ops import updates

_HYPOT_UP_TO = 512  # it is a single call, but a slow one for each element


def length(a: Value, b: Value) -> Value:
    """The row, or for small arrays `np.hypot`, which is quicker than the way through the table.

    They differ for an infinity beside a NaN, where a step gives NaN with either.
    """
    is_small = type(a) is type(b) is np.ndarray and a.size <= _HYPOT_UP_TO
    return np.hypot(a, b) if is_small else updates.length(a, b)


@forward_kernel(updates.length)
def _length(a: Value, b: Value) -> Value:
    if not is_floats(a) or a.dtype != getattr(b, "dtype", None):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            square = a * a + b * b
        return np.sqrt(square, out=square)
    except FloatingPointError:
        if a.dtype != np.float32:
            return None
        return np.sqrt(np.square(a, dtype=float) + np.square(b, dtype=float)).astype(a.dtype)
