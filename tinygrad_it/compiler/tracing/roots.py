"""`x ** 0.5`, which NumPy takes as a root for some shapes and types, and as a power for others.

The two differ at -inf and -0.0. Later stages change shapes, so the trace settles which it is.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...core import rules as p
from ...core.table import Value
from .program import Var


def spelled_out_power(
    inputs: Sequence[Var], examples: Sequence[Value]
) -> Callable[..., Value] | None:
    """A power that says what it does there, unless the plain one will do."""
    base, exponent = inputs
    if base.dtype.kind != "f" or exponent.dtype.kind != "f" or (base.weak and exponent.weak):
        return None
    if exponent.constant is not None and not np.any(exponent.constant == 0.5):
        return None
    is_root = np.isnan(_filled(examples[0], -np.inf) ** _filled(examples[1], 0.5)).all()
    if is_root and exponent.constant is not None and not exponent.shape:
        return None

    def power(x: Value, y: Value) -> Value:
        result = p.where((y == 0.5) & (x == 0), x if is_root else 0, p.power(x, y))
        return p.where((y == 0.5) & (x == -np.inf), np.nan if is_root else np.inf, result)

    return power


def _filled(x: Value, number: float) -> Value:
    if not isinstance(x, np.ndarray):
        return type(x)(number)
    core = x[(*[slice(None if stride else 1) for stride in x.strides], ...)]
    core = np.full_like(core, number)
    return core if core.shape == x.shape else np.broadcast_to(core, x.shape)
