"""Optimizers, the training loop, and checkpoints."""

import sys
from typing import Any


def __getattr__(name: str) -> Any:
    """Pickles of release 0.1.0 look for these here."""
    if name not in ("DivergenceError", "History", "fit"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sys.modules["nn"], name)
