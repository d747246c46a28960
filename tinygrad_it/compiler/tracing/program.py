"""A straight-line program of primitives: what tracing makes, and every later stage reads."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...core.table import TABLE, Primitive, Settings, Value
from ...transforms.custom import UserPrimitive

PYTHON_NUMBERS = (bool, int, float)
_CHECKS = {
    "within", "backward_pass", "refuse_nan", "divisor", "cholesky", "inv", "pinv", "solve",
    "eigvalsh", "svdvals",
}  # fmt: skip


class Var:
    """A value whose shape and dtype are known. A constant's contents are known too."""

    __slots__ = ("constant", "dtype", "shape", "weak")

    def __init__(self, like: Value, constant: bool = False) -> None:
        # A Python number is weak: it takes on the dtype of the array that it meets.
        self.weak = type(like) in PYTHON_NUMBERS
        self.dtype: np.dtype[Any] = np.dtype(type(like)) if self.weak else like.dtype
        self.shape: tuple[int, ...] = () if self.weak else like.shape
        self.constant: Value = like if constant else None

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.weak

    def __repr__(self) -> str:
        if self.weak:
            return type(self.dtype.type().item()).__name__
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(eq=False, slots=True)
class Op:
    """One call of a primitive."""

    primitive: Primitive
    inputs: tuple[Var, ...]
    settings: Settings
    outputs: tuple[Var, ...]
    # Which inputs a gradient reaches. None were recorded under `no_grad`, or in a backward pass.
    flows: tuple[bool, ...] = ()
    # The same thing in simpler primitives, for a stage that does not know this one.
    expansion: "Program | None" = None


@dataclass(eq=False)
class Program:
    """A pure function from `inputs` to `outputs`."""

    inputs: Sequence[Var]
    ops: Sequence[Op]
    outputs: Sequence[Var]
    _sources: dict[frozenset[int], frozenset[int]] = field(default_factory=dict, init=False)

    def pruned(self, narrowed: Callable[[Op, set[Var]], Op] = lambda op, _: op) -> "Program":
        """Without unused operations. Those that stay are `narrowed` to what is needed of them."""
        needed, kept = set(self.outputs), []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.outputs) or _can_fail(op):
                kept.append(narrowed(op, needed))
                needed.update(kept[-1].inputs)
        return Program(self.inputs, kept[::-1], self.outputs)

    @cached_property
    def last_uses(self) -> list[list[Var]]:
        """For each operation, the results that nothing needs after it."""
        last: dict[Var, int] = {}
        for i, op in enumerate(self.ops):
            last |= {var: i for var in op.inputs if var in last} | dict.fromkeys(op.outputs, i)
        finished: list[list[Var]] = [[] for _ in self.ops]
        for var in last.keys() - set(self.outputs):
            finished[last[var]].append(var)
        return finished

    def reached_from(self, sources: Iterable[Var]) -> set[Var]:
        """The variables that depend on any of `sources`."""
        reached = set(sources)
        for op in self.ops:
            if not reached.isdisjoint(op.inputs):
                reached.update(op.outputs)
        return reached

    def sources(self, results: frozenset[int]) -> frozenset[int]:
        """The positions of the inputs that a gradient gets to from these outputs."""
        if results not in self._sources:
            reached = {self.outputs[i] for i in results}
            for op in reversed(self.ops):
                picked = frozenset(i for i, var in enumerate(op.outputs) if var in reached)
                if picked and op.flows:
                    rule = getattr(op.primitive, "sources", None)
                    used = rule(picked, **op.settings) if rule else range(len(op.inputs))
                    reached.update(op.inputs[i] for i in used if op.flows[i])
            self._sources[results] = frozenset(i for i, x in enumerate(self.inputs) if x in reached)
        return self._sources[results]

    def every_op(self) -> Iterator[Op]:
        """Its operations, those of its loops included."""
        for op in self.ops:
            yield op
            if "body" in op.settings:
                yield from op.settings["body"].every_op()

    @cached_property
    def has_users_rules(self) -> bool:
        """Those may read or change anything, and need not be linear in the gradient."""
        return any(isinstance(x.primitive, UserPrimitive) and any(x.flows) for x in self.every_op())

    def primitives(self) -> Iterator[Primitive]:
        return (op.primitive for op in self.every_op())

    def constants(self) -> Iterator[Value]:
        """Every constant that it uses, those of its loops included."""
        for var in (*[var for op in self.ops for var in op.inputs], *self.outputs):
            if var.constant is not None:
                yield var.constant
        for op in self.ops:
            if "body" in op.settings:
                yield from op.settings["body"].constants()

    def __repr__(self) -> str:
        return "\n".join(self._lines({}))

    def _lines(self, names: dict[Var, str]) -> Iterator[str]:
        def listed(variables: Iterable[Var], typed: bool = False) -> str:
            return ", ".join(name(var) + f": {var}" * typed for var in variables)

        def name(var: Var) -> str:
            if var.constant is not None:
                return f"<{var}>" if var.shape else str(var.constant)
            return names.setdefault(var, f"v{len(names)}")

        yield f"program({listed(self.inputs, typed=True)}):"
        for op in self.ops:
            settings = [
                f", {key}={_brief(value)}" for key, value in op.settings.items() if key != "body"
            ]
            call = f"{op.primitive.name}({listed(op.inputs)}{''.join(settings)})"
            yield f"    {listed(op.outputs, typed=True)} = {call}"
            if "body" in op.settings:
                yield from (f"        {line}" for line in op.settings["body"]._lines(names))
        yield f"    return {listed(self.outputs)}"


def _can_fail(op: Op) -> bool:
    """Whether it checks values, as a label check or an index does, and so must always run."""
    name = op.primitive.name
    if name in ("getitem", "setitem"):
        return any(var.constant is None for var in op.inputs[1 + (name == "setitem") :])
    if name in ("divide", "power", "fixed_power"):  # of Python's numbers, they raise errors
        return op.outputs[0].weak
    if "body" in op.settings:
        return any(map(_can_fail, op.settings["body"].ops))
    return name in _CHECKS or op.primitive is not TABLE.get(name)  # any other may check anything


def _brief(setting: Any) -> str:
    text = re.sub(r"\s+", " ", str(setting)).replace("slice(None, None, None)", ":")
    return text if len(text) <= 40 else f"{text[:39]}…"
