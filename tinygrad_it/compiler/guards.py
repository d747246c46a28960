"""The test that `jit` runs before it reuses a program: is all that it had built in unchanged?"""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import same_contents
from ..core.tensor import Tensor
from ..core.trees import flatten
from .errors import TracingError
from .observer import Tracer
from .surroundings import PLAIN, Surroundings, Watch
from .traced import Traced

_SHORT = 8  # a list of up to this many items has a check for each, which is quicker than a loop


class Guards:
    """Takes its snapshots when made, so make it before the function runs and changes anything."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._namespace: dict[str, Any] = {"same": same, "same_items": _same_items}
        self._conditions: list[str] = []
        self._snapshots = [(item, _snapshot(item)) for item in surroundings.containers]
        for path, holder, value in surroundings.watches:
            self._watch(path.format(self._named(holder)), value)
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

    def _watch(self, expression: str, value: Any) -> None:
        self._conditions.append(self._is(expression, _kept(value)))

    def compiled(self, tracer: Tracer, arguments: int) -> Callable[[Sequence[Tensor]], bool]:
        """One function for all the checks. `arguments`: how many of the Tensors were passed in."""
        conditions = list(self._conditions)
        for tensor in tracer.tensors[arguments:]:
            name = self._named(tensor)
            node = f"({name}._linked() if {name}._link else {name})._node"
            conditions.append(f"{node}.requires_grad is {tensor.requires_grad}")
        for number, state in tracer.grad_states.items():
            tensor_grad = f"tensors[{number}]._grad"
            used = f"{tensor_grad} is not None and {tensor_grad}_used_by == {state}"
            conditions.append(f"{tensor_grad} is None" if state is None else used)
        source = (
            "def hold(tensors):\n"
            "    try:\n"
            f"        return {' and '.join(conditions) or True}\n"
            "    except (AttributeError, LookupError, ValueError):  # something was deleted\n"
            "        return False\n"
        )
        exec(source, self._namespace)
        return self._namespace.pop("hold")

    def undo_leaks(self) -> None:
        """Refuse a function that put a traced value in place of what it reads, and undo that."""
        leaks = [watch for watch in self._surroundings.watches if _holds_traced(_now(watch))]
        for path, holder, value in leaks:
            exec(f"{path.format('holder')} = value", {"holder": holder, "value": value})
        places = [path.format("").strip(".[']") for path, _, _ in leaks]
        for container, snapshot in self._snapshots:
            if isinstance(container, list | dict) and _holds_traced(container):
                container.clear()
                container.extend(snapshot) if isinstance(container, list) else container.update(
                    snapshot
                )
                places.append(f"an item of a {type(container).__name__}")
        if places:
            where = places[0].replace("cell_contents", "a variable of its closure")
            raise TracingError(
                f"the traced function assigns to {where}, which it also reads, but assignments "
                "happen only while tracing. Keep that state in a Tensor and write to it with "
                "`t.data = ...`, or pass it in and return it."
            )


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
    if isinstance(container, list | deque | dict | set | bytearray):
        return container.copy()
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
        return eval(watch.path.format("holder"), {"holder": watch.holder})
    except (AttributeError, LookupError, ValueError):
        return None


def _holds_traced(tree: Any) -> bool:
    leaves = flatten(tree)[0]
    return any(isinstance(x._value if isinstance(x, Tensor) else x, Traced) for x in leaves)
