"""PyTorch's spellings. One works if it means what ours does, and else says what to write."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arraylike.methods import Method, method
from ..arraylike.operators import numpy
from ..callers import is_about_to_call, unpacks
from ..core.table import TABLE
from ..ops.checks import within
from ..randomness import shared_stream, uniform
from .conversion import Convertible, refuse_lost_write

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
_EXTREME = (
    "t.{0}(axis=...) and t.arg{0}(axis=...) for PyTorch's {0}(dim=...), which returns both the "
    "values and their positions."
)
_SPREAD = "t.{0}(axis=..., ddof=1) for PyTorch's {0}, which divides by n - 1 and not by n."


def _taking_dim(function: Callable[..., Any], but: str = "") -> Any:
    """NumPy's method, with PyTorch's keywords too, unless PyTorch's means something else."""

    def call(self: Any, *args: Any, **options: Any) -> Any:
        if options and not _KEYWORDS.keys().isdisjoint(options):
            name = function.__name__
            if but:
                raise TypeError(f"write {but.format(name)}")
            translated = {_KEYWORDS.get(key, key): value for key, value in options.items()}
            if len(translated) < len(options):
                raise TypeError(f"{name} got both NumPy's and PyTorch's name for one setting.")
            options = translated
        return function(self, *args, **options)

    return call


with_dim: Callable[..., Method] = _taking_dim


def _listed(sizes: Sequence[Any]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes


class Top(NamedTuple):
    values: Any
    indices: Any


class TorchSpellings(Convertible):
    sum, mean, prod = with_dim(np.sum), with_dim(np.mean), with_dim(np.prod)
    cumsum, cumprod, squeeze = with_dim(np.cumsum), with_dim(np.cumprod), with_dim(np.squeeze)
    max, min = with_dim(np.max, _EXTREME), with_dim(np.min, _EXTREME)
    var, std = with_dim(np.var, _SPREAD), with_dim(np.std, _SPREAD)
    argmax, argmin = _taking_dim(np.argmax), _taking_dim(np.argmin)
    any, all = _taking_dim(np.any), _taking_dim(np.all)

    clone = contiguous = method(np.copy)
    pow, div = method(operator.pow), method(operator.truediv)
    matmul = mm = bmm = method(operator.matmul)
    log10, log2, log1p = method(np.log10), method(np.log2), method(np.log1p)
    square = method(np.square)
    clamp = method(lambda t, min=None, max=None: t.clip(min, max))
    float = method(lambda t: t.astype(np.float32, copy=False))
    long = method(lambda t: t.astype(np.int64, copy=False))
    cpu = method(lambda t: t)
    view_as = method(lambda t, other: t.reshape(other.shape))
    unsqueeze = method(lambda t, dim: np.expand_dims(t, dim))
    permute = method(lambda t, *dims: np.transpose(t, _listed(dims)))
    masked_fill = method(lambda t, mask, value: np.where(np.broadcast_to(mask, t.shape), value, t))

    @property
    def size(self) -> int:
        if is_about_to_call(sys._getframe(1)):
            raise TypeError("write t.shape[i] for t.size(i), and t.shape for t.size().")
        return super().size

    def numel(self) -> int:
        return self.size

    nelement = numel

    def dim(self) -> int:
        return self.ndim

    def to(self, device: str) -> Self:
        if not isinstance(device, str) or device != "cpu":
            raise ValueError(f'write t.to("cpu"), the only device, or t.astype, not {device!r}.')
        return self

    def t(self) -> Self:
        if self.ndim > 2:
            raise ValueError(f"write t.mT to swap the last two axes of shape {self.shape}.")
        return self.T

    def transpose(self, *axes: Any) -> Self:
        if self.ndim == len(axes) == 2 and axes[0] in (0, -2) and not unpacks(sys._getframe(1)):
            raise ValueError(
                f"write t.T or t.swapaxes{axes} to swap a matrix's axes. NumPy's transpose lists "
                "them in their new order, so this one would change nothing."
            )
        return super().transpose(*axes)

    def gather(self, dim: int, index: Any) -> Self:
        """Unlike `np.take_along_axis`, this does not broadcast `index`."""
        dim, shape = normalize_axis_index(dim, self.ndim), np.shape(index)
        part = tuple(slice(None if axis == dim else n) for axis, n in enumerate(shape))
        if len(shape) != self.ndim or any(np.delete(np.greater(shape, self.shape), dim)):
            raise ValueError(f"gather needs an index that fits in shape {self.shape}, not {shape}.")
        return numpy.take_along_axis(self[part], index, dim)

    def topk(self, k: int, dim: int = -1) -> Top:
        """The `k` largest along `dim`, the largest first."""
        if not 0 <= k <= self.shape[dim := normalize_axis_index(dim, self.ndim)]:
            raise ValueError(f"axis {dim} of shape {self.shape} has no {k} largest elements.")
        rising = numpy.argsort(numpy.flip(self, dim), dim, kind="stable")
        indices = self.shape[dim] - 1 - numpy.take(rising, -1 - np.arange(k), dim)
        return Top(self.gather(dim, indices), self.from_array(indices))

    def multinomial(self, num_samples: int, replacement: bool = False) -> Any:
        """Positions along the last axis, drawn in proportion to what is there."""
        if num_samples != 1 and not replacement:
            raise ValueError("pass replacement=True, or use the choice() of a NumPy generator.")
        message = "multinomial needs finite weights of at least 0, and not only zeros: got {value}."
        limits = {"high": sys.float_info.max, "whole": False, "message": message}
        edges = within(self.numpy().astype(np.float64), low=0, **limits).cumsum(-1)
        totals = within(edges[..., -1:], low=sys.float_info.min, **limits)
        draws = uniform(shared_stream, (*self.shape[:-1], num_samples)) * totals
        return self.from_array((edges[..., None, :] <= draws[..., None]).sum(-1))

    def new_zeros(self, *size: Any) -> Any:
        return self.from_array(np.zeros(_listed(size), self.dtype))

    def equal(self, other: Any) -> bool:
        return self.shape == other.shape and bool(np.all(self == other))

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        return tuple(numpy.moveaxis(self, dim, 0))

    def fill_(self, value: Any) -> Self:
        self[...] = value
        return self

    def view(self, *shape: Any) -> Self:
        if shape and isinstance(shape[0], type | np.dtype | str):
            raise TypeError("a Tensor's view takes a shape. To convert it, use t.astype(dtype).")
        return self.reshape(_listed(shape))

    def flatten(self, order: str | int = "C", *, start_dim: int | None = None) -> Self:
        if start_dim is None and isinstance(order, str):
            refuse_lost_write(sys._getframe(1), "flatten")
            return super().flatten(order)
        start = normalize_axis_index(int(order) if start_dim is None else start_dim, self.ndim)
        return self.reshape(*self.shape[:start], int(np.prod(self.shape[start:])))

    def split(self, size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """Parts of this `size`, or of these sizes. `np.split` takes their number instead."""
        n = self.shape[normalize_axis_index(dim, self.ndim)]
        if isinstance(size, Sequence) and sum(size) != n:
            raise ValueError(f"the sizes {size} do not add up to axis {dim} of shape {self.shape}.")
        edges = np.cumsum(size)[:-1] if isinstance(size, Sequence) else range(size, n, size)
        return tuple(numpy.split(self, list(edges), dim))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        return self.split(-(-self.shape[normalize_axis_index(dim, self.ndim)] // chunks) or 1, dim)

    def softmax(self, dim: int) -> Self:
        return TABLE["softmax"](self, axis=normalize_axis_index(dim, self.ndim))

    def log_softmax(self, dim: int) -> Self:
        return TABLE["log_softmax"](self, axis=normalize_axis_index(dim, self.ndim))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def retain_grad(self) -> None:
        """Any Tensor that is still held gets its `.grad`, so there is nothing to ask for."""


class _Absent:
    """A `__getattr__` could say the same, but would slow every other attribute down."""

    def __init__(self, name: str, spelling: str) -> None:
        self.message = f"write {spelling} for .{name}, which a Tensor does not have."

    def __get__(self, instance: object, owner: object = None) -> None:
        raise AttributeError(self.message)


class _Unwritable(_Absent):
    """An ndarray would write its elements, so the value may not just become an attribute."""

    def __set__(self, instance: object, value: object) -> None:
        raise AttributeError(self.message)


TorchSpellings.flat = _Unwritable("flat", "t.ravel(), or t[...] = value,")  # type: ignore[attr-defined]
for _name, _spelling in {
    "double": "t.astype(np.float64)",
    "eq": "t == other",
    "expand": "np.broadcast_to(t, shape)",
    "norm": "np.linalg.norm(t)",
}.items():
    setattr(TorchSpellings, _name, _Absent(_name, _spelling))
