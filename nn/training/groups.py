"""Groups of parameters, each with settings of its own."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Set
from typing import Any, NoReturn

import numpy as np

from tinygrad_it.core.table import StandIn
from tinygrad_it.ops.checks import within
from tinygrad_it.tensors import Tensor, value_of
from tinygrad_it.tensors.stores import refuse_argument

from ..checks import in_range
from ..state.homes import past_of


class Fixed(list[Any]):
    """A list that is made anew each time, so that a change to it would be lost."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(
            "this list is fixed. Use optimizer.add_param_group, or a new optimizer or scheduler."
        )

    append = extend = insert = pop = remove = clear = __setitem__ = __delitem__ = _refuse


class Group(MutableMapping[str, Any]):
    """One of `optimizer.param_groups`. It holds nothing: it reads and writes the optimizer."""

    __slots__ = ("_number", "_optimizer", "_own")

    def __init__(self, optimizer: Any, number: int) -> None:
        self._optimizer, self._number = optimizer, number
        self._own: dict[str, Any] = optimizer._overrides[number]

    def __getitem__(self, key: str) -> Any:
        optimizer = self._optimizer
        if key == "lr":
            return optimizer._variables.local()[rate_key(self._number)]
        if key == "params":
            pairs = zip(optimizer.params, optimizer._group_of, strict=True)
            return Fixed(parameter for parameter, number in pairs if number == self._number)
        return (optimizer._settings() | self._own)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        optimizer = self._optimizer
        if key == "lr":
            optimizer._variables.local()[rate_key(self._number)] = checked(key, value)
        elif key == "params":
            raise TypeError("a group's parameters are fixed. Create a new optimizer.")
        elif len(optimizer._overrides) == 1 and key in optimizer._settings().keys() - self._own:
            if key not in optimizer._defaults:
                optimizer._defaults = optimizer._defaults | {key: self[key]}
            setattr(optimizer, key, optimizer._checked_setting(key, value))
        else:
            self._own[key] = optimizer._checked_setting(key, value)
            optimizer._note_groups()

    def __delitem__(self, key: str) -> None:
        del self._own[key]

    def __iter__(self) -> Iterator[str]:
        return iter({"params": None, "lr": None} | self._optimizer._settings() | self._own)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __copy__(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _refuse_edits(self, given: Mapping[str, Any], before: dict[str, Any]) -> None:
        """PyTorch's group is the very dict that it was given."""
        for key, value in plain_settings(given).items():
            now = self.get(key)
            if value != before.get(key) and (isinstance(now, StandIn) or value != now):
                raise ValueError(
                    f"{key!r} was changed in the dict that a group was made from, which the "
                    f"optimizer copied. Write optimizer.param_groups[{self._number}][{key!r}] = ..."
                )
            before[key] = value

    def _run(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of the optimizer, on a stand-in whose attributes are this group's."""
        if not (self._own or (self._number and not self._optimizer._is_built_in)):
            return method(self._optimizer, *arguments)
        stand_in, before = object.__new__(type(self._optimizer)), vars(self._optimizer) | self._own
        before["_rate"] = rate_key(self._number)
        vars(stand_in).update(before)
        result = method(stand_in, *arguments)
        for key, value in vars(stand_in).items():  # a rule of the user's may count its steps
            if key not in before or value is not before[key]:
                (self._own if key in self._own else vars(self._optimizer))[key] = value
        return result


def plain_settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {k: x for k, x in group.items() if k != "params" and isinstance(x, (int, float, tuple))}


def rate_key(group: int) -> str:
    """Where a group's rate is among the optimizer's variables."""
    return f"lr{group or ''}"


def checked(name: str, value: Any) -> Any:
    """A setting of one of the built-in optimizers."""
    if name == "lr" and isinstance(value, StandIn):
        refuse_argument(value, "a learning rate")
        message = "lr must be a number, at least 0 and finite, not {value}."
        rate = np.multiply(value_of(value), np.float64(1))
        within(rate, low=0, high=sys.float_info.max, whole=False, message=message)
        return value.as_float() if hasattr(value, "as_float") else value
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


def distinct_tensors(caller: str, params: Iterable[Any]) -> list[Tensor]:
    """`params` as a list, in which a shared parameter appears once."""
    if isinstance(params, Tensor) or hasattr(params, "parameters"):
        raise TypeError(f"{caller} takes a list of tensors: pass model.parameters() or [tensor].")
    listed = list(params.values() if isinstance(params, dict) else params)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{caller} can only update Tensors, not {type(parameter).__name__}.")
    if isinstance(params, Set):  # a saved state goes by position, which must be the same next time
        listed.sort(key=lambda x: past_of(x).made_at if x.is_weight else x.made_at)
    return list(dict.fromkeys(listed))
