"""Gaussian elimination: as formulas for small matrices, and as routines for the rest."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import factorising, layouts
from .expressions import DOUBLE, INDEX, Array, Load, applied, depth_of, number, replaced, tested
from .host import HOST
from .kernels import Routine
from .schedule import Schedule

Rows = list[Array]


class Factors(NamedTuple):
    diagonal: Array  # its product is the determinant, but for the `flips`
    flips: Sequence[Array]  # whether each exchange of rows took place, along the last axis
    solved: Callable[[Array, bool], Array]  # from a right side, and whether to use the transpose
    trusted: Any = None
    transposes: bool = True  # whether it can


def back_end(a: Array) -> "type[_Formulas] | type[_Routines]":
    is_stack = math.prod(a.shape[:-2]) >= layouts.LONG
    return _Formulas if a.shape[-1] <= (5 if is_stack else 2) else _Routines


def diagonal_of(a: Array) -> Array:
    def change(load: Load) -> Load:
        return load._replace(strides=(*load.strides[:-2], sum(load.strides[-2:])))

    return Array(a.shape[:-1], replaced(a.expr, change))


class _Formulas:
    """Row by row, with no branch, so that a whole stack goes through the registers together."""

    @staticmethod
    def lu(plan: Schedule, a: Array) -> Factors:
        rows, n, flips = _rows(a), a.shape[-1], []
        steps: list[Callable[[Rows], None]] = []

        def exchange(k: int, i: int, flip: Array, rows: Rows) -> None:
            pairs = (rows[i], rows[k]), (rows[k], rows[i])
            rows[k], rows[i] = (plan.stored(applied("where", flip, *pair)) for pair in pairs)

        def eliminate(k: int, i: int, factor: Array, rows: Rows) -> None:
            rows[i] = plan.stored(_less(rows[i], factor, rows[k]))

        for k in range(n):
            for i in range(k + 1, n):
                sizes = [applied("fabs", _at(rows[j], k)) for j in (i, k)]
                flips.append(plan.stored(tested("greater", *sizes)))
                steps.append(partial(exchange, k, i, flips[-1]))
                steps[-1](rows)
            for i in range(k + 1, n):
                factor = plan.stored(applied("divide", _at(rows[i], k), _at(rows[k], k)))
                steps.append(partial(eliminate, k, i, factor))
                steps[-1](rows)

        def solved(b: Array, transposed: bool) -> Array:
            right = _rows(b)
            for step in steps:
                step(right)
            return _back_substituted(plan, rows, right, range(n)[::-1], b.shape)

        pivots = [_at(row, k) for k, row in enumerate(rows)]
        diagonal = _joined(plan, pivots, (*a.shape[:-1], 1))
        flat: Any = [x.reshaped(x.shape[:-1]) for x in (diagonal, *flips)]
        return Factors(flat[0], flat[1:], solved, transposes=False)

    @staticmethod
    def substituted(plan: Schedule, a: Array, b: Array, lower: bool) -> Array:
        order = range(a.shape[-1])[:: 1 if lower else -1]
        return _back_substituted(plan, _rows(a), _rows(b), order, b.shape)

    @staticmethod
    def cholesky(plan: Schedule, a: Array) -> Array:
        done: Rows = []
        for k, row in enumerate(_rows(a)):
            for earlier in done:
                row = _less(row, _at(earlier, k), earlier)
            root = plan.stored(applied("sqrt", _at(row, k)))
            done.append(plan.stored(applied("divide", row, root)))
        return _joined(plan, done, a.shape)


def _rows(x: Array) -> Rows:
    return [x.sliced(len(x.shape) - 2, i, 1) for i in range(x.shape[-2])]


def _at(row: Array, column: int) -> Array:
    return row.sliced(len(row.shape) - 1, column, 1)


def _less(row: Array, factor: Array, other: Array) -> Array:
    return applied("subtract", row, applied("multiply", factor, other))


def _joined(plan: Schedule, rows: Rows, shape: tuple[int, ...]) -> Array:
    result = plan.scratch(shape, DOUBLE, layouts.usual_order(shape), depth_of(*rows))
    for target, row in zip(_rows(result), rows, strict=True):
        plan.write(target, row)
    return result


def _back_substituted(plan: Schedule, a: Rows, b: Rows, order: range, shape: Any) -> Array:
    for done, i in enumerate(order):
        for j in order[:done]:
            b[i] = _less(b[i], _at(a[i], j), b[j])
        b[i] = plan.stored(applied("divide", b[i], _at(a[i], i)))
    return _joined(plan, b, shape)


class _Routines:
    """One matrix after another, each in a padded copy."""

    @staticmethod
    def lu(plan: Schedule, a: Array) -> Factors:
        n, depth = a.shape[-1], depth_of(a)
        both, as_given = _working_copy(plan, a, a, depth)
        pivots = plan.scratch((both.shape[0], 1, n), INDEX, depth=depth)
        plan.add(
            Routine(factorising.lu, [both, pivots], [n]),
            [both.expr.buffer, pivots.expr.buffer],
            depth,
        )

        def solved(b: Array, transposed: bool) -> Array:
            x, result = _working_copy(plan, a, b, depth_of(a, b))
            factors, width = both.mT if transposed else both, x.shape[-1]
            swaps = Routine(factorising.exchange, [x, pivots], [n, width, transposed])
            steps = [
                _substitution(factors, x, lower, lower == transposed) for lower in (True, False)
            ]
            for step in [*steps, swaps] if transposed else [swaps, *steps]:
                plan.add(step, [x.expr.buffer], x.expr.buffer.depth)
            return result

        order: Any = pivots.reshaped(a.shape[:-1])
        flips = tested("not_equal", order, plan.constant(np.arange(n, dtype=INDEX)))
        return Factors(diagonal_of(as_given), [flips], solved)

    @staticmethod
    def substituted(plan: Schedule, a: Array, b: Array, lower: bool) -> Array:
        x, result = _working_copy(plan, a, b, depth_of(a, b))
        a, shape = plan.stored(a), (x.shape[0], *a.shape[-2:])
        stack: Any = a.reshaped(shape) or plan.stored(a, tuple(range(len(a.shape)))).reshaped(shape)
        plan.add(_substitution(stack, x, lower, True), [x.expr.buffer], x.expr.buffer.depth)
        return result

    @staticmethod
    def cholesky(plan: Schedule, a: Array) -> Array:
        u, result = _working_copy(plan, a, a, depth_of(a))
        plan.add(Routine(factorising.cholesky, [u], [a.shape[-1]]), [u.expr.buffer], depth_of(a))
        return result


def _working_copy(plan: Schedule, a: Array, b: Array, depth: int) -> tuple[Array, Array]:
    """`b` as a stack with a matrix for each of `a`, and the same memory in `b`'s own shape.

    If there is only one `a`, the matrices of `b` lie side by side.
    """
    count, n, lanes = math.prod(a.shape[:-2]), b.shape[-2], HOST.lanes(DOUBLE)
    width = b.size // (count * n)
    padded = math.ceil(width / lanes) * lanes
    padded += lanes * (padded % 64 == 0)  # or a column would crowd into one corner of the cache
    memory = plan.scratch((count, n, padded), DOUBLE, depth=depth)
    x, rows = memory.sliced(2, 0, width), len(b.shape) - 2
    as_given: Any = x.reshaped(b.shape if count > 1 else (n, *b.shape[:-2], b.shape[-1]))
    as_given = as_given if count > 1 else as_given.transposed([*range(1, rows + 1), 0, rows + 1])
    plan.write(as_given, b)
    plan.write(memory.sliced(2, width, padded - width), number(0, DOUBLE))
    return x, as_given


def _substitution(a: Array, x: Array, lower: bool, divides: bool) -> Routine:
    """Read from its far corner, an upper triangle is a lower one."""
    n = a.shape[-1]
    if not lower:
        a = a.viewed(a.shape, [(0, 1), (1, -1), (2, -1)], (0, n - 1, n - 1))
        x = x.viewed(x.shape, [(0, 1), (1, -1), (2, 1)], (0, n - 1, 0))
    return Routine(factorising.substitute, [x, a], [n, x.shape[-1], divides])
