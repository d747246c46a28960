"""PyTorch's spellings. One works if it means what ours does, and else says what to write."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arraylike.methods import Method, method
from ..arraylike.operators import numpy
from ..callers import is_about_to_call
from ..core.table import TABLE
from .conversion import Convertible

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
_EXTREME = (
    "also returns the positions. Write t.{0}(axis=...) for the values, and t.arg{0}(axis=...) for "
    "the positions."
)
_SPREAD = "divides by n - 1, where NumPy's divides by n. Write t.{0}(axis=..., ddof=1)."


def _taking_dim(function: Callable[..., Any], but: str = "") -> Any:
    """NumPy's method, with PyTorch's keywords too, unless PyTorch's means something else."""

    def call(self: Any, *args: Any, **options: Any) -> Any:
        if options and not _KEYWORDS.keys().isdisjoint(options):
            name = function.__name__
            if but:
                raise TypeError(f"PyTorch's {name}(dim=...) {but.format(name)}")
            translated = {_KEYWORDS.get(key, key): value for key, value in options.items()}
            if len(translated) < len(options):
                raise TypeError(f"{name} got both NumPy's and PyTorch's name for one setting.")
            options = translated
        return function(self, *args, **options)

    return call


with_dim: Callable[..., Method] = _taking_dim


def _listed(sizes: Sequence[Any]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes


class TorchSpellings(Convertible):
    sum, mean, prod = with_dim(np.sum), with_dim(np.mean), with_dim(np.prod)
    cumsum, cumprod, squeeze = with_dim(np.cumsum), with_dim(np.cumprod), with_dim(np.squeeze)
    max, min = with_dim(np.max, _EXTREME), with_dim(np.min, _EXTREME)
    var, std = with_dim(np.var, _SPREAD), with_dim(np.std, _SPREAD)
    argmax, argmin = _taking_dim(np.argmax), _taking_dim(np.argmin)
    any, all = _taking_dim(np.any), _taking_dim(np.all)

    clone = contiguous = method(np.copy)
    pow = method(operator.pow)
    matmul = mm = bmm = method(operator.matmul)
    log10, log2, log1p = method(np.log10), method(np.log2), method(np.log1p)
    square = method(np.square)
    clamp = method(lambda t, min=None, max=None: t.clip(min, max))
    unsqueeze = method(lambda t, dim: np.expand_dims(t, dim))
    permute = method(lambda t, *dims: np.transpose(t, _listed(dims)))
    masked_fill = method(lambda t, mask, value: np.where(np.broadcast_to(mask, t.shape), value, t))

    @property
    def size(self) -> int:
        if is_about_to_call(sys._getframe(1)):
            raise TypeError("t.size counts the elements. For t.size(i), write t.shape[i].")
        return super().size

    def numel(self) -> int:
        return self.size

    def dim(self) -> int:
        return self.ndim

    def view(self, *shape: Any) -> Self:
        if shape and isinstance(shape[0], type | np.dtype | str):
            raise TypeError("a Tensor's view takes a shape. To convert it, use t.astype(dtype).")
        return self.reshape(_listed(shape))

    def flatten(self, order: str | int = "C", *, start_dim: int | None = None) -> Self:
        if start_dim is None and isinstance(order, str):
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
        self.message = f"a Tensor has NumPy's methods, and no .{name}. Write {spelling}."

    def __get__(self, instance: object, owner: object = None) -> None:
        raise AttributeError(self.message)


for _name, _spelling in {
    "cpu": "t itself",
    "double": "t.astype(np.float64)",
    "expand": "np.broadcast_to(t, shape)",
    "float": "t.astype(np.float32), though the default here is float64",
    "gather": "np.take_along_axis(t, indices, axis)",
    "long": "t.astype(int)",
    "norm": "np.linalg.norm(t)",
    "to": "t.astype(dtype)",
}.items():
    setattr(TorchSpellings, _name, _Absent(_name, _spelling))
