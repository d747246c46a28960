"""Taking in the user's data: checking it, and copying it so that no edit reaches a graph."""

import numbers
import reprlib
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ..core.table import StandIn, Value
from ..modes import is_recording
from .elements import gathered

_USUAL = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, bool)))
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_PLAIN = frozenset({np.ndarray, list, tuple, float, int, bool})
_MEANING = (  # what a subclass of ndarray may not override: its methods and its operators
    {name for name in vars(np.ndarray) if name[0] != "_"}
    | {name for name, x in vars(NDArrayOperatorsMixin).items() if callable(x)}
    | {"__array_ufunc__", "__array_function__", "__getitem__"}
)
_SHARE_COPIES_FROM_BYTES = 32_768
# Entries are checked against the array's contents before use, so sharing them is safe.
_copies: dict[int, ref[Value]] = {}

# glibc gives freed memory back to the system once it exceeds twice the largest block freed so far,
# and a training step then spends a quarter of its time faulting the same pages in again. Freeing
# one large, untouched block raises that limit.
np.empty(30_000_000, np.uint8)


def as_array(data: Any) -> Value:
    """An argument of one of NumPy's functions, which would take a table for its numbers too."""
    if type(data) is np.ndarray:
        if data.dtype in _USUAL:
            return data
    elif isinstance(data, StandIn):
        return data
    elif hasattr(data, "__array_function__"):
        refuse_foreign(data)
    return as_data(gathered(data))


def refuse_foreign(x: Any) -> None:
    """Raise if `x` has arithmetic of its own, whose meaning would be lost in a plain array."""
    kind = type(x)
    if (
        kind in _PLAIN
        or hasattr(kind, "_computes_as_numpy_does")
        or isinstance(x, StandIn | numbers.Number | np.generic | np.memmap)
    ):
        return
    if isinstance(x, np.ndarray):
        own = kind.__mro__[: kind.__mro__.index(np.ndarray)]
        is_foreign = any(not _MEANING.isdisjoint(vars(base)) for base in own)
    else:
        is_foreign = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__rtruediv__")
    if is_foreign and not hasattr(x, "filled"):  # a masked array has a message of its own
        ways = [f"x.{name}()" for name in ("to_numpy", "toarray", "numpy") if hasattr(kind, name)]
        raise TypeError(
            f"a {kind.__name__} has arithmetic of its own, such as aligning labels, carrying units "
            "or * as a matrix product, which a Tensor would not follow. For NumPy's meaning, pass "
            f"{[*ways, 'np.asarray(x)'][0]}."
        )


def as_data(data: Any) -> Value:
    """The numbers in `data`, as a real array. It is not copied if it already is one."""
    if type(data) is np.ndarray:
        if data.dtype in _USUAL:
            return data
    else:
        if isinstance(data, StandIn):
            return data
        if isinstance(data, Mapping):  # NumPy would take its keys
            raise TypeError(f"expected numbers, but got {type(data).__name__}. Pass its values.")
        try:
            given, data = data, np.asarray(data)
        except ValueError as error:
            if isinstance(error.__cause__, TypeError):  # a recording Tensor inside a list
                raise error.__cause__ from None
            raise ValueError(
                f"the data is ragged: the rows of {reprlib.repr(data)} differ in length. "
                "Pad them to one length."
            ) from error
        if _is_masked(given, data.ndim):
            raise TypeError("a masked array would lose its mask. Use .filled(value) and np.where.")
    if data.dtype.kind in "fiub":
        return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())
    if data.dtype.kind == "c":
        raise TypeError("complex numbers are not supported. Pass the real and imaginary parts.")
    for item in data.flat:
        if isinstance(item, StandIn):
            np.asarray(item)  # it raises, unless it may become a number
        elif data.dtype.kind != "O" or not isinstance(item, numbers.Real | np.bool_):
            kind = "text" if isinstance(item, str | bytes) else type(item).__name__
            shown = reprlib.repr(item.item() if isinstance(item, np.generic) else item)
            raise TypeError(
                f"expected numbers, but got {kind}: {shown}. Convert it to float first."
            )
    return data.astype(float)


def _is_masked(data: Any, ndim: int) -> bool:
    """Whether it is a masked array, or has one among its lists, of `ndim` axes in all."""
    if not isinstance(data, list | tuple):
        return isinstance(data, np.ndarray) and hasattr(data, "mask")
    if ndim < 2 or (ndim == 2 and _PLAIN.issuperset(map(type, data))):
        return False
    return any(_is_masked(row, ndim - 1) for row in data)


def own_copy(value: Value, dtype: DTypeLike | None = None) -> Value:
    """A writable array that shares memory with nothing."""
    if isinstance(value, StandIn):
        return value._own_copy(dtype)  # type: ignore[attr-defined]
    return np.array(value, dtype, order="C")


def is_unshared(holder: object, name: str) -> bool:
    """Whether an attribute is a plain array whose memory nothing else can see."""
    array = getattr(holder, name)
    if type(array) is not np.ndarray or not array.flags.writeable:
        return False
    if not array.flags.owndata:  # a reshaped array, say, that is all there is of its base
        if type(array.base) is not np.ndarray or not array.base.flags.owndata:
            return False
        if array.base.nbytes > array.nbytes or sys.getrefcount(array.base) > 2:
            return False
    del array  # Python's versions count a local variable differently
    return sys.getrefcount(getattr(holder, name)) <= 2  # the holder's, and this call's


def read_only(value: Value) -> Value:
    """`value`, safe to hand to code that might write to it."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    elif hasattr(type(value), "_is_read_only") and value.shape:  # an array under a trace
        value = value.__copy__()
        value._is_read_only = True
    return value


def frozen(array: Value, dtype: DTypeLike | None = None) -> Value:
    """A copy for the graph's use. A 0-d array becomes a scalar, which computes faster."""
    if isinstance(array, StandIn):
        return own_copy(array, dtype)
    copy = np.array(array, dtype)
    return copy if copy.ndim else copy[()]


def constant(data: Any) -> Value:
    """A plain operand, copied in case the caller changes it before the backward pass reads it.

    A list or an object array may turn out to hold Tensors, and is then one Tensor.
    """
    if type(data) in _NUMBERS:
        return data
    array = data
    if type(data) is not np.ndarray or data.dtype not in _USUAL:
        refuse_foreign(data)
        if (stacked := gathered(data)) is not data:
            return stacked
        if type(array := as_data(data)) is not np.ndarray:
            return array.__copy__()
    if not array.ndim:
        return array[()]
    if array.nbytes < _SHARE_COPIES_FROM_BYTES:
        return array.copy()
    if not is_recording():
        return array
    # A loop that uses one large array should not keep a copy of it for each turn.
    known = _copies.get(id(array))
    copy = known and known()
    if copy is None or not same_contents(copy, array):
        # Times one, because memcpy is ten times slower at some addresses on AMD processors.
        copy = array * True if array.dtype != bool else np.array(array)
        # The callback runs no Python code, in which a Ctrl-C would be swallowed.
        _copies[id(array)] = ref(copy, partial(_copies.pop, id(array)))
        copy.flags.writeable = False  # or NumPy takes it for a temporary, and computes in place
    return copy


def same_contents(a: Value, b: Value) -> bool:
    """Whether two arrays are equal bit for bit."""
    if isinstance(a, StandIn) or isinstance(b, StandIn):
        return isinstance(a, StandIn) and a._is_same_as(b)  # type: ignore[attr-defined]
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.nbytes < _SHARE_COPIES_FROM_BYTES or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")
    middle = len(a) // 2  # arrays that differ usually do so everywhere: look at one row first
    return bool((a[middle] == b[middle]).all() and (a == b).all())
