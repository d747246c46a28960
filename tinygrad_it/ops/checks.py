"""A check on values that is itself a primitive, so that it still runs in compiled code."""

import numpy as np

from ..core.table import Value, elementwise


class OutOfRangeError(ValueError, IndexError):
    """A label or target lies outside its range."""


def _within(x: Value, low: float, high: float, whole: bool, message: str) -> Value:
    good = (x >= low) & (x <= high) & ((x == np.floor(x)) | (not whole))
    if good.all():
        return x
    position = np.unravel_index(np.argmin(good), x.shape)
    raise OutOfRangeError(message.format(value=x[position], position=[int(i) for i in position]))


# Returns `x`. `message` may use {value} and {position}, those of the first element out of range.
within = elementwise("within", _within, lambda g, out, x, **limits: g, routes=True)
