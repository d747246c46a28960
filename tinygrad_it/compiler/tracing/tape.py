"""The tape that traced operations are written on."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from ...arraylike.arrays import frozen, refuse_foreign
from ...arraylike.dispatch import shape_error
from ...core import rules as p
from ...core.graph import clock
from ...core.table import Family, Primitive, Settings, Value
from ...modes import current_tracer
from .bundles import Bundle, Bundled
from .errors import EagerOnly, TracingError, refusal
from .indices import without_masks
from .numpy_calls import refuse_masked
from .program import PYTHON_NUMBERS, Op, Program, Var
from .roots import spelled_out_power
from .traced import Traced

# Is given a primitive that calls a `function` of the user's, its settings, and what runs it.
watch_forward: ContextVar[Callable[..., Any] | None] = ContextVar("watch_forward", default=None)

# An object array that meets a large array takes an operation for each of that one's elements.
_MOST_OPS_ON_ELEMENTS = 5000


class Tape:
    """A program in the making. Tapes nest: a loop's body is written while its caller's is open."""

    def __init__(self, is_expansion: bool = False) -> None:
        self.is_expansion = is_expansion  # of one primitive into simpler ones
        self.order = next(clock)  # an inner tape is newer than those around it
        self.is_open = True
        self.ops: list[Op] = []
        # Each outer tape's variable that is used here, with the input that it becomes.
        self.captured: dict[Var, tuple[Var, Traced]] = {}
        self.refusals: list[TracingError] = []  # raised by its values, and perhaps caught since
        self.taken_apart: list[tuple[Traced, Var]] = []  # into object arrays, and as they were then

    def check_open(self) -> None:
        if not self.is_open:
            raise refusal(
                "this value was made inside jit, vmap or scan and kept by a side effect, such as "
                "list.append, so it holds no numbers. Return it from the function instead."
            )

    def new_input(self, like: Value) -> Traced:
        example = like.current().example if isinstance(like, Traced) else like
        return Traced(self, Var(example), example)

    def var_of(self, value: Value) -> Var:
        """The variable that stands for a traced value or a constant on this tape."""
        if not isinstance(value, Traced):
            return Var(value if type(value) in PYTHON_NUMBERS else frozen(value), constant=True)
        value = value.current()
        if value.tape is self or value.variable.constant is not None:
            return value.variable
        value.tape.check_open()
        if value.variable not in self.captured:
            self.captured[value.variable] = Var(value.example), value.__copy__()
        return self.captured[value.variable][0]

    def apply(self, primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Any:
        """Write an operation on the innermost tape that its operands belong to."""
        tape: Any = self
        for operand in operands:
            if isinstance(operand, Traced) and operand.current().tape.order > tape.order:
                tape = operand.tape
        tape.check_open()
        if calls_users_code(primitive) and (tracer := current_tracer()):
            inner = vars(tracer)["tape"]  # a loop calls it at each step, whatever its inputs
            tape = inner if inner.order > tape.order else tape
        if tape.taken_apart and len(tape.ops) > _MOST_OPS_ON_ELEMENTS:
            raise refusal(f"over {_MOST_OPS_ON_ELEMENTS:,} operations, too many to compile.")
        if calls_users_code(primitive) and (watch := watch_forward.get()):
            return watch(primitive, settings, partial(tape.write, primitive, operands, settings))
        return tape.write(primitive, operands, settings)

    def write(self, primitive: Primitive, operands: Sequence[Value], settings: Settings) -> Any:
        operands = [_as_operand(primitive, operand) for operand in operands]
        if primitive.name in ("getitem", "setitem", "scatter"):
            operands, settings = without_masks(primitive.name, operands, settings)
        inputs = tuple(map(self.var_of, operands))
        examples = [x.example if isinstance(x, Traced) else x for x in operands]
        expansion, is_power = None, primitive in (p.power, p.fixed_power) and not self.is_expansion
        try:
            with np.errstate(all="ignore"):
                if is_power and (power := spelled_out_power(inputs, examples)):
                    expansion = _expand(power, operands, settings)[0]
                    result = primitive.forward(*examples)
                elif primitive.traceable:
                    expansion, result = _expand(primitive.forward, operands, settings)
                else:
                    result = _example_result(primitive, operands, examples, settings)
        except ValueError as error:
            raise shape_error(primitive, tuple(examples), error) from None
        results = result if isinstance(primitive, Bundled) else (result,)
        outputs = tuple(map(Var, results))
        is_of_ints = is_power and all(var.dtype.kind != "f" for var in inputs)
        if is_of_ints and type(result) is float and inputs[1].constant is None:
            raise refusal("a power of ints is a float only at times. Write 2.0**n.", EagerOnly)
        if is_of_ints and _may_be_a_square_of_bools(*inputs):
            raise refusal("a power of bools has no fixed dtype. Convert them first.", EagerOnly)
        self.ops.append(Op(primitive, inputs, settings, outputs, expansion=expansion))
        traced = [Traced(self, var, value) for var, value in zip(outputs, results, strict=True)]
        return Bundle(traced) if isinstance(primitive, Bundled) else traced[0]


def _may_be_a_square_of_bools(base: Var, exponent: Var) -> bool:
    """NumPy gives that as int8 for an array, but other powers, and a number's, as int64."""
    is_open = exponent.weak and (exponent.constant is None or not base.shape)
    return base.dtype.kind == "b" and not base.weak and is_open


def calls_users_code(primitive: Primitive) -> bool:
    return hasattr(primitive.forward, "function")


def _expand(
    forward: Callable[..., Value], operands: Sequence[Value], settings: Settings
) -> tuple[Program, Value]:
    inner = Tape(is_expansion=True)
    inputs = [inner.new_input(operand) for operand in operands]
    variables = [x.variable for x in inputs]
    result = forward(*inputs, **settings)
    for op in inner.ops:
        op.flows = (True,) * len(op.inputs)
    example = result.example if isinstance(result, Traced) else result
    return Program(variables, inner.ops, [inner.var_of(result)]), example


def _example_result(
    primitive: Primitive, operands: Sequence[Value], examples: Sequence[Value], settings: Settings
) -> Value:
    forward = getattr(primitive, "sketch", None) or (
        lambda *xs, **_: primitive.evaluate(xs, settings)[0]
    )
    try:
        return forward(*examples, **settings)
    except (ArithmeticError, IndexError, ValueError) as error:
        # An example need not be the real value: after a loop, it is that of the first step. If
        # the real one is at fault too, the program will raise this when it runs.
        try:
            return forward(*map(_harmless, operands), **settings)
        except Exception:
            raise error from None


def _harmless(x: Value) -> Value:
    if not isinstance(x, Traced):
        return x
    if x.variable.weak:
        return type(x.example)(1)
    if x.dtype.kind == "f" and x.ndim > 1 and x.shape[-1] == x.shape[-2]:
        return np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape)
    return np.full(x.shape, x.dtype.kind == "f", x.dtype)


def _as_operand(primitive: Primitive, x: Value) -> Value:
    if not isinstance(x, Traced):
        refuse_foreign(x)
        refuse_masked(x)
        return x if type(x) in PYTHON_NUMBERS else np.asarray(x)
    if x.variable.weak and primitive.family is not Family.ELEMENTWISE:  # it has no array methods
        return x if isinstance(primitive, Bundled) else p.astype(x, dtype=x.dtype)
    return x
