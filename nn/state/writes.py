"""Writes into a state dict. They reach PyTorch's models, but not ours."""

import sys
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any
from weakref import ref

import numpy as np

from tinygrad_it.arraylike.arrays import same_contents
from tinygrad_it.callers import fate_of_result, what_it_does
from tinygrad_it.modes import current_tracer
from tinygrad_it.tensors import Tensor, value_of

from .members import contents, is_module

_LOST = (
    "state_dict() gives copies, so this write would be lost. Write state = model.state_dict(), "
    "change that, and then call model.load_state_dict(state)."
)
LENT: dict[int, SimpleNamespace] = {}  # by the id of a module, its latest state dicts


def lend(model: Any, state: dict[str, Any], values: dict[str, Any], caller: FrameType) -> None:
    """Watch the copies for as long as the weights stay as they are."""
    if current_tracer():
        return
    items = [(k, state[k], x, value_of(x)) for k, x in values.items() if isinstance(x, Tensor)]
    may_load = "load_state_dict" in caller.f_code.co_names
    watched = LENT.pop(id(model)).items if id(model) in LENT else []
    earlier = [(k, ref(a), x, old, _differ(a, old)) for k, a, x, old in _current(watched)]
    for k, held, x, old, is_edited in earlier[: 3 * len(items)]:
        if (a := held()) is not None:
            items.append((k, a, x, old))
        elif is_edited:
            _report(k, may_load)
    for path, part in [*contents(model), ("", model)]:  # a method may call only a part
        if is_module(part) and type(part).__weakrefoffset__:
            loan = SimpleNamespace(items=items, path=str(path), calls=0, may_load=may_load)
            LENT[id(part)], loan.alive = loan, ref(part, partial(LENT.pop, id(part)))


def _current(items: list[Any]) -> list[Any]:
    """None after training, when a state dict is the user's own: a running average, say."""
    current = [item for item in items if value_of(item[2]) is item[3]]
    is_trained = sum(item[2].is_weight for item in current) < sum(x[2].is_weight for x in items)
    return [] if is_trained else current


def _differ(copy: Any, old: Any) -> bool:
    """By more than the rounding in an average of equal numbers."""
    return not (same_contents(copy, old) or np.allclose(copy, old, 1e-6, 0, equal_nan=True))


def check_lent(model: Any, is_call: bool = False) -> None:
    """Refuse to use a model as it was, if its state dict was edited, and nothing loaded."""
    if current_tracer() or not (loan := LENT.get(id(model))):
        return
    loan.calls += 1
    if is_call and loan.calls > 8 and loan.calls.bit_count() > 1:  # less and less often
        return
    if not (items := _current(loan.items)):
        LENT.pop(id(model), None)
    for path, copy, _, old in items:
        if path.startswith(loan.path) and _differ(copy, old):
            LENT.clear()
            return _report(path, loan.may_load)


def _report(path: str, may_load: bool) -> None:
    message = (
        f"{path} was changed in a state_dict(), which is a copy: the model has not changed. To "
        "change it, call model.load_state_dict(state) first. If not, edit a copy.deepcopy(state)."
    )
    if not may_load:
        raise TypeError(message)
    warnings.warn(message, stacklevel=4)


def guarded(state: dict[str, Any], caller: FrameType) -> Any:
    """`state`, or a stand-in if the caller only loops over its arrays."""
    fate = what_it_does(caller) == "state_dict" and fate_of_result(caller)  # not through `map`
    if fate == "written":
        raise TypeError(_LOST)
    if fate != "looped":
        return state
    return SimpleNamespace(values=lambda: _View(state, False), items=lambda: _View(state, True))


class _View:
    """A loop over it raises if it has changed an array, and then let go of it."""

    def __init__(self, state: dict[str, Any], has_keys: bool) -> None:
        self.state, self.has_keys = state, has_keys

    def __len__(self) -> int:
        return len(self.state)

    def __iter__(self) -> Iterator[Any]:
        return self._checked([*self.state])

    def __reversed__(self) -> Iterator[Any]:
        return self._checked([*reversed(self.state)])

    def _checked(self, keys: list[str]) -> Iterator[Any]:
        state, before = self.state, {}
        for i, key in enumerate(keys):
            before[key] = sys.getrefcount(state[key]), zlib.crc32(state[key])
            yield (key, state[key]) if self.has_keys else state[key]
            for old in keys[max(i - 2, 0) : i]:  # the loop's variable, or a zip, has the later ones
                holders, checksum = before[old]
                if sys.getrefcount(state[old]) <= holders and zlib.crc32(state[old]) != checksum:
                    raise TypeError(_LOST)
