"""`Tensor`: an array that records what is done with it, so that `backward()` can retrace it."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, Self
from weakref import ref

import numpy as np

from .graph import CONSTANT, Node, backpropagate, constant_result, topological_order
from .operators import Operators
from .table import NO_SETTINGS, Primitive, Settings, Value


class Mode(Protocol):
    """A hook for the floors above: while a mode such as `no_grad` is on, it makes the nodes."""

    def record(self, primitive: Primitive, inputs: Any, parents: Any, settings: Any) -> Any: ...


mode: ContextVar[Mode | None] = ContextVar("mode", default=None)  # each thread has its own
_new = object.__new__  # skips `__init__`, which is for the user's data


class Tensor(Operators):
    """A value, the node that says where it came from, and the gradient that it has been given.

    Two hooks, `mode` and `_pending`, are always None here. Skip them on a first reading.

    >>> x = Tensor(3.0, requires_grad=True)
    >>> (x * x + 2 * x).backward()
    >>> x.data, x.grad = x.data - 0.25 * x.grad, None  # one step of gradient descent
    >>> x
    Tensor(1.0)
    """

    __slots__ = ("__dict__", "__weakref__", "_grad", "_node", "_pending", "_value")
    _result_class: ClassVar[type["Tensor"]]  # this class, or the subclass that users get

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._value = np.array(data, float)[()]  # [()] unwraps a single number
        self._node = Node(requires_grad)
        self._node.owner = ref(self)  # weak, so that a graph keeps no Tensor and no gradient alive
        self._grad: Value = None
        self._pending: Any = None  # a write that the value has yet to catch up with

    @property
    def node(self) -> Node:
        return self._node

    @property
    def grad(self) -> Value:
        return self._grad

    @grad.setter
    def grad(self, new: Value) -> None:
        self._grad = new

    @property
    def data(self) -> Value:
        return self._value.copy()  # the graph may still need the original

    @data.setter
    def data(self, new: Value) -> None:
        self._value = np.array(new, float)[()]

    def __repr__(self) -> str:
        return f"Tensor({self._value})"

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], settings: Settings = NO_SETTINGS
    ) -> Any:
        """The forward pass. Every operation on a Tensor comes through here."""
        active = mode.get()
        inputs, parents, requires_grad = [], [], False
        for x in operands:
            if isinstance(x, Tensor) or (
                type(x) is not float and isinstance(x := self._constant(x), Tensor)
            ):
                if x._pending or active:
                    x = x._current()
                if x._node.requires_grad:
                    requires_grad = True
                inputs.append(x._value)
                parents.append(x._node)
            else:
                inputs.append(x)
                parents.append(CONSTANT)
        try:
            if active:
                value, node = active.record(primitive, inputs, parents, settings)
            else:
                value, rules = primitive.evaluate(inputs, settings)
                if requires_grad:
                    node = Node(
                        True, primitive, value, tuple(inputs), tuple(parents), settings, rules
                    )
                else:
                    node = constant_result(primitive, parents)
        except ValueError as error:
            raise self._explained(error, primitive, inputs) from None
        if not primitive.differentiable:
            return value
        result = _new(self._result_class)
        result._value, result._node = value, node
        result._grad = result._pending = None
        node.owner = ref(result)
        return result

    def backward(self, gradient: Any = 1.0) -> None:
        """The backward pass: add this tensor's gradient to the `.grad` of all that it came from."""
        found = self._gradients(self._seed(gradient))
        self._deliver(found)  # only now that no rule can fail

    def _gradients(self, seed: Value) -> Mapping[Node, Value]:
        """Those of the nodes whose Tensors someone still holds."""
        turns = backpropagate(topological_order([self._node]), {self._node: seed})
        return {node: g for node, g in turns if node.owner() is not None}

    def _deliver(self, found: Mapping[Node, Value]) -> None:
        for node, g in found.items():
            if (tensor := node.owner()) is not None:
                tensor._grad = g if tensor._grad is None else tensor._grad + g

    # Small steps, which the users' subclass does with more care

    def _seed(self, gradient: Any) -> Value:
        return np.full(self.shape, gradient, self.dtype)[()]

    @staticmethod
    def _constant(data: Any) -> Value:
        """A plain operand, copied in case its owner changes it before the backward pass."""
        return data if isinstance(data, int) else np.array(data)

    def _current(self) -> Self:
        """This tensor, once the two hooks have had their say."""
        return self

    def _explained(self, error: ValueError, primitive: Primitive, inputs: Any) -> ValueError:
        return error


Tensor._result_class = Tensor
