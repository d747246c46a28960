"""The optimizers' steps."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_it.core.table import Settings, Value
from tinygrad_it.kernels.fusing import by_lines
from tinygrad_it.kernels.native import is_available
from tinygrad_it.kernels.tools import HAS_FLAGS, forward_kernel, is_floats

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
    if not (is_floats(a) and HAS_FLAGS) or a.dtype != getattr(b, "dtype", None):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            square = a * a + b * b
        return np.sqrt(square, out=square)
    except FloatingPointError:
        if a.dtype != np.float32:
            return None
        return np.sqrt(np.square(a, dtype=float) + np.square(b, dtype=float)).astype(a.dtype)


def natively(
    kind: type, settings: Settings, w: Value, g: Value, state: Any, lr: float
) -> tuple[Value, Any] | None:
    """A built-in optimizer's `update` in one pass. None to decline."""
    if type(w) is not np.ndarray or not is_available():
        return None
    parts = (state,) if type(state) is np.ndarray else state
    how = {"kind": kind, "settings": tuple(settings.items()), "is_tuple": parts is state}
    are_numbers = tuple([type(x) is not np.ndarray or not x.ndim for x in parts])
    try:
        changed = _changed(are_numbers, **how)
    except TypeError:  # an attribute of the user's that is no setting, such as a list
        return None
    found = by_lines(_moved, (w, g, lr, *parts), how, finite=1)
    if not found:
        return None
    # A number counts the steps.
    new = [x + 1 if is_number else x for x, is_number in zip(parts, are_numbers, strict=True)]
    for i, x in zip(changed, found[1:], strict=True):
        new[i] = x
    return found[0], tuple(new) if parts is state else new[0]


def _updated(operands: Sequence[Value], kind: Any, settings: Any, is_tuple: bool) -> Any:
    (w, g, lr, *parts), optimizer = operands, object.__new__(kind)
    vars(optimizer).update(settings)
    new, state = optimizer.update(w, g, tuple(parts) if is_tuple else parts[0], lr)
    pairs = enumerate(zip(parts, state if is_tuple else [state], strict=True))
    return new, {i: x for i, (old, x) in pairs if x is not old and np.ndim(x)}


def _moved(*operands: Value, **how: Any) -> list[Value]:
    new, changes = _updated(operands, **how)
    return [new, *changes.values()]


@functools.lru_cache(64)
def _changed(are_numbers: tuple[bool, ...], **how: Any) -> list[int]:
    """Which arrays of the state an update replaces."""
    parts = [0.0 if is_number else np.ones(1) for is_number in are_numbers]
    with np.errstate(all="ignore"):
        return list(_updated([np.ones(1), np.ones(1), 1.0, *parts], **how)[1])
