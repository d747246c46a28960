"""A check on values that is itself a primitive, so that it still runs in compiled code."""

import numpy as np

from .core.quick import INTEGERS
from .core.table import Value, elementwise


class OutOfRangeError(ValueError, IndexError):
    """A label or target lies outside its range."""


def _within(x: Value, low: float, high: float, whole: bool, message: str) -> Value:
    if not x.size:
        return x
    if x.dtype.kind == "i" and low == 0 and high < 2 ** (8 * x.itemsize - 1):
        fits = (unsigned := x.view(INTEGERS[x.itemsize])).item(
            unsigned.argmax()
        ) <= high  # -1 wraps
    else:
        fits = low <= np.minimum.reduce(x, None) and np.maximum.reduce(x, None) <= high
    if fits and not (whole and x.dtype.kind == "f" and (x != np.floor(x)).any()):
        return x
    good = (x >= low) & (x <= high) & ((x == np.floor(x)) | (not whole))
    position = np.unravel_index(np.argmin(good), x.shape)
    raise OutOfRangeError(message.format(value=x[position], position=[int(i) for i in position]))


# Returns `x`. `message` may use {value} and {position}, those of the first element out of range.
within = elementwise("within", _within, lambda g, out, x, **limits: g, routes=True)
