"""The test that `jit` runs before it reuses a program: is all that it had built in unchanged?"""

import functools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from ..arraylike.arrays import same_contents
from ..tensors import Tensor, value_of
from ..tensors.gradients import marks_of
from ..trees import flatten
from .errors import EagerOnly
from .observer import Tracer
from .surroundings import PLAIN, Surroundings, Watch
from .traced import Traced

_COPIED: tuple[Any, ...] = (list, deque, dict, set, bytearray)  # any other container is an array
_SHORT = 8  # a list of up to this many items has a check for each, which is quicker than a loop


class Guards:
    """Takes its snapshots when made, so make it before the function runs and changes anything."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._namespace: dict[str, Any] = {"same": same, "same_items": _same_items}
        self._conditions: list[str] = []
        self._reachable = surroundings.tensors
        self._snapshots = [(item, _snapshot(item)) for item in surroundings.containers]
        self._watches = [(watch, _kept(watch.value)) for watch in surroundings.watches]
        for (path, holder, _), kept in self._watches:
            self._conditions.append(self._is(path.format(self._named(holder)), kept))
        for path, holder, value in surroundings.fixtures:
            self._conditions.append(self._is(path.format(self._named(holder)), value))
        for container, snapshot in self._snapshots:
            name = self._named(container)
            if type(container) is list and len(container) <= _SHORT:
                self._conditions.append(f"len({name}) == {len(container)}")
                for i, item in enumerate(container):
                    self._conditions.append(self._is(f"{name}[{i}]", item))
            else:
                self._conditions.append(f"same_items({name}, {self._named(snapshot)})")

    def _named(self, value: Any) -> str:
        name = f"v{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def _is(self, expression: str, value: Any) -> str:
        name = self._named(value)
        return f"({expression} is {name} or same({expression}, {name}))"

    def compiled(self, tracer: Tracer, arguments: int) -> Callable[[Sequence[Tensor]], bool]:
        """One function for all the checks. `arguments`: how many of the Tensors were passed in."""
        conditions = list(self._conditions)
        for i, tensor in enumerate(tracer.tensors[:arguments]):
            if tensor in self._reachable:  # it was traced as itself, and no other will do
                conditions.append(f"tensors[{i}] is {self._named(tensor)}")
            else:
                conditions.append(f"tensors[{i}] not in {self._named(self._reachable)}")
        for tensor in tracer.tensors[arguments:]:
            conditions.append(f"{self._named(tensor)}.requires_grad is {tensor.requires_grad}")
        for number, marks in tracer.grad_states.items():
            conditions.append(f"{self._named(marks_of)}(tensors[{number}]) == {marks}")
        source = (
            "def hold(tensors):\n"
            "    try:\n"
            f"        return {' and '.join(conditions) or True}\n"
            "    except (AttributeError, LookupError, ValueError):  # something was deleted\n"
            "        return False\n"
        )
        exec(source, self._namespace)
        return self._namespace.pop("hold")

    def _changed(self) -> tuple[list[tuple[Watch, Any]], list[tuple[Any, Any]]]:
        """The watches and the containers that no longer match, each with its snapshot."""
        return (
            [(watch, kept) for watch, kept in self._watches if not same(_now(watch), kept)],
            [pair for pair in self._snapshots if not _same_items(*pair)],
        )

    def undo(self) -> bool:
        """Put back what has changed since the snapshots, and say whether anything had."""
        watches, containers = self._changed()
        for watch, kept in watches:
            assign(watch)
            if isinstance(kept, np.ndarray) and not _same_array(watch.value, kept):
                watch.value[...] = kept
        for container, snapshot in containers:
            if isinstance(container, _COPIED):
                container.clear()
                refill = "update" if isinstance(container, dict | set) else "extend"
                getattr(container, refill)(snapshot)
            else:
                np.asarray(container)[...] = snapshot
        return bool(watches or containers)

    def assignments(self) -> list[Watch] | None:
        """What the traced call did to the things that it reads, as `model.eval()` does.

        None if it did more than assign plain values, which only running it can do again.
        """
        watches, containers = self._changed()
        made = [watch._replace(value=_now(watch)) for watch, _ in watches]
        leaks = [path.format("").strip(".[']") for path, _, value in made if _holds_traced(value)]
        leaks += [f"an item of a {type(c).__name__}" for c, _ in containers if _holds_traced(c)]
        if leaks:
            where = leaks[0].replace("cell_contents", "a variable of its closure")
            raise EagerOnly(
                f"it assigns a traced value to {where}, which it also reads. Keep that state in a "
                "Tensor and write to it with `t.data = ...`, or pass it in and return it."
            )
        return made if not containers and all(isinstance(w.value, PLAIN) for w in made) else None


def assign(watch: Watch) -> None:
    """Make a watch's expression give its value."""
    exec(_code(watch.path + " = value", "exec"), watch._asdict())


@functools.lru_cache(1024)
def _code(path: str, mode: str) -> CodeType:
    return compile(path.format("holder"), "<guard>", mode)


def same(new: Any, old: Any) -> bool:
    """Whether a program that had `old` built in is right for `new` too."""
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if isinstance(old, np.ndarray):
        return _same_array(new, old)
    if type(old) is tuple:  # any mutable item was checked by identity, as its contents are apart
        return len(new) == len(old) and all(map(_same_item, new, old))
    return isinstance(old, PLAIN) and repr(new) == repr(old)  # tells -0.0 from 0.0, and NaN is NaN


def _same_item(new: Any, old: Any) -> bool:
    return new is old or (not isinstance(old, np.ndarray) and same(new, old))


def _same_array(new: Any, old: Any) -> bool:
    if old.dtype.kind in "fiub":
        return same_contents(new, old)
    return bool(new.shape == old.shape and new.tobytes() == old.tobytes())


def _kept(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _snapshot(container: Any) -> Any:
    for kind in _COPIED:
        if isinstance(container, kind):
            return kind(container)
    return np.array(container)


def _same_items(container: Any, snapshot: Any) -> bool:
    if isinstance(snapshot, np.ndarray):
        return _same_array(np.asarray(container), snapshot)
    if isinstance(snapshot, set | bytearray):
        return bool(container == snapshot)
    if isinstance(snapshot, dict):
        if list(container) != list(snapshot):
            return False
        container, snapshot = container.values(), snapshot.values()
    return len(container) == len(snapshot) and (
        all(map(operator.is_, container, snapshot)) or all(map(_same_item, container, snapshot))
    )


def _now(watch: Watch) -> Any:
    try:
        return eval(_code(watch.path, "eval"), {"holder": watch.holder})
    except (AttributeError, LookupError, ValueError):
        return ...  # it was deleted


def _holds_traced(tree: Any) -> bool:
    leaves = flatten(list(tree) if isinstance(tree, deque) else tree)[0]
    return any(isinstance(value_of(x), Traced) for x in leaves)
