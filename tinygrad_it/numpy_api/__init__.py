"""NumPy's functions on Tensors. Importing these modules registers them.

Everything here also runs on traced values and symbols, so nothing branches on a value, and no
shape depends on one.
"""

from . import einsum, elementwise, inspecting, joining, padding, products, reductions, shapes

__all__ = [
    "einsum",
    "elementwise",
    "inspecting",
    "joining",
    "padding",
    "products",
    "reductions",
    "shapes",
]
