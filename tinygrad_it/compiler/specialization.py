"""One compiled program of a `jit` function, with what it needs around it to stand for a call."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.table import Value
from ..core.tensor import Tensor
from ..core.trees import flatten
from .executable import Executable, compiled_call
from .guards import Guards, assign
from .observer import StandInTensor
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
        traced = _with_gradients(function)
        call = trace_without_outside_randomness(traced, values, surroundings)
        return Specialization(function, call, values, guards, backend)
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


def _with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    def extended(*values: Value) -> Any:
        result = function(*values)
        leaves = [x._local() if isinstance(x, Tensor) else None for x in flatten(result)[0]]
        gradients = {i: x._grad for i, x in enumerate(leaves) if x is not None and _has_grad(x)}
        return _WithGradients(result, gradients) if gradients else result

    return extended


def _has_grad(x: Tensor) -> bool:
    """Other than the 1 of a loss, which every compiled loss is given."""
    if (isinstance(x, StandInTensor) and not x.touched_grad()) or x._grad is None:
        return False
    return not x._differentiated or isinstance(x._grad, Traced) or x.ndim > 0 or bool(x._grad != 1)


class Specialization:
    def __init__(
        self,
        function: Callable[..., Any],
        call: Trace,
        values: Sequence[Value],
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
        self._flows = tuple(call.flows) if any(call.flows) else ()
        self.executable = Executable(call.program, backend)
        del call.tracer  # and with it the examples

    def run(self, values: Sequence[Value], checked: bool = True) -> Any:
        """The function's result and effects, or MISS with nothing done."""
        call, tensors, inputs = self._call, self._tensors, list(values)
        if self._passed:
            tensors = [values[i] for i in self._passed] + tensors
            for i in self._passed:
                inputs[i] = values[i]._read()
        if checked and not self._guards_hold(tensors):
            return MISS
        if (self._passed or call.changed) and call.has_effects and self._aliased(values, tensors):
            return self._function(*values)
        for place in call.reads:
            inputs.append(place.read(tensors))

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
        call.write_back(tensors, outputs)
        if self._assignments:
            for watch in self._assignments:
                assign(watch)
        result = call.result(outputs)
        return result.attached() if type(result) is _WithGradients else result

    def _aliased(self, values: Sequence[Value], tensors: Sequence[Tensor]) -> bool:
        """Whether a write would reach two things that the program takes to be different."""
        arrays = [(i, x) for i, x in enumerate(values) if isinstance(x, np.ndarray)]
        has_views = any(tensor._view() for tensor in tensors)
        return (
            has_views
            or len(set(tensors)) < len(tensors)
            or any(
                i != j and np.may_share_memory(values[i], other)
                for i, (j, other) in itertools.product(self._call.changed, arrays)
            )
        )
