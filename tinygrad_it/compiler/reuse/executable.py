"""A program made ready to run: natively if llvmlite is usable, and otherwise on NumPy."""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.table import Rule, StandIn, Value
from ...optional import obstacle_to_native_code
from ...tensors import value_of
from ...trees import Structure, flatten, unflatten
from ..tracing.bundles import Bundle, Bundled
from ..tracing.calls import trace
from ..tracing.errors import EagerOnly
from ..tracing.program import Program, Var
from ..tracing.replay import pull_back, reach_back, replay
from ..tracing.tape import calls_users_code

BACKENDS = ("native", "numpy")


def default_backend() -> str:
    return "numpy" if obstacle_to_native_code() else "native"


class Executable:
    """Its outputs share memory with nothing."""

    def __init__(self, program: Program, backend: str, goes_back: bool = False) -> None:
        # A gradient computes values again, but the user's code might not give the same twice.
        opaque = [op for op in program.ops if goes_back and calls_users_code(op.primitive)]
        self.saved = [var for op in opaque for var in op.outputs]  # its last outputs
        if self.saved:
            program = Program(program.inputs, program.ops, [*program.outputs, *self.saved])
        self.program, self.backend = program, backend
        self._derivatives: dict[Any, tuple[Executable, Structure]] = {}
        self.finds_the_same: Callable[[], bool] = lambda: True  # in its loops' primitives
        self._lock = threading.RLock()  # native code has one workspace
        # Gives None for whatever it cannot do, such as strided inputs or an index out of range.
        self.quickly: Callable[..., Sequence[Value] | None] = lambda *inputs: None
        if backend == "native":
            from ..native import versions

            self._versions = versions(program)
            native = next(self._versions, None)
            self.quickly, self.backend = native or self.quickly, "native" if native else "numpy"

    def accepts(self, inputs: Sequence[Value]) -> bool:
        pairs = zip(inputs, self.program.inputs, strict=True)
        return all(Var(x).signature == var.signature for x, var in pairs)

    def __call__(self, inputs: Sequence[Value]) -> Sequence[Value]:
        with self._lock:
            outputs = self.quickly(*inputs)
            return self.carefully(inputs) if outputs is None else outputs

    def carefully(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """Run it on inputs that `quickly` turned down. NumPy has the last word, and the errors."""
        if self.backend == "native":
            tidy = [x if Var(x).weak else np.require(x, requirements=("C", "A")) for x in inputs]
            if any(a is not b for a, b in zip(tidy, inputs, strict=True)):
                outputs = self.quickly(*tidy)
                if outputs is not None:
                    return outputs
            with self._lock:
                self.quickly = (slower := next(self._versions, None)) or self.quickly
            if slower and (outputs := slower(*tidy)) is not None:
                return outputs
        with np.errstate(all="ignore"):
            outputs = replay(self.program, inputs)
        return [np.array(x, order="C")[()] if isinstance(x, np.ndarray) else x for x in outputs]

    def back(
        self, go: Rule, out: Value, inputs: Sequence[Value], wanted: Sequence[int], *seeds: Any
    ) -> list[Value]:
        """`pull_back` or `reach_back`, compiled when first needed. It answers for every input."""
        if not self.finds_the_same():
            raise RuntimeError(
                "the gradient of a compiled loop runs its primitives again, but something that one "
                "reads has changed since. Call backward() first, or pass that in by keyword."
            )
        saved = value_of(out)[-len(self.saved) :] if self.saved else ()
        values, structure = flatten([list(inputs), list(saved), *map(list, seeds)])

        def derivative(*values: Value) -> list[Value]:
            inputs, saved, *seeds = unflatten(structure, values)
            program = _knowing(self.program, dict(zip(self.saved, saved, strict=True)))
            shares = dict(zip(wanted, go(program, inputs + saved, wanted, *seeds), strict=True))
            return [shares.get(i) for i in range(len(inputs))]

        # A stand-in is of a higher derivative, or of a trace.
        if self.program.has_users_rules or any(isinstance(x, StandIn) for x in values):
            return derivative(*values)
        key = go, wanted, structure
        if key not in self._derivatives:
            call = trace(derivative, values)
            self._derivatives[key] = Executable(call.program, self.backend), call.structure
        run, layout = self._derivatives[key]
        try:
            return unflatten(layout, run(values))
        except EagerOnly:  # it underflows
            return derivative(*values)


def _knowing(program: Program, saved: dict[Var, Value]) -> Program:
    """With the `saved` results as its last inputs, and only the rules of what computed them."""
    ops = []
    for op in program.ops:
        if saved.keys().isdisjoint(op.outputs):
            ops.append(op)
        elif any(op.flows):
            ops.append(replace(op, primitive=copy.copy(op.primitive)))
            ops[-1].primitive.forward = _giving(saved[op.outputs[0]])
    return Program([*program.inputs, *saved], ops, program.outputs) if saved else program


def _giving(result: Value) -> Callable[..., Value]:
    return lambda *inputs, **settings: result


def _rule(
    g: Bundle, out: Value, *inputs: Value, run: Executable, wanted: Sequence[int], **_: Any
) -> list[Value]:
    return run.back(pull_back, out, inputs, wanted, g, g.reads)


def _reach_rule(
    reach: Bundle, out: Value, *inputs: Value, run: Executable, wanted: Sequence[int], **_: Any
) -> list[Value]:
    return run.back(reach_back, out, inputs, wanted, reach)


# A compiled call as one node of the caller's graph.
compiled_call = Bundled("jit", lambda *inputs, run, **_: Bundle(run(inputs)), joint_rule=_rule)
compiled_call.reach_rule = _reach_rule
compiled_call.sources = lambda results, run, **_: run.program.sources(results)
compiled_call.scales = lambda run, **_: not run.program.has_users_rules
