"""A small reverse-mode autodiff engine on NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from . import kernels, ops, stored  # noqa: F401 (these register what they hold)
from .modes import no_grad
from .ops.activations import (
    erf,
    gelu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from .randomness import Random
from .tensors import Tensor
from .transforms.custom import defvjp, primitive
from .transforms.derivatives import (
    elementwise_grad,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from .transforms.flat import flatten

if TYPE_CHECKING:
    from . import scipy, testing  # noqa: F401 (not in __all__: they need SciPy and Hypothesis)
    from .compiler import jit, scan, vmap
    from .explanations import diagnose, explain, record_lines
    from .pictures import draw

__version__ = "0.1.0"
__all__ = [
    "Random",
    "Tensor",
    "defvjp",
    "diagnose",
    "draw",
    "elementwise_grad",
    "erf",
    "explain",
    "flatten",
    "gelu",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "primitive",
    "record_lines",
    "relu",
    "scan",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "vmap",
]

# The upper floors are imported on first use.
_UPPER_FLOORS = {
    "draw": "pictures",
    "explain": "explanations",
    "diagnose": "explanations",
    "record_lines": "explanations",
    "jit": "compiler",
    "scan": "compiler",
    "vmap": "compiler",
}

if not TYPE_CHECKING:  # so that type checkers still flag a misspelt name

    def __getattr__(name: str) -> Any:
        if name in ("scipy", "testing"):
            return importlib.import_module(f".{name}", __name__)
        if name not in _UPPER_FLOORS:
            hint = f". Call NumPy's np.{name}: it works on Tensors" * hasattr(np, name)
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
        globals()[name] = getattr(
            importlib.import_module(f".{_UPPER_FLOORS[name]}", __name__), name
        )
        return globals()[name]
