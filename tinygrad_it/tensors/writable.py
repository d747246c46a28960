"""How a Tensor changes, while the arrays that its graphs have seen do not.

A write gives the Tensor a new array. Where that can wait, it is noted in `_pending`: as a `View`
of another Tensor, a `Draft` of many small writes, or the `LiveData` that `.data` handed out.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from ..arraylike.arrays import as_data, frozen, is_unshared, own_copy, read_only, same_contents
from ..arraylike.in_place import InPlace, is_nameless
from ..arraylike.indexing import Index, join_index
from ..arraylike.views import View
from ..callers import fate_of_result, is_augmenting
from ..core import tensor as core
from ..core.graph import Node, nobody
from ..core.rules import reshape
from ..core.table import Value
from ..modes import current_observer, is_recording, mode
from .drafts import Draft, is_small
from .stores import note_store, note_taken

DRAFT_FROM_SIZE = 1024  # a smaller array is quicker to copy
DRAFT_FROM_WRITE = 8  # and so is one that is written to only a few times
_WRITING = threading.RLock()  # its holder must not wait for the lock of the gradients


class LiveData:
    """Graphs share a Tensor's value, so `.data` hands out a copy, and this watches it for edits."""

    def __init__(self, array: Value) -> None:
        self.array = array

    def catch_up(self, tensor: "Writable") -> None:
        still_held = sys.getrefcount(self.array) > 2  # by more than us and this call
        array = self.array
        if not same_contents(array, tensor._value):
            if not array.ndim:
                tensor._before_scalar_changes()
            if type(old := tensor._value) is type(array) is np.ndarray and old.flags.fnc:
                tensor._value = np.empty_like(old)  # its layout decides which reshapes are views
                tensor._value[...] = array
            else:
                tensor._value = frozen(array) if still_held or not array.ndim else array
        if not still_held:
            tensor._pending = None


class Writable(core.Tensor, InPlace):
    """The changing side of a Tensor."""

    rank = 100
    name: Any
    _differentiated = False  # whether `backward()` has been called on it
    _draft_reads: Sequence[tuple[Index, Any]] = ()
    _drafted_at = 0
    _stands_for_computed = False  # whether its node is a leaf only because it is a trace's input
    # An object array holds a scalar Tensor itself, so no scalar may be both stored and changed.
    _is_stored = _has_changed = False
    _detached_from: Any = None  # a weak reference to the variable, if `detach()` made this of one
    _is_rebound = False  # whether its `.data` has ever been replaced, and not just written to

    @property
    def made_at(self) -> int:
        """When it got its history. A draft makes its nodes later, once they are needed."""
        return self._drafted_at or self._node.order

    @property
    def requires_grad(self) -> bool:
        if self._pending or mode.get():
            self = self._local() if type(self._pending) is Draft else self._linked()
        return self._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self = self._current()
        if wanted == self.requires_grad:
            return
        if not wanted and self._node.primitive:
            raise RuntimeError("a computed tensor cannot stop requiring a gradient. Use .detach().")
        if self.dtype.kind != "f":
            self._part_with_data()
            self._value, self._pending = frozen(self._value, float), None
        elif type(self._pending) is not LiveData:
            self._pending = None
        self._attach(Node(bool(wanted)))  # graphs already recorded keep the old node
        self._writes += bool(wanted)  # views that were taken from a constant must be taken again

    @property
    def data(self) -> NDArray[Any]:
        """The value as a live array: writing to it changes this tensor, but no recorded graph."""
        if self._copied_at and fate_of_result(sys._getframe(1)) == "written":
            self._refuse_lost_write()
        self = self._linked()
        if view := self._view():
            part = view.take(whole := view.whole.data)
            is_copy = type(part) is np.ndarray and not np.may_share_memory(part, whole)
            return read_only(part) if is_copy and part.size else part  # `whole` is in C order
        with _WRITING:
            if not self._value.shape and is_augmenting(sys._getframe(1)):
                self._part_with_data()  # `w.data -= 1` rebinds, as it would for a float
            if not self._pending:
                self._pending = LiveData(own_copy(self._value))
            return note_taken(self, self._pending.array)

    @data.setter
    def data(self, new: Any) -> None:
        if self._copied_at:
            self._refuse_lost_write()
        if is_view(self) and not (is_augmenting(sys._getframe(1)) or is_nameless(self._indexed_at)):
            raise TypeError(
                "this Tensor is a view of another, which `.data = ...` would overwrite too. If you "
                "mean that, write t.data[...] = new. If not, take a .copy() first."
            )
        self._set_data(new, rebinds=True)

    def _set_data(self, new: Any, rebinds: bool = False) -> None:
        note_store(self, new, "`.data = ...`")
        self = self._linked()
        if self._view():
            self.data[...] = self._matching(new, ".data")
        elif not (self._has_lent_data() and new is self._pending.array):  # as after `-=`
            new = self._matching(new, ".data")
            new = frozen(new, self.dtype if self.dtype.kind == "f" else None)
            if rebinds or new.dtype != self.dtype:
                self._part_with_data()
            set_value(self, new)
        elif self._is_stored:
            self._current()

    def _part_with_data(self) -> None:
        """The array that `.data` handed out keeps its numbers, and refuses what would be lost."""
        with _WRITING:
            self._is_rebound = True
            self._take_in_data()
            if self._has_lent_data():
                array, self._pending = self._pending.array, None
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False

    def _before_scalar_changes(self) -> None:
        if self._is_stored:
            if type(self._pending) is LiveData:
                self._pending.array[...] = self._value
            raise TypeError(
                "this changes a single number in place after NumPy took it from a list, as in "
                "np.array([a, b]), and the array would change too. Write np.stack([a, b]) there, "
                "or make a new Tensor here."
            )
        self._has_changed = True

    def _local(self) -> Self:
        active = mode.get()
        return active.observer.stand_in(self) if active and active.observer else self

    def _linked(self) -> Self:
        """This tensor, with the node that its view or draft now calls for."""
        if self._pending:
            with _WRITING:
                if self._pending and type(self._pending) is not LiveData:
                    self = self._pending.catch_up(self)
        return self._local()

    def _current(self) -> Self:
        """This tensor, with every write so far taken into `_value`, those through `.data` too."""
        if type(view := self._pending) is View and not mode.get():
            whole = view.whole  # usually nothing has been written to it
            if whole._value is view.seen and whole._writes == view.writes and not whole._pending:
                return self
        self = self._linked() if self._pending else self._local()
        if self._pending:
            self._take_in_data()
        return self

    def _take_in_data(self) -> None:
        with _WRITING:
            if type(self._pending) is LiveData:
                self._pending.catch_up(self)

    def _matching(self, new: Any, what: str) -> Value:
        new = as_data(value_of(new))
        if new.shape != self.shape:
            raise ValueError(f"{what} must have the tensor's shape {self.shape}, not {new.shape}.")
        return new

    def _attach(self, node: Node) -> None:
        if self._is_stored and node.primitive:
            self._before_scalar_changes()
        node.owner, node.name = ref(self), self._node.name
        self._node = node

    # A write replaces the whole array, and must not undo another thread's.

    def __setitem__(self, key: Any, new: Any) -> None:
        with _WRITING:
            InPlace.__setitem__(self, key, new)

    def _update(self, operation: Callable[[Any, Any], Any], other: Any) -> Self:
        if self._detached_from:
            self._refuse_lost_write()
        with _WRITING:
            return InPlace._update(self, operation, other)

    def _refuse_lost_write(self) -> None:
        """In PyTorch this write would reach the variable, and some programs mean it to."""
        is_alive = self._detached_from and self._detached_from() is not None
        if is_alive and not (self.requires_grad or is_nameless(self._copied_at)):
            raise TypeError(
                "w.detach() is a copy, so this write would not reach w. To change w, write through "
                "w.data. To change only the copy, take w.detach().copy()."
            )
        InPlace._refuse_lost_write(self)

    # What `InPlace` leaves to us

    def _has_lent_data(self) -> bool:
        return type(self._pending) is LiveData

    def _version(self) -> tuple[Value, int]:
        own = self._local()
        return (own._current() if type(own._pending) is LiveData else own)._value, self._writes

    def _follow(self, result: Any) -> None:
        self._attach(result._node)
        self._value, self._differentiated = result._value, False

    def _is_immutable_scalar(self) -> bool:
        node = (own := self._local())._node
        is_leaf = node.primitive is None and not own._stands_for_computed
        is_variable = is_leaf or (node.requires_grad and not is_recording())
        return not (self.shape or is_variable or self._is_array)

    @property
    def _is_an_int(self) -> bool:
        """As an index, NumPy's integer takes a view, and its array without axes a copy."""
        return not self.shape and self.dtype.kind in "iu" and self._is_immutable_scalar()

    def _become(self, result: Any) -> None:
        self = self._current()
        if result.requires_grad:
            if self.requires_grad and self._node.primitive is None:
                raise RuntimeError(
                    "an in-place change to a tensor created with requires_grad=True cannot be "
                    "recorded. To update it, use `with no_grad():` or its .data; to compute with "
                    "it, write `t = t + other` or work on t.copy()."
                )
            self._leave_node()
            self._attach(result._node)
        set_value(self, result._value)

    def _leave_node(self) -> None:
        self._node.owner = nobody  # `.grad` now belongs to the new value
        self._differentiated, self._draft_reads, self._drafted_at = False, (), 0

    def _part(self, index: Index, arrays: Sequence[Value]) -> Any:
        if type(draft := self._pending) is Draft and not current_observer():
            with _WRITING:
                part = draft.read(index, [frozen(value_of(array)) for array in arrays])
            if part is not None:
                return part
        return super()._part(index, arrays)

    def _assign(self, new: Value, index: Index, arrays: Sequence[Value]) -> None:
        if self.size < DRAFT_FROM_SIZE or type(self._pending) is LiveData or current_observer():
            return super()._assign(new, index, arrays)
        key, node = join_index(index, map(value_of, arrays)), self._node
        if not (is_recording() and (node.requires_grad or getattr(new, "requires_grad", False))):
            new = value_of(new)
            if is_unshared(self._linked(), "_value"):
                self._value[key] = new
                return None
        elif node.requires_grad and node.primitive and is_small(self._value[key], self._value):
            if not isinstance(new, Writable):
                new = self.from_array(np.array(new, self.dtype))
            # Before the draft is looked at: if `new` is a view of us, reading it may end the draft.
            flat = reshape(new.astype(self.dtype) if new.dtype != self.dtype else new, shape=(-1,))
            if self._pending or self._writes % DRAFT_FROM_WRITE == DRAFT_FROM_WRITE - 1:
                draft = self._pending or Draft(self.copy())
                draft.write(flat, new.shape, key)
                self._leave_node()
                self._pending, self._draft_reads = draft, draft.reads
                self._drafted_at = flat._node.order
                return None
        return super()._assign(new, index, arrays)


local, current, overwrite = Writable._local, Writable._current, Writable._set_data


def value_of(x: Value) -> Value:
    """A Tensor's value, which must not be written to, and anything else as it is."""
    if not isinstance(x, Writable):
        return x
    return (x._current() if x._pending or mode.get() else x)._value


def set_value(tensor: Writable, value: Value) -> None:
    """Replace the value with an array that nothing else will write to. See also inline.py."""
    if not value.shape:
        tensor._before_scalar_changes()
    tensor._value = value
    if tensor._pending and type(tensor._pending) is LiveData:
        tensor._pending.array[...] = value


def live_data(tensor: Writable) -> Value:
    """The array that `.data` handed out, or None."""
    return tensor._pending.array if type(tensor._pending) is LiveData else None


def is_rebound(tensor: Writable) -> bool:
    return tensor._is_rebound


def is_view(tensor: Writable) -> bool:
    return tensor._view() is not None


def is_like_an_array(tensor: Writable) -> bool:
    """Whether `+=` writes to it, though it has no axes."""
    return not tensor.shape and not tensor._is_immutable_scalar()


def be_like_an_array(tensor: Writable) -> None:
    tensor._is_array = True


def viewed(tensor: Writable) -> Any:
    """The Tensor that this one is a view of, or None."""
    view = tensor._view()
    return view and view.whole
