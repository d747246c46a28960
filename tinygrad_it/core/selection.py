"""What was not selected contributes exactly zero.

In `where(x > 1, sqrt(x), 2 * x)` at x = -4, the square root gets a gradient of 0, multiplies it
by its NaN derivative, and spoils the result. Treating every 0 * NaN as 0 would hide real faults.
So we work out which elements the result actually reads, and drop only the others.
"""

from collections.abc import Container, Sequence

import numpy as np

from .graph import Node, Pull, ancestors, shares_of, walk
from .primitives import broadcast_to, keep, reduce_sum, spread
from .table import Family, StandIn, Value

_LOCAL_FAMILIES = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)
Within = Container[Node] | None


@np.errstate(all="ignore")  # a NaN that is about to be dropped is no cause for a warning
def gradients(
    seeds: dict[Node, Value],
    within: Within = None,
    pull: Pull | None = None,
    seeds_select: bool = False,
) -> dict[Node, Value]:
    """`walk`, with unselected elements dropped. `seeds_select`: a zero seed is unselected too."""
    if pull is None:  # masks can only turn a NaN into a number, so try without them first
        found, selections = walk(seeds, within)
        suspect = seeds_select or (selections and _follow_arithmetic(selections))
        if not suspect or not any(map(_may_hold_nan, found.values())):
            return found
    return walk(seeds, within, masked(seeds, within, pull or shares_of, seeds_select))[0]


def masked(seeds: dict[Node, Value], within: Within, pull: Pull, seeds_select: bool) -> Pull:
    """`pull`, but sending nothing back from the elements that the result never reads."""
    at_risk = _behind_a_selection(ancestors(seeds), set(seeds) if seeds_select else set())
    if not at_risk:
        return pull
    masks = {}

    def pull_reach(node: Node, reach: Value, within: Within) -> Sequence[Value]:
        assert node.primitive is not None
        if node.primitive.routes:
            return shares_of(node, (reach != 0).astype(reach.dtype), within)
        read = np.True_
        if node in at_risk:
            read = masks[node] = _inputs_read(node, reach != 0)
        read = read.astype(reach.dtype)
        return [read if read.shape else broadcast_to(read, shape=np.shape(x)) for x in node.inputs]

    # Walk the graph once with ones for gradients. What stays zero was never read.
    ones = {node: np.ones(g.shape, g.dtype) for node, g in seeds.items()}
    walk(seeds if seeds_select else ones, within, pull_reach)

    def pull_masked(node: Node, g: Value, within: Within) -> Sequence[Value]:
        shares, read = pull(node, g, within), masks.get(node)
        if read is None or (not isinstance(read, StandIn) and read.all()):
            return shares
        return [None if share is None else keep(share, read) for share in shares]

    return pull_masked


def _follow_arithmetic(selections: list[Node]) -> bool:
    """A quick test that clears most graphs, such as a ReLU of a matrix product."""
    for node in selections:
        for parent in node.parents:
            if parent.parents and (parent.primitive.routes or _is_local(parent)):  # type: ignore[union-attr]
                return True
    return False


def _may_hold_nan(g: Value) -> bool:
    if type(g) is np.ndarray:
        flat = g.ravel("K")
        g = flat.dot(flat)
    return isinstance(g, StandIn) or bool(g != g)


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
