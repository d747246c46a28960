"""Gradients with which a step would go wrong without a word."""

import numpy as np

from tinygrad_it.core.table import StandIn, Value
from tinygrad_it.modes import current_observer
from tinygrad_it.tensors import Tensor, viewed
from tinygrad_it.tensors.nans import GradientError


def refuse_infinite(gradients: list[Value]) -> None:
    """Raise before an infinity is divided by itself, unless NumPy was told to ignore that."""
    for g in gradients:
        is_traced = isinstance(g, StandIn)
        if (is_traced or np.vdot(g, g) == np.inf) and np.geterr()["invalid"] != "ignore":
            message = (
                f"the gradient of a parameter of shape {g.shape} is infinite, and would ruin it. A "
                "slope such as that of sqrt(x) at 0 does this. Add a small number there, as in "
                "sqrt(x + 1e-8), or use nn.clip_grad_value."
            )
            if is_traced and (observer := current_observer()):
                observer.refuse(np.isinf(g).any(), message)
            elif np.isinf(g).any():
                raise GradientError(message)


def refuse_bypassed_views(params: list[Tensor]) -> None:
    """A view has a gradient only if the loss was computed from that very view."""
    for view in params:
        if (whole := viewed(view)) is not None and view.grad is None and whole.grad is not None:
            raise view_error(view, "the gradient went to the whole tensor")


def view_error(view: Tensor, reason: str) -> ValueError:
    return ValueError(
        f"among the parameters is a view of shape {view.shape}, such as a slice, but {reason}. "
        "Pass the whole tensor, and zero the rest of its .grad before each step."
    )
