"""NumPy's functions that call one of the user's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import UnsupportedError, overloads
from ..core import rules as p
from ..core.table import Evaluated, Family, Primitive, Value
from ..modes import Observer, Switch
from .operands import cast, is_traced, leave_to_numpy_unless_tensor, picked, reshaped


@overloads(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Value, *args: Any, **kwargs: Any
) -> Value:
    leave_to_numpy_unless_tensor(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    if 0 in (others := lines.shape[:-1]):
        raise ValueError(f"np.apply_along_axis finds no line along axis {axis} of {arr.shape}.")
    results = [as_array(func1d(lines[place], *args, **kwargs)) for place in np.ndindex(others)]
    first = results[0]
    if first.dtype.kind != "f" and any(getattr(x, "requires_grad", False) for x in results):
        raise UnsupportedError(f"a first result of {first.dtype}, which would round the others")
    stacked = reshaped(cast(np.stack(results), first.dtype), (*others, *first.shape))
    return np.moveaxis(stacked, range(-first.ndim, 0), range(axis, axis + first.ndim)).copy()


class _EachByItself(Observer):
    """Refuses whatever would mix the elements of an array of this shape."""

    def __init__(self, shape: p.Axes) -> None:
        super().__init__()
        self.shape = shape

    def evaluate(self, primitive: Primitive, inputs: Sequence[Value], settings: Any) -> Evaluated:
        if primitive.family is not Family.ELEMENTWISE and self.shape in map(np.shape, inputs):
            raise TypeError(
                f"{primitive.name} in a piece of np.piecewise needs that piece's own elements, "
                "which a trace cannot pick out. Compute it outside the piece."
            )
        return super().evaluate(primitive, inputs, settings)


@overloads(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Value:
    leave_to_numpy_unless_tensor(x)
    masks = cast(as_array(condlist), bool)
    masks = reshaped(masks, (len(masks) if masks.ndim > x.ndim else 1, x.size))
    if len(funclist) == len(masks) + 1:
        masks = np.concatenate([masks, ~np.any(masks, 0, keepdims=True)])
    if len(funclist) != len(masks):
        raise ValueError(
            f"np.piecewise needs a function for each of its {len(masks)} conditions, and at most "
            f"one more, not {len(funclist)}."
        )
    flat = reshaped(x, [x.size])
    result = np.zeros_like(flat)
    for mask, piece in zip(masks, funclist, strict=True):
        if is_traced(mask):  # the piece's elements cannot be picked out, so it gets them all
            with Switch(observer=_EachByItself(flat.shape)):
                piece = piece(flat.copy(), *args, **kw) if callable(piece) else piece
            result = p.where(mask, cast(as_array(piece), x.dtype), result)
        elif np.any(mask):
            result[mask] = piece(picked(flat, mask), *args, **kw) if callable(piece) else piece
    return reshaped(result, x.shape)
