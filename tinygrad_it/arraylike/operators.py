"""An ndarray's other attributes and operators, indexing, and NumPy's hooks for `np.*` calls.

Nothing is computed here. Everything leads to a primitive, and a subclass says in `_apply` what
that means: a Tensor records it, a symbol spells it, a traced value adds it to a program.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ..core import rules as p
from ..core.operators import Operators
from ..core.table import Value, ufunc
from . import dispatch
from .elements import refuse_trimming
from .indexing import Index, TracedKey, getitem, join_index, split_index

numpy: Any = np  # its type stubs do not know that `np.f(tensor)` is a Tensor

# Comparisons have no rules, and return plain boolean arrays.
less = ufunc(np.less, forward=operator.lt)
less_equal = ufunc(np.less_equal, forward=operator.le)
greater = ufunc(np.greater, forward=operator.gt)
greater_equal = ufunc(np.greater_equal, forward=operator.ge)
equal = ufunc(np.equal, forward=operator.eq)
not_equal = ufunc(np.not_equal, forward=operator.ne)


class Operand(Operators):
    """Behaves like the array `_value`, as far as reading goes."""

    rank = 0  # of several operands, the highest decides what an operation does
    __pandas_priority__ = 5000  # so that `series * tensor` comes to us

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length and cannot be iterated. Use .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __getitem__(self, key: Any) -> Self:
        index, arrays = ((key,), []) if type(key) is int else split_index(key)
        part = self._part(index, arrays)
        if arrays and all(getattr(x, "_is_an_int", False) for x in arrays):
            index = TracedKey(join_index(index, arrays))
        return self.lend(part, index)

    def _part(self, index: Index, arrays: Sequence[Value]) -> Any:
        return self._apply(getitem, (self, *arrays), {"index": index})

    def lend(
        self,
        part: Any,
        index: Index | None = None,
        again: Callable[[Value], Value] | None = None,
        may_copy: bool = False,
    ) -> Any:
        """Note that `part` was taken from this by `index`, or is the view that `again` takes.

        `may_copy`: it is a view only if the memory layout allows, as for a reshape. All this
        matters only to operands that can be written to.
        """
        return part

    # NumPy calls these instead of running a ufunc or a function on one of us.

    _other_ufunc = dispatch.call_ufunc

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call_function(self, function, args, kwargs)

    @classmethod
    def _without_rule(cls, function: Any, args: Any, kwargs: Any, refusal: str | None) -> Any:
        """Run a call that has no derivative. `refusal` is the error if one would be lost."""
        raise TypeError(refusal)

    def _own_copy(self, dtype: Any = None) -> Value:
        """The stand-in for `np.array(self, dtype)`."""
        raise NotImplementedError

    def _gives_numbers(self) -> bool:
        """Whether it can become a plain array, with nothing lost."""
        return False

    def _is_same_as(self, other: Any) -> bool:
        """Whether `other` is known to hold the same numbers."""
        return False

    @classmethod
    def from_array(cls, array: Value) -> Self:
        """A constant of this class, as `np.zeros_like` returns."""
        raise NotImplementedError

    def __mod__(self, other: Any) -> Self:
        return numpy.remainder(self, other)

    def __rmod__(self, other: Any) -> Self:
        return numpy.remainder(other, self)

    def __floordiv__(self, other: Any) -> Self:
        return numpy.floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return numpy.floor_divide(other, self)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __lt__(self, other: Any) -> Any:
        return self._apply(less, (self, other))

    def __le__(self, other: Any) -> Any:
        return self._apply(less_equal, (self, other))

    def __gt__(self, other: Any) -> Any:
        return self._apply(greater, (self, other))

    def __ge__(self, other: Any) -> Any:
        return self._apply(greater_equal, (self, other))

    def __and__(self, other: Any) -> Any:
        return numpy.bitwise_and(self, other)

    def __or__(self, other: Any) -> Any:
        return numpy.bitwise_or(self, other)

    def __xor__(self, other: Any) -> Any:
        return numpy.bitwise_xor(self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __pos__(self) -> Self:
        return self._apply(p.identity, (self,))

    def __abs__(self) -> Self:
        return self._apply(p.absolute, (self,))

    def __invert__(self) -> Any:
        return numpy.invert(self)

    def __eq__(self, other: object) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        refuse_trimming(self, other)
        return self._apply(equal, (self, other))

    def __ne__(self, other: object) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        refuse_trimming(self, other)
        return self._apply(not_equal, (self, other))

    __hash__ = object.__hash__
