"""The adjoint equation knows nothing of a jump in the slope, so `odeint` looks for one."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.table import Value
from .solvers import nudge

OUTSIDE_ITS_DOMAIN = (ArithmeticError, LookupError, ValueError, RuntimeError)  # from a nudged func
_HALVINGS = 30  # of a nudge, which leaves a step of 1e-12 of each number


def noise_in(path: Value, options: Any) -> Value:
    """How far each element may be off, by the solver's tolerances."""
    return 100 * (np.max(options["rtol"]) * np.max(abs(path), 0) + np.max(options["atol"]))


def is_off(effects: Value, g: Value, paths: Value, noise: Value) -> Value:
    """Whether the nudged paths are nearly linear and belie the expected `effects`."""
    path, ahead, behind = paths[0], paths[1], paths[2]
    change, bend = (ahead - behind) / 2, ahead + behind - 2 * path
    bent = np.max(np.max(abs(bend), 0) / (np.max(abs(change), 0) + 10 * noise))
    allowed = np.sum(abs(g) * ((0.02 + bent) * abs(change) + noise))
    return (bent < 0.2) & (abs(np.sum(effects) - np.sum(g * change)) > allowed)


class Search:
    """Gives a solver its slope, and looks beside each step, since steps crowd at a jump."""

    def __init__(
        self, slope_with: Any, parameters: Value, t: Value, paths: Value, noise: Value
    ) -> None:
        self.slope_with, self.parameters, self.start = slope_with, parameters, t[0]
        self.duration, self.noise, self.has_found = np.ptp(t), noise, False
        self.moves = ~np.all(abs(paths[1] - paths[2]) <= noise, 0)  # unlike a clock

    def slope(self, y: Value, time: float) -> Value:
        slope, moment = self.slope_with(self.parameters)(y, time), 1e-4 * self.duration
        # A nudge in proportion would never cross 0. To start at a jump is not to cross it.
        along = moment * slope * (abs(time - self.start) > 2 * moment)
        of_y, of_parameters = self.moves * (nudge(y) * (y != 0) + along), nudge(self.parameters)

        def nearby(x: float) -> Value:
            return self.slope_with(self.parameters + x * of_parameters)(y + x * of_y, time)

        with contextlib.suppress(*OUTSIDE_ITS_DOMAIN), np.errstate(all="ignore"):
            self.has_found = self.has_found or _has_jump(nearby, self.noise / self.duration)
        return slope


def _has_jump(f: Callable[[float], Value], least: Value) -> bool:
    """Whether an element of `f` jumps by more than `least` between -1 and 1.

    A second difference shrinks with its interval, unless a jump is inside.
    """
    f = functools.cache(f)

    def bend(middle: float, width: float) -> Value:
        return abs(f(middle - width) + f(middle + width) - 2 * f(middle))

    middle, width = 0.0, 1.0
    least = np.maximum(least, bend(middle, width) / 2)
    for _ in range(_HALVINGS):
        width /= 2
        excess, middle = max(
            (np.max(bend(x, width) / least), x) for x in (middle - width, middle + width)
        )
        if not excess > 1:
            return False
    return True
