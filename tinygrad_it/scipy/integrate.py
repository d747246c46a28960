"""`scipy.integrate.odeint`. Its gradient solves the adjoint equation, with `odeint` again."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..arraylike.elements import gathered
from ..core import rules as p
from ..core.table import StandIn, Value
from ..ops.checks import within
from ..ops.operands import is_traced as varies
from ..transforms.custom import primitive
from ..transforms.derivatives import vjp
from ..trees import flatten, unflatten
from .densities import real
from .fallback import scipys_own

__all__ = ["odeint"]
__getattr__ = functools.partial(scipys_own, "integrate")

_TOLERANCES = {"rtol": 1.49012e-8, "atol": 1.49012e-8}  # SciPy's
_FOR_BOTH_WAYS = {*_TOLERANCES, "hmax", "mxstep"}
_FEWEST_STEPS = 100  # over all of t: where nothing moves, the solver would leap over a pulse
_CHANGED = (
    "odeint's func gives another solution than it did, so it reads a variable that has changed "
    "since. Pass that in args."
)
_UNSTABLE = (
    "odeint could not retrace its solution backwards, as the gradient needs. If the equation is "
    "too stiff, put more times in t, or take fixed steps with ti.scan."
)
_JUMPS = (
    "odeint's gradient is not how its solution changes with args. If func jumps at a time or a "
    "level that depends on them, smooth the jump, or end one odeint there and start another."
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
    leaves, structure = flatten(args)
    y0, t, *leaves = map(gathered, (y0, t, *leaves))
    moving = [i for i, x in enumerate(leaves) if varies(x) and x.dtype.kind == "f"]
    shapes = [leaves[i].shape for i in moving]
    parameters = np.concatenate([np.empty(0), *[np.ravel(leaves[i]) for i in moving]])
    fixed = {
        i: np.array(x, subok=True) if isinstance(x, np.ndarray | StandIn) else x
        for i, x in enumerate(leaves)
        if i not in moving
    }

    def slope(y: Value, time: Value, parameters: Value) -> Value:
        parts = np.split(parameters, np.cumsum([math.prod(shape) for shape in shapes]))
        given = {
            i: x.reshape(shape)[()] for i, x, shape in zip(moving, parts, shapes, strict=False)
        }
        rest = unflatten(structure, [(fixed | given)[i] for i in range(len(fixed) + len(given))])
        return np.ravel(as_array(func(time, y, *rest) if tfirst else func(y, time, *rest)))

    if not (moving or isinstance(y0, StandIn) or isinstance(t, StandIn)):
        return scipys_own("integrate", "odeint")(
            _closed(func), y0, t, args, tfirst=tfirst, **options
        )
    if others := options.keys() - _FOR_BOTH_WAYS:
        raise TypeError(f"odeint has no gradient with {', '.join(others)}. Leave that out.")
    options = _TOLERANCES | {name: x for name, x in options.items() if x is not None}
    return _solved(slope, np.atleast_1d(real(y0)), real(t), parameters, options)


def _closed(func: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any) -> Value:
        slope = gathered(func(*args))
        if varies(slope):
            raise TypeError("odeint would lose the gradient of what func reads. Pass that in args.")
        return slope

    return checked


def _solved(
    slope: Callable[..., Value],
    y0: Value,
    t: Value,
    parameters: Value,
    options: Any,
    adjoint_steps: int = 0,
) -> Value:
    """One operation of one vector, so that one pass backwards gives every share.

    It also solves with the parameters nudged each way, to check the gradient by.
    """
    if y0.ndim != 1 or t.ndim != 1:
        raise ValueError(f"odeint needs vectors for y0 and t, not shapes {y0.shape} and {t.shape}.")
    n, end = len(y0), len(y0) + len(parameters)
    is_adjoint = adjoint_steps > 0
    is_checked = end > n and not is_adjoint
    known_times = None if isinstance(t, StandIn) else t.copy()

    def times(z: Value) -> Value:
        return z[end:] if known_times is None else known_times

    def solve(z: Value, nudge: Value = 0, steps: int = adjoint_steps) -> Value:
        own = _in_steps(options, times(z), steps) if steps else options
        path, report = scipys_own("integrate", "odeint")(
            _closed(slope), z[:n], times(z), (z[n:end] + nudge,), full_output=True, **own
        )
        if not report["message"].startswith(("Integration successful", "Nothing was done")):
            raise RuntimeError(_UNSTABLE if is_adjoint else f"odeint failed: {report['message']}")
        return path

    def forward(z: Value) -> Value:
        paths = np.stack([solve(z)] * (3 if is_checked else 1))
        if is_checked:
            try:
                with np.errstate(all="ignore"):
                    paths[1:] = [solve(z, s * _nudge(z[n:end]), _FEWEST_STEPS) for s in (1, -1)]
            except (ArithmeticError, ValueError, RuntimeError):  # they left func's domain
                paths[1:] = np.nan
        return paths

    def rule(g: Value, paths: Value, z: Value) -> Value:
        if not is_adjoint:
            again = primitive(forward, rule, name="odeint")(z)
            differs = np.where(np.any((again != paths) & (paths == paths)), 1.0, 0.0)
            g = p.keep(g, within(differs, low=0, high=0, whole=False, message=_CHANGED) == 0)
        g, path, at, parameters = g[0], paths[0], times(z), z[n:end]
        of_start, of_parameters = _adjoint(slope, g, path, at, parameters, options)
        if is_checked:
            agrees = _agrees(of_parameters * _nudge(parameters), g, paths, options)
            of_start, of_parameters = p.keep(of_start, agrees), p.keep(of_parameters, agrees)
        shares = [of_start + g[0], of_parameters]
        if known_times is None:  # moving the start shifts all that follows the other way
            weights = [-of_start, *g[1:]]
            rates = [w @ slope(path[i], at[i], parameters) for i, w in enumerate(weights)]
            shares.append(np.stack(rates))
        return np.concatenate(shares)

    inputs = [y0, parameters] if known_times is not None else [y0, parameters, t]
    return primitive(forward, rule, name="odeint")(np.concatenate(inputs))[0]


def _in_steps(options: Any, t: Value, steps: int) -> Any:
    """The options, with at least this many steps over `t` unless they have an `hmax`."""
    hmax = options.get("hmax") or np.ptp(t) / steps
    return options | {"hmax": hmax, "mxstep": (options.get("mxstep") or 500) + steps}


def _nudge(parameters: Value) -> Value:
    """A thousandth or so of each, unevenly, lest their effects cancel."""
    unevenly = 0.5 + np.arange(len(parameters)) * 0.618 % 1
    return 1e-3 * unevenly * np.where(parameters == 0, 1.0, parameters)


def _agrees(effects: Value, g: Value, paths: Value, options: Any) -> Value:
    """True, or an error if the nudged paths are nearly linear and belie the expected `effects`."""
    path, ahead, behind = paths[0], paths[1], paths[2]
    noise = 100 * (np.max(options["rtol"]) * np.max(abs(path), 0) + np.max(options["atol"]))
    change, bend = (ahead - behind) / 2, ahead + behind - 2 * path
    bent = np.max(np.max(abs(bend), 0) / (np.max(abs(change), 0) + 10 * noise))
    allowed = np.sum(abs(g) * ((0.02 + bent) * abs(change) + noise))
    is_off = (bent < 0.2) & (abs(np.sum(effects) - np.sum(g * change)) > allowed)
    return within(np.where(is_off, 1.0, 0.0), low=0, high=0, whole=False, message=_JUMPS) == 0


def _adjoint(
    slope: Callable[..., Value], g: Value, path: Value, t: Value, parameters: Value, options: Any
) -> Sequence[Value]:
    """The shares of the start and of the parameters, from all the rows but the first."""
    n = path.shape[1]
    rtol, atol = float(np.min(options["rtol"])), float(np.min(options["atol"]))
    options = options | {"rtol": rtol, "atol": atol}
    allowed = math.sqrt(rtol) * np.max(abs(path), 0) + 1000 * atol
    exponent = np.frexp(np.max(abs(g)))[1]  # beside a small g, atol would allow any error
    g = np.ldexp(g, -exponent)

    def backwards(state: Value, time: Value, parameters: Value) -> Value:
        change, pull = vjp(lambda y, parameters: slope(y, time, parameters), state[:n], parameters)
        return np.concatenate([change, *pull(-state[n : 2 * n])])

    shares, steps = np.zeros(n + len(parameters)), math.ceil(_FEWEST_STEPS / max(len(t) - 1, 1))
    for i in range(len(t) - 1, 0, -1):
        state = np.concatenate([path[i], shares[:n] + g[i], shares[n:]])
        state = _solved(backwards, state, t[[i, i - 1]], parameters, options, steps)[1]
        miss = np.max(abs(state[:n] - path[i - 1]) / allowed)
        miss = within(miss, low=0, high=1, whole=False, message=_UNSTABLE)
        shares = p.keep(state[n:], miss >= 0)  # the compiler would drop a check that nothing reads
    return np.split(np.ldexp(shares, exponent), [n])
