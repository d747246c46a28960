"""Functions that see, and may replace, what a module returns."""

from collections.abc import Callable
from typing import Any, Self
from weakref import ref


class Hook:
    def __init__(self, function: Callable[..., Any], with_kwargs: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook is a function of (module, args, output), not {function!r}.")
        self.function, self.with_kwargs = function, with_kwargs

    def after(self, module: Any, args: tuple[Any, ...], kwargs: Any, output: Any) -> Any:
        replacement = self.function(module, args, *[kwargs] * self.with_kwargs, output)
        return output if replacement is None else replacement


class Handle:
    """What `register_forward_hook` returns. It is a context manager too."""

    def __init__(self, module: Any, hook: Hook) -> None:
        self._module, self._hook = ref(module), hook

    def remove(self) -> None:
        if (module := self._module()) is not None:
            module._set_hooks([hook for hook in module._hooks if hook is not self._hook])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._module(), self._hook)
