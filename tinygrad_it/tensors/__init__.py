"""The `Tensor` that users get: the core's, with writes, checks, and care for memory.

Only this package and the core touch a Tensor's fields. The floors above use what is named here.

- writable, drafts: how a Tensor changes, while the arrays that its graphs have seen do not;
- gradients: `.grad`, and which optimizers have used it;
- conversion, scipy_names: the ways out of the graph;
- stores: what a transform does about numbers that leave its graph by a write;
- torch_names: PyTorch's spellings;
- tensor: the class itself, and `backward()`;
- selection, nans, release: what `backward()` does about NaNs, and about old graphs;
- halves, underflow: a pass through float16, and one that leaves a wider dtype's range;
- freeing: how a deep graph is freed under Pyodide;
- listeners: who else is told of a `backward()`;
- inline: the plain cases of reading and writing, as source for a compiled call;
- twin: a Tensor that takes another's place during a trace.
"""

from . import freeing  # noqa: F401 (attaches itself where it is needed)
from .conversion import is_differentiated, leave_graph
from .tensor import Tensor, handle
from .writable import (
    current,
    is_rebound,
    is_view,
    live_data,
    local,
    overwrite,
    set_value,
    value_of,
    viewed,
)

__all__ = [
    "Tensor",
    "current",
    "handle",
    "is_differentiated",
    "is_rebound",
    "is_view",
    "leave_graph",
    "live_data",
    "local",
    "overwrite",
    "set_value",
    "value_of",
    "viewed",
]
