"""What was not selected contributes exactly zero.

In `where(x > 1, sqrt(x), 2 * x)` at x = -4, the square root gets a gradient of 0, multiplies it
by its NaN derivative, and spoils the result. Treating every 0 * NaN as 0 would hide real faults.
So we work out which elements the result actually reads, and drop only the others.

A value's *reach* has its shape, and is positive where it is read and zero elsewhere. A primitive
with a whole program inside has a `reach_rule`, from its results' reach to its inputs', or to None
for an input that is not used at all. Its gradient rule is told the reach of its results. Its
`sources` are the positions of the inputs that a gradient gets to from some of its results.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from operator import attrgetter

import numpy as np

from ..core.graph import ChainRule, Node, Shares, backpropagate, chain_rule
from ..core.rules import broadcast_to, keep, reduce_sum, spread
from ..core.table import Family, Value, elementwise

_LOCAL_FAMILIES = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)
# `keep`, for a share that is 0 outside its mask already, or else NaN. The compiler counts on that.
unread = elementwise("unread", keep, *keep.rules, selects=True, traceable=True, notation=keep)


def masked(
    nodes: Sequence[Node],
    seeds: Mapping[Node, Value],
    shares_of: ChainRule = chain_rule,
    reads: Mapping[Node, Value] | None = None,
) -> ChainRule:
    """`shares_of`, but sending nothing back from the elements that the result never reads.

    `reads` has the reach of those seeds that are not read whole.
    """
    reading = Reading(nodes, reads or {})
    if not reading.at_risk:
        return shares_of
    ones = {node: np.ones(g.shape, g.dtype) for node, g in seeds.items()}
    used = {node for node, _ in reading.reach({**ones, **(reads or {})})}

    def masked_shares(node: Node, g: Value, wanted: Container[Node]) -> Shares:
        assert node.primitive is not None
        if node not in used and not node.primitive.routes:
            return _filled(node, np.False_, wanted)
        read = reading.masks.get(node, np.True_)
        if isinstance(read, tuple):
            return shares_of(node, g.read_as(read), wanted)
        shares = shares_of(node, g, wanted)
        return shares if is_whole(read) else [(i, unread(share, read)) for i, share in shares]

    return masked_shares


def unused(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that lead only to such results of a program as the first node does not use."""
    if not any(hasattr(x, "sources") for x in set(map(attrgetter("primitive"), nodes))):
        return set()
    used, picked = {nodes[0]}, defaultdict[Node, set[int]](set)
    for node in filter(used.__contains__, nodes):
        if node in picked:
            sources = vars(node.primitive)["sources"](frozenset(picked[node]), **node.settings)
            used.update(node.parents[i] for i in sources)
        elif node.parents:
            used.update(node.parents)
            if _has_program(node.parents[0]):
                picked[node.parents[0]].add(node.settings["position"])
    return set(nodes) - used


def is_whole(reach: Value) -> bool:
    """Whether every element is known to be read. Of a traced reach, nothing is known."""
    return isinstance(reach, np.ndarray | np.generic) and bool(reach.all())


class Reading:
    """A backward pass with ones for gradients. What stays zero was never read.

    `partly` are the results that are not read whole, and `asked` the leaves whose reach matters.
    """

    def __init__(
        self, nodes: Sequence[Node], partly: Mapping[Node, Value], asked: Sequence[Node] = ()
    ) -> None:
        self._nodes, self.at_risk = nodes, _behind_a_selection(nodes, set(partly))
        self.masks: dict[Node, Value] = {}
        self._matters = self.at_risk.union(asked)
        for node in reversed(nodes) if any(map(_has_program, self.at_risk)) else ():
            routes = node.primitive and node.primitive.routes
            if routes and not self._matters.isdisjoint(node.parents):
                self._matters.add(node)

    def reach(self, seeds: Mapping[Node, Value]) -> Iterator[tuple[Node, Value]]:
        """Each node that is used, with its reach."""
        self._used, self._whole = set(seeds), set[Node]()
        self._picked = set[tuple[Node, int]]()  # the results of programs that are used
        self._whole.update(node for node, reach in seeds.items() if is_whole(reach))
        for node, reach in backpropagate(self._nodes, seeds, self._shares):
            if node in self._used:
                yield node, self._known(node, reach)

    def _known(self, node: Node, reach: Value) -> Value:
        """One use that reads everything settles it, whatever traced values the others depend on."""
        if node in self._whole:
            return np.broadcast_to(reach.dtype.type(1), reach.shape)
        return reach

    def _shares(self, node: Node, reach: Value, wanted: Container[Node]) -> Shares:
        primitive, reach = node.primitive, self._known(node, reach)
        assert primitive is not None
        unasked = []
        if primitive.routes:
            is_weighted = primitive.selects and primitive.family in _LOCAL_FAMILIES  # as a tie is
            shares = list(chain_rule(node, ones_where(reach) if is_weighted else reach, wanted))
        elif node not in self._used:
            shares = _filled(node, np.False_, wanted)
        elif _has_program(node):
            results = [x if (node, i) in self._picked else None for i, x in enumerate(reach)]
            self.masks[node] = reach = type(reach)(results)
            asked = [i for i, parent in enumerate(node.parents) if parent in self._matters]
            rule = vars(primitive)["reach_rule"]
            found = rule(reach, node.value, *node.inputs, asked=asked, **node.settings)
            zeros = _filled(node, np.False_, wanted)
            unasked = [(i, zero) for i, zero in zeros if found[i] is None]
            shares = [(i, found[i]) for i, _ in zeros if found[i] is not None]
        else:
            if node in self.at_risk:
                self.masks[node] = _inputs_read(node, reach != 0)
            shares = _filled(node, self.masks.get(node, np.True_), wanted)
        if node in self._used:
            if _has_program(node.parents[0]):
                self._picked.add((node.parents[0], node.settings["position"]))
            self._used.update(node.parents[i] for i, _ in shares)
            self._whole.update(node.parents[i] for i, x in shares if is_whole(x) and x.size)
        return shares + unasked


def ones_where(x: Value) -> Value:
    return (x != 0).astype(x.dtype)


def _filled(node: Node, read: Value, wanted: Container[Node]) -> list[tuple[int, Value]]:
    """The same share for each parent."""
    return [
        (
            i,
            read.astype(x.dtype)
            if read.shape
            else broadcast_to(read.astype(x.dtype), shape=x.shape),
        )
        for i, x in enumerate(node.inputs)
        if node.parents[i] in wanted
    ]


def _has_program(node: Node) -> bool:
    return hasattr(node.primitive, "reach_rule")


def _behind_a_selection(nodes: Sequence[Node], behind: set[Node]) -> set[Node]:
    """The nodes that do arithmetic on elements which may go unread."""
    at_risk = set()
    for node in nodes:
        primitive = node.primitive
        if primitive is not None and (primitive.selects or node in behind or _has_program(node)):
            if primitive.routes:
                behind.update(node.parents)
            elif _has_program(node) or _is_local(node):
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
