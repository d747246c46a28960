"""The calls of modules in a graph: which results each one computed, and how they nest."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from ..explanations.record import Record

_MOST_IN_A_LAYER = 10


@dataclass(eq=False)
class Call:
    module: object  # None once it has been deleted
    start: int  # among the record's results
    stop: int
    level: int = 0  # how many calls are around it
    n_layers: int = 0  # of its operations: an LSTM has several, which are worth seeing

    @property
    def is_layer(self) -> bool:
        """Whether it is one of nn's own, such as LayerNorm, whose inner steps are only noise."""
        is_ours = type(self.module).__module__.startswith("nn.")
        is_simple = self.stop - self.start <= _MOST_IN_A_LAYER and self.n_layers < 2
        return is_ours and is_simple and not hasattr(self.module, "layers")

    @property
    def kind(self) -> str:
        return "module" if self.module is None else type(self.module).__name__


def module_calls(record: Record) -> list[Call]:
    """The calls that did more than one operation, each before those inside it."""
    orders = [entry.node.order for entry in record.results]
    by_time = {}
    for stop, entry in enumerate(record.results, 1):
        for module, since in entry.node.calls:
            by_time[since] = Call(module(), bisect_right(orders, since), stop)
    calls = [call for _, call in sorted(by_time.items()) if call.stop - call.start > 1]
    layers_before = [0, *accumulate(int(entry.role == "layer") for entry in record.results)]
    around: list[Call] = []
    for call in calls:
        while around and around[-1].stop <= call.start:
            around.pop()
        call.level = len(around)
        call.stop = min([call.stop, *[outer.stop for outer in around[-1:]]])
        call.n_layers = layers_before[call.stop] - layers_before[call.start]
        around.append(call)
    return calls
