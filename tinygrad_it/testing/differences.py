"""Derivatives from finite differences, each with a bound on its own error.

No one step suits every function: a long step measures curvature, and a short one rounding. So we
try a whole ladder of steps, and for each output keep the one that its neighbours agree with best.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Line: TypeAlias = Callable[[float], Array]  # a function's outputs, a given step from the point

_EPS = float(np.finfo(float).eps)
_RATIO = 3.7  # not round, or successive steps would tend to round alike and agree by accident
_SAFETY = 10  # errors are estimates, so allow this many times as much


def quick_slope(line: Line, scale: float) -> Array:
    """The slope by a five-point formula, good enough for most functions. Its error is unknown."""
    h = scale * 7e-4
    return (8 * (line(h) - line(-h)) - (line(2 * h) - line(-2 * h))) / (12 * h)


def careful_slope(line: Line, scale: float, noise: float = 0.0) -> tuple[Array, Array]:
    """The slope, and how far off it may be. At a kink, that spans both one-sided slopes.

    `scale` is the size of the point, and `noise` any rounding that the outputs are known to have.
    """
    longest, shortest = max(scale, 1) / 4, scale * 1e-13
    n = math.ceil((math.log(longest) - math.log(shortest)) / math.log(_RATIO))
    steps = longest * _RATIO ** -np.arange(n + 1.0)
    centre, h = line(0), steps[:, None]
    ahead = np.array([line(step) for step in steps]) - centre
    behind = centre - np.array([line(-step) for step in steps])

    # Richardson's extrapolation: two steps together cancel the leading term of their error.
    central, bend = (ahead + behind) / (2 * h), (ahead - behind) / (2 * h)
    slopes = central[1:] + (central[1:] - central[:-1]) / (_RATIO**2 - 1)
    kinks = abs(bend[1:] + (bend[1:] - bend[:-1]) / (_RATIO - 1))
    changes = abs(np.diff(slopes, axis=0))
    slopes, kinks, errors = slopes[1:-1], kinks[1:-1], np.maximum(changes[1:], changes[:-1])
    h = h[2:-1]

    noise_of_each = np.fmax(np.fmax.reduce((errors * h)[-4:]), noise + _EPS * abs(centre))
    noise_of_each = np.fmax(noise_of_each, _resolution(ahead, behind))
    errors = _SAFETY * (errors + noise_of_each / h + _EPS * abs(slopes)) + kinks
    errors[~np.isfinite(errors)] = np.inf
    # Long steps can stride over a ripple and still agree. Believe none that a shorter contradicts.
    lowest = np.fmax.accumulate((slopes - errors)[::-1])[::-1]
    highest = np.fmin.accumulate((slopes + errors)[::-1])[::-1]
    errors[(slopes + errors < lowest) | (slopes - errors > highest)] = np.inf
    best = errors.argmin(0), np.arange(centre.size)
    return slopes[best], errors[best]


def _resolution(ahead: Array, behind: Array) -> Array:
    """The least change that an output can show, if some step was too short to change it."""
    moves = abs(np.concatenate([ahead, behind]))
    least = np.where(moves > 0, moves, np.inf).min(0)
    # An output that never moves may have lost its change against a 1, as in log(1 + exp(-50)).
    return np.where((moves == 0).any(0), np.where(np.isinf(least), _EPS, least), 0)
