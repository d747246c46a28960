"""Forward mode in one sweep over a recorded call, for speed alone.

It needs no rules of its own. An elementwise operation has a diagonal Jacobian, so its rules serve
in both directions, and a linear one is its own derivative. At anything else, at an underflow or at
a result that is not finite, the sweep declines, and the caller uses the backward pass instead.

A tangent has its value's shape, and then the axes `batch`: none, or one of several directions.
Being last, that axis is out of the way of broadcasting, of indices and of every `axis`.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ..arraylike.arrays import own_copy
from ..arraylike.indexing import Index, getitem, scatter, setitem
from ..core import rules as p
from ..core.graph import Node
from ..core.table import TABLE, Family, Primitive, StandIn, Value
from ..ops.operands import cast, count
from ..ops.reductions import cumsum, reduce_mean
from ..tensors import underflow
from .linearize import Linearization

Tangents: TypeAlias = Sequence[Value]  # None for a value that does not move
Step: TypeAlias = Callable[[Node, Tangents, p.Axes], Value]
_ELEMENTS_AT_ONCE = 2**18  # in any one tangent, so that it stays in the cache
_FEWEST_AT_ONCE, _FEW_ELEMENTS = 8, 2048  # NumPy is slow over many short lines


def tangents(call: Linearization, moves: Tangents) -> list[Value] | None:
    """How fast each output changes when the inputs move so, or None to decline."""
    if any(isinstance(move, StandIn) for move in moves) or (steps := _steps(call)) is None:
        return None
    found = _sweep(call, steps, moves, ())
    return found and list(map(own_copy, found))


def jacobians(call: Linearization) -> list[list[Value]] | None:
    """The Jacobian of each output in each input, or None to decline."""
    if (steps := _steps(call)) is None:
        return None
    inputs = [x for _, x in call.inputs]
    edges = list(itertools.accumulate([x.size for x in inputs], initial=0))
    n, largest = edges[-1], call.largest_result()
    width = min(n, _ELEMENTS_AT_ONCE // max(largest, 1))
    width = max(width, 1) if width >= _FEWEST_AT_ONCE or largest <= _FEW_ELEMENTS else 1
    wholes = [np.empty((*y.shape, n), y.dtype) for _, y in call.outputs]
    for start in range(0, n, width):
        stop = min(start + width, n)
        batch = (stop - start,) if width > 1 else ()
        moves = [
            np.eye(x.size, stop - start, first - start, x.dtype).reshape(x.shape + batch)
            if first < stop and start < first + x.size
            else None
            for x, first in zip(inputs, edges, strict=False)
        ]
        if (found := _sweep(call, steps, moves, batch)) is None:
            return None
        for whole, columns in zip(wholes, found, strict=True):
            whole[..., slice(start, stop) if batch else start] = columns
    return [
        [
            whole[..., first : first + x.size]
            .reshape(whole.shape[:-1] + x.shape)
            .astype(x.dtype, "C", copy=len(inputs) > 1)
            for x, first in zip(inputs, edges, strict=False)
        ]
        for whole in wholes
    ]


def _steps(call: Linearization) -> dict[Node, Step] | None:
    """The nodes, oldest first, each with the way to its tangent. None if any way is unknown."""
    if not call.is_on_numbers():
        return None
    steps, inputs = {}, dict(call.inputs)
    for node in reversed(call.nodes):
        if node not in inputs:
            row = node.primitive
            if row is None or TABLE.get(row.name) is not row:  # a user's rule need not be linear
                return None
            step = _BY_ROW.get(row) or (None if row.joint_rule else _BY_FAMILY.get(row.family))
            if step is None or node.value.dtype.char not in "fd":
                return None
            steps[node] = step
    return steps


def _sweep(
    call: Linearization, steps: dict[Node, Step], moves: Tangents, batch: p.Axes
) -> list[Value] | None:
    known = {node: move for (node, _), move in zip(call.inputs, moves, strict=True)}
    last_use = {parent: node for node in steps for parent in node.parents} | dict(call.outputs)

    def advance(node: Node) -> None:
        ts = list(map(known.get, node.parents))
        if any(t is not None for t in ts):
            known[node] = cast(steps[node](node, ts, batch), node.value.dtype)
        for parent in node.parents:
            if last_use[parent] is node:
                known[parent] = None

    if not underflow.watched(steps, advance):
        return None
    found = [_or_zeros(known.get(node), y, batch) for node, y in call.outputs]
    return found if all(np.isfinite(t).all() for t in found) else None


# The steps. Each gives a node's tangent from those of its inputs.


def _elementwise(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    return functools.reduce(operator.add, _shares(node, ts, batch))


def _shares(node: Node, ts: Tangents, batch: p.Axes) -> Iterator[Value]:
    assert node.primitive is not None
    out = node.value
    ones = np.ones(out.shape, out.dtype) if batch else None
    for i, t in enumerate(ts):
        if t is not None:
            is_stretched = t.shape != out.shape + batch
            # A kernel's rule may sum over what was stretched.
            rule = (node.primitive.rules if is_stretched else node.rules)[i]
            if batch and (slope := rule(ones, out, *node.inputs, **node.settings)) is not ones:
                yield t * slope[..., None]
                continue
            t = cast(t, out.dtype)
            t = p.broadcast_to(t, shape=out.shape + batch) if is_stretched else t
            yield t if batch else rule(t, out, *node.inputs, **node.settings)


def _reduction(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    """Each element counts in one result, so a single backward step finds every slope."""
    out, (t,) = node.value, ts
    axis, keepdims = node.settings["axis"], node.settings["keepdims"]
    if node.primitive is reduce_mean:
        return p.add_up(t, axis=axis, keepdims=keepdims) / count(t, axis)
    if node.primitive not in (p.reduce_sum, p.add_up):
        slope = node.rules[0](np.ones(out.shape, out.dtype), out, *node.inputs, **node.settings)
        t = t * (slope[..., None] if batch else slope)
    return p.add_up(t, axis=axis, keepdims=keepdims)


def _symmetric(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    """The Jacobian along an axis is its own transpose, so the rule serves here too."""
    assert node.primitive is not None
    operands = [x[..., None] if batch else x for x in (node.value, *node.inputs)]
    return (node.primitive.rules if batch else node.rules)[0](ts[0], *operands, **node.settings)


def _matmul(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    (a, b), (left, right), shares = node.inputs, ts, []
    if left is not None and not batch:
        shares.append(left @ b)
    elif left is not None:
        rows = b if b.ndim == 1 else b.mT if a.ndim == 1 else b.mT[..., None, :, :]
        shares.append(rows @ left)
    if right is not None:
        is_folded = batch and b.ndim > 1  # the directions are just more columns
        columns = right.reshape(*b.shape[:-1], b.shape[-1] * batch[0]) if is_folded else right
        shares.append((a @ columns).reshape(node.value.shape + batch))
    return functools.reduce(operator.add, shares)


def _or_zeros(t: Value, x: Value, batch: p.Axes) -> Value:
    return np.zeros(np.shape(x) + batch, np.result_type(x)) if t is None else t


def _past_batch(index: Index, batch: p.Axes) -> Index:
    return (*index, slice(None)) if batch and ... in index else index


def _getitem(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    return getitem(ts[0], *node.inputs[1:], index=_past_batch(node.settings["index"], batch))


def _setitem(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    whole, new = _or_zeros(ts[0], node.value, batch), 0 if ts[1] is None else ts[1]
    return setitem(whole, new, *node.inputs[2:], index=_past_batch(node.settings["index"], batch))


def _scatter(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    pairs = zip(ts, node.inputs, strict=True)
    operands = [_or_zeros(t, x, batch) if x.dtype.kind == "f" else x for t, x in pairs]
    indices = tuple([_past_batch(index, batch) for index in node.settings["indices"]])
    return scatter(*operands, indices=indices, shape=node.value.shape + batch)


def _concatenate(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    parts = [_or_zeros(t, x, batch) for t, x in zip(ts, node.inputs, strict=True)]
    return p.concatenate(*parts, **node.settings)


def _transpose(node: Node, ts: Tangents, batch: p.Axes) -> Value:
    axes = node.settings["axes"]
    return ts[0].transpose(*axes, *[len(axes)] * len(batch))


_BY_FAMILY: dict[Family, Step] = {Family.ELEMENTWISE: _elementwise, Family.REDUCTION: _reduction}
_BY_ROW: dict[Primitive, Step] = {
    p.reshape: lambda node, ts, batch: ts[0].reshape(node.value.shape + batch),
    p.broadcast_to: lambda node, ts, batch: p.broadcast_to(ts[0], shape=node.value.shape + batch),
    cumsum: lambda node, ts, batch: cumsum(ts[0], **node.settings),
    p.transpose: _transpose,
    p.concatenate: _concatenate,
    p.matmul: _matmul,
    TABLE["softmax"]: _symmetric,
    getitem: _getitem,
    setitem: _setitem,
    scatter: _scatter,
}
