"""The one owner of a Tensor's gradient: its array, and which optimizers have used it.

Gradients add up until they are cleared or used. The next `backward()` replaces a used one,
unless it has been written to since.
"""

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ..arraylike.arrays import is_unshared, own_copy, same_contents
from ..arraylike.in_place import is_nameless
from ..arraylike.watched import Watched
from ..core.graph import Node, clock
from ..core.table import StandIn, Value
from ..modes import mode
from .release import Pass
from .stores import refuse_argument
from .writable import Writable

Marks: TypeAlias = tuple[int, ...]  # those of the users that have used a gradient
EDITED = 0  # in place of all marks, once a used gradient has been edited
LOCK = threading.RLock()  # held from reading gradients to writing what follows from them


class KeepsGradient(Writable):
    _marks: Marks = ()
    _is_lent = False  # whether `.grad` has handed out `_grad`. Until then, others may share it
    _as_used: Value = None  # of a lent gradient, a copy from when it was used
    _withheld: Node | None = None  # while it has this node, only part of its gradient comes by
    _last_pass: Pass | None = None  # the newest that reached it as a leaf, or that it started
    _last_read = 0  # when `.grad` last handed out an array

    @property
    def grad(self) -> Any:
        """The gradient, as an ndarray of this tensor's shape and dtype; None before backward()."""
        with LOCK:
            self = self._with_draft_reads()
            if self._withheld and is_withheld(self):
                raise RuntimeError(
                    "this Tensor's .grad is not known: a compiled function or scan returned it "
                    "with a result that was computed from it, and keeps no graph between them. "
                    "Compute that result outside, or run the function eagerly."
                )
            if self._grad is None:
                return None
            self._last_read = next(clock)
            if not self._is_lent:
                if not (is_unshared(self, "_grad") and self._grad.flags.c_contiguous):
                    self._grad = own_copy(self._grad)
                self._is_lent = True
            if not any(self._marks):
                return self._grad
            if self._as_used is None:
                self._as_used = own_copy(self._grad)
            if isinstance(self._grad, StandIn):
                return self._grad
            view = self._grad.view(Watched)
            view.whole, view.on_write = self._grad, functools.partial(self._edited, self._grad)
            return view

    @grad.setter
    def grad(self, new: Any) -> None:
        if is_nameless(self._copied_at or self._indexed_at):
            raise TypeError(
                "this sets the .grad of a temporary Tensor, so the write would be lost. Write "
                "A.grad[i] = v instead of A[i].grad = v."
            )
        refuse_argument(new, "`.grad = ...`")
        with LOCK:
            self = self._with_draft_reads()
            if new is None:
                set_gradient(self, None)
            elif new is self._grad or (type(new) is Watched and new.whole is self._grad):
                self._edited(self._grad)  # `t.grad *= 2` assigns the array that it has just edited
            else:
                new = np.full(self.shape, new) if np.isscalar(new) else new
                set_gradient(self, own_copy(self._matching(new, ".grad"), self.dtype))

    def _refuse_lost_write(self) -> None:
        """In PyTorch an element is a view. With a gradient, it may be a variable of its own."""
        is_variable = self._grad is not None or self._last_read
        if self._indexed_at and not is_variable and self._is_immutable_scalar():
            raise TypeError(
                "an element A[i] is a temporary copy, so this write would not reach A. Write "
                "A.data[i] = v or A[i, j] = v. For a number of its own, take Tensor(A[i].item())."
            )
        super()._refuse_lost_write()

    def _leave_node(self) -> None:
        super()._leave_node()
        set_gradient(self, None)

    def _edited(self, array: Value) -> None:
        if type(array) is np.ndarray and not array.flags.writeable:
            raise ValueError("this is a .grad from before the last backward(). Read .grad again.")
        if array is self._grad and self._marks:
            self._marks, self._as_used = (EDITED,), None

    def _with_draft_reads(self) -> "KeepsGradient":
        """What was read from a draft bypassed this tensor's node, but counts in its gradient."""
        self = self._local()
        for key, part in self._draft_reads:
            if part._grad is not None:
                total = np.zeros(self.shape, self.dtype)
                np.add.at(total, key, part._grad)
                set_gradient(self, total if self._grad is None else self._grad + total)
                set_gradient(part, None)
        return self

    def _deliver(self, found: Mapping[Node, Value]) -> None:
        before, frozen = {}, set()
        for node in found:
            if (tensor := node.owner()) is None:
                continue
            if not tensor._node.requires_grad:  # since the forward pass
                frozen.add(node)
            elif tensor._grad is not None:
                before[id(tensor)] = tensor, tensor._grad, marks_of(tensor) or ()
        if frozen:
            found = {node: g for node, g in found.items() if node not in frozen}
        try:
            for tensor, g, marks in before.values():
                if tensor._is_lent and not any(marks) and type(g) is np.ndarray:
                    g.flags.writeable = False  # the sum is a new array, which a write would miss
                set_gradient(tensor, None if any(marks) else g)
            super()._deliver(found)
        except BaseException:  # Ctrl-C must not leave some delivered
            for node in found:
                if (tensor := node.owner()) is not None:
                    set_gradient(*before.get(id(tensor), (tensor, None, ())))
            raise


T = TypeVar("T", bound=KeepsGradient)


def gradient_of(tensor: KeepsGradient) -> Value:
    """The array, which must not be written to, or None."""
    return tensor._grad


def marks_of(tensor: KeepsGradient) -> Marks | None:
    """What decides how `backward()` and a step treat the gradient. None if there is none."""
    if tensor._grad is None:
        return None
    if tensor._as_used is not None and not same_contents(tensor._grad, tensor._as_used):
        tensor._edited(tensor._grad)
    return tensor._marks


def last_pass(tensor: KeepsGradient) -> Pass | None:
    return tensor._last_pass


def last_read(tensor: KeepsGradient) -> int:
    return tensor._last_read


def is_held(tensor: KeepsGradient) -> bool:
    """Whether someone still has the array that `.grad` handed out."""
    return tensor._is_lent and not is_unshared(tensor, "_grad")


def withhold_gradient(tensor: KeepsGradient) -> None:
    """Have `.grad` raise, because only a part of the gradient will pass through this tensor."""
    tensor._withheld = tensor._node


def is_withheld(tensor: KeepsGradient) -> bool:
    return tensor._withheld is tensor._node


def set_gradient(tensor: KeepsGradient, array: Value, marks: Marks = ()) -> None:
    """Replace the gradient with an array that nothing else writes to, or None. See inline.py."""
    tensor._grad, tensor._marks = array, marks
    if tensor._is_lent:
        tensor._is_lent, tensor._as_used = False, None


def overwrite_gradient(tensor: KeepsGradient, array: Value) -> None:
    """New numbers for the same gradient: it keeps its marks, and the array that was handed out."""
    if tensor._is_lent:
        tensor._grad[...] = array
        tensor._as_used = None if tensor._as_used is None else array
    else:
        tensor._grad = array


def _local(tensors: Sequence[T]) -> Sequence[T]:
    return [tensor._local() for tensor in tensors] if mode.get() else tensors


def clear_gradients(tensors: Sequence[KeepsGradient]) -> None:
    for tensor in _local(tensors):
        set_gradient(tensor, None)


class User:
    """Whoever uses up the gradients of some `params`: an optimizer."""

    def __init__(self, params: list[Any]) -> None:
        self.params = params
        self._mark = int.from_bytes(os.urandom(7))  # unlike id(self), it survives pickling
        _users[id(self)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _users[id(self)] = self

    def _use_up(self, tensor: KeepsGradient) -> None:
        if self._mark not in tensor._marks:
            tensor._marks = (
                (self._mark,) if tensor._marks == (EDITED,) else (*tensor._marks, self._mark)
            )
        if tensor._is_lent and tensor._as_used is None:
            tensor._is_lent = is_held(tensor)
            tensor._as_used = own_copy(tensor._grad) if tensor._is_lent else None


_users: WeakValueDictionary[int, User] = WeakValueDictionary()


def _living_users() -> list[User]:
    """Unlike a loop over `_users`, this bears that another thread makes one meanwhile."""
    return [user for held in _users.valuerefs() if (user := held()) is not None]


def in_use() -> set[int]:
    """The ids of the tensors that have a user."""
    return {id(tensor) for user in _living_users() for tensor in user.params}


def use_up_for_all(tensors: Sequence[KeepsGradient]) -> None:
    """No user is to take their gradients for new ones."""
    fed = {id(x) for x in tensors if marks_of(x) is not None}
    for user in _living_users():
        for tensor in user.params:
            if id(tensor) in fed:
                user._use_up(tensor)


def holdings() -> tuple[tuple[int, ...], ...]:
    """Each user's mark, and the ids of its tensors."""
    return tuple([(user._mark, *map(id, user.params)) for user in _living_users()])


def due(tensors: Sequence[T], user: User | None = None) -> list[tuple[int, T, Value]]:
    """The gradients that `user`, or any user, has yet to use, with their positions and tensors.

    Beside a new gradient, a used one is left over from a forgotten `zero_grad()`. With none that
    is new, a step is being repeated, and all count.
    """
    unused, used, is_any_new = [], [], False
    for i, tensor in enumerate(_local(tensors)):
        if (g := tensor._grad) is None:
            continue
        if tensor._marks and _is_used(tensors[i], marks_of(tensor) or (), user, tensors):
            used.append((i, tensor, g))
        else:
            unused.append((i, tensor, g))
            is_any_new = is_any_new or EDITED not in tensor._marks
    return unused if is_any_new else unused + used


def _is_used(
    tensor: KeepsGradient, marks: Marks, user: User | None, among: Sequence[KeepsGradient]
) -> bool:
    if user or not any(marks):
        return user is not None and user._mark in marks
    holders = [other for other in _living_users() if id(tensor) in map(id, other.params)]
    done = [other for other in holders if other._mark in marks]
    # One that has new gradients again has begun its next round, whoever else is still waiting.
    new = {id(x) for x in among if marks_of(x._local()) == ()}
    return len(done) == len(holders) or any(id(x) in new for other in done for x in other.params)
