"""Letting go of old graphs, so that `history.append(loss)` does not keep every step's arrays.

A differentiated graph is released once a leaf of it has changed and a newer graph, which shares a
leaf with it, is differentiated. The last graph therefore survives its `optimizer.step()`, and can
still be drawn.
"""

from collections import deque
from collections.abc import Iterable
from weakref import ref

from .graph import Node, ancestors, clock


class Pass:
    """One backward pass, as its leaves remember it."""

    __slots__ = ("older", "results", "when")

    def __init__(self) -> None:
        self.when = next(clock)
        self.results: list[ref[Node]] = []  # the nodes that the user had Tensors for
        self.older: deque[Pass] | None = None  # earlier passes that could not be released yet


def release_older(root: Node, reached: Iterable[Node], retain_graph: bool) -> None:
    """Run once `root` is differentiated, with the nodes that got a gradient."""
    this = Pass()
    previous = set()
    for node in reached:
        if node.primitive is None:
            previous.add(node.last_pass)
            node.last_pass = this
        elif not retain_graph:
            this.results.append(ref(node))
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
    for node in reversed(ancestors(held)):
        for parent, seen in zip(node.parents, node.inputs, strict=True):
            if parent.released or (parent.primitive is None and _has_changed(parent, seen)):
                node.inputs = node.parents = ()
                node.released = outdated = True
                break
    if outdated:
        old.results = []
    return outdated or held[0].released


def _has_changed(leaf: Node, seen: object) -> bool:
    tensor = leaf.owner()
    return leaf.requires_grad and tensor is not None and tensor._value is not seen
