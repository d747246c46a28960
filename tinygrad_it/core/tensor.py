"""`Tensor`: an array that records what is done with it, so that `backward()` can retrace it.

A Tensor is a handle that may change: it has a current value, a `.grad`, and the `Node` that says
where its value came from. Nodes and the arrays in them never change.
"""

from collections.abc import Callable
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike

from . import primitives as p
from . import selection
from .arrays import as_array, constant, frozen, is_unshared, one, own_copy
from .dispatch import shape_error
from .drafts import Draft
from .graph import CONSTANT, Node, clock, leaf
from .modes import Observer, observing, recording
from .mutation import Mutable
from .release import release_older
from .table import NO_SETTINGS, Primitive, Settings, Value, Values

Operator = Callable[["Tensor", Any], "Tensor"]
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_new = object.__new__  # skips `__init__`, whose checks are for the user's data


def record(
    primitive: Primitive,
    inputs: Values,
    parents: tuple[Node, ...],
    settings: Settings,
    requires_grad: bool,
    observer: Observer | None,
) -> Any:
    """Run a primitive and add its result to the graph. Every operation comes through here."""
    try:
        if observer:
            value = observer.compute(primitive, inputs, settings)
        elif settings:
            value = primitive.forward(*inputs, **settings)
        else:
            value = primitive.forward(*inputs)
    except ValueError as error:
        raise shape_error(primitive, inputs, error) from None
    if not primitive.differentiable:
        return value

    result = _new(Tensor)
    result._value = value
    result._live = None
    result._link = None
    result._grad = None
    result._node = node = Node()
    node.order = next(clock)
    node.primitive = primitive
    node.settings = settings
    node.owner = ref(result)
    if requires_grad and recording.get():
        node.requires_grad = True
        node.value = value
        node.inputs = inputs
        node.parents = parents
        if observer:
            observer.recorded(node)
    else:
        node.requires_grad, node.value, node.inputs, node.parents = False, None, (), ()
        for parent in parents:
            if parent.requires_grad or parent.cut:
                node.cut = parent.cut or ("no_grad", ref(parent))
    return result


def _operators(primitive: Primitive) -> tuple[Operator, Operator]:
    """An operator and its reflection: `_apply`, with a short cut for the commonest operands."""

    def left(a: "Tensor", b: Any) -> "Tensor":
        if a._live is None is a._link and a._node.requires_grad and not observing.get():
            if type(b) is float or type(b) is int:
                return record(
                    primitive, (a._value, b), (a._node, CONSTANT), NO_SETTINGS, True, None
                )
            if type(b) is Tensor and b._live is None is b._link:
                inputs = (a._value, b._value)
                return record(primitive, inputs, (a._node, b._node), NO_SETTINGS, True, None)
        return a._apply(primitive, (a, b), NO_SETTINGS)

    def right(b: "Tensor", a: Any) -> "Tensor":
        if (
            type(a) is float
            and b._live is None is b._link
            and b._node.requires_grad
            and not observing.get()
        ):
            return record(primitive, (a, b._value), (CONSTANT, b._node), NO_SETTINGS, True, None)
        return b._apply(primitive, (a, b), NO_SETTINGS)

    return left, right


class Tensor(Mutable):
    """An array of real numbers that can be differentiated.

    >>> x = Tensor(3.0, requires_grad=True)
    >>> (x * x + 2 * x).backward()
    >>> x.grad
    array(8.)
    """

    __slots__ = ("_grad", "_grad_is_shared", "_grad_used_by", "_link", "_live", "_node", "_value")
    _rank = 100

    # These two are set whenever `_grad` is.
    _grad_is_shared: bool  # other tensors' gradients may be the same array
    _grad_used_by: tuple[int, ...]  # the optimizers that have stepped with it

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(requires_grad, int | np.bool_):
            raise TypeError(
                f"requires_grad must be True or False, not {requires_grad!r}. Pass dtype= and "
                "name= by keyword."
            )
        array = as_array(data._leave_graph("Tensor(t)") if isinstance(data, Tensor) else data)
        if dtype is None:
            dtype = float if requires_grad and array.dtype.kind != "f" else None
        elif np.dtype(dtype).kind not in ("f" if requires_grad else "fiub"):
            needed = "a float dtype to have a gradient" if requires_grad else "a real dtype"
            raise TypeError(f"a Tensor needs {needed}, not {np.dtype(dtype)}.")
        self._value = frozen(array, dtype)
        self._live = self._link = self._grad = None
        self._attach(leaf(bool(requires_grad)), name)

    def _apply(self, primitive: Primitive, operands: Values, settings: Settings) -> Any:
        """`record` a primitive, on any mix of Tensors, arrays and numbers."""
        observer = observing.get()
        if len(operands) == 1 and self._live is None is self._link and not observer:  # the usual
            node = self._node
            return record(primitive, (self._value,), (node,), settings, node.requires_grad, None)
        inputs, parents = [], []
        requires_grad = False
        for operand in operands:
            if type(operand) is float:
                node = CONSTANT
            elif isinstance(operand, Tensor):
                if observer or operand._live is not None or operand._link:
                    operand = operand._current()
                node, operand = operand._node, operand._value
                if node.requires_grad:
                    requires_grad = True
            else:
                node = CONSTANT
                if type(operand) not in _NUMBERS:
                    operand = constant(operand)
            inputs.append(operand)
            parents.append(node)

        return record(primitive, tuple(inputs), tuple(parents), settings, requires_grad, observer)

    __add__, __radd__ = _operators(p.add)
    __sub__, __rsub__ = _operators(p.subtract)
    __mul__, __rmul__ = _operators(p.multiply)
    __truediv__, __rtruediv__ = _operators(p.divide)
    __pow__, __rpow__ = _operators(p.power)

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
        self = self._linked()
        root = self._node
        if not root.requires_grad:
            cause = f"it came through {root.cut[0]}" if root.cut else "none of its inputs does"
            raise RuntimeError(
                f"backward() on a tensor that needs no gradient: {cause}. Create the inputs with "
                "requires_grad=True, and compute the loss outside no_grad, without .detach()."
            )
        found = selection.gradients({root: self._seed(gradient)})
        for node, g in found.items():  # only now that nothing can fail
            tensor = node.owner()
            if tensor is not None:
                adds_up = tensor._grad is not None and not tensor._grad_used_by
                tensor._grad = tensor._grad + g if adds_up else g
                tensor._grad_is_shared = True
                tensor._grad_used_by = ()
        self._differentiated = root.primitive is not None  # a leaf goes on into new graphs
        release_older(root, found, retain_graph)

    def _seed(self, gradient: Any) -> Value:
        if gradient is not None:
            return frozen(self._matching(gradient, "the gradient passed to backward()"), self.dtype)
        if not self._value.shape:
            return one(self._value.dtype)
        if self.size != 1:
            raise RuntimeError(
                f"backward() needs a scalar, but this tensor has shape {self.shape}. Reduce it "
                "with .sum() or .mean(), or pass a gradient of that shape."
            )
        return np.ones(self.shape, self.dtype)

    def detach(self) -> "Tensor":
        """The same value, as a constant."""
        self = self._current()
        node = leaf(requires_grad=False)
        node.cut = ("detach", ref(self._node)) if self.requires_grad else self._node.cut
        result = handle(self._value, node)
        result._is_a_copied_part = True
        return result

    # The gradient

    @property
    def grad(self) -> Any:
        """The gradient, as an ndarray of this tensor's shape and dtype; None before backward()."""
        self = self._local()
        self._collect_draft_reads()
        if self._grad is not None and self._grad_is_shared:
            if not (is_unshared(self, "_grad") and self._grad.flags.c_contiguous):
                self._grad = own_copy(self._grad)
            self._grad_is_shared = False
        return self._grad

    @grad.setter
    def grad(self, new: Any) -> None:
        self = self._local()
        self._collect_draft_reads()
        if new is None:
            self._grad = None
        elif new is not self._grad:  # `t.grad *= 2` assigns the array that it has just edited
            new = np.full(self.shape, new) if np.isscalar(new) else new
            self._grad = own_copy(self._matching(new, ".grad"), self.dtype)
            self._grad_is_shared, self._grad_used_by = False, ()

    @property
    def requires_grad(self) -> bool:
        return (self._local() if type(self._link) is Draft else self._linked())._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self = self._current()
        if wanted == self.requires_grad:
            return
        if not wanted and self._node.primitive:
            raise RuntimeError("a computed tensor cannot stop requiring a gradient. Use .detach().")
        if self.dtype.kind != "f":
            self._value, self._live = frozen(self._value, float), None
        self._link = None
        self._attach(leaf(bool(wanted)), self.name)  # graphs already recorded keep the old node

    @property
    def name(self) -> str | None:
        """What pictures and explanations call this tensor."""
        return self._node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._node.name = None if name is None else str(name)

    # What the base classes leave to us

    def _is_recording(self) -> bool:
        self = self._linked()
        return self._node.requires_grad and recording.get() and not self._differentiated

    @classmethod
    def _from_array(cls, array: Value) -> Any:
        return Tensor(array)

    # Copies

    def __copy__(self) -> Self:
        if self._is_recording() and self._node.primitive:
            return self.copy()  # stays in the graph, like any other function of it
        clone = _new(type(self))
        clone.__setstate__(self.__getstate__())
        return clone

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        self = self._current()
        if self._node.primitive:  # its graph cannot go with it
            self._leave_graph("pickling")
        return {
            "value": self._value,
            "requires_grad": self.requires_grad and not self._node.primitive,
            "name": self.name,
            "grad": self.grad,
            "used": () if self._grad is None else self._grad_used_by,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tensor.__init__(self, state["value"], state["requires_grad"], name=state["name"])
        self.grad = state["grad"]
        self._grad_used_by = state["used"]


def handle(value: Value, node: Node) -> Tensor:
    """A Tensor for a value that is already in a graph."""
    tensor = _new(Tensor)
    tensor._value, tensor._node = value, node
    tensor._live = tensor._link = tensor._grad = None
    return tensor
