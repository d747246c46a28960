"""Elementwise functions beyond the core's."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core import primitives as p
from ..core.arrays import as_array
from ..core.table import Value, overloads, ufunc

log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x))

for _function in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.isfinite):
    ufunc(_function)


@overloads(np.where)
def where(condition: Any, x: Any, y: Any) -> Value:
    condition = as_array(condition)
    return p.where(condition if condition.dtype == bool else condition != 0, x, y)


@overloads(np.astype)
def astype(x: Value, dtype: DTypeLike, *, copy: bool = True) -> Value:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise TypeError(f"a Tensor needs a real dtype, not {dtype}.")
    if dtype.kind != "f" and getattr(x, "requires_grad", False):
        x = x.detach()  # rounding is piecewise constant
    return p.astype(x, dtype=dtype)
