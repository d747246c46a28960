"""`primitive`: an operation of the user's own, with checks around its forward and its rules."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array, frozen, read_only
from ..arraylike.in_place import example_of
from ..arraylike.operators import Operand
from ..core.graph import Node
from ..core.table import Family, Primitive, Rule, StandIn, Value
from ..tensors import Tensor, value_of
from ..tensors.conversion import call_as_on_arrays
from ..trees import tree_map

# What code that is written for real arrays raises when it is given a stand-in.
STAND_IN_ERRORS = (TypeError, ValueError, AttributeError)
in_forward_mode = ContextVar("in_forward_mode", default=False)


def primitive(
    forward: Callable[..., Any],
    *rules: Rule | None,
    name: str | None = None,
    elementwise: bool = False,
) -> Primitive:
    """Define an operation by its NumPy `forward` and one `rule(g, out, *inputs)` for each input.

    A rule returns that input's gradient; None stands for an input that has none. Keywords are
    passed on to `forward` and the rules. `elementwise=True` promises that each element of the
    result, and of a rule's, depends only on the elements at its position. Then `np.where` can hide
    its NaNs, and `vmap` calls it once for all examples.
    With no rules, as when it decorates a function, they are left to `defvjp`.

    >>> from tinygrad_it import grad
    >>> cube = primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="cube")
    >>> grad(cube)(2.0)
    array(12.)
    """
    name = name or getattr(forward, "__name__", "primitive").strip("<>")
    if not callable(forward) or not all(r is None or callable(r) for r in rules):
        raise TypeError("primitive takes a forward function, then one rule for each of its inputs.")
    family = Family.ELEMENTWISE if elementwise else Family.OTHER
    return _with_rules(UserPrimitive(name, _Forward(forward), family=family), rules)


def defvjp(operation: Primitive, *makers: Callable[..., Rule] | None) -> None:
    """Give a `primitive` its rules afterwards, as in HIPS autograd: `maker(out, *inputs)(g)`.

    >>> from tinygrad_it import grad
    >>> @primitive
    ... def cube(x):
    ...     return x**3
    >>> defvjp(cube, lambda out, x: lambda g: g * 3 * x**2)
    >>> grad(cube)(2.0)
    array(12.)
    """
    are_rules = makers and all(maker is None or callable(maker) for maker in makers)
    if not isinstance(operation, UserPrimitive) or not are_rules:
        raise TypeError("defvjp takes what primitive returned, then one rule for each input.")
    if operation.rules:  # graphs and compiled programs hold them
        raise ValueError(f"{operation.name} has its rules already. Define the primitive again.")
    _with_rules(operation, [maker and _as_rule(maker) for maker in makers])
    operation.makers = makers


def _as_rule(maker: Callable[..., Rule]) -> Rule:
    return lambda g, /, *values, **settings: maker(*values, **settings)(g)


def _with_rules(operation: Primitive, rules: Sequence[Rule | None]) -> Primitive:
    operation.rules = tuple([_CheckedRule(x, operation.name, i) for i, x in enumerate(rules)])
    operation.differentiable = True
    return operation


class UserPrimitive(Primitive):
    """What `primitive` returns."""

    makers: Sequence[Callable[..., Rule] | None] = ()

    def __call__(self, /, *operands: Value, **settings: Any) -> Value:
        if len(operands) != len(self.rules):
            raise TypeError(
                f"{self.name} has {len(self.rules)} rule(s) but was given {len(operands)} "
                "input(s). Give one rule for each input, to primitive or defvjp, and pass settings "
                "by keyword."
            )
        operands = tuple([x if type(x) in (int, float) else as_array(x) for x in operands])
        out = super().__call__(*operands, **(settings and tree_map(self._setting, settings)))
        is_recorded = self.makers and isinstance(out, Tensor) and out.requires_grad
        if is_recorded and not isinstance(value_of(out), StandIn):
            out.node.rules = [self._rule_now(out.node, i) for i in range(len(operands))]
        return out

    def _rule_now(self, node: Node, i: int) -> Rule:
        """As in autograd, a maker may read what this very call has left behind."""
        if not (node.parents[i].requires_grad and (maker := self.makers[i])):
            return self.rules[i]
        made = maker(*map(read_only, (node.value, *node.inputs)), **node.settings)
        return _CheckedRule(lambda g, /, *_, **__: made(g), self.name, i)

    def _setting(self, value: Any) -> Any:
        if isinstance(value, StandIn):
            raise TypeError(f"pass Tensors to {self.name} by position: a keyword has no rule.")
        return frozen(value) if isinstance(value, np.ndarray) else value


class _Forward:
    """Keeps the user's code from writing to the graph's arrays, now or later."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.function = forward

    def __call__(self, *inputs: Value, **settings: Any) -> Value:
        result = self.function(*map(read_only, inputs), **settings)
        if isinstance(result, StandIn):
            raise TypeError(
                "a primitive's forward used a Tensor that is not one of its inputs, so no rule "
                "covers it. Pass that Tensor as an input."
            )
        result = as_array(result)
        return frozen(result, None if result.dtype.kind == "f" else float)


class _CheckedRule:
    def __init__(self, rule: Rule | None, name: str, position: int) -> None:
        self.function, self.name, self.position = rule, name, position

    def __call__(self, g: Value, out: Value, *inputs: Value, **settings: Any) -> Value:
        culprit = f"the rule of {self.name} for input {self.position}"
        if self.function is None:
            raise TypeError(f"{culprit} is None, but that input needs a gradient. Detach it.")
        # Each of these may be shared, so the rule gets handles and views of its own.
        arguments = [+x if isinstance(x, Operand) else read_only(x) for x in (g, out, *inputs)]
        try:
            share = call_as_on_arrays(self.function, *arguments, **settings)
        except STAND_IN_ERRORS:
            traced = [x for x in arguments if hasattr(x, "as_one_operation")]
            if not traced or any(isinstance(x, Tensor) for x in arguments):
                raise
            # It needs real numbers, for `math` or SciPy perhaps, so the program will call it.
            share = traced[0].as_one_operation(culprit, self.function, arguments, settings)
        if share is None:
            raise TypeError(f"{culprit} returned None instead of a gradient.")
        share = as_array(share)
        if isinstance(share, Tensor) and not any(isinstance(x, Tensor) for x in arguments):
            share = share.numpy()  # it read a Tensor from outside, and only numbers are wanted
        wanted = np.shape(inputs[self.position])
        if share.shape != wanted and not share.shape == out.shape == _broadcast_shape(inputs):
            raise ValueError(f"{culprit} returned shape {share.shape}, but the input has {wanted}.")
        is_transposed = in_forward_mode.get() and getattr(g, "requires_grad", False)
        if is_transposed and not self._is_linear(share, (g, out, *inputs), settings):
            raise TypeError(
                f"{culprit} is not a recorded linear function of g, as jvp needs, and a jacobian "
                "with more results than arguments. It may clip g, ignore it, or use no_grad or "
                ".numpy(). Change that, or use grad or vjp."
            )
        return share if isinstance(share, StandIn) else frozen(share)

    def _is_linear(self, share: Value, arguments: Sequence[Value], settings: Any) -> bool:
        g, *rest = values = list(map(value_of, arguments))
        # A trace sees one example, so it tries a factor at which any clipping shows.
        k = -(2.0**30) if any(isinstance(x, StandIn) for x in values) else -0.5
        again = self(k * g, *rest, **settings) / k if getattr(share, "requires_grad", 0) else 0
        again, share = example_of(again), example_of(share)
        return not np.inf > np.linalg.norm(again - share) > 1e-2 * np.linalg.norm(share)


def _broadcast_shape(inputs: tuple[Value, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*map(np.shape, inputs))
    except ValueError:
        return None
