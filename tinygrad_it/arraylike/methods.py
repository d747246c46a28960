"""The usual ndarray methods. Each is the NumPy function of the same name."""

from typing import Any, Self

from numpy.typing import DTypeLike

from ..core import rules as p
from .operators import Operand, numpy

Axis = int | tuple[int, ...] | None


class Methods(Operand):
    """Spelled out one by one, so that editors and type checkers can see them."""

    def sqrt(self) -> Self:
        return self._apply(p.sqrt, (self,))

    def sin(self) -> Self:
        return self._apply(p.sin, (self,))

    def cos(self) -> Self:
        return self._apply(p.cos, (self,))

    def abs(self) -> Self:
        return self._apply(p.absolute, (self,))

    def copy(self, order: str = "C") -> Self:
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
        return self.copy()

    def sum(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.sum(self, axis, **options)

    def mean(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.mean(self, axis, **options)

    def prod(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.prod(self, axis, **options)

    def max(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.max(self, axis, **options)

    def min(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.min(self, axis, **options)

    def var(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.var(self, axis, **options)

    def std(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.std(self, axis, **options)

    def cumsum(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.cumsum(self, axis, **options)

    def cumprod(self, axis: Axis = None, **options: Any) -> Self:
        return numpy.cumprod(self, axis, **options)

    def argmax(self, axis: Axis = None, **options: Any) -> Any:
        return numpy.argmax(self, axis, **options)

    def argmin(self, axis: Axis = None, **options: Any) -> Any:
        return numpy.argmin(self, axis, **options)

    def any(self, axis: Axis = None, **options: Any) -> Any:
        return numpy.any(self, axis, **options)

    def all(self, axis: Axis = None, **options: Any) -> Any:
        return numpy.all(self, axis, **options)

    def ravel(self, *args: Any, **options: Any) -> Self:
        return numpy.ravel(self, *args, **options)

    def squeeze(self, *args: Any, **options: Any) -> Self:
        return numpy.squeeze(self, *args, **options)

    def swapaxes(self, *args: Any, **options: Any) -> Self:
        return numpy.swapaxes(self, *args, **options)

    def dot(self, *args: Any, **options: Any) -> Self:
        return numpy.dot(self, *args, **options)

    def repeat(self, *args: Any, **options: Any) -> Self:
        return numpy.repeat(self, *args, **options)

    def take(self, *args: Any, **options: Any) -> Self:
        return numpy.take(self, *args, **options)

    def diagonal(self, *args: Any, **options: Any) -> Self:
        return numpy.diagonal(self, *args, **options)

    def trace(self, *args: Any, **options: Any) -> Self:
        return numpy.trace(self, *args, **options)

    def round(self, *args: Any, **options: Any) -> Self:
        return numpy.round(self, *args, **options)

    def argsort(self, *args: Any, **options: Any) -> Any:
        return numpy.argsort(self, *args, **options)

    def nonzero(self, *args: Any, **options: Any) -> Any:
        return numpy.nonzero(self, *args, **options)
