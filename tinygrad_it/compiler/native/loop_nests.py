"""A kernel as a function of nested loops over vectors.

The last vector of an axis is moved back to end where the axis does, and so overlaps the one
before. Storing a result twice does no harm, and then no length needs a slow remainder.
"""

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from . import instructions, layouts
from .expressions import BOOL, DOUBLE, INDEX, Apply, Buffer, DType, Expr, Load, Number, loads, nodes
from .host import HOST
from .ir import Function, Vector, type_name
from .kernels import Kernel, is_alarm

_BYTE = np.dtype(np.uint8)
_LONG_ROW = 2048  # elements, for which a long formula is worth writing out twice
_SMALL_SUM = 1024  # terms, in all of a kernel's sums
_LONG_SUM = 256  # float32 terms, past which they are added in float64 to match NumPy's accuracy


class Coordinate(NamedTuple):
    """A position on one axis: a register, if it varies, plus a constant."""

    register: str | None
    shift: int = 0

    def __add__(self, shift: Any) -> "Coordinate":
        return Coordinate(self.register, self.shift + shift)


Position = dict[int, Coordinate]


class Nest:
    """Writes one kernel. `parameters` lists the buffers that it takes, each with an offset."""

    def __init__(self, kernel: Kernel, code: Function, needed: Container[Buffer]) -> None:
        self.kernel, self.code, self.needed = kernel.collapsed(), code, needed
        self.shape, self.axis = self.kernel.shape, self.kernel.vector_axis
        self.parameters: dict[Buffer, tuple[str, int]] = {}
        self.lanes = 1
        self._just_stored: dict[Load, Vector] = {}
        if self.axis is not None:
            places = list(self.kernel.all_loads())
            parts, n = list(self._parts()), self.shape[self.axis]
            widest = max((expr.dtype for expr in parts), key=lambda dtype: dtype.itemsize)
            self.lanes = layouts.lanes_for(n, widest)
            if any(isinstance(x, Apply) and x.name in instructions.SERIES for x in parts):
                self.lanes = layouts.lanes_for_series(n, self.lanes, len(parts))
            elif len(parts) > 16 and n >= _LONG_ROW:
                self.lanes *= 2
            elif n < 2 * HOST.lanes(widest) and self.kernel.stores[0][0].strides[self.axis]:
                # Reading across two overlapping stores would stall, but odd widths sum slowly.
                is_long_sum = self.kernel.reduction and math.prod(self.shape) > _SMALL_SUM
                self.lanes = self.lanes if is_long_sum else n
            if any(layouts.is_awkward(load, self.axis) for load in places):
                self.lanes = min(self.lanes, 4)
        if self.kernel.reduction:
            self._reduce()
        elif (across := self._transposed_axis()) is not None:
            self._transpose(across)
        else:
            self._map()

    def _parts(self) -> Iterator[Expr]:
        waiting: list[Expr] = [part for store in self.kernel.stores for part in store]
        for expr in waiting:
            yield expr
            waiting += expr.arguments if isinstance(expr, Apply) else ()

    # Loops

    @contextmanager
    def _loops(self, at: Position, steps: dict[int, int], state: Any = None) -> Iterator[Position]:
        """A loop over each axis in `steps`, outermost first, in steps of the size given."""
        with ExitStack() as stack:
            at = dict(at)
            for axis, step in steps.items():
                n = self.shape[axis]
                counter = stack.enter_context(self.code.loop(math.ceil(n / step), state))
                start = Vector(self.code, counter, INDEX, 1)
                start = start * step if step > 1 else start
                if n % step:
                    self._intended = start
                    start = (start < n - step).choose(start, n - step)
                at[axis] = Coordinate(start.name if n > step else None)
            yield at

    def _not_overlapping(self, at: Position, x: Vector, otherwise: Any) -> Vector:
        """`x` without the lanes that the vector before has covered. Its loop must be innermost."""
        if self.axis is None or not self.shape[self.axis] % self.lanes:
            return x
        start, small = Vector(self.code, str(at[self.axis].register), INDEX, 1), np.dtype(np.int32)
        overlap = instructions.cast(self._intended - start, small).resized(self.lanes)
        lanes = Vector.constant(self.code, list(range(self.lanes)), small, self.lanes)
        return (lanes >= overlap).choose(x, otherwise)

    # Memory

    def _address(self, load: Load, at: Position, shift: int = 0) -> str:
        new = f"%p{len(self.parameters)}", load.offset
        pointer, offset = self.parameters.setdefault(load.buffer, new)
        step = f"getelementptr {type_name(load.dtype, stored=True)}, ptr"
        shift += load.offset - offset
        for axis, (register, constant) in at.items():
            shift += constant * load.strides[axis]
            if register and load.strides[axis]:
                distance = Vector(self.code, register, INDEX, 1) * load.strides[axis]
                pointer = self.code.value(f"{step} {pointer}, {distance}")
        if load.pick:
            pointer = self.code.value(f"{step} {pointer}, {self._read(load.pick, at, 1)}")
        return self.code.value(f"{step} {pointer}, i64 {shift}") if shift else pointer

    def _read(self, load: Load, at: Position, lanes: int, shift: int = 0) -> Vector:
        dtype = _BYTE if load.dtype == BOOL else load.dtype
        text = f"load {type_name(dtype, lanes)}, ptr {self._address(load, at, shift)}, align 1"
        x = Vector(self.code, self.code.value(text), dtype, lanes)
        return instructions.cast(x, load.dtype)

    def _write(self, load: Load, at: Position, x: Vector, shift: int = 0) -> None:
        x = instructions.cast(x, _BYTE) if x.dtype == BOOL else x
        self.code.do(f"store {x}, ptr {self._address(load, at, shift)}, align 1")

    def _load(self, load: Load, at: Position) -> Vector:
        lanes, stride = self.lanes, 0 if self.axis is None else load.strides[self.axis]
        if stride == -1:
            return self._read(load, at, lanes, 1 - lanes).shuffled(range(lanes)[::-1])
        if stride == 1:
            return self._read(load, at, lanes)
        x = self._read(load, at, 1).resized(lanes)
        for lane in range(1, lanes if stride else 1):
            x = x.made(f"insertelement {x}, {self._read(load, at, 1, lane * stride)}, i32 {lane}")
        return x

    def _store(self, target: Load, at: Position, x: Vector) -> None:
        stride = 1 if self.axis is None or x.lanes == 1 else target.strides[self.axis]
        if stride == 1:
            self._write(target, at, x)
        else:
            for lane in range(x.lanes):
                self._write(target, at, x.shuffled([lane]), lane * stride)

    def _value(self, expr: Expr, at: Position) -> Vector:
        if isinstance(expr, Number):
            return Vector.constant(self.code, expr.value, expr.dtype, self.lanes)
        if isinstance(expr, Load):
            return self._just_stored.get(expr) or self._load(expr, at)
        arguments = [self._value(argument, at) for argument in expr.arguments]
        return instructions.compute(expr.name, expr.dtype, *arguments)

    # The three kinds of kernel

    def _steps(self, axes: Sequence[int]) -> dict[int, int]:
        return {axis: self.lanes if axis == self.axis else 1 for axis in axes}

    def _map(self) -> None:
        with self._loops({}, self._steps(range(len(self.shape)))) as at:
            for target, expr in self.kernel.stores:
                if is_alarm(expr):
                    self._set_if_any(target, self._value(expr, at))
                    continue
                x = self._just_stored[target] = self._value(expr, at)
                if self.kernel.adds:
                    x = self._load(target, at) + self._not_overlapping(at, x, 0)
                if target.buffer in self.needed:
                    self._store(target, at, x)

    def _set_if_any(self, flag: Load, x: Vector) -> None:
        with self.code.only_if(x.any()):
            self.code.do(f"store atomic i8 1, ptr {self._address(flag, {})} monotonic, align 1")

    def _transposed_axis(self) -> int | None:
        """For a copy that changes the layout, the axis along which the source lies."""
        (target, source), *others = self.kernel.stores
        if others or self.kernel.adds or self.axis is None or not isinstance(source, Load):
            return None
        if source.pick or target.pick or target.strides[self.axis] != 1:
            return None
        is_across = layouts.is_awkward(source, self.axis) and 1 in source.strides
        return source.strides.index(1) if is_across else None

    def _transpose(self, across: int) -> None:
        """Square blocks, turned over in registers by interleaving their rows again and again."""
        ((target, source),) = self.kernel.stores
        assert isinstance(source, Load) and self.axis is not None
        size = layouts.lanes_for(min(8, self.shape[across], self.shape[self.axis]), target.dtype)
        steps = dict.fromkeys(range(len(self.shape)), 1) | {across: size, self.axis: size}
        half = size // 2
        mixes = [[start + j // 2 + j % 2 * size for j in range(size)] for start in (0, half)]
        with self._loops({}, steps) as at:
            rows = [
                self._read(source, at, size, i * source.strides[self.axis]) for i in range(size)
            ]
            for _ in range(size.bit_length() - 1):
                rows = [rows[i].shuffled(mix, rows[i + half]) for i in range(half) for mix in mixes]
            for i, row in enumerate(rows):
                self._write(target, at, row, i * target.strides[across])

    def _reduce(self) -> None:
        ((target, expr),) = self.kernel.stores
        name, axis = str(self.kernel.reduction), self.axis
        kept = [i for i, stride in enumerate(target.strides) if stride]
        summed = [i for i, stride in enumerate(target.strides) if not stride]
        is_long = name == "add" and math.prod(self.shape[i] for i in summed) > _LONG_SUM
        dtype = DOUBLE if is_long and expr.dtype.kind == "f" else expr.dtype
        combine = "add" if name == "dot" else name
        counts = self._tile(expr, kept)
        is_plain = self.lanes == HOST.lanes(expr.dtype) and nodes(expr) <= 8
        if axis in summed and is_plain and self.shape[axis] >= 16 * self.lanes:
            self.lanes *= 4 >> len(counts)  # several sums hide each other's latency
        neutral = Vector.constant(self.code, _neutral(combine, dtype), dtype, self.lanes)

        # A panel of vectors stays in the cache while all the rows go by.
        steps = self._steps([i for i in kept if i not in counts])
        units = self._steps(list(counts))
        steps |= {i: min(units[i] * count, self.shape[i]) for i, count in counts.items()}
        with self._loops({}, steps) as corner:
            tile = [corner]
            for i, count in counts.items():
                shifts = [min(j * units[i], steps[i] - units[i]) for j in range(count)]
                tile = [at | {i: at[i] + shift} for shift in shifts for at in tile]
            state = [(neutral.type, neutral.name)] * len(tile)

            def include(inner: Position, covered: int = 0) -> None:
                """One more term for each result, but for the lanes that are `covered` already."""
                for i, at in enumerate(tile):
                    total, at = Vector(self.code, state[i][1], dtype, self.lanes), at | inner
                    if name == "dot":
                        x, y = (self._value(factor, at) for factor in expr.arguments)  # type: ignore[union-attr]
                        more = x.times_plus(y, total)
                    else:
                        x = instructions.cast(self._value(expr, at), dtype)
                        more = instructions.compute(name, dtype, total, x)
                    if covered:
                        more = more.shuffled(
                            [j + self.lanes * (j < covered) for j in range(self.lanes)], total
                        )
                    state[i] = more.type, more.name

            with self._loops({}, {i: 1 for i in summed if i != axis}, state) as inner:
                if axis is None or axis in kept:
                    include(inner)
                else:
                    whole, rest = divmod(self.shape[axis], self.lanes)
                    with self.code.loop(whole, state) as turn:
                        start = Vector(self.code, turn, INDEX, 1) * self.lanes
                        include(inner | {axis: Coordinate(start.name)})
                    if rest:
                        last = Coordinate(None, self.shape[axis] - self.lanes)
                        include(inner | {axis: last}, self.lanes - rest)
            for at, (_, register) in zip(tile, state, strict=True):
                total = Vector(self.code, register, dtype, self.lanes)
                while axis in summed and (half := total.lanes // 2):
                    halves = (total.shuffled(range(start, start + half)) for start in (0, half))
                    total = instructions.compute(combine, dtype, *halves)
                self._store(target, at, instructions.cast(total, target.dtype))

    def _tile(self, expr: Expr, kept: Sequence[int]) -> dict[int, int]:
        """How many results to keep in registers, along one or two axes, to share what is read."""
        axis, room = self.axis, HOST.registers * 3 // 4
        if axis is None or nodes(expr) > 8:
            return {}
        lengths = {i: math.ceil(self.shape[i] / step) for i, step in self._steps(kept).items()}
        if nodes(expr) > 3:
            return {axis: _even_share(lengths[axis], 4)} if axis in kept else {}
        axes = [axis] if axis in kept else []
        for load in loads(expr):
            along = [i for i in kept if not load.strides[i] and i not in axes]
            if along and load.strides[axis] and len(axes) < 2:
                axes.append(max(along, key=lengths.__getitem__))
        if len(axes) < 2:
            return {i: _even_share(lengths[i], room // 3 * (1 + (i == axis))) for i in axes}
        first = _even_share(lengths[axes[0]], room // (6 if axis in kept else 4))
        rows = _even_share(lengths[axes[1]], min(room // first, 8))
        return {
            axes[0]: _even_share(lengths[axes[0]], max(first, room // 2 // rows)),
            axes[1]: rows,
        }


def _even_share(count: int, most: int) -> int:
    """The size, up to `most`, of the fewest equal groups that cover `count`."""
    return math.ceil(count / math.ceil(count / most))


def _neutral(name: str, dtype: DType) -> Any:
    if name not in ("maximum", "minimum"):
        return name in ("multiply", "bitwise_and")
    if dtype.kind in "fb":
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if name == "maximum" else high
