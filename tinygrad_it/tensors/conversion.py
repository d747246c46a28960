"""The ways out of the graph. The deliberate ones always work; accidental ones raise."""

import math
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arraylike.arrays import own_copy, read_only
from ..arraylike.elements import (
    LIBRARIES,
    MEANS,
    dtype_for_means,
    elements_of,
    package_of,
    takes_elements,
)
from ..callers import what_it_does
from ..core.graph import Node
from ..core.table import StandIn, Value
from ..modes import is_recording
from ..trees import tree_map
from .gradients import KeepsGradient
from .scipy_names import scipy_advice
from .writable import value_of

MOST_ELEMENTS = 1000  # that a Tensor is taken apart into: each then costs a node in each operation


class Convertible(KeepsGradient):
    """Conversions to arrays, numbers and text."""

    _is_element = False  # whether an object array may hold this very Tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self._value.dtype
        return dtype_for_means(dtype) if sys._getframe(1).f_globals is MEANS else dtype

    def _gives_numbers(self) -> bool:
        return not (self._is_recording() or isinstance(value_of(self), StandIn))

    def _attach(self, node: Node) -> None:
        if self._is_element:
            raise TypeError(
                "this changes a single number in place after np.array([...]) took it, and the "
                "array would change too. Write `t = t + other`, or np.stack([...])."
            )
        super()._attach(node)

    def _is_recording(self) -> bool:
        """Whether a gradient would be lost by converting this tensor."""
        self = self._linked()
        return self._node.requires_grad and is_recording() and not self._differentiated

    def numpy(self) -> NDArray[Any]:
        """A copy of the value."""
        return own_copy(value_of(self))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs one element, not shape {self.shape}. Use .numpy().")
        return value_of(self).item()

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return value_of(self).tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        may_split = self._is_recording() and copy is not False and self.size <= MOST_ELEMENTS
        if may_split and takes_elements(sys._getframe(1), dtype):
            is_known = isinstance(value := value_of(self), np.ndarray | np.generic)
            if is_known and np.isnan(value).any():
                raise TypeError(
                    "this Tensor holds a NaN, which max, sort and the like would overlook in an "
                    "array of objects. Write np.stack([a, b]) for a list, or t.numpy() for numbers."
                )
            if not self.shape and self._linked()._node.primitive:
                self._is_element = True
            elif not self.shape and is_known:
                self._refuse_a_history(sys._getframe(1))
            return elements_of(self)
        value = leave_graph(self)
        if copy is False:
            raise ValueError("a Tensor converts to an array only by copying. Use .data for a view.")
        return np.array(value, dtype)

    def _refuse_a_history(self, frame: FrameType) -> None:
        """NumPy stores a scalar leaf itself, and only its count of references tells for how long.

        One array may linger in a variable. More at each update are being kept, and are all wrong.
        """
        takers = vars(self).setdefault("_takers", {})
        place, value, count = (frame.f_code, frame.f_lasti), self.item(), sys.getrefcount(self)
        old_value, old_count, rises = takers.setdefault(place, (value, count, 0))
        if value != old_value:
            rises = rises + 1 if count > old_count else 0
            takers[place] = value, count, rises % 2
            if rises == 2:
                raise TypeError(
                    "np.array([...]) holds this Tensor itself, so the earlier arrays that were "
                    "kept all show its latest value. To keep numbers, write np.array([w.item(), "
                    "b.item()]), and to keep the gradient, np.stack([w, b])."
                )

    def __float__(self) -> float:
        leave_graph(self)
        return float(self.item())

    def __int__(self) -> int:
        leave_graph(self)
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(value_of(self))

    def __bool__(self) -> bool:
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
            if refusal and argument._is_recording():
                raise TypeError(refusal)
            return read_only(value_of(argument))

        args, kwargs = tree_map(unwrap, (args, kwargs))
        return function(*args, **kwargs)


def leave_graph(tensor: Convertible, how: str | None = None) -> Value:
    """The value, unless taking it would lose a gradient. `how` says what is taking it."""
    if tensor._is_recording():
        raise TypeError(_LOSES.format(how, _ON_PURPOSE) if how else _advice(sys._getframe(2)))
    return value_of(tensor)


_LOSES = "{} would take a Tensor out of the graph and lose its gradient. {}"
_ON_PURPOSE = "To leave on purpose, use .item(), .numpy() or .detach()."
_TEXT = "a Tensor is not formatted with %: write f'{t:.2f}', or '%.2f' % t.item()."
_METHODS = {
    "dot": "array @ t",
    "clip": "np.clip(array, t, ...)",
    "fill": "np.broadcast_to(t, shape)",
}


def _advice(frame: FrameType) -> str:
    """NumPy and Python ask for a number without saying why, so look at what their caller wrote."""
    if advice := scipy_advice(frame):
        return advice
    package = package_of(frame)
    while frame.f_back and package == "numpy" and package_of(frame.f_back) in (package, *LIBRARIES):
        package = package_of(frame := frame.f_back)
    doing = what_it_does(frame)
    if doing in ("%", "%="):
        return f"{_TEXT} {_ON_PURPOSE}"
    if package in LIBRARIES:
        keep = "To keep the gradient, use np.linalg and NumPy's other functions, not scipy.linalg. "
        return (
            f"{package} takes arrays, not Tensors: pass t.numpy(), or t.item() for a number. "
            f"{keep * (package == 'scipy')}Converting by itself would lose a gradient."
        )
    if doing == "STORE_SUBSCR":
        how, fix = (
            "`array[i] = t`",
            "start from np.zeros_like(t) or Tensor(array), and assign to that",
        )
    elif doing in _METHODS:
        how, fix = f"`array.{doing}(t)`, unlike `{_METHODS[doing]}`,", f"write {_METHODS[doing]}"
    elif doing in ("float", "int"):
        how, fix = f"{doing}(t)", "go on computing with t itself"
    elif hasattr(math, doing):
        how, fix = f"math.{doing}(t)", "use NumPy's functions: np.sin, not math.sin"
    else:
        how, fix = (
            f"converting to an ndarray of numbers, or of more than {MOST_ELEMENTS:,} elements,",
            (
                "write np.stack([a, b]) instead of np.array([a, b]), and use NumPy's functions "
                "(np.linalg, not scipy.linalg)"
            ),
        )
    return _LOSES.format(how, f"To keep it, {fix}. {_ON_PURPOSE}")


def is_differentiated(tensor: Convertible) -> bool:
    """Whether it is a result whose `backward()` has run."""
    return tensor._differentiated
