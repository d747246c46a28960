"""LU and Cholesky factors and triangular solves in LLVM IR, in place, for any size.

Nearly all the work is in `_subtract_product`, on four rows at a time. A matrix that is written to
lies by rows, each padded with zeros to a whole number of vectors.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .expressions import DOUBLE, INDEX
from .host import HOST
from .ir import Function, Vector, type_name

_ROWS, _VECTORS = 4, 3  # of a tile, whose sums fill the registers


class Matrix(NamedTuple):
    """Float64 numbers in memory, and the distances between their rows and their columns."""

    pointer: str
    down: Vector
    across: Vector

    def at(self, i: Any, j: Any) -> "Matrix":
        """The part that starts at this element."""
        shift = self.down * i + self.across * j
        text = f"getelementptr double, ptr {self.pointer}, {shift}"
        return self._replace(pointer=shift.code.value(text))

    @property
    def T(self) -> "Matrix":
        return Matrix(self.pointer, self.across, self.down)

    def load(self, lanes: int = 1, dtype: Any = DOUBLE) -> Vector:
        text = f"load {type_name(dtype, lanes)}, ptr {self.pointer}, align 1"
        return Vector(self.down.code, self.down.code.new(text), dtype, lanes)

    def store(self, x: Vector) -> None:
        x.code.do(f"store {x}, ptr {self.pointer}, align 1")

    def by_rows(self) -> "Matrix":
        """Itself, for code that may count on its columns being next to each other."""
        return self._replace(across=self.down.like(1))


def _function(write: Callable[..., None]) -> Callable[..., None]:
    """Makes `write` a function of the module. It takes a matrix, then matrices and numbers."""

    @functools.wraps(write)
    def call(*arguments: Any) -> None:
        code, whole = arguments[0].down.code, arguments[0].down.like
        if write.__name__ not in code.declarations:
            body = Function(code.declarations)

            def parameter(i: int, like: Any) -> Any:
                numbers = [Vector(body, f"%{name}{i}", INDEX, 1) for name in ("n", "across")]
                return Matrix(f"%at{i}", *numbers) if isinstance(like, Matrix) else numbers[0]

            parameters = [parameter(i, x) for i, x in enumerate(arguments)]
            write(*parameters)
            header = f"define internal void @{write.__name__}({_listed(parameters)}) #1"
            code.declarations[write.__name__] = f"{header} {{\n{body.text()}\n  ret void\n}}"
        given = [x if isinstance(x, Matrix) else whole(x) for x in arguments]
        code.do(f"call void @{write.__name__}({_listed(given)})")

    return call


def _listed(xs: list[Any]) -> str:
    return ", ".join("ptr {}, {}, {}".format(*x) if isinstance(x, Matrix) else str(x) for x in xs)


def _least(x: Vector, y: Any) -> Vector:
    return (x < y).choose(x, y)


def _lanes() -> int:
    return HOST.lanes(DOUBLE)


def _whole_vectors(n: Vector) -> Vector:
    return n & -_lanes()


@contextmanager
def _blocks(n: Vector, size: int) -> Iterator[tuple[Vector, Vector]]:
    with n.code.span(0, n, size) as start:
        yield start, _least(start + size, n)


def _tile(c: Matrix, a: Matrix, b: Matrix, terms: Vector, rows: int, vectors: int) -> None:
    places = [(i, j * _lanes()) for i in range(rows) for j in range(vectors)]
    sums = [c.at(i, j).load(_lanes()) for i, j in places]
    with terms.code.span(0, terms, 1, sums) as k:
        left, right = a.at(0, k), b.at(k, 0)
        row = {j: right.at(0, j).load(_lanes()) for _, j in places[:vectors]}
        for n, (i, j) in enumerate(places):
            if not j:
                factor = -left.at(i, 0).load().resized(_lanes())
            sums[n] = factor.times_plus(row[j], sums[n])
    for (i, j), total in zip(places, sums, strict=True):
        c.at(i, j).store(total)


@_function
def _subtract_product(c: Matrix, a: Matrix, b: Matrix, m: Vector, terms: Vector, n: Vector) -> None:
    """c -= a @ b, where c has m rows and n columns, and those to the end of the last vector."""
    code, c, b, wide = m.code, c.by_rows(), b.by_rows(), _VECTORS * _lanes()
    tall, broad = m & -_ROWS, (n + (_lanes() - 1)).binary("udiv", wide) * wide
    for first, last, rows in ((0, tall, _ROWS), (tall, m, 1)):
        with code.span(first, last, rows) as i:
            for start, end, vectors in ((0, broad, _VECTORS), (broad, n, 1)):
                with code.span(start, end, vectors * _lanes()) as j:
                    _tile(c.at(i, j), a.at(i, 0), b.at(0, j), terms, rows, vectors)


def _divide(row: Matrix, start: Any, end: Vector, divisor: Vector) -> None:
    with end.code.span(start, end, _lanes()) as j:
        row.at(0, j).store(row.at(0, j).load(_lanes()) / divisor.resized(_lanes()))


def _swap(a: Matrix, i: Vector, other: Vector, width: Vector) -> None:
    with i.code.span(0, width, _lanes()) as j:
        places = a.at(i, j), a.at(other, j)
        for place, x in zip(places, [x.load(_lanes()) for x in places[::-1]], strict=True):
            place.store(x)


@_function
def exchange(x: Matrix, pivots: Matrix, n: Vector, width: Vector, backward: Vector) -> None:
    """Swap the rows of `x` as `lu` did, or back again."""
    with n.code.span(0, n) as turn:
        i = (backward != 0).choose(n - 1 - turn, turn)
        _swap(x.by_rows(), i, pivots.at(0, i).load(dtype=INDEX), width)


@_function
def substitute(x: Matrix, lower: Matrix, n: Vector, width: Vector, divides: Vector) -> None:
    """x = lower⁻¹ x. Unless it `divides`, the diagonal counts as ones."""
    code, x = n.code, x.by_rows()
    with _blocks(width, _VECTORS * _lanes()) as (left, right):  # a panel stays in the cache
        top, columns = _leading_zeros(x.at(0, left), n, right - left), right - left
        panel, factor = x.at(top, left), lower.at(top, top)
        with _blocks(n - top, _ROWS) as (start, end):
            with code.only_if(start > 0):
                rows = panel.at(start, 0), factor.at(start, 0)
                _subtract_product(*rows, panel, end - start, start, columns)
            with code.span(start, end) as i:
                with code.span(0, columns, _lanes()) as j:
                    _tile(panel.at(i, j), factor.at(i, start), panel.at(start, j), i - start, 1, 1)
                with code.only_if(divides != 0):
                    _divide(panel.at(i, 0), 0, columns, factor.at(i, i).load())


def _leading_zeros(x: Matrix, n: Vector, width: Vector) -> Vector:
    """The first row that is not all zeros. Of an identity matrix, that saves two thirds."""
    first = [n]
    with n.code.span(0, width, _lanes(), first) as j, n.code.span(0, first[0], 1, first) as i:
        is_used = (x.at(i, j).load(_lanes()) != 0).any()
        first[0] = is_used.choose(_least(i, first[0]), first[0])
    return first[0]


@_function
def cholesky(u: Matrix, n: Vector) -> None:
    """The upper factor, from the upper triangle. What lies below the diagonal is spoilt."""
    code, u = n.code, u.by_rows()
    with _blocks(n, _ROWS) as (start, end):
        left = _whole_vectors(start)
        _subtract_product(
            u.at(start, left), u.at(0, start).T, u.at(0, left), end - start, start, n - left
        )
        with code.span(start, end) as i:
            _subtract_product(
                u.at(i, left), u.at(start, i).T, u.at(start, left), 1, i - start, n - left
            )
            root = u.at(i, i).load().intrinsic("sqrt")
            _divide(u.at(i, 0), left, n, root)
            u.at(i, i).store(root)


@_function
def lu(a: Matrix, pivots: Matrix, n: Vector) -> None:
    """Crout's order, a vector of columns at a time. A pivot is the largest left in its column."""
    code, a, lanes = n.code, a.by_rows(), _lanes()
    positions = Vector.constant(code, list(range(lanes)), INDEX, lanes)
    with _blocks(n, lanes) as (start, end):
        panel = a.at(0, start)
        _subtract_product(a.at(start, start), a.at(start, 0), panel, n - start, start, lanes)
        with code.span(start, end) as j:
            best = [j, Vector.constant(code, -1, DOUBLE, 1)]
            with code.span(j, n, 1, best) as i:
                size = abs(a.at(i, j).load())
                best[:] = (
                    (size > best[1]).choose(i, best[0]),
                    (size > best[1]).choose(size, best[1]),
                )
            pivots.at(0, j).store(best[0])
            _swap(a, j, best[0], n)
            pivot, row, lane = (
                a.at(j, j).load(),
                panel.at(j, 0).load(lanes),
                (j - start).resized(lanes),
            )
            with code.span(j + 1, n) as i:
                factor, old = (a.at(i, j).load() / pivot).resized(lanes), panel.at(i, 0).load(lanes)
                new = (positions > lane).choose((-factor).times_plus(row, old), old)
                panel.at(i, 0).store((positions == lane).choose(factor, new))
        with code.only_if(end < n):
            _subtract_product(a.at(start, end), a.at(start, 0), a.at(0, end), lanes, start, n - end)
            substitute(a.at(start, end), a.at(start, start), lanes, n - end, 0)
