"""Where each scratch buffer lies. Those that are not in use at the same time may share a place."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .expressions import Buffer
from .kernels import Kernel, Loop, Step, buffers_of, every_step

ALIGNMENT = 64
FEW = 16  # elements
_ON_STACK = 400  # buffers of so few, which LLVM then keeps in registers if it can
_STAGGER = 5 * ALIGNMENT  # arrays a round distance apart would compete for one part of the cache


def _lifetimes(steps: Sequence[Step]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last step at which each scratch buffer is in use."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    open_loops: list[tuple[Loop, set[Buffer]]] = []
    for time, step in enumerate(every_step(steps)):
        touched = {buffer: None for buffer in buffers_of(step) if buffer.is_scratch}
        if open_loops and open_loops[-1][0] is step:  # the next turn needs what this one did
            touched |= {b: None for b in open_loops.pop()[1] if b.depth <= len(open_loops)}
        elif isinstance(step, Loop):
            open_loops.append((step, set()))
        for buffer in touched:
            first.setdefault(buffer, time)
            last[buffer] = time + (first[buffer] == time and not isinstance(step, Kernel))
        if open_loops:
            open_loops[-1][1].update(touched)
    return first, last


def plan_memory(steps: Sequence[Step]) -> tuple[dict[Buffer, int], list[Buffer], int]:
    """Of the buffers that outlive one kernel: offsets, those on the stack, and the bytes needed."""
    first, last = _lifetimes(steps)
    offsets, stack = dict[Buffer, int](), list[Buffer]()
    free: dict[Any, list[int]] = defaultdict(list)  # offsets, by size and margin
    in_use: list[tuple[int, int, Any]] = []  # when each ends, negated so that the soonest is last
    total = 0
    for buffer, start in first.items():
        if last[buffer] == start:
            continue
        if buffer.depth and buffer.size <= FEW and not buffer.margin and len(stack) < _ON_STACK:
            stack.append(buffer)
            continue
        while in_use and -in_use[-1][0] < start:
            _, offset, kind = in_use.pop()
            free[kind].append(offset)
        size = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        if free[kind := (size, buffer.margin)]:
            offsets[buffer] = free[kind].pop()
        else:
            offsets[buffer], total = total, total + size + _STAGGER * (size % 1024 == 0)
        bisect.insort(in_use, (-last[buffer], offsets[buffer], kind))
    return offsets, stack, total
