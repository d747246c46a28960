"""Indexing. NumPy is several times faster with one index array than with more."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arraylike.indexing import ARRAY, Index, getitem, join_index, scatter
from ..core.rules import Axes
from ..core.table import Evaluated, Value
from . import limits
from .native import at_once, fused
from .tools import forward_kernel, is_floats, kernel


def _row_numbers(shape: Axes, key: Sequence[Any]) -> Value:
    """Integer arrays for the first axes, as one for those axes merged. None for any other key."""
    rows: Value = None
    for n, part in zip(shape, key, strict=False):
        if type(part) is not np.ndarray or part.dtype.kind != "i" or not part.size:
            return None
        low = part.min()
        if low < -n or part.max() >= n:
            return None  # NumPy will say so
        part = part.astype(np.intp, copy=False)
        part = part + n * (part < 0) if low < 0 else part
        rows = part if rows is None else rows * n + part
    return rows if len(key) <= len(shape) else None


def _is_along_rows(shape: Axes, key: Sequence[Value]) -> bool:
    """Whether it is the key that `np.take_along_axis` makes for the rows of a large matrix."""
    if len(key) != 2 or key[1].size < limits.SHARED or (len(shape), key[1].ndim) != (2, 2):
        return False
    fits = key[0].shape == (shape[0], 1) and len(key[1]) == shape[0]
    is_numbers = key[0].dtype.kind == key[1].dtype.kind == "i"
    return fits and is_numbers and bool((key[0][:, 0] == np.arange(shape[0])).all())


def _along_rows(x: Value, places: Value) -> Value:
    return np.take_along_axis(x, places, 1)


def _back_along_rows(g: Value, places: Value, width: int) -> Value:
    rows = np.arange(len(g))[:, None]
    return scatter(g, rows, places, indices=((ARRAY, ARRAY),), shape=(len(g), width))


def _among_zeros(g: Value, out: Value, x: Value, *arrays: Value, index: Index) -> Value:
    """A small array is quicker to fill for each read than to collect the pieces of."""
    share = np.zeros(x.shape)
    if arrays:
        np.add.at(share, join_index(index, arrays), g)
    else:
        share[index] = g
    return share


@kernel(getitem)
def _take(x: Value, *arrays: Value, index: Index) -> Evaluated | None:
    if type(x) is np.ndarray and x.size <= limits.SMALL and x.dtype.char == "d":
        part = getitem.forward(x, *arrays, index=index)
        return part, (_among_zeros,) if part.size <= limits.LARGE else getitem.rules
    if len(index) == len(arrays) > 1 and is_floats(x, limits.LARGE) and x.flags.c_contiguous:
        if _is_along_rows(x.shape, arrays) and (found := fused(_along_rows, x, arrays[1])):
            return found[0], getitem.rules
        is_worth_it = max([array.size for array in arrays]) > limits.HUGE
        with contextlib.suppress(ValueError):  # they do not broadcast, as NumPy will say
            if is_worth_it and (rows := _row_numbers(x.shape, arrays)) is not None:
                return x.reshape(-1, *x.shape[len(index) :]).take(rows, 0), getitem.rules
    return None


@forward_kernel(scatter)
def _scatter(*operands: Value, **settings: Any) -> Value:
    (g, *key), indices, shape = operands, settings["indices"], settings["shape"]
    if len(indices) == 1 and key and is_floats(g, limits.NATIVE - 1):
        found = None
        if indices[0] == (ARRAY, ARRAY) and _is_along_rows(shape, key) and g.shape == key[1].shape:
            found = fused(_back_along_rows, g, key[1], width=shape[1])
        elif all(part.dtype.kind == "i" for part in key):
            found = at_once(scatter, *operands, **settings)
        if found:
            return found[0]
    return scatter.forward(*operands, **settings, add_at=_add_at)


def _add_at(total: Value, key: tuple[Any, ...], terms: Value) -> None:
    """`np.add.at`, for a contiguous `total`. It is ten times faster when all is flat."""
    if not is_floats(terms, limits.LARGE) or terms.dtype != total.dtype:
        return np.add.at(total, key, terms)
    flat, rows = total.reshape(-1), _row_numbers(total.shape, key)
    if rows is not None:
        line = total.shape[len(key) :]
        terms, width = np.broadcast_to(terms, rows.shape + line).ravel(), math.prod(line)
        if width >= limits.LONG_LINE:
            lines = total.reshape(-1, width)
            for row, term in zip(rows.ravel().tolist(), terms.reshape(-1, width), strict=True):
                lines[row] += term
            return None
        if not width % 2:  # as complex numbers, two are added at a time
            pairs = total.dtype.char.upper()
            flat, terms, width = flat.view(pairs), terms.view(pairs), width // 2
        places = rows.reshape(-1, 1) * width + np.arange(width) if width > 1 else rows
    elif total.size <= 4 * terms.size:
        places = np.arange(total.size).reshape(total.shape)[key]
        terms = np.broadcast_to(terms, places.shape)
    else:
        return np.add.at(total, key, terms)
    return np.add.at(flat, places.ravel(), terms.ravel())
