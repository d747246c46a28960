"""What the optimizers need beyond NumPy's functions."""

import numpy as np

from tinygrad_it.core.table import Value, elementwise


def _length(a: Value, b: Value) -> Value:
    """`np.hypot`, in steps that native code can take on whole vectors."""
    larger, huge = np.maximum(abs(a), abs(b)), 2.0 ** (np.finfo(a.dtype).maxexp * 3 // 4)
    one, is_huge, is_tiny = a.dtype.type(1), larger > huge**0.5, larger < huge**-0.5
    scale = np.where(is_huge, one / huge, np.where(is_tiny, one * huge, one))
    back = np.where(is_huge, one * huge, np.where(is_tiny, one / huge, one))
    result = np.sqrt(np.square(a * scale) + np.square(b * scale)) * back
    return np.where((abs(a) == np.inf) | (abs(b) == np.inf), one * np.inf, result)[()]


length = elementwise("length", _length, traceable=True)
