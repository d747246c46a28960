"""What a primitive is: a NumPy function, and a derivative rule for each of its inputs.

A rule is called as `rule(g, out, *inputs)`. `g` is the gradient of the loss with respect to the
result `out`, and the rule returns one input's share of it. Rules are plain NumPy, so what is
passed in decides what they do: arrays give numbers, Tensors give a derivative that can be
differentiated again, symbols give a formula, and traced values give a program.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeAlias, TypeVar

# An array, a number, or anything that stands in for one.
Value: TypeAlias = Any
Values: TypeAlias = tuple[Value, ...]
Settings: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Value]
F = TypeVar("F", bound=Callable[..., Any])

NO_SETTINGS: Settings = {}
TABLE: dict[str, "Primitive"] = {}
# What to run when a NumPy function or ufunc meets a Tensor.
OVERLOADS: dict[Callable[..., Any], Callable[..., Value]] = {}


class Family(Enum):
    """Which input elements an output element depends on."""

    ELEMENTWISE = auto()  # those at the same position, after broadcasting
    REDUCTION = auto()  # those it collapses; settings: `axis` (a tuple) and `keepdims`
    ALONG_AXIS = auto()  # those in the same line; setting: `axis` (an int from 0)
    MATRIX = auto()  # those in the same matrix; leading axes are a stack
    OTHER = auto()


class StandIn:
    """Something that takes an array's place and decides what a primitive does with it."""

    __slots__ = ()
    _rank = 0  # among several stand-ins, the highest decides

    def _apply(self, primitive: "Primitive", operands: Values, settings: Settings) -> Value:
        raise NotImplementedError

    def _own_copy(self, dtype: Any = None) -> Value:
        """The stand-in for `np.array(self, dtype)`."""
        raise NotImplementedError


class Primitive:
    """One operation. Arrays are passed by position, and settings such as `axis` by keyword."""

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
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        # For any number of inputs: one rule that returns a list of all their shares.
        self.joint_rule = joint_rule
        self.family = family
        # It only moves, picks or adds elements, so a zero in its rule means "not selected".
        self.routes = routes or selects
        # It routes, and may leave some elements out.
        self.selects = selects
        # `forward` is itself written with primitives, so it also runs on stand-ins.
        self.traceable = traceable
        # Without rules, the result is a plain array: a comparison, say.
        self.differentiable = bool(rules or joint_rule)

    def __call__(self, /, *operands: Value, **settings: Any) -> Value:
        leader = None
        for operand in operands:
            if isinstance(operand, StandIn) and (leader is None or operand._rank > leader._rank):
                leader = operand
        if leader is None:
            return self.forward(*operands, **settings)
        return leader._apply(self, operands, settings)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def row(name: str, forward: Callable[..., Value], *rules: Rule, **traits: Any) -> Primitive:
    """Add a primitive to the table."""
    TABLE[name] = Primitive(name, forward, *rules, **traits)
    return TABLE[name]


def elementwise(name: str, forward: Callable[..., Value], *rules: Rule, **traits: Any) -> Primitive:
    """Add an elementwise primitive to the table."""
    return row(name, forward, *rules, family=Family.ELEMENTWISE, **traits)


def ufunc(function: Any, *rules: Rule, forward: Any = None, **traits: Any) -> Primitive:
    """Add a NumPy ufunc to the table, so that calling it on a Tensor is recorded.

    `forward` may be the matching operator, which is ten times faster on scalars.
    """
    primitive = elementwise(function.__name__, forward or function, *rules, **traits)
    OVERLOADS[function] = primitive
    return primitive


def overloads(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """Have the decorated function run whenever one of NumPy's `functions` meets a Tensor."""

    def register(implementation: F) -> F:
        OVERLOADS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register
