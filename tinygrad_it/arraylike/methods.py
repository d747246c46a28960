"""The usual ndarray methods. Each is the NumPy function of the same name."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..core import rules as p
from .operators import Operand, numpy

Axis = int | tuple[int, ...] | None
T = TypeVar("T", bound=Operand)


class Method(Protocol):
    """For type checkers: a method whose result has the class of its object."""

    def __get__(self, instance: T, owner: object = None) -> Callable[..., T]: ...


def _query(function: Callable[..., Any]) -> Any:
    return lambda self, *args, **options: function(self, *args, **options)


method: Callable[[Callable[..., Any]], Method] = _query


class Methods(Operand):
    """Listed one by one, so that editors and type checkers can see them."""

    sqrt, sin, cos, abs = method(np.sqrt), method(p.sin), method(p.cos), method(p.absolute)

    def copy(self, order: str = "C") -> Self:
        if order == "F":  # the layout decides whether a reshape of it is a view
            self = self.T.flatten().reshape(self.shape[::-1]).T
        return self._apply(p.identity, (self,))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        return numpy.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Any, **options: Any) -> Self:
        return numpy.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Self:
        return numpy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Self:
        return self.ravel(order).copy()

    def clip(self, min: Any = None, max: Any = None) -> Self:
        return numpy.clip(self, min, max)

    @property
    def T(self) -> Self:
        return numpy.transpose(self)

    @property
    def mT(self) -> Self:
        return numpy.swapaxes(self, -1, -2)

    @property
    def real(self) -> Self:
        return self

    def conj(self) -> Self:
        return self

    conjugate = conj

    sum = method(np.sum)
    mean = method(np.mean)
    prod = method(np.prod)
    max = method(np.max)
    min = method(np.min)
    var = method(np.var)
    std = method(np.std)
    cumsum = method(np.cumsum)
    cumprod = method(np.cumprod)
    ravel = method(np.ravel)
    squeeze = method(np.squeeze)
    swapaxes = method(np.swapaxes)
    dot = method(np.dot)
    repeat = method(np.repeat)
    take = method(np.take)
    diagonal = method(np.diagonal)
    trace = method(np.trace)
    round = method(np.round)
    argmax = _query(np.argmax)
    argmin = _query(np.argmin)
    any = _query(np.any)
    all = _query(np.all)
    argsort = _query(np.argsort)
    nonzero = _query(np.nonzero)

    # On an object array, a ufunc calls each element's method of its own name.
    tan, arcsin, arccos = method(np.tan), method(np.arcsin), method(np.arccos)
    arctan, arctan2, hypot = method(np.arctan), method(np.arctan2), method(np.hypot)
    sinh, cosh, arcsinh = method(np.sinh), method(np.cosh), method(np.arcsinh)
    arccosh, arctanh, exp2 = method(np.arccosh), method(np.arctanh), method(np.exp2)
    expm1, log2, log10 = method(np.expm1), method(np.log2), method(np.log10)
    log1p, cbrt, fabs = method(np.log1p), method(np.cbrt), method(np.fabs)
    fmod, rint, deg2rad = method(np.fmod), method(np.rint), method(np.deg2rad)
    rad2deg, radians, degrees = method(np.rad2deg), method(np.radians), method(np.degrees)
