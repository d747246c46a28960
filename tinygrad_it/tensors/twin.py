"""A Tensor that takes another's place while a function is traced."""

from collections.abc import Callable
from typing import Any

from ..core.table import Value
from .tensor import Tensor


class Twin(Tensor):
    """It has a value and a gradient of its own. `fetch` sets the gradient, if anything reads it."""

    def __init__(self, original: Tensor, value: Value, fetch: Callable[[Any], None]) -> None:
        self._hold(value, original.node.requires_grad)
        self.name, self.is_weight, self._fetch = original.name, original.is_weight, fetch
        self._stands_for_computed = bool(original.node.primitive or original._stands_for_computed)
        self._is_array = original._is_array
        del self._grad

    def __getattr__(self, name: str) -> Any:
        if name != "_grad":
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        self._fetch(self)
        return self._grad

    @property
    def touched_grad(self) -> bool:
        try:
            object.__getattribute__(self, "_grad")
        except AttributeError:
            return False
        return True
