"""One recorded call of a function, ready to pull gradients back to its arguments.

Every transform is built on this. It uses the same walk and the same rules as `backward()`. When
the result must itself be differentiable, the rules are given Tensors instead of arrays, so that
the backward pass is recorded like any other computation.
"""

from collections.abc import Callable, Container, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .core import selection
from .core.arrays import as_array, constant, own_copy
from .core.graph import CONSTANT, Node, clock, shares_of, with_descendants
from .core.modes import recording
from .core.table import Value
from .core.tensor import Tensor, handle
from .core.trees import flatten, unflatten


class Linearization:
    """Calls `function(argument)`. Both may be nested containers; `pull` works on their leaves."""

    def __init__(self, function: Callable[[Any], Any], argument: Any) -> None:
        since = next(clock)
        was_recording = recording.get()
        leaves, self.in_structure = flatten(argument)
        self._variables = [_fresh(leaf) for leaf in leaves]
        self.inputs = [(tensor._node, tensor._value) for tensor in self._variables]
        token = recording.set(True)
        try:
            inputs = [tensor.copy() for tensor in self._variables]  # it may assign into these
            results, self.out_structure = flatten(function(unflatten(self.in_structure, inputs)))
        finally:
            recording.reset(token)
        self.outputs = [_node_and_value(result) for result in results]

        self._sort_out(since, was_recording)

    def _sort_out(self, since: int, was_recording: bool) -> None:
        """Find what depends on the argument, and what on tensors recording outside."""
        ours = {node for node, _ in self.inputs}
        seen = {node for node, _ in self.outputs if node.requires_grad}
        nodes, others = list(seen), []
        for node in nodes:  # like `ancestors`, but it notes where else a gradient could end
            if node.order < since or not (node.parents or node in ours):
                others.append(node)
                continue
            for parent in node.parents:
                if parent.requires_grad and parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
        self._varying, self._outside = seen, set[Node]()
        if others:
            nodes.sort(key=attrgetter("order"))
            self._varying = with_descendants(ours, nodes)
        if others and was_recording:  # results from before the call, and leaves that are still held
            held = {n for n in others if n.order < since or n.released or n.owner() is not None}
            self._outside = with_descendants(held, nodes)

    def largest_result(self) -> int:
        """The most elements that any one gradient of a backward pass will have."""
        sizes = [x.size for _, x in self.inputs]
        return max(
            sizes + [node.value.size for node in self._varying if hasattr(node.value, "size")]
        )

    def value(self) -> Any:
        """What the function returned."""
        values = [
            handle(value, node).copy() if node in self._outside else own_copy(value)
            for node, value in self.outputs
        ]
        return unflatten(self.out_structure, values)

    def pull(self, cotangents: Sequence[Value], one_hot: bool = False) -> list[Value]:
        """From a gradient for each output (or None) to one for each input.

        `one_hot` says that the zeros in `cotangents` stand for outputs that were not selected.
        """
        seeds: dict[Node, Value] = {}
        differentiable = bool(self._outside)
        for (node, _), g in zip(self.outputs, cotangents, strict=True):
            if g is not None and node in self._varying:
                seeds[node] = seeds[node] + g if node in seeds else g
                differentiable = differentiable or isinstance(g, Tensor)
        pull = self._with_tensors if differentiable else None
        found = selection.gradients(seeds, self._varying, pull, one_hot)
        return [
            settle(found[node]) if node in found else np.zeros(x.shape, x.dtype)
            for node, x in self.inputs
        ]

    def _with_tensors(
        self, node: Node, g: Value, within: Container[Node] | None
    ) -> Sequence[Value]:
        if node not in self._outside and not isinstance(g, Tensor):
            return shares_of(node, g, within)
        values = [
            x if type(x) in (int, float) else handle(x, n if n in self._outside else CONSTANT)
            for x, n in zip((node.value, *node.inputs), (node, *node.parents), strict=True)
        ]
        if not isinstance(g, Tensor | tuple):  # an array's methods, as in g.dot(x), take no Tensor
            g = handle(constant(g), CONSTANT)
        return shares_of(node, g, within, values)


def settle(value: Value) -> Value:
    """A Tensor if it is recording, and otherwise an array of its own."""
    if not isinstance(value, Tensor):
        return own_copy(value)
    return value.copy() if value.requires_grad and recording.get() else value.numpy()


def _fresh(leaf: Any) -> Tensor:
    """A new node for an argument, so that nested transforms cannot confuse their variables."""
    if isinstance(leaf, Tensor) and leaf.requires_grad and recording.get():
        return leaf.copy()
    return Tensor(leaf, requires_grad=True)


def _node_and_value(result: Any) -> tuple[Node, Value]:
    if not isinstance(result, Tensor):
        return CONSTANT, as_array(result)
    result = result._current()
    return result._node, result._value
