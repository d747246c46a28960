"""Places in one block of memory for all scratch buffers. Those not in use together may share."""

import bisect
from collections.abc import Sequence

from .expressions import Buffer
from .kernels import Kernel, Loop, Step, buffers_of, every_step

ALIGNMENT = 64


def plan_memory(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each scratch buffer that outlives one kernel, and the block's size."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    open_loops: list[tuple[Loop, set[Buffer]]] = []
    for time, step in enumerate(every_step(steps)):
        touched = {buffer: None for buffer in buffers_of(step) if buffer.address is None}
        if open_loops and open_loops[-1][0] is step:  # the next turn needs what this one did
            touched |= {b: None for b in open_loops.pop()[1] if b.depth <= len(open_loops)}
        elif isinstance(step, Loop):
            open_loops.append((step, set()))
        for buffer in touched:
            first.setdefault(buffer, time)
            last[buffer] = time + (first[buffer] == time and not isinstance(step, Kernel))
        if open_loops:
            open_loops[-1][1].update(touched)

    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = {}  # offsets, by size
    in_use: list[tuple[int, int, int]] = []  # when each ends, negated so that the soonest is last
    total = 0
    for buffer, start in first.items():
        if last[buffer] == start:
            continue
        while in_use and -in_use[-1][0] < start:
            _, size, offset = in_use.pop()
            free.setdefault(size, []).append(offset)
        size = -(-buffer.size * buffer.dtype.itemsize // ALIGNMENT) * ALIGNMENT
        if free.get(size):
            offsets[buffer] = free[size].pop()
        else:
            offsets[buffer], total = total, total + size
        bisect.insort(in_use, (-last[buffer], size, offsets[buffer]))
    return offsets, total
