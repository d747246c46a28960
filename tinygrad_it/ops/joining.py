"""Putting arrays together, and cutting them apart."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..core import rules as p
from ..core.table import OVERLOADS, Value
from .operands import along, as_shape, cast, reshaped

Arrays = Sequence[Any]


@overloads(np.concatenate)
def concatenate(
    arrays: Arrays, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        parts, axis = [reshaped(part, [part.size]) for part in parts], 0
    if dtype is not None or casting != "same_kind":
        dtype = np.result_type(*[x.dtype for x in parts]) if dtype is None else np.dtype(dtype)
        if not all(np.can_cast(x.dtype, dtype, casting) for x in parts):
            raise TypeError(
                f"joining into {dtype} is no {casting!r} cast, and may round. Use .astype()."
            )
    return cast(p.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim)), dtype)


@overloads(np.stack)
def stack(arrays: Arrays, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    parts = [as_array(part) for part in arrays]
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"np.stack needs parts of one shape, not {sorted(shapes)}.")
    return concatenate(
        [p.reshape(part, shape=shape) for part in parts], axis, dtype=dtype, casting=casting
    )


@overloads(np.hstack)
def hstack(tup: Arrays, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    parts = [np.atleast_1d(as_array(part)) for part in tup]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@overloads(np.vstack)
def vstack(tup: Arrays, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    return concatenate(
        [np.atleast_2d(as_array(part)) for part in tup], 0, dtype=dtype, casting=casting
    )


@overloads(np.dstack)
def dstack(tup: Arrays) -> Value:
    return concatenate([np.atleast_3d(as_array(part)) for part in tup], 2)


@overloads(np.column_stack)
def column_stack(tup: Arrays) -> Value:
    columns = [x if x.ndim > 1 else reshaped(x, [x.size, 1]) for x in map(as_array, tup)]
    return concatenate(columns, 1)


@overloads(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


@overloads(np.block)
def block(arrays: Any) -> Value:
    def build(nest: Any) -> tuple[Value, int]:
        """The joined blocks, and how deep their lists went."""
        if type(nest) is not list:
            return as_array(nest), 0
        parts, depths = zip(*map(build, nest), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("np.block needs lists that are all nested to the same depth.")
        depth = depths[0] + 1
        ndim = max(depth, *[x.ndim for x in parts])
        parts = tuple([reshaped(x, (1,) * (ndim - x.ndim) + x.shape) for x in parts])
        return concatenate(parts, -depth), depth

    result, depth = build(arrays)
    return result if depth else result.copy()


@overloads(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(map(as_array, xi), axes, strict=True)
    ]
    shape = np.broadcast_shapes(*[grid.shape for grid in grids])
    grids = [grid if sparse else np.broadcast_to(grid, shape) for grid in grids]
    return tuple([grid.copy() if copy else grid for grid in grids])


@overloads(np.tile)
def tile(A: Any, reps: Any) -> Value:
    A, reps = as_array(A), as_shape(reps)
    shape, reps = (1,) * (len(reps) - A.ndim) + A.shape, (1,) * (A.ndim - len(reps)) + reps
    pairs = list(zip(reps, shape, strict=True))
    spaced = reshaped(A, [length for n in shape for length in (1, n)])
    copies = p.broadcast_to(spaced, shape=tuple(itertools.chain(*pairs)))
    return reshaped(copies, map(math.prod, pairs))


@overloads(np.roll)
def roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return reshaped(roll(reshaped(a, [a.size]), shift, 0), a.shape)
    result = a
    for steps, i in np.broadcast(as_shape(shift), as_shape(axis)):
        i = normalize_axis_index(i, a.ndim)
        cut = -int(steps) % max(a.shape[i], 1)
        ends = along(result, i, slice(cut, None)), along(result, i, slice(cut))
        result = p.concatenate(*ends, axis=i)
    return a.copy() if result is a else result


@overloads(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    ary = as_array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = list(as_shape(indices_or_sections))
    elif (sections := int(indices_or_sections)) > 0:
        size, longer = divmod(ary.shape[axis], sections)
        cuts = [i * size + min(i, longer) for i in range(1, sections)]
    else:
        raise ValueError(f"the number of sections must be positive, not {sections}.")
    spans = itertools.pairwise([None, *cuts, None])
    return [ary[(slice(None),) * axis + (slice(*span),)] for span in spans]


@overloads(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"axis {axis} of shape {np.shape(ary)} does not split into {len(parts)} equal parts. "
            "Use np.array_split."
        )
    return parts


def _split_on(axis: int, fewest_axes: int) -> Callable[..., list[Value]]:
    def split_on_axis(ary: Any, indices_or_sections: Any) -> list[Value]:
        if np.ndim(ary) < fewest_axes:
            raise ValueError(f"this split needs {fewest_axes} axes, not shape {np.shape(ary)}.")
        return split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))

    return split_on_axis


OVERLOADS[np.vsplit] = _split_on(0, fewest_axes=2)
OVERLOADS[np.hsplit] = _split_on(1, fewest_axes=1)
OVERLOADS[np.dsplit] = _split_on(2, fewest_axes=3)
if hasattr(np, "unstack"):  # from NumPy 2.1
    OVERLOADS[np.unstack] = lambda x, /, *, axis=0: tuple(np.moveaxis(x, operator.index(axis), 0))
