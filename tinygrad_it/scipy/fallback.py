"""What has no version here is SciPy's own, which takes arrays."""

import functools
import importlib
from typing import Any


@functools.cache
def scipys_own(module: str, name: str) -> Any:
    """An attribute of `scipy.<module>`, which is imported only now: `scipy.stats` is slow to."""
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'tinygrad_it.scipy.{module}' has no attribute {name!r}")
    return getattr(importlib.import_module(f"scipy.{module}"), name)
