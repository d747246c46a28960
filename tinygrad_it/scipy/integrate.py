"""`scipy.integrate.odeint`. Its gradient solves the adjoint equation, with `odeint` again."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..arraylike.elements import gathered
from ..arraylike.operators import greater, greater_equal, less, less_equal
from ..core import rules as p
from ..core.graph import clock, topological_order
from ..core.table import Evaluated, Primitive, StandIn, Value
from ..modes import Observer, Switch, is_recording
from ..ops.operands import is_traced
from ..tensors import Tensor
from ..tensors.conversion import call_as_on_arrays
from ..tensors.tensor import node_and_value
from ..transforms.custom import primitive
from ..transforms.derivatives import vjp
from .densities import real
from .fallback import scipys_own
from .jumps import OUTSIDE_ITS_DOMAIN, Search, is_off, noise_in
from .solvers import NOT_IN_ARGS, holds, nudge, on_numbers, packed, unless_changed

__getattr__ = functools.partial(scipys_own, "integrate")

Slope = Callable[[Value, Value], Value]  # of y and t
_TOLERANCES = {"rtol": 1.49012e-8, "atol": 1.49012e-8}  # SciPy's
_FOR_BOTH_WAYS = {*_TOLERANCES, "hmax", "mxstep"}
# The fewest over all of t: where nothing moves, the solver would leap over a pulse.
_GRADIENT_STEPS, _CHECKING_STEPS = 100, 2000
_UNSTABLE = (
    "odeint could not retrace its solution backwards, as the gradient needs. If the equation is "
    "too stiff, put more times in t, or take fixed steps with ti.scan. If it has a narrow pulse, "
    "set hmax below its width."
)
_JUMPS = (
    "odeint's gradient is not how its solution changes with y0 and args. If func jumps at a time "
    "that depends on them, smooth the jump, or end one odeint there and start another. "
    "If it has a narrow pulse, set hmax below its width."
)
_KINKS = (
    "odeint's second derivative is not how its gradient changes. If func has a kink, as at max, "
    "abs or clip, smooth it, or end one odeint there and start another."
)


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    *,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    """The solution of dy/dt = func(y, t, *args) at the times `t`, in a row for each."""
    y0, t, (parameters, args_with) = gathered(y0), gathered(t), packed(args)

    def slope_with(parameters: Value) -> Slope:
        rest = args_with(parameters)
        call = functools.partial(call_as_on_arrays, func)
        return lambda y, t: np.ravel(as_array(call(t, y, *rest) if tfirst else call(y, t, *rest)))

    others = options.keys() - _FOR_BOTH_WAYS
    options = _TOLERANCES | {name: x for name, x in options.items() if x is not None}
    if not (isinstance(parameters, StandIn) or isinstance(y0, StandIn) or isinstance(t, StandIn)):
        solve = functools.partial(_scipys, func, y0, t, args, tfirst=tfirst)
        return solve(**options) if others else _resolved(solve, options)[0]
    if others:
        raise TypeError(f"odeint has no gradient with {', '.join(others)}. Leave that out.")
    return _solved(slope_with, np.atleast_1d(real(y0)), real(t), parameters, options)


def _scipys(func: Callable[..., Any], *rest: Any, **options: Any) -> Any:
    with Switch(observer=_Comparisons()):
        return scipys_own("integrate", "odeint")(on_numbers(func, "odeint"), *rest, **options)


class _Comparisons(Observer):
    """A Tensor from outside that `func` only compares, as in `t < start`, is not in its result."""

    def __init__(self) -> None:
        super().__init__()
        self.since = next(clock)
        self.read: list[Tensor] = []  # since the last operation

    def stand_in(self, state: Any) -> Any:
        if isinstance(state := super().stand_in(state), Tensor):
            self.read.append(state)
        return state

    def evaluate(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Evaluated:
        read, self.read = self.read, []
        if primitive in (less, less_equal, greater, greater_equal) and is_recording():
            compared = [node for node, x in map(node_and_value, read) if id(x) in map(id, inputs)]
            for node in topological_order(compared, self.since):
                if any(x.requires_grad and x.order < self.since for x in (node, *node.parents)):
                    raise TypeError(NOT_IN_ARGS.format("odeint"))
        return super().evaluate(primitive, inputs, settings)


def _resolved(solve: Callable[..., Any], options: Any) -> tuple[Value, str | None, Any]:
    """The solution, why it failed if it did, and the options that gave it.

    An element near `atol` has no right digits, nor has what grows from it. So `atol` is lowered
    for it, in stages, since one that is nothing but rounding error cannot be resolved.
    """
    path, report = solve(full_output=True, **options)
    if failure := _failure(report):
        return path, failure, options
    for _ in range(4):
        atol = np.asarray(options["atol"])
        needed = np.multiply(options["rtol"], np.min(abs(path), 0, initial=np.inf, where=path != 0))
        if len(path) < 2 or not np.any(is_coarse := (needed > 0) & (100 * needed < atol)):
            break
        may_be_rounding = np.max(atol * is_coarse) < 1e-10 * np.max(abs(path))
        steps = 2 * np.max(np.diff(report["nst"], prepend=0)) + (300 if may_be_rounding else 5000)
        finer = options | {"atol": np.clip(needed, 1e-6 * atol, atol), "mxstep": int(steps)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scipys_own("integrate", "ODEintWarning"))
            better, report = solve(full_output=True, **finer)
        if failure := _failure(report):
            return path, None if may_be_rounding else failure, options
        if np.allclose(better, path, 100 * np.min(options["rtol"]), 0):
            break
        path, options = better, options | {"atol": finer["atol"]}
    return path, None, options


def _failure(report: Any) -> str | None:
    is_done = report["message"].startswith(("Integration successful", "Nothing was done"))
    return None if is_done else report["message"]


def _solved(
    slope_with: Callable[[Value], Slope],
    y0: Value,
    t: Value,
    parameters: Value,
    options: Any,
    adjoint_steps: int = 0,
    is_curved: bool = False,
) -> Value:
    """One operation of one vector, so that one pass backwards gives every share.

    It also solves with what may vary nudged each way, to check the gradient by. An adjoint
    needs that only if it `is_curved`, for a second derivative: it jumps where func has a kink.
    """
    if y0.ndim != 1 or t.ndim != 1:
        raise ValueError(f"odeint needs vectors for y0 and t, not shapes {y0.shape} and {t.shape}.")
    n, end = len(y0), len(y0) + len(parameters)
    is_adjoint = adjoint_steps > 0
    start_varies = is_traced(y0)
    is_checked = (end > n or start_varies) and (is_curved or not is_adjoint)
    known_times = None if isinstance(t, StandIn) else t.copy()

    def times(z: Value) -> Value:
        return z[end:] if known_times is None else known_times

    def nudges(z: Value, path: Value) -> Value:
        sizes = np.where(path[0] == 0, np.max(abs(path), 0), path[0]) * start_varies
        return np.concatenate([nudge(sizes) * (sizes != 0), nudge(z[n:end])])

    def forward(z: Value) -> Value:
        def solve(shift: Value = 0, **options: Any) -> Any:
            at = z[:end] + shift
            return _scipys(slope_with(at[n:]), at[:n], times(z), **options)

        path, failure, used = _resolved(solve, _in_steps(options, times(z), adjoint_steps))
        if failure:
            raise RuntimeError(_UNSTABLE if is_adjoint else f"odeint failed: {failure}")
        if not is_checked:
            return path[None]
        paths = np.stack([path] * 3)
        used = used if is_adjoint else _in_steps(used, times(z), _CHECKING_STEPS)
        for i in (1, -1):
            try:
                with np.errstate(all="ignore"):
                    nudged, report = solve(i * nudges(z, path), full_output=True, **used)
                paths[i] = np.nan if _failure(report) else nudged
            except OUTSIDE_ITS_DOMAIN:
                paths[i] = np.nan
        return paths

    def meets_a_jump(z: Value, paths: Value) -> bool:
        search = Search(slope_with, z[n:end], times(z), paths, noise_in(paths[0], options))
        _resolved(functools.partial(_scipys, search.slope, z[:n], times(z)), options)
        return search.has_found

    def rule(g: Value, paths: Value, z: Value) -> Value:
        if not is_adjoint:
            again = primitive(forward, rule, name="odeint")(z)
            g = unless_changed(g, paths, again, "odeint")
        g, path, at, parameters = g[0], paths[0], times(z), z[n:end]
        of_start, of_parameters = _adjoint(slope_with, g, path, at, parameters, options)
        if is_checked:
            effects = np.concatenate([of_start + g[0], of_parameters]) * nudges(z, path)
            is_wrong = is_off(effects, g, paths, noise_in(path, options))
            if not is_adjoint:
                is_wrong = is_wrong | (primitive(meets_a_jump, None, None)(z, paths) != 0)
            agrees = holds(is_wrong, _KINKS if is_adjoint else _JUMPS)
            of_start, of_parameters = p.keep(of_start, agrees), p.keep(of_parameters, agrees)
        shares = [of_start + g[0], of_parameters]
        if known_times is None:  # moving the start shifts all that follows the other way
            weights = [-of_start, *g[1:]]
            slope = slope_with(parameters)
            rates = [w @ slope(path[i], at[i]) for i, w in enumerate(weights)]
            shares.append(np.stack(rates))
        return np.concatenate(shares)

    inputs = [y0, parameters] if known_times is not None else [y0, parameters, t]
    return primitive(forward, rule, name="odeint")(np.concatenate(inputs))[0]


def _in_steps(options: Any, t: Value, steps: int) -> Any:
    """The options, with at least this many steps over `t` unless they have an `hmax`."""
    if not steps:
        return options
    hmax = options.get("hmax") or np.ptp(t) / steps
    return options | {"hmax": hmax, "mxstep": (options.get("mxstep") or 500) + steps}


def _adjoint(
    slope_with: Callable[[Value], Slope],
    g: Value,
    path: Value,
    t: Value,
    parameters: Value,
    options: Any,
) -> Sequence[Value]:
    """The shares of the start and of the parameters, from all the rows but the first."""
    n = path.shape[1]
    rtol, atol = float(np.min(options["rtol"])), float(np.min(options["atol"]))
    options = options | {"rtol": rtol, "atol": atol}
    largest = np.max(abs(path), 0)
    exponent = np.frexp(np.max(abs(g)))[1]  # beside a small g, atol would allow any error
    g = np.ldexp(g, -exponent)

    def backwards(parameters: Value, state: Value, time: Value) -> Value:
        change, pull = vjp(lambda y, x: slope_with(x)(y, time), state[:n], parameters)
        return np.concatenate([change, *pull(-state[n : 2 * n])])

    def with_x(x: Value) -> Slope:
        return functools.partial(backwards, x)

    is_curved = getattr(path, "requires_grad", False)
    shares, steps = np.zeros(n + len(parameters)), math.ceil(_GRADIENT_STEPS / max(len(t) - 1, 1))
    for i in range(len(t) - 1, 0, -1):
        state = np.concatenate([path[i], shares[:n] + g[i], shares[n:]])
        # A time in between shows the size of an element that is 0 at both ends.
        at = np.stack([t[i], t[i] + 0.618 * (t[i - 1] - t[i]), t[i - 1]])
        _, between, state = _solved(with_x, state, at, parameters, options, steps, is_curved)
        size = np.maximum(largest, abs(between[:n]))
        rounding = 1e-12 * np.max(size) + np.finfo(float).tiny
        allowed = math.sqrt(rtol) * size + np.minimum(1000 * atol, 1e-3 * size) + rounding
        is_retraced = np.all(abs(state[:n] - path[i - 1]) <= allowed)
        shares = p.keep(state[n:], holds(~is_retraced, _UNSTABLE))
    return np.split(np.ldexp(shares, exponent), [n])
