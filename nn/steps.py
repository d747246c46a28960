"""The training step that `fit` takes, and whether to compile it."""

from collections.abc import Callable
from typing import Any

from tinygrad_it import Tensor

from .clipping import clip_grad_norm
from .module import Module
from .optimizers import Optimizer, in_range

Loss = Callable[[Any, Any], Any]


class Steps:
    compiled = False

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        compile: bool | None,
        n: int,
        batch_size: int,
    ) -> None:
        if max_grad_norm is not None:
            in_range("max_grad_norm", max_grad_norm)

        def step(X: Any, y: Any) -> Any:
            optimizer.zero_grad()
            value = loss(model(X), y)
            if not isinstance(value, Tensor) or value.size != 1:
                raise TypeError(
                    "loss must return a Tensor with one number for a batch, such as a mean, not a "
                    f"{type(value).__name__} of shape {getattr(value, 'shape', ())}."
                )
            value.backward()
            if max_grad_norm is not None:
                clip_grad_norm(optimizer.params, max_grad_norm)
            optimizer.step()
            return value.item()

        self.step = step

    def for_next_epoch(self) -> Callable[[Any, Any], float]:
        return self.step
