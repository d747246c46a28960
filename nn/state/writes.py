"""Writes into a state dict. They reach PyTorch's models, but not ours."""

import sys
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple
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
LENT: dict[int, tuple["Loan", str, Any]] = {}  # by the id of a module: its path there, and a ref
_MOST = 4  # state dicts of one model that are watched


class Item(NamedTuple):
    path: str
    copy: Any
    source: Any  # the model's Tensor or array
    old: Any  # its numbers then

    def is_current(self) -> bool:
        if isinstance(self.source, Tensor):
            return value_of(self.source) is self.old
        return same_contents(self.source, self.old)

    def is_edited(self) -> bool:
        """By more than the rounding in an average of equal numbers."""
        new, old = self.copy, self.old
        is_close = same_contents(new, old) or np.allclose(new, old, 1e-6, 0, equal_nan=True)
        return not is_close and self.is_current()


@dataclass
class Loan:
    """The latest state dicts of one model."""

    items: list[Item]
    may_load: bool
    loads: int = 0
    checks: dict[str, tuple[int, float]] = field(default_factory=dict)  # how many; the next is due

    def is_over(self) -> bool:
        """After training, a state dict is the user's own: a running average, say."""
        weights = (x for x in self.items if getattr(x.source, "is_weight", False))
        return not (self.items and all(x.is_current() for x in weights))


def lend(model: Any, state: dict[str, Any], values: dict[str, Any], caller: FrameType) -> None:
    """Watch the copies for as long as the weights stay as they are."""
    if current_tracer():
        return
    items = [
        Item(k, state[k], x, value_of(x) if isinstance(x, Tensor) else x.copy())
        for k, x in values.items()
        if isinstance(x, Tensor | np.ndarray)
    ]
    loan = Loan(items, "load_state_dict" in caller.f_code.co_names)
    if (lent := LENT.pop(id(model), None)) and not lent[0].is_over():
        for item in lent[0].items[: (_MOST - 1) * len(items)]:
            if sys.getrefcount(item.copy) > 2:  # the user still has it
                items.append(item)
            elif item.is_edited():
                lent[0].items = []
                _report(item.path, loan.may_load)
    for path, part in [*contents(model), ("", model)]:  # a method may call only a part
        if is_module(part) and type(part).__weakrefoffset__:
            LENT[id(part)] = loan, str(path), ref(part, partial(LENT.pop, id(part)))


def check_lent(model: Any, is_call: bool = False) -> None:
    """Refuse to use a model as it was, if its state dict was edited, and nothing loaded."""
    if current_tracer() or not (lent := LENT.get(id(model))):
        return
    loan, path, _ = lent
    (count, due), start = loan.checks.get(path, (0, 0.0)), perf_counter()
    if is_call and count >= 8 and start < due:  # later checks get a thirtieth of the time
        return
    if loan.is_over():
        loan.items = []
        del LENT[id(model)]
    for item in loan.items:
        if item.path.startswith(path) and item.is_edited():
            loan.items = []
            return _report(item.path, loan.may_load)
    loan.checks[path] = count + 1, start + 30 * (perf_counter() - start)


def settle() -> None:
    """At a load, whatever was written into a state dict has found its use. The rest stay lent."""
    for loan in {id(lent[0]): lent[0] for lent in [*LENT.values()]}.values():
        loan.loads += 1
        if loan.loads > _MOST or loan.is_over() or any(map(Item.is_edited, loan.items)):
            loan.items = []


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
