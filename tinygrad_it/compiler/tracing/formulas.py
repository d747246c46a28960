"""Our formulas for a few of NumPy's functions agree with its own on moderate floats only."""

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
    is_regrouped = function is np.einsum and _is_regrouped(*args)
    is_delicate = function in _DELICATE or function in _PRODUCTS or "mean" in kwargs
    if not (is_delicate or is_count or is_regrouped):
        return True
    leaves = flatten((args, kwargs))[0]
    operands = [x for x in leaves if isinstance(x, (*ARRAYS, Unknown))]
    if not current_tracer() or any(isinstance(x, Tensor) for x in leaves):
        return True
    if function in _PRODUCTS and all(map(np.ndim, operands)):
        return True
    if is_regrouped:
        factors = [x for x in operands if type(args[0]) is str or type(x) is not int]
        if (dtype := np.result_type(*factors)).kind == "f" and dtype != np.float16:
            for x in factors:  # below this, no order of the products overflows
                give_up_where(np.abs(x) > np.finfo(dtype).max ** (1 / (len(factors) + 1)))
        return bool(dtype != np.float16)
    if is_count or np.result_type(operands[0]).kind != "f":  # integers would wrap elsewhere
        return False
    if isinstance(period := args[5] if len(args) > 5 else kwargs.get("period"), Unknown):
        give_up_where(period == 0)
    for x in [x for x in operands if isinstance(x, Unknown) or not np.isfinite(x).all()]:
        give_up_where(~np.isfinite(x) if function in _PRODUCTS else np.isinf(x))
    return True


def check_result(function: Any, args: Any, kwargs: Any, result: Any) -> None:
    """Where weights add up to zero, our formulas divide by that, but NumPy raises."""
    if function in (np.average, np.cov) and (len(args) > 2 or "weights" in str([*kwargs])):
        first = result[0] if type(result) is tuple else result
        give_up_where(isinstance(first, Unknown) and ~np.isfinite(first))


def _is_regrouped(subscripts: Any, *operands: Any) -> bool:
    """Whether our einsum may add before it multiplies, or multiply in another order."""
    if type(subscripts) is not str or len(operands) != 2:
        return len(operands) > 2
    return "->" in subscripts and any(subscripts.count(x) == 1 for x in subscripts if x.isalpha())


def give_up_where(is_odd: Any) -> None:
    if (tracer := current_tracer()) and (isinstance(is_odd, Unknown) or np.any(is_odd)):
        tape = vars(tracer)["tape"]
        tape.ops += alarm("isinf", [tape.var_of(np.where(is_odd, np.inf, 0.0))])
