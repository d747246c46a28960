"""The `Tensor` that users import."""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike

from ..arraylike.arrays import as_data, constant, frozen
from ..arraylike.dispatch import shape_error
from ..arraylike.elements import made_since
from ..core import tensor as core
from ..core.graph import Node, topological_order
from ..core.rules import identity
from ..core.table import NO_SETTINGS, Primitive, StandIn, Value
from ..modes import Switch, current_observer, is_recording, mode
from . import nans, underflow
from .conversion import leave_graph
from .gradients import LOCK, is_withheld, marks_of
from .listeners import listeners
from .release import release_older
from .selection import unused
from .stores import refuse_argument, running
from .torch_names import TorchSpellings


class Tensor(TorchSpellings):
    """An array of real numbers that can be differentiated.

    >>> x = Tensor(3.0, requires_grad=True)
    >>> (x * x + 2 * x).backward()
    >>> x.grad
    array(8.)
    """

    is_weight = False  # whether it belongs to a model

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if type(requires_grad) is int and (type(data) is int or requires_grad not in (0, 1)):
            raise TypeError(
                f"Tensor takes data, not sizes. For an array of shape ({data}, {requires_grad}), "
                f"write Tensor(np.zeros(({data}, {requires_grad})))."
            )
        if not isinstance(requires_grad, int | np.bool_):
            raise TypeError(
                f"requires_grad must be True or False, not {requires_grad!r}. Pass dtype= and "
                "name= by keyword."
            )
        array = as_data(leave_graph(data, "Tensor(t)") if isinstance(data, Tensor) else data)
        if dtype is None:
            dtype = float if requires_grad and array.dtype.kind != "f" else None
        elif np.dtype(dtype).kind not in ("f" if requires_grad else "fiub"):
            needed = "a float dtype to have a gradient" if requires_grad else "a real dtype"
            raise TypeError(f"a Tensor needs {needed}, not {np.dtype(dtype)}.")
        self._hold(frozen(array, dtype), bool(requires_grad))
        if name is not None:
            self.name = name

    def _hold(self, value: Value, requires_grad: bool) -> None:
        self._value, self._node, self._grad, self._pending = value, Node(requires_grad), None, None
        self._node.owner = ref(self)

    def backward(
        self, gradient: Any = None, retain_graph: bool = False, *, create_graph: bool = False
    ) -> None:
        """Add the gradient of this tensor to the `.grad` of every tensor that it depends on.

        `gradient` weighs the elements of a non-scalar. `retain_graph=True` keeps the graph even
        after its parameters have changed and a newer graph has been differentiated.
        """
        if create_graph:
            raise TypeError(
                "backward() has no create_graph, because .grad is a plain array. For a derivative "
                "that can be differentiated again, use tinygrad_it.grad(f)(x) inside the loss."
            )
        self = self._linked() if self._pending or mode.get() else self
        root = self._node
        if not root.requires_grad:
            cause = f"it came through {root.cut[0]}" if root.cut else "none of its inputs does"
            raise RuntimeError(
                f"backward() on a tensor that needs no gradient: {cause}. Create the inputs with "
                "requires_grad=True, and compute the loss outside no_grad, without .detach()."
            )
        if running.get():
            refuse_argument(self, "backward()")
            refuse_argument(gradient, "backward()")
        if listening := listeners.get():
            for listener in listening:
                listener.before_backward(self)
        core.Tensor.backward(self, gradient)
        # A leaf, or a graph that is retained, goes on into new graphs.
        self._differentiated = root.primitive is not None and not retain_graph
        if retain_graph and self._last_pass:
            self._last_pass.results.clear()
        if listening:
            for listener in listening:
                listener.after_backward(self)

    def _seed(self, gradient: Any) -> Value:
        if gradient is not None:
            if type(gradient) is bool:
                raise TypeError(f"write retain_graph={gradient}: the first argument is a gradient.")
            return frozen(self._matching(gradient, "the gradient passed to backward()"), self.dtype)
        if not self._value.shape:
            return self._value.dtype.type(1)
        if self.size != 1:
            raise RuntimeError(
                f"backward() needs a scalar, but this tensor has shape {self.shape}. Reduce it "
                "with .sum() or .mean(), or pass a gradient of that shape."
            )
        return super()._seed(1)

    def _gradients(self, seed: Value) -> Mapping[Node, Value]:
        nodes = topological_order([self._node])
        if made_since(nodes[-1].order):
            nans.refuse_nan_from_objects([self._value], nodes)
        # Traced values may always hold a NaN, and a first try would only lengthen the program.
        is_traced = isinstance(self._value, StandIn)
        found = {} if is_traced else underflow.gradients(nodes, {self._node: seed})
        is_apart = seed.shape and seed.dtype.itemsize > 2  # a NaN that was given is no error
        computed = [g for g in found.values() if g is not seed] if is_apart else found.values()
        if not found or nans.may_be_spoilt(computed, or_float16=True):
            found = nans.checked(nodes, self._value, seed, found)
        if idle := unused(nodes):  # an optimizer skips a gradient of None, but not one of 0
            return {node: g for node, g in found.items() if node not in idle}
        return found

    def _deliver(self, found: Mapping[Node, Value]) -> None:
        with LOCK:
            super()._deliver(found)
            self._last_pass = release_older(self._node, found)

    def detach(self) -> "Tensor":
        """The same value, as a constant."""
        self = self._current()
        node = Node(requires_grad=False)
        node.cut = ("detach", ref(self._node)) if self.requires_grad else self._node.cut
        result = handle(self._value, node)
        caller = sys._getframe(1)
        result._copied_at = caller.f_code, caller.f_lasti
        if self._node.requires_grad and not self._node.primitive:
            result._detached_from = ref(self)
        return result

    @property
    def name(self) -> str | None:
        """What pictures and explanations call this tensor."""
        return self._node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._node.name = None if name is None else str(name)

    # What the base classes leave to us

    _constant = staticmethod(constant)

    def _explained(self, error: ValueError, primitive: Primitive, inputs: Sequence[Value]) -> Any:
        return shape_error(primitive, inputs, error)

    @classmethod
    def from_array(cls, array: Value) -> Any:
        return Tensor(array)

    # Copies

    def __copy__(self) -> Self:
        if self.requires_grad and is_recording() and self._node.primitive:
            clone = self.copy()  # stays in the graph, like any other function of it
            clone._differentiated = self._differentiated
            return clone
        clone = object.__new__(type(self))
        clone.__setstate__(self._state())
        if observer := current_observer():
            observer.copied(self, clone)
        return clone

    def __deepcopy__(self, memo: Any) -> Self:
        view = self._view()  # it stays one, as with tied weights, unless it stands for an array
        if view and id(view.whole) in memo and (view.whole.is_weight or not running.get()):
            with Switch(records=view.recording):
                clone = memo[id(self)] = view.take(memo[id(view.whole)])
        else:
            clone = memo[id(self)] = self.__copy__()
        clone.__dict__.update(copy.deepcopy(self._users_attributes(), memo))
        return clone

    def _users_attributes(self) -> dict[str, Any]:
        """Such as `weight.no_decay = True`."""
        return {name: x for name, x in vars(self).items() if name[0] != "_" and name != "is_weight"}

    def __getstate__(self) -> dict[str, Any]:
        view = self._view()
        if view and view.recording and view.whole.is_weight and self.requires_grad:
            raise TypeError(
                "pickling would part this view from the weight that it shows. Take the view in "
                "forward(), or for its numbers use .detach()."
            )
        if self._current()._node.primitive:  # its graph cannot go with it
            leave_graph(self, "pickling")
        return self._state()

    def _state(self) -> dict[str, Any]:
        is_variable = self._node.requires_grad and not self._node.primitive
        attributes, self = self._users_attributes(), self._current()
        return {
            "value": self._value,
            "requires_grad": is_variable,
            "name": self.name,
            "grad": None if is_withheld(self) or self.grad is None else np.asarray(self.grad),
            "used": marks_of(self) or (),
            "attributes": attributes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tensor.__init__(self, state["value"], state["requires_grad"], name=state["name"])
        self.grad = state["grad"]
        self._marks = state["used"]
        vars(self).update(state.get("attributes", ()))


Tensor._result_class = Tensor


def handle(value: Value, node: Node, differentiated: bool = False) -> Tensor:
    """One more Tensor for a value that is already in a graph. It gets no `.grad` from there."""
    tensor = object.__new__(Tensor)
    tensor._value, tensor._node, tensor._grad, tensor._pending = value, node, None, None
    if differentiated:
        tensor._differentiated = True
    return tensor


def variable(value: Value) -> tuple[Tensor, Node]:
    """`+Tensor(value, True)` and its node, outside any mode. Nothing may write to `value`."""
    node = Node(True, identity, value, (value,), (Node(True),), NO_SETTINGS, identity.rules)
    node.owner = ref(tensor := handle(value, node))
    return tensor, node


def node_and_value(tensor: Tensor) -> tuple[Node, Value]:
    """As they are now. The value must not be written to."""
    tensor = tensor._current() if tensor._pending or mode.get() else tensor
    return tensor._node, tensor._value


def retained(node: Node) -> Tensor:
    """The Tensor of a result. While it is held, `backward()` leaves the result's gradient in it."""
    if (tensor := node.owner()) is None:
        tensor = handle(node.value, node)
        node.owner = ref(tensor)
    return tensor


def was_reached(leaf: Tensor, root: Tensor) -> bool:
    """Whether the latest `backward()` that gave `leaf` a gradient was that of `root`."""
    return leaf._last_pass is root._last_pass
