"""Elementwise primitives as formulas, with NumPy's promotion. None means that NumPy must run it."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..tracing.program import Op, Program, Var
from . import instructions, layouts
from .expressions import BOOL, DOUBLE, INDEX, Array, DType, Number, applied, cast, number, tested
from .schedule import Schedule

_FROM_C_UP_TO = 256  # elements; past that, NumPy's vector code is worth the call
_MULTIPLIED_UP_TO = 16  # an exponent. Each factor may cost half a unit in the last place
_LOGIC = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
_LOGIC["logical_not"] = "invert"
_EXACT_IN_PYTHON = {"divide", *instructions.COMPARISONS}  # these do not round an int first


def mean_sizes(program: Program) -> dict[str, float]:
    """For each function of the C library, the elements in an average call.

    That picks one way to compute all its calls. Two ways would round differently, and then
    `np.cos(x) - np.cos(x[i])` would not be 0 at `i`.
    """
    calls, elements, waiting = Counter[str](), Counter[str](), [(program, 1)]
    for part, turns in waiting:
        for op in part.ops:
            if "body" in op.settings:
                waiting.append((op.settings["body"], turns * op.settings["length"]))
            elif op.primitive.name in instructions.FROM_C:
                calls[op.primitive.name] += turns
                elements[op.primitive.name] += turns * math.prod(op.outputs[0].shape)
    return {name: elements[name] / n for name, n in calls.items()}


def lower_elementwise(plan: Schedule, op: Op, xs: Sequence[Array]) -> Array | None:
    name, out = op.primitive.name, op.outputs[0]
    dtype = _common_dtype(op.inputs) if name in instructions.COMPARISONS else out.dtype
    if dtype is None or not all(_fits(var, dtype) for var in op.inputs):
        return None
    integers = [i for i, var in enumerate(op.inputs) if var.weak and var.dtype.kind == "i"]
    if dtype.kind == "f" and all(var.weak for var in op.inputs) and name in _EXACT_IN_PYTHON:
        for i in integers:
            plan.require(tested("less", applied("fabs", cast(xs[i], DOUBLE)), 2**53))
    if dtype.kind == "f":  # NumPy takes a Python int to float32 by way of float64
        xs = [cast(x, DOUBLE) if i in integers else x for i, x in enumerate(xs)]

    def operands(*dtypes: DType) -> list[Array]:
        # A value that is broadcast, or the same in each turn of a loop, is computed once.
        converted = [cast(x, to) for x, to in zip(xs, dtypes or [dtype] * len(xs), strict=True)]
        return [plan.settled(x, math.prod(out.shape)) for x in converted]

    if name in ("astype", "copy", "weaken"):
        return None if xs[0].dtype.kind == "f" and dtype.str[1:] == "u8" else cast(xs[0], dtype)
    if name in ("within", "divisor"):
        plan.require(_is_within(xs[0], **op.settings) if name == "within" else cast(xs[0], BOOL))
        return xs[0]
    if name == "round" and dtype.kind == "f" and not op.settings.get("decimals"):
        return applied("rint", *operands())
    if name == "finite":
        plan.require(tested("isfinite", x := plan.stored(xs[0])))
        return x
    if name == "where":
        return applied("where", *operands(BOOL, dtype, dtype))
    if name == "keep":
        x, mask = operands(dtype, BOOL)
        return applied("where", mask, x, 0)
    if name in _LOGIC or name in instructions.COMPARISONS:
        return tested(_LOGIC.get(name, name), *operands())
    if out.weak and not _python_agrees(plan, name, xs, dtype):
        return None
    is_fixed_power = name == "power" and isinstance(xs[1].expr, Number) and dtype.kind == "f"
    if is_fixed_power and not out.weak:
        power = _small_power(plan, cast(xs[0], dtype), float(xs[1].expr.value))
        if power is not None:
            return power.broadcast(out.shape)
    if name == "logaddexp":
        return _logaddexp(*[plan.stored(x) for x in operands()])
    if dtype.kind in "iu" and name in ("floor_divide", "remainder"):
        x, y = operands()
        plan.require(tested("greater", y, 0))
        return applied(name, x, applied("maximum", y, 1))
    if name in ("left_shift", "right_shift"):
        is_small = isinstance(xs[1].expr, Number) and 0 <= xs[1].expr.value < 8 * dtype.itemsize
        return applied(name, *operands()) if is_small else None
    is_native = name in instructions.OF_ANY_DTYPE or (
        dtype.kind == "f"
        and (
            name in instructions.OF_FLOATS
            or name in instructions.SERIES
            or (name in instructions.FROM_C and plan.mean_sizes[name] <= _FROM_C_UP_TO)
        )
    )
    if not is_native:
        return None
    xs = operands()
    if name in instructions.SERIES and layouts.has_short_rows(applied(name, *xs)):
        return plan.stored(applied(name, *map(plan.stored, xs)))  # as one long row
    is_single = f"single {name}" in instructions.SINGLY and plan.mean_sizes[name] == 1
    result = applied(f"single {name}" if is_single else name, *xs)
    if out.weak and name == "power":  # Python raises, or goes complex
        result = plan.stored(result)
        plan.require(tested("isfinite", result))
    return result


def _common_dtype(variables: Sequence[Var]) -> DType | None:
    dtype = np.result_type(*[v.dtype.type().item() if v.weak else v.dtype for v in variables])
    loses_digits = dtype.kind == "f" and all(var.dtype.kind != "f" for var in variables)
    return None if loses_digits else dtype


def _fits(var: Var, dtype: DType) -> bool:
    """NumPy does not wrap a Python int around, as a cast would."""
    if not var.weak or var.dtype.kind != "i" or dtype.kind not in "iu":
        return True
    if var.constant is None:
        return bool(dtype == INDEX)
    return bool(np.iinfo(dtype).min <= var.constant <= np.iinfo(dtype).max)


def _python_agrees(plan: Schedule, name: str, xs: Sequence[Array], dtype: DType) -> bool:
    """For arithmetic on Python numbers alone: require what makes it the same as the processor's."""
    if name == "divide":
        plan.require(cast(xs[1], BOOL))
    if dtype.kind == "i" and name in ("add", "subtract", "multiply", "negative"):
        exact = applied(name, *[cast(x, DOUBLE) for x in xs])
        plan.require(tested("less", applied("fabs", exact), 2**62))
    if dtype.kind == "i" and name == "power":  # a negative exponent would give a float
        plan.require(tested("greater_equal", cast(xs[1], INDEX), 0))
    return dtype.kind != "i" or name != "power"


def _small_power(plan: Schedule, x: Array, exponent: float) -> Array | None:
    """A whole or a half power, by products and a root."""
    if name := {2: "square", 0.5: "sqrt", -1: "reciprocal"}.get(exponent):
        return applied(name, x)  # as NumPy has them, at -inf and -0.0 too
    if not exponent:
        return number(1, x.dtype, x.shape)
    if exponent * 2 % 1 or not abs(exponent) <= _MULTIPLIED_UP_TO:
        return None
    if exponent == 1:
        return x
    x = plan.stored(x)
    if exponent % 1:  # unlike a root, such a power is the same at -inf as at inf, and at ±0
        x = applied("where", tested("isinf", x), math.inf, applied("add", x, 0))
    x = plan.stored(applied("reciprocal", x)) if exponent < -0.5 else x
    factors = [applied("sqrt", x)] if exponent % 1 else []
    for digit in f"{int(abs(exponent)):b}"[::-1]:
        factors += [x] * int(digit)
        x = applied("square", x)
    product = functools.reduce(functools.partial(applied, "multiply"), factors)
    return applied("reciprocal", product) if exponent == -0.5 else product


def _logaddexp(x: Array, y: Array) -> Array:
    gap = applied("negative", applied("fabs", applied("subtract", x, y)))
    gap = applied("where", tested("equal", x, y), 0, gap)  # for infinities
    return applied("add", applied("maximum", x, y), applied("log1p", applied("exp", gap)))


def _is_within(x: Array, low: float, high: float, whole: bool, **_: str) -> Array:
    x = x if x.dtype.kind == "f" else cast(x, INDEX)
    good = applied("bitwise_and", tested("greater_equal", x, low), tested("less_equal", x, high))
    if whole and x.dtype.kind == "f":
        return applied("bitwise_and", good, tested("equal", x, applied("floor", x)))
    return good
