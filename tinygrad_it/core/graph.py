"""The graph of a computation, and backpropagation over it.

Each result is a `Node` that remembers how it was made. A node is always made after its parents,
so creation order is a topological order. Walking it in reverse, a node's gradient is complete by
the time we reach it, and the chain rule hands a share of it to each parent.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from .indexing import Piece
from .primitives import astype, quick_sum
from .table import NO_SETTINGS, Primitive, Settings, Value, Values

clock = itertools.count(1)


def nobody() -> None:
    """What a weak reference returns once its object is gone."""


class Node:
    """One value in the graph. It points only to its parents, so graphs have no cycles."""

    __slots__ = (
        "__dict__", "__weakref__", "inputs", "last_pass", "order", "owner", "parents", "primitive",
        "requires_grad", "settings", "value",
    )  # fmt: skip

    order: int  # when it was made
    requires_grad: bool
    owner: Callable[[], Any]  # a weak reference to the Tensor whose `.grad` this node fills

    primitive: Primitive | None  # None for a leaf, which was created rather than computed
    settings: Settings
    # A node that needs no gradient keeps nothing in these three.
    value: Value
    inputs: Values  # as they were then; nothing ever writes to these arrays
    parents: tuple["Node", ...]  # where each input came from

    # See release.py.
    released = False
    last_pass: Any  # of a leaf

    # Notes for pictures and explanations.
    name: str | None = None
    cut: tuple[str, Callable[[], "Node | None"]] | None = None  # what stopped recording, and from
    calls: tuple[tuple[Callable[[], Any], int], ...] = ()  # modules that returned it, and since
    line: str | None = None


def leaf(requires_grad: bool) -> Node:
    """The node of a value that was given, not computed."""
    node = Node()
    node.order, node.requires_grad, node.owner = next(clock), requires_grad, nobody
    node.primitive = node.value = node.last_pass = None
    node.inputs = node.parents = ()
    node.settings = NO_SETTINGS
    return node


CONSTANT = leaf(requires_grad=False)  # the parent of every plain number or array

# Takes the place of `shares_of` in a walk, to change or to watch what flows back.
Pull: TypeAlias = Callable[[Node, Value, Container[Node] | None], Sequence[Value]]
_SCALAR = np.float64


def walk(
    seeds: dict[Node, Value], within: Container[Node] | None = None, pull: Pull | None = None
) -> tuple[dict[Node, Value], list[Node]]:
    """Backpropagate `seeds` to every node that needs a gradient, or only to those `within`.

    Returns the gradients of the leaves and of the results that someone still holds, and the
    selecting operations that it passed (see selection.py).
    """
    gradients = seeds.copy()
    pieces: dict[Node, list[Piece]] = {}
    selections = []
    waiting: list[tuple[int, Node]] = []
    for node in seeds:
        if node.primitive:
            heappush(waiting, (-node.order, node))
    while waiting:
        node = heappop(waiting)[1]  # the newest, so everything made from it has been visited
        if pieces and node in pieces:
            gradients[node] = pieces[node][0].assemble(pieces.pop(node), gradients[node])
        g = gradients.pop(node) if node.owner() is None else gradients[node]
        primitive: Any = node.primitive
        inputs = node.inputs
        if not inputs:
            raise RuntimeError(RELEASED)
        if primitive.selects:
            selections.append(node)

        shares = (pull or shares_of)(node, g, within) if pull or primitive.joint_rule else None
        arguments = (g, node.value) + inputs  # noqa: RUF005 (faster than unpacking)
        i = -1
        for parent in node.parents:
            i += 1
            if not parent.requires_grad or (within is not None and parent not in within):
                continue
            # The chain rule. The last two branches are `shares_of` without the cost of a call.
            if shares:
                share = shares[i]
            elif node.settings:
                share = primitive.rules[i](*arguments, **node.settings)
            else:
                share = primitive.rules[i](*arguments)

            x = inputs[i]
            if type(share) is _SCALAR is type(x):
                pass  # nothing to check, and scalar programs have no time to spare
            elif share.shape != x.shape or share.dtype is not x.dtype:
                if isinstance(share, Piece):
                    pieces.setdefault(parent, []).append(share)
                    share = None
                else:
                    share = unbroadcast(share, x)

            if parent not in gradients:
                gradients[parent] = share
                if parent.primitive:
                    heappush(waiting, (-parent.order, parent))
            elif share is not None:  # a value used several times gets the sum of its shares
                total = gradients[parent]
                gradients[parent] = share if total is None else total + share

    for node, parts in pieces.items():
        gradients[node] = parts[0].assemble(parts, gradients[node])
    return gradients, selections


def shares_of(
    node: Node, g: Value, within: Container[Node] | None, values: Sequence[Value] = ()
) -> Sequence[Value]:
    """Apply a node's rules to `g`. `values` can replace its result and inputs, in that order."""
    assert node.primitive is not None
    values = values or (node.value, *node.inputs)
    if node.primitive.joint_rule:
        return list(node.primitive.joint_rule(g, *values, **node.settings))
    return [
        node.primitive.rules[i](g, *values, **node.settings)
        if parent.requires_grad and (within is None or parent in within)
        else None
        for i, parent in enumerate(node.parents)
    ]


def unbroadcast(share: Value, x: Value) -> Value:
    """Give a share the shape and dtype of `x`. Broadcasting copies, so its reverse is a sum."""
    if share.itemsize == 2:  # a running sum in float16 stops growing at 2048
        share = astype(share, dtype=np.dtype(np.float32))
    added = share.ndim - x.ndim
    if added:
        share = quick_sum(share, tuple(range(added)), keepdims=False)
    if share.shape != x.shape:
        stretched = tuple([i for i, n in enumerate(x.shape) if n != share.shape[i]])
        share = quick_sum(share, stretched, keepdims=True)
    return share if share.dtype == x.dtype else astype(share, dtype=x.dtype)


def ancestors(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """`roots` and every node after `since` that their gradients can reach, newest first."""
    seen = set(roots)
    found = list(seen)
    for node in found:  # the list grows as we go, so no recursion limits the depth
        for parent in node.parents:
            if parent.requires_grad and parent not in seen and parent.order > since:
                seen.add(parent)
                found.append(parent)
    found.sort(key=attrgetter("order"), reverse=True)
    return found


def with_descendants(found: set[Node], nodes: Iterable[Node]) -> set[Node]:
    """Add to `found` those of `nodes`, given oldest first, that were computed from it."""
    for node in nodes:
        if not found.isdisjoint(node.parents):
            found.add(node)
    return found


RELEASED = (
    "this gradient has to go back through an earlier step's graph, which was released because "
    "its parameters have changed and a newer backward() has run. Cut the link to that step with "
    ".detach(), or keep its graph with backward(retain_graph=True)."
)
