"""The modules that each weight has been in, since an optimizer is given only the weights."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from tinygrad_it.core.graph import Node, clock
from tinygrad_it.tensors import Tensor
from tinygrad_it.tensors.gradients import gradient_of

from .members import is_parameter


class Homes:
    changes = 0  # how often a weight has been made or replaced
    last_listed = 0  # the id of the module whose parameters were last asked for

    def __init__(self) -> None:
        self._homes: WeakKeyDictionary[Node, dict[int, tuple[ref[Any], int]]] = WeakKeyDictionary()
        self.copies = WeakKeyDictionary[Node, Callable[[], Any]]()  # the gradient each came with

    def note_copy(self, weight: Tensor) -> None:
        gradient = gradient_of(weight)
        self.copies[weight.node] = ref(gradient) if gradient is not None else lambda: None

    def note(self, module: Any, parts: Iterable[Any], since: int | None = None) -> None:
        home = {id(module): (ref(module), next(clock) if since is None else since)}
        for x in filter(is_parameter, parts):
            self._homes[x.node] = home | self._living(x)

    def of(self, weights: Iterable[Tensor], before: float = np.inf) -> list[Any]:
        """The newest first. A module is finished after those inside it."""
        homes = {i: home for x in weights for i, home in self._living(x).items()}
        newest_first = sorted(homes.values(), key=lambda home: -home[1])
        return [x for held, since in newest_first if since < before and (x := held()) is not None]

    def _living(self, weight: Tensor) -> dict[int, tuple[ref[Any], int]]:
        return {i: x for i, x in self._homes.get(weight.node, {}).items() if x[0]() is not None}


HOMES = Homes()
