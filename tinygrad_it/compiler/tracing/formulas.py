"""Our formulas for a few of NumPy's functions agree with its own on finite floats only."""

from typing import Any

import numpy as np

from ...modes import current_tracer
from ...tensors import Tensor
from ...trees import flatten
from .nan_checks import alarm
from .numpy_calls import ARRAYS
from .unknown import Unknown

_PRODUCTS = {np.dot, np.inner}  # with a single number. To BLAS, even a NaN times 0 is then 0
_DELICATE = {
    np.quantile, np.percentile, np.nanquantile, np.nanpercentile, np.average, np.cross, np.interp,
    np.gradient, np.linalg.matrix_power, np.linalg.svd,
}  # fmt: skip


def formula_holds(function: Any, args: Any, kwargs: Any) -> bool:
    """False if NumPy has to make this call. Otherwise the program gives up where ours may not."""
    order = args[1] if len(args) > 1 else kwargs.get("ord")
    is_count = function is np.linalg.norm and isinstance(order, int | float) and order == 0
    if not (function in _DELICATE or function in _PRODUCTS or "mean" in kwargs or is_count):
        return True
    leaves, tracer = flatten((args, kwargs))[0], current_tracer()
    operands = [x for x in leaves if isinstance(x, (*ARRAYS, Unknown))]
    if not tracer or any(isinstance(x, Tensor) for x in leaves):
        return True
    if function in _PRODUCTS and all(map(np.ndim, operands)):
        return True
    if is_count or np.result_type(operands[0]).kind != "f":  # integers would wrap elsewhere
        return False
    for x in [x for x in operands if isinstance(x, Unknown) or not np.isfinite(x).all()]:
        is_odd = ~np.isfinite(x) if function in _PRODUCTS else np.isinf(x)
        tape = vars(tracer)["tape"]
        tape.ops += alarm("isinf", [tape.var_of(np.where(is_odd, np.inf, 0.0))])
    return True
