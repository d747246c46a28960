"""Going through a graph, and asking one of its nodes for one share."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..core.graph import Node, Sparse, chain_rule
from ..core.table import Value

T = TypeVar("T")


def reachable(start: Iterable[T], onward: Callable[[T], Iterable[T]]) -> list[T]:
    """`start`, and all that repeating `onward` leads to, nearest first."""
    found = list(start)
    seen = set(found)
    for item in found:  # the list grows as we go
        for other in onward(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def share_to(node: Node, slot: int, g: Value) -> Value:
    """What the rule sends to one operand, before any broadcast is summed."""
    return dict(chain_rule(node, g, [node.parents[slot]]))[slot]


def dense(share: Value) -> Value:
    return share.dense() if isinstance(share, Sparse) else share


def is_bundle(node: Node) -> bool:
    """Whether it is a whole `jit` or `scan`, or picks one of its results."""
    return any(isinstance(x, tuple) for x in (node.value, *node.inputs[:1]))
