"""Where a traced function keeps state: Tensors, their gradients, and an optimizer's `Variables`.

A program is pure, so what it reads from a place is one of its inputs, and what it writes there
is one of its outputs. A Tensor is named by its number in a list, because one that was passed as
an argument can be another at the next call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.modes import Variables
from ..core.table import Value
from ..core.tensor import Tensor


@dataclass(frozen=True, slots=True)
class TensorValue:
    number: int

    def read(self, tensors: Sequence[Tensor]) -> Value:
        tensor = tensors[self.number]
        return tensor._value if tensor._live is None and not tensor._link else tensor._read()

    def write(self, tensors: Sequence[Tensor], value: Value) -> None:
        tensors[self.number]._write(value)


@dataclass(frozen=True, slots=True)
class TensorGrad:
    number: int
    used_by: tuple[int, ...] = field(default=(), compare=False)

    def read(self, tensors: Sequence[Tensor]) -> Value:
        return tensors[self.number]._grad

    def write(self, tensors: Sequence[Tensor], value: Value) -> None:
        tensor = tensors[self.number]
        tensor._grad, tensor._grad_is_shared, tensor._grad_used_by = value, True, self.used_by


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry of some `Variables`, or one item of it if it is a tuple."""

    variables: Variables = field(compare=False)
    order: int  # tells one `Variables` from another
    key: Any
    item: int | None

    def read(self, tensors: Sequence[Tensor]) -> Value:
        entry = self.variables[self.key]
        return entry if self.item is None else entry[self.item]

    def write(self, tensors: Sequence[Tensor], value: Value) -> None:
        if self.item is not None:
            entry = self.variables[self.key]
            value = (*entry[: self.item], value, *entry[self.item + 1 :])
        self.variables[self.key] = value


Place = TensorValue | TensorGrad | Entry


def entries(variables: Variables) -> list[Entry]:
    """A place for each array and number in `variables`."""
    return [
        Entry(variables, variables.order, key, item)
        for key, entry in variables.items()
        for item in (range(len(entry)) if isinstance(entry, tuple) else [None])
    ]


def grad_state(tensor: Tensor) -> tuple[int, ...] | None:
    """What decides how `backward()` and `step()` treat a tensor's gradient."""
    return None if tensor._grad is None else tensor._grad_used_by
