"""A `scatter`, which adds pieces into an array of zeros. It is the gradient of indexing.

Clearing the array and adding each piece would take a pass over it for each. So large pieces are
stored in memory that is zero everywhere else, and stays so. Their sum is then a formula like any
other. Pieces that do not overlap share such memory, and so do those that differ only by a shift.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...arraylike.indexing import Index, scattered
from ..tracing.indices import spelled_out
from ..tracing.program import Op, Var
from .expressions import Array, Shape, applied, cast, number
from .schedule import Schedule
from .selecting import part_of

_LARGE = 1 / 3  # of the array
_MOST_LAYERS = 8
Piece = tuple[Array, Index, Sequence[tuple[Var, Array]]]  # with the index's arrays


def _pieces(op: Op, xs: Sequence[Array]) -> list[Piece]:
    pairs, dtype = tuple(zip(op.inputs, xs, strict=True)), op.outputs[0].dtype
    found = scattered(pairs, op.settings["indices"])
    return [(cast(gradient, dtype), index, arrays) for (_, gradient), index, arrays in found]


def scatter(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array:
    out = op.outputs[0]
    terms, rest = _shifted(plan, out.shape, _pieces(op, xs))
    layers, rest = _layered(out.shape, rest)
    is_all = len(layers) == 1 and not terms and layers[0][0].all()
    for covered, pieces in layers:
        terms.append(plan.blank(out, into) if is_all else plan.with_margin(covered, out.dtype))
        for gradient, index, _ in pieces:
            plan.write(part_of(plan, terms[-1], index, ()), gradient)
    zeros = number(0, out.dtype, out.shape)
    total = functools.reduce(functools.partial(applied, "add"), terms or [zeros])
    if not rest:
        return total
    result = total if is_all else plan.blank(out, into)
    plan.write(result, total)
    return _added(plan, rest, result)


def add_scattered(plan: Schedule, op: Op, xs: Sequence[Array], total: Array) -> Array:
    """Add a `scatter` to `total`, in its own memory."""
    return _added(plan, _pieces(op, xs), total)


def _added(plan: Schedule, pieces: Sequence[Piece], total: Array) -> Array:
    for gradient, index, arrays in pieces:
        plan.write(part_of(plan, total, index, arrays), gradient, adds=True)
    return total


def _layered(
    shape: Shape, pieces: Sequence[Piece]
) -> tuple[list[tuple[np.ndarray, list[Piece]]], list[Piece]]:
    """Groups of pieces that do not overlap, each with what it covers; and the other pieces."""
    layers, rest = list[tuple[np.ndarray, list[Piece]]](), list[Piece]()
    for piece in pieces:
        _, index, arrays = piece
        free = [] if arrays else [layer for layer in layers if not layer[0][index].any()]
        if not arrays and not free and len(layers) < _MOST_LAYERS:
            layers += (free := [(np.zeros(shape, bool), [])])
        if free:
            free[0][0][index] = True
        (free[0][1] if free else rest).append(piece)
    rest += [piece for covered, group in layers if covered.mean() < _LARGE for piece in group]
    return [layer for layer in layers if layer[0].mean() >= _LARGE], rest


def _shifted(
    plan: Schedule, shape: Shape, pieces: Sequence[Piece]
) -> tuple[list[Array], list[Piece]]:
    """A term for each large piece that has the same values as another; and the other pieces."""
    corners, rest, terms = defaultdict[Array, list[tuple[Shape, Piece]]](list), [], []
    for piece in pieces:
        gradient, parts = piece[0], spelled_out(piece[1], len(shape))
        is_block = all(type(part) is slice and part.step in (None, 1) for part in parts)
        if is_block and gradient.size >= _LARGE * math.prod(shape):
            corner = tuple([range(n)[part].start for n, part in zip(shape, parts, strict=True)])
            corners[gradient].append((corner, piece))
        else:
            rest.append(piece)
    for gradient, placed in corners.items():
        if not 1 < len(placed) <= 2 * _MOST_LAYERS:
            rest += [piece for _, piece in placed]
            continue
        at = np.array([corner for corner, _ in placed])
        last, axes = at.max(0), [(axis, 1) for axis in range(len(shape))]
        covered = np.zeros(shape + last - at.min(0), bool)
        covered[tuple(map(slice, last, last + gradient.shape))] = True
        memory = plan.with_margin(covered, gradient.dtype)
        plan.write(memory.viewed(gradient.shape, axes, tuple(last.tolist())), gradient)
        terms += [memory.viewed(shape, axes, tuple(start)) for start in (last - at).tolist()]
    return terms, rest
