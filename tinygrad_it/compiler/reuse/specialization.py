"""One compiled program of a `jit` function, with what it needs around it to stand for a call."""

import copy
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from ...core.table import Value
from ...modes import is_recording
from ...tensors import Tensor, current, inline, is_rebound, live_data, value_of, viewed
from ...tensors.gradients import (
    LOCK,
    User,
    is_held,
    is_withheld,
    last_pass,
    marks_of,
    withhold_gradient,
)
from ...trees import flatten
from ..tracing.errors import CHECKED, EagerOnly, warn_eager
from ..tracing.nan_checks import error_handling
from ..tracing.places import TensorGrad, TensorValue, accessors
from ..tracing.tape import calls_users_code
from .aliases import Aliases
from .conditions import conditions
from .executable import Executable, compiled_call
from .followed import Followed
from .guards import Namer, guard, is_plain
from .unrolled import putting_together

Arguments = tuple[Sequence[Any], dict[str, Any]]
MISS: Any = object()  # the program is not right for this call
_passes = [0]  # how many programs deliver gradients


def _source(tensors: Sequence[Tensor]) -> list[int]:
    """What changes when the pass that gives them gradients, eager or compiled, may reach more."""
    return _passes + [x.leaves for x in map(last_pass, tensors) if x]


def _conditions(
    followed: Followed, passed: int, reached: set[Tensor], named: Namer
) -> Iterator[str]:
    """When the program may be used again. The first few of the `tensors` were `passed` in."""
    yield from conditions(followed.surroundings, named)
    tracer = followed.call.tracer
    for i, tensor in enumerate(tracer.tensors):
        if i >= passed:
            yield f"{inline.REQUIRES_GRAD.format(t=named(tensor))} is {tensor.requires_grad}"
        elif tensor in reached:  # it was traced as itself, and no other will do
            yield f"tensors[{i}] is {named(tensor)}"
        else:
            yield f"tensors[{i}] not in {named(reached)}"
            if followed.surroundings.is_mentioned("name"):
                yield f"tensors[{i}].name == {named(tensor.name)}"
            own = [name for name in followed.surroundings.asked if not hasattr(Tensor, name)]
            yield from (f"not hasattr(tensors[{i}], {name!r})" for name in own)


class WithGradients(NamedTuple):
    """A result, and the `.grad` of the Tensors in it."""

    result: Any
    gradients: dict[int, Value]

    def attached(self) -> Any:
        leaves = flatten(self.result)[0]
        for i, gradient in self.gradients.items():
            leaves[i].grad = gradient
        return self.result


class Specialization:
    def __init__(
        self,
        function: Callable[..., Any],
        followed: Followed,
        values: Sequence[Value],
        aliases: Aliases,
        backend: str,
    ) -> None:
        self._function, self._call = function, (call := followed.call)
        reached = followed.surroundings.tensors
        self._passed = [i for i, x in enumerate(values) if isinstance(x, Tensor)]
        self._tensors = call.tracer.tensors[len(self._passed) :]
        self._guards_hold = guard(partial(_conditions, followed, len(self._passed), reached))
        self._made_early = followed.changes  # by tracing, for a first call that is yet to run
        self._assignments = followed.changes  # as `model.eval()` makes
        can_assign = not followed.forwards  # which would run before the assignments are made
        if followed.was_disturbed or not all(
            can_assign and change.name and is_plain(change.new) for change in followed.changes
        ):
            self._guards_hold, self._assignments = lambda _: False, []  # right for this one call
        self._aliases = aliases if aliases.is_needed else None
        # Only an eager run knows which effects come before an error. A bad index is to have none.
        final = IndexError if call.has_effects or followed.changes else CHECKED
        self._final_errors = () if followed.catches_errors else final
        self._gradients = list(call.tracer.grad_states.items())  # those that it reads
        self._old_gradients = [i for i, marks in self._gradients if marks is not None]
        marks = {x.number: x.marks for x in call.writes if type(x) is TensorGrad}
        used = [i for i in self._old_gradients if any(marks.get(i, ()))]
        _passes[0] += any(not x for x in marks.values()) and not used
        # An optimizer looks for weights that it lacks whenever a pass has reached others.
        self._used, self._source = used[:1], _source([call.tracer.tensors[i] for i in used[:1]])
        read = [surroundings for _, surroundings in followed.forwards]
        self._arrays = [
            *{id(x): x for s in (followed.surroundings, *read) for x in s.arrays()}.values()
        ]
        found = followed.surroundings.found.values()
        self._optimizers = [ref(x) for x in found if issubclass(type(x), User)]
        self._unnamed = [i for i in self._passed if values[i] not in reached]
        self._may_alias = call.has_effects and bool(self._passed or call.changed)
        # Whoever holds the `.data` of a Tensor that is written to may pass it in, or read it.
        self._written = [x.number for x in call.writes if type(x) is TensorValue]
        written = [] if self._may_alias else [call.tracer.tensors[i] for i in self._written]
        self._is_none_lent = guard(lambda named: (f"not {named(x)}._pending" for x in written))
        self._rebound = [twin.number for twin, _ in call.tracer.stand_ins if is_rebound(twin)]
        self._needs_c_order = call.tracer.needs_c_order
        self._copies = id(copy.deepcopy) in followed.surroundings.found  # which keeps sharing
        self._may_alias |= self._needs_c_order or self._copies
        self._flows = tuple(call.flows) if any(call.flows) else ()
        sizes = len(call.tracer.tensors), len(call.program.outputs) - len(call.writes)
        self._read, self._write = accessors(call.reads, call.writes, call.cleared, *sizes)
        extras = self._flows, self._gradients, self._assignments, self._aliases, self._may_alias
        has_extras = any(extras) or call.changed or (call.structure or [0])[0] is WithGradients
        self.is_usual = backend == "native" and is_recording() and not has_extras
        self.leaves_of: Any = None  # of the usual arguments
        self.fixed: list[Any] = []  # the arguments that it is filed under, so that no id is reused
        self._result = putting_together(call, aliases.finishes)
        self._error_handling = error_handling()
        call.tracer.release()
        del call.tracer
        self.executable = Executable(call.program, backend, goes_back=bool(self._flows))
        loops = [op.settings["body"] for op in call.program.ops if "body" in op.settings]
        if self._flows and any(calls_users_code(x) for body in loops for x in body.primitives()):
            holds = self._guards_hold
            same = guard(lambda named: (test for x in read for test in conditions(x, named)))
            self._guards_hold = lambda tensors: holds(tensors) and same()
            self.executable.finds_the_same = same

    def abandoned(self) -> list[ref[User]]:
        """Those of its optimizers that have gone, or that only their schedulers still hold."""
        return [
            x
            for x in self._optimizers
            if x() is None or sys.getrefcount(x()) <= 1 + len(getattr(x(), "_schedulers", ()))
        ]

    def run_as_usual(self, arguments: Sequence[Any]) -> Any:
        """`run` for arrays and floats, whose shapes and dtypes native code checks by itself."""
        if (leaves := self.leaves_of(arguments)) is None:
            return MISS
        tensors = self._tensors
        if error_handling() != self._error_handling or not self._guards_hold(tensors):
            return MISS
        if not self._is_none_lent():
            return MISS
        outputs = self.executable.quickly(*leaves, *self._read(tensors))
        if outputs is None:
            return MISS
        self._write(tensors, outputs)
        return self._result(outputs)

    def run(self, values: Sequence[Value], arguments: Arguments, checked: bool = True) -> Any:
        """The function's result and effects, or MISS with nothing done."""
        if not self._gradients:
            return self._run(values, arguments, checked)
        with LOCK:  # or what another thread adds to them meanwhile would be lost
            return self._run(values, arguments, checked)

    def run_first(self, values: Sequence[Value], arguments: Arguments) -> Any:
        """`run` for the call that was traced. If that fails, it has set no flag either."""
        try:
            result = self.run(values, arguments, checked=False)
        except BaseException:
            self._take_back()
            raise
        self._made_early = []
        return result

    def _take_back(self) -> None:
        changes, self._made_early = self._made_early, []
        for change in changes:
            change.put(change.old)

    def _eagerly(self, arguments: Arguments) -> Any:
        self._take_back()
        return self._function(*arguments[0], **arguments[1])

    def _run(self, values: Sequence[Value], arguments: Arguments, checked: bool) -> Any:
        call, tensors, inputs = self._call, self._tensors, list(values)
        if self._passed:
            tensors = [values[i] for i in self._passed] + tensors
            for i in self._passed:
                inputs[i] = value_of(values[i])
        if checked and not self._guards_hold(tensors):
            return MISS
        if checked and self._used and self._source != _source([tensors[self._used[0]]]):
            return MISS
        is_outdated = False
        for number, marks in self._gradients:
            is_outdated = is_outdated or marks_of(tensors[number]) != marks
            if is_withheld(tensors[number]):
                return self._eagerly(arguments)
        if is_outdated and checked:
            return MISS
        # Whoever holds such a gradient would see the function edit or return that very array.
        is_shared = self._old_gradients and any(is_held(tensors[i]) for i in self._old_gradients)
        for i in self._rebound:  # a program would write into a `.data` that has to keep its numbers
            is_shared = is_shared or live_data(current(tensors[i])) is not None
        may_alias = self._may_alias or not self._is_none_lent()
        if is_outdated or is_shared or (may_alias and self._aliased(values, tensors)):
            return self._eagerly(arguments)
        inputs += self._read(tensors)

        outputs = None if self._flows else self.executable.quickly(*inputs)
        if outputs is None:
            if not self.executable.accepts(inputs):
                return MISS
            try:
                if self._flows:
                    operands, run = [*values, *call.outer_values(tensors)], self.executable
                    flows = self._flows + (False,) * len(run.saved)
                    outputs = compiled_call.results(operands, run=run, flows=flows)
                    outputs = outputs[: len(self._flows)]
                else:
                    outputs = self.executable.carefully(inputs)
            except Exception as error:
                if isinstance(error, EagerOnly):  # these values call for another program
                    warn_eager("jit", str(error))
                elif isinstance(error, self._final_errors):
                    raise
                return self._eagerly(arguments)

        if call.changed:
            changed = outputs[len(outputs) - len(call.writes) - len(call.changed) :]
            for i, new in zip(call.changed, changed, strict=False):
                values[i][...] = new
        self._write(tensors, outputs)
        for change in self._assignments:
            change.put(change.new)
        result = self._result(outputs)
        if type(result) is WithGradients:
            result = result.attached()
        if self._aliases:
            result = self._aliases.restore(result, arguments, tensors)
        for i, x in enumerate(flatten(result)[0]) if call.inner else ():
            if i in call.inner:
                withhold_gradient(x)
        return result

    def _aliased(self, values: Sequence[Value], numbered: Sequence[Tensor]) -> bool:
        """Whether a write would reach two things that the program takes to be different."""
        tensors = [values[i] for i in self._unnamed] + self._tensors
        changed = [values[i] for i in self._call.changed]
        written = changed + [data for data in map(live_data, tensors) if data is not None]
        read = [x for i, x in enumerate(values) if i not in self._call.changed] + self._arrays
        pairs = [*itertools.combinations(written, 2), *itertools.product(written, read)]
        ordered = [x for x in values if isinstance(x, np.ndarray)] if self._needs_c_order else []
        apart = tensors + [x for x in read if self._copies and isinstance(x, np.ndarray)]
        views = [x for x in tensors if viewed(x) is not None]
        moved = {id(numbered[i]) for i in self._written}
        return (
            any(changed or x.requires_grad or {id(x), id(viewed(x))} & moved for x in views)
            or len(set(map(id, apart))) < len(apart)
            or not all(x.flags.c_contiguous for x in changed + ordered)  # or a reshape may copy
            or not all(x.flags.writeable for x in changed)
            or any(isinstance(b, np.ndarray) and np.may_share_memory(a, b) for a, b in pairs)
        )
