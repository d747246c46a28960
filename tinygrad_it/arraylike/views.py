"""Slices, reshapes and transposes, which in NumPy share memory with the array they come from.

Here every result is a value of its own. So that a program still means what it does in NumPy, a
view remembers how it was taken, and is taken again when it is next read after its whole changed.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..core.table import Value
from ..modes import Switch, is_recording
from .indexing import Index

# How a part was taken: by an index, by a function, or None if that cannot be repeated.
Step: TypeAlias = Index | Callable[[Value], Value] | None


def _marks(key: Index) -> list[Any]:
    return [(x,) if type(x) in (int, slice) else id(x) for x in key]


class View:
    """A part's link to its `whole`, which is not itself a view."""

    __slots__ = ("earlier", "recording", "seen", "source", "step", "whole", "writes")

    def __init__(self, whole: Any, step: Step, earlier: "View | None") -> None:
        self.whole, self.step = whole, step
        self.earlier: Any = earlier and (earlier.step, earlier.earlier)  # for a view of a view
        self.recording: bool = is_recording() and (not earlier or earlier.recording)
        self.seen, self.writes = whole._version()
        self.source = id(whole._local())  # an observer may have put another in the whole's place

    def steps(self) -> list[Step]:
        """From the whole to the part."""
        steps, earlier = [self.step], self.earlier
        while earlier:
            step, earlier = earlier
            steps.append(step)
        return steps[::-1]

    def is_at(self, whole: Any, key: Any) -> bool:
        """Whether the part was taken as `whole[key]`, with these very stand-ins."""
        key = key if type(key) is tuple else (key,)
        is_direct = self.whole is whole and not self.earlier and self.recording == is_recording()
        return is_direct and isinstance(self.step, tuple) and _marks(key) == _marks(self.step)

    def take(self, whole: Value, steps: Sequence[Step] = ()) -> Value:
        """The same part of `whole`, which may also be an array of that shape."""
        for step in steps or self.steps():
            if step is None:
                raise RuntimeError(
                    "this tensor may be a view of another, and cannot be kept in step with it when "
                    "either is written to. Take a .copy() of it, or take it again after the write."
                )
            whole = step(whole) if callable(step) else whole[step]
        return whole

    def catch_up(self, part: Any) -> Any:
        """`part`, showing whatever has been written to the whole since."""
        whole = self.whole._local()
        if part._local() is not part or (whole is not self.whole and id(whole) != self.source):
            # An observer must see it come from the whole, and leave `part` alone.
            return self._taken_again()
        value, writes = self.whole._version()
        if value is not self.seen or writes != self.writes:
            part._follow(self._taken_again())
            self.seen, self.writes = self.whole._version()
        return part

    def _taken_again(self) -> Any:
        with Switch(records=self.recording):
            return self.take(self.whole)
