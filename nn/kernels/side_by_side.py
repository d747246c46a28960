"""Several small parameters updated as one array, since NumPy's calls cost more than their numbers.

The built-in updates treat each element by itself, so the results are the same.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_it.core.table import Value

SMALL = 1024  # beyond this, copying a parameter costs more than it saves
FEWEST = 5


def side_by_side(
    update: Callable[..., Any],
    weights: Sequence[Value],
    gradients: Sequence[Value],
    states: Sequence[tuple[Any, ...]],
    lr: float,
) -> tuple[list[Value], list[tuple[Any, ...]]] | None:
    """The new weights and states, or None if the states' numbers, such as step counts, differ."""
    joined: list[Value] = []
    for parts in zip(*states, strict=True):
        if not isinstance(parts[0], float):
            joined.append(np.concatenate(parts, None))
        elif parts.count(parts[0]) == len(parts):
            joined.append(parts[0])
        else:
            return None
    new, state = update(np.concatenate(weights, None), np.concatenate(gradients, None), joined, lr)
    places, end = [], 0
    for w in weights:
        places.append((slice(end, end := end + w.size), w.shape if w.ndim > 1 else None))

    def split(x: Value) -> list[Value]:
        if isinstance(x, float):
            return [x] * len(places)
        return [x[place].reshape(shape) if shape else x[place] for place, shape in places]

    new = new.astype(weights[0].dtype, copy=False)
    return split(new), list(zip(*map(split, state), strict=True))
