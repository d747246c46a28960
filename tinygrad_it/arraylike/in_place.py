"""`t[i] = v` and `t += v`. Arrays in a graph are never written, so the handle gets a new one."""

import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Self, TypeVar
from weakref import ref

import numpy as np

from ..callers import Place, is_operand_of, what_it_does
from ..core import rules as p
from ..core.table import StandIn, Value
from ..modes import is_recording
from .arrays import as_data
from .elements import gathered, package_of
from .indexing import ARRAY, Index, setitem, split_index
from .methods import Methods
from .operators import numpy
from .views import View

T = TypeVar("T", bound="InPlace")


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[T, Any], T]:
    def method(self: T, other: Any) -> T:
        return self._update(operation, other)

    return method


class InPlace(Methods):
    """An operand that can be written to."""

    _pending: Any = None  # perhaps a View. Then the value is that of `_pending.catch_up(self)`
    _writes = 0
    _copied_at: Place | None = None  # where it was taken, if that looks like a view but is none
    _indexed_at: Place | None = None  # where an index took it, as a view or not
    _is_reshaped = False  # whether it has had a part that is a view in some layouts only
    _is_array = False  # even without axes, so that `+=` writes to it

    def _become(self, result: Any) -> None:
        """Take on the value and history of `result`."""
        raise NotImplementedError

    def _is_immutable_scalar(self) -> bool:
        """Whether `+=` should only rebind the name, as it does for a NumPy scalar."""
        raise NotImplementedError

    def _follow(self, result: Any) -> None:
        """`_become`, when the write that it shows was made earlier."""
        self._become(result)

    def _local(self) -> Self:
        """What takes this operand's place in the current trace."""
        return self

    def _has_lent_data(self) -> bool:
        """Whether someone holds an array that follows this value."""
        return False

    def _version(self) -> tuple[Value, int]:
        """One of these changes with every write."""
        return self._value, self._writes

    def copy(self, order: str = "C") -> Self:
        result = super().copy(order)
        if not self.shape and not self._is_immutable_scalar():
            result._is_array = True
        return result

    def __setitem__(self, key: Any, new: Any) -> None:
        if self._copied_at:
            self._refuse_lost_write()
        if self._view():
            raise TypeError(
                "this writes into a slice or view of another tensor. Write A[i, j] = v instead of "
                "A[i][j] = v, or take a .copy() first."
            )
        index, arrays = split_index(key)
        if isinstance(new, InPlace) and type(view := new._pending) is View and view.whole is self:
            _refuse_shuffling(_users_frame())
            if arrays and new._view() and view.is_at(self, key):
                return  # the end of `x[i] += v`, which has written through the view
        if type(new) not in (int, float):
            new = as_data(gathered(new))
            while new.ndim and new.shape[0] == 1:  # NumPy ignores leading axes of length 1
                new = new.reshape(new.shape[1:])
            if self.dtype.kind != "f" and getattr(new, "requires_grad", False):
                raise TypeError(
                    f"writing into a tensor of {self.dtype} would round the value and lose its "
                    "gradient. Create that tensor with dtype=float."
                )
            if self.dtype == np.float16:  # a backward pass learns of that dtype from the cast
                new = _cast(new, self.dtype)
        if index == (ARRAY,) and arrays[0].dtype == bool and np.ndim(new) == 0:
            self._become(self._in_own_layout(self._filled_where(arrays[0], new)))
        else:
            self._assign(new, index, arrays)
        self._writes += 1

    def _assign(self, new: Value, index: Index, arrays: Sequence[Value]) -> None:
        self._become(setitem(self, new, *arrays, index=index))

    def _in_own_layout(self, new: Value) -> Value:
        """A write must not turn a later reshape from a copy into a view."""
        if self.ndim < 2 or example_of(self).flags.c_contiguous:
            return new
        return setitem(self, new, index=(...,)) if example_of(new).flags.c_contiguous else new

    def _filled_where(self, mask: Value, new: Value) -> Value:
        # As a `where`, no shape depends on the mask's values, so it can be compiled.
        if mask.shape != self.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit shape {self.shape}.")
        if mask.ndim < self.ndim:
            mask = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
        return p.where(mask, _cast(new, self.dtype), self)

    def lend(
        self,
        part: Any,
        index: Index | None = None,
        again: Callable[[Value], Value] | None = None,
        may_copy: bool = False,
    ) -> Any:
        if index is not None:
            caller = sys._getframe(2)
            part._indexed_at = caller.f_code, caller.f_lasti
            if ARRAY in index or not (part.shape or ... in index):
                part._copied_at = part._indexed_at
                return part
        if self._copied_at:
            part._copied_at = self._copied_at
        if (
            type(self._pending) is not View
            and not self._value.shape
            and self._is_immutable_scalar()
        ):
            return part
        earlier = self._pending and self._view()
        whole = earlier.whole if earlier else self
        if may_copy and self._value.shape:
            whole._is_reshaped, array, taken = True, example_of(self), example_of(part)
            if earlier and again and _is_gathered(array, earlier):
                taken = again(array := earlier.take(example_of(whole)))
            has_gaps = again is np.ravel and not array.flags.c_contiguous  # a reshape allows them
            if has_gaps or not np.may_share_memory(taken, array):
                if example_of(whole).flags.c_contiguous or not part.size:
                    return part
                again = None  # NumPy might have laid the whole out otherwise, and not copied
        part._is_array = True
        part._pending = View(whole, again if index is None else index, earlier)
        return part

    def _view(self) -> View | None:
        """The link to the whole, if anything else could see a write to this."""
        view = self._pending
        if type(view) is not View:
            return None
        if view.catch_up(self) is not self or view.whole._has_lent_data():
            return view
        whole = ref(view.whole)
        view.whole = None  # let go of it, and see whether it survives
        view.whole = whole()
        if view.whole is None:
            self._pending = None
        return self._pending

    def _refuse_lost_write(self) -> None:
        """A write to a copy that the statement itself made could never be read."""
        if is_nameless(self._copied_at):
            raise TypeError(
                "this writes into a temporary copy, so the write would be lost. Index once: write "
                "A[i, j] = v instead of A[i][j] = v, and A.data[i] = v instead of A[i].data = v "
                "or A.detach()[i] = v."
            )
        self._copied_at = None

    def _update(self, operation: Callable[[Any, Any], Any], other: Any) -> Self:
        result = operation(self, other)  # which for `&` and its like may be a plain array
        if not (isinstance(result, InPlace) and result.rank >= self.rank):
            result = self.from_array(result)
        view = self._view()
        if not view and self._is_immutable_scalar():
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
        if view and not view.recording and is_recording() and view.whole.requires_grad:
            raise RuntimeError(
                "this view was taken under no_grad, so writing through it would cut the gradient "
                "of its elements. Take the view again, or write under no_grad too."
            )
        if not view:
            self._become(self._in_own_layout(result))
            self._writes, self._is_array = self._writes + 1, True
        elif isinstance(view.step, tuple) and not view.earlier:
            view.whole[view.step] = result
        else:
            places = view.take(np.arange(view.whole.size).reshape(view.whole.shape))
            if not places.flags.writeable:
                raise TypeError("this view of another tensor is read-only. Take a .copy() first.")
            flat = view.whole.reshape(-1).copy()
            flat[places] = result
            view.whole[...] = flat.reshape(view.whole.shape)
        return self

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)


def _users_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and package_of(frame) == "tinygrad_it":  # as for `+=` and `fill_`
        frame = frame.f_back
    return frame


def is_nameless(made_at: Place | None) -> bool:
    """Whether the user's present expression begins with what was made there."""
    return made_at is not None and is_operand_of(_users_frame(), made_at)


def _refuse_shuffling(frame: FrameType) -> None:
    if package_of(frame) == "random" or what_it_does(frame) == "shuffle":
        raise TypeError(
            "shuffle swaps a Tensor's rows through views, which would duplicate some and lose "
            "others. Write t = t[rng.permutation(len(t))]."
        )


def example_of(x: Value) -> Value:
    """The array that an operand holds or, under a trace, the example of it."""
    while isinstance(x, InPlace):
        x = x._local()._value
    return x


def _is_gathered(array: Value, view: View) -> bool:
    """Whether it holds a copy, as a diagonal does, whose layout is not that of NumPy's view."""
    is_plain = all(callable(step) or type(step) is tuple for step in view.steps())
    return is_plain and not np.may_share_memory(array, example_of(view.whole))


def _cast(value: Value, dtype: np.dtype[Any]) -> Value:
    if not isinstance(value, StandIn):
        return np.asarray(value, dtype)[()]
    return value if numpy.result_type(value) == dtype else numpy.astype(value, dtype)
