"""Tracing one call of a `jit` function, and the checks of whether a program can stand for it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.table import Value
from ...modes import current_tracer
from ...tensors import Tensor, local
from ...tensors.gradients import User, due, gradient_of, marks_of
from ...trees import flatten, unflatten
from ..tracing.calls import Kind, has_grad, is_special
from ..tracing.errors import EagerOnly, NotYet, line_at
from ..tracing.layouts import axis_order
from ..tracing.nan_checks import refuse_error_handling
from ..tracing.numpy_calls import refuse_masked
from ..tracing.stepping import unwatched
from .aliases import Aliases, nodes
from .followed import CHANGES_ARGUMENT, Followed, roots_of
from .guards import is_plain
from .specialization import Arguments, Specialization, WithGradients
from .unrolled import taking_apart

_ALWAYS_WORTH_WATCHING = 1 << 20  # elements
_NEW_LEAF = (
    "it makes a Tensor that needs a gradient, and returns it with a result that uses it. Make it "
    "outside, and pass it in."
)


def specialize(
    function: Callable[..., Any],
    arguments: Arguments,
    positions: Sequence[int],
    values: Sequence[Value],
    backend: str,
) -> Specialization:
    """Trace and compile a call, with `values` for the arguments' leaves at these `positions`."""
    leaves, structure = flatten(arguments)
    refuse_masked(*leaves)
    named: dict[int, Tensor] = {}
    firsts: dict[Any, int] = {}  # a Tensor that is passed twice is one object inside, too
    places = [firsts.setdefault(x, i) if isinstance(x, Tensor) else i for i, x in enumerate(values)]
    aliases: list[Aliases] = []

    def on_traced(*traced: Value) -> Any:
        refuse_error_handling()
        given = dict(enumerate(leaves))
        given |= {at: named.get(i, traced[i]) for at, i in zip(positions, places, strict=True)}
        args, kwargs = copies = unflatten(structure, given.values())
        running = Followed.running()
        parts = nodes((args, *kwargs.values()))
        running.copies = {id(x) for x in parts if isinstance(x, list | dict)}
        result = function(*args, **kwargs)
        after, layout = flatten((copies, arguments))  # it may know the originals by name
        before = *given.values(), *leaves
        if layout != (tuple, (), (structure,) * 2) or any(map(operator.is_not, after, before)):
            raise EagerOnly(CHANGES_ARGUMENT)
        aliases.append(unwatched(Aliases, result, copies, current_tracer(), running.surroundings))
        return _with_gradients(result)

    fixed = {*range(len(leaves))}.difference(positions)
    roots = [function, *[leaves[i] for i in fixed], *roots_of(structure)]
    while True:
        followed = Followed(on_traced, values, roots)
        # An argument that the function also reaches by name has to be the same object both ways.
        reached = followed.surroundings.tensors
        if due in followed.surroundings.watches:  # and so has one that an optimizer may hold
            passed = [x for x in values if isinstance(x, Tensor)]
            roots += (held := [x for x in passed if marks_of(local(x))])
            reached = reached.union(held)
        both = {i: x for i, x in enumerate(values) if isinstance(x, Tensor) and x in reached}
        if both.keys() <= named.keys():
            break
        followed.undo()
        aliases.clear()
        named |= both
    followed.check_that_it_settles()
    try:
        _check_that_watching_pays(followed)
        _check_for_attributes(followed, values)
        followed.call.refuse_half_gradients()
        flows = [kind is Kind.FLOWING for kind in followed.call.kinds]
        is_cut_off = {Kind.LEAF, Kind.SEALED} <= set(followed.call.kinds)
        is_cut_off &= (followed.call.structure or [0])[0] is not WithGradients  # or it has its own
        if is_cut_off or (any(flows) and not all(flows[i] for i in followed.call.inner)):
            raise EagerOnly(_NEW_LEAF)
        if any(isinstance(change.holder, np.ndarray) for change in followed.changes):
            # Tracing has made the write, too early for a program that reads the same memory.
            raise NotYet("it writes to an array from outside. Do that outside, or pass it in.")
        if aliases[0].returns_a_constant and not all(is_plain(x.new) for x in followed.changes):
            raise NotYet("it may return an array that it also keeps. Make that outside.")
        new = Specialization(function, followed, values, aliases[0], backend)
        new.fixed = [leaves[i] for i in fixed if not isinstance(leaves[i], User)]
        if new.is_usual and not arguments[1] and len(positions) == len(leaves):
            new.leaves_of = taking_apart(arguments[0])
        new.is_usual &= new.leaves_of is not None and not any(map(axis_order, values))
        return new
    except BaseException:
        followed.undo()
        raise


def _check_that_watching_pays(followed: Followed) -> None:
    """An array in the closure is compared with a copy before each call."""
    found, ops = followed.surroundings, followed.call.program.ops
    worked = sum(math.prod(x.shape) for op in ops for x in (*op.inputs, *op.outputs))
    for array in () if any("body" in op.settings for op in ops) else found.arrays():
        if array.size > max(_ALWAYS_WORTH_WATCHING, 8 * worked):
            raise EagerOnly(
                "it uses little of a large array, all of which would be checked before each call. "
                f"Pick out what it needs, and pass that in.{line_at(found.lines[id(array)])}"
            )


def _check_for_attributes(followed: Followed, values: Sequence[Value]) -> None:
    """What takes the place of a Tensor that is passed in has none of the user's attributes."""
    found, passed = followed.surroundings, [x for x in values if isinstance(x, Tensor)]
    for tensor, (twin, _) in zip(passed, followed.call.tracer.stand_ins, strict=False):
        used = {name for name in found.asked if hasattr(tensor, name) and not hasattr(Tensor, name)}
        used |= {name for name in vars(twin) if name in found.stored}
        used |= {"name"} if twin.name != tensor.name else set()
        used |= {"__class__"} if is_special(tensor) else set()
        for name in used if tensor not in found.tensors else ():
            raise EagerOnly(
                f"it uses .{name} of a Tensor that is passed in. Pass that as an argument of its "
                f"own.{line_at(found.lines.get(name))}"
            )


def _with_gradients(result: Any) -> Any:
    leaves = [local(x) if isinstance(x, Tensor) else None for x in flatten(result)[0]]
    gradients = {i: gradient_of(x) for i, x in enumerate(leaves) if x is not None and has_grad(x)}
    return WithGradients(result, gradients) if gradients else result
