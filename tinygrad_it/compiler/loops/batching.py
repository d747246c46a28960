"""Running a program on a batch. The batch axis always comes first, and the rules go by family."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...arraylike.arrays import as_array
from ...arraylike.indexing import ARRAY, Index, getitem, scatter, scattered, setitem
from ...core import rules as p
from ...core.table import Family, Primitive, Value, row
from ...tensors.selection import is_whole
from ...transforms.custom import UserPrimitive
from ..tracing.bundles import needs_gradient
from ..tracing.errors import EagerOnly, refusal
from ..tracing.indices import block_position, spelled_out
from ..tracing.nan_checks import check, mark
from ..tracing.program import Op, Program
from ..tracing.python_numbers import weaken
from ..tracing.replay import only_flowing, replay, run_op
from ..tracing.underflows import watch
from .rules import split
from .scanning import pure_scan

Flags = Sequence[bool]  # which values have the batch axis


def replay_batched(
    program: Program, inputs: Sequence[Value], flags: Flags, size: int
) -> tuple[list[Value], list[bool]]:
    """The program's outputs, and which of them have the batch axis."""
    batched = {var for var, flag in zip(program.inputs, flags, strict=True) if flag}

    def step(op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        flags = [var in batched for var in op.inputs]
        if not any(flags):
            _refuse_shared_rule(op, operands)
            return run_op(op, operands)
        results, varies = _batch(op, operands, flags, size)
        for var, result, flag in zip(op.outputs, results, varies, strict=True):
            if flag:
                batched.add(var)
                if np.shape(result) != (size, *var.shape):  # broadcasting could hide that later
                    raise refusal(f"{op.primitive.name} loses the axis of the batch.", EagerOnly)
                if any(x.weak for x in op.inputs if x in batched) and result.dtype != var.dtype:
                    raise refusal("it computes with a Python number of each example.", EagerOnly)
        return results

    return replay(program, inputs, step), [var in batched for var in program.outputs]


def _refuse_shared_rule(op: Op, operands: Sequence[Value]) -> None:
    """It would get the sum of the examples' gradients, and a rule that clips is not linear."""
    for inner in Program((), [op], ()).every_op() if any(map(needs_gradient, operands)) else ():
        if isinstance(inner.primitive, UserPrimitive) and any(inner.flows):
            raise refusal(
                f"the rule of {inner.primitive.name} would run once for all examples together. "
                "Call that primitive outside vmap, and use its result inside.",
                EagerOnly,
            )


def with_batch_axis(x: Value, has_it: bool, size: int) -> Value:
    if has_it:
        return x
    x = as_array(x)
    return p.broadcast_to(x, shape=(size, *x.shape))


def _batch(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> tuple[Sequence[Value], Flags]:
    if "body" in op.settings:
        return _loop(op, xs, flags, size)
    if op.primitive in (mark, check):
        return [_checked(op, xs, flags, size)], [False]
    if op.primitive is weaken:
        raise refusal(
            "it turns each example's value into a Python number, as an optimizer does its rate. "
            "Update the weights by hand.",
            EagerOnly,
        )
    if op.primitive is watch:
        return [_broadcasting(op, xs, flags, size)], [False]
    if rule := _BY_PRIMITIVE.get(op.primitive) or _BY_FAMILY.get(op.primitive.family):
        return [rule(op, xs, flags, size)], [True]
    axes = op.primitive.examples[1:]
    if size and axes and not any(f and axis is None for f, axis in zip(flags, axes, strict=True)):
        return [_as_more_examples(op, xs, flags, size)], [True]
    if op.expansion:
        # Its rules need not give what the row's do, and a loop in it was traced with no gradient.
        has_loop = any("body" in inner.settings for inner in op.expansion.ops)
        if (op.primitive.shortcut and not has_loop) or not any(map(needs_gradient, xs)):
            return replay_batched(op.expansion, xs, flags, size)
    # No quicker way is known to be right, so it runs once for each example.
    rows = [
        run_op(op, [x[i] if flag else x for x, flag in zip(xs, flags, strict=True)])
        for i in range(size)
    ]
    stacks = [np.stack(column) for column in zip(*rows, strict=True)]
    stacks = stacks or [np.zeros((0, *var.shape), var.dtype) for var in op.outputs]
    return stacks, [True] * len(stacks)


def _as_more_examples(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    """One call of a row that takes many examples already, with the batch merged into those."""

    def merged(x: Value, flag: bool, axes: slice | None) -> Value:
        if axes is None:
            return x
        x = with_batch_axis(x, flag, size)
        shape = list(x.shape[1:])
        shape[axes] = [size * math.prod(shape[axes])]
        return p.reshape(_moved(x, 0, axes.start), shape=tuple(shape))

    (first, *rest), shape = op.primitive.examples, op.outputs[0].shape
    assert first is not None
    result, at = op.primitive(*map(merged, xs, flags, rest), **op.settings), first.start
    return _moved(p.reshape(result, shape=(*shape[:at], size, *shape[at:])), at, 0)


def _checked(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    """A check of each example. A recipe is for one, but a message is for any."""
    n, recipe = op.settings["gradients"], op.settings["recipe"]
    given, batch = range(n, n + op.settings["given"]), op.settings.get("batch", ())
    settings = op.settings | {"recipe": recipe if isinstance(recipe, str) else None}
    if shared := [xs[i] for i in range(n) if not flags[i]]:  # only all examples can excuse these
        best = [p.where(np.isfinite(xs[i]).any(0), 0, np.nan) if flags[i] else xs[i] for i in given]
        op.primitive(*shared, *best, **settings | {"gradients": len(shared)})
    own = [xs[i] for i in range(n) if flags[i]]
    settings |= {"gradients": len(own), "batch": (size, *batch)}
    return op.primitive(*own, *[with_batch_axis(xs[i], flags[i], size) for i in given], **settings)


def _of_rank(x: Value, ndim: int) -> Value:
    """A batch whose examples have `ndim` axes, so that broadcasting leaves the batch axis alone."""
    missing = ndim + 1 - x.ndim
    return p.reshape(x, shape=(len(x), *[1] * missing, *x.shape[1:])) if missing > 0 else x


def _aligned(xs: Sequence[Value], flags: Flags, ndim: int) -> list[Value]:
    return [_of_rank(x, ndim) if flag else x for x, flag in zip(xs, flags, strict=True)]


def _moved(x: Value, source: int, target: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(target, source)
    return x if source == target else p.transpose(x, axes=tuple(axes))


def _broadcasting(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    ndim = max(len(var.shape) for var in op.inputs)
    if op.primitive in (p.power, p.fixed_power) and not ndim and not flags[1]:
        xs = [_with_no_root(*xs), xs[1]]
    return op.primitive(*_aligned(xs, flags, ndim), **op.settings)


def _with_no_root(x: Value, exponent: Value) -> Value:
    """An array's `** 0.5` is a root, which at -inf and -0.0 is not what a single number's is."""
    is_half = exponent == 0.5
    if is_half is False or is_half is np.False_ or x.dtype.kind != "f":
        return x
    return p.where(is_half, p.where(x == -np.inf, np.inf, x + 0), x)


def _along_axes(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    axis = op.settings["axis"]
    axis = tuple([i + 1 for i in axis]) if isinstance(axis, tuple) else axis + 1
    xs = [with_batch_axis(x, flag, size) for x, flag in zip(xs, flags, strict=True)]
    return op.primitive(*xs, **op.settings | {"axis": axis})


def _reshape(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    return p.reshape(xs[0], shape=(size, *op.outputs[0].shape))


def _transpose(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    return p.transpose(xs[0], axes=(0, *[axis + 1 for axis in op.settings["axes"]]))


def _broadcast_to(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    shape = op.outputs[0].shape
    return p.broadcast_to(_of_rank(xs[0], len(shape)), shape=(size, *shape))


def _matmul(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    (a, b), (left, right) = xs, (var.shape for var in op.inputs)
    if not flags[1] and len(right) <= 2:  # one large product, rather than a stack of them
        product = p.matmul(p.as_rows(a), b)
    elif flags[1] and not flags[0] and len(right) == 1 and len(left) <= 2:
        product = p.matmul(b, a.T)
    else:
        a = p.reshape(a, shape=(*a.shape[:-1], 1, left[0])) if len(left) == 1 else a
        b = p.reshape(b, shape=(*b.shape, 1)) if len(right) == 1 else b
        product = p.matmul(*_aligned([a, b], flags, max(len(left), len(right), 2)))
    shape = (size, *op.outputs[0].shape)
    if len(shape) == 1 and needs_gradient(product) and not is_whole(np.isfinite(product)):
        return _dots(*xs if flags[0] else xs[::-1], axis=(1,))
    return product if product.shape == shape else p.reshape(product, shape=shape)


# Products of two vectors, of which `a` has all. To selection it is a sum, so one that is not read
# sends nothing back, as in a loop. A matrix product would mix them.
_dots = row(
    "dots",
    lambda a, b, axis: a @ b if b.ndim == 1 else (a[..., None, :] @ b[..., None])[..., 0, 0],
    joint_rule=lambda g, out, a, b, axis: (g[..., None] * b, g[..., None] * a),
    family=Family.REDUCTION,
    traceable=True,
)


def _more_dots(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    ndim = len(op.inputs[0].shape)
    if not flags[0] and len(op.inputs[1].shape) == 1:  # all pairs: too many to go back one by one
        return _moved(p.matmul(xs[0], xs[1].T), ndim - 1, 0)
    return _dots(with_batch_axis(xs[0], flags[0], size), _aligned(xs, flags, ndim)[1], axis=(ndim,))


class _BatchedIndex:
    """An index that does for each example of a batch what `index` does for one."""

    def __init__(
        self, index: Index, ndim: int, arrays: Sequence[Value], flags: Flags, size: int
    ) -> None:
        self.index: Index
        if not arrays:
            self.index, self.arrays = (slice(None), *index), arrays
            self.in_whole = self.in_part = 0
            return
        if not any(flags):  # a last axis that is left whole stays last, however the rest move
            self.index, self.arrays = index + (slice(None),) * (... in index), arrays
            self.in_whole, self.in_part = ndim, -1
            return
        # One more index array, next to the others, picks each example's own array.
        rank = max(x.ndim - flag for x, flag in zip(arrays, flags, strict=True))
        at = index.index(ARRAY)
        self.index = (*index[:at], ARRAY, *index[at:])
        self.arrays = [_of_rank(np.arange(size), rank), *_aligned(arrays, flags, rank)]
        whole = spelled_out(index, ndim)
        self.in_whole = sum(part is not None for part in whole[: whole.index(ARRAY)])
        self.in_part = block_position(index, ndim)

    def whole(self, x: Value) -> Value:
        return _moved(x, 0, self.in_whole)

    def part(self, x: Value) -> Value:
        return _moved(x, 0, self.in_part % x.ndim)


def _getitem(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    index, ndim = op.settings["index"], len(op.inputs[0].shape)
    key = _BatchedIndex(index, ndim, xs[1:], flags[1:], size)
    if flags[0]:
        part = getitem(key.whole(xs[0]), *key.arrays, index=key.index)
    else:
        part = getitem(xs[0], *key.arrays[1:], index=index)
    return _moved(part, key.in_part % part.ndim, 0)


def _setitem(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    index, shape = op.settings["index"], op.inputs[0].shape
    key = _BatchedIndex(index, len(shape), xs[2:], flags[2:], size)
    kept = sum(part is None or type(part) is slice for part in spelled_out(index, len(shape)))
    part_rank = kept + max([len(var.shape) for var in op.inputs[2:]], default=0)
    new = xs[1] if flags[1] else as_array(xs[1])[None]
    whole = key.whole(with_batch_axis(xs[0], flags[0], size))
    result = setitem(whole, key.part(_of_rank(new, part_rank)), *key.arrays, index=key.index)
    return _moved(result, key.in_whole, 0)


def _scatter(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> Value:
    shape, indices = op.settings["shape"], op.settings["indices"]
    pieces = zip(scattered(tuple(xs), indices), scattered(tuple(flags), indices), strict=True)
    by_axis: dict[int, tuple[list[Value], list[Index]]] = {}
    for (gradient, index, arrays), (flag, _, array_flags) in pieces:
        key = _BatchedIndex(index, len(shape), arrays, array_flags, size)
        operands, keys = by_axis.setdefault(key.in_whole, ([], []))
        operands += [key.part(with_batch_axis(gradient, flag, size)), *key.arrays]
        keys.append(key.index)
    first, *rest = (
        _moved(scatter(*xs, indices=tuple(keys), shape=(*shape[:at], size, *shape[at:])), at, 0)
        for at, (xs, keys) in by_axis.items()
    )
    return sum(rest, first)


def _loop(op: Op, xs: Sequence[Value], flags: Flags, size: int) -> tuple[Sequence[Value], Flags]:
    """A loop of batched steps. What one step makes depend on the example does so from the start."""
    body, carries, flows = op.settings["body"], op.settings["carries"], op.settings["flows"]
    carry, xs, fixed = split(xs, carries, op.settings["columns"])
    inner = list(flags)
    while True:
        reached = body.reached_from(var for var, f in zip(body.inputs, inner, strict=True) if f)
        grown = [inner[i] or body.outputs[i] in reached for i in range(carries)]
        if grown == inner[:carries]:
            break
        inner[:carries] = grown
    varies = grown + [var in reached for var in body.outputs[carries:]]

    def widened(values: Sequence[Value], has_axis: Flags) -> list[Value]:
        triples = zip(values, has_axis, varies, strict=False)
        return [with_batch_axis(x, has, size) if needs else x for x, has, needs in triples]

    def step(carry: Sequence[Value], x: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        values, has_axis = replay_batched(body, [*carry, *x, *fixed], inner, size)
        values = widened(only_flowing(values, flows), has_axis)
        return values[:carries], values[carries:]

    xs = [_moved(x, 0, 1) if flag else x for x, flag in zip(xs, flags[carries:], strict=False)]
    carry, ys = pure_scan(step, widened(carry, flags), xs, op.settings["length"])
    ys = [_moved(y, 1, 0) if flag else y for y, flag in zip(ys, varies[carries:], strict=True)]
    return only_flowing(carry + ys, flows), varies


Rule = Callable[[Op, Sequence[Value], Flags, int], Value]
_BY_FAMILY: dict[Family, Rule] = {
    Family.ELEMENTWISE: _broadcasting,
    Family.MATRIX: _broadcasting,
    Family.REDUCTION: _along_axes,
    Family.ALONG_AXIS: _along_axes,
}
_BY_PRIMITIVE: dict[Primitive, Rule] = {
    p.reshape: _reshape,
    p.transpose: _transpose,
    p.broadcast_to: _broadcast_to,
    p.concatenate: _along_axes,
    p.matmul: _matmul,
    _dots: _more_dots,
    getitem: _getitem,
    setitem: _setitem,
    scatter: _scatter,
}
