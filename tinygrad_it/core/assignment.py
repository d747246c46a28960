"""`t[i] = v` and `t += v`. Arrays in a graph are never written, so the handle gets a new one."""

from typing import Any, Self

import numpy as np

from . import primitives as p
from .arrays import as_array
from .indexing import ARRAY, setitem, split_index
from .methods import Methods
from .operand import numpy
from .table import StandIn, Value


class Assignable(Methods):
    """An operand that can be written to."""

    def _become(self, result: Any) -> None:
        """Take on the value and history of `result`."""
        raise NotImplementedError

    def _is_immutable_scalar(self) -> bool:
        """Whether `+=` should only rebind the name, as it does for a NumPy scalar."""
        raise NotImplementedError

    def __setitem__(self, key: Any, new: Any) -> None:
        self._refuse_if_taken()
        index, arrays = split_index(key)
        if type(new) not in (int, float):
            new = as_array(new)
            while new.ndim and new.shape[0] == 1:  # NumPy ignores leading axes of length 1
                new = new.reshape(new.shape[1:])
            if self.dtype.kind != "f" and getattr(new, "requires_grad", False):
                raise TypeError(
                    f"writing into a tensor of {self.dtype} would round the value and lose its "
                    "gradient. Create that tensor with dtype=float."
                )
        if index == (ARRAY,) and arrays[0].dtype == bool and np.ndim(new) == 0:
            self._become(self._filled_where(arrays[0], new))
        else:
            self._become(setitem(self, new, *arrays, index=index))

    def _filled_where(self, mask: Value, new: Value) -> Value:
        # As a `where`, no shape depends on the mask's values, so it can be compiled.
        if mask.shape != self.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit shape {self.shape}.")
        if mask.ndim < self.ndim:
            mask = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
        return p.where(mask, _cast(new, self.dtype), self)

    def _refuse_if_taken(self) -> None:
        if self._taken_from and self._taken_from[0]() is not None:
            raise TypeError(
                "this writes into a slice or view of another tensor, which would not change. "
                "Write A[i, j] = v instead of A[i][j] = v, or take a .copy() first."
            )

    def _update(self, result: Any) -> Self:
        if self._is_immutable_scalar():
            return result
        if result.shape != self.shape:
            raise ValueError(
                f"an in-place operation cannot turn shape {self.shape} into {result.shape}. "
                "Write `t = t + other`."
            )
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(
                f"an in-place operation cannot store {result.dtype} in a tensor of {self.dtype}. "
                "Write `t = t + other`, or create it with dtype=float."
            )
        result = _cast(result, self.dtype)
        if self._taken_from and (whole := self._taken_from[0]()) is not None:
            index = self._taken_from[1]
            if index is None:
                self._refuse_if_taken()
            elif ARRAY not in index:  # in NumPy this is a view, so the write reaches the whole
                whole[index] = result
        self._become(result)
        return self

    def __iadd__(self, other: Any) -> Self:
        return self._update(self + other)

    def __isub__(self, other: Any) -> Self:
        return self._update(self - other)

    def __imul__(self, other: Any) -> Self:
        return self._update(self * other)

    def __itruediv__(self, other: Any) -> Self:
        return self._update(self / other)

    def __ipow__(self, other: Any) -> Self:
        return self._update(self**other)

    def __imod__(self, other: Any) -> Self:
        return self._update(self % other)

    def __ifloordiv__(self, other: Any) -> Self:
        return self._update(self // other)

    def __imatmul__(self, other: Any) -> Self:
        return self._update(self @ other)


def _cast(value: Value, dtype: np.dtype[Any]) -> Value:
    if not isinstance(value, StandIn):
        return np.asarray(value, dtype)[()]
    return value if numpy.result_type(value) == dtype else numpy.astype(value, dtype)
