"""Arrays that are not computed yet: a shape, and a formula for the element at any position.

A view only changes the strides in the formula, and an elementwise operation only wraps it. So a
chain of them costs one loop and no memory in between.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
BOOL, INDEX, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements."""

    dtype: DType
    size: int
    depth: int  # in how many loops its contents change
    is_scratch: bool = True  # or else an input, a result, a constant or a pointer that a loop moves
    ready: int = -1  # the step, at that depth, after which it is complete
    margin: Hashable = None  # names the elements that are never written, and so stay zero

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Load(NamedTuple):
    """The element at `offset + position · strides`, plus what `pick` reads, if it is given."""

    buffer: Buffer
    offset: int
    strides: Shape
    pick: "Load | None" = None

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


class Number(NamedTuple):
    bits: bytes  # so that -0.0 is not 0.0, and NaN equals itself
    dtype: DType

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


class Apply(NamedTuple):
    name: str
    arguments: "tuple[Expr, ...]"
    dtype: DType
    nodes: int


Expr: TypeAlias = Load | Number | Apply


def nodes(expr: Expr) -> int:
    """The size of a formula."""
    return expr.nodes if isinstance(expr, Apply) else 1


def loads(expr: Expr) -> list[Load]:
    if type(expr) is Apply:
        return [load for argument in expr.arguments for load in loads(argument)]
    return [] if type(expr) is not Load else [expr, expr.pick] if expr.pick else [expr]


def replaced(expr: Expr, change: Callable[[Load], Load]) -> Any:
    """`expr` with each of its loads changed."""
    if type(expr) is Apply:
        name, arguments, dtype, size = expr
        return Apply(name, tuple([replaced(x, change) for x in arguments]), dtype, size)
    if type(expr) is Load:
        return change(expr._replace(pick=change(expr.pick)) if expr.pick else expr)
    return expr


class Array(NamedTuple):
    shape: Shape
    expr: Any  # an Expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def viewed(
        self, shape: Sequence[int], axes: Sequence[tuple[int, int] | None], start: Shape = ()
    ) -> "Array":
        """A view whose axis i takes `axes[i]` = (our axis, step) from `start`. None broadcasts."""

        def change(load: Load) -> Load:
            old = load.strides
            new = [
                old[a[0]] * a[1] if a and n != 1 else 0 for a, n in zip(axes, shape, strict=True)
            ]
            offset = load.offset + sum(map(operator.mul, start, old))
            return Load(load.buffer, offset, tuple(new), load.pick)

        return Array(tuple(shape), replaced(self.expr, change))

    def transposed(self, axes: Sequence[int]) -> "Array":
        if [*axes] == sorted(axes):
            return self
        return self.viewed([self.shape[axis] for axis in axes], [(axis, 1) for axis in axes])

    @property
    def mT(self) -> "Array":
        n = len(self.shape)
        return self.transposed([*range(n - 2), n - 1, n - 2])

    def with_axis(self, before: int | None) -> "Array":
        """With a new axis of length 1. None puts it last."""
        at = len(self.shape) if before is None else before
        axes = [(i, 1) for i in range(len(self.shape))]
        return self.viewed([*self.shape[:at], 1, *self.shape[at:]], [*axes[:at], None, *axes[at:]])

    def broadcast(self, shape: Shape) -> "Array":
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        return self.viewed(shape, [None] * added + [(i, 1) for i in range(len(self.shape))])

    def sliced(self, axis: int, start: int, length: int) -> "Array":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.viewed(shape, [(i, 1) for i in range(len(shape))], (*[0] * axis, start))

    def reshaped(self, shape: Shape) -> "Array | None":
        """None if no strides can describe it."""
        strides = {x.strides: _restrided(self.shape, x.strides, shape) for x in loads(self.expr)}
        if None in strides.values():
            return None
        return Array(shape, replaced(self.expr, lambda x: x._replace(strides=strides[x.strides])))


def depth_of(*xs: Array) -> int:
    """In how many loops they change. They are computed outside all others."""
    return max([load.buffer.depth for x in xs for load in loads(x.expr)], default=0)


def _restrided(shape: Shape, strides: Shape, new_shape: Shape) -> Any:
    runs: list[list[int]] = []  # the lengths and strides of the stretches that are evenly spaced
    for n, stride in zip(shape[::-1], strides[::-1], strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= n
        elif n != 1:
            runs.append([n, stride])
    new = []
    for n in new_shape[::-1]:
        if n != 1 and runs[0][0] % n:
            return None
        new.append(0 if n == 1 else runs[0][1])
        if n != 1:
            runs[0] = [runs[0][0] // n, runs[0][1] * n]
            if runs[0][0] == 1:
                del runs[0]
    return tuple(new[::-1])


def strides_of(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of an array whose axes lie in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride if shape[axis] != 1 else 0
        stride *= shape[axis]
    return tuple(strides)


def laid_out(buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Array:
    return Array(shape, Load(buffer, 0, strides_of(shape, order)))


def number(value: Any, dtype: DType, shape: Shape = ()) -> Array:
    with np.errstate(all="ignore"):
        return Array(shape, Number(np.asarray(value).astype(dtype).tobytes(), dtype))


def applied(name: str, *arguments: Array | float, dtype: DType | None = None) -> Array:
    """An elementwise operation, with broadcasting.

    Plain numbers take the last array's dtype, and so does the result unless it is given a `dtype`.
    """
    last = [x.dtype for x in arguments if isinstance(x, Array)][-1]
    arrays = [x if isinstance(x, Array) else number(x, last) for x in arguments]
    shapes = {x.shape for x in arrays if x.shape} or {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    exprs = tuple([x.broadcast(shape).expr for x in arrays])
    size = 1 + sum(map(nodes, exprs))
    return Array(shape, Apply(name, exprs, last if dtype is None else dtype, size))


def tested(name: str, *arguments: Array | float) -> Array:
    return applied(name, *arguments, dtype=BOOL)


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    if isinstance(x.expr, Number):
        return number(x.expr.value, dtype, x.shape)
    return applied("cast", x, dtype=dtype)
