"""Writes into a state dict that has no name. They reach PyTorch's models, but not ours."""

import sys
import zlib
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any

from tinygrad_it.callers import fate_of_result, what_it_does

_LOST = (
    "state_dict() gives copies, so this write would be lost. Write state = model.state_dict(), "
    "change that, and then call model.load_state_dict(state)."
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
