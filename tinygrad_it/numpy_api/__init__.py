"""NumPy's functions on Tensors. Importing these modules registers them."""

from . import elementwise, reductions, shapes

__all__ = ["elementwise", "reductions", "shapes"]
