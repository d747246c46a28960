"""`Traced`: takes an array's place while a function is traced, and writes down what it meets."""

import inspect
import itertools
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np

from ...arraylike.arrays import read_only
from ...arraylike.elements import (
    MEANS,
    dtype_for_means,
    elements_of,
    gathered,
    refuse_odd_neighbours,
    takes_elements,
)
from ...arraylike.in_place import InPlace
from ...core import rules as p
from ...core.table import NO_SETTINGS, Primitive, Settings, StandIn, Value, elementwise
from ...modes import current_tracer
from ...tensors import leave_graph, value_of
from ...trees import flatten, unflatten
from .bundles import Bundle, Bundled
from .errors import (
    EagerOnly,
    Origin,
    TracingError,
    is_users,
    line_of,
    origin_of_file,
    refusal,
    shape_depends_on_values,
)
from .lines import is_printing
from .program import PYTHON_NUMBERS, Var
from .stepping import is_followed, unwatched

_ARRAYS = (np.ndarray, np.generic, *PYTHON_NUMBERS)
_SHAPED_BY_VALUES = frozenset({
    "argwhere", "compress", "extract", "flatnonzero", "intersect1d", "nonzero", "setdiff1d",
    "setxor1d", "trim_zeros", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
})  # fmt: skip
_MOST_ELEMENTS = 100  # of np.asarray(x). A program of single numbers is slow to compile
_OURS = Origin.ENGINE
AS_TEXT = "<traced "
_AS_TEXT = ("__repr__", "__str__", "__format__")
_ASKING_FOR_THE_USER = ("__instancecheck__", "isscalar")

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
        if not all(map(_is_python_number, operands)):
            return function(*operands)
        if function is np.absolute and operands[0].dtype == bool:
            return +operands[0]
        if function in (np.remainder, np.floor_divide):
            operands = operands[0], _divisor(operands[1])
        return weaken(function(*operands))

    return operator


def _is_python_number(x: Value) -> bool:
    return x.variable.weak if isinstance(x, Traced) else type(x) in PYTHON_NUMBERS


def _may_have_state(x: Any) -> bool:
    return callable(x) and not isinstance(x, type | np.ufunc | type(np.sum))


def _is_users(frame: FrameType) -> bool:
    return is_users(frame) or is_followed(frame)


class Writer(Protocol):
    """What a traced value needs of the tape that it is on."""

    order: int
    is_open: bool
    refusals: list[TracingError]
    taken_apart: list[tuple[Any, Var]]

    def check_open(self) -> None: ...
    def apply(self, primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Any: ...


class Traced(InPlace):
    """A variable of the program being written.

    It carries an example of its value, so NumPy itself works out every shape and dtype.
    """

    rank = 10  # below Tensors, which hold traced values as they would arrays
    flat = property()  # or `x.flat = 0` would only make an attribute

    def __new__(cls, tape: Writer, var: Var, example: Value) -> "Traced":
        is_array = isinstance(example, np.ndarray)
        return object.__new__(Traced if is_array else _Number if var.weak else _Scalar)

    def __init__(self, tape: Writer, var: Var, example: Value) -> None:
        if var.dtype.kind not in "fiub":  # the engine's functions take real numbers for granted
            raise refusal(f"a program holds only real numbers, not {var.dtype}.", EagerOnly)
        self.tape, self.variable, self._value = tape, var, example
        self.made_under = current_tracer()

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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To the user's `isinstance` it is what it stands for, or a branch would go astray."""
        frame: Any = sys._getframe(1)
        if origin_of_file(frame.f_globals.get("__file__")) is _OURS:  # asked at every operation
            return Traced
        while frame.f_code.co_name in _ASKING_FOR_THE_USER:
            frame = frame.f_back
        return type(self._value) if _is_users(frame) else Traced

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(self._value, name) and _is_users(sys._getframe(1)):
            self._unknown(f".{name}", "Use one of NumPy's functions, or do it outside", EagerOnly)
        raise AttributeError(f"{type(self._value).__name__!r} object has no attribute {name!r}")

    def __array_ufunc__(self, function: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if all(map(_is_python_number, args)):  # unlike an operator, it gives a NumPy number
            args = tuple([p.astype(x, dtype=x.dtype) if isinstance(x, Traced) else x for x in args])
        return super().__array_ufunc__(function, method, *args, **kwargs)

    __abs__ = _as_python_does(np.absolute)
    __mod__, __rmod__ = _as_python_does(np.remainder), _as_python_does(np.remainder, True)
    __floordiv__ = _as_python_does(np.floor_divide)
    __rfloordiv__ = _as_python_does(np.floor_divide, True)
    __and__ = __rand__ = _as_python_does(np.bitwise_and)
    __or__ = __ror__ = _as_python_does(np.bitwise_or)
    __xor__ = __rxor__ = _as_python_does(np.bitwise_xor)

    def conj(self) -> Any:
        return self  # as for any real array

    conjugate = conj

    def __pos__(self) -> Any:
        return self * 1 if self.variable.weak else super().__pos__()

    def __invert__(self) -> Any:
        return -1 - self if self.variable.weak else super().__invert__()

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
        return unwatched(self.tape.apply, primitive, operands, settings)

    def current(self) -> "Traced":
        """Itself, after catching up with any write to what it is a view of."""
        return self._pending.catch_up(self) if self._pending else self

    def __copy__(self) -> "Traced":
        self = self.current()
        return Traced(self.tape, self.variable, self._value)

    def as_float(self) -> Any:
        """What `float(x)` would give: a number that leaves a float32 array float32."""
        return weaken(p.astype(self, dtype=np.dtype(float)))

    def _is_same_as(self, other: Any) -> bool:
        return isinstance(other, Traced) and self.current().variable is other.current().variable

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self.__copy__()

    def _own_copy(self, dtype: Any = None) -> Value:
        self = self.current()
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        same = dtype == self.dtype and not self.variable.weak
        source = self if same else p.astype(self, dtype=dtype)
        return Traced(source.tape, source.variable, np.asarray(source._value))

    def from_array(self, array: Value) -> Any:  # type: ignore[override]
        return Traced(self.tape, Var(array, constant=True), array)

    def _is_immutable_scalar(self) -> bool:
        return not isinstance(self._value, np.ndarray)

    def _become(self, result: Any) -> None:
        if not isinstance(result, Traced):  # a Tensor, which an array would not take either
            result = leave_graph(result, "writing into an array")
        if self.made_under is not current_tracer():
            raise refusal(
                "this writes to an array from outside the function given to scan or vmap, which "
                "is traced only once. Return the value instead.",
                EagerOnly,
            )
        tracer: Any = self._is_reshaped and self.made_under
        while tracer:
            tracer.needs_c_order, tracer = True, tracer.outer and tracer.outer.tracer
        self._follow(result)

    def _follow(self, result: Any) -> None:
        result = result.current()
        example = result._value if self._is_immutable_scalar() else np.asanyarray(result._value)
        self.tape, self.variable, self._value = result.tape, result.variable, example

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Without axes, NumPy says whether a new result is an array, which `+=` would write to."""
        result = super().__array_function__(function, types, args, kwargs)
        is_open = type(result) is Traced or function in (np.copy, np.tensordot)
        if not (is_open and isinstance(result, Traced)) or result.shape or result._view():
            return result
        leaves, structure = flatten((args, kwargs))
        if any(x is result or _may_have_state(x) for x in leaves):
            return result
        examples = [x.example if isinstance(x := value_of(leaf), Traced) else x for leaf in leaves]
        args, kwargs = unflatten(structure, examples)
        with (
            suppress(ArithmeticError, IndexError, TypeError, ValueError),
            np.errstate(all="ignore"),
        ):
            is_array = isinstance(function(*args, **kwargs), np.ndarray)
            example = np.asarray(result.example)
            return Traced(result.tape, result.variable, example if is_array else example[()])
        return result

    def _without_rule(self, function: Any, args: Any, kwargs: Any, _: str | None) -> Any:  # type: ignore[override]
        """Any other NumPy call becomes one operation, which NumPy will run."""
        name = function.__name__
        if name in _SHAPED_BY_VALUES:
            raise refusal(shape_depends_on_values(f"np.{name}'s result"))
        orders = [x.upper() for x in (*args, kwargs.get("order")) if type(x) is str]
        if name in ("ravel", "reshape") and not {"K", "A"}.isdisjoint(orders):
            raise refusal('a program has a memory order of its own. Use "C" or "F".', EagerOnly)
        if (out := kwargs.pop("out", None)) is not None:
            out = out[0] if isinstance(out, tuple) else out
            if not isinstance(out, Traced):
                raise refusal(
                    "this writes a traced value into a plain array. Write `a = a + x` instead of "
                    "`a += x`, start from np.zeros_like(x), or keep lasting state in a Tensor.",
                    EagerOnly,
                )
            if "where" in kwargs:
                out[...] = np.where(kwargs.pop("where"), function(*args, **kwargs), out)
            else:
                out[...] = function(*args, **kwargs)
            return out
        return self.as_one_operation(name, function, args, kwargs)

    @staticmethod
    def as_one_operation(name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Trace a call as one operation, without looking inside."""
        leaves, structure = flatten((args, kwargs))
        operands = [leaf for leaf in leaves if isinstance(leaf, Traced)]
        fixed = [
            None if isinstance(leaf, Traced) else leaf.copy() if type(leaf) is np.ndarray else leaf
            for leaf in leaves
        ]
        line = line_of(inspect.currentframe())
        layouts: list[Any] = []

        def forward(*values: Value) -> Bundle:
            given = map(read_only, values)
            args, kwargs = unflatten(structure, [next(given) if x is None else x for x in fixed])
            results, layout = flatten(function(*args, **kwargs))
            if not results or not all(isinstance(result, _ARRAYS) for result in results):
                raise EagerOnly(f"{name} returns no array, so it cannot be traced.{line}")
            if any(map(np.iscomplexobj, results)):  # np.linalg.eigvals does for some values only
                raise EagerOnly(f"{name} gave complex numbers, which no program can hold.{line}")
            layouts[:] = [layout]
            return Bundle(results)

        if called := list(filter(_may_have_state, [function, *fixed])):
            vars(forward)["function"] = called  # to be watched, as a primitive's is
        results = Bundled(name, forward)(*operands)
        for x, result in itertools.product(operands, results):
            if np.may_share_memory(x.example, result.example):
                x.lend(result)  # a write to either then stops the trace
        return unflatten(layouts[0], results)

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


def _unless_a_sequence(name: str) -> Any:
    """`[0.1] * n` repeats a list, where an array would multiply it."""
    inherited = getattr(Traced, name)

    def operator(self: Traced, other: Any) -> Any:
        is_special = self.variable.weak or ("mul" in name and self.dtype.kind in "iu")
        if is_special and not isinstance(other, (*_ARRAYS, StandIn)) and other is not None:
            self._unknown(f"an operator on a {type(other).__name__}", "Make it an array", EagerOnly)
        return inherited(self, other)

    return operator


class _Scalar(Traced):
    """Stands for one of NumPy's numbers, which is no container."""

    __iter__ = __len__ = __contains__ = None  # type: ignore[assignment]

    @property
    def _is_an_int(self) -> bool:
        return self.variable.dtype.kind in "iu"

    def __hash__(self) -> int:
        self._unknown("a dict or set lookup", "Look it up outside, or index a Tensor")


for _name in (
    "add", "radd", "sub", "rsub", "mul", "rmul", "imul", "truediv", "rtruediv", "pow", "rpow",
    "eq", "ne", "lt", "le", "gt", "ge",
):  # fmt: skip
    setattr(_Scalar, f"__{_name}__", _unless_a_sequence(f"__{_name}__"))


class _Number(_Scalar):
    """Stands for a Python number, which has none of an array's attributes."""

    def conjugate(self) -> Any:
        return +self


_READY = frozenset({Traced, _Scalar, _Number, *PYTHON_NUMBERS})  # operands with nothing inside


def _hidden(name: str) -> property:
    inherited = inspect.getattr_static(Traced, name)

    def get(self: Traced) -> Any:
        if _is_users(sys._getframe(1)):
            raise AttributeError(name)
        return inherited.__get__(self)

    return property(get)


for _name in {*dir(Traced)} & {*dir(np.ndarray)} - {*dir(float)}:
    if _name[0] != "_":
        setattr(_Number, _name, _hidden(_name))
