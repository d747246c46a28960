"""NumPy's rules of indexing, spelled out for the stages that have to follow them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arraylike.indexing import ARRAY, Index, scattered
from ...arraylike.operators import Operand
from ...core.table import Settings, StandIn, Value
from .errors import refusal, shape_depends_on_values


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
