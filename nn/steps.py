"""The training step that `fit` takes, and whether to compile it."""

from collections.abc import Callable
from typing import Any

from .clipping import clip_grad_norm
from .module import Module
from .optimizers import Optimizer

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
        def step(X: Any, y: Any) -> Any:
            optimizer.zero_grad()
            value = loss(model(X), y)
            value.backward()
            if max_grad_norm is not None:
                clip_grad_norm(optimizer.params, max_grad_norm)
            optimizer.step()
            return value.item()

        self.step = step

    def for_next_epoch(self) -> Callable[[Any, Any], float]:
        return self.step
