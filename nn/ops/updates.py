"""What the optimizers need beyond NumPy's functions."""

import numpy as np

from tinygrad_it.core.table import Value, elementwise


def _length(a: Value, b: Value) -> Value:
    """`np.hypot`, in steps that native code can take on whole vectors."""
    size, huge = abs(a) + abs(b), 2.0 ** (np.finfo(a.dtype).maxexp * 3 // 4)
    one = a.dtype.type(1)
    scale = np.where(size > huge**0.5, one / huge, np.where(size < huge**-0.5, one * huge, one))
    back = np.where(size > huge**0.5, one * huge, np.where(size < huge**-0.5, one / huge, one))
    return np.sqrt(np.square(a * scale) + np.square(b * scale)) * back


length = elementwise("length", _length, traceable=True)
