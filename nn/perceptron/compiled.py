"""The rule of rule.py once more, without a branch, so that `jit` can turn it into native code."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.table import Value

_EXAMPLES_IN_A_CALL = 20_000


def _passes(weights: Value, points: Value, signs: Value, rates: Value) -> tuple[Value, Value]:
    """A pass at each rate, 1 or 0. Returns the weights, and who was wrong where in each pass."""

    def one_pass(weights: Value, rate: Value) -> tuple[Value, Value]:
        def one_example(weights: Value, example: Value) -> tuple[Value, Value]:
            x, y = example
            is_wrong = y * (weights @ x) <= 0
            return weights + np.where(is_wrong, rate * y, 0)[:, None] * x, is_wrong

        return ti.scan(one_example, weights, (points, signs.T))

    return ti.scan(one_pass, weights, rates)


@functools.cache
def _compiled() -> Callable[..., tuple[Value, Value]]:
    return ti.jit(_passes)


def compiled_passes(weights: Value, points: Value, signs: Value, most: int) -> Iterator[Value]:
    """`rule.passes`, several in each call. Those after a clean one change nothing."""
    turns, size = np.arange(max(_EXAMPLES_IN_A_CALL // len(points), 1)), points.shape[1]
    padded = weights
    if size < 32 and size % 4:  # a short row is quicker as a whole number of vectors
        margins = (0, 0), (0, -size % (4 if size < 4 else 8))
        padded, points = np.pad(weights, margins), np.pad(points, margins)
    for left in range(most, 0, -len(turns)):
        padded, mistakes = _compiled()(padded, points, signs, (turns < left) * 1.0)
        weights[:] = padded[:, :size]
        for of_one_pass in mistakes[:left]:
            yield of_one_pass.T
            if not np.count_nonzero(of_one_pass):
                return
