"""HIPS autograd's names, with its arguments, so that a program for it changes only its imports."""

from collections.abc import Callable, Sequence
from typing import Any

from .transforms.custom import defvjp, primitive
from .transforms.derivatives import (
    Function,
    elementwise_grad,
    grad,
    hessian,
    hvp,
    jacobian,
    of_one,
    value_and_grad,
)
from .transforms.flat import flatten

__all__ = [
    "check_grads",
    "defvjp",
    "elementwise_grad",
    "fixed_point",
    "flatten",
    "flatten_func",
    "grad",
    "hessian",
    "hessian_vector_product",
    "jacobian",
    "primitive",
    "value_and_grad",
]


def hessian_vector_product(f: Function, argnum: int = 0) -> Function:
    """A function of `f`'s arguments and then a vector, such as SciPy's `hessp`."""
    return lambda *args, **kw: hvp(*of_one(f, argnum, args[:-1], kw), args[-1])


def flatten_func(f: Function, example: Any) -> tuple[Function, Function, Any]:
    """`f` from a vector to a vector, the way back to nested parameters, and `example`'s vector."""
    vector, unflatten = flatten(example)
    return lambda x, *args: flatten(f(unflatten(x), *args))[0], unflatten, vector


def check_grads(
    f: Function, argnum: int = 0, modes: Sequence[str] = ("fwd", "rev"), order: int = 2
) -> Function:
    """A function of `f`'s arguments that raises unless the derivatives there are right.

    A primitive's one rule serves both modes here, so `modes` changes nothing.
    """
    from .testing import check_grads

    if not isinstance(argnum, int) or not set(modes) <= {"fwd", "rev"}:
        raise TypeError('write check_grads(f, argnum, modes=["rev"])(x), with x in a second call.')
    return lambda *args, **kw: check_grads(*of_one(f, argnum, args, kw), order=order)


def fixed_point(
    f: Callable[[Any], Function], a: Any, x0: Any, distance: Function, tol: float
) -> Any:
    """Repeat x = f(a)(x) from `x0`, until it moves by a `distance` of no more than `tol`."""
    from .scipy.optimize import found_by

    def repeat(step: Function, x: Any, args: Any) -> Any:
        while distance(moved := step(x, *args), x) > tol:
            x = moved
        return moved

    return found_by(repeat, lambda x, a: f(a)(x), x0, (a,))
