"""Counting the graphs of a model that are alive, and finding what holds them."""

import gc
import sys
from collections.abc import Collection

from tinygrad_it.core.graph import topological_order
from tinygrad_it.explanations.record import Record
from tinygrad_it.explanations.scope import Scope
from tinygrad_it.tensors import Tensor

_USUAL = 2.5  # a loop's variables may hold the last results of an evaluation


def callers_scope() -> Scope:
    return Scope(Record(Tensor(0.0), "watch"))


class KeptGraphs:
    """A graph refers to a parameter's node once for each use, until it is freed or released."""

    def __init__(self) -> None:
        self.count = 0.0
        self.holder: str | None = None
        self._doublings = 0
        self._fewest: float | None = None  # references, with no graph but the step's own
        self._limit = _USUAL

    @property
    def are_piling_up(self) -> bool:
        return self._doublings > 1

    def note(self, parameters: Collection[Tensor], uses: int) -> None:
        """Called after a `backward()`, whose own graph has so many `uses` of the parameters."""
        count = self._count(parameters, uses)
        if self.are_piling_up:
            self.count = max(self.count, count)
        elif count > self._limit:
            gc.collect()  # garbage is no leak. It takes time, so the limit doubles either way
            self._limit = 1.9 * count
            if (count := self._count(parameters, uses)) > max(_USUAL, 1.5 * self.count):
                self.count, self._doublings = count, self._doublings + 1
                self.holder = _holder(parameters) if self.are_piling_up else None

    def _count(self, parameters: Collection[Tensor], uses: int) -> float:
        others = sum(sys.getrefcount(parameter.node) for parameter in parameters) - uses
        self._fewest = others if self._fewest is None else min(self._fewest, others)
        return (others - self._fewest) / max(uses, 1)


def _holder(parameters: Collection[Tensor]) -> str | None:
    own = {parameter.node for parameter in parameters}
    for node, name in callers_scope().variables.items():
        if "[" in name and node.parents and own.intersection(topological_order([node])):
            return name.partition("[")[0]
    return None
