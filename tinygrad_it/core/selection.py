"""What was not selected contributes exactly zero.

In `where(x > 1, sqrt(x), 2 * x)` at x = -4, the square root gets a gradient of 0, multiplies it
by its NaN derivative, and spoils the result. Treating every 0 * NaN as 0 would hide real faults.
So we work out which elements the result actually reads, and drop only the others.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from .graph import Node, Pull, shares_of, walk
from .indexing import getitem, setitem
from .primitives import keep, reduce_max, reduce_min, reduce_sum, spread
from .table import Family, Primitive, StandIn, Value

_LOCAL_FAMILIES = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)


def gradients(
    nodes: Sequence[Node],
    seeds: dict[Node, Value],
    wanted: Callable[[Node], Any],
    seeds_select: bool = False,
) -> list[tuple[Node, Value]]:
    """The gradients of the `wanted` nodes. `seeds_select` says a zero seed means "not selected"."""
    with np.errstate(all="ignore"):
        # Masks can only turn a NaN into a number, so try without them first.
        found = [pair for pair in walk(nodes, seeds) if wanted(pair[0])]
        for _, g in found:
            if _may_hold_nan(g):
                if pull := masking(nodes, seeds, seeds_select=seeds_select):
                    return [pair for pair in walk(nodes, seeds, pull) if wanted(pair[0])]
                break
        return found


def _may_hold_nan(g: Value) -> bool:
    if type(g) is np.ndarray:
        flat = g.ravel("K")
        g = flat.dot(flat)
    return isinstance(g, StandIn) or bool(g != g)


def masking(
    nodes: Sequence[Node],
    seeds: dict[Node, Value],
    pull: Pull = shares_of,
    seeds_select: bool = False,
) -> Pull | None:
    """`pull`, with unselected elements dropped; or None if this graph has none to drop."""
    at_risk = _behind_a_selection(nodes, set(seeds) if seeds_select else set())
    if not at_risk:
        return None
    # Walk the graph once with ones for gradients. What stays zero was never read.
    ones = {node: _ones(g) for node, g in seeds.items()}
    reach = walk(nodes, seeds if seeds_select else ones, _pull_reach)
    masks = {node: _inputs_read(node, r != 0) for node, r in reach if node in at_risk}

    def masked(node: Node, g: Value, wanted: Container[Node]) -> Sequence[Value]:
        shares = pull(node, g, wanted)
        mask = masks.get(node)
        if mask is None or (not isinstance(mask, StandIn) and mask.all()):
            return shares
        return [None if share is None else keep(share, mask) for share in shares]

    return masked


def _behind_a_selection(nodes: Sequence[Node], behind: set[Node]) -> set[Node]:
    """The nodes that do arithmetic on elements which may go unread."""
    at_risk = set()
    for node in nodes:
        primitive = node.primitive
        if primitive is None:
            continue
        if primitive.routes:
            if node in behind or _selects(primitive):
                behind.update(node.parents)
        elif node in behind and primitive.family in _LOCAL_FAMILIES:
            behind.update(node.parents)
            at_risk.add(node)
    return at_risk


def _selects(router: Primitive) -> bool:
    picks = router in (getitem, setitem, reduce_max, reduce_min)
    return picks or router.family is Family.ELEMENTWISE


def _pull_reach(node: Node, reach: Value, wanted: Container[Node]) -> Sequence[Value]:
    assert node.primitive is not None
    if node.primitive.routes:
        return shares_of(node, (reach != 0).astype(reach.dtype), wanted)
    if node.primitive.family in _LOCAL_FAMILIES:
        return [_inputs_read(node, reach != 0).astype(reach.dtype)] * len(node.parents)
    # A matrix product, say, mixes all its elements.
    return [
        _ones(x) if parent in wanted else None
        for parent, x in zip(node.parents, node.inputs, strict=True)
    ]


def _inputs_read(node: Node, read: Value) -> Value:
    """From which of a node's results are read, to which of its inputs' elements are."""
    assert node.primitive is not None
    x = node.inputs[0]
    if node.primitive.family is Family.REDUCTION:
        return spread(read, None, x, node.settings["axis"], False)
    if node.primitive.family is Family.ALONG_AXIS:
        axis = (node.settings["axis"],)
        return spread(reduce_sum(read, axis=axis, keepdims=True) != 0, None, x, axis, True)
    return read


def _ones(like: Value) -> Value:
    return np.ones(like.shape, like.dtype)
