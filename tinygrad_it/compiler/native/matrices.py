"""Linear systems, determinants and Cholesky factors.

A matrix is factorised once, however many operations use it or its transpose. Where a pivot is
doubtful, NumPy does that one operation again, and gives its own answer or its own error.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..tracing.program import Op
from .elimination import Factors, back_end, diagonal_of
from .expressions import DOUBLE, Array, applied, cast, tested
from .schedule import Schedule

_DOUBTFUL = 1e-11  # a pivot this small beside its column may be nothing but rounding
_HUGE = 1e100  # with larger or smaller columns, the order of the steps decides what overflows
_LAPACK_FROM = 600  # rows
_LOG_RANGE = 600  # of a determinant that is safe to multiply by
Found = tuple[Array, Array]  # a formula or new memory, and where that can be trusted


def lower_matrix(plan: Schedule, op: Op, xs: Sequence[Array], into: Array | None) -> Array | None:
    out = op.outputs[0]
    if any(x.dtype.kind != "f" for x in xs) or xs[0].shape[-1] >= _LAPACK_FROM:
        return None
    xs = [plan.stored(x) for x in xs]
    a, *right = (cast(x, DOUBLE) for x in xs)  # as NumPy does
    if right:
        is_one = math.prod(a.shape[:-2]) == 1
        a = a.reshaped(a.shape[-2:]) if is_one else a.broadcast((*out.shape[:-1], a.shape[-1]))  # type: ignore[assignment]
        right = [right[0].broadcast(out.shape)]
    found, trusted = OPERATIONS[op.primitive.name](plan, a, *right, **op.settings)
    result = plan.or_numpys(op, xs, cast(found, out.dtype), trusted, into)
    if op.primitive.name == "cholesky":
        plan.factors[cast(result, DOUBLE)] = _triangle(plan, cast(result, DOUBLE), lower=True)
    return result


def _triangle(plan: Schedule, a: Array, lower: bool) -> Factors:
    def solved(b: Array, transposed: bool) -> Array:
        return back_end(a).substituted(plan, a.mT if transposed else a, b, lower != transposed)

    return Factors(
        diagonal_of(a), [], solved, tested("greater", applied("fabs", diagonal_of(a)), 0)
    )


def _factors(plan: Schedule, a: Array) -> Factors:
    if a not in plan.factors and (known := plan.factors.get(a.mT)) and known.transposes:
        return known._replace(solved=lambda b, transposed: known.solved(b, not transposed))
    if a not in plan.factors:
        factors = back_end(a).lu(plan, a)
        sizes = plan.reduced("maximum", applied("fabs", a), [len(a.shape) - 2])
        least = applied("multiply", sizes, _DOUBTFUL)
        trusted = tested("greater", applied("fabs", factors.diagonal), least)
        for is_in_range in tested("less", sizes, _HUGE), tested("greater", sizes, 1 / _HUGE):
            trusted = applied("bitwise_and", trusted, is_in_range)
        plan.factors[a] = factors._replace(trusted=trusted)
    return plan.factors[a]


def _solve(plan: Schedule, a: Array, b: Array, lower: bool | None = None) -> Found:
    factors = _factors(plan, a) if lower is None else _triangle(plan, a, lower)
    return factors.solved(b, False), factors.trusted


def _inverse(plan: Schedule, a: Array) -> Found:
    """By way of the transpose, rows are exchanged last, and the identity's zeros save work."""
    factors, identity = _factors(plan, a), plan.constant(np.eye(a.shape[-1])).broadcast(a.shape)
    found = factors.solved(identity, factors.transposes)
    return found.mT if factors.transposes else found, factors.trusted


def _sign_and_log(plan: Schedule, a: Array) -> tuple[Array, Array, Array]:
    factors, last = _factors(plan, a), [len(a.shape) - 2]
    sign = plan.reduced("multiply", applied("sign", factors.diagonal), last)
    for flips in factors.flips:
        flipped = plan.reduced("bitwise_xor", flips, last)
        sign = plan.stored(applied("where", flipped, applied("negative", sign), sign))
    log = plan.reduced("add", applied("log", applied("fabs", factors.diagonal)), last)
    return sign, plan.stored(log), factors.trusted


def _slogdet(plan: Schedule, a: Array) -> Found:
    sign, log, trusted = _sign_and_log(plan, a)
    is_sign = plan.constant(np.array([True, False]))
    return applied("where", is_sign, sign.with_axis(None), log.with_axis(None)), trusted


def _determinant(plan: Schedule, a: Array) -> Found:
    sign, log, trusted = _sign_and_log(plan, a)
    return applied("multiply", sign, applied("exp", log)), trusted


def _cofactors(plan: Schedule, a: Array) -> Found:
    """Both factors come from one LU, so their errors cancel even if `a` is nearly singular."""
    determinant, trusted = _determinant(plan, a)
    size = applied("fabs", _sign_and_log(plan, a)[1]).with_axis(None)
    scale = plan.stored(determinant).with_axis(None).with_axis(None)
    found = applied("multiply", scale, _inverse(plan, a)[0].mT)
    is_finite = plan.reduced("bitwise_and", tested("isfinite", found), [len(a.shape) - 1])
    trusted = applied("bitwise_and", trusted, tested("less", size, _LOG_RANGE))
    return found, applied("bitwise_and", trusted, is_finite)


def _cholesky(plan: Schedule, a: Array) -> Found:
    factor = back_end(a).cholesky(plan, a.mT).mT
    least = applied("multiply", applied("fabs", diagonal_of(a)), _DOUBTFUL)
    trusted = tested("greater", applied("square", diagonal_of(factor)), least)
    return applied("where", plan.constant(np.tri(a.shape[-1], dtype=bool)), factor, 0), trusted


OPERATIONS: dict[str, Callable[..., Found]] = {
    "solve": _solve,
    "solve_triangular": _solve,
    "inv": _inverse,
    "slogdet": _slogdet,
    "det": _determinant,
    "cofactors": _cofactors,
    "cholesky": _cholesky,
}
