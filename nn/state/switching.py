"""Switching between training and predicting, when a module has its own `train` or `eval`."""

import dis
import inspect
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

from .mentions import Mentions, reached


def pass_on(module: Any, mode: bool) -> None:
    """Call its own `train`, which must not count as the user's choice of a mode for it."""
    went_along = module._went_along
    module.train(mode)
    if module._went_along != went_along:
        vars(module)["_went_along"] = went_along


def has_own_train(module: Any) -> bool:
    """Whether it overrides `train(mode)`. Any other `train` is a loop of the user's."""
    kind: Any = type(module)
    assigned = getattr(module.train, "__func__", module.train)
    if inspect.isfunction(assigned) and assigned is not kind.train:
        return "mode" in assigned.__code__.co_varnames[: assigned.__code__.co_argcount]
    owner = next(base for base in kind.__mro__ if "train" in vars(base))
    return owner.__module__ != "nn.module" and _takes_mode(kind)


@lru_cache(256)
def _takes_mode(kind: type) -> bool:
    """Whether its `train` has that argument, or passes its first one on to a `train` that has."""
    bases: Iterable[Any] = (x for x in kind.__mro__ if "train" in vars(x))
    for train in (inspect.unwrap(base.train) for base in bases):
        if not (arguments := [*inspect.signature(train).parameters.values()][1:]):
            break
        if (first := arguments[0]).name == "mode":
            return len(arguments) == 1 or type(first.default) is bool
        steps = dis.get_instructions(train) if inspect.isfunction(train) else ()
        words = [x.argval for x in steps if x.opname != "PUSH_NULL"]
        if "super" not in words or ("train", first.name) not in pairwise(words):
            break
    return False


def refuse_own_switch(model: Any) -> None:
    """An `eval()` that sets what `forward` reads. Nothing says how to undo it."""
    if len(inspect.signature(type(model).eval).parameters) > 1:
        return
    flags = Mentions([type(model).eval]).assigned - {"training"}
    flags -= Mentions([type(model).train] * has_own_train(model)).assigned
    if flags := flags & reached([model]).read:
        raise TypeError(
            f"{type(model).__name__}.eval() sets {sorted(flags)}, but fit and nn.predict switch "
            "modes with train(mode). Read self.training in forward, or override train(self, mode)."
        )


def set_modes(modes: Iterable[tuple[Any, bool]]) -> None:
    for module, training in modes:
        if module.training != training:
            object.__setattr__(module, "training", training)
