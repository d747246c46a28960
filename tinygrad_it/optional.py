"""The engine needs only NumPy. What needs more says what to install."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

OLDEST_LLVMLITE = (0, 44)


@contextmanager
def importing(package: str, purpose: str) -> Iterator[None]:
    """Wraps the import of a package that may be missing."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error


@functools.cache
def obstacle_to_native_code() -> str | None:
    """What keeps llvmlite from making native code here, or None if nothing does."""
    try:
        import llvmlite

        if tuple(map(int, llvmlite.__version__.split(".")[:2])) < OLDEST_LLVMLITE:
            return f"llvmlite {llvmlite.__version__} is too old"
        import llvmlite.binding

        llvmlite.binding.check_jit_execution()  # a system may forbid executable memory
    except Exception as error:  # missing, or its library does not load
        return f"llvmlite cannot be used ({error})"
    return None
