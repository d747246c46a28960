"""From Python's operators and NumPy's functions to rows of the table. Nothing is computed here."""

from typing import Any, Self

import numpy as np

from . import rules
from .table import OVERLOADS, StandIn, Value


class Operators(StandIn):
    """Looks like the array `_value`. Every operation on it ends in the subclass's `_apply`."""

    __slots__ = ()
    _value: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    def __add__(self, other: Value) -> Self:
        return self._apply(rules.add, (self, other))

    def __radd__(self, other: Value) -> Self:
        return self._apply(rules.add, (other, self))

    def __sub__(self, other: Value) -> Self:
        return self._apply(rules.subtract, (self, other))

    def __rsub__(self, other: Value) -> Self:
        return self._apply(rules.subtract, (other, self))

    def __mul__(self, other: Value) -> Self:
        return self._apply(rules.multiply, (self, other))

    def __rmul__(self, other: Value) -> Self:
        return self._apply(rules.multiply, (other, self))

    def __truediv__(self, other: Value) -> Self:
        return self._apply(rules.divide, (self, other))

    def __rtruediv__(self, other: Value) -> Self:
        return self._apply(rules.divide, (other, self))

    def __matmul__(self, other: Value) -> Self:
        return self._apply(rules.matmul, (self, other))

    def __rmatmul__(self, other: Value) -> Self:
        return self._apply(rules.matmul, (other, self))

    def __pow__(self, other: Value) -> Self:
        return rules.raised(self, other)

    def __rpow__(self, other: Value) -> Self:
        return rules.raised(other, self)

    def __neg__(self) -> Self:
        return self._apply(rules.negative, (self,))

    def tanh(self) -> Self:
        return self._apply(rules.tanh, (self,))

    def relu(self) -> Self:
        return self._apply(rules.relu, (self,))

    def sigmoid(self) -> Self:
        return self._apply(rules.sigmoid, (self,))

    def exp(self) -> Self:
        return self._apply(rules.exp, (self,))

    def log(self) -> Self:
        return self._apply(rules.log, (self,))

    def sum(self) -> Self:
        return rules.reduce_sum(self, axis=tuple(range(len(self.shape))), keepdims=False)

    def __array_ufunc__(self, function: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """NumPy calls this instead of running `np.sin(t)` or `array * t` itself."""
        if function in OVERLOADS and method == "__call__" and not kwargs:
            return OVERLOADS[function](*args)
        return self._other_ufunc(function, method, args, kwargs)

    def _other_ufunc(self, function: np.ufunc, method: str, args: Any, kwargs: Any) -> Any:
        return NotImplemented
