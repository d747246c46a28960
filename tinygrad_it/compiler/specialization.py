"""One compiled program of a `jit` function, with what it needs around it to stand for a call."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.table import Value
from ..tensors import Tensor, is_differentiated, is_view, live_data, local, value_of
from ..tensors.gradients import gradient_of, set_gradient
from ..trees import flatten
from .errors import EagerOnly
from .executable import Executable, compiled_call
from .guards import Guards, assign
from .observer import StandInTensor
from .places import accessors
from .program import PYTHON_NUMBERS
from .randomness import trace_without_outside_randomness
from .surroundings import Surroundings
from .traced import Traced
from .tracing import Trace

MISS: Any = object()  # the program is not right for this call


class NeedsRealNumbers(Exception):
    """The function asks what type its arguments are, and a traced number would mislead it."""


def specialize(
    function: Callable[..., Any], values: Sequence[Value], roots: Sequence[Any], backend: str
) -> "Specialization":
    """Trace and compile `function(*values)`. `roots` lead to whatever else it can read."""
    surroundings = Surroundings(roots)
    asks_for_types = not surroundings.user_globals.isdisjoint({"type", "hasattr"})
    if asks_for_types and any(type(x) in PYTHON_NUMBERS for x in values):
        raise NeedsRealNumbers
    guards = Guards(surroundings)
    try:
        # An argument that the function can also reach by name has to be the same object both ways.
        named = {i: x for i, x in enumerate(values) if isinstance(x, Tensor)}
        named = {i: x for i, x in named.items() if x in surroundings.tensors}

        def extended(*given: Value) -> Any:
            return _with_gradients(function(*[named.get(i, x) for i, x in enumerate(given)]))

        call = trace_without_outside_randomness(extended, values, surroundings)
        return Specialization(function, call, values, surroundings, guards, backend)
    except BaseException:
        guards.undo()  # it may be run again, and must not count or advance twice
        raise


class _WithGradients(NamedTuple):
    """A function's result, and the `.grad` of each Tensor in it that has one."""

    result: Any
    gradients: dict[int, Value]

    def attached(self) -> Any:
        leaves = flatten(self.result)[0]
        for i, gradient in self.gradients.items():
            leaves[i].grad = gradient
        return self.result


def _with_gradients(result: Any) -> Any:
    leaves = [local(x) if isinstance(x, Tensor) else None for x in flatten(result)[0]]
    gradients = {i: gradient_of(x) for i, x in enumerate(leaves) if x is not None and _has_grad(x)}
    return _WithGradients(result, gradients) if gradients else result


def _has_grad(x: Tensor) -> bool:
    """Other than the 1 of a loss, which every compiled loss is given."""
    if (isinstance(x, StandInTensor) and not x.touched_grad) or gradient_of(x) is None:
        return False
    is_loss = is_differentiated(x) and not x.ndim
    return not is_loss or isinstance(gradient_of(x), Traced) or bool(gradient_of(x) != 1)


class Specialization:
    def __init__(
        self,
        function: Callable[..., Any],
        call: Trace,
        values: Sequence[Value],
        surroundings: Surroundings,
        guards: Guards,
        backend: str,
    ) -> None:
        self._function, self._call = function, call
        self._passed = [i for i, x in enumerate(values) if isinstance(x, Tensor)]
        self._tensors = call.tracer.tensors[len(self._passed) :]
        self._guards_hold = guards.compiled(call.tracer, len(self._passed))
        self._assignments = guards.assignments()
        if self._assignments is None:  # it is right for this one call
            self._guards_hold = lambda _: False
            if call.tracer.made_variables:
                raise EagerOnly("it makes an optimizer and keeps it. Make the optimizer outside.")
        self._arrays = surroundings.arrays()
        self._unnamed = [i for i in self._passed if values[i] not in surroundings.tensors]
        is_lent = any(live_data(tensor) is not None for tensor in call.tracer.tensors)
        self._may_alias = call.has_effects and bool(self._passed or call.changed or is_lent)
        self._flows = tuple(call.flows) if any(call.flows) else ()
        self._read, self._write = accessors(call.reads, call.writes)
        call.tracer.release()
        del call.tracer
        self.executable = Executable(call.program, backend)

    def run(self, values: Sequence[Value], checked: bool = True) -> Any:
        """The function's result and effects, or MISS with nothing done."""
        call, tensors, inputs = self._call, self._tensors, list(values)
        if self._passed:
            tensors = [values[i] for i in self._passed] + tensors
            for i in self._passed:
                inputs[i] = value_of(values[i])
        if checked and not self._guards_hold(tensors):
            return MISS
        if self._may_alias and self._aliased(values):
            return self._function(*values)
        inputs += self._read(tensors)

        outputs = None if self._flows else self.executable.quickly(*inputs)
        if outputs is None:
            if not self.executable.accepts(inputs):
                return MISS
            if self._flows:
                operands = [*values, *call.outer_values(tensors)]
                outputs = compiled_call.results(operands, run=self.executable, flows=self._flows)
            else:
                outputs = self.executable.carefully(inputs)

        if call.changed:
            changed = outputs[len(outputs) - len(call.writes) - len(call.changed) :]
            for i, new in zip(call.changed, changed, strict=False):
                values[i][...] = new
        self._write(tensors, outputs)
        for number in call.cleared:
            set_gradient(tensors[number], None)
        for watch in self._assignments or ():
            assign(watch)
        result = call.result(outputs)
        return result.attached() if type(result) is _WithGradients else result

    def _aliased(self, values: Sequence[Value]) -> bool:
        """Whether a write would reach two things that the program takes to be different."""
        tensors = [values[i] for i in self._unnamed] + self._tensors
        changed = [values[i] for i in self._call.changed]
        written = changed + [data for data in map(live_data, tensors) if data is not None]
        read = [x for i, x in enumerate(values) if i not in self._call.changed] + self._arrays
        pairs = [*itertools.combinations(written, 2), *itertools.product(written, read)]
        return (
            any(is_view(tensor) for tensor in tensors)
            or len(set(tensors)) < len(tensors)
            or not all(x.flags.c_contiguous for x in changed)  # its reshape would be no view
            or any(isinstance(b, np.ndarray) and np.may_share_memory(a, b) for a, b in pairs)
        )
