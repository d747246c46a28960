"""The engine needs only NumPy. What needs more says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing(package: str, purpose: str, extra: str | None = None) -> Iterator[None]:
    """Wraps the import of a package that may be missing."""
    try:
        yield
    except ImportError as error:
        install = f'"tinygrad_it[{extra}]"' if extra else package
        raise ImportError(f"{purpose} needs {package}: pip install {install}") from error
