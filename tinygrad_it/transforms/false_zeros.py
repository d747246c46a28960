"""A function that does not compute from a transform's argument would get a derivative of 0."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..arraylike.elements import STACK, made_since
from ..arraylike.in_place import example_of
from ..core.graph import CONSTANT, Node, topological_order
from ..core.table import Value
from ..modes import last_cut
from ..tensors import Tensor, local, value_of
from ..tensors.release import sources_of
from ..tensors.stores import BY_HAND, Call, running

Ends: TypeAlias = Sequence[tuple[Node, Value]]  # of a recorded call
TAKEN = (
    "the function's result comes only from a Tensor's .item(), .numpy(), .tolist() or .data, so "
    "every derivative would be 0. Return the Tensor itself, or compute the result from it. "
    "Where the function is flat, compare the Tensor itself, as in `if x < 0: return 1`."
)


def history(outputs: Ends) -> list[Node]:
    """The whole graph of the results, with what was computed before the call."""
    return topological_order([node for node, _ in outputs if node.requires_grad])


def refuse_false_zeros(call: Call, inputs: Ends, outputs: Ends, since: int) -> None:
    """No result comes from the argument. That is right for a constant, or a flat piece."""
    cuts = [node.cut[0] for node, _ in outputs if node.cut]
    if "no_grad" in cuts and last_cut[0] > since:
        raise RuntimeError(
            "the function computes its result under no_grad, so every derivative would be 0. "
            "Take no_grad out of it: the transform itself may be called under no_grad."
        )
    if not call.has_inner and call.leads_to(*call.taken):
        results = [example_of(y) for _, y in outputs]
        if any(np.any(np.isfinite(y) & (y != 0)) for y in results):
            raise TypeError(TAKEN)
    if not call.has_inner and made_since(since):  # NumPy's errors over those pass unseen
        raise TypeError(
            "the function puts Tensors into an array of objects, and then returns a constant, "
            f"perhaps after catching NumPy's error over that array. Write {STACK}."
        )
    given = [np.ravel(example_of(x)) for _, x in inputs]
    for node in history(outputs) if given and not call.has_inner else ():
        if (weight := node.owner()) is not None and not node.primitive:
            w = example_of(value_of(weight))
            is_telling = w.size and w.min() < w.max()  # zeros or ones could match by chance
            if is_telling and np.isin(w, np.concatenate(given).astype(w.dtype)).all():
                raise ValueError(
                    "the function ignores its arguments and computes with Tensors that only "
                    f"have the same numbers, so every derivative would be 0. {BY_HAND}"
                )


def refuse_bypassed(
    leaves: Sequence[Any], inputs: Ends, outputs: Ends, nodes: Sequence[Node]
) -> None:
    """The function gets copies. The originals, if it uses them, would count as constants."""
    ours, reached = dict(inputs), {node for node, _ in outputs if node.requires_grad}
    for node in nodes:
        if node in reached and node not in ours:
            reached.update(parent for parent, _ in sources_of(node))
    is_any_used = not reached.isdisjoint(ours)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            continue
        node = local(leaf).node
        is_variable = not node.primitive or not (is_any_used or running.get())
        if node in reached and is_variable and node is not CONSTANT:
            # With one plain Tensor, as in grad(lambda v: v * w)(w), it is a partial derivative.
            is_bypassed = leaf.is_weight or len(leaves) > 1 or not is_any_used
        else:
            is_bypassed = leaf.is_weight and not leaf.requires_grad and not is_any_used
        if is_bypassed:
            raise ValueError(
                "the function computes with the Tensors that were passed to the transform, and "
                "not with its own argument, so their gradient would be missed. Compute from "
                "the argument, inside it and in this thread. For a model's weights, pass the "
                "model: grad(lambda model: loss(model(X)))(model). If the originals are meant "
                "as constants, pass [p.copy() for p in params]."
            )
