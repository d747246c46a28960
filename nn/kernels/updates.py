"""The optimizers' steps."""

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.kernels.tools import forward_kernel

from ..ops import updates

_HYPOT_UP_TO = 512  # it is a single call, but a slow one for each element


@forward_kernel(updates.length)
def _length(a: Value, b: Value) -> Value:
    if a.size <= _HYPOT_UP_TO or a.shape != b.shape or a.dtype != b.dtype:
        return np.hypot(a, b)
    with np.errstate(over="ignore", under="ignore"):
        square = a * a
        square += b * b
    limits = np.finfo(a.dtype)
    if not square.max() <= limits.max:
        return None
    is_tiny = square < limits.tiny / limits.eps
    result = np.sqrt(square, out=square)
    if is_tiny.any():
        at = np.flatnonzero(is_tiny & ((a != 0) | (b != 0)))
        result.flat[at] = np.hypot(a.flat[at], b.flat[at])
    return result
