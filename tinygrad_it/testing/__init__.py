"""Test derivatives: `check_grads`, and Hypothesis strategies to feed it.

`check_grads` needs only NumPy. Hypothesis is imported when a strategy is first asked for.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .checker import check_grads
from .expression import Expression

__all__ = ["Expression", "check_grads"]  # so that `import *` works without Hypothesis
_STRATEGIES = {
    "arrays", "axes", "broadcastable_shapes", "expressions", "inputs_of", "shapes", "tensors",
    "values",
}  # fmt: skip

if TYPE_CHECKING:
    from .strategies import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name not in _STRATEGIES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(".strategies", __name__), name)
