"""The instructions for each elementwise operation, whose operands already have one dtype."""

import math
import operator
from collections.abc import Callable
from operator import methodcaller

import numpy as np

from .expressions import BOOL, DOUBLE, INDEX, DType
from .host import HOST
from .ir import Function, Vector
from .mathematics import PARTIAL, POLYNOMIALS

# NumPy's name for what the C library computes, one number at a time, and the C library's.
FROM_C = {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "exp2", "log2", "log10")}
FROM_C |= {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
FROM_C |= {"power": "pow", "hypot": "hypot", "cbrt": "cbrt", "fmod": "fmod"}
SINGLY = {
    f"single {name}": FROM_C[name] for name in PARTIAL
}  # quicker than a series for one number
SERIES = frozenset({*POLYNOMIALS, *PARTIAL})
COSTLY = frozenset({*FROM_C, *SINGLY, *SERIES, "divide", "sqrt", "floor_divide", "remainder"})


def _sign(x: Vector) -> Vector:
    return (x > 0).choose(1, (x < 0).choose(-1, abs(x)))


def _floor_divide(x: Vector, y: Vector) -> Vector:
    """Of integers, by a divisor that has been checked to be positive."""
    quotient = x.binary("-,sdiv,udiv", y)
    return (x - quotient * y < 0).choose(quotient - 1, quotient)


OF_ANY_DTYPE: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "sign": _sign,
    "square": lambda x: x * x,
    "maximum": lambda x, y: ((x > y) | (x != x)).choose(x, y),
    "minimum": lambda x, y: ((x < y) | (x != x)).choose(x, y),
    "fmax": lambda x, y: ((x > y) | (y != y)).choose(x, y),
    "fmin": lambda x, y: ((x < y) | (y != y)).choose(x, y),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
OF_FLOATS: dict[str, Callable[..., Vector]] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: x.like(1) / x,
    "fabs": abs,
    **{f: methodcaller("intrinsic", f) for f in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "copysign": lambda x, y: x.intrinsic("copysign", y),
}
COMPARISONS: dict[str, Callable[..., Vector]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf if x.dtype.kind == "f" else x != x,
    "isfinite": lambda x: abs(x) < math.inf if x.dtype.kind == "f" else x == x,
}
_ALL: dict[str, Callable[..., Vector]] = OF_ANY_DTYPE | OF_FLOATS | COMPARISONS
_ALL |= {
    "where": Vector.choose,
    "alarm": lambda x: x,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - _floor_divide(x, y) * y,
}


def compute(name: str, dtype: DType, *operands: Vector) -> Vector:
    """Write the operation `name`, whose result has `dtype`."""
    if name == "cast":
        return cast(operands[0], dtype)
    if name in POLYNOMIALS:
        return _series(name, *operands)
    if name in PARTIAL:
        return cast(_series(name, *[cast(x, DOUBLE) for x in operands]), dtype)
    if function := FROM_C.get(name) or SINGLY.get(name):
        return _lane_by_lane(function + "f" * (dtype.itemsize == 4), *operands)
    return _ALL[name](*operands)


def cast(x: Vector, dtype: DType) -> Vector:
    source, grows = x.dtype.kind, dtype.itemsize > x.dtype.itemsize
    if dtype == x.dtype:
        return x
    if dtype == BOOL:
        return x != 0
    if dtype.kind == "f":
        to_float = {"f": "fpext" if grows else "fptrunc", "i": "sitofp"}
        return x.converted(to_float.get(source, "uitofp"), dtype)
    if source == "f":  # out of range, it gives what the processor gives, as NumPy does
        whole = x.converted("fptosi", INDEX if dtype in (INDEX, np.uint32) else np.dtype(np.int32))
        return cast(whole.made(f"freeze {whole}"), dtype)
    if source != "b" and dtype.itemsize == x.dtype.itemsize:
        return Vector(x.code, x.name, dtype, x.lanes)
    extend = "sext" if source == "i" else "zext"
    return x.converted(extend if grows or source == "b" else "trunc", dtype)


def _series(name: str, *operands: Vector) -> Vector:
    """A call to one shared copy for each width: that compiles much faster than inlining it."""
    dtype, wanted, code = operands[0].dtype, operands[0].lanes, operands[0].code
    lanes = max(HOST.lanes(dtype), wanted) if wanted > 2 else 2
    function = f"{name}.{dtype}.{lanes}"
    if function not in code.declarations:
        body = Function(code.declarations)
        xs = [Vector(body, f"%x{i}", dtype, lanes) for i in range(len(operands))]
        body.do(f"ret {POLYNOMIALS[name](*xs) if name in POLYNOMIALS else _or_from_c(name, *xs)}")
        header = f"define internal {xs[0].type} @{function}({', '.join(map(str, xs))}) #0"
        code.declarations[function] = f"{header} {{\n{body.text()}\n}}"
    first, *others = (x.resized(lanes) for x in operands)
    return first.call(function, *others).resized(wanted)


def _or_from_c(name: str, *operands: Vector) -> Vector:
    """A lane's result never depends on its neighbours."""
    result, holds = PARTIAL[name](*operands)
    code, rare = result.code, result.code.fresh("rare")
    code.unless((~(~holds).any()).name, rare)
    code.do(f"ret {result}")
    code.begin(rare)
    return holds.choose(result, _lane_by_lane(FROM_C[name], *operands))


def _lane_by_lane(function: str, *operands: Vector) -> Vector:
    first = operands[0]
    if first.lanes == 1:
        return first.call(function, *operands[1:])
    state = [(first.type, first.name)]
    with first.code.loop(first.lanes, state) as lane:
        numbers = [x.made(f"extractelement {x}, i64 {lane}", lanes=1) for x in operands]
        one = _lane_by_lane(function, *numbers)
        filled = first.made(f"insertelement {' '.join(state[0])}, {one}, i64 {lane}")
        state[0] = filled.type, filled.name
    return filled
