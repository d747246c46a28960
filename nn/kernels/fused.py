"""The rows whose own formulas run natively on large inputs."""

from tinygrad_it.kernels.fusing import natively

from ..ops import dense, losses

natively(dense.standardise)
natively(dense.scale_and_shift, cheap=True)
natively(losses.binary_cross_entropy)
natively(losses.squared_error, cheap=True)
