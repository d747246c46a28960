"""`scipy.optimize.fixed_point`. Its gradient comes from the equation, and not from the search."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..core import rules as p
from ..core.table import StandIn, Value
from ..ops.linalg import matrix_row
from ..tensors.conversion import call_as_on_arrays
from ..transforms.custom import primitive
from ..transforms.derivatives import jacobian, vjp
from .densities import real
from .fallback import scipys_own
from .solvers import holds, nudge, on_numbers, packed, unless_changed

__getattr__ = functools.partial(scipys_own, "optimize")

_NOT_ALONE = (
    "fixed_point has no gradient here: func has a slope of 1 in some direction, so other points "
    "nearby are fixed too, or the search stopped too early to tell. Let func single one out, as "
    "p / p.sum() does for a Markov chain, or lower the tolerance."
)
_gap_from_one = matrix_row(
    "gap_from_one", lambda a: np.min(abs(np.linalg.eigvals(np.nan_to_num(a)) - 1), -1, initial=1)
)


def fixed_point(
    func: Callable[..., Any],
    x0: Any,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Any:
    """The x near `x0` for which func(x, *args) = x."""
    scipys = scipys_own("optimize", "fixed_point")
    search = functools.partial(scipys, xtol=xtol, maxiter=maxiter, method=method)
    return found_by(search, func, x0, args)


def found_by(search: Callable[..., Any], func: Callable[..., Any], x0: Any, args: Any) -> Any:
    """The fixed point that `search(func, x0, args)` finds on plain numbers, with its gradient."""
    parameters, args_with = packed(args)
    search = functools.partial(search, on_numbers(func, "fixed_point"))
    if not isinstance(x0 := real(x0), StandIn) and not isinstance(parameters, StandIn):
        return search(x0, args_with(parameters))
    shape = x0.shape

    def step(x: Value, parameters: Value) -> Value:
        return np.ravel(
            as_array(call_as_on_arrays(func, x.reshape(shape)[()], *args_with(parameters)))
        )

    def forward(start: Value, parameters: Value) -> Value:
        if np.shape(x := search(start.reshape(shape), args_with(parameters))) != shape:
            raise ValueError(f"fixed_point needs an x0 of func's shape {x.shape}, not {shape}.")
        x = np.ravel(x)
        try:  # a change of func may show only beside the solution
            with np.errstate(all="ignore"):
                return np.stack([x, step(x + nudge(x), parameters + nudge(parameters))])
        except (ArithmeticError, ValueError):  # that left func's domain
            return np.stack([x, x])

    def pull(g: Value, out: Value, start: Value, parameters: Value) -> Value:
        """From x = step(x, parameters): (1 - ∂step/∂x) dx = ∂step/∂parameters dparameters."""
        x, g = out[0], unless_changed(g[0], out, solved(start, parameters), "fixed_point")
        slopes = [jacobian(step)(at, parameters) for at in (x, step(x, parameters))]
        gap, next_gap = map(_gap_from_one, slopes)
        is_alone = holds(gap < 1e-6 + 100 * abs(gap - next_gap), _NOT_ALONE)
        return np.linalg.solve(np.eye(len(x)) - p.keep(slopes[0].T, is_alone), p.keep(g, is_alone))

    def rule(g: Value, out: Value, start: Value, parameters: Value) -> Value:
        return vjp(functools.partial(step, out[0]), parameters)[1](pull(g, out, start, parameters))[
            0
        ]

    solved = primitive(forward, lambda *given: 0 * pull(*given), rule, name="fixed_point")
    return solved(np.ravel(x0), parameters)[0].reshape(shape).copy()
