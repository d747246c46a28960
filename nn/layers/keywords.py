"""The keywords of release 0.1.0, which still work beside PyTorch's."""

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
