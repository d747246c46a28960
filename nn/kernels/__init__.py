"""Kernels for the rows of `nn.ops`, as `tinygrad_it.kernels` has for the engine's."""

from . import batch_norm, dense, fused, images, recurrent, updates  # noqa: F401
