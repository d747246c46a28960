"""What was not selected contributes exactly zero.

In `where(x > 1, sqrt(x), 2 * x)` at x = -4, the square root gets a gradient of 0, multiplies it
by its NaN derivative, and spoils the result. Treating every 0 * NaN as 0 would hide real faults.
So we work out which elements the result actually reads, and drop only the others.
"""

from collections import deque
from collections.abc import Container, Mapping, Sequence

import numpy as np

from ..core.graph import ChainRule, Node, Shares, backpropagate, chain_rule
from ..core.rules import broadcast_to, keep, reduce_sum, spread
from ..core.table import Family, StandIn, Value

_LOCAL_FAMILIES = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)


def masked(
    nodes: Sequence[Node],
    seeds: Mapping[Node, Value],
    shares_of: ChainRule = chain_rule,
    seeds_select: bool = False,
) -> ChainRule:
    """`shares_of`, but sending nothing back from the elements that the result never reads.

    `seeds_select`: the zeros of a seed stand for elements that are not read either.
    """
    at_risk = _behind_a_selection(nodes, set(seeds) if seeds_select else set())
    if not at_risk:
        return shares_of
    masks = {}

    def reach_of(node: Node, reach: Value, wanted: Container[Node]) -> Shares:
        if node.primitive and node.primitive.routes:
            return chain_rule(node, (reach != 0).astype(reach.dtype), wanted)
        read = np.True_
        if node in at_risk:
            read = masks[node] = _inputs_read(node, reach != 0)
        read = read.astype(reach.dtype)
        return [
            (i, read if read.shape else broadcast_to(read, shape=x.shape))
            for i, x in enumerate(node.inputs)
            if node.parents[i] in wanted
        ]

    # Backpropagate once with ones for gradients. What stays zero was never read.
    ones = {node: np.ones(g.shape, g.dtype) for node, g in seeds.items()}
    deque(backpropagate(nodes, seeds if seeds_select else ones, reach_of), maxlen=0)

    def masked_shares(node: Node, g: Value, wanted: Container[Node]) -> Shares:
        shares, read = shares_of(node, g, wanted), masks.get(node)
        if read is None or (not isinstance(read, StandIn) and read.all()):
            return shares
        return [(i, keep(share, read)) for i, share in shares]

    return masked_shares


def _behind_a_selection(nodes: Sequence[Node], behind: set[Node]) -> set[Node]:
    """The nodes that do arithmetic on elements which may go unread."""
    at_risk = set()
    for node in nodes:
        primitive = node.primitive
        if primitive is not None and (primitive.selects or node in behind):
            if primitive.routes:
                behind.update(node.parents)
            elif _is_local(node):
                behind.update(node.parents)
                at_risk.add(node)
    return at_risk


def _is_local(node: Node) -> bool:
    """Whether we can tell which inputs an unread result leaves unread. A matrix product mixes."""
    assert node.primitive is not None
    return node.primitive.family in _LOCAL_FAMILIES or not node.value.shape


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
