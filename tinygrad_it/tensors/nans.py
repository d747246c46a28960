"""A finite result never gets a NaN gradient: it is dropped as unselected, or is an error."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from ..arraylike.elements import STACK
from ..core.graph import ChainRule, Node, backpropagate, chain_rule
from ..core.table import StandIn, Value
from ..modes import current_observer
from .halves import NARROWINGS, backpropagate_widely, has_halves
from .selection import masked
from .writable import value_of

Gradients = Mapping[Node, Value]


class GradientError(FloatingPointError, RuntimeError):
    """A result is finite, but its gradient is NaN."""


def may_hold_nan(gradients: Iterable[Value], or_float16: bool = False) -> bool:
    """The processor's flag cannot tell: a NaN from the forward pass, or from BLAS, raises none."""
    for g in gradients:
        if or_float16 and (NARROWINGS or g.itemsize == 2):  # it takes the careful pass too
            return True
        if type(g) is np.ndarray:  # either way, the first NaN comes through
            g = g.item(g.argmax()) if 0 < g.size < 4096 else _summary(g)
        elif isinstance(g, StandIn):
            return True
        if g != g:
            return True
    return False


def _summary(g: Value) -> Value:
    """A number that is NaN if any element is. Nothing is copied, or read twice for a broadcast."""
    if g.flags.forc:
        return np.vdot(flat := g.ravel("K"), flat)
    return g[tuple([slice(None if stride else 1) for stride in g.strides])].max()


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
            turns = (backpropagate_widely if is_narrow else backpropagate)(nodes, seeds, careful)
            found = {node: g for node, g in turns if node in wanted}
    return found


def checked(nodes: Sequence[Node], result: Value, seed: Value, found: Gradients) -> Gradients:
    """What `backward()` delivers, if a gradient may be NaN. `found` is a first try, or empty."""
    seeds = {nodes[0]: seed}
    held = {node for node in nodes if node.owner() is not None}
    leaves = {node for node in nodes if node.primitive is None}
    found = carefully(nodes, seeds, leaves | held, found if leaves <= found.keys() else None)
    refuse_nans([found[leaf] for leaf in leaves], seeds, [result, seed])
    return found


def refuse_nans(gradients: Sequence[Value], seeds: Gradients, given: Sequence[Value]) -> None:
    """Raise if there is a NaN in `gradients`, though all that the pass was `given` is finite."""
    gradients, given = list(map(value_of, gradients)), list(map(value_of, given))
    if np.geterr()["invalid"] == "ignore":
        return
    if any(isinstance(x, StandIn) for x in (*gradients, *given)):
        if observer := current_observer():
            observer.differentiated(given, gradients, seeds)
    elif is_unexpected(gradients, given):
        raise gradient_error(seeds)


def refuse_nan_from_objects(results: Iterable[Value], nodes: Sequence[Node]) -> None:
    """`np.nan_to_num` may have been asked to remove it. It passes objects by, and tells nobody."""
    has_nan = may_hold_nan(x for x in results if not isinstance(x, StandIn))
    is_minded = has_nan and np.geterr()["invalid"] != "ignore"
    if is_minded and any(hasattr(node, "is_listed") for node in nodes):
        raise GradientError(
            "the result is NaN, and came through an np.array([...]) of Tensors, which holds "
            f"objects that np.nan_to_num does not clean. Write {STACK}. To get the NaN instead, "
            'use `with np.errstate(invalid="ignore"):`.'
        )


def is_unexpected(gradients: Sequence[Value], given: Sequence[Value]) -> bool:
    return may_hold_nan(gradients) and all(np.isfinite(x).all() for x in given)


def gradient_error(seeds: Gradients) -> GradientError:
    from ..explanations.not_finite import cause_of_nan  # a higher floor, for the words alone

    cause = cause_of_nan({node: value_of(g) for node, g in seeds.items()})
    return GradientError(
        f"the result is finite, but its gradient is NaN. {cause}\n"
        'To get the NaN instead of this error, use `with np.errstate(invalid="ignore"):`.'
    )
