"""The graph of a computation, and backpropagation over it.

Each result is a `Node` that remembers how it was made. A node is always made after its parents,
so creation order is a topological order. Walking it in reverse, a node's gradient is complete by
the time we reach it, and the chain rule hands a share of it to each parent.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from .indexing import Piece, assemble
from .primitives import astype, reduce_sum
from .table import Primitive, Value

clock = itertools.count(1)


class Node:
    """One value in the graph. It points only to its parents, so graphs have no cycles."""

    order = 0  # when it was made
    requires_grad = False

    # How a recorded result was made. A leaf has none of these.
    primitive: Primitive | None = None
    value: Value = None
    inputs: Sequence[Value] = ()  # as they were then; nothing ever writes to these arrays
    parents: Sequence["Node"] = ()  # where each input came from
    settings: dict[str, Any] = {}  # noqa: RUF012 (never written)
    released = False  # its inputs and parents were dropped to save memory

    # A weak reference to the Tensor whose `.grad` this node's gradient goes to.
    owner: Callable[[], Any] = staticmethod(lambda: None)

    # Notes for pictures and explanations.
    name: str | None = None
    cut: tuple[str, Callable[[], "Node | None"]] | None = None  # what stopped recording, and from
    calls: tuple[tuple[Callable[[], Any], int], ...] = ()  # modules that returned it, and since
    line: str | None = None


CONSTANT = Node()  # the parent of every plain number or array

# Takes the place of `shares_of` in a walk, to change or to watch what flows back.
Pull: TypeAlias = Callable[[Node, Value, Container[Node]], Sequence[Value]]


def ancestors(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """`roots` and every node after `since` that their gradients can reach, newest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:  # the list grows as we go, so no recursion limits the depth
        for parent in node.parents:
            if parent.requires_grad and parent not in seen and parent.order > since:
                seen.add(parent)
                found.append(parent)
    found.sort(key=attrgetter("order"), reverse=True)
    return found


def walk(
    nodes: Sequence[Node], seeds: dict[Node, Value], pull: Pull | None = None
) -> Iterator[tuple[Node, Value]]:
    """Backpropagate `seeds` through `nodes`, newest first, and yield each node's gradient."""
    gradients: dict[Node, Value] = dict.fromkeys(nodes) | seeds
    pieces: dict[Node, tuple[Value, list[Piece]]] = {}
    for node in nodes:
        g = gradients.pop(node)
        if pieces and node in pieces:
            x, parts = pieces.pop(node)
            whole = assemble(parts, x.shape)
            g = whole if g is None else g + whole
        if g is None:
            continue
        yield node, g

        primitive = node.primitive
        if primitive is None:
            continue
        if node.released:
            raise RuntimeError(RELEASED)
        inputs = node.inputs
        shares = (pull or shares_of)(node, g, gradients) if pull or primitive.joint_rule else None
        for i, parent in enumerate(node.parents):
            if parent not in gradients:
                continue
            if shares is None:  # `shares_of`, without the cost of a call
                share = primitive.rules[i](g, node.value, *inputs, **node.settings)
            else:
                share = shares[i]
            x = inputs[i]
            if type(share) is not np.float64 or type(x) is not np.float64:
                if type(share) is Piece:
                    pieces.setdefault(parent, (x, []))[1].append(share)
                    continue
                if share.shape != x.shape or share.dtype != x.dtype:
                    share = unbroadcast(share, x)
            # A value that was used several times gets the sum of its shares.
            total = gradients[parent]
            gradients[parent] = share if total is None else total + share


def shares_of(
    node: Node, g: Value, wanted: Container[Node], values: Sequence[Value] = ()
) -> Sequence[Value]:
    """Apply a node's rules to `g`. `values` can replace its result and inputs, in that order."""
    assert node.primitive is not None
    values = values or (node.value, *node.inputs)
    if node.primitive.joint_rule:
        return list(node.primitive.joint_rule(g, *values, **node.settings))
    return [
        node.primitive.rules[i](g, *values, **node.settings) if parent in wanted else None
        for i, parent in enumerate(node.parents)
    ]


def unbroadcast(share: Value, x: Value) -> Value:
    """Give a share the shape and dtype of `x`. Broadcasting copies, so its reverse is a sum."""
    added = share.ndim - x.ndim
    if added:
        share = reduce_sum(share, axis=tuple(range(added)), keepdims=False)
    if share.shape != x.shape:
        stretched = tuple([i for i, n in enumerate(x.shape) if n != share.shape[i]])
        share = reduce_sum(share, axis=stretched, keepdims=True)
    return share if share.dtype == x.dtype else astype(share, dtype=x.dtype)


RELEASED = (
    "this gradient has to go back through an earlier step's graph, which was released because "
    "its parameters have changed and a newer backward() has run. Cut the link to that step with "
    ".detach(), or keep its graph with backward(retain_graph=True)."
)
