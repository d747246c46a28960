"""A gradient may pass below the dtype's range on its way back, and come into range again.

In a float32 `1 / (1 + exp(-x))` at -60, the divisor is 1e26, and its gradient of -8e-53 becomes 0.
The next rule would have multiplied it by 1e26. But a pass is linear in its seeds, so it can be
repeated from larger ones. The processor's flag tells when, at no cost to any other pass.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from ..core.graph import CONSTANT, ChainRule, Node, Shares, backpropagate, chain_rule
from ..core.rules import keep, where
from ..core.table import TABLE, Family, Primitive, StandIn, Value
from ..ops.ranges import is_huge
from .writable import value_of

Gradients: TypeAlias = Mapping[Node, Value]
Walk: TypeAlias = Callable[[Sequence[Node], Gradients, ChainRule], Iterator[tuple[Node, Value]]]
_flag = object()  # a new one after each underflow. Another thread's costs only a needless look
_lost: list[Value] = [None]  # likewise after one that matters, with its dtype: passes may nest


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
    global _lost
    found, seen, last, dtype, lost = {}, _flag, CONSTANT, None, _lost
    for node, g in walk(nodes, seeds, shares_of):
        if _flag is not seen:
            seen, dtype = _flag, dtype or _of_a_huge_input(last)
        if node.owner() is not None if wanted is None else node in wanted:
            found[node] = g
        last = node
    if dtype:
        _lost = [dtype]
    if _lost is not lost and _can_repeat(nodes, found):
        _repeat(found, dtype or _lost[0], partial(walk, nodes), seeds, shares_of)
    return found


def _repeat(
    found: dict[Node, Value], dtype: Value, walk: Value, seeds: Gradients, shares_of: ChainRule
) -> None:
    """Mend each element of `found` from the largest seeds with which it does not overflow."""
    is_recorded = any(isinstance(g, StandIn) for g in found.values())
    left = {node: np.isfinite(g) for node, g in found.items()}
    first = cache(lambda: {node: g for node, g in walk(seeds, shares_of) if not _scales(node)})
    for power in _powers(np.finfo(dtype).maxexp, walk(seeds, shares_of)):
        larger = {node: np.ldexp(g, power) for node, g in seeds.items()}
        with suppress(ValueError, RuntimeError):  # SciPy's solvers refuse an infinity
            turns = walk(larger, partial(_scaled_shares, shares_of, power, first))
            again = {node: np.ldexp(g, -power) for node, g in turns if node in found}
            spoilt = {node: left[node] & ~np.isfinite(g) for node, g in again.items()}
            if is_recorded and any(map(np.any, spoilt.values())):
                continue  # its infinities could make NaNs in the next derivative
            for node, g in again.items():
                differs = abs(g - found[node]) > np.finfo(g.dtype).eps * abs(g)
                if (is_better := left[node] & np.isfinite(g) & differs).any():
                    found[node] = where(is_better, g, found[node])[()]
            left = spoilt
        if not any(map(np.any, left.values())):
            break


def _powers(top: int, turns: Iterable[tuple[Node, Value]]) -> Iterator[int]:
    """Of 2, falling. One just leaves room for the largest gradient of a pass as it was."""
    yield top - 2
    values = [x for _, g in turns if isinstance(x := value_of(g), np.ndarray | np.floating)]
    room = top - 4 - max([int(np.max(np.frexp(x)[1], initial=0)) for x in values], default=0)
    yield from sorted({max(room, 1), top * 7 // 8, top * 3 // 4, top // 2, top // 4}, reverse=True)


def _scaled_shares(
    shares_of: ChainRule, power: int, first: Value, node: Node, g: Value, wanted: Container[Node]
) -> Shares:
    """A user's rule need not be linear, so it is given the true gradient, and its shares scaled."""
    if _scales(node):
        return shares_of(node, g, wanted)
    true = where(fits := np.isfinite(g), np.ldexp(g, -power), first()[node])[()]
    overflowed = ~fits & np.isfinite(true)
    kept = np.ldexp(true, power)
    large = dict(shares_of(node, kept, wanted)) if _of_a_huge_input(node) else {}
    once = twice = {}
    if (lost := keep(g - kept, fits)[()]).any():  # the rule's slope carries this part
        once, twice = (dict(shares_of(node, k * lost, wanted)) for k in (1, 2))
    shares = []
    for i, share in shares_of(node, true, wanted):
        scaled = np.ldexp(share, power)
        if i in large:  # where they agree, it has the digits that the share has lost
            agrees = abs(np.ldexp(large[i], -power) - share) < np.finfo(share.dtype).tiny
            scaled = where(agrees, large[i], scaled)
        waits = overflowed if share.shape == g.shape else overflowed.any()  # for smaller seeds
        shares.append((i, where(waits, np.nan, scaled + (twice.get(i, 0) - once.get(i, 0)))))
    return shares


def watched(nodes: Iterable[Node], step: Callable[[Node], object]) -> bool:
    """Take a `step` at each node. False, and no more steps, after an underflow that may matter.

    Forwards, that is also one in the tangent of a tiny value.
    """
    with np.errstate(all="ignore", under="call", call=note):
        for node in nodes:
            seen = _flag
            step(node)
            if _flag is not seen and (_of_a_huge_input(node) or _has_a_tiny_value(node)):
                return False
    return True


def may_matter(nodes: Iterable[Node]) -> bool:
    return any(map(_of_a_huge_input, nodes))


def _of_a_huge_input(node: Node) -> np.dtype[np.floating] | None:
    """Its dtype. Where any other value's gradient underflows, it has next to no effect."""
    if not node.primitive or is_harmless(node.primitive):
        return None
    for parent, x in zip(node.parents, node.inputs, strict=True):
        is_wide = isinstance(x, np.ndarray | np.floating) and x.itemsize > 2
        if parent.requires_grad and is_wide and is_huge(x).any():
            return x.dtype
    return None


def _has_a_tiny_value(node: Node) -> bool:
    return bool(
        node.primitive and not is_harmless(node.primitive) and is_huge(1 / node.value).any()
    )


def is_harmless(row: Primitive) -> bool:
    """A softmax's tails underflow, and its mask is often a huge number."""
    return bool(row.role) or row.family in (Family.REDUCTION, Family.ALONG_AXIS)


def _scales(node: Node) -> bool:
    """Whether its rule is linear in `g`. A primitive with a program inside says so itself."""
    return is_ours(node) or getattr(node.primitive, "scales", lambda **_: False)(**node.settings)


def is_ours(node: Node) -> bool:
    """Another primitive's rule may expect its own dtype, and need not be linear in `g`."""
    return not node.primitive or TABLE.get(node.primitive.name) is node.primitive


def _can_repeat(nodes: Sequence[Node], found: Gradients) -> bool:
    is_opaque = any(isinstance(node.value, tuple) and not _scales(node) for node in nodes)
    return not (is_opaque or any(isinstance(value_of(g), StandIn) for g in found.values()))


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
