"""Normalisation: of each example's features, or of each feature over the batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import as_floats, permuted, reshaped
from tinygrad_it.tensors import local, set_value, value_of
from tinygrad_it.tensors.listeners import listeners

from ..checks import Seed, in_dtype, in_range, whole_number
from ..module import Module, Parameter
from ..ops.dense import batch_norm, inverse_root, moments, scale_and_shift, standardised
from ..state.uncalled import NO_RESET, uncalled
from .keywords import formerly

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class _Normalisation(Module):
    """Standardises, and then applies a learnt scale and shift if it has them."""

    reset_parameters = NO_RESET

    def __init__(
        self, shape: Sequence[int], eps: float, scale: bool, shift: bool, dtype: DTypeLike
    ) -> None:
        self.eps = in_range("eps", eps)
        self.weight = Parameter(np.ones(shape), dtype=dtype) if scale else None
        self.bias = Parameter(np.zeros(shape), dtype=dtype) if scale and shift else None

    def _floats(self, x: Any) -> Value:
        return as_floats(x) if self.weight is None else in_dtype(x, self.weight.dtype)

    def _scaled(self, x: Value) -> Value:
        if self.weight is None:
            return x if self.bias is None else x + self.bias
        return x * self.weight if self.bias is None else scale_and_shift(x, self.weight, self.bias)


class LayerNorm(_Normalisation):
    """Gives the last axes of each example mean 0 and variance 1, then a learnt scale and shift."""

    @formerly(shape="normalized_shape")
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        rng: Seed = None,  # unused, but accepted as by every layer with weights
        dtype: DTypeLike = np.float64,
    ) -> None:
        shape = normalized_shape
        sizes = shape if isinstance(shape, Sequence) and shape else [shape]
        self._shape = tuple(whole_number("each size of LayerNorm", n) for n in sizes)
        super().__init__(self._shape, eps, elementwise_affine, bias, dtype)

    @property
    def normalized_shape(self) -> tuple[int, ...]:
        return self._shape if self.weight is None else self.weight.shape

    def forward(self, x: Any) -> ti.Tensor:
        x, shape = self._floats(x), self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(
                f"{self._label()} needs an input whose shape ends in {shape}, not {x.shape}. "
                "Reshape it, or resize the layer."
            )
        lines = reshaped(x, (*x.shape[: -len(shape)], math.prod(shape)))
        return self._scaled(reshaped(standardised(lines, lines.ndim - 1, self.eps), x.shape))

    def extra_repr(self) -> str:
        shape = self.normalized_shape
        return str(shape if len(shape) > 1 else shape[0])


class _BatchNorm(_Normalisation):
    """Gives each feature mean 0 and variance 1 over the batch, then a learnt scale and shift.

    After `eval()` it uses running means of the batches' statistics instead.
    """

    layouts: dict[int, str]  # what follows (examples, features) in an input of so many axes
    running_mean: ti.Tensor
    running_var: ti.Tensor
    num_batches_tracked: ti.Tensor
    reset_running_stats = uncalled("Assign running_mean, running_var and num_batches_tracked.")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        rng: Seed = None,  # unused, but accepted as by every layer with weights
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.num_features = n = whole_number("num_features", num_features)
        super().__init__([n], eps, affine, bias, dtype)
        self.momentum = None if momentum is None else in_range("momentum", momentum)
        self.track_running_stats = track_running_stats
        if track_running_stats:
            wide = np.promote_types(dtype, np.float32)  # in float16, 256² overflows
            self.register_buffer("running_mean", np.zeros(n, dtype))
            self.register_buffer("running_var", np.ones(n, wide))
            self.register_buffer("num_batches_tracked", np.zeros((), np.int64))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STATISTICS and value is not None:
            is_count = name == "num_batches_tracked"
            if not isinstance(value, ti.Tensor):
                dtype = getattr(vars(self).get(name), "dtype", int if is_count else float)
                value = ti.Tensor(value, dtype=dtype)
            elif not is_count and value.dtype.kind != "f":
                value = as_floats(value)
        super().__setattr__(name, value)

    def forward(self, x: Any) -> ti.Tensor:
        x, n = self._floats(x), self.num_features
        if x.ndim not in self.layouts or x.shape[1] != n:
            shapes = " or ".join(f"(examples, {n}{rest})" for rest in self.layouts.values())
            raise ValueError(
                f"{self._label()} needs shape {shapes}, not {x.shape}. Put the features in the "
                "second axis, or resize the layer."
            )
        last = permuted(x, (0, *range(2, x.ndim), 1))
        rows = reshaped(last, (x.size // n, n))
        if self.training or getattr(self, "running_mean", None) is None:
            if len(rows) < 2:
                raise ValueError(
                    f"{self._label()} needs more than one value of each feature to train on, but "
                    f"the input has shape {x.shape}. To predict, call model.eval() first. To "
                    "train, choose a batch size that leaves no batch of one."
                )
            rows = self._by_batch(rows)
            for listener in listeners.get() if self.track_running_stats else ():
                listener.training_only(self, rows)
        else:
            var = in_dtype(self.running_var, np.promote_types(x.dtype, np.float32))
            scaled = (rows - in_dtype(self.running_mean, x.dtype)) * inverse_root(var + self.eps)
            rows = self._scaled(in_dtype(scaled, x.dtype))
        return permuted(reshaped(rows, last.shape), (0, x.ndim - 1, *range(1, x.ndim - 1)))

    def _by_batch(self, rows: Value) -> Value:
        if self.track_running_stats and getattr(self, "running_mean", None) is not None:
            self._track(value_of(rows))
        if self.weight is None or self.bias is None or rows.dtype == np.float16:
            return self._scaled(standardised(rows, 0, self.eps))
        return batch_norm(rows, self.weight, self.bias, eps=self.eps)

    def _track(self, rows: Value) -> None:
        """Move the running statistics towards this batch's. With no momentum, all count alike."""
        count = value_of(self.num_batches_tracked) + 1
        share = 1 / count if self.momentum is None else self.momentum
        (mean, var), n = moments(rows), len(rows)
        for running, new in (self.running_mean, mean), (self.running_var, var * (n / (n - 1))):
            old = value_of(running)
            set_value(local(running), in_dtype((1 - share) * old + share * new, old.dtype))
        set_value(local(self.num_batches_tracked), count)

    def extra_repr(self) -> str:
        return str(self.num_features)


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of shape (examples, features) or (examples, features, length)."""

    layouts = {2: "", 3: ", length"}  # noqa: RUF012


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of the channels of images."""

    layouts = {4: ", height, width"}  # noqa: RUF012
