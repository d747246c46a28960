"""Where a traced function keeps state: Tensors, their gradients, and an optimizer's `Variables`.

A program is pure, so what it reads from a place is one of its inputs, and what it writes there
is one of its outputs. A Tensor is named by its number in a list, because one that was passed as
an argument can be another at the next call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from textwrap import indent
from types import CodeType
from typing import Any

from ...core.table import Value
from ...modes import Variables
from ...tensors import Tensor, inline, set_value, value_of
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
    reads: Sequence[Place], writes: Sequence[Place], cleared: Sequence[int], count: int, first: int
) -> tuple[Callable[..., list[Value]], Callable[..., None]]:
    """`read(tensors)` and `write(tensors, values)` for these places, with the loops unrolled.

    There are `count` tensors, and the values to write begin at the `first`.
    """
    names: dict[str, Any] = dict(inline.NAMES)

    def source(place: Place, new: str = "") -> str:
        if isinstance(place, Entry):
            names[name := f"v{len(names)}"] = place.variables if place.item is None else place
            if place.item is None:
                return f"{name}[{place.key!r}]" + f" = {new}" * bool(new)
            return f"{name}.write((), {new})" if new else f"{name}.read(())"
        t = f"t{place.number}"
        if isinstance(place, TensorValue):
            return (inline.SET_VALUE if new else inline.VALUE).format(t=t, new=new)
        return (inline.SET_GRADIENT if new else inline.GRADIENT).format(
            t=t, new=new, marks=place.marks
        )

    def function(lines: list[str]) -> Callable[..., Any]:
        lines = [f"[{', '.join(f't{i}' for i in range(count))}] = tensors", *lines]
        exec(compiled("def f(tensors, values=()):\n" + indent("\n".join(lines), " ")), names)
        return names.pop("f")

    lines = [source(place, f"values[{i}]") for i, place in enumerate(writes, first)]
    lines += [source(TensorGrad(number), "None") for number in cleared]
    return function([f"return [{', '.join(map(source, reads))}]"]), function(lines)


@lru_cache(64)
def compiled(source: str) -> CodeType:
    """A function that is traced again for other shapes gives the same source again."""
    return compile(source, "<jit>", "exec")
