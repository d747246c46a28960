"""Groups of parameters, each with settings of its own."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from tinygrad_it.core.table import StandIn

from ..checks import in_range


class Group(MutableMapping[str, Any]):
    """One of `optimizer.param_groups`. It holds nothing: it reads and writes the optimizer."""

    def __init__(self, optimizer: Any, number: int) -> None:
        self._optimizer, self._number = optimizer, number
        self._own: dict[str, Any] = optimizer._overrides[number]

    def __getitem__(self, key: str) -> Any:
        optimizer = self._optimizer
        if key == "lr":
            return optimizer._variables.local()[rate_key(self._number)]
        if key == "params":
            pairs = zip(optimizer.params, optimizer._group_of, strict=True)
            return [parameter for parameter, number in pairs if number == self._number]
        return (optimizer._settings() | self._own)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        optimizer = self._optimizer
        if key == "lr":
            optimizer._variables.local()[rate_key(self._number)] = checked(key, value)
        elif key == "params":
            raise TypeError("a group's parameters are fixed. Create a new optimizer.")
        elif len(optimizer._overrides) == 1 and key in optimizer._settings().keys() - self._own:
            setattr(optimizer, key, optimizer._checked_setting(key, value))
        else:
            self._own[key] = optimizer._checked_setting(key, value)

    def __delitem__(self, key: str) -> None:
        del self._own[key]

    def __iter__(self) -> Iterator[str]:
        return iter({"params": None, "lr": None} | self._optimizer._settings() | self._own)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))

    def _with_settings(self) -> Any:
        """The optimizer, or a stand-in for it whose attributes are this group's settings."""
        if not self._own:
            return self._optimizer
        changed = object.__new__(type(self._optimizer))
        vars(changed).update(vars(self._optimizer) | self._own)
        return changed


def rate_key(group: int) -> str:
    """Where a group's rate is among the optimizer's variables."""
    return f"lr{group or ''}"


def checked(name: str, value: Any) -> Any:
    """A setting of one of the built-in optimizers."""
    if name == "lr" and isinstance(value, StandIn):
        return value
    if name == "betas":
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), not {value!r}.")
        return tuple(in_range("each of betas", beta, below=1) for beta in value)
    if name in ("nesterov", "centered"):
        return bool(value)
    if name == "alpha":
        return in_range(name, value, below=1)
    is_number = name in ("lr", "momentum", "inertia", "eps", "weight_decay")
    return in_range(name, value) if is_number else value
