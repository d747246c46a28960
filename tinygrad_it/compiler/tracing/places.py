"""Where a traced function keeps state: Tensors, their gradients, and an optimizer's `Variables`.

A program is pure, so what it reads from a place is one of its inputs, and what it writes there
is one of its outputs. A Tensor is named by its number in a list, because one that was passed as
an argument can be another at the next call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.table import Value
from ...modes import Variables
from ...tensors import Tensor, set_value, value_of
from ...tensors.gradients import Marks, gradient_of, set_gradient


@dataclass(frozen=True, slots=True)
class TensorValue:
    number: int

    def read(self, tensors: Sequence[Tensor]) -> Value:
        return value_of(tensors[self.number])

    def write(self, tensors: Sequence[Tensor], value: Value) -> None:
        set_value(tensors[self.number], value)


@dataclass(frozen=True, slots=True)
class TensorGrad:
    number: int
    marks: Marks = field(default=(), compare=False)

    def read(self, tensors: Sequence[Tensor]) -> Value:
        return gradient_of(tensors[self.number])

    def write(self, tensors: Sequence[Tensor], value: Value) -> None:
        set_gradient(tensors[self.number], value, self.marks)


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


def accessors(
    reads: Sequence[Place], writes: Sequence[Place], cleared: Sequence[int]
) -> tuple[Callable[..., list[Value]], Callable[..., None]]:
    """`read(tensors)` and `write(tensors, values)` for these places, with the loops unrolled."""
    names: dict[str, Any] = {
        f.__name__: f for f in (value_of, set_value, gradient_of, set_gradient)
    }

    def source(place: Place, value: str = "") -> str:
        if isinstance(place, Entry):
            names[name := f"v{len(names)}"] = place.variables if place.item is None else place
            if place.item is None:
                return f"{name}[{place.key!r}]" + f" = {value}" * bool(value)
            return f"{name}.write((), {value})" if value else f"{name}.read(())"
        tensor = f"tensors[{place.number}]"
        if isinstance(place, TensorValue):
            return f"set_value({tensor}, {value})" if value else f"value_of({tensor})"
        return (
            f"set_gradient({tensor}, {value}, {place.marks})" if value else f"gradient_of({tensor})"
        )

    lines = [source(place, f"values[{i}]") for i, place in enumerate(writes, -len(writes))]
    lines += [f"set_gradient(tensors[{number}], None)" for number in cleared]
    exec(f"def write(tensors, values): {'; '.join(lines) or 'pass'}", names)
    return eval(f"lambda tensors: [{', '.join(map(source, reads))}]", names), names.pop("write")
