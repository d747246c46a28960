"""`vmap`: trace a function for one example, then run its program on the whole batch at once."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...arraylike.arrays import own_copy, same_contents
from ...core.table import Value
from ...tensors import Tensor, value_of
from ...tensors.nans import GradientError
from ...transforms.linearize import settle
from ...trees import Structure, flatten, leaves_like, unflatten
from ..reuse.followed import Followed, roots_of
from ..reuse.recall import Memory, Recall
from ..tracing.calls import Kind, Trace, dressed, is_tracing
from ..tracing.errors import (
    CHECKED,
    EagerOnly,
    line_of,
    obstacle,
    refusal,
    refuse_lost_assignment,
    warn_eager,
)
from ..tracing.places import Entry
from ..tracing.replay import only_flowing
from .batching import replay_batched, with_batch_axis
from .scanning import as_rows, scan

_CHANGES = (
    "the function given to vmap changes an argument, a Tensor or a gradient, and the examples "
    "would overwrite each other. Work on a copy and return values: use grad, not backward(), and "
    "put BatchNorm in eval()."
)
_IN_TURN = (
    "each example needs the random stream or the state that the one before leaves. Draw "
    "for the whole batch and pass that in, put the model in eval(), or wrap the call in jit."
)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Map `f` over an axis of its arguments, as if by a loop whose results are stacked.

    `in_axes` is an axis, None for "the same for every example", or a tuple with one of those or
    a matching container for each argument. Keyword arguments are mapped over their first axis.

    >>> vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not a {type(f).__name__}. Write vmap(f)(x).")

    remembered: Memory = {}

    named = functools.wraps(f, assigned=("__name__",), updated=())

    @named
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = _for_each_leaf((in_axes, 0), structure, "in_axes")
        batches = {
            i: _batch_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None
        }
        size, inputs = _common_size(list(batches.values())), list(batches.values())

        # An argument of which nothing is mapped stays itself, since `f` may change it.
        whole: dict[int, Any] = {}
        if None in axes or not all(type(x) is np.ndarray for x in args):
            marked = unflatten(structure, [i in batches for i in range(len(leaves))])[0]
            whole = {i: x for i, x in enumerate(args) if not any(flatten(marked[i])[0])}

        def on_one(*example: Value) -> Any:
            given = dict(enumerate(leaves)) | dict(zip(batches, example, strict=True))
            args, kwargs = unflatten(structure, given.values())
            return f(*[whole.get(i, x) for i, x in enumerate(args)], **kwargs)

        shared = [*[x for i, x in enumerate(leaves) if i not in batches], *whole.values()]
        recall = Recall(remembered, f, (structure, *axes), inputs, shared)
        found, reason = None, None
        try:
            if not (found := recall.find()):
                first = [x[0] if size else np.zeros(x.shape[1:], x.dtype) for x in inputs]
                first = [x.copy() if isinstance(x, Tensor) else x for x in first]  # no views
                followed = Followed(
                    on_one, first, [f, *shared, *roots_of(structure)], is_eager=True
                )
                followed.check_that_it_settles()
                followed.undo()
                found = recall.keep(followed)
        except Exception as error:
            if not size or is_tracing() or (reason := obstacle(error)) is None:
                raise
        if found and not (size and found.has_changes):  # or the first example may differ
            call = found.call
            if call.changed or call.cleared or any(type(x) is not Entry for x in call.writes):
                raise refusal(_CHANGES)
            if call.writes and size:
                reason = None if is_tracing() else _IN_TURN + line_of(inspect.currentframe())
            else:
                try:
                    return _all_at_once(call, found.outer_values(), inputs, out_axes)
                except Exception as error:
                    reason = str(error) if isinstance(error, EagerOnly) else None
                    is_final = isinstance(error, CHECKED) and not isinstance(error, GradientError)
                    may_pass = reason or found.catches_errors or not is_final
                    if is_tracing() or not may_pass:
                        raise
        result = _one_by_one(on_one, inputs, out_axes)
        if reason:
            warn_eager("vmap", reason)
        return result

    return mapped if inspect.isroutine(inspect.unwrap(f)) else named(Mapped(mapped))


class Mapped(functools.partial[Any]):
    """What `vmap` returns for a model. A function would accept any attribute."""

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_lost_assignment(self, name)
        super().__setattr__(name, value)


def _all_at_once(call: Trace, outer: list[Value], batches: list[Value], out_axes: Any) -> Any:
    size, is_batched = len(batches[0]), [True] * len(batches) + [False] * len(outer)
    values, varies = replay_batched(call.program, batches + outer, is_batched, size)
    wanted = _for_each_leaf(out_axes, call.structure, "out_axes")
    wanted = [axis for axis, k in zip(wanted, call.kinds, strict=True) if isinstance(k, Kind)]
    results = zip(only_flowing(values, call.flows), varies, wanted, strict=False)
    return call.result([_placed(value, varied, axis, size) for value, varied, axis in results])


def _one_by_one(function: Callable[..., Any], batches: list[Value], out_axes: Any) -> Any:
    def step(_: None, example: list[Value]) -> tuple[None, Any]:
        before = [own_copy(value_of(x)) for x in example]
        result = function(*example)
        if not all(map(same_contents, map(value_of, example), before)):  # `scan` gave us copies
            raise refusal(_CHANGES)
        return None, result

    stacks, structure = flatten(scan(step, None, batches)[1])
    placed = []
    for stack, axis in zip(stacks, _for_each_leaf(out_axes, structure, "out_axes"), strict=True):
        varies = axis is not None or bool(np.any(stack != stack[0]))
        x = _placed(stack if varies else stack[0], varies, axis, len(stack))
        placed.append(dressed(Kind.CONSTANT, x) if isinstance(stack, Tensor) else x)
    return unflatten(structure, placed)


def _for_each_leaf(axes: Any, structure: Structure, what: str) -> list[int | None]:
    """An axis that stands for a whole container is repeated for each of its leaves."""
    if structure is None:
        if axes is not None and not isinstance(axes, int | np.integer):
            raise ValueError(f"{what} has {axes!r} where one array needs an axis or None.")
        return [None if axes is None else operator.index(axes)]
    kind, keys, children = structure
    if isinstance(axes, (tuple, list, dict)):
        parts = leaves_like((kind, keys, (None,) * len(children)), axes, what)
    else:
        parts = [axes] * len(children)
    pairs = zip(parts, children, strict=True)
    return [axis for part, child in pairs for axis in _for_each_leaf(part, child, what)]


def _batch_first(x: Any, axis: int) -> Value:
    x = as_rows(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map axis {axis} of an argument of shape {x.shape}. Give it None in "
            "in_axes. A list counts as a container of arrays: pass np.array(list)."
        )
    return np.moveaxis(x, axis, 0) if axis % x.ndim else x


def _common_size(batches: list[Value]) -> int:
    sizes = sorted({len(x) for x in batches})
    if not sizes:
        raise ValueError("vmap needs at least one argument to map.")
    if len(sizes) > 1:
        raise ValueError(
            f"vmap's mapped axes have different lengths, {sizes}. Give None in in_axes for an "
            "argument that is the same for every example."
        )
    return sizes[0]


def _placed(value: Value, varies: bool, axis: int | None, size: int) -> Value:
    if axis is None:
        if varies:
            raise ValueError("out_axes is None for a result that differs between examples.")
        return settle(value)
    value = with_batch_axis(value, varies, size)
    axis = normalize_axis_index(axis, value.ndim)
    return settle(np.moveaxis(value, 0, axis) if axis else value)
