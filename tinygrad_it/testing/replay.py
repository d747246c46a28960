"""A backward pass that can be run again, in part, from other gradients and with slips put in."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ..arraylike.indexing import getitem
from ..core.graph import ChainRule, Node, Shares, Sparse, chain_rule, topological_order, unbroadcast
from ..core.rules import absolute, reshape, where
from ..core.table import TABLE, Family, Value
from ..explanations.walks import dense, is_bundle, reachable
from ..tensors import halves, nans, selection
from ..transforms.linearize import with_values
from .differences import Array

# What a result sends to the operand in one slot or, with None, the result's own whole gradient.
Site: TypeAlias = tuple[Node, int | None]
Change: TypeAlias = Callable[[Value, Value], Value]  # of the result's gradient and the right share
Changes: TypeAlias = Sequence[tuple[Site, Change]]
Gradients: TypeAlias = Mapping[Node, Value]

_SAMPLES, _JITTER, _SAFETY = 4, 4, 16  # noisy passes; their noise, in ulps; the margin over it


class Replay:
    """The graph behind `root`. It rounds as the coarsest of its values and of `answers` does."""

    @np.errstate(all="ignore")
    def __init__(self, root: Node, seed: Value, answers: Iterable[Array]) -> None:
        self.root, self.seed = root, seed.astype(halves.widened(seed).dtype)
        self.nodes = topological_order([root])
        self.values = {root: root.value if root.parents else seed}
        self.uses: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in self.nodes:
            for slot, parent in enumerate(node.parents):
                if parent.requires_grad:
                    self.uses[parent].append((node, slot))
                    self.values[parent] = node.inputs[slot]
        self.in_turn = sorted(self.nodes, key=self._turn)
        dtypes = {x.dtype for x in (*self.values.values(), *answers) if not isinstance(x, tuple)}
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")
        self._rng = np.random.default_rng(0)
        plain = self.run(self.nodes, chain_rule, {}).values()
        self._has_nans = nans.has_nan(g for g in plain if not isinstance(g, tuple))
        self._noisy = self._masked(self._noisy_rule)

    def _turn(self, node: Node) -> tuple[int, int]:
        """A parameter comes as soon as all its uses are done, as it does on paper."""
        if node.parents or node is self.root:
            return -node.order, -1
        use, slot = self.uses[node][-1]
        return -use.order, slot

    def _masked(self, rule: ChainRule) -> ChainRule:
        """Only if need be: a wrong gradient may well reach elements that were not selected."""
        seeds = {self.root: self.seed}
        return selection.masked(self.nodes, seeds, rule) if self._has_nans else rule

    def conventions(self) -> list[ChainRule]:
        """The engine's chain rule, and those that take another side at this graph's kinks."""
        rules: list[ChainRule] = [chain_rule]
        kinked = [node for node in self.nodes if _may_have_a_kink(node)]
        for side, order in ((-1, 1), (1, 1), (-1, -1), (1, -1)):
            nudged = {node: _nudged(node, side, order) for node in kinked}
            if not all(map(_same_slopes, nudged.items())):
                rules.append(partial(_rule_of, nudged))
        return list(map(self._masked, rules))

    def between(self, node: Node, known: Container[Node]) -> list[Node]:
        """The nodes from the nearest `known` gradients down to `node`, in backward order."""
        found = reachable([node], lambda x: [] if x in known else [use for use, _ in self.uses[x]])
        return sorted(found, key=lambda x: -x.order)

    def run(
        self, nodes: Sequence[Node], rule: ChainRule, known: Gradients, changes: Changes = ()
    ) -> Gradients:
        """The gradient of each of `nodes`, or nothing if the shapes do not allow it.

        Unlike `backpropagate`, this lets a gradient of the wrong shape go on, as NumPy would.
        """
        at = defaultdict(list)
        for site, change in changes:
            at[site].append(change)
        gradients, wanted = {self.root: self.seed}, {x for x in nodes if x not in known}
        try:
            for node in nodes:
                g = known[node] if node in known else dense(gradients[node])
                for change in at.get((node, None), ()) if node in wanted else ():
                    g = change(g, g)
                gradients[node] = g
                for slot, share in _shares(rule, node, g, wanted):
                    parent, share = node.parents[slot], fitted(share, node, slot, g)
                    for change in at.get((node, slot), ()):
                        share = change(g, dense(share))
                    if parent in gradients:
                        total = gradients[parent]
                        share = share + total if isinstance(share, Sparse) else total + share
                    gradients[parent] = share
        except (ValueError, IndexError, TypeError):
            if not known and not changes:
                raise
            return {}
        return gradients

    def rounding(
        self, nodes: Sequence[Node], of: Iterable[Node], known: Gradients, changes: Changes = ()
    ) -> dict[Node, Array]:
        """How far rounding may move some gradients: found by shaking each step's last digits.

        A fixed tolerance would not do: where terms cancel, a right gradient is all rounding.
        """
        runs = [self.run(nodes, self._noisy, known, changes) for _ in range(_SAMPLES + 1)]
        bounds = {}
        for node in of:
            spread = np.std([np.asarray(run.get(node, 0), float) for run in runs], axis=0)
            spread = np.where(np.isfinite(spread), spread, 0)
            bounds[node] = _SAFETY * (spread + spread.sum() / max(spread.size, 1))
        return bounds

    def _noisy_rule(self, node: Node, g: Value, wanted: Container[Node]) -> Shares:
        row, shaken = node.primitive, node
        assert row is not None
        if TABLE.get(row.name) is row and not row.routes and not is_bundle(node):
            pairs = zip(node.inputs, node.parents, strict=True)
            inputs = [self._shaken(x) if parent.requires_grad else x for x, parent in pairs]
            shaken = with_values(node, self._shaken(node.value), inputs)
        for slot, share in chain_rule(shaken, self._shaken(g), wanted):
            if row.role == "loss of logits":  # p − y is rounded as p is, however small it is
                size = abs(g) if np.ndim(g) else abs(g) / len(np.atleast_1d(share))
                share = share + self._rng.normal(size=share.shape) * size * self.eps / 4
            yield slot, self._shaken(share)

    def _shaken(self, x: Value) -> Value:
        if not isinstance(x, np.ndarray | np.floating) or x.dtype.kind != "f":
            return x
        return (x * (1 + _JITTER * self.eps * self._rng.normal(size=x.shape))).astype(x.dtype)


def is_like(a: Value, b: Value) -> bool:
    """Whether they have the same shape, but for axes of length 1."""
    return np.squeeze(a).shape == np.squeeze(b).shape


def _shares(rule: ChainRule, node: Node, g: Value, wanted: Container[Node]) -> Shares:
    if not node.parents:
        return ()
    is_misshapen = not is_bundle(node) and np.shape(g) != np.shape(node.value)
    may_add_axes = node.primitive in (reshape, getitem) and node.parents[0] in wanted
    if is_misshapen and may_add_axes and is_like(node.value, node.inputs[0]):
        return [(0, g)]  # on paper, x[:, None] is no step
    return rule(node, g, wanted)


def fitted(share: Value, node: Node, slot: int, g: Value) -> Value:
    """A share, summed over the axes along which its operand was broadcast."""
    x = halves.widened(node.inputs[slot])
    if is_bundle(node) or np.shape(g) == np.shape(node.value):
        return unbroadcast(share, x)
    share, shape = dense(share), np.shape(node.value)
    if node.primitive and node.primitive.family is Family.ELEMENTWISE and share.ndim == len(shape):
        added = len(shape) - x.ndim
        stretched = tuple(added + i for i, n in enumerate(x.shape) if n != shape[added + i])
        return share.sum(stretched, keepdims=True).sum(tuple(range(added)))
    return share


def _may_have_a_kink(node: Node) -> bool:
    row = node.primitive
    if row is None or is_bundle(node) or "index" in node.settings:
        return False
    return row.selects or row is absolute


def _nudged(node: Node, side: int, order: int) -> Node:
    """A copy of `node` just to one `side` of its kinks, with ties broken in one `order`."""
    assert node.primitive is not None
    inputs = list(node.inputs)
    if node.primitive is where:
        inputs[0] = np.where(inputs[1] == inputs[2], side * order > 0, inputs[0])
    else:
        slot = next(i for i, parent in enumerate(node.parents) if parent.requires_grad)
        x = np.asarray(inputs[slot], float)
        steps = np.arange(1, x.size + 1)[:: -side * order].reshape(x.shape)
        inputs[slot] = x + side * steps * 2 * np.spacing(abs(x) + 1e-200)
    return with_values(node, node.primitive.forward(*inputs, **node.settings), inputs)


def _same_slopes(pair: tuple[Node, Node]) -> bool:
    g = np.ones_like(pair[0].value)
    wanted = [parent for parent in pair[0].parents if parent.requires_grad]
    ours, theirs = (chain_rule(node, g, wanted) for node in pair)
    return all(np.allclose(a, b) for (_, a), (_, b) in zip(ours, theirs, strict=True))


def _rule_of(copies: Mapping[Node, Node], node: Node, g: Value, wanted: Container[Node]) -> Shares:
    return chain_rule(copies.get(node, node), g, wanted)
