"""Keywords and attributes that are there for the code of release 0.1.0, or of PyTorch."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def formerly(**new_names: str) -> Callable[[F], F]:
    """Let a function take each of these keywords in place of its new name."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def renamed(*args: Any, **kwargs: Any) -> Any:
            old = {new: kwargs.pop(name) for name, new in new_names.items() if name in kwargs}
            return function(*args, **old, **kwargs)

        return cast(F, renamed)

    return decorate


def of_weight(size: Callable[[Any], int]) -> Any:
    """A size that is read from the weight. Code for PyTorch assigns it after replacing that."""

    def confirm(layer: Any, value: int) -> None:
        if hasattr(layer, "weight") and value != size(layer):  # a subclass may come first
            raise AttributeError(
                f"this size of {layer._label()} is its weight's. For {value}, first assign a "
                "weight of that shape, or make a new layer."
            )

    return property(size, confirm)
