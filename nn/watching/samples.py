"""The measurements of one step: for each layer, its activations, gradients and update."""

import math
from dataclasses import dataclass, field

import numpy as np

from tinygrad_it.core.graph import Node, topological_order
from tinygrad_it.core.table import Value
from tinygrad_it.explanations.record import ACTIVATIONS
from tinygrad_it.tensors import Tensor, value_of
from tinygrad_it.tensors.gradients import gradient_of
from tinygrad_it.tensors.tensor import retained

_STEPS_TO_AN_ACTIVATION = 8  # past a bias, a normalisation and their reshaping


@dataclass
class Sample:
    """Plain numbers. Those in dicts are by the name of each layer's weight."""

    step: int
    loss: float = math.nan  # the mean since the sample before
    activations: dict[str, float] = field(default_factory=dict)  # standard deviations
    gradients: dict[str, float] = field(default_factory=dict)  # of the loss in the activations
    updates: dict[str, float] = field(default_factory=dict)  # |change| / |weight|
    update: float = math.nan  # the same for all the parameters together
    is_uphill: bool = False  # whether the update went with the gradient, not against it
    is_from_inside: bool = False  # of a compiled step, only the loss is known


class Measurement:
    """Takes a sample in three parts: before `backward()`, after it, and after the update."""

    def __init__(self, step: int, root: Tensor, parameters: dict[str, Tensor]) -> None:
        self.sample = Sample(step, is_from_inside=True)
        self.uses = 0  # of the parameters, in this step's graph
        self._parameters = parameters
        self._outputs: dict[str, Tensor] = {}
        self._before: dict[str, tuple[Value, Value]] = {}
        first_use: dict[Node, Node] = {}
        own = {p.node for p in parameters.values()}
        for node in topological_order([root.node]):
            for parent in node.parents:
                first_use[parent] = node
                self.uses += parent in own
        for name, parameter in parameters.items():
            if parameter.ndim > 1 and (output := _output_of(parameter.node, first_use)):
                self._outputs[name] = retained(output)

    @np.errstate(all="ignore")
    def read_gradients(self) -> None:
        for name, output in self._outputs.items():
            self.sample.activations[name] = _spread(output.node.value)
            if (gradient := gradient_of(output)) is not None:
                self.sample.gradients[name] = _spread(gradient)
        self._outputs = {}
        self._before = {name: (value_of(p), gradient_of(p)) for name, p in self._parameters.items()}

    def is_updated(self) -> bool:
        return any(
            value_of(self._parameters[name]) is not w for name, (w, _) in self._before.items()
        )

    @np.errstate(all="ignore")
    def read_update(self) -> None:
        moved, size, climb = np.zeros(3)
        for name, (old, gradient) in self._before.items():
            parameter = self._parameters[name]
            if not parameter.requires_grad:
                continue
            change = value_of(parameter) - old
            squares = _dot(change, change), _dot(old, old)
            moved, size = moved + squares[0], size + squares[1]
            climb += 0 if gradient is None else _dot(change, gradient)
            if parameter.ndim > 1 and squares[1]:
                self.sample.updates[name] = math.sqrt(squares[0] / squares[1])
        self.sample.update, self.sample.is_uphill = math.sqrt(moved / size), bool(climb > 0)


def _output_of(weight: Node, first_use: dict[Node, Node]) -> Node | None:
    """What the layer of `weight` passes on: its activation's result if it has one."""
    layer = first_use.get(weight)
    while layer and _name(layer) in ("transpose", "reshape", "astype"):
        layer = first_use.get(layer)
    if not layer or isinstance(layer.value, tuple):  # a compiled function, or a scan
        return None
    node: Node | None = layer
    for _ in range(_STEPS_TO_AN_ACTIVATION):
        node = node and first_use.get(node)
        if not node or _name(node) == "matmul" or isinstance(node.value, tuple):
            break
        if _name(node) in (*ACTIVATIONS, "maximum"):
            return node
        if node.primitive and node.primitive.role.startswith(("layer", "loss")):
            break
    return layer


def _name(node: Node) -> str:
    return node.primitive.name if node.primitive else ""


def _dot(a: Value, b: Value) -> float:
    if a.dtype == np.float16:  # its squares would overflow
        a = a.astype(np.float32)
    return float(np.vdot(a, b))


def _spread(x: Value) -> float:
    """The standard deviation, several times quicker than np.std on a small array."""
    if not x.size:
        return math.nan
    centred = x - np.add.reduce(x, None) / x.size
    return math.sqrt(_dot(centred, centred) / x.size)
