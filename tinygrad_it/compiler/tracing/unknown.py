"""A value that has a shape and a dtype but no numbers, and what therefore cannot be asked of it."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn, Protocol, Self

import numpy as np

from ...arraylike.arrays import read_only
from ...arraylike.elements import (
    MEANS,
    dtype_for_means,
    elements_of,
    refuse_odd_neighbours,
    takes_elements,
)
from ...arraylike.in_place import InPlace
from ...core.table import Primitive, Settings, Value
from .errors import EagerOnly, TracingError, is_users, refusal
from .lines import is_printing
from .program import Op, Var
from .stepping import is_followed

_MOST_ELEMENTS = 100  # of np.asarray(x). A program of single numbers is slow to compile
AS_TEXT = "<traced "
_AS_TEXT = ("__repr__", "__str__", "__format__")


def asks_for_user(frame: FrameType) -> bool:
    return is_users(frame) or is_followed(frame)


class Writer(Protocol):
    """What a traced value needs of the tape that it is on."""

    order: int
    is_open: bool
    ops: list[Op]
    refusals: list[TracingError]
    taken_apart: list[tuple[Any, Var]]

    def check_open(self) -> None: ...
    def var_of(self, value: Value) -> Var: ...
    def apply(self, primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Any: ...


class Unknown(InPlace):
    """The side of `Traced` that refuses."""

    tape: Writer
    variable: Var

    @property
    def example(self) -> Value:
        return self._value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self.variable.dtype
        return dtype_for_means(dtype) if sys._getframe(1).f_globals is MEANS else dtype

    def current(self) -> Self:
        """Itself, after catching up with any write to what it is a view of."""
        return self._pending.catch_up(self) if self._pending else self

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(self._value, name) and asks_for_user(sys._getframe(1)):
            self._unknown(f".{name}", "Use one of NumPy's functions, or do it outside", EagerOnly)
        raise AttributeError(f"{type(self._value).__name__!r} object has no attribute {name!r}")

    # The ways out, none of which a program can take

    def _unknown(self, use: str, fix: str, kind: type[TracingError] = TracingError) -> NoReturn:
        self.tape.check_open()
        error = refusal(f"{use} needs a value that is not known while tracing. {fix}.", kind)
        self.tape.refusals.append(error)
        raise error

    def __bool__(self) -> bool:
        self._unknown("a branch", "Choose with np.where(condition, a, b), or branch outside")

    def item(self) -> NoReturn:
        self._unknown(
            ".item(), float() or a math function",
            "Use NumPy's functions, or return the value and convert it outside",
        )

    tolist = __float__ = __int__ = item

    def __index__(self) -> int:
        self._unknown(
            "a size, a slice or a list index",
            "Pass it as a Python int, or index a traced array or a Tensor: x[i + np.arange(n)]",
        )

    def __round__(self, ndigits: int | None = None) -> NoReturn:
        self._unknown("round()", "Use np.round")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        # Only among float64s does it make no difference that the elements keep their own types.
        is_plain = self.dtype == np.float64 and not self.variable.weak
        is_small = self.size <= _MOST_ELEMENTS and copy is not False
        if is_plain and is_small and takes_elements(asker := sys._getframe(1), dtype):
            refuse_odd_neighbours(self, asker)  # `trace` takes the error as a reason to decline
            self.tape.check_open()
            self.tape.taken_apart.append((self, self.current().variable))
            # np.asarray(x) would be x itself, but a write to the elements cannot reach it.
            return elements_of(self) if copy else read_only(elements_of(self))
        self._unknown(
            "converting to a plain array, or indexing one,",
            "Use np.stack([a, b]) instead of np.array([a, b]), and Tensor(array)[i] instead of "
            "array[i]",
            EagerOnly,
        )

    __hash__: Any = None

    def __repr__(self) -> str:
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name in _AS_TEXT and not is_followed(frame):
            frame = frame.f_back
        if self.tape.is_open and is_followed(frame) and not is_printing(frame):
            self._unknown("text", "Format the value outside", EagerOnly)
        return f"{AS_TEXT}{self.variable}>"

    def __format__(self, spec: str) -> str:
        return repr(self)
