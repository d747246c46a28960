"""A model as the argument of a transform: it stands for the dict of its parameters."""

from collections.abc import Sequence
from typing import Any

from ..core.table import Value
from ..modes import Observer, is_recording
from ..tensors import Tensor, value_of
from ..tensors.writable import be_like_an_array, is_rebound, overwrite


def is_model(x: Any) -> bool:
    """The engine does not import `nn`, so it goes by the methods."""
    return hasattr(type(x), "named_parameters") and hasattr(type(x), "_members")


def opened(x: Any) -> Any:
    """A model as the dict of its parameters, and anything else as it is."""
    return dict(x.named_parameters()) if is_model(x) else x


class Substitution(Observer):
    """A model is passed as it is, and each use of a parameter gets a variable instead."""

    def __init__(
        self, parts: Sequence[Any], leaves: Sequence[Any], inputs: Sequence[Tensor]
    ) -> None:
        super().__init__()
        self.arguments: list[Any] = []
        self.replaced: dict[int, Tensor] = {}
        self.before: list[tuple[Tensor, Value]] = []  # each parameter, and its variable's value
        remaining = zip(leaves, inputs, strict=True)
        for part in parts:
            pairs = [next(remaining) for _ in (opened(part) if is_model(part) else [part])]
            self.arguments.append(part if is_model(part) else pairs[0][1])
            for leaf, x in pairs if is_model(part) else ():
                if id(leaf) in self.replaced:
                    raise ValueError(
                        "two of the models share a parameter. Pass one Module that holds both."
                    )
                self._replace(leaf, x)

    def _replace(self, parameter: Tensor, x: Tensor) -> None:
        be_like_an_array(x)
        self.replaced[id(parameter)] = x
        self.before.append((parameter, value_of(x)))

    def copied(self, original: Any, clone: Any) -> None:
        if id(original) in self.replaced and is_recording():
            self._replace(clone, original.copy())
        else:
            super().copied(original, clone)

    def write_back(self) -> None:
        """What the function wrote to a variable was meant for its parameter."""
        for parameter, old in self.before:
            if (new := value_of(x := self.replaced[id(parameter)])) is not old:
                overwrite(parameter, new, is_rebound(x))

    def stand_in(self, state: Any) -> Any:
        return super().stand_in(self.replaced.get(id(state), state))
