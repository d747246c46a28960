"""Taking in the user's data: checking it, and copying it so that no edit reaches a graph."""

import numbers
import reprlib
import sys
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike

from ..core.table import StandIn, Value
from ..modes import is_recording

_USUAL = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, bool)))
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_SHARE_COPIES_FROM_BYTES = 32_768
# Entries are checked against the array's contents before use, so sharing them is safe.
_copies: dict[int, ref[Value]] = {}

# glibc gives freed memory back to the system once it exceeds twice the largest block freed so far,
# and a training step then spends a quarter of its time faulting the same pages in again. Freeing
# one large, untouched block raises that limit.
np.empty(30_000_000, np.uint8)


def as_array(data: Any) -> Value:
    """`data` as an array of real numbers, not copied if it already is one."""
    if type(data) is np.ndarray:
        if data.dtype in _USUAL:
            return data
    else:
        if isinstance(data, StandIn):
            return data
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            raise TypeError("a masked array would lose its mask. Use .filled(value) and np.where.")
        try:
            data = np.asarray(data)
        except ValueError as error:
            if isinstance(error.__cause__, TypeError):  # a recording Tensor inside a list
                raise error.__cause__ from None
            raise ValueError(
                f"the data is ragged: the rows of {reprlib.repr(data)} differ in length. "
                "Pad them to one length."
            ) from error
    if data.dtype.kind in "fiub":
        return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())
    if data.dtype.kind == "c":
        raise TypeError("complex numbers are not supported. Pass the real and imaginary parts.")
    for item in data.flat:
        if data.dtype.kind != "O" or not isinstance(item, numbers.Real | np.bool_):
            kind = "text" if isinstance(item, str | bytes) else type(item).__name__
            shown = reprlib.repr(item.item() if isinstance(item, np.generic) else item)
            raise TypeError(
                f"expected numbers, but got {kind}: {shown}. Convert it to float first."
            )
    return data.astype(float)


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
    return value


def frozen(array: Value, dtype: DTypeLike | None = None) -> Value:
    """A copy for the graph's use. A 0-d array becomes a scalar, which computes faster."""
    if isinstance(array, StandIn):
        return own_copy(array, dtype)
    copy = np.array(array, dtype)
    return copy if copy.ndim else copy[()]


def constant(data: Any) -> Value:
    """A plain operand, copied in case the caller changes it before the backward pass reads it."""
    if type(data) in _NUMBERS:
        return data
    array = as_array(data)
    if type(array) is not np.ndarray:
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
        copy = array * True
        # The callback runs no Python code, in which a Ctrl-C would be swallowed.
        _copies[id(array)] = ref(copy, partial(_copies.pop, id(array)))
        copy.flags.writeable = False  # or NumPy takes it for a temporary, and computes in place
    return copy


def same_contents(a: Value, b: Value) -> bool:
    """Whether two arrays are equal bit for bit."""
    if isinstance(a, StandIn) or isinstance(b, StandIn) or (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.nbytes < _SHARE_COPIES_FROM_BYTES or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")
    middle = len(a) // 2  # arrays that differ usually do so everywhere: look at one row first
    return bool((a[middle] == b[middle]).all() and (a == b).all())
