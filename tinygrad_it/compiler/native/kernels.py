"""The steps of a native program, and how a kernel's loops are arranged."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ..tracing.program import Op
from .expressions import Apply, Array, Buffer, Expr, Load, Shape, loads, replaced

Places: TypeAlias = list[tuple[Buffer, int]]  # each with an offset into it


@dataclass(eq=False)
class Kernel:
    """A nest of loops over `shape`, outermost first, that stores each formula at each position."""

    shape: Shape
    stores: list[tuple[Load, Expr]]
    # With this, a store combines the values along the axes on which its target has stride 0.
    reduction: str | None = None
    vector_axis: int | None = -1
    adds: bool = False  # it adds to what the target holds

    def all_loads(self) -> Iterator[Load]:
        """What it reads, and its targets."""
        for target, expr in self.stores:
            yield from loads(expr)
            yield from loads(target)

    def pattern(self, in_memory: Container[Buffer]) -> tuple[Any, Places]:
        """What kernels with the same code have in common, and where this one's arrays are."""
        first: dict[Buffer, tuple[int, int]] = {}

        def change(load: Load) -> Any:
            number, offset = first.setdefault(load.buffer, (len(first), load.offset))
            return number, load.dtype, load.offset - offset, load.strides, load.pick

        stores = tuple([(replaced(to, change), replaced(x, change)) for to, x in self.stores])
        stored = tuple([to.buffer in in_memory for to, _ in self.stores])
        pattern = self.shape, stores, stored, self.reduction, self.vector_axis, self.adds
        return pattern, [(buffer, offset) for buffer, (_, offset) in first.items()]

    def collapsed(self) -> "Kernel":
        """With no axis of length 1, and neighbours joined where one loop can serve both."""
        patterns = {load.strides for load in self.all_loads()}
        vector_axis = len(self.shape) - 1 if self.vector_axis == -1 else self.vector_axis
        groups: list[list[int]] = []
        for axis, n in enumerate(self.shape):
            outer = groups[-1][-1] if groups else None
            if n == 1:
                continue
            if outer not in (None, vector_axis) and all(s[outer] == s[axis] * n for s in patterns):
                groups[-1].append(axis)
            else:
                groups.append([axis])

        def change(load: Load) -> Load:
            return load._replace(strides=tuple([load.strides[group[-1]] for group in groups]))

        return replace(
            self,
            shape=tuple([math.prod(self.shape[axis] for axis in group) for group in groups]),
            stores=[(replaced(to, change), replaced(expr, change)) for to, expr in self.stores],
            vector_axis=next((i for i, group in enumerate(groups) if vector_axis in group), None),
        )


@dataclass(eq=False)
class Require:
    """Give up unless `condition` holds. NumPy then runs the program, and raises its own error."""

    condition: Load


@dataclass(eq=False)
class Callback:
    """An operation that NumPy runs."""

    op: Op
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    unless: Load | None = None  # a flag, which says that the outputs are right already


@dataclass(eq=False)
class Routine:
    """One of `factorising`'s functions, called on each matrix of some stacks."""

    function: Callable[..., None]
    stacks: Sequence[Array]
    numbers: Sequence[int]


@dataclass(eq=False)
class Loop:
    length: int
    steps: "list[Step]" = field(default_factory=list)
    # For each carry: this step's and the next one's, which point in turn to the last two.
    carries: list[tuple[Buffer, Buffer, Buffer, Buffer]] = field(default_factory=list)
    # A pointer that moves: the row, the buffer that it is in, its offset, and its stride.
    rows: list[tuple[Buffer, Buffer, int, int]] = field(default_factory=list)


Step: TypeAlias = Kernel | Require | Callback | Routine | Loop


def is_alarm(expr: Expr) -> bool:
    """Such a store sets one flag for the whole kernel, and only where its operand holds."""
    return isinstance(expr, Apply) and expr.name == "alarm"


def buffers_of(step: Step) -> Iterator[Buffer]:
    """What a step touches, apart from the steps inside it."""
    if isinstance(step, Kernel):
        yield from (load.buffer for load in step.all_loads())
    elif isinstance(step, Require):
        yield step.condition.buffer
    elif isinstance(step, Callback):
        yield from (x.buffer for a in (*step.inputs, *step.outputs) for x in loads(a.expr))
        yield from [step.unless.buffer] if step.unless else []
    elif isinstance(step, Routine):
        yield from (x.expr.buffer for x in step.stacks)
    else:
        yield from (buffer for carry in step.carries for buffer in carry[2:])
        yield from (row[1] for row in step.rows)


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps in order. A loop comes both before and after those inside it."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from every_step(step.steps)
            yield step
