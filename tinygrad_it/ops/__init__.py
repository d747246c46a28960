"""NumPy's functions on Tensors, and the activations. Importing these modules registers them.

Everything here also runs on traced values and symbols, so nothing branches on a value, and no
shape depends on one.
"""

from . import (  # noqa: F401
    activations,
    applying,
    decompositions,
    einsum,
    elementwise,
    fitting,
    inspecting,
    joining,
    linalg,
    missing,
    norms,
    padding,
    picking,
    products,
    quantiles,
    reductions,
    sampled,
    scipy_ufuncs,
    shapes,
    special,
    statistics,
)
