"""The quickest calls of SciPy, for float64, where a row's own formula is more general."""

import functools

import numpy as np

from ..core.table import TABLE, Evaluated, Value
from ..ops import scipy_ufuncs
from .tools import forward_kernel, kernel


def _is_float64(x: Value) -> bool:
    return type(x) is float or getattr(x, "dtype", None) == np.float64


def _is_order(n: Value, order: int) -> bool:
    return not getattr(n, "ndim", 0) and n == order


def _by_scipy(name: str, *inputs: Value) -> Value:
    if not all(map(_is_float64, inputs)):  # SciPy promotes in its own way
        return None
    return getattr(scipy_ufuncs.scipy_special(), name)(*inputs)


for _row in (scipy_ufuncs.logit, scipy_ufuncs.log_expit, scipy_ufuncs.xlogy, scipy_ufuncs.xlog1py):
    forward_kernel(_row)(functools.partial(_by_scipy, _row.name))


@forward_kernel(scipy_ufuncs.polygamma)
def _trigamma(n: Value, x: Value) -> Value:
    is_plain = _is_order(n, 1) and _is_float64(x)
    return scipy_ufuncs.scipy_special().zeta(2.0, x) if is_plain else None


@forward_kernel(scipy_ufuncs.polygamma_rise)
def _digamma_rise(n: Value, x: Value, step: Value) -> Value:
    if not (_is_order(n, 0) and _is_float64(x) and _is_float64(step)):
        return None
    psi = scipy_ufuncs.scipy_special().psi
    is_short = abs(step) < scipy_ufuncs.SHORT_STEP * x
    return None if np.count_nonzero(is_short) else psi(x + step) - psi(x)


@kernel(TABLE["i1"])
def _i1(x: Value) -> Evaluated | None:
    """Its slope from orders 0 and 1, which are far quicker than SciPy's function of any order."""
    if not _is_float64(x) or np.count_nonzero(abs(abs(x) - 350) < 350) < np.size(x):
        return None  # at 0 and where it overflows
    special = scipy_ufuncs.scipy_special()
    return special.i1(x), [lambda g, out, x: g * (special.i0(x) - out / x)]


@forward_kernel(scipy_ufuncs.xdivy)
def _xdivy(x: Value, y: Value) -> Value:
    is_plain = _is_float64(x) and _is_float64(y) and np.count_nonzero(y) == np.size(y)
    return np.divide(x, y) if is_plain else None
