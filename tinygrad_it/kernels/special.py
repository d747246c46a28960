"""The quickest calls of SciPy, for float64, where a row's own formula is more general."""

import math
from functools import partial

import numpy as np

from ..core.table import TABLE, Evaluated, Primitive, Value
from ..ops import scipy_ufuncs
from ..ops.ranges import lies_between
from ..ops.scipy_ufuncs import SHORT_STEP, scipy_special
from .tools import forward_kernel, kernel

_FLOAT64 = np.dtype(float)


def are_float64(*inputs: Value) -> bool:
    """SciPy promotes other types in its own way."""
    for x in inputs:
        if type(x) is not float and getattr(x, "dtype", None) is not _FLOAT64:
            return False
    return True


def _is_order(n: Value, order: int) -> bool:
    return (type(n) is int or not np.ndim(n)) and n == order


def _by_scipy(row: Primitive) -> None:
    @kernel(row)
    def scipys(*inputs: Value) -> Evaluated | None:
        if not are_float64(*inputs):
            return None
        return getattr(scipy_special(), row.name)(*inputs), row.rules


for _row in (scipy_ufuncs.logit, scipy_ufuncs.log_expit, scipy_ufuncs.xlogy, scipy_ufuncs.xlog1py):
    _by_scipy(_row)


@forward_kernel(scipy_ufuncs.polygamma)
def _polygamma(n: Value, x: Value) -> Value:
    if (type(n) is not int and np.ndim(n)) or not 0 < n < 20 or n % 1 or not are_float64(x):
        return None
    zeta = scipy_special().zeta(n + 1.0, x)
    return zeta if n == 1 else (-1.0) ** int(n + 1) * math.factorial(int(n)) * zeta


@forward_kernel(scipy_ufuncs.polygamma_rise)
def _digamma_rise(n: Value, x: Value, step: Value) -> Value:
    if not (_is_order(n, 0) and are_float64(x, step)):
        return None
    psi = scipy_special().psi
    return None if np.count_nonzero(abs(step) < SHORT_STEP * x) else psi(x + step) - psi(x)


def _by_digammas(row: Primitive, is_logarithm: bool) -> None:
    """The two rules of a beta function share a term, and one look at whether it loses digits."""

    @kernel(row)
    def beta(*inputs: Value) -> Evaluated | None:
        if not are_float64(*inputs):
            return None
        psi = scipy_special().psi
        of_sum: list[Value] = []

        def rule(i: int, g: Value, out: Value, a: Value, b: Value) -> Value:
            if not of_sum:
                if not lies_between(np.divide(a, b), SHORT_STEP, 1 / SHORT_STEP):
                    return row.rules[i](g, out, a, b)
                of_sum.append(psi(a + b))
            slope = psi(b if i else a) - of_sum[0]
            return g * (slope if is_logarithm else out * slope)

        return row.forward(*inputs), (partial(rule, 0), partial(rule, 1))


_by_digammas(TABLE["betaln"], is_logarithm=True)
_by_digammas(TABLE["beta"], is_logarithm=False)


def _i1_rule(g: Value, out: Value, x: Value) -> Value:
    """From orders 0 and 1, which are far quicker than SciPy's function of any order."""
    if not lies_between(abs(x), 1e-300, 700):  # at 0 and where it overflows
        return TABLE["i1"].rules[0](g, out, x)
    return g * (scipy_special().i0(x) - out / x)


@kernel(TABLE["i1"])
def _i1(x: Value) -> Evaluated | None:
    return (scipy_special().i1(x), (_i1_rule,)) if are_float64(x) else None


@forward_kernel(scipy_ufuncs.xdivy)
def _xdivy(x: Value, y: Value) -> Value:
    return np.divide(x, y) if are_float64(x, y) and lies_between(y, 0) else None
