"""The checks of one graph. To add one, write a function that yields findings, and list it here."""

from ..findings import Check
from ..not_finite import not_finite
from .layers import identical_units, stacked_linear_layers, unscaled_inputs
from .leaks import leaking_examples, picked_columns
from .losses import (
    far_above_chance,
    squashed_logits,
    unbounded_losses,
    unreachable_targets,
    wrong_sign,
)
from .mistakes import missing_gradients, piled_up_gradients, stray_broadcasts
from .rules import wrong_rules
from .weak_gradients import weak_gradients

__all__ = ["CHECKS", "missing_gradients", "piled_up_gradients", "weak_gradients", "wrong_rules"]

_NOT_FINITE = ("nan", "infinity")  # among NaNs, sizes mean nothing
_CAUSES = (*_NOT_FINITE, "squashed logits", "out of range", "unscaled inputs", "leak")

CHECKS = [
    Check(not_finite, "NaNs and infinities"),
    Check(stray_broadcasts, "stray broadcasts"),
    Check(picked_columns, "labels that pick whole columns"),
    Check(missing_gradients, "parameters with no gradient"),
    Check(wrong_rules, "your own rules against finite differences", unless=_NOT_FINITE),
    Check(squashed_logits, "an activation in front of a loss of logits", needs_a_loss=True),
    Check(unreachable_targets, "targets beyond the last activation's range", needs_a_loss=True),
    Check(unbounded_losses, "a loss without its log or square"),
    Check(wrong_sign, "the sign of the loss", needs_a_loss=True),
    Check(leaking_examples, "examples that leak into each other", needs_a_loss=True),
    Check(unscaled_inputs, "unscaled inputs"),
    Check(far_above_chance, "a loss far above chance", needs_a_loss=True, unless=_CAUSES),
    Check(identical_units, "identical units"),
    Check(stacked_linear_layers, "linear layers with nothing between them"),
    Check(
        weak_gradients,
        "zero, vanishing and exploding gradients",
        unless=(*_CAUSES, "identical units"),
    ),
    Check(piled_up_gradients, "gradients that pile up", unless=_NOT_FINITE),
]
