"""`Traced`: takes an array's place while a function is traced, and writes down what it meets."""

import inspect
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...arraylike import methods
from ...arraylike.elements import gathered
from ...core import rules as p
from ...core.table import (
    NO_SETTINGS,
    OVERLOADS,
    Primitive,
    Settings,
    Value,
)
from ...modes import current_tracer
from ...tensors import Tensor, leave_graph
from ...trees import flatten, unflatten
from .errors import EagerOnly, Origin, origin_of_code, origin_of_file, refusal
from .formulas import check_result, formula_holds, give_up_where
from .indices import as_index, refuse_crossing
from .layouts import laid_out_as
from .numpy_calls import (
    ARRAYS,
    argsort,
    as_constant,
    as_one_operation,
    as_option,
    numpys_own,
    without_rule,
)
from .program import PYTHON_NUMBERS, Var
from .python_numbers import PythonOperators, is_python_number, unless_a_sequence, weaken
from .stepping import unwatched
from .unknown import Writer, asks_for_user

_OURS = Origin.ENGINE
_ASKING_FOR_THE_USER = ("__instancecheck__", "isscalar")
_READ_ONLY = {np.broadcast_to, np.diag, np.diagonal, np.linalg.diagonal, sliding_window_view}


class Traced(PythonOperators):
    """A variable of the program being written.

    It carries an example of its value, so NumPy itself works out every shape and dtype.
    """

    rank = 10  # below Tensors, which hold traced values as they would arrays
    _filled_from: Any = None  # the `y` of the last `x[...] = y`, and the variable that it left
    _is_read_only = False  # as some views are, and a Tensor's `.data` once it has been replaced
    flat = imag = strides = property()  # or `x.flat = 0` would only make an attribute

    def __new__(cls, tape: Writer, var: Var, example: Value) -> "Traced":
        is_array = isinstance(example, np.ndarray)
        return object.__new__(Traced if is_array else _Number if var.weak else _Scalar)

    def __init__(self, tape: Writer, var: Var, example: Value) -> None:
        if var.dtype.kind not in "fiub":  # the engine's functions take real numbers for granted
            raise refusal(f"a program holds only real numbers, not {var.dtype}.", EagerOnly)
        self.tape, self.variable, self._value = tape, var, example
        self.made_under = current_tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To the user's `isinstance` it is what it stands for, or a branch would go astray."""
        frame: Any = sys._getframe(1)
        if origin_of_file(frame.f_globals.get("__file__")) is _OURS:  # asked at every operation
            return Traced
        while frame.f_code.co_name in _ASKING_FOR_THE_USER:
            frame = frame.f_back
        return type(self._value) if asks_for_user(frame) else Traced

    def __array_ufunc__(self, function: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if all(map(is_python_number, args)):  # unlike an operator, it gives a NumPy number
            args = tuple([p.astype(x, dtype=x.dtype) if isinstance(x, Traced) else x for x in args])
        if function is np.power and method == "__call__" and not kwargs and _are_plain(args):
            # Our power is `**`, which is another function for numbers, bools and float16.
            if np.result_type(args[0]).char in "?e":
                return as_one_operation("power", function, args, kwargs)
            if not any(map(np.ndim, args)):
                return (np.reshape(args[0], 1).astype(np.result_type(*args)) ** args[1])[0]
        result = super().__array_ufunc__(function, method, *args, **kwargs)
        is_usual = method == "__call__" and function not in (np.positive, np.conjugate, np.modf)
        narrow = "e" if hasattr(np, function.__name__) else "ef"  # SciPy may widen those
        is_narrow = type(result) is Traced and result.dtype.char in narrow
        if is_usual and not is_narrow and not _is_open(result):
            return result
        called = function if method == "__call__" else getattr(function, method)
        return unwatched(_as_numpy_gives, result, called, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        caller: Any = sys._getframe(1)
        is_method = caller.f_globals is vars(methods) and function is not np.clip  # a ufunc's
        if is_method or not (function is np.trapezoid or any(issubclass(x, Tensor) for x in types)):
            args, kwargs = tuple(map(as_option, args)), {k: as_option(kwargs[k]) for k in kwargs}
        if function is np.argsort:
            return argsort(*args, **kwargs)
        if not formula_holds(function, args, kwargs):
            return without_rule(function, args, kwargs)
        result = super().__array_function__(function, types, args, kwargs)
        check_result(function, args, kwargs, result)
        while caller.f_globals is vars(methods):
            caller = caller.f_back
        if function in _READ_ONLY and type(result) is Traced and result._pending:
            result._is_read_only = origin_of_code(caller) is not _OURS
        if function in OVERLOADS and (_is_open(result) or origin_of_code(caller) is not _OURS):
            return unwatched(_as_numpy_gives, result, function, args, kwargs)
        return result

    def _without_rule(self, function: Any, args: Any, kwargs: Any, _: str | None) -> Any:  # type: ignore[override]
        return without_rule(function, args, kwargs)

    as_one_operation = staticmethod(partial(as_one_operation, is_rule=True))

    def __pow__(self, other: Any) -> Any:
        is_plain = isinstance(other, (*ARRAYS, Traced))
        return np.power(self, other) if is_plain and _is_open(self) else super().__pow__(other)

    def __rpow__(self, other: Any) -> Any:
        return np.power(other, self) if _is_open(other) else super().__rpow__(other)

    def conj(self) -> Any:
        return self  # as for any real array

    conjugate = conj

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], settings: Settings = NO_SETTINGS
    ) -> Any:
        for operand in operands:
            if type(operand) not in _READY:
                operands = list(map(gathered, operands))
                break
        else:
            return unwatched(self.tape.apply, primitive, operands, settings)
        for operand in operands:
            if getattr(operand, "rank", 0) > self.rank:
                return operand._apply(primitive, operands, settings)
        operands = list(map(as_constant, operands))
        return unwatched(self.tape.apply, primitive, operands, settings)

    def copy(self, order: str = "C") -> Any:
        result = super().copy()
        if result.shape:
            result._value = result._value.copy(order)
        return result

    def __copy__(self) -> "Traced":
        self = self.current()
        has_gaps = self.shape and not self._value.flags.forc
        return Traced(self.tape, self.variable, np.copy(self._value) if has_gaps else self._value)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(x, Tensor) for x in parts):
            key = tuple(map(as_index, parts))
        return super().__getitem__(key)

    def __setitem__(self, key: Any, new: Any) -> None:
        if self.dtype.kind in "iu" and isinstance(new, _Scalar) and new.dtype.kind == "f":
            limits = np.iinfo(self.dtype)  # NumPy casts any array, but not any number
            give_up_where(~np.logical_and(new >= limits.min * 1.0, new < limits.max + 1.0))
        if isinstance(new, Traced) and new.ndim == 1:
            refuse_crossing(self, key, new)
        super().__setitem__(key, new)
        if key is ... and isinstance(new, Traced):
            self._filled_from = ref(new), self.variable

    def _view(self) -> Any:
        if self._pending and getattr(self._pending.whole, "_is_read_only", False):
            self._is_read_only = True  # even if the whole is let go of
        return super()._view()

    def _is_same_as(self, other: Any) -> bool:
        if (last := self._filled_from) and last[0]() is other and last[1] is self.variable:
            return True
        return isinstance(other, Traced) and self.current().variable is other.current().variable

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self.__copy__()

    def _own_copy(self, dtype: Any = None) -> Value:
        self = self.current()
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        same = dtype == self.dtype and not self.variable.weak
        source = self if same else p.astype(self, dtype=dtype)
        return Traced(source.tape, source.variable, np.asarray(source._value, order="C"))

    def from_array(self, array: Value) -> Any:  # type: ignore[override]
        return Traced(self.tape, Var(array, constant=True), array)

    def _is_immutable_scalar(self) -> bool:
        return not isinstance(self._value, np.ndarray)

    def _become(self, result: Any) -> None:
        if not isinstance(result, Traced):  # a Tensor, which an array would not take either
            result = leave_graph(result, "writing into an array")
        if self._is_read_only:
            raise refusal("this writes to a read-only view or a replaced `.data`.", EagerOnly)
        if self.made_under is not current_tracer():
            raise refusal(
                "this writes to an array from outside the function given to scan or vmap, which "
                "is traced only once. Return the value instead.",
                EagerOnly,
            )
        tracer: Any = self._is_reshaped and self.made_under
        while tracer:
            tracer.needs_c_order, tracer = True, tracer.outer and tracer.outer.tracer
        before = self._value
        self._follow(result)
        if self.shape:
            self._value = laid_out_as(before, self._value)

    def _follow(self, result: Any) -> None:
        result = result.current()
        example = result._value if self._is_immutable_scalar() else np.asanyarray(result._value)
        self.tape, self.variable, self._value = result.tape, result.variable, example


def _are_plain(operands: Sequence[Any]) -> bool:
    return all(isinstance(x, (*ARRAYS, Traced)) for x in operands)


def _is_open(result: Any) -> bool:
    """Without axes, NumPy might have given a number rather than an array."""
    return type(result) is Traced and not result.shape


def _as_numpy_gives(result: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Our primitives give the same numbers. NumPy says in what kind of object, and how laid out."""
    leaves, structure = flatten(result)
    operands = [x for x in flatten((args, kwargs))[0] if isinstance(x, Traced)]
    if not any(isinstance(x, Traced) for x in leaves) or kwargs.get("out") is not None:
        return result
    found = numpys_own(function, args, kwargs) or ()
    for i, (ours, real) in enumerate(zip(leaves, found, strict=False)):
        if not isinstance(ours, Traced) or any(ours is x for x in operands):
            continue
        if (ours.shape, ours.dtype) != (np.shape(real), np.result_type(real)):
            raise refusal(f"a program's {function.__name__} would differ from NumPy's.", EagerOnly)
        if ours._view():
            ours._value = real if ours.shape else ours._value
            continue
        if ours.variable.weak != (type(real) in PYTHON_NUMBERS):
            ours = p.astype(ours, dtype=ours.dtype) if ours.variable.weak else weaken(ours)
        leaves[i] = Traced(ours.tape, ours.variable, real)
        for x in operands if isinstance(real, np.ndarray) else ():
            if np.may_share_memory(x.example, real):
                x.lend(leaves[i])  # a write to either then stops the trace
    return unflatten(structure, leaves)


class _Scalar(Traced):
    """Stands for one of NumPy's numbers, which is no container."""

    __iter__ = __len__ = __contains__ = __setitem__ = None  # type: ignore[assignment]

    @property
    def _is_an_int(self) -> bool:
        return self.variable.dtype.kind in "iu"

    def __hash__(self) -> int:
        self._unknown("a dict or set lookup", "Look it up outside, or index a Tensor")


for _name in (
    "add", "radd", "sub", "rsub", "mul", "rmul", "imul", "truediv", "rtruediv", "pow", "rpow",
    "eq", "ne", "lt", "le", "gt", "ge",
):  # fmt: skip
    setattr(_Scalar, f"__{_name}__", unless_a_sequence(Traced, f"__{_name}__"))


class _Number(_Scalar):
    """Stands for a Python number, which has none of an array's attributes."""

    def conjugate(self) -> Any:
        return +self


_READY = frozenset({Traced, _Scalar, _Number, *PYTHON_NUMBERS})  # operands with nothing inside


def _hidden(name: str) -> property:
    inherited = inspect.getattr_static(Traced, name)

    def get(self: Traced) -> Any:
        if asks_for_user(sys._getframe(1)):
            raise AttributeError(name)
        return inherited.__get__(self)

    return property(get)


for _name in {*dir(Traced)} & {*dir(np.ndarray)} - {*dir(float)}:
    if _name[0] != "_":
        setattr(_Number, _name, _hidden(_name))
