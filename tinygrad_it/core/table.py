"""The table of operations. A row is a NumPy function, and a derivative rule for each input.

A rule is called as `rule(g, out, *inputs)`. `g` is the gradient of the loss with respect to the
result `out`, and the rule returns one input's share of it.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, TypeAlias

Value: TypeAlias = Any  # an array, a number, or a stand-in for one
Settings: TypeAlias = dict[str, Any]  # arguments that are no data, such as an axis
Rule: TypeAlias = Callable[..., Value]
Evaluated: TypeAlias = tuple[Value, Sequence[Rule]]  # a result, and the rules to go back with

NO_SETTINGS: Settings = {}
TABLE: dict[str, "Primitive"] = {}
# What to run when one of NumPy's functions meets a stand-in.
OVERLOADS: dict[Callable[..., Any], Callable[..., Value]] = {}


class StandIn:
    """Something that takes an array's place, and decides what an operation does with it.

    A Tensor is one: it records the operation. Since rules are plain NumPy they take stand-ins too,
    and a rule that is given Tensors yields a derivative that can be differentiated again.
    """

    __slots__ = ()

    def _apply(
        self, primitive: "Primitive", operands: Sequence[Value], settings: Settings = NO_SETTINGS
    ) -> Value:
        raise NotImplementedError


class Family(Enum):
    """Which input elements an output element depends on."""

    ELEMENTWISE = auto()  # those at the same position, after broadcasting
    REDUCTION = auto()  # those it collapses; settings: `axis` (a tuple) and `keepdims`
    ALONG_AXIS = auto()  # those in the same line; setting: `axis` (an int from 0)
    MATRIX = auto()  # those in the same matrix; leading axes are a stack
    OTHER = auto()


class Primitive:
    """One operation. Inputs are passed by position, and settings such as `axis` by keyword."""

    def __init__(
        self,
        name: str,
        forward: Callable[..., Value],
        *rules: Rule,
        joint_rule: Rule | None = None,
        family: Family = Family.OTHER,
        routes: bool = False,
        selects: bool = False,
        traceable: bool = False,
        shortcut: bool = False,
        examples: Sequence[slice | None] = (),
        notation: str | Callable[..., Value] | None = None,
        role: str = "",
        blackboard: Callable[..., Sequence[Rule | None]] | None = None,
    ) -> None:
        self.name, self.forward, self.rules = name, forward, rules
        # In place of `rules`, for any number of inputs: one rule that returns all their shares.
        self.joint_rule = joint_rule
        # Without either, the result is a plain array: a comparison, say.
        self.differentiable = bool(rules or joint_rule)
        # kernels/ may attach a faster way to the same numbers, which returns None to decline.
        self.kernel: Callable[..., Evaluated | None] | None = None

        # Traits: optional facts about the row. Backpropagation reads none of them.
        self.family = family
        self.routes = routes or selects  # it only moves, picks or adds elements
        self.selects = selects  # it routes, and may leave some elements out
        self.traceable = traceable  # `forward` is written with other rows, so it takes stand-ins
        self.shortcut = shortcut  # the rules give just what those rows' would, even at a tie
        self.examples = examples  # the axes of separate examples in the result, then in each input
        self.notation = notation  # a shorter name to show, or a formula of the inputs
        self.role = role  # "layer", "product", "normalisation", "loss" or "loss of logits"
        self.blackboard = blackboard  # a textbook's formulas, where the rules are hard to read

    def __call__(self, /, *operands: Value, **settings: Any) -> Value:
        for x in operands:
            if isinstance(x, StandIn):
                return x._apply(self, operands, settings)
        return self.evaluate(operands, settings)[0]

    def evaluate(self, inputs: Sequence[Value], settings: Settings) -> Evaluated:
        """Compute the result from plain arrays and numbers."""
        kernel, forward = self.kernel, self.forward
        if kernel and (quicker := kernel(*inputs, **settings)):
            return quicker
        value = forward(*inputs, **settings) if settings else forward(*inputs)
        return value, self.rules

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def row(name: str, forward: Callable[..., Value], *rules: Rule, **traits: Any) -> Primitive:
    """Add an operation to the table."""
    if name in TABLE:
        raise ValueError(f"the table already has a row called {name!r}. Choose another name.")
    TABLE[name] = Primitive(name, forward, *rules, **traits)
    return TABLE[name]


def elementwise(name: str, forward: Callable[..., Value], *rules: Rule, **traits: Any) -> Primitive:
    """Add an operation that treats each element by itself."""
    return row(name, forward, *rules, family=Family.ELEMENTWISE, **traits)


def ufunc(function: Any, *rules: Rule, forward: Any = None, **traits: Any) -> Primitive:
    """Add one of NumPy's elementwise functions, which from then on works on Tensors.

    `forward` may be the matching operator, which is ten times faster on single numbers.
    """
    primitive = elementwise(function.__name__, forward or function, *rules, **traits)
    OVERLOADS[function] = primitive
    return primitive
