"""Writes into a state dict. They reach PyTorch's models, but not ours."""

import sys
import warnings
import zlib
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any
from weakref import ref

from tinygrad_it.arraylike.arrays import same_contents
from tinygrad_it.callers import fate_of_result, what_it_does
from tinygrad_it.modes import current_tracer
from tinygrad_it.tensors import Tensor, value_of

_LOST = (
    "state_dict() gives copies, so this write would be lost. Write state = model.state_dict(), "
    "change that, and then call model.load_state_dict(state)."
)
LENT: dict[int, SimpleNamespace] = {}  # by the id of a model, its latest state dicts


def lend(model: Any, state: dict[str, Any], values: dict[str, Any]) -> None:
    key, lent = id(model), LENT
    earlier = [(k, ref(a), x, old) for k, a, x, old in lent.pop(key).items] if key in lent else []
    items = [(k, state[k], x, value_of(x)) for k, x in values.items() if isinstance(x, Tensor)]
    for k, held, x, old in earlier[: 3 * len(items)]:  # those that the user still has
        items += [(k, a, x, old)] if (a := held()) is not None and value_of(x) is old else []
    if type(model).__weakrefoffset__ and not current_tracer():
        model = ref(model, lambda _: lent.pop(key, None))
        lent[key] = SimpleNamespace(model=model, items=items, calls=0)


def check_lent(model: Any) -> None:
    """Warn if a model is used as it was, though its state dict was edited, and nothing loaded.

    It is no error, since a program may just as well rely on having a copy.
    """
    if current_tracer() or not (lent := LENT.get(id(model))):
        return
    lent.calls += 1
    if lent.calls > 8 and lent.calls.bit_count() > 1:  # less and less often
        return
    is_current = all(value_of(x) is old for _, _, x, old in lent.items if x.is_weight)
    edited = (path for path, copy, _, old in lent.items if not same_contents(copy, old))
    if (path := is_current and next(edited, "")) or not is_current:
        LENT.pop(id(model), None)
    if path:
        warnings.warn(
            f"{path} was changed in a state_dict(), which is a copy: the model has not changed. To "
            "change it, call model.load_state_dict(state). If not, edit a .copy() of the array.",
            stacklevel=3,
        )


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
