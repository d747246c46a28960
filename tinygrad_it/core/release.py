"""Letting go of old graphs, so that `history.append(loss)` does not keep every step's arrays.

Each leaf remembers, weakly, the graphs that were differentiated through it. Once the leaf has
changed and a graph made after the change is differentiated, the old ones are released. The last
graph therefore survives its `optimizer.step()`, and can still be drawn.
"""

import weakref
from collections.abc import Sequence

from .graph import Node, ancestors, clock


class Leaf(Node):
    """The node of a tensor that was created, not computed."""

    changed_at = 0  # when its value first changed since the graphs in `users` were differentiated

    def __init__(self, requires_grad: bool) -> None:
        self.order = next(clock)
        self.requires_grad = requires_grad
        self.users: list[weakref.ref[Node]] = []

    def mark_changed(self) -> None:
        if self.users and not self.changed_at:
            self.changed_at = next(clock)


def release_older(root: Node, held: Sequence[Node], retain_graph: bool) -> None:
    """Run after `root` was differentiated. `held` are the nodes that the user has Tensors for."""
    results = [weakref.ref(node) for node in held if node.primitive and not retain_graph]
    changed: set[Node] = set()
    old: list[weakref.ref[Node]] = []
    for leaf in held:
        if type(leaf) is Leaf:
            users = leaf.users
            while users and users[-1]() is None:
                users.pop()
            if 0 < leaf.changed_at < root.order:
                changed.add(leaf)
                old += users
                users.clear()
                leaf.changed_at = 0
            users += results
    if old:
        _release([node for user in set(old) if (node := user())], changed)


def _release(roots: list[Node], outdated: set[Node]) -> None:
    # A part that depends on no changed leaf may still be shared with a graph in use.
    for node in reversed(ancestors(roots)):
        if node.released or not outdated.isdisjoint(node.parents):
            outdated.add(node)
            node.inputs = node.parents = ()
            node.released = True
