"""How much of each carry a loop's later steps and its caller read, known before it runs.

Most loops read everything, and go back with gradients alone. Only a carry that may be read in part
takes its reach along, as in tensors/selection.py.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from ...core.table import Value
from ...tensors import value_of
from ...tensors.selection import is_whole
from ..tracing.calls import trace
from ..tracing.program import Program
from ..tracing.replay import linearized

_MOST_APART = 16  # steps


class Read(Enum):
    NONE = auto()
    SOME = auto()
    ALL = auto()

    @staticmethod
    def of(reach: Value) -> "Read":
        return Read.NONE if reach is None else Read.ALL if is_whole(reach) else Read.SOME


class LoopReading:
    """Steps are counted from the last. `results` says how the loop's results are read.

    `first` are the inputs of the first step, and `positions` those that a gradient goes to.
    """

    def __init__(
        self,
        body: Program,
        first: Sequence[Value],
        positions: Sequence[int],
        results: Sequence[Read],
        carries: int,
        length: int,
    ) -> None:
        self._carries = carries
        self._inputs: list[dict[int, Read]] = []  # for each step, until they repeat
        made: list[list[Read]] = []  # the carry that each of them makes

        def survey(unknown: Value, *inputs: Value) -> None:
            call = linearized(body, inputs, positions, range(len(results)))
            state, seen = list(results[:carries]), list[list[Read]]()
            while state not in seen and len(seen) < length:
                seen.append(state)
                reads = [
                    None if read is Read.NONE else
                    np.ones(var.shape, var.dtype) * (1 if read is Read.ALL else unknown)
                    for read, var in zip([*state, *results[carries:]], body.outputs, strict=True)
                ]  # fmt: skip
                of_inputs, of_outputs = call.reach(reads)
                self._inputs.append(dict(zip(positions, map(Read.of, of_inputs), strict=True)))
                made.append(list(map(Read.of, of_outputs[:carries])))
                state = [self._inputs[-1].get(i, Read.NONE) for i in range(carries)]
            self._cycle = seen.index(state) if state in seen else len(seen) - 1

        trace(survey, [np.True_, *map(value_of, first)])
        used = [{i for i, read in enumerate(step) if read is not Read.NONE} for step in made]
        # A step that makes a carry which nothing uses goes back apart from the others, without it.
        apart = min(self._cycle, _MOST_APART)
        steady = set[int]().union(*used[apart:])
        while apart and used[apart - 1] == steady:
            apart -= 1
        self.used_apart, self.used = used[:apart], steady
        self.in_part = [
            i
            for i in range(carries)
            if any(step[i] is Read.SOME for step in made)
            or len({step[i] for step in made[apart:]}) > 1
        ]

    def rows_read(self, i: int, length: int) -> Value:
        """For what is scanned, whether each row is read. None unless that settles it."""
        reads = [step[i] for step in self._inputs]
        if Read.SOME in reads or len(set(reads[self._cycle :])) > 1:
            return None
        rows = [read is Read.ALL for read in reads]
        return np.pad(rows, (0, length - len(rows)), "edge")[::-1]

    def of_operand(self, i: int, is_fixed: bool) -> Read:
        reads = {step[i] for step in self._inputs[self._cycle if i < self._carries else 0 :]}
        if is_fixed and Read.ALL in reads:
            return Read.ALL
        return reads.pop() if len(reads) == 1 else Read.SOME
