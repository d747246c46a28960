"""A backward pass through float16 carries its gradients in float32.

In `1 / (1 + exp(-x))` at -9, the divisor's gradient is 1.5e-8, which float16 rounds to 0. The
next rule would have multiplied it by 8,000, back into range.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from weakref import ref

import numpy as np

from ..core.graph import ChainRule, Node, Shares, backpropagate
from ..core.rules import astype
from ..core.table import Evaluated, Rule, Settings, Value
from .underflow import is_ours

# The rules of the living casts to float16. Behind one, no leaf's gradient shows that dtype.
NARROWINGS: set[ref[Rule]] = set()


def is_half(x: Value) -> bool:
    return hasattr(x, "dtype") and x.dtype.type is np.float16


def _noted_cast(inputs: Sequence[Value], settings: Settings) -> Evaluated:
    (rule,) = astype.rules
    if settings["dtype"] == np.float16:  # a copy of the rule lives just as long as its node
        NARROWINGS.add(ref(rule := partial(rule), NARROWINGS.discard))
    return astype.forward(*inputs, **settings), [rule]


vars(astype)["evaluate"] = _noted_cast  # not a kernel, which may change only the time


def has_halves(nodes: Sequence[Node]) -> bool:
    return any(is_half(x) for node in nodes for x in node.inputs)


def widened(x: Value) -> Value:
    """What a gradient takes its shape and dtype from."""
    return np.broadcast_to(np.float32(0), x.shape) if is_half(x) else x


def backpropagate_widely(
    nodes: Sequence[Node], seeds: Mapping[Node, Value], shares_of: ChainRule
) -> Iterator[tuple[Node, Value]]:
    """As `backpropagate`, which runs on twins of the nodes that claim to have float32 inputs."""
    halves = {node for node, g in seeds.items() if is_half(g)}
    twins: dict[Node, Node] = {}
    for node in reversed(nodes):
        halves.update(p for p, x in zip(node.parents, node.inputs, strict=True) if is_half(x))
        inputs = list(map(widened, node.inputs))
        parents = [twins.get(parent, parent) for parent in node.parents]
        twins[node] = Node(True, node.primitive, None, inputs, parents)
    originals = {twin: node for node, twin in twins.items()}

    def in_dtype(dtype: type, node: Node, g: Value) -> Value:
        return astype(g, dtype=np.dtype(dtype)) if node in halves else g

    def shares(twin: Node, g: Value, wanted: Container[Node]) -> Shares:
        node = originals[twin]
        return shares_of(node, g if is_ours(node) else in_dtype(np.float16, node, g), twins)

    wide = {twins[node]: in_dtype(np.float32, node, g) for node, g in seeds.items()}
    for twin, g in backpropagate([twins[node] for node in nodes], wide, shares):
        yield originals[twin], in_dtype(np.float16, originals[twin], g)
