"""A compiled step raises rather than store the NaN or overflowed gradient of a finite result.

Each traced backward pass leaves a mark, which does nothing. Once the whole program is known, the
marks whose gradients lead to something stored become checks. A gradient that is only returned may
be NaN. But an infinity may be right or may have overflowed, and an eager run tells which.
"""

import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.graph import CONSTANT, Node, topological_order
from ...core.table import Primitive, Value
from ...tensors import nans, underflow, value_of
from .errors import EagerOnly
from .program import Op, Program, Var
from .unknown import Writer


class Recipe:
    """A graph without its values, from which one with real numbers can be made for the message."""

    def __init__(self, seeds: Mapping[Node, Value], ingredients: list[Value]) -> None:
        """Adds to `ingredients` the values that cannot be computed again."""
        nodes = topological_order(seeds)[::-1]
        numbers = {node: i for i, node in enumerate(nodes)}

        def kept(value: Value) -> int:
            ingredients.append(value_of(value))
            return len(ingredients) - 1

        self.steps: list[tuple[Any, ...]] = []
        for node in nodes:
            sources = [
                (numbers.get(parent), None if parent in numbers and x is parent.value else kept(x))
                for parent, x in zip(node.parents, node.inputs, strict=True)
            ]
            self.steps.append((node.primitive, node.settings, node.name, sources))
        self.seeds = [(numbers[node], kept(g)) for node, g in seeds.items()]

    def __repr__(self) -> str:
        return f"<{len(self.steps)} nodes>"

    def seeds_from(self, ingredients: Sequence[Value]) -> dict[Node, Value]:
        nodes: list[Node] = []
        for primitive, settings, name, sources in self.steps:
            node = Node(True)
            if primitive and sources:
                parents = [CONSTANT if i is None else nodes[i] for i, _ in sources]
                pairs = zip(parents, sources, strict=True)
                inputs = [parent.value if i is None else ingredients[i] for parent, (_, i) in pairs]
                value, rules = primitive.evaluate(inputs, settings)
                node = Node(True, primitive, value, inputs, parents, settings, rules)
            node.name = name
            nodes.append(node)
        return {nodes[i]: ingredients[g] for i, g in self.seeds}


def _check(
    *operands: Value,
    gradients: int,
    given: int,
    recipe: Recipe | str | None,
    only: str = "",
    batch: tuple[int, ...] = (),
) -> Value:
    """The operands are the gradients, what their pass was given, and the recipe's ingredients.

    Under `vmap`, their shapes begin with that of the `batch`, and each example counts by itself.
    """
    end = gradients + given
    for i in np.ndindex(batch) if nans.may_be_spoilt(operands[:gradients]) else ():
        example = [x[i] if i else x for x in operands[:end]]
        if not nans.is_unexpected(found := example[:gradients], example[gradients:]):
            continue
        if isinstance(recipe, str):  # the message is known already
            raise nans.GradientError(recipe)
        if not recipe and not nans.has_nan(found):
            raise FloatingPointError("a gradient is infinite, and only an eager run can tell why.")
        if only != "isinf":
            nans.refuse_unless_steep(found, recipe.seeds_from(operands[end:]) if recipe else {})
    return np.True_


mark = Primitive("backward_pass", lambda *operands, **_: np.True_)
check = Primitive("refuse_nan", _check)


def leave_mark(
    tape: Writer, given: Sequence[Value], gradients: Sequence[Value], seeds: Mapping[Node, Value]
) -> None:
    ingredients: list[Value] = []
    recipe = Recipe(seeds, ingredients)
    settings = {"gradients": len(gradients), "given": len(given), "recipe": recipe}
    inputs = tuple(map(tape.var_of, [*gradients, *given, *ingredients]))
    tape.ops.append(Op(mark, inputs, settings, (Var(np.True_),)))


def leave_check(tape: Writer, condition: Value, message: str) -> None:
    tape.ops += alarm("isnan", [tape.var_of(np.where(condition, np.nan, 0.0))], message)


def alarm(test: str, variables: Iterable[Var], message: str | None = None) -> list[Op]:
    """A check for NaNs only, or for infinities only, if there is anything to check."""
    inputs = tuple(dict.fromkeys(variables))
    settings = {"gradients": len(inputs), "given": 0, "recipe": message, "only": test}
    return [Op(check, inputs, settings, (Var(np.True_),))] if inputs else []


def with_checks(program: Program, stored: Iterable[Var], returned: str) -> Program:
    """The program without marks. Some outputs are `stored`; the rest are tested for `returned`."""
    if mark not in program.primitives():
        return program
    program = _with_checks(program, set(stored), "")
    # The result may not be needed at all. Only for a loop is an eager run dearer than that excuse.
    ops = [_without_given(op) if op.primitive is mark else op for op in program.ops]
    return _with_checks(replace(program, ops=ops), set(program.outputs), returned)


def _without_given(op: Op) -> Op:
    inputs = op.inputs[: op.settings["gradients"]]
    return replace(op, inputs=inputs, settings=op.settings | {"given": 0, "batch": ()})


def _with_checks(program: Program, sources: set[Var], only: str) -> Program:
    """With checks of the marks' gradients that lead to `sources`, which gains all they come from.

    The marks keep their other gradients, unless this is the last round: that with an `only`.
    """
    ops = []
    for op in reversed(program.ops):
        if "body" in op.settings:
            op = _loop_with_checks(op, sources, only)
        elif not sources.isdisjoint(op.outputs):
            sources.update(op.inputs)
        ops.append(op)
    checked = []
    for op in reversed(ops):
        if op.primitive is not mark:
            checked.append(op)
            continue
        gradients = op.inputs[: op.settings["gradients"]]
        at_risk = [var for var in gradients if var in sources or (sources and _is_spoilt(var))]
        others = [var for var in gradients if var not in at_risk and not only]
        checked += _narrowed(op, check, at_risk, only) + _narrowed(op, mark, others, "isinf")
    return Program(program.inputs, checked, program.outputs).pruned()


def _narrowed(op: Op, primitive: Primitive, gradients: Sequence[Var], only: str) -> list[Op]:
    """A mark or a check of some of the gradients. An infinity needs no recipe."""
    n, settings = op.settings["gradients"], op.settings | {"gradients": len(gradients)}
    rest = op.inputs[n : n + settings["given"] if only else None]
    settings |= {"only": only, "recipe": None} if only else {}
    return [Op(primitive, (*gradients, *rest), settings, (Var(np.True_),))] if gradients else []


def _is_spoilt(var: Var) -> bool:
    return var.constant is not None and nans.may_be_spoilt([var.constant])


def _loop_with_checks(op: Op, sources: set[Var], only: str) -> Op:
    body, carries = op.settings["body"], op.settings["carries"]
    inner = {var for var, out in zip(body.outputs, op.outputs, strict=True) if out in sources}
    while True:  # a carry that leads to something stored does so from the step before as well
        checked = _with_checks(body, inner, only)
        earlier = {body.outputs[i] for i in range(carries) if body.inputs[i] in inner}
        if earlier <= inner:
            break
        inner |= earlier
    sources.update(x for x, var in zip(op.inputs, body.inputs, strict=True) if var in inner)
    return replace(op, settings=op.settings | {"body": checked})


# np.geterr() takes a third of the time of a small step, so ask only when its answer has changed.
_numpy_state = importlib.import_module("numpy._core.umath")._extobj_contextvar


def error_handling() -> tuple[bool, bool]:
    """Whether `np.errstate` lets NaN gradients through, and whether it acts on any error."""
    return _error_handling(_numpy_state.get())


@functools.lru_cache(8)
def _error_handling(state: Any) -> tuple[bool, bool]:
    actions = np.geterr()
    if np.geterrcall() is underflow.note and actions["under"] == "call":  # in a backward pass
        actions["under"] = "ignore"
    return actions["invalid"] == "ignore", not {"ignore", "warn"}.issuperset(actions.values())


def refuse_error_handling() -> None:
    if error_handling()[1]:
        raise EagerOnly(
            "np.errstate or np.seterr asks to act on floating-point errors, which a program does "
            "not see. Call it outside that block, and test its results with np.isfinite."
        )
