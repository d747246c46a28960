"""Rosenblatt's rule. The labels y are ±1, and each x ends in a 1, whose weight is the bias."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.optional import obstacle_to_native_code

from .compiled import compiled_passes

Floats = NDArray[np.float64]
_STEPS_WORTH_COMPILING = 2000


def one_pass(w: Floats, points: Floats, signs: Floats) -> list[bool]:
    """Go through the examples once, correcting `w`. Returns which of them were mistakes."""
    mistakes = []
    for x, y in zip(points, signs, strict=True):
        is_wrong = y * w.dot(x) <= 0
        if is_wrong:
            w += y * x
        mistakes.append(is_wrong)
    return mistakes


def passes(
    weights: Floats, points: Floats, signs: Floats, most: int
) -> Iterator[NDArray[np.bool_]]:
    """Train each row of `weights` on its row of `signs`, until a pass makes no mistake.

    Yields the mistakes of each pass, also with a row for each.
    """
    for done in range(most):
        if (done + 1) * signs.size > _STEPS_WORTH_COMPILING and not obstacle_to_native_code():
            yield from compiled_passes(weights, points, signs, most - done)
            return
        mistakes = np.array([one_pass(w, points, y) for w, y in zip(weights, signs, strict=True)])
        yield mistakes
        if not mistakes.any():
            return
