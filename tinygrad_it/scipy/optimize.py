"""`scipy.optimize.fixed_point`. Its gradient comes from the equation, and not from the search."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..core.table import StandIn, Value
from ..transforms.custom import primitive
from ..transforms.derivatives import jacobian, vjp
from .densities import real
from .fallback import scipys_own
from .solvers import nudge, on_numbers, packed, unless_changed

__getattr__ = functools.partial(scipys_own, "optimize")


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
        return np.ravel(as_array(func(x.reshape(shape)[()], *args_with(parameters))))

    def forward(start: Value, parameters: Value) -> Value:
        if np.shape(x := search(start.reshape(shape), args_with(parameters))) != shape:
            raise ValueError(f"fixed_point needs an x0 of func's shape {x.shape}, not {shape}.")
        x = np.ravel(x)
        try:  # a change of func may show only beside the solution
            with np.errstate(all="ignore"):
                return np.stack([x, step(x + nudge(x), parameters + nudge(parameters))])
        except (ArithmeticError, ValueError):  # that left func's domain
            return np.stack([x, x])

    def rule(g: Value, out: Value, start: Value, parameters: Value) -> Value:
        """From x = step(x, parameters): (1 - ∂step/∂x) dx = ∂step/∂parameters dparameters."""
        x, g = out[0], unless_changed(g[0], out, solved(start, parameters), "fixed_point")
        g = np.linalg.solve(np.eye(len(x)) - jacobian(step)(x, parameters).T, g)
        return vjp(functools.partial(step, x), parameters)[1](g)[0]

    solved = primitive(forward, lambda g, *_: np.zeros(g.shape[1:]), rule, name="fixed_point")
    return solved(np.ravel(x0), parameters)[0].reshape(shape).copy()
