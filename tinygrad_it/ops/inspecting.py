"""Functions that carry no gradient: tests, positions, shapes, and arrays like a given one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import INSPECTING, overloads
from ..arraylike.in_place import example_of
from ..arraylike.methods import Axis
from ..arraylike.operators import Operand
from ..core import rules as p
from ..core.table import OVERLOADS, Family, StandIn, Value, row, ufunc
from .operands import as_shape, axes_of, cast, kept_shape, merged_last, one_axis
from .reductions import read_where

# Rows without rules. They return plain arrays, and can be traced.

for _function in (
    *(np.isfinite, np.isinf, np.isnan, np.signbit),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    *(np.left_shift, np.right_shift, np.gcd, np.lcm, np.bitwise_count),
):
    ufunc(_function)
OVERLOADS[np.isposinf] = lambda x: x == np.inf
OVERLOADS[np.isneginf] = lambda x: x == -np.inf


def _position_of(find: Callable[..., Value]) -> Callable[..., Value]:
    def forward(x: Value, axis: p.Axes, keepdims: bool) -> Value:
        found = find(x, axis[0]) if len(axis) == 1 else find(merged_last(x, axis), -1)
        return found.reshape(kept_shape(x, axis)) if keepdims else found

    return forward


def _add_reduction(function: Any, forward: Callable[..., Value]) -> None:
    primitive = row(function.__name__, forward, family=Family.REDUCTION)

    @overloads(function)
    def reduce(a: Value, axis: Axis = None, *, keepdims: bool = False, where: Any = True) -> Value:
        if where is not True:  # which only `any` and `all` take
            a = p.where(read_where(a, where), a != 0, function is np.all)
        return primitive(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


_add_reduction(np.argmax, _position_of(np.argmax))
_add_reduction(np.argmin, _position_of(np.argmin))
_add_reduction(np.any, np.logical_or.reduce)
_add_reduction(np.all, np.logical_and.reduce)
stable_order = row(
    "argsort", lambda x, axis: np.argsort(x, axis, "stable"), family=Family.ALONG_AXIS
)
_searchsorted = row("searchsorted", np.searchsorted)


@overloads(np.argsort)
def argsort(
    a: Value, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Value:
    """Always stable, which satisfies every `kind`."""
    if not isinstance(kind, str | None):
        raise TypeError("a sort's kind is text. For the largest first, write np.argsort(-t, axis).")
    a, axis = one_axis(a, axis)
    if descending:  # NaNs still come last
        a = -a if a.dtype.kind == "f" else ~a
    return stable_order(a, axis=axis)


@overloads(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Value:
    a = a if sorter is None else np.take(a, sorter)
    return _searchsorted(as_array(a), as_array(v), side=side)


@overloads(np.count_nonzero)
def count_nonzero(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return np.sum(a != 0, axis, keepdims=keepdims)


# These need the values themselves.

INSPECTING.update(
    (np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin, np.isreal, np.iscomplex),
    (np.nonzero, np.flatnonzero, np.argwhere, np.argpartition, np.lexsort, np.digitize),
    (np.nanargmax, np.nanargmin, np.linalg.matrix_rank),
    (np.array2string, np.array_str),
)

# These need only the shape and the dtype.


def _of_layout(function: Callable[..., Any]) -> Callable[..., Any]:
    def query(*args: Any, **options: Any) -> Any:
        n = len(args) if function is np.result_type else 1  # the value of a `k` or an axis counts
        arrays = {name: blank(x) for name, x in options.items() if name not in ("k", "axis")}
        return function(*map(blank, args[:n]), *args[n:], **options | arrays)

    return query


def blank(x: Any) -> Any:
    if not isinstance(x, Operand):
        return x
    if type(number := example_of(x)) in (bool, int, float):  # which promotes no array
        return type(number)()
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


OVERLOADS[np.shape] = lambda a: a.shape
OVERLOADS[np.ndim] = lambda a: a.ndim
for _query in (
    *(np.size, np.result_type, np.isrealobj, np.iscomplexobj),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    OVERLOADS[_query] = _of_layout(_query)


@overloads(np.full_like)
def full_like(
    a: Value, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Value:
    shape = a.shape if shape is None else as_shape(shape)
    dtype = a.dtype if dtype is None else dtype
    if isinstance(fill_value, StandIn):
        is_lesser = getattr(fill_value, "rank", 0) < getattr(
            a, "rank", 0
        )  # a Tensor gives a Tensor
        fill_value = a.from_array(fill_value) if is_lesser else fill_value
        return p.broadcast_to(cast(fill_value, dtype), shape=shape)
    # The layout decides whether a reshape of it is a view.
    return a.from_array(np.full_like(example_of(a), fill_value, dtype, order, False, shape))


@overloads(np.zeros_like, np.empty_like)
def zeros_like(a: Value, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return full_like(a, 0, dtype, order, shape=shape)


@overloads(np.ones_like)
def ones_like(a: Value, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return full_like(a, 1, dtype, order, shape=shape)
