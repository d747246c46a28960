"""Slips at the loss: what is fed to it, its sign and form, and a start far worse than guessing."""

from collections.abc import Iterator

import numpy as np

from ...core.table import Value
from ..findings import Case, Finding
from ..names import is_loss
from ..numbers import number
from ..objective import LossTerm, difference_from_targets, unmoved
from ..record import Entry
from .layers import FEWEST_EXAMPLES, dense_layer
from .weak_gradients import function_of

_OF_LOGITS = ("log_softmax", "softmax", "logsumexp")
_RANGES = {"softmax": (0, 1), "sigmoid": (0, 1), "tanh": (-1, 1), "relu": (0, np.inf)}
_SQUASHES = {
    "softmax": "lie between 0 and 1, so no prediction can become confident",
    "sigmoid": "lie between 0 and 1, so no prediction can become confident",
    "tanh": "lie between -1 and 1, so no prediction can become confident",
    "relu": "cannot be negative, and one that is 0 gets no gradient",
}


def squashed_logits(case: Case) -> Iterator[Finding]:
    for term in case.terms:
        if term.entry.role == "loss of logits" or term.entry.op in _OF_LOGITS:
            last = unmoved(term.entry.operands[0])
            if (function := function_of(last)[0]) in _SQUASHES:
                yield Finding(
                    "squashed logits",
                    f"A {function} stands in front of a loss that wants logits: "
                    f"{case.formula(last)}",
                    f"{case.formula(term.entry)} turns logits into probabilities itself. After the "
                    f"{function} its logits {_SQUASHES[function]}.",
                    f"Remove that {function}, and pass the last layer's output to the loss.",
                    last.node.line,
                )
                return


def wrong_sign(case: Case) -> Iterator[Finding]:
    """Beside a term that is minimised, or with no labels to tell apart, it is an adversary's."""
    if not case.terms or not all(x.is_maximised and not x.has_one_class for x in case.terms):
        return
    if any(term.loss < term.chance / 2 for term in case.terms):  # so it has not been ascended
        return
    term = case.terms[0]
    if _is_descended(case, term) and not any(map(_is_attacked, case.record.parameters)):
        yield Finding(
            "wrong sign",
            f"The loss has the wrong sign: {case.formula(case.record.root)}",
            f"It falls as {case.name(term.prediction)} moves away from the targets, so each step "
            "of descent makes the predictions worse.",
            "Flip its sign: minimise the error, or minus the log-likelihood.",
            case.record.root.node.line,
        )


def _is_descended(case: Case, term: LossTerm) -> bool:
    """A statistician's log-likelihood, which is climbed, has no layers and is not called a loss."""
    if is_loss(term.entry) or any(map(dense_layer, case.record.results)):
        return True
    is_optimized = any(x.node.owner() in case.scope.optimized for x in case.wanted)
    return is_optimized or "loss" in case.name(case.record.root).lower()


def unbounded_losses(case: Case) -> Iterator[Finding]:
    """A loss that is a plain mean of a network's outputs, with the log or the square left out."""
    root = case.record.root
    if case.terms or root.shape or any(map(_is_attacked, case.record.parameters)):
        return
    for entry in case.record.results[::-1]:
        compared, g = difference_from_targets(entry), entry.gradient
        if compared and dense_layer(compared[0]) and entry.users == [root] and not np.ptp(g):
            if root.op in ("mean", "sum") and np.size(g) > 1:
                yield Finding(
                    "no square",
                    f"The loss adds up errors with their signs: {case.formula(entry)}",
                    "It falls without end as the predictions move past their targets.",
                    "Square the errors, as nn.mse_loss does, or take their absolute values.",
                    entry.node.line,
                )
            return
        if entry.op == "softmax" or (dense_layer(entry) and unmoved(entry) is entry):
            if _picks_labels(g) and np.isclose(np.sum(g * entry.value), root.value, 1e-3):
                given = "probabilities" if entry.op == "softmax" else "logits"
                yield Finding(
                    "no log",
                    f"The loss takes {given} for log-probabilities: {case.formula(entry)}",
                    "It picks each label's score as it is, which is right only for a logarithm.",
                    "Pass the logits to nn.cross_entropy, or ti.log_softmax of them to "
                    "nn.nll_loss.",
                    entry.node.line,
                )
            return


def _picks_labels(g: Value) -> bool:
    """Whether a gradient is the same negative number once in each row, in more than one column."""
    if np.ndim(g) < 2 or not np.size(g):
        return False
    rows = g.reshape(-1, g.shape[-1])
    is_one_each = np.all(np.count_nonzero(rows, 1) == 1) and np.all(rows.min(1) == rows.min())
    return bool(is_one_each and rows.min() < 0 and np.count_nonzero(rows.any(0)) > 1)


def unreachable_targets(case: Case) -> Iterator[Finding]:
    for term in case.terms:
        last = unmoved(term.prediction)
        function = function_of(last)[0]
        if term.kind == "values" and function in _RANGES and term.targets.size:
            low, high = _RANGES[function]
            beyond = np.mean((term.targets < low - 0.5) | (term.targets > high + 0.5))
            if beyond > 0.1:
                yield Finding(
                    "out of range",
                    f"The model cannot reach its targets: {case.formula(last)}",
                    f"A {function} lies between {low} and {high}, but the targets between "
                    f"{number(term.targets.min())} and {number(term.targets.max())}.",
                    f"Remove that {function}, or scale the targets into its range.",
                    last.node.line,
                )
                return


def _is_attacked(leaf: Entry) -> bool:
    """Whether it is an input, or is added to one: adversarial examples raise the loss."""
    shifted = (x for x in leaf.users if x.op == "add" and all(not y.operands for y in x.operands))
    return any(
        use.is_matrix_product and slot == 0 and len(x.shape) > 1 and use.operands[1].shape
        for x in (leaf, *shifted)
        for use, slot in x.uses
        if use.role == "layer" or x is not leaf
    )


def far_above_chance(case: Case) -> Iterator[Finding]:
    for term in case.terms:
        if _is_confidently_wrong(term):
            guess = (
                f"Guessing among {len(term.counts)} classes"
                if term.kind == "classes"
                else "Predicting the targets' mean"
            )
            yield Finding(
                "above chance",
                f"The loss is far above chance: {number(term.loss)} for each example",
                f"{guess} would score {number(term.chance)}. The model is confidently wrong, and "
                "its first steps go to shrinking its outputs.",
                "Start with smaller weights: divide each layer's by the square root of its number "
                "of inputs, and make the last layer's smaller still. Keep the inputs near 1 in "
                "size. If the model has been trained, lower the learning rate.",
                term.entry.node.line,
            )
            return


def _is_confidently_wrong(term: LossTerm) -> bool:
    if term.kind == "classes":
        is_fair = term.counts.sum() >= FEWEST_EXAMPLES and not term.has_one_class
        return bool(is_fair and term.loss > max(2 * term.chance, term.chance + 3))
    # Large targets alone are no fault: the outputs must be what is too large.
    outputs = np.asarray(term.prediction.value, float)
    is_fair = outputs.size >= FEWEST_EXAMPLES and dense_layer(term.prediction) is not None
    return bool(is_fair and 0 < 100 * max(term.chance, 1) < min(term.loss, outputs.var()))
