"""A way to be told of each `backward()` in this thread, which changes nothing that it computes."""

from contextvars import ContextVar
from typing import Any


class Listener:
    """Unlike an `Observer`, it sees no single operation, so it slows none."""

    def before_backward(self, root: Any) -> None:
        """Called with the Tensor that is about to be differentiated."""

    def after_backward(self, root: Any) -> None:
        """Called once the gradients have been delivered."""

    def training_only(self, layer: Any, result: Any) -> None:
        """Called by a layer that has just done what it does only in training, as Dropout."""


listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
