"""Quicker ways to the same numbers, for the plain arrays of an eager pass.

Anything else, such as a Tensor or a traced value, gets the ordinary NumPy call.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from ..core import primitives as p
from ..core.quick import is_large
from ..core.table import Value

BLOCK_BYTES = 2**19  # of an operand, so that a formula's temporaries stay in the cache
_SHORT_LINE = 64  # NumPy starts a reduction afresh for each line, which costs more than these do


def are_plain(*values: Value) -> bool:
    return all(type(x) is np.ndarray for x in values)


def in_blocks(formula: Callable[..., Value], *arrays: Value, rows: int) -> Value:
    """`formula(*arrays)`, a few `rows` at a time. No row of the result may depend on another."""
    first = formula(*[x[:rows] for x in arrays])
    if rows >= len(arrays[0]):
        return first
    result = np.empty_like(first, shape=(len(arrays[0]), *first.shape[1:]))
    result[:rows] = first
    for start in range(rows, len(result), rows):
        result[start : start + rows] = formula(*[x[start : start + rows] for x in arrays])
    return result


def blockwise(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Have a formula of arrays of one shape, elementwise or along an `axis`, run in blocks."""

    @functools.wraps(formula)
    def blocked(*arrays: Value, **settings: Value) -> Value:
        x = arrays[-1]
        if type(x) is not np.ndarray or x.nbytes <= 8 * BLOCK_BYTES or not are_plain(*arrays):
            return formula(*arrays, **settings)
        axis = settings.get("axis", x.ndim)
        if not axis or not all(a.shape == x.shape and a.flags.c_contiguous for a in arrays):
            return formula(*arrays, **settings)
        lines = [a.reshape(-1, *x.shape[axis:]) for a in arrays]
        on_lines = functools.partial(formula, **settings | ({"axis": 1} if settings else {}))
        rows = max(BLOCK_BYTES // lines[0][0].nbytes, 1)
        return in_blocks(on_lines, *lines, rows=rows).reshape(x.shape)

    return blocked


def line_sum(x: Value, axis: int) -> Value:
    """The sum along `axis`, which is kept."""
    return p.quick_sum(x, (axis,), True)


def line_max(x: Value, axis: int) -> Value:
    """The maximum along `axis`, which is kept."""
    if type(x) is np.ndarray and axis == x.ndim - 1 and x.size > 32 * x.shape[-1] > 0:
        if x.shape[-1] < _SHORT_LINE:
            return np.maximum.reduce(p.as_rows(x).T.copy()).reshape(*x.shape[:-1], 1)
        return np.take_along_axis(x, x.argmax(-1, keepdims=True), -1)
    return np.maximum.reduce(x, axis, keepdims=True)


def limited(function: np.ufunc, x: Value, limit: float) -> Value:
    """`np.maximum` or `np.minimum` of floats and a number. They vectorise only for two arrays."""
    if type(x) is not np.ndarray or x.size < 2048:
        return function(x, limit)
    result = np.full_like(x, limit)
    return function(x, result, out=result)


def by_examples(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Have a formula that treats each item of the first axis by itself run in blocks."""

    @functools.wraps(formula)
    def blocked(*arrays: Value, **settings: Value) -> Value:
        x = arrays[-1]
        if not are_plain(*arrays) or x.nbytes <= 2 * BLOCK_BYTES:
            return formula(*arrays, **settings)
        rows = max(BLOCK_BYTES // x[0].nbytes, 1)
        return in_blocks(functools.partial(formula, **settings), *arrays, rows=rows)

    return blocked


def logaddexp(x: Value, y: Value) -> Value:
    """`np.logaddexp`, which takes one element at a time, from functions that take vectors."""
    if not (is_large(x) or is_large(y)) or np.result_type(x, y).char not in "fd":
        return np.logaddexp(x, y)
    with np.errstate(all="ignore"):
        gap = -abs(x - y)
        gap[np.isnan(gap)] = 0  # for equal infinities; a NaN operand comes through the maximum
        return np.log1p(np.exp(gap, out=gap), out=gap) + np.maximum(x, y)


def running(function: np.ufunc) -> Callable[..., Value]:
    """`function.accumulate`, which NumPy starts afresh for each line, however short."""

    def accumulate(x: Value, axis: int) -> Value:
        if not is_large(x) or x.size < 256 * x.shape[axis] or (axis and x.shape[axis] > 8):
            return function.accumulate(x, axis)
        layers = np.moveaxis(x, axis, 0).copy()
        for before, layer in itertools.pairwise(layers):
            function(before, layer, out=layer)
        return np.moveaxis(layers, 0, axis)

    return accumulate
