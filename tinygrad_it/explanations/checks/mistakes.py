"""Slips in the program itself: a parameter cut off, a stray broadcast, gradients never cleared."""

from collections.abc import Iterator

import numpy as np

from ...core.graph import Node, topological_order
from ...core.table import Value
from ...tensors import Tensor, is_differentiated
from ...tensors.gradients import gradient_of, marks_of
from ..findings import Case, Finding
from ..names import describe
from ..numbers import listed, number
from ..record import Entry, later, peak
from ..walks import reachable

_UNCUT = {
    "detach": "Remove the .detach(), or the cast to integers, between it and the result.",
    "no_grad": "Move that part of the computation out of the no_grad block.",
}


def missing_gradients(case: Case) -> Iterator[Finding]:
    """Unless the case says which tensors should have one, the kin of those that do."""
    record, wrt = case.record, case.expected
    cuts = [entry for entry in record.entries if entry.node.cut and entry.node.cut[0] in _UNCUT]
    sources = {entry: entry.node.cut[1]() for entry in cuts if entry.node.cut}
    lost = _behind_cuts(sources, case.scope.models)
    # The graph behind a cut goes once nothing holds it, and then we cannot see what it came from.
    untraceable = next((entry for entry, source in sources.items() if source is None), None)
    if wrt is None:
        wrt = [*_kin(case), *(tensor for node in lost if (tensor := node.owner()) is not None)]
        if untraceable:  # a model that has never had a gradient may have been behind it
            weights = (x for model in case.scope.models for x in model if x.requires_grad)
            older = (x for x in weights if x.node.order < untraceable.node.order)
            wrt += [x for x in older if gradient_of(x) is None]
        wrt = _meant_to_be_trained(case, cuts, wrt)
    missing = [x for x in dict.fromkeys(wrt) if x.node not in record.by_node or not x.requires_grad]

    groups: dict[Entry | str, list[str]] = {}
    for x in missing:
        cause = lost.get(x.node, "unused") if x.requires_grad else "constant"
        groups.setdefault(cause, []).append(describe(x, case.scope))
    if not groups and not record.root.node.requires_grad:
        groups["unused" if cuts else "constant"] = []
    for cause, names in groups.items():
        headline = f"No gradient reaches {listed(names)}" if names else "The result has no gradient"
        if cause == "constant":
            detail = "It is a constant." if names else "None of its inputs requires one."
            yield Finding(cause, headline, detail, "Create parameters with requires_grad=True.")
        elif cut := cause if isinstance(cause, Entry) else untraceable:
            assert cut.node.cut is not None
            how, is_sure = cut.node.cut[0], cut is cause or cut is record.root
            detail = f"{case.name(cut)} came through {how}, which cuts the graph."
            detail = detail if is_sure else f"It is not used, unless by way of a cut: {detail}"
            line = cut.users[0].node.line if cut.uses else None
            yield Finding(how, headline, detail, _UNCUT[how], line)
        else:
            yield Finding(
                "unused",
                headline,
                "The result does not depend on it: it is not used, or only through a comparison, "
                "an index such as argmax, .item(), .numpy() or .data.",
                "Use the tensor itself in the forward pass, or remove it.",
            )


def _behind_cuts(
    sources: dict[Entry, Node | None], models: list[list[Tensor]]
) -> dict[Node, Entry]:
    lost: dict[Node, Entry] = {}
    distinct = {source: entry for entry, source in sources.items() if source is not None}
    for source, entry in list(distinct.items())[-50:]:
        lost |= {node: entry for node in topological_order([source]) if node.primitive is None}
    for model in models:  # under no_grad, a result knows only of the last weight that it met
        for entry in [lost[x.node] for x in model if x.node in lost][:1]:
            lost = {x.node: entry for x in model if x.requires_grad} | lost
    return lost


def _meant_to_be_trained(case: Case, cuts: list[Entry], tensors: list[Tensor]) -> list[Tensor]:
    """Not those of another optimizer, nor a GAN's generator, nor a model that gives the targets."""
    scope, present = case.scope, case.record.by_node
    is_fake = [term.counts[0] > 0 for term in case.terms if term.has_one_class]
    is_generators_loss = cuts and is_fake and not any(is_fake)  # it calls the fakes real
    if is_generators_loss or not case.record.root.node.requires_grad:
        return tensors
    cut_off = set(later(*cuts))
    is_a_target = cuts and case.terms and not any(x.prediction in cut_off for x in case.terms)
    if any(is_fake) or is_a_target:
        kin = set(_kin(case))
        tensors = [x for x in tensors if x in kin]
    optimizers = [group for group in scope.families if scope.optimized.issuperset(group)]
    ours = {x for group in optimizers if any(y.node in present for y in group) for x in group}
    return [x for x in tensors if not ours or x in ours or x not in scope.optimized]


def _kin(case: Case) -> list[Tensor]:
    """Parameters in a model, list or optimizer with one in the graph, or made along with one."""
    scope, present = case.scope, case.record.by_node
    known = scope.models + scope.families
    families = [family for family in known if any(x.node in present for x in family)]
    kin = [x for family in families for x in family if x.requires_grad]
    loose = {x.node.order: x for x in scope.tensors if x.node.primitive is None}
    made = [entry.node.order for entry in case.record.parameters]
    for order in made:  # the list grows as we go
        for neighbour in (order - 1, order + 1):
            if (x := loose.pop(neighbour, None)) is not None:
                made.append(neighbour)
                kin += [x] if x.requires_grad and gradient_of(x) is None else []
    return kin


def stray_broadcasts(case: Case) -> Iterator[Finding]:
    for entry in case.record.results:
        if not entry.is_elementwise or len(entry.shape) != 2 or len(entry.operands) != 2:
            continue
        flat, column = sorted(entry.operands, key=lambda x: len(x.shape))
        n = entry.shape[0]
        if n < 2 or (flat.shape, column.shape) != ((n,), (n, 1)) or _is_meant(entry, flat, column):
            continue
        yield Finding(
            "broadcast",
            f"Shapes {column.shape} and {flat.shape} broadcast to {entry.shape}: "
            f"{case.formula(entry)}",
            f"Every element of {case.name(column)} is paired with every element of "
            f"{case.name(flat)}, not only with its own, so the loss is wrong without any error.",
            "Give both the same shape, with column[:, 0] or vector[:, None].",
            entry.node.line,
        )
        return


def _is_meant(entry: Entry, flat: Entry, column: Entry) -> bool:
    """All pairs of x[:, None] and x, or a square matrix that is then used as one."""
    if column.op == "getitem" and None in column.settings["index"]:
        return True
    if np.array_equal(column.value[:, 0], flat.value) and flat in column.operands:
        return True
    onward = reachable([entry], lambda x: (use for use in x.users if x.shape == entry.shape))
    return any(x.is_matrix_product or len(x.shape) > 2 for x in onward)


def piled_up_gradients(case: Case) -> Iterator[Finding]:
    """After `backward()`, a `.grad` that holds more than this result's gradient."""
    if not is_differentiated(case.record.tensor) or np.size(case.record.root.value) != 1:
        return
    piled = {}
    for entry in case.wanted:
        tensor = entry.node.owner()
        # An optimizer's step starts each gradient afresh, so whatever adds up before it is meant.
        if not entry.is_parameter or tensor is None or tensor in case.scope.optimized:
            continue
        if marks_of(tensor) == () and _holds_more(gradient_of(tensor), entry):
            piled[entry] = peak(gradient_of(tensor))
    for entry, size in list(piled.items())[:1]:
        yield Finding(
            "piling up",
            f"Gradients are piling up in the .grad of {case.names(list(piled))}",
            f"{case.name(entry)}.grad reaches {number(size)}, but this result's own gradient "
            f"reaches {number(peak(entry.gradient))}. backward() adds to .grad, so unless you "
            "accumulate on purpose, an update by hand repeats all the earlier ones.",
            "Clear each gradient after its update: w.grad = None, or model.zero_grad().",
        )


def _holds_more(held: Value, entry: Entry) -> bool:
    """Clearing or clipping makes no element larger and turns none around."""
    own = entry.gradient
    slack = float(np.finfo(held.dtype).eps) ** 0.5 * peak(own)
    return bool(np.any((held > np.maximum(own, 0) + slack) | (held < np.minimum(own, 0) - slack)))
