"""For solvers, which call a user's `func` on numbers and differentiate it later."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.elements import gathered
from ..core import rules as p
from ..core.table import StandIn, Value
from ..ops.checks import within
from ..ops.operands import is_traced
from ..trees import flatten, unflatten

NOT_IN_ARGS = "{} would lose the gradient of what func reads. Pass that in args."


def packed(args: Any) -> tuple[Value, Callable[[Value], Any]]:
    """The numbers in `args` that may vary, as a vector, and a function from such to `args`."""
    leaves, structure = flatten(args)
    leaves = list(map(gathered, leaves))
    moving = {i: x for i, x in enumerate(leaves) if is_traced(x) and x.dtype.kind == "f"}
    edges = itertools.pairwise([0, *itertools.accumulate(x.size for x in moving.values())])
    places = {i: (slice(*next(edges)), x.shape) for i, x in moving.items()}
    fixed = {
        i: np.array(x, subok=True) if isinstance(x, np.ndarray | StandIn) else x
        for i, x in enumerate(leaves)
        if i not in moving
    }

    def unpacked(vector: Value) -> Any:
        given = fixed | {i: vector[at].reshape(shape)[()] for i, (at, shape) in places.items()}
        return unflatten(structure, [given[i] for i in range(len(given))])

    return np.concatenate([np.empty(0), *map(np.ravel, moving.values())]), unpacked


def on_numbers(func: Callable[..., Any], solver: str) -> Callable[..., Any]:
    """`func`, for SciPy to call."""

    def checked(*args: Any) -> Value:
        if is_traced(result := gathered(func(*args))):
            raise TypeError(NOT_IN_ARGS.format(solver))
        return result

    return checked


def nudge(parameters: Value) -> Value:
    """A thousandth or so of each, unevenly, lest their effects cancel."""
    unevenly = 0.5 + np.arange(len(parameters)) * 0.618 % 1
    return 1e-3 * unevenly * np.where(parameters == 0, 1.0, parameters)


def holds(is_wrong: Value, message: str) -> Value:
    """True, or an error. It must be read, or the compiler would drop the check."""
    return within(np.where(is_wrong, 1.0, 0.0), low=0, high=0, whole=False, message=message) == 0


def unless_changed(g: Value, solution: Value, again: Value, solver: str) -> Value:
    """`g`, or an error if solving `again`, in the backward pass, gave something else."""
    message = (
        f"{solver}'s func gives another solution than it did, so it reads a variable that has "
        "changed since. Pass that in args."
    )
    return p.keep(g, holds(np.any((again != solution) & (solution == solution)), message))
