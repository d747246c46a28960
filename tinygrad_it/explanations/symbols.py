"""Stand-ins that spell out what is done with them."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NoReturn, Self

import numpy as np

from ..arraylike.in_place import InPlace
from ..core.table import NO_SETTINGS, TABLE, Primitive, Settings, Value
from .names import printable
from .terms import Term, constant, make


class Symbol(InPlace):
    """Stands in for an array, and spells out what is done with it."""

    def __init__(self, term: Term) -> None:
        self.term = term
        self._value = np.asarray(term.value)

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], settings: Settings = NO_SETTINGS
    ) -> Any:
        args = tuple(map(term_of, operands))
        if primitive.traceable and isinstance(primitive.notation, FunctionType) and not settings:
            return primitive.notation(*map(type(self), args))
        row = primitive.notation if isinstance(primitive.notation, Primitive) else primitive
        return type(self)(self._formula(row, args, settings))

    def _formula(self, row: Primitive, args: tuple[Term, ...], settings: Settings) -> Term:
        if TABLE.get(row.name) is row:
            return make(row.name, *args, **settings)
        value = row.forward(*[arg.value for arg in args], **settings)
        return Term("call", args, value, text=printable(row.name))

    def _own_copy(self, dtype: Any = None) -> Value:
        return Symbol(self.term)

    __copy__ = _own_copy

    def _become(self, result: Any) -> None:
        self.term, self._value = result.term, result._value

    def _is_immutable_scalar(self) -> bool:
        return True

    @classmethod
    def from_array(cls, array: Value) -> Self:
        return cls(constant(array))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a symbol has no value to give.")

    __bool__ = __array__


class Verbatim(Symbol):
    """A symbol whose formula is left exactly as it is written."""

    def _formula(self, row: Primitive, args: tuple[Term, ...], settings: Settings) -> Term:
        return Term(row.name, args, row(*[arg.value for arg in args], **settings), settings)


def term_of(operand: Value) -> Term:
    return operand.term if isinstance(operand, Symbol) else constant(operand)
