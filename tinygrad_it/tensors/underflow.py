"""A gradient may pass below the dtype's range on its way back, and come into range again.

In a float32 `1 / (1 + exp(-x))` at -60, the divisor is 1e26, and its gradient of -8e-53 becomes 0.
The next rule would have multiplied it by 1e26. But a pass is linear in its seeds, so it can be
repeated from larger ones. The processor's flag tells when, at no cost to any other pass.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from ..core.graph import CONSTANT, ChainRule, Node, backpropagate, chain_rule
from ..core.rules import where
from ..core.table import TABLE, Family, StandIn, Value

Gradients: TypeAlias = Mapping[Node, Value]
Walk: TypeAlias = Callable[[Sequence[Node], Gradients, ChainRule], Iterator[tuple[Node, Value]]]
_flag = object()  # a new one after each underflow. Another thread's costs only a needless look


def note(*_: object) -> None:
    global _flag
    _flag = object()


@np.errstate(all="ignore", under="call", call=note)  # a NaN may be about to be dropped
def gradients(
    nodes: Sequence[Node],
    seeds: Gradients,
    wanted: Container[Node] | None = None,
    shares_of: ChainRule = chain_rule,
    walk: Walk = backpropagate,
) -> Gradients:
    """Those of the nodes `wanted`: by default, the ones whose Tensors someone still holds."""
    found, seen, last, dtype = {}, _flag, CONSTANT, None
    for node, g in walk(nodes, seeds, shares_of):
        if _flag is not seen:
            seen, dtype = _flag, dtype or _of_a_huge_input(last)
        if node.owner() is not None if wanted is None else node in wanted:
            found[node] = g
        last = node
    if not (dtype and _can_repeat(nodes, found)):
        return found
    # Each element comes from the largest seeds with which it does not overflow.
    top, left = np.finfo(dtype).maxexp, {node: np.isfinite(g) for node, g in found.items()}
    for power in (top - 2, top * 3 // 4, top // 2, top // 4):
        larger = {node: np.ldexp(g, power) for node, g in seeds.items()}
        with suppress(ValueError, RuntimeError):  # SciPy's solvers refuse an infinity
            for node, g in walk(nodes, larger, shares_of):
                if node in found:
                    is_better = left[node] & np.isfinite(g)
                    found[node] = where(is_better, np.ldexp(g, -power), found[node])[()]
                    left[node] = left[node] & ~is_better
        if not any(map(np.any, left.values())):
            break
    return found


def _of_a_huge_input(node: Node) -> np.dtype[np.floating] | None:
    """Its dtype. Where any other value's gradient underflows, it has next to no effect."""
    row = node.primitive
    if not row or row.role or row.family in (Family.REDUCTION, Family.ALONG_AXIS):
        return None  # a softmax's tails underflow, and its mask is often a huge number
    for parent, x in zip(node.parents, node.inputs, strict=True):
        if parent.requires_grad and isinstance(x, np.ndarray | np.floating) and x.itemsize > 2:
            size: Value = np.abs(x)
            if ((size > np.finfo(x.dtype).max ** 0.25) & (size < np.inf)).any():
                return x.dtype
    return None


def is_ours(node: Node) -> bool:
    """Another primitive's rule may expect its own dtype, and need not be linear in `g`."""
    return not node.primitive or TABLE.get(node.primitive.name) is node.primitive


def _can_repeat(nodes: Sequence[Node], found: Gradients) -> bool:
    return all(map(is_ours, nodes)) and not any(isinstance(g, StandIn) for g in found.values())


def is_steep_by_underflow(node: Node, g: Value) -> bool:
    """Whether an infinite slope met a 0 that is only rounding, as in sqrt(x**3) at 1e-200."""
    if not (node.primitive and is_ours(node) and (np.isinf(g) & (node.value == 0)).any()):
        return False
    try:
        with np.errstate(all="ignore", under="raise"):
            node.primitive.forward(*node.inputs, **node.settings)
    except FloatingPointError:
        return True
    return False
