"""What kernels are attached with, and built from."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..core.table import Evaluated, Primitive, Value
from ..ops.ranges import squarable
from . import limits
from .cores import shared

Kernel: TypeAlias = Callable[..., Evaluated | None]
BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}  # to view an element's bits as
# Whether `np.errstate` can tell of an overflow or an underflow. WebAssembly has no such flags.
HAS_FLAGS = sys.platform != "emscripten"


def kernel(row: Primitive) -> Callable[[Kernel], Kernel]:
    """Attach the decorated function to a row."""

    def attach(function: Kernel) -> Kernel:
        row.kernel = function
        return function

    return attach


def forward_kernel(row: Primitive) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Attach a function that returns only the result, or None. The row's rules stay."""

    def attach(function: Callable[..., Value]) -> Callable[..., Value]:
        def with_rules(*inputs: Value, **settings: Any) -> Evaluated | None:
            value = function(*inputs, **settings)
            return None if value is None else (value, row.rules)

        row.kernel = with_rules
        return function

    return attach


def is_floats(x: Value, more_than: int = 0) -> bool:
    """Whether `x` is an array of float32 or float64, with axes and enough elements."""
    return type(x) is np.ndarray and x.size > more_than and x.dtype.char in "fd" and x.ndim > 0


def are_integers_in(x: Value, low: float, high: float) -> bool:
    """Whether `x` is an array of signed integers, not empty, and all within these limits."""
    is_integers = type(x) is np.ndarray and x.dtype.kind == "i" and x.size > 0
    return is_integers and low <= x.item(x.argmin()) and x.item(x.argmax()) <= high


def is_squarable(sizes: Value) -> bool:
    """Whether these are float32 or float64, and need no `rescaling`."""
    if sizes.dtype.char not in "fd" or not sizes.size:
        return False
    least, most = squarable(sizes.dtype)
    if not sizes.ndim:
        return bool(least < sizes < most)
    return bool(least < sizes.item(sizes.argmin()) and sizes.item(sizes.argmax()) < most)


@functools.lru_cache(64)
def filled(value: int, shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    """An array to read, not to write. As an operand, a small one is quicker than a number."""
    return np.full(shape, value, dtype)


def once_for_each(pass_back: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """For rules that are called with the same `g`, and need the same work."""
    found: list[Value] = [None]

    def remembered(g: Value) -> Value:
        if (last := found[:])[0] is not g:
            found[:] = last = [g, pass_back(g)]
        return last[1]

    return remembered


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


def blockwise(formula: Callable[..., Value], *arrays: Value, **settings: Any) -> Value:
    """A formula of arrays of one shape, elementwise or along an `axis`, in blocks if big."""
    x = arrays[-1]
    axis = settings.get("axis", x.ndim)
    is_big = x.nbytes > 4 * limits.BLOCK_BYTES
    if not (is_big and axis and all(a.flags.c_contiguous for a in arrays)):
        return formula(*arrays, **settings)
    lines = [a.reshape(-1, *x.shape[axis:]) for a in arrays]
    on_lines = functools.partial(formula, **settings | ({"axis": 1} if settings else {}))
    rows = max(limits.BLOCK_BYTES // lines[0][0].nbytes, 1)
    out = np.empty(lines[0].shape, np.result_type(*arrays))
    starts = range(0, len(out), rows)

    def work(span: slice) -> None:
        for start in starts[span]:
            out[start : start + rows] = on_lines(*[a[start : start + rows] for a in lines])

    if not shared(work, len(starts)):
        work(slice(None))
    return out.reshape(x.shape)


def run_blockwise(row: Primitive, rule: Callable[..., Value] | None = None) -> None:
    """Attach a kernel that runs a row of one input `blockwise`, perhaps with a quicker `rule`."""

    @kernel(row)
    def blocked(x: Value, **settings: Any) -> Evaluated | None:
        if not is_floats(x, limits.LARGE):
            return None
        rules = [functools.partial(blockwise, rule or row.rules[0])]
        return blockwise(row.forward, x, **settings), rules
