"""Faster ways to NumPy's results, for plain arrays. They hold no calculus: skip them at first."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .table import Value

Axes = tuple[int, ...]
INTEGERS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}  # to view bit patterns as
_add_up: Any = np.add.reduce
_ZEROS_KEPT = 16_384


def is_large(x: Value) -> bool:
    """Whether `x` is a plain array of floats that is worth a few more calls."""
    return type(x) is np.ndarray and x.size > 1024 and x.dtype.char in "fd"


@functools.lru_cache(64)
def filled(value: int, shape: int | Axes, dtype: np.dtype[Any]) -> Value:
    """An array to read, not to write. As an operand, a small one is quicker than a number."""
    return np.full(shape, value, dtype)


def zero_for(x: Value) -> Value:
    """0, to compare `x` with."""
    is_small = type(x) is np.ndarray and x.size <= _ZEROS_KEPT and x.dtype.kind == "f"
    return filled(0, x.shape, x.dtype) if is_small else 0


def relu(x: Value) -> Value:
    """`np.maximum(x, 0)`, which NumPy vectorises only for two arrays."""
    if type(x) is not np.ndarray or x.size <= _ZEROS_KEPT or x.dtype.kind != "f":
        return np.maximum(x, zero_for(x))
    if not x.flags.c_contiguous:
        return np.maximum(x, result := np.zeros_like(x), out=result)
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    zeros, end = filled(0, _ZEROS_KEPT, x.dtype), x.size - x.size % _ZEROS_KEPT
    np.maximum(flat[:end].reshape(-1, len(zeros)), zeros, out=result[:end].reshape(-1, len(zeros)))
    np.maximum(flat[end:], zeros[: x.size - end], out=result[end:])
    return result.reshape(x.shape)


def keep(x: Value, mask: Value) -> Value:
    """`np.where(mask, x, 0)`."""
    if type(x) is np.ndarray and x.size > 256 and x.itemsize <= 8:
        # Multiplying the bit patterns is exact, and far faster than a branch for each element.
        return (x.view(INTEGERS[x.itemsize]) * mask).view(x.dtype)
    return np.where(mask, x, False)


def where(mask: Value, x: Value, y: Value) -> Value:
    """`np.where`, likewise without a branch for each element."""
    is_mask = type(mask) is np.ndarray and mask.size > 4096 and mask.dtype == bool
    if not is_mask or (dtype := np.result_type(x, y)).char not in "fd":
        return np.where(mask, x, y)
    x, y = (np.asarray(z, dtype).view(INTEGERS[dtype.itemsize]) for z in (x, y))
    bits = (x ^ y) * mask
    bits ^= y
    return bits.view(dtype)


def power(x: Value, y: Value) -> Value:
    """`x ** y`, to the last digit but one. NumPy is 100 times slower where `x` is negative."""
    if type(x) is not np.ndarray or type(y) not in (int, float) or -1 <= y <= 2:
        return x**y
    if x.size < 64 or x.dtype.char not in "fd" or not abs(y) < 2**24 or y % 1:
        return x**y
    if y == 3:
        return x * x * x
    size = abs(x) ** y
    return np.copysign(size, x, out=size) if y % 2 else size


@np.errstate(over="ignore")  # exp(-x) overflows only where the result is below any normal number
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x)), in one array."""
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


def broadcast_to(x: Value, shape: Axes) -> Value:
    if math.prod(shape) > 4096 or np.ndim(x):
        return np.broadcast_to(x, shape)
    return np.full(shape, x)  # a small array is quicker to fill than to view


def add_up(x: Value, axis: Axes, keepdims: bool) -> Value:
    """`np.sum`, in NumPy's order. It starts afresh for each line, which is slow for short ones."""
    if is_large(x) and axis == (x.ndim - 1,) and x.shape[-1] <= 4:
        total = sum(x[..., i] for i in range(x.shape[-1]))
        return np.expand_dims(total, -1) if keepdims else total
    return _add_up(x, axis, keepdims=keepdims)


def sum_along(x: Value, axis: int) -> Value:
    """Sum the first or the last axis. For a matrix, a product with ones is three times faster."""
    if type(x) is not np.ndarray or x.ndim != 2:
        return np.add.reduce(x, axis)
    ones = filled(1, x.shape[axis], x.dtype)
    return x.dot(ones) if axis else ones.dot(x)


def sum_by_product(x: Value, axis: Axes, keepdims: bool) -> Value:
    """`np.sum` of a large array as a product with ones, or None if that is no better."""
    n, after = math.prod([x.shape[i] for i in axis]), math.prod(x.shape[axis[-1] + 1 :])
    is_accurate = n <= 1024 or after > 1
    if not (is_accurate and x.flags.c_contiguous and axis[-1] - axis[0] < len(axis)):
        return None
    ones = filled(1, n, x.dtype)
    total = x.reshape(-1, n).dot(ones) if after == 1 else ones @ x.reshape(-1, n, after)
    kept = x.shape[: axis[0]] + (1,) * len(axis) * keepdims + x.shape[axis[-1] + 1 :]
    return total.reshape(kept)[()]


# Indexing. NumPy is several times faster with one index array than with more.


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


def take(x: Value, key: tuple[Any, ...], arrays: Sequence[Value]) -> Value:
    """`x[key]`, where `arrays` are those in the key."""
    is_worth_it = len(key) == len(arrays) > 1 and is_large(x) and x.flags.c_contiguous
    if is_worth_it and max([array.size for array in arrays]) > 4096:
        with contextlib.suppress(ValueError):  # they do not broadcast, as NumPy will say
            if (rows := _row_numbers(x.shape, key)) is not None:
                return x.reshape(-1, *x.shape[len(key) :]).take(rows, 0)
    return x[key]


def add_at(total: Value, key: tuple[Any, ...], terms: Value) -> None:
    """`np.add.at`, for a contiguous `total`. It is ten times faster when all is flat."""
    if not is_large(terms) or terms.dtype != total.dtype:
        return np.add.at(total, key, terms)
    flat, rows = total.reshape(-1), _row_numbers(total.shape, key)
    if rows is not None:
        line = total.shape[len(key) :]
        terms, width = np.broadcast_to(terms, rows.shape + line).ravel(), math.prod(line)
        if width >= 512:  # rows so long are quicker one by one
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
