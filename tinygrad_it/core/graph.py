"""The graph of a computation, and backpropagation over it.

Each result gets a `Node`, which remembers how it was made. Backpropagation sorts the nodes so that
each comes before those it was made from. Then one loop is enough: when a node's turn comes, every
use of it has had its turn, so its gradient is complete, and its parents can be given their shares.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from numpy import float64

from .rules import Axes, add_up, astype
from .table import NO_SETTINGS, Primitive, Rule, Settings, Value

clock = itertools.count(1)


class Node:
    """One value in the graph. It points only to its parents, so graphs have no cycles.

    A leaf, which was given and not computed, has no primitive and no parents.
    """

    __slots__ = (
        "__dict__", "__weakref__", "inputs", "order", "owner", "parents", "primitive",
        "requires_grad", "rules", "settings", "value",
    )  # fmt: skip

    # Notes for error messages and pictures. Backpropagation reads none of them.
    name: str | None = None
    cut: tuple[Any, ...] | None = None  # what stopped recording, and a weak reference to where
    calls: tuple[tuple[Callable[[], Any], int], ...] = ()  # modules that returned it, and since
    line: str | None = None

    def __init__(
        self,
        requires_grad: bool,
        primitive: Primitive | None = None,
        value: Value = None,
        inputs: Sequence[Value] = (),
        parents: Sequence["Node"] = (),
        settings: Settings = NO_SETTINGS,
        rules: Sequence[Rule] = (),
    ) -> None:
        self.requires_grad = requires_grad
        self.primitive = primitive
        self.value = value  # what `primitive` returned,
        self.inputs = inputs  # from these arrays, which nothing ever writes to
        self.parents = parents  # the node of each input
        self.settings = settings
        self.rules = rules  # those that `primitive.evaluate` returned
        self.order = next(clock)  # when it was made: always later than its parents
        self.owner: Callable[[], Any] = nobody  # a weak reference to the Tensor that it belongs to


def nobody() -> None:
    """The owner of a node that no Tensor holds: None, as from a dead weak reference."""


CONSTANT = Node(requires_grad=False)  # the parent of every plain number or array


def constant_result(primitive: Primitive, parents: Sequence[Node]) -> Node:
    """The node of a result that no gradient will pass through, and so need remember nothing."""
    node = Node(False, primitive)
    for parent in parents:
        if parent.cut:
            node.cut = max(parent.cut, node.cut or (), key=len)  # the fuller note
    return node


Shares: TypeAlias = Iterable[tuple[int, Value]]  # each with the position of its input
ChainRule: TypeAlias = Callable[[Node, Value, Container[Node]], Shares]


def topological_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """`roots` and all that their gradients can reach, each node before its parents.

    A caller that wants only the newer part of a graph says `since` when.
    """
    seen = set(roots)
    nodes = list(seen)
    for node in nodes:  # the list grows as we go, so no recursion limits the depth
        for parent in node.parents:
            if parent.requires_grad and parent not in seen and parent.order > since:
                seen.add(parent)
                nodes.append(parent)
    return sorted(nodes, key=attrgetter("order"), reverse=True)  # newest first


def chain_rule(node: Node, g: Value, wanted: Container[Node]) -> Shares:
    """From a result's gradient `g` to the share of each of its parents that is `wanted`."""
    arguments = (g, node.value, *node.inputs)
    if not node.rules:
        return _by_joint_rule(node, arguments, wanted)
    shares, i = [], 0
    for parent in node.parents:
        if parent in wanted:
            shares.append((i, node.rules[i](*arguments, **node.settings)))
        i += 1  # noqa: SIM113 (enumerate would cost scalar programs 4%)
    return shares


def backpropagate(
    nodes: Sequence[Node], seeds: Mapping[Node, Value], shares_of: ChainRule = chain_rule
) -> Iterator[tuple[Node, Value]]:
    """Yield each of `nodes`, given in topological order, with its gradient.

    `seeds` are the gradients to start from: usually just that of the loss in itself, which is 1.
    A caller that wants to watch or change what flows back passes its own `shares_of`.
    """
    gradients, wanted = dict(seeds), set(nodes)
    for node in nodes:
        g = gradients.pop(node)
        if isinstance(g, Sparse):  # only after indexing
            g = g.dense()
        yield node, g
        if node.primitive is None:  # a leaf
            continue
        for i, share in shares_of(node, g, wanted):
            parent, share = node.parents[i], unbroadcast(share, node.inputs[i])
            # A value that was used several times gets the sum of the shares from all its uses.
            gradients[parent] = _add(gradients[parent], share) if parent in gradients else share


def unbroadcast(share: Value, x: Value) -> Value:
    """Give a share the shape and dtype of `x`. Broadcasting copies, so its reverse is a sum."""
    if type(share) is type(x) is float64:  # two single numbers
        return share
    if share.shape != x.shape:
        share = _sum_to(x.shape, share)
    return share if share.dtype == x.dtype else astype(share, dtype=x.dtype)


def _sum_to(shape: Axes, share: Value) -> Value:
    if added := share.ndim - len(shape):
        share = add_up(share, axis=tuple(range(added)), keepdims=False)
    if stretched := [axis for axis, n in enumerate(shape) if n != share.shape[axis]]:
        share = add_up(share, axis=tuple(stretched), keepdims=True)
    return share


def _by_joint_rule(node: Node, arguments: Sequence[Value], wanted: Container[Node]) -> Shares:
    assert node.primitive and node.primitive.joint_rule
    shares = node.primitive.joint_rule(*arguments, **node.settings)
    return [(i, shares[i]) for i, parent in enumerate(node.parents) if parent in wanted]


def _add(total: Value, share: Value) -> Value:
    return share + total if isinstance(share, Sparse) else total + share


class Sparse:
    """A share that is nearly all zeros, and stays short when it is added to.

    Only indexing makes these, in arraylike/indexing.py: the gradient of `x[i]` is one element.
    """

    def __add__(self, other: Value) -> "Sparse":
        raise NotImplementedError

    def dense(self) -> Value:
        raise NotImplementedError
