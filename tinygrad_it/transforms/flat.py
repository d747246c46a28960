"""Nested parameters as one vector, which is what SciPy's optimizers and samplers take."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import trees
from ..arraylike.arrays import as_array
from ..core.table import Value


def flatten(tree: Any) -> tuple[Value, Callable[[Any], Any]]:
    """All the numbers in nested lists, tuples and dicts, and a function that puts such back.

    A dict's items go in the order of their keys, so that equal dicts give equal vectors.

    >>> vector, unflatten = flatten({"w": np.ones(2), "b": 3.0})
    >>> vector
    array([3., 1., 1.])
    >>> unflatten(2 * vector)
    {'w': array([2., 2.]), 'b': np.float64(6.0)}
    """
    leaves, structure = trees.flatten(tree)
    leaves = list(map(as_array, leaves))
    order = list(_by_key(trees.unflatten(structure, range(len(leaves)))))
    edges = [0, *itertools.accumulate(leaves[i].size for i in order)]
    spans = dict(zip(order, itertools.pairwise(edges), strict=True))
    places = [(slice(*spans[i]), x.shape) for i, x in enumerate(leaves)]

    def unflatten(vector: Any) -> Any:
        if (vector := as_array(vector)).shape != (edges[-1],):
            raise ValueError(f"unflatten needs a vector of {edges[-1]}, not shape {vector.shape}.")
        parts = [
            vector[at].reshape(shape).copy() if shape else vector[at.start] for at, shape in places
        ]
        return trees.unflatten(structure, parts)

    return np.concatenate([np.ravel(leaves[i]) for i in order] or [np.empty(0)]), unflatten


def _by_key(tree: Any) -> Iterator[int]:
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=lambda key: (isinstance(key, str), key))]
    if isinstance(tree, list | tuple):
        for item in tree:
            yield from _by_key(item)
    elif tree is not None:
        yield tree
