"""The operators in which a Python number differs from one of NumPy's."""

from typing import Any

import numpy as np

from ...core import rules as p
from ...core.table import StandIn, Value, elementwise
from .errors import EagerOnly
from .numpy_calls import ARRAYS
from .program import PYTHON_NUMBERS
from .unknown import Unknown

# A Python number again, for one that has been through NumPy.
weaken = elementwise("weaken", lambda x: x.item())


def _nonzero(x: Value) -> Value:
    if not x:
        raise ZeroDivisionError("division by zero")
    return x


# Where NumPy's // and % give 0 or NaN, Python's raise an error.
_divisor = elementwise("divisor", _nonzero)


def _as_python_does(function: Any, reflected: bool = False) -> Any:
    """An operator that goes through NumPy, but turns Python numbers into a Python number."""

    def operator(*operands: Value) -> Value:
        operands = operands[:: -1 if reflected else 1]
        if not all(map(is_python_number, operands)):
            return function(*operands)
        if function is np.absolute and operands[0].dtype == bool:
            return +operands[0]
        if function in (np.remainder, np.floor_divide):
            operands = operands[0], _divisor(operands[1])
        return weaken(function(*operands))

    return operator


def _is_no_number(x: Any) -> bool:
    """Whether comparing with it gives the same for any values."""
    return x is None or isinstance(x, str)


def is_python_number(x: Value) -> bool:
    return x.variable.weak if isinstance(x, Unknown) else type(x) in PYTHON_NUMBERS


class PythonOperators(Unknown):
    """The side of `Traced` that may stand for a Python number."""

    def __eq__(self, other: object) -> Any:
        return self._value == other if _is_no_number(other) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self._value != other if _is_no_number(other) else super().__ne__(other)

    __abs__ = _as_python_does(np.absolute)
    __mod__, __rmod__ = _as_python_does(np.remainder), _as_python_does(np.remainder, True)
    __floordiv__ = _as_python_does(np.floor_divide)
    __rfloordiv__ = _as_python_does(np.floor_divide, True)
    __and__ = __rand__ = _as_python_does(np.bitwise_and)
    __or__ = __ror__ = _as_python_does(np.bitwise_or)
    __xor__ = __rxor__ = _as_python_does(np.bitwise_xor)

    def __pos__(self) -> Any:
        return self * 1 if self.variable.weak else np.positive(self)

    def __invert__(self) -> Any:
        return -1 - self if self.variable.weak else super().__invert__()

    def as_float(self) -> Any:
        """What `float(x)` would give: a number that leaves a float32 array float32."""
        return weaken(p.astype(self, dtype=np.dtype(float)))

    def as_int(self) -> Any:
        """What `int(x)` would give, for a count."""
        return weaken(p.astype(self, dtype=np.dtype(int)))


def unless_a_sequence(kind: type, name: str) -> Any:
    """`[0.1] * n` repeats a list, where an array would multiply it."""
    inherited = getattr(kind, name)

    def operator(self: Unknown, other: Any) -> Any:
        is_special = self.variable.weak or ("mul" in name and self.dtype.kind in "iu")
        if is_special and not isinstance(other, (*ARRAYS, StandIn)) and other is not None:
            self._unknown(f"an operator on a {type(other).__name__}", "Make it an array", EagerOnly)
        return inherited(self, other)

    return operator
