"""Slips at the loss: squashed logits, the wrong sign, and a start far worse than guessing."""

from collections.abc import Iterator

import numpy as np

from ..findings import Case, Finding
from ..names import is_loss
from ..numbers import number
from ..objective import Term, unmoved
from ..record import Entry
from .layers import FEWEST_EXAMPLES, dense_layer
from .weak_gradients import function_of

_SQUASHES = {
    "softmax": "lie between 0 and 1, so no prediction can become confident",
    "sigmoid": "lie between 0 and 1, so no prediction can become confident",
    "tanh": "lie between -1 and 1, so no prediction can become confident",
    "relu": "cannot be negative, and one that is 0 gets no gradient",
}


def squashed_logits(case: Case) -> Iterator[Finding]:
    for term in case.terms:
        if term.entry.role == "loss of logits" or term.entry.op in ("log_softmax", "softmax"):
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
    term, trained = case.terms[0], [x.node.owner() for x in case.wanted]
    is_descended = is_loss(term.entry) or any(x in case.scope.optimized for x in trained)
    if is_descended and not any(map(_is_attacked, case.record.parameters)):
        yield Finding(
            "wrong sign",
            f"The loss has the wrong sign: {case.formula(case.record.root)}",
            f"It falls as {case.name(term.prediction)} moves away from the targets, so each step "
            "of descent makes the predictions worse.",
            "Flip its sign: minimise the error, or minus the log-likelihood.",
            case.record.root.node.line,
        )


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
                "of inputs, and make the last layer's smaller still. If the model has been "
                "trained, lower the learning rate, and check the labels.",
                term.entry.node.line,
            )
            return


def _is_confidently_wrong(term: Term) -> bool:
    if term.kind == "classes":
        is_fair = term.counts.sum() >= FEWEST_EXAMPLES and not term.has_one_class
        return bool(is_fair and term.loss > max(2 * term.chance, term.chance + 2))
    # Large targets alone are no fault: the outputs must be what is too large.
    outputs = np.asarray(term.prediction.value, float)
    is_fair = outputs.size >= FEWEST_EXAMPLES and dense_layer(term.prediction) is not None
    return bool(is_fair and 0 < 100 * max(term.chance, 1) < min(term.loss, outputs.var()))
