"""A finite result never gets a NaN gradient: it is dropped as unselected, or is an error.

So is an infinity that comes from overflow on the way back, and not from the slope.
"""

from collections.abc import Collection, Iterable, Sequence
from math import isfinite

import numpy as np

from ..arraylike.elements import STACK
from ..core.graph import ChainRule, Node, backpropagate, chain_rule, topological_order
from ..core.rules import keep
from ..core.table import StandIn, Value
from ..modes import current_observer, current_tracer
from . import underflow
from .gradients import gradient_of, marks_of
from .halves import NARROWINGS, backpropagate_widely, has_halves
from .selection import masked, ones_where
from .underflow import Gradients
from .writable import value_of

_RESCALE = (
    "A value on the way is too small or too large for its dtype. Work with logarithms, as in "
    "np.log(p).sum() for np.log(p.prod()) or logpdf for log(pdf), rescale it, or use a wider dtype."
)


class GradientError(FloatingPointError, RuntimeError):
    """A result is finite, but its gradient is NaN or has overflowed."""


def may_be_spoilt(gradients: Iterable[Value], or_float16: bool = False) -> bool:
    """Whether any may not be finite. The processor's flags miss the forward pass's, and BLAS's."""
    for g in gradients:
        if or_float16 and (NARROWINGS or g.itemsize == 2):  # it takes the careful pass too
            return True
        if type(g) is np.ndarray and g.ndim == 1 and g.size <= 32:
            g = sum(g.tolist())  # quicker than any call of NumPy
        elif type(g) is np.ndarray:
            g = g.item(g.argmax()) - g.item(g.argmin()) if 0 < g.size < 1024 else _summary(g)
        elif isinstance(g, StandIn):
            return True
        if not isfinite(g):
            return True
    return False


def _summary(g: Value) -> Value:
    """A number that is finite only if all elements are. A broadcast is not read twice."""
    if not g.flags.forc:
        g = g[tuple([slice(None if stride else 1) for stride in g.strides])]
    return np.vdot(flat := g.ravel("K"), flat)


def has_nan(values: Iterable[Value]) -> bool:
    return any(np.isnan(x).any() for x in values)


def carefully(
    nodes: Sequence[Node],
    seeds: Gradients,
    wanted: Collection[Node],
    found: Gradients | None = None,
    shares_of: ChainRule = chain_rule,
    reads: Gradients | None = None,
) -> Gradients:
    """The gradients of the nodes `wanted`, without unselected NaNs. `found` is a first try."""
    with np.errstate(all="ignore"):
        careful = masked(nodes, seeds, shares_of, reads)
        is_narrow = has_halves(nodes)
        if found is None or careful is not shares_of or is_narrow:
            walk = backpropagate_widely if is_narrow else backpropagate
            careful = tracer.watching(careful) if (tracer := current_tracer()) else careful
            found = underflow.gradients(nodes, seeds, wanted, careful, walk)
    return found


def checked(nodes: Sequence[Node], result: Value, seed: Value, found: Gradients) -> Gradients:
    """What `backward()` delivers, if a gradient may be NaN. `found` is a first try, or empty."""
    seeds = {nodes[0]: seed}
    held = {node for node in nodes if node.owner() is not None}
    leaves = {node for node in nodes if node.primitive is None}
    is_complete = bool(found) and leaves <= found.keys()
    found = carefully(nodes, seeds, leaves | held, found if is_complete else None)
    weighed = keep(result, seed != 0) if seed.shape else result
    refuse_nans([found[leaf] for leaf in leaves], seeds, [weighed, seed])
    for leaf in nodes if np.geterr()["invalid"] != "ignore" else ():
        if leaf in leaves and (tensor := leaf.owner()) is not None:
            _refuse_cancelling(tensor, found[leaf])
    return found


def _refuse_cancelling(tensor: Value, g: Value) -> None:
    """Raise if adding `g` to the tensor's gradient would make a NaN."""
    if (marks := marks_of(tensor)) is None or any(marks):
        return
    message = (
        f"this pass would add inf and -inf in a .grad of shape {g.shape}, which makes NaN. A slope "
        "such as that of sqrt(x) at 0 does this. Add a small number there, as in sqrt(x + 1e-8)."
    )
    cancels = (np.isinf(g) & (gradient_of(tensor) == -g)).any()
    if isinstance(cancels, StandIn) and (observer := current_observer()):
        observer.refuse(cancels, message)
    elif cancels:
        raise GradientError(message)


def refuse_nans(
    gradients: Sequence[Value], seeds: Gradients, given: Sequence[Value], since: int = 0
) -> None:
    """Raise for a NaN or an overflow in `gradients`, if all that the pass was `given` is finite."""
    gradients, given = list(map(value_of, gradients)), list(map(value_of, given))
    if np.geterr()["invalid"] == "ignore":
        return
    if any(isinstance(x, StandIn) for x in (*gradients, *given)):
        if observer := current_observer():
            observer.differentiated(given, gradients, seeds)
    elif is_unexpected(gradients, given):
        refuse_unless_steep(gradients, {node: value_of(g) for node, g in seeds.items()}, since)


def refuse_nan_from_objects(results: Iterable[Value], nodes: Sequence[Node]) -> None:
    """`np.nan_to_num` may have been asked to remove it. It passes objects by, and tells nobody."""
    listed = {node for node in nodes if hasattr(node, "is_listed")}
    if not listed or np.geterr()["invalid"] == "ignore":
        return
    elements = []  # the single numbers that come from them, and what those are stacked into
    for node in reversed(nodes):
        if node.primitive and not listed.isdisjoint(node.parents):
            if node.value.size == 1:
                listed.add(node)
            if node in listed or node.primitive.name == "concatenate":
                elements.append(node.value)
    results, elements = (
        [x for x in xs if not isinstance(x, StandIn)] for xs in (results, elements)
    )
    if has_nan(results) or (may_be_spoilt(elements) and not _are_finite(elements)):
        raise GradientError(
            "a NaN or an infinity came through an np.array([...]) of Tensors, which holds objects "
            f"that np.nan_to_num does not clean. Write {STACK}. To go on with it instead, "
            'use `with np.errstate(invalid="ignore"):`.'
        )


def is_unexpected(gradients: Sequence[Value], given: Sequence[Value]) -> bool:
    return may_be_spoilt(gradients) and not _are_finite(gradients) and _are_finite(given)


def _are_finite(values: Iterable[Value]) -> bool:
    return all(np.isfinite(x).all() for x in values)


def refuse_unless_steep(gradients: Sequence[Value], seeds: Gradients, since: int = 0) -> None:
    """Raise over `gradients` that are not finite, unless the slope is infinite or out of range."""
    if not (is_nan := has_nan(gradients)) and seeds and not _overflows(seeds, since):
        return
    from ..explanations.not_finite import cause_of_nan  # a higher floor, for the words alone

    if is_nan:
        fault = f"is NaN. {cause_of_nan(seeds)}\nTo get the NaN"
    else:
        fault = f"overflowed on the way back. {cause_of_nan(seeds, _RESCALE)}\nTo get the infinity"
    raise GradientError(
        f"the result is finite, but its gradient {fault} instead of this error, use "
        '`with np.errstate(invalid="ignore"):`.'
    )


@np.errstate(all="ignore")
def _overflows(seeds: Gradients, since: int) -> bool:
    """A pass is linear in its seeds, so one from tiny seeds shows which infinities are in range.

    Its numbers are no answer: what overflows is mostly 1 / x of an x that has lost its digits.
    """
    nodes = topological_order(seeds, since)
    ends = {
        node for node in nodes if all(p.order <= since for p in node.parents if p.requires_grad)
    }
    reads = {node: ones_where(g) for node, g in seeds.items()}
    dtypes = {getattr(x, "dtype", None) for node in nodes for x in node.inputs}
    tiny = max(
        [float(np.finfo(d).tiny) for d in dtypes if d is not None and d.kind == "f"], default=1
    )
    full = carefully(nodes, seeds, set(nodes), reads=reads)
    spoilt = set[Node]()  # those whose infinity gets as far as an end
    for node in reversed(nodes):
        is_on_the_way = node in ends or not spoilt.isdisjoint(node.parents)
        if is_on_the_way and not (underflow.is_ours(node) and np.isfinite(full[node]).all()):
            spoilt.add(node)
    if any(underflow.is_steep_by_underflow(node, full[node]) for node in spoilt):
        return True
    if any(_is_near_the_top(x, full[x]) for x in nodes if not spoilt.isdisjoint(x.parents)):
        return True
    small = carefully(nodes, {node: g * tiny for node, g in seeds.items()}, ends, reads=reads)
    return any((np.isinf(full[x]) & np.isfinite(small[x] / tiny)).any() for x in ends)


def _is_near_the_top(node: Node, g: Value) -> bool:
    """Whether the slope of a huge value may overflow before a small `g` brings it back in range."""
    room = np.finfo(g.dtype).max / abs(node.value)
    return bool(((room > 0) & (room < 1e3) & (abs(g) < 1) & (g != 0)).any())
