"""Letting go of old graphs, so that `history.append(loss)` does not keep every step's arrays.

A differentiated graph is released once a leaf of it has changed and a newer graph, which shares a
leaf with it, is differentiated. The last graph therefore survives its `optimizer.step()`, and can
still be drawn.
"""

from collections import deque
from collections.abc import Collection, Iterable
from weakref import ref

import numpy as np

from ..core.graph import Node, clock, topological_order
from ..core.table import Primitive


def _refuse(g: object = None, *_: object) -> list[object]:
    if isinstance(g, np.ndarray | np.generic) and not g.any():
        return []  # nothing goes back, as into a buffer that has been overwritten since
    raise RuntimeError(
        "this gradient has to go back through an earlier step's graph, which was released because "
        "its parameters have changed and a newer backward() has run. Cut the link to that step "
        "with .detach(), or keep its graph with backward(retain_graph=True)."
    )


RELEASED = Primitive("released", _refuse, joint_rule=_refuse)  # takes the place of what made a node


class Pass:
    """One backward pass, as its leaves remember it."""

    __slots__ = ("leaves", "older", "results", "when")

    def __init__(self) -> None:
        self.when, self.leaves = next(clock), 0
        self.results: list[ref[Node]] = []  # the nodes that the user had Tensors for
        self.older: deque[Pass] | None = None  # earlier passes that could not be released yet


def release_older(root: Node, reached: Collection[Node]) -> Pass:
    """Run once `root` is differentiated, with the nodes that got a gradient."""
    this, previous = Pass(), set()
    for node in reached:
        if node.primitive is not None:
            this.results.append(ref(node))
        elif (leaf := node.owner()) is not None:
            previous.add(leaf._last_pass)
            leaf._last_pass = this
    this.leaves = len(reached) - len(this.results)
    for old in previous:
        if old is None:
            continue
        waiting, old.older = old.older, None
        while waiting and _release(waiting[0], root):
            waiting.popleft()
        if not _release(old, root):
            waiting = waiting or deque()
            waiting.append(old)
        if waiting and this.older:
            this.older += waiting
        elif waiting:
            this.older = waiting
    return this


def _release(old: Pass, newest: Node) -> bool:
    """Release what is outdated in an old pass's graph. False if it has to wait."""
    held = []
    for result in old.results:
        if node := result():
            held.append(node)
    if not held:  # usually it has gone by itself
        return True
    if newest.order < old.when:
        return False
    # A part that depends on no changed leaf stays: a graph in use may share it.
    outdated = False
    for node in reversed(topological_order(held)):
        for parent, seen in sources_of(node):
            if parent.primitive is RELEASED or (
                not parent.primitive and _has_changed(parent, seen)
            ):
                node.inputs = node.parents = node.rules = ()
                node.primitive, node.settings, outdated = RELEASED, {}, True
                break
    if outdated:
        old.results = []
    return outdated or held[0].primitive is RELEASED


def sources_of(node: Node) -> Iterable[tuple[Node, object]]:
    """Its parents, and the values that it saw. A program's results each have their own."""
    if hasattr(node.primitive, "sources"):
        return ()
    if node.parents and (sources := getattr((call := node.parents[0]).primitive, "sources", None)):
        used = sources(frozenset([node.settings["position"]]), **call.settings)
        return [(call.parents[i], call.inputs[i]) for i in used]
    return zip(node.parents, node.inputs, strict=True)


def _has_changed(leaf: Node, seen: object) -> bool:
    if not leaf.requires_grad or (tensor := leaf.owner()) is None:
        return False
    if tensor._pending:
        tensor._take_in_data()
    return tensor._value is not seen
