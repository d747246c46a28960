"""The observer that stands between a traced function and the Tensors outside it.

The engine runs as it always does, `backward()` included, but on stand-ins that hold traced
values. That is how derivatives get into a program without the compiler knowing any calculus.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ...arraylike.arrays import same_contents
from ...core.graph import CONSTANT, ChainRule, Node
from ...core.table import Evaluated, Primitive, Settings, Value, elementwise
from ...modes import Observer, Switch, Variables
from ...tensors import Tensor, live_data
from ...tensors.conversion import class_for
from ...tensors.gradients import Marks, is_withheld, marks_of, set_gradient, withhold_gradient
from ...tensors.twin import Twin
from .bundles import Bundle, pick
from .errors import EagerOnly, is_users, refusal
from .nan_checks import leave_check, leave_mark
from .places import Place, TensorGrad, TensorValue, entries
from .program import Op, Var
from .tape import Tape
from .traced import Traced
from .underflows import watching

# After `t.data = new`, a gradient still goes back to where the old value came from.
_overwritten = elementwise(
    "overwritten", lambda old, new: new, lambda g, out, old, new: g, routes=True
)


def _refuse(*_: Value) -> NoReturn:
    raise RuntimeError(
        "this gradient has to go back through a traced training step, which keeps no graph. "
        "Cut the link with .detach(), or run the step eagerly."
    )


# The primitive of a result whose history is gone.
SEALED = Primitive("jit", _refuse, joint_rule=_refuse)


class StandInTensor(Twin):
    """Takes an outer Tensor's place. Its gradient becomes an input only if something reads it."""

    number: int  # among the tracer's tensors
    kind: type
    _used: tuple[Value, bool] = None, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that the user's `isinstance(t, Parameter)` says what it would eagerly."""
        asker = sys._getframe(1)
        return class_for(asker, self.kind if is_users(asker) else StandInTensor)

    @property
    def _as_used(self) -> Value:
        """Eagerly, a write through a `.grad` from before the step counts if it changes a value."""
        copy, is_held = self._used
        if is_held and self._grad is not None and not same_contents(self._grad, copy):
            raise refusal(
                "it writes to a gradient that it took before the optimizer's step. Read .grad "
                "again after the step.",
                EagerOnly,
            )
        if is_held:  # perhaps only by the step, which has ended
            self._as_used = copy
        return copy

    @_as_used.setter
    def _as_used(self, copy: Value) -> None:
        is_held = isinstance(copy, Traced) and sys.getrefcount(self._grad) > 2
        self._used = copy, is_held

    def _part_with_data(self) -> None:
        array = live_data(self)
        super()._part_with_data()
        if isinstance(array, Traced):
            array._is_read_only = True

    def __copy__(self) -> Any:
        """Here it is a leaf, whose copy would leave the graph."""
        return self.copy() if self._stands_for_computed else super().__copy__()


class Tracer(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self.made_objects = False  # whether traced values were put into object arrays
        self.needs_c_order = False  # whether a write may reach a reshape, if that is a view
        self.tensors: list[Tensor] = []
        self.stand_ins: list[tuple[StandInTensor, Node]] = []  # each with the node it began with
        self.variables: list[tuple[Variables, Variables]] = []  # the outer ones, and our copies
        self.reads: dict[Place, Var] = {}
        self.grad_states: dict[int, Marks | None] = {}  # of the gradients that were read
        self.met: dict[int, Any] = {}  # by the id of the outer object
        # The nodes through which a gradient would reach an outer Tensor, and their variables.
        self.connected: dict[Node, Var] = {}
        self.sealed: set[Node] = set()
        self._was_written = False  # whether the last operation went on our tape

    @property
    def tracer(self) -> "Tracer":
        return self

    def differentiated(
        self, given: Sequence[Value], gradients: Sequence[Value], seeds: Mapping[Node, Value]
    ) -> None:
        leave_mark(self.tape, given, gradients, seeds)

    def watching(self, shares_of: ChainRule) -> ChainRule:
        return watching(self.tape, shares_of)

    def refuse(self, condition: Value, message: str) -> None:
        leave_check(self.tape, condition, message)

    def stand_in(self, state: Any) -> Any:
        if isinstance(state, Variables):
            if state.order > self.tape.order:
                return self._adopted(state)
        elif state.made_at > self.tape.order or state.node is CONSTANT:
            return state
        if self.outer:
            state = self.outer.stand_in(state)
        if id(state) not in self.met:
            is_tensor = isinstance(state, Tensor)
            self.met[id(state)] = self.follow(state) if is_tensor else self._copy_of(state)
        return self.met[id(state)]

    def follow(self, tensor: Tensor) -> StandInTensor:
        """A stand-in whose value is read from `tensor`, and whose changes go back to it."""
        number = len(self.tensors)
        self.tensors.append(tensor)
        value = self._read(TensorValue(number))
        twin = StandInTensor(tensor, value, self._import_grad)
        twin.number = number
        if is_withheld(tensor):
            withhold_gradient(twin)
        twin.kind = tensor.kind if type(tensor) is StandInTensor else type(tensor)
        self.stand_ins.append((twin, twin.node))
        if twin.node.requires_grad:
            self.connected[twin.node] = value.variable
        return twin

    def _import_grad(self, twin: StandInTensor) -> None:
        marks = self.grad_states[twin.number] = marks_of(self.tensors[twin.number])
        gradient = None if marks is None else self._read(TensorGrad(twin.number))
        set_gradient(twin, gradient, marks or ())

    def _adopted(self, variables: Variables) -> Variables:
        """State that was made inside, with arrays that can take an optimizer's `mean += ...`."""
        for entry in entries(variables):
            if isinstance(array := entry.read(()), np.ndarray):
                traced = Traced(self.tape, Var(array, constant=True), array)
                traced.made_under = self
                entry.write((), traced)
        return variables

    def _copy_of(self, variables: Variables) -> Variables:
        copy = Variables(variables)
        for outer, inner in zip(entries(variables), entries(copy), strict=True):
            inner.write((), self._read(outer))
        self.variables.append((variables, copy))
        return copy

    def _read(self, place: Place) -> Traced:
        with Switch(observer=self.outer):
            value = place.read(self.tensors)
        if isinstance(value, Bundle):
            raise refusal(
                "it goes back through a compiled call that ran outside it. Call vjp inside the "
                "function too.",
                EagerOnly,
            )
        traced = self.tape.new_input(value)
        traced.made_under = self
        self.reads[place] = traced.variable
        return traced

    def release(self) -> None:
        """Free the examples now. They point back here, and would wait for the cycle collector."""
        for held in (self.stand_ins, self.variables, self.met, self.connected, self.sealed):
            held.clear()
        self.tensors = []  # while a Tensor lives, a view of it refuses writes

    def evaluate(
        self, primitive: Primitive, inputs: Sequence[Value], settings: Settings
    ) -> Evaluated:
        written = len(self.tape.ops)
        run = pick.forward if primitive is pick else primitive
        result = run(*inputs, **settings)
        self._was_written = len(self.tape.ops) > written
        return result, primitive.rules

    def recorded(self, node: Node) -> None:
        if any(
            x in self.sealed or (x.primitive is SEALED and x.requires_grad) for x in node.parents
        ):
            self.sealed.add(node)
        if not any(parent in self.connected for parent in node.parents):
            return
        if node.primitive is pick:
            self.connected[node] = self.tape.var_of(node.value)
            return
        if not self._was_written:  # its inputs were overwritten with constants
            assert node.primitive is not None
            self.tape.write(node.primitive, node.inputs, node.settings)
        op = self.tape.ops.pop()
        # The tape may have rewritten index arrays, but the floats among the inputs line up.
        floats = (i for i, var in enumerate(op.inputs) if var.dtype.kind == "f")
        inputs, flows = list(op.inputs), [False] * len(op.inputs)
        for parent, value in zip(node.parents, node.inputs, strict=True):
            if Var(value).dtype.kind == "f":
                i = next(floats)
                if parent in self.connected:
                    inputs[i], flows[i] = self.linked(parent, value), True
        op.inputs, op.flows = tuple(inputs), tuple(flows)
        self.tape.ops.append(op)
        self.connected[node] = op.outputs[0]

    def linked(self, node: Node, value: Value) -> Var:
        """A variable that holds `value`, and whose gradient goes to a connected `node`."""
        old, new = self.connected[node], self.tape.var_of(value)
        if old is new:
            return new
        both = Var(value.example if isinstance(value, Traced) else value)
        self.tape.ops.append(Op(_overwritten, (old, new), {}, (both,), (True, False)))
        return both
