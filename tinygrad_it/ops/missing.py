"""The reductions that skip NaNs. Most are the usual ones, told where to look."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.methods import Axis
from ..core import rules as p
from ..core.table import OVERLOADS, Value


def _skipping(function: Any) -> Callable[..., Value]:
    def reduce(a: Value, *args: Any, where: Any = True, **options: Any) -> Value:
        return function(a, *args, where=np.logical_and(~np.isnan(a), where), **options)

    return reduce


def _extreme(function: Any, worst: float) -> Callable[..., Value]:
    def reduce(
        a: Value,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        if a.dtype.kind != "f" or initial is not None or where is not True:
            known = np.logical_and(~np.isnan(a), where) if a.dtype.kind == "f" else where
            return function(a, axis, keepdims=keepdims, initial=initial, where=known)
        best = function(p.where(np.isnan(a), worst, a), axis, keepdims=keepdims)
        return p.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, best)

    return reduce


def _running(function: Any, neutral: int) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None: function(p.where(np.isnan(a), neutral, a), axis, dtype)


OVERLOADS[np.nansum], OVERLOADS[np.nanprod] = _skipping(np.sum), _skipping(np.prod)
OVERLOADS[np.nanvar], OVERLOADS[np.nanstd] = _skipping(np.var), _skipping(np.std)
OVERLOADS[np.nanmean] = _skipping(np.mean)
OVERLOADS[np.nanmax], OVERLOADS[np.nanmin] = _extreme(np.max, -np.inf), _extreme(np.min, np.inf)
OVERLOADS[np.nancumsum], OVERLOADS[np.nancumprod] = _running(np.cumsum, 0), _running(np.cumprod, 1)
