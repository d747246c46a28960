"""SciPy's functions that NumPy's protocols cannot reach, with SciPy's names and arguments.

They take Tensors, arrays and numbers. Any other name in `special`, `stats` or `linalg` is SciPy's
own, so that a program need change only its imports.
"""

from ..optional import importing

with importing("scipy", "tinygrad_it.scipy"):
    from . import kernels, linalg, special, stats  # noqa: F401 (kernels attaches what it holds)

__all__ = ["linalg", "special", "stats"]
