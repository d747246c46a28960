"""NumPy's rules of indexing, spelled out for the stages that have to follow them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arraylike.indexing import ARRAY, Index, scattered
from ...arraylike.operators import Operand
from ...core.table import Settings, StandIn, Value
from ...tensors import Tensor, value_of
from .errors import EagerOnly, refusal, shape_depends_on_values
from .unknown import Unknown


def without_masks(
    name: str, operands: Sequence[Value], settings: Settings
) -> tuple[list[Value], Settings]:
    """An indexing operation, with each constant mask replaced by the positions that it selects."""
    if name == "scatter":
        indices, kept = [], []
        for gradient, index, arrays in scattered(tuple(operands), settings["indices"]):
            index, arrays = _positions(settings["shape"], index, arrays)
            indices.append(index)
            kept += [gradient, *arrays]
        return kept, settings | {"indices": tuple(indices)}
    first = 1 if name == "getitem" else 2
    index, arrays = _positions(operands[0].shape, settings["index"], operands[first:])
    return [*operands[:first], *arrays], {"index": index}


def _positions(
    shape: tuple[int, ...], index: Index, arrays: Sequence[Value]
) -> tuple[Index, tuple[Value, ...]]:
    masks = [array for array in arrays if array.dtype == bool]
    if not masks:
        return index, tuple(arrays)
    if any(isinstance(mask, StandIn) or not mask.ndim for mask in masks):
        raise refusal(shape_depends_on_values("x[mask]"))
    given = iter(arrays)
    key = [next(given) if part is ARRAY else part for part in index]
    # Positions would hide a mask of the wrong shape, so have NumPy check it first.
    blank: list[Any] = [np.zeros(x.shape, int) if isinstance(x, Operand) else x for x in key]
    np.broadcast_to(False, shape)[tuple(blank)]
    parts: list[Any] = []
    positions: list[Value] = []
    for part, array in zip(index, key, strict=True):
        if part is ARRAY:
            found = np.nonzero(array) if array.dtype == bool else (array,)
            positions += found
            parts += [ARRAY] * len(found)
        else:
            parts.append(part)
    return tuple(parts), tuple(positions)


def spelled_out(index: Index, ndim: int) -> Index:
    """`index` with a part for each axis, and no `...`."""
    rest = (slice(None),) * (ndim - sum(part is not None and part is not ... for part in index))
    if ... not in index:
        return index + rest
    at = index.index(...)
    return index[:at] + rest + index[at + 1 :]


def block_position(index: Index, ndim: int) -> int:
    """Where the axes of the broadcast index arrays go in the result.

    They stay in place if the arrays and integers stand together, and otherwise come first.
    """
    picking = [i for i, part in enumerate(index) if part is ARRAY or type(part) is int]
    if picking[-1] - picking[0] >= len(picking):
        return 0
    return spelled_out(index, ndim).index(index[picking[0]])


def as_index(x: Any) -> Any:
    """An array takes a Tensor's numbers, and one without axes as an int, which gives a view."""
    if not isinstance(x, Tensor):
        return x
    return value_of(x) if x.shape else value_of(x)[()]


def refuse_crossing(whole: Unknown, key: Any, new: Unknown) -> None:
    """In `M[:, i] = M[j]` NumPy makes no copy, and may read an element that it has written."""
    source, parts = new._view(), key if type(key) is tuple else (key,)
    if not source or source.whole is not whole or any(map(np.ndim, parts)):
        return
    steps = [_at_zero(x) if isinstance(x, tuple) else x for x in source.steps()]
    target, taken = whole.example[_at_zero(parts)], source.take(whole.example, steps)
    if target.ndim == 1 and 0 < target.strides[0] / (taken.strides[0] or -1) != 1:
        raise refusal("it copies one line of an array across another. Add .copy().", EagerOnly)


def _at_zero(key: Sequence[Any]) -> tuple[Any, ...]:
    """An index that gives the same strides, whatever the positions turn out to be."""
    return tuple([x if x is None or x is ... or type(x) is slice else 0 for x in key])
