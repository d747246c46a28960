"""The ways out of the graph. The deliberate ones always work; accidental ones raise."""

import math
import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arraylike.arrays import own_copy, read_only
from ..arraylike.elements import (
    LIBRARIES,
    MEANS,
    STACK,
    being_ordered,
    dtype_for_means,
    elements_of,
    has_plain_nan,
    is_only_added_up,
    package_of,
    refuse_calls_ahead,
    refuse_odd_neighbours,
    takes_elements,
)
from ..callers import fate_of_result, what_it_does
from ..core.graph import clock
from ..core.rules import multiply
from ..core.table import StandIn, Value
from ..modes import is_recording
from ..trees import tree_map
from .gradients import KeepsGradient, in_use
from .scipy_names import scipy_advice
from .stores import note_taken, noted, running, stands_for_plain
from .writable import value_of

MOST_ELEMENTS = 1000  # that a Tensor is taken apart into: each then costs a node in each operation
_SEQUENCES = frozenset({list, tuple, str})
_last_asked: ContextVar[Any] = ContextVar("last_asked", default=(None, 0, (), None))
_taken_for_arrays = ContextVar("taken_for_arrays", default=0)  # since when, by the nodes' clock


def call_as_on_arrays(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call code that was written for arrays, whose `.item()` is no decision to leave the graph."""
    given = [x._node for x in args if isinstance(x, Convertible) and x.requires_grad]
    token = _taken_for_arrays.set(min([node.order for node in given], default=0))
    try:
        return function(*args, **kwargs)
    finally:
        _taken_for_arrays.reset(token)


def _minding_nans(compare: Callable[[Any, Any], Any]) -> Any:
    """NumPy orders objects by comparing pairs, to which a NaN always says no."""

    def method(self: "Convertible", other: Any) -> Any:
        result = compare(self, other)
        seen = None if self.shape else being_ordered(sys._getframe(1))
        if seen is not None and has_plain_nan([value_of(self), value_of(other), seen]):
            raise TypeError(_OVERLOOKED)
        return result

    return method


class Convertible(KeepsGradient):
    """Conversions to arrays, numbers and text."""

    is_weight: bool

    __lt__, __le__ = _minding_nans(KeepsGradient.__lt__), _minding_nans(KeepsGradient.__le__)
    __gt__, __ge__ = _minding_nans(KeepsGradient.__gt__), _minding_nans(KeepsGradient.__ge__)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self._value.dtype
        return dtype_for_means(dtype) if sys._getframe(1).f_globals is MEANS else dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = sys._getframe().f_back
        if asker and running.get() and _expects_arrays(asker) and stands_for_plain(self._node):
            return self.dtype.type if self._is_immutable_scalar() else np.ndarray
        return class_for(asker, type(self))

    def _gives_numbers(self) -> bool:
        return not ((self.requires_grad and is_recording()) or isinstance(value_of(self), StandIn))

    def _is_recording(self) -> bool:
        """Whether a gradient would be lost by converting this tensor."""
        self = self._linked()
        is_spent_loss = self._differentiated and self.size == 1
        return self._node.requires_grad and is_recording() and not is_spent_loss

    def numpy(self) -> NDArray[Any]:
        """A copy of the value."""
        refuse_lost_write(sys._getframe(1), "numpy")
        return note_taken(self, own_copy(value_of(self)))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs one element, not shape {self.shape}. Use .numpy().")
        return note_taken(self, self._as_numbers().item())

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return note_taken(self, self._as_numbers().tolist())

    def _as_numbers(self) -> Value:
        if (
            (since := _taken_for_arrays.get())
            and self._is_recording()
            and self._node.order >= since
        ):
            raise TypeError(
                "this function is being differentiated, and .item() or .tolist() would lose a "
                "gradient. Compute with the array itself, or with its elements, as in y[0]."
            )
        return value_of(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        may_split = self._is_recording() and copy is not False and self.size <= MOST_ELEMENTS
        asker = sys._getframe(1)
        if may_split and takes_elements(asker, dtype):
            constants, is_kept = _in_this_list(asker)
            if is_kept is None:
                refuse_odd_neighbours(self, asker)
            if (is_kept := not is_only_added_up(asker)) or self.shape:
                self._linked()._node.is_listed = True  # type: ignore[attr-defined]
                refuse_calls_ahead(asker)
            if is_kept:
                if has_plain_nan(value_of(self)):
                    raise TypeError(_OVERLOOKED)
                for scalar in constants if self.shape else [*constants, self]:
                    scalar._be_stored(asker)
            elements = elements_of(self)
            elements.flags.writeable = bool(copy)  # a write to np.asarray(t) would not reach t
            _last_asked.set((_place(asker), next(clock), [], is_kept))
            return elements
        value = leave_graph(self)
        refuse_lost_write(asker, "asarray")
        if not self.shape and dtype is None and is_recording():
            constants, is_kept = _in_this_list(asker)
            if is_kept:
                self._be_stored(asker)
            else:
                constants.append(self)
            _last_asked.set((_place(asker), next(clock), constants, is_kept))
        if copy is False:
            raise ValueError("a Tensor converts to an array only by copying. Use .data for a view.")
        array = np.array(value, dtype, order="C")
        if running.get() and not (copy or self._node.cut) and array.dtype == self.dtype:
            # Code that was written for arrays expects a write to reach, say, its np.zeros_like(x).
            array.flags.writeable = package_of(asker) in ("tinygrad_it", "nn")
        return array

    def _be_stored(self, asker: FrameType) -> None:
        """From a list, NumPy takes a scalar itself, and an array would show its every change."""
        if package_of(asker) == "numpy" and id(self) in map(id, asker.f_locals.values()):
            return  # it is in no list
        own = self._linked()
        if not own._node.primitive and (
            self._has_changed or self.is_weight or id(self) in in_use()
        ):
            raise TypeError(
                "np.array([w, b]) would hold this Tensor itself, and change with each of its "
                f"updates. For its present value and its gradient, write {STACK}. For the number "
                "alone, write w.item()."
            )
        own._is_stored = True

    def __mul__(self, other: Any) -> Any:
        if type(other) in _SEQUENCES and self._is_an_int:  # as with NumPy's and PyTorch's integers
            return other * operator.index(self)
        return self._apply(multiply, (self, other))

    def __rmul__(self, other: Any) -> Any:
        if type(other) in _SEQUENCES and self._is_an_int:
            return self * other
        return self._apply(multiply, (other, self))

    def __float__(self) -> float:
        leave_graph(self)
        return float(self.item())

    def __int__(self) -> int:
        leave_graph(self)
        return int(self.item())

    def __hash__(self) -> int:
        is_number = not (self._value.shape or self._node.requires_grad)
        is_label = is_number and (self._indexed_at or self._value.dtype.kind != "f")
        if is_label and not _means_identity(sys._getframe(1)):
            raise TypeError(
                "a set or a dict tells Tensors apart by identity, so it would never find this "
                "number. Use t.item(), or for all the elements t.tolist()."
            )
        return object.__hash__(self)

    def __index__(self) -> int:
        return operator.index(value_of(self))

    def __bool__(self) -> bool:
        if what_it_does(sys._getframe(1)) in ("logical_and", "logical_or"):
            raise TypeError(f"on objects, logical ufuncs return an operand. Write {STACK}.")
        return bool(value_of(self))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)  # piecewise constant: there is no gradient to lose

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        value = value_of(self)
        if not isinstance(value, np.ndarray):
            return format(value, spec)
        if self.size == 1:
            return format(self.item(), spec)
        return np.array2string(value, formatter={"all": lambda element: format(element, spec)})

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        value = value_of(self)
        if isinstance(value, np.ndarray | np.generic):
            value = np.array2string(np.asarray(value), separator=", ", prefix=opening)
        details = [str(value)]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            details.append(f"dtype={self.dtype}")
        if self.requires_grad:
            details.append("requires_grad=True")
        if self.name is not None:
            details.append(f"name={self.name!r}")
        return opening + ", ".join(details) + ")"

    @classmethod
    def _without_rule(cls, function: Any, args: Any, kwargs: Any, refusal: str | None) -> Any:
        def unwrap(argument: Any) -> Any:
            if not isinstance(argument, Convertible):
                return argument
            shows_layout = function in (np.ravel, np.reshape) and argument.ndim > 1  # order="K"
            if refusal and (argument._is_recording() or shows_layout):
                raise noted(TypeError(refusal))
            return read_only(value_of(argument))

        args, kwargs = tree_map(unwrap, (args, kwargs))
        return function(*args, **kwargs)


def _means_identity(frame: FrameType) -> bool:
    is_generated = frame.f_code.co_filename == "<jit>"
    return is_generated or package_of(frame) in ("tinygrad_it", "nn", "weakref")


def _is_users(frame: FrameType) -> bool:
    package = package_of(frame)
    if package in ("tinygrad_it", "nn") or package in sys.stdlib_module_names:
        return False
    return "-packages" not in frame.f_code.co_filename and package not in ("numpy", *LIBRARIES)


def _expects_arrays(frame: FrameType) -> bool:
    """Whether the user's code asks for a type, and does not know of Tensors."""
    while frame.f_back and frame.f_code.co_name in ("__instancecheck__", "isscalar"):
        frame = frame.f_back
    is_unaware = _is_users(frame) and "Tensor" not in frame.f_code.co_names
    return is_unaware and what_it_does(frame) in ("isinstance", "isscalar")


def refuse_caught(refusals: tuple[TypeError, ...], is_constant: bool) -> None:
    """An `except` that is meant for bad parameters must not hide that a Tensor was refused.

    One that names TypeError may have another way to go on, unless the result `is_constant`.
    """
    for refusal in refusals:
        frame = refusal.__traceback__ and refusal.__traceback__.tb_frame
        if frame and frame.f_code.co_name in ("__float__", "__array__"):  # NumPy has reworded it
            frame = frame.f_back
        if frame and _is_users(frame) and (is_constant or "TypeError" not in frame.f_code.co_names):
            raise TypeError(
                f"{frame.f_code.co_name} caught an error that arrays would not have met, and went "
                f"on to another result: {refusal}"
            ) from refusal


def class_for(asker: FrameType | None, own: type) -> type:
    """What `isinstance` is told. np.polynomial takes all but an ndarray for a single number."""
    is_misled = asker and str(asker.f_globals.get("__name__")).startswith("numpy.polynomial.")
    return np.ndarray if is_misled else own


def refuse_lost_write(caller: FrameType, name: str) -> None:
    if what_it_does(caller) == name and fate_of_result(caller) == "written":
        raise TypeError(f"{name} gives a copy, so this write would be lost. Write t.data[i] = v.")


def _place(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def _in_this_list(asker: FrameType) -> tuple[list[Convertible], bool | None]:
    """The constant scalars that NumPy has just met in one list, and whether the objects that it
    met there are kept: None if it met none.

    It stores a constant itself too, if any other part turns the array into one of objects.
    """
    place, time, constants, is_kept = _last_asked.get()
    is_same = place == _place(asker) and next(clock) == time + 1
    return (constants, is_kept) if is_same else ([], None)


def leave_graph(tensor: Convertible, how: str | None = None) -> Value:
    """The value, unless taking it would lose a gradient. `how` says what is taking it."""
    if tensor._is_recording():
        message = _LOSES.format(how, _ON_PURPOSE) if how else _advice(sys._getframe(1))
        raise noted(TypeError(message))
    return value_of(tensor)


_LOSES = "{} would take a Tensor out of the graph and lose its gradient. {}"
_ON_PURPOSE = "To leave on purpose, use .item(), .numpy() or .detach()."
_OVERLOOKED = (
    "a list or array of Tensors holds a NaN, which max, sort and the like would overlook among "
    f"objects. Write {STACK}, or t.numpy() for numbers."
)
_TEXT = "a Tensor is not formatted with %: write f'{t:.2f}', or '%.2f' % t.item()."
_METHODS = {
    "dot": "array @ t",
    "clip": "np.clip(array, t, ...)",
    "fill": "np.broadcast_to(t, shape)",
}


def _advice(conversion: Any) -> str:
    """NumPy and Python ask for a number without saying why, so look at what their caller wrote."""
    frame: FrameType = conversion.f_back
    if advice := scipy_advice(frame):
        return advice
    package = package_of(frame)
    while frame.f_back and package == "numpy" and package_of(frame.f_back) in (package, *LIBRARIES):
        package = package_of(frame := frame.f_back)
    doing = what_it_does(frame)
    if doing in ("%", "%="):
        return f"{_TEXT} {_ON_PURPOSE}"
    if package in LIBRARIES:
        keep = "To keep the gradient, write it with np.linalg, NumPy and tinygrad_it.scipy. "
        return (
            f"{package} takes arrays, not Tensors: pass t.numpy(), or t.item() for a number. "
            f"{keep * (package == 'scipy')}Converting by itself would lose a gradient."
        )
    if doing in ("STORE_SUBSCR", "STORE_SLICE"):
        how, fix = (
            "`array[i] = t`",
            "start from np.zeros_like(t) or Tensor(array), and assign to that",
        )
    elif doing in _METHODS:
        how, fix = f"`array.{doing}(t)`, unlike `{_METHODS[doing]}`,", f"write {_METHODS[doing]}"
    elif doing in ("float", "int"):
        how, fix = f"{doing}(t)", "go on computing with t itself"
    elif hasattr(math, doing) and conversion.f_code.co_name != "__array__":
        how, fix = f"math.{doing}(t)", "use NumPy's functions: np.sin, not math.sin"
    else:
        how, fix = (
            f"converting to an ndarray of numbers, as this code needs, or to one of more than "
            f"{MOST_ELEMENTS:,} elements,",
            (
                f"write {STACK}, instead of a list or np.array([a, b]), and use NumPy's functions "
                "(np.linalg, not scipy.linalg)"
            ),
        )
    return _LOSES.format(how, f"To keep it, {fix}. {_ON_PURPOSE}")


def is_differentiated(tensor: Convertible) -> bool:
    """Whether it is a result whose `backward()` has run."""
    return tensor._differentiated
