"""Numbers that are stored in another Tensor while a transform calls its function.

`w.data = v` keeps no link to `v`. That suits a running mean, which the result does not use. But if
`v` comes from the transform's argument and the result from `w`, a part of the gradient is missed.
"""

import sys
from collections.abc import Collection
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from ..core.graph import Node, clock, topological_order
from ..core.tensor import Tensor
from ..modes import is_recording

T = TypeVar("T")
_NOTHING = object()
BY_HAND = (
    "To differentiate in a model's weights, pass the model: grad(lambda model: loss(model(X)))"
    "(model). For an inner step, compute w - lr * grad(inner)(w) and go on with that. If the "
    "numbers are meant as constants, use .detach()."
)


class Store(NamedTuple):
    how: str
    source: Node
    target: Node
    when: int
    cut: Any  # the target's meanwhile. Constants that are computed from it inherit that
    old_cut: Any


class Call:
    """A running call of a transform's function, with the nodes of its arguments."""

    refusals: tuple[TypeError, ...] = ()  # ours, which the function may have caught

    def __init__(self, arguments: Collection[Node], since: int, is_plain: bool = True) -> None:
        self.arguments, self.since, self.outer = arguments, since, running.get()
        self.is_plain = is_plain  # whether the caller passed arrays and numbers, and no Tensors
        self.stores: list[Store] = []
        self.taken: set[Node] = set()  # the new results whose plain numbers were taken
        self.numbers: Any = _NOTHING  # the last of those numbers
        self.known: dict[CodeType, list[Any]] = {}  # the constants of the code that took them
        self.has_inner = False
        if self.outer:
            self.outer.has_inner = True

    def leads_to(self, *nodes: Node) -> bool:
        return not set(topological_order(nodes, self.since)).isdisjoint(self.arguments)

    def refuse_used_stores(self, results: Collection[Node]) -> None:
        read: dict[int, int] = {}  # when each cut was last used

        def note_reads(roots: Collection[Node], when: int) -> None:
            nodes = topological_order(roots, self.since)
            uses = [(parent, node.order) for node in nodes for parent in node.parents]
            for node, time in uses + [(root, when) for root in roots]:
                read[id(node.cut)] = max(time, read.get(id(node.cut), 0))

        note_reads(results, next(clock))
        for store in reversed(self.stores):
            if read.get(id(store.cut), 0) > store.when:
                if self.leads_to(store.source):
                    raise TypeError(
                        f"{store.how} stored numbers that come from the transform's argument, and "
                        f"the result uses them, so their gradient would be missed. {BY_HAND}"
                    )
                note_reads([store.source], store.when)

    def end(self) -> None:
        if self.outer:
            self.outer.stores += self.stores
        else:
            for store in reversed(self.stores):
                store.target.cut = store.old_cut


running: ContextVar[Call | None] = ContextVar("running", default=None)


def note_store(target: Any, source: Any, how: str) -> None:
    """Tell a running transform that the Tensor `target` has been given the numbers of `source`."""
    if (call := running.get()) and isinstance(source, Tensor) and is_recording():
        view, origin = target._view(), source._linked()._node  # type: ignore[attr-defined]
        node = (view.whole if view else target)._linked()._node
        is_result = node.requires_grad and node.primitive  # which keeps its own history
        if (origin.requires_grad or _is_ours(origin.cut)) and not is_result:
            cut = node.cut if _is_ours(node.cut) else ("a write", ref(origin), how)
            call.stores.append(Store(how, origin, node, next(clock), cut, node.cut))
            node.cut = cut


def note_taken(source: Any, numbers: T) -> T:
    """Tell a running transform that these are the plain `numbers` of the Tensor `source`."""
    call, node = running.get(), source._node
    if call and node.order > call.since and (node.requires_grad or node.cut):
        call.taken.update([node] if node.requires_grad else call.arguments)  # it may be any
        call.numbers, taker = numbers, sys._getframe(2)
        if (code := taker.f_code) not in call.known:
            call.known[code] = [*code.co_consts, *map(taker.f_globals.get, code.co_names)]
    return numbers


def refuse_argument(source: Any, how: str) -> None:
    """For what keeps plain numbers, whose later use cannot be seen."""
    call = running.get()
    while call and getattr(source, "requires_grad", False) and is_recording():
        if call.leads_to(source._linked()._node):
            raise TypeError(
                f"{how} would turn what comes from a transform's argument into plain numbers, and "
                f"lose its gradient. {BY_HAND}"
            )
        call = call.outer


def noted(refusal: TypeError) -> TypeError:
    """Tell a running transform of an error that arrays would not have met."""
    if call := running.get():
        call.refusals += (refusal,)
    return refusal


def stands_for_plain(node: Node) -> bool:
    """Whether it was made in a function that a transform was asked to call on arrays."""
    call = running.get()
    while call and not (call.is_plain and node.order > call.since):
        call = call.outer
    return bool(call) and node.requires_grad


def _is_ours(cut: Any) -> bool:
    return cut is not None and cut[0] == "a write"
