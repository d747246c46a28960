"""One call of SciPy, for the rows whose formulas are spelt out only so that they compile."""

import functools

import numpy as np

from ..core.table import Value
from ..ops import scipy_ufuncs
from .tools import forward_kernel


def _is_float64(x: Value) -> bool:
    return type(x) is float or getattr(x, "dtype", None) == np.float64


def _by_scipy(name: str, *inputs: Value) -> Value:
    if not all(map(_is_float64, inputs)):  # SciPy promotes in its own way
        return None
    return getattr(scipy_ufuncs.scipy_special(), name)(*inputs)


for _row in (scipy_ufuncs.logit, scipy_ufuncs.log_expit, scipy_ufuncs.xlogy, scipy_ufuncs.xlog1py):
    forward_kernel(_row)(functools.partial(_by_scipy, _row.name))


@forward_kernel(scipy_ufuncs.xdivy)
def _xdivy(x: Value, y: Value) -> Value:
    is_plain = _is_float64(x) and _is_float64(y) and np.count_nonzero(y) == np.size(y)
    return np.divide(x, y) if is_plain else None
