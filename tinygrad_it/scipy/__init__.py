"""SciPy's functions that NumPy's protocols cannot reach, with SciPy's names and arguments.

They take Tensors, arrays and numbers. Any other name in one of these modules is SciPy's
own, so that a program need change only its imports.
"""

from ..optional import importing

with importing("scipy", "tinygrad_it.scipy"):
    from . import integrate, kernels, linalg, optimize, signal, special, stats  # noqa: F401 (kernels are attached)

__all__ = ["integrate", "linalg", "optimize", "signal", "special", "stats"]
