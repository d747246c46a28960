"""How a Tensor changes, while the arrays that its graphs have seen do not."""

import sys
from collections.abc import Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from .arrays import as_array, frozen, is_unshared, own_copy, same_contents
from .conversion import Convertible
from .drafts import Draft, is_small
from .graph import Node, nobody
from .indexing import Index, join_index
from .modes import observing, recording
from .primitives import reshape
from .table import Value

DRAFT_FROM_SIZE = 1024  # a smaller array is quicker to copy
DRAFT_FROM_WRITE = 8  # and so is one that is written to only a few times


class Mutable(Convertible):
    """The changing side of a Tensor."""

    _node: Node
    _live: Value  # the array that `.data` handed out, or None
    _grad: Value
    _differentiated = False
    _draft_reads: Sequence[tuple[Index, Any]] = ()

    # Graphs share `_value`, so `.data` hands out a copy and we watch it for edits.

    @property
    def data(self) -> NDArray[Any]:
        """The value as a live array: writing to it changes this tensor, but no recorded graph."""
        self = self._linked()
        if view := self._view():
            return view.take(view.whole.data)
        if self._live is None:
            self._live = own_copy(self._value)
        return self._live

    @data.setter
    def data(self, new: Any) -> None:
        if self._is_a_copied_part:
            self._refuse_if_nameless()
        self = self._linked()
        if self._view():
            self.data[...] = self._matching(new, ".data")
        elif new is None or new is not self._live:  # `t.data -= 1` assigns what it has just edited
            new = self._matching(new, ".data")
            if self.dtype.kind != "f" and new.dtype != self.dtype:
                self._live = None  # it could not hold the new numbers
            self._write(frozen(new, self.dtype if self.dtype.kind == "f" else None))

    def _local(self) -> Self:
        observer = observing.get()
        return observer.stand_in(self) if observer else self

    def _linked(self) -> Self:
        """This tensor, with the node that its view or draft now calls for."""
        if self._link:
            self = self._link.catch_up(self)
        observer = observing.get()
        return observer.stand_in(self) if observer else self

    def _current(self) -> Self:
        """This tensor, with every write so far taken into `_value`, those through `.data` too."""
        self = self._linked()
        if self._live is not None:
            still_held = sys.getrefcount(self._live) > 2  # by more than us and this call
            live = self._live
            if live is not None and not same_contents(live, self._value):
                self._value = frozen(live) if still_held or not live.ndim else live
            if not still_held:
                self._live = None
        return self

    def _read(self) -> Value:
        return self._current()._value

    def _write(self, value: Value) -> None:
        """Replace the value with an array that nothing else will write to."""
        self._value = value
        if self._live is not None:
            self._live[...] = value

    def _matching(self, new: Any, what: str) -> Value:
        new = as_array(_plain(new))
        if new.shape != self.shape:
            raise ValueError(f"{what} must have the tensor's shape {self.shape}, not {new.shape}.")
        return new

    def _attach(self, node: Node, name: str | None) -> None:
        self._node = node
        node.owner = ref(self)
        self.name = name

    # What assignment.py leaves to us

    def _version(self) -> tuple[Value, int]:
        local = self._local()
        return (local if local._live is None else local._current())._value, self._writes

    def _follow(self, result: Any) -> None:
        self._attach(result._node, self.name)
        self._value, self._differentiated = result._value, False

    def _is_immutable_scalar(self) -> bool:
        node = self._local()._node
        is_variable = node.primitive is None or (node.requires_grad and not recording.get())
        return not self.shape and not is_variable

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
            self._attach(result._node, self.name)
        self._write(result._value)

    def _leave_node(self) -> None:
        self._node.owner = nobody  # `.grad` now belongs to the new value
        self._grad, self._differentiated, self._draft_reads = None, False, ()

    def _part(self, index: Index, arrays: Sequence[Value]) -> Any:
        if type(self._link) is Draft and not observing.get():
            part = self._link.read(index, [frozen(_plain(array)) for array in arrays])
            if part is not None:
                return part
        return super()._part(index, arrays)

    def _assign(self, new: Value, index: Index, arrays: Sequence[Value]) -> None:
        if self.size < DRAFT_FROM_SIZE or self._live is not None or observing.get():
            return super()._assign(new, index, arrays)
        key, node = join_index(index, map(_plain, arrays)), self._node
        if not (recording.get() and (node.requires_grad or getattr(new, "requires_grad", False))):
            new = _plain(new)
            if is_unshared(self._linked(), "_value"):
                self._value[key] = new
                return None
        elif node.requires_grad and node.primitive and is_small(self._value[key], self._value):
            if not isinstance(new, Mutable):
                new = self._from_array(np.array(new, self.dtype))
            # Before the draft is looked at: if `new` is a view of us, reading it may end the draft.
            flat = reshape(new.astype(self.dtype) if new.dtype != self.dtype else new, shape=(-1,))
            if self._link or self._writes % DRAFT_FROM_WRITE == DRAFT_FROM_WRITE - 1:
                draft = self._link or Draft(self.copy())
                draft.write(flat, new.shape, key)
                self._leave_node()
                self._link, self._draft_reads = draft, draft.reads
                return None
        return super()._assign(new, index, arrays)

    def _collect_draft_reads(self) -> None:
        for key, part in self._draft_reads:
            if part._grad is not None:
                total = np.zeros(self.shape, self.dtype)
                np.add.at(total, key, part._grad)
                self._grad, part._grad = total if self._grad is None else self._grad + total, None
                self._grad_is_shared = False
                self._grad_used_by: tuple[int, ...] = ()


def _plain(x: Any) -> Any:
    return x._read() if isinstance(x, Mutable) else x
