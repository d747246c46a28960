"""The plain numbers that share a list with a Tensor, when NumPy makes an object array of it.

Among floats they would be converted. Among objects they keep their own arithmetic, and never meet
the engine: two booleans add up to True, and a NaN loses every comparison.
"""

import gc
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from ..callers import Place, named_in_call

_ODD = (np.bool_, np.int8, np.int16, np.unsignedinteger)  # they add as `or`, or wrap around
_CLEARED: set[Place] = set()


def odd_neighbour(x: Any, asker: FrameType, is_numpy: bool) -> Any:
    """One that would go wrong, or None. NumPy does not say which list it is converting."""
    place = asker.f_code, asker.f_lasti
    if is_numpy:  # its own comparisons are watched for NaNs
        found = _beside(x, asker.f_locals.values(), is_joined=True)
        return next((y for y in found if isinstance(y, _ODD)), None)
    newest = gc.get_objects(0)[:-32:-1] if gc.get_count()[0] < 10_000 else []
    found = _beside(x, newest) or _beside(x, named_in_call(asker))
    if is_slow := not found and place not in _CLEARED:
        inner = gc.get_referrers(x)
        found = _beside(x, [n for n in gc.get_referrers(*inner) if n is not inner] + inner)
    for y in found:
        if isinstance(y, _ODD) or (isinstance(y, float | np.floating) and y != y):
            return y
    if is_slow:  # one call gets lists of one kind
        _CLEARED.add(place)
    return None


def _beside(x: Any, candidates: Iterable[Any], is_joined: bool = False) -> list[Any]:
    """In the first list that holds `x`, all that would be an element of the same array."""
    for nest in candidates:
        if type(nest) in (list, tuple):
            items = list(_items(nest))
            for depth in (depth for depth, y in items if y is x):
                return [x] + [y for at, y in items if is_joined or at == depth + x.ndim]
    return []


def _items(nest: Any, depth: int = 0) -> Iterator[tuple[int, Any]]:
    for item in gc.get_referents(nest):  # safe even on a tuple that is still being filled
        if depth < 3 and type(item) in (list, tuple):
            yield from _items(item, depth + 1)
        else:
            yield depth, item
