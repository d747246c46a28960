"""Writes to a part of an array that need not copy the rest, because nothing reads the old one.

These are `x[i] = v`, and `x + scatter(...)`, which is how a gradient of `x[i]` is added up. With
them a loop over the rows of an array costs one row a step.
"""

from collections import defaultdict
from collections.abc import Sequence

from ...arraylike.indexing import getitem, scatter, setitem
from ...core.rules import add
from ..tracing.program import Op, Program, Var


class Overwrites:
    """`ops` is the program's operations in the order to run them. `owned` inputs may be written."""

    def __init__(self, program: Program, owned: Sequence[Var] = ()) -> None:
        self.ops = _writes_last(program.ops)
        self.old: dict[Op, Var] = {}  # for each write in place, the array that it overwrites
        self.scatters: dict[Op, Op] = {}  # for such an addition, the scatter that it stands for
        self.reads: set[Op] = set()  # these must copy what they read
        self.origin = {var: var for var in owned}  # whose memory a value is in

        users, makers = defaultdict[Var, list[Op]](list), dict[Var, Op]()
        for op in self.ops:
            makers |= dict.fromkeys(op.outputs, op)
            for var in op.inputs:
                users[var].append(op)
        outputs = set(program.outputs)
        for op in self.ops:
            if op.primitive not in (setitem, add) or not all(map(_has_elements, op.inputs)):
                continue
            old, new = op.inputs[:2]
            if op.primitive is add:
                old, new = (old, new) if old in self.origin else (new, old)
                maker = makers.get(new)
                is_scatter = maker and maker.primitive is scatter and len(users[new]) == 1
                if not is_scatter or new in outputs or new.signature != old.signature:
                    continue
                if not all(map(_has_elements, makers[new].inputs)):
                    continue
            elif old.dtype.kind != "f" and new.dtype != old.dtype:
                continue  # NumPy runs it
            *reads, last = users[old]
            is_free = last is op and all(_reads_part_of(old, read) for read in reads)
            if is_free and old in self.origin and old not in outputs:
                self.old[op], self.origin[op.outputs[0]] = old, self.origin[old]
                self.reads.update(reads)
                if op.primitive is add:
                    self.scatters[op] = makers[new]
            elif op.primitive is setitem:  # it makes a copy, which later ones can write to
                self.origin[op.outputs[0]] = op.outputs[0]


def _reads_part_of(x: Var, op: Op) -> bool:
    is_part = op.primitive is getitem and x not in op.inputs[1:]
    return is_part and _has_elements(op.outputs[0])


def _has_elements(var: Var) -> bool:
    return 0 not in var.shape


def _writes_last(ops: Sequence[Op]) -> list[Op]:
    """Each assignment put off until its result is used, so that reads of the old one come first."""
    ordered: list[Op] = []
    waiting: dict[Var, Op] = {}
    for op in ops:
        ordered += [waiting.pop(var) for var in op.inputs if var in waiting]
        if op.primitive is setitem:
            waiting[op.outputs[0]] = op
        else:
            ordered.append(op)
    return ordered + list(waiting.values())
