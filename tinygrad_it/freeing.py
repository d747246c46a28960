"""Freeing long chains of objects under Pyodide.

Elsewhere Python notices when freeing one object has led too deep into others, and puts the rest
off. In WebAssembly it cannot see how deep it is, and a few thousand links kill the runtime.
"""

import sys
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)
_waiting: list[Any] = []  # not empty while a loop is at work. Pyodide has only one thread


def chained(kind: Kind) -> Kind:
    """For a class with `__slots__`, whose instances can hold one another to any depth."""
    if sys.platform == "emscripten":
        kind.__del__ = _free_in_a_loop  # type: ignore[attr-defined]
    return kind


def _free_in_a_loop(link: Any) -> None:
    if _waiting:
        _waiting.append(link)  # alive again until its turn. Python calls `__del__` only once
        return
    _waiting.append(None)
    try:
        for name in link.__slots__:
            if name != "__weakref__":
                delattr(link, name)
        while len(_waiting) > 1:
            del _waiting[-1]
    finally:
        _waiting.clear()
