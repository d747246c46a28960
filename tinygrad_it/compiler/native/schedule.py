"""Turning formulas into kernels, in the order in which they will run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tracing.program import Op, Var
from . import layouts
from .expressions import (
    BOOL,
    Apply,
    Array,
    Buffer,
    DType,
    Load,
    Number,
    Shape,
    applied,
    depth_of,
    laid_out,
    loads,
    nodes,
    replaced,
    strides_of,
)
from .kernels import Callback, Kernel, Require, Step

MAX_NODES = 48  # in one kernel: LLVM's time grows faster than a function's length
_LOOK_BACK = 16  # steps, for a kernel to join
_UNROLLED = 4  # a reduction of up to this many elements is written out
_FEW = 32  # elements, which are not worth rearranging first


class Schedule:
    """The steps so far: a list for the program, and one for each loop that is open."""

    def __init__(self, uses_blas: bool, mean_sizes: dict[str, float]) -> None:
        self.uses_blas, self.mean_sizes = uses_blas, mean_sizes
        self.levels: list[list[Step]] = [[]]
        self._stored: dict[tuple[Array, Shape], Array] = {}
        self._required: set[Array] = set()
        self.constants: dict[Buffer, Any] = {}
        self.factors: dict[Array, Any] = {}  # of matrices
        self._by_contents: dict[Any, Array] = {}

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    def scratch(
        self, shape: Shape, dtype: DType, order: Shape | None = None, depth: int | None = None
    ) -> Array:
        buffer = Buffer(dtype, math.prod(shape), self.depth if depth is None else depth)
        return laid_out(buffer, shape, order)

    def blank(self, var: Var, into: Array | None) -> Array:
        """Memory for a result that several kernels fill."""
        if into and into.expr.buffer.ready < 0:
            return into
        return self.scratch(var.shape, var.dtype, layouts.usual_order(var.shape))

    def with_margin(self, covered: np.ndarray, dtype: DType) -> Array:
        """Memory that is zero except where it is `covered`, all of which must then be written."""
        memory = self.scratch(covered.shape, dtype, layouts.usual_order(covered.shape))
        if not covered.all():
            memory.expr.buffer.margin = covered.shape, dtype, np.packbits(covered).tobytes()
        return memory

    def constant(self, value: Any) -> Array:
        array = np.asarray(value)
        if not array.ndim:
            return Array((), Number(array.tobytes(), array.dtype))
        # Axes that were broadcast take no memory.
        core = array[(*[slice(None if stride else 1) for stride in array.strides], ...)]
        core = np.array(core, order="C")
        contents = core.tobytes()
        if contents == contents[: core.itemsize] * core.size:
            bits = contents[: core.itemsize] or bytes(core.itemsize)
            return Array(array.shape, Number(bits, core.dtype))
        key = core.shape, core.dtype, contents
        if key not in self._by_contents:
            buffer = Buffer(core.dtype, core.size, 0, is_scratch=False)
            self.constants[buffer] = core
            self._by_contents[key] = laid_out(buffer, core.shape)
        return self._by_contents[key].broadcast(array.shape)

    def settled(self, x: Array, size: int) -> Array:
        """`x` as an operand of a result of `size`: stored, if that saves computing it again."""
        if not isinstance(x.expr, Apply):
            return x
        is_repeated = x.size < size or (self.depth and depth_of(x) < self.depth)
        return self.stored(x) if is_repeated else x

    def add(self, step: Step, targets: Sequence[Buffer], depth: int | None = None) -> None:
        steps = self.levels[self.depth if depth is None else depth]
        for target in targets:
            target.ready = len(steps)
        steps.append(step)

    def stored(self, x: Array, order: Shape | None = None, into: Array | None = None) -> Array:
        """`x` in memory: with its axes in `order` if that is given, and `into` if that suits."""
        is_in_memory = isinstance(x.expr, Load) and not x.expr.pick
        if is_in_memory and (order is None or x.expr.strides == strides_of(x.shape, order)):
            return x
        order = _best_order(x, into) if order is None else order
        if (x, order) not in self._stored:
            self._stored[x, order] = self.copied(x, into, order)
        return self._stored[x, order]

    def copied(self, x: Array, into: Array | None, order: Shape | None = None) -> Array:
        """`x` in memory that nothing else stands for."""
        target = self._target(x, x.shape, _best_order(x, into) if order is None else order, into)
        self.write(target, x)
        return target

    def _target(self, x: Array, shape: Shape, order: Shape, into: Array | None) -> Array:
        depth = depth_of(x)
        target = self.scratch(shape, x.dtype, order, depth)
        fits = into and (into.expr.strides, into.expr.buffer.depth) == (target.expr.strides, depth)
        return into if into and fits and into.expr.buffer.ready < 0 else target

    def write(self, target: Array, x: Array, adds: bool = False) -> None:
        """Store `x` in `target`, which may be a part of a buffer."""
        x = x.broadcast(target.shape)
        if not target.size or target == x:
            return
        to: Load = target.expr
        picks = [load.pick for load in (to, *loads(x.expr)) if load.pick]
        order = layouts.order_of(to) if not to.pick else tuple(range(len(x.shape)))
        # Lanes must not be scattered, and of two writes to one element the later must come later.
        free = [i for i in order if x.shape[i] != 1 and not any(pick.strides[i] for pick in picks)]
        axis = min(free, key=lambda i: abs(to.strides[i]), default=None)
        if axis is not None:
            order = (*[i for i in order if i != axis], axis)
            x = x if isinstance(x.expr, Load) else self._rearranged(x, axis)
        x, to = x.transposed(order), target.transposed(order).expr
        kernel = Kernel(x.shape, [(to, x.expr)], None, None if axis is None else -1, adds)
        if to.buffer.ready >= 0 or picks or not self._join(kernel):
            self.add(kernel, [to.buffer], to.buffer.depth)

    def _join(self, new: Kernel) -> bool:
        """Add a kernel's store to an earlier one of its shape, if its inputs are ready there."""
        ((target, expr),) = new.stores
        depth = target.buffer.depth
        steps = self.levels[depth]
        reads = [load for load in loads(expr) if load.buffer.depth == depth]
        earliest = max([len(steps) - _LOOK_BACK, 0, *[load.buffer.ready for load in reads]])
        for i in range(earliest, len(steps)):
            old = steps[i]
            if not isinstance(old, Kernel) or not _can_share_loops(old, new):
                continue
            made_there = {to for to, _ in old.stores}
            if all(load in made_there for load in reads if load.buffer.ready == i):
                old.stores += new.stores
                target.buffer.ready = i
                return True
        return False

    def _rearranged(self, x: Array, axis: int) -> Array:
        """`x`, reading copies in place of what does not lie along `axis`."""

        def change(load: Load) -> Load:
            if not layouts.is_awkward(load, axis) or load.pick or x.size <= _FEW:
                return load
            shape = tuple([n if s else 1 for n, s in zip(x.shape, load.strides, strict=True)])
            order = layouts.with_innermost(len(shape), axis)
            return self.stored(Array(shape, load), order).expr

        return Array(x.shape, replaced(x.expr, change))

    def reduced(self, name: str, x: Array, axes: Sequence[int], into: Array | None = None) -> Array:
        """`x` combined along `axes` by the elementwise operation `name`, and without those axes."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        shape = tuple([x.shape[axis] for axis in kept])
        count = math.prod([x.shape[axis] for axis in axes])
        if count <= _UNROLLED:
            return self._written_out(name, x, axes, kept)
        wanted = layouts.order_of(into.expr) if into else layouts.usual_order(shape)
        axis = layouts.reduction_axis(x, axes, kept[wanted[-1]] if kept else None)
        order = wanted if axis in axes else tuple(sorted(wanted, key=lambda i: kept[i] == axis))
        target = self._target(x, shape, order, into)
        loops = [*[kept[i] for i in order], *sorted(axes, key=lambda i: i == axis)]
        x = self._rearranged(x, axis).transposed(loops)
        to = target.viewed(x.shape, [*[(i, 1) for i in order], *[None] * len(axes)]).expr
        kernel = Kernel(x.shape, [(to, x.expr)], name, loops.index(axis))
        self.add(kernel, [to.buffer], to.buffer.depth)
        return target

    def _written_out(self, name: str, x: Array, axes: Sequence[int], kept: Sequence[int]) -> Array:
        is_cheap = nodes(x.expr) <= 7 or math.prod(x.shape[i] for i in axes) == 1
        terms = [x if is_cheap else self.stored(x)]
        for axis in axes:
            terms = [term.sliced(axis, i, 1) for term in terms for i in range(x.shape[axis])]
        is_sum = name in ("add", "dot") and x.dtype.kind == "f"
        total = applied("add", terms[0], 0) if is_sum else terms[0]  # NumPy's is never -0.0
        for term in terms[1:]:
            total = applied("add" if name == "dot" else name, total, term)
        return total.viewed([x.shape[axis] for axis in kept], [(axis, 1) for axis in kept])

    def or_numpys(
        self, op: Op, xs: Sequence[Array], found: Array, trusted: Array, into: Array | None
    ) -> Array:
        """The result of `op`: what was `found`, a formula or new memory, if all is `trusted`."""
        result = self.copied(found, into) if isinstance(found.expr, Apply) else found
        flag = self.stored(self.reduced("bitwise_and", trusted, range(len(trusted.shape))))
        self.add(
            Callback(op, xs, [result], flag.expr), [result.expr.buffer], result.expr.buffer.depth
        )
        return result

    def require(self, condition: Array) -> None:
        """Have the program give up unless `condition` holds everywhere."""
        is_certain = isinstance(condition.expr, Number) and condition.expr.value
        if condition.size and not is_certain and condition not in self._required:
            assert condition.dtype == BOOL
            self._required.add(condition)
            flag = self.stored(self.reduced("bitwise_and", condition, range(len(condition.shape))))
            self.add(Require(flag.expr), [], flag.expr.buffer.depth)


def _best_order(x: Array, into: Array | None) -> Shape:
    return layouts.elementwise_order(x, layouts.order_of(into.expr) if into else None)


def _can_share_loops(old: Kernel, new: Kernel) -> bool:
    has_same_loops = (old.shape, old.vector_axis) == (new.shape, new.vector_axis)
    if not has_same_loops or old.reduction or old.adds or new.adds:
        return False
    stores = old.stores + new.stores
    if sum(nodes(expr) for _, expr in stores) > MAX_NODES or any(x.pick for x in old.all_loads()):
        return False
    is_transposition = any(
        not isinstance(expr, Apply) and old.shape and layouts.is_awkward(load, -1)
        for _, expr in stores
        for load in loads(expr)
    )
    return not is_transposition
