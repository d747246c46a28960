"""Mark and test derivatives: `grade`, `check_backward`, `check_grads` and Hypothesis strategies.

`grade` and `check_grads` need only NumPy. Hypothesis is imported when it is first needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .checker import check_grads
from .expression import Expression
from .grading import grade
from .layers import check_backward
from .report import Finding, Report

# Without the strategies, so that `import *` works without Hypothesis.
__all__ = ["Expression", "Finding", "Report", "check_backward", "check_grads", "grade"]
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
