"""Opening pickles of release 0.1.0, which name classes and functions by where they lived then."""

import sys
from typing import Any

from . import modes
from .core import tensor as core
from .ops import activations
from .tensors import Tensor
from .transforms import custom


def _become_a_full_tensor(tensor: Any, state: dict[str, Any]) -> None:
    tensor.__class__ = Tensor
    tensor.__setstate__(state)


core.Tensor.__setstate__ = _become_a_full_tensor  # type: ignore[attr-defined]
for _old, _module in {"core.modes": modes, "activations": activations, "custom": custom}.items():
    sys.modules[f"{__package__}.{_old}"] = _module
