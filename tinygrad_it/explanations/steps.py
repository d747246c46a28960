"""Which results get a line of their own in a derivation. The rest are written into those lines."""

from collections.abc import Container, Iterable

from .loops import Loop, only_stacks
from .record import Entry, Record

LONGEST_INLINED = 36  # characters
_PASS_IT_ON = ("add", "subtract", "negative", "sum", "mean", "copy", "astype")
_SIGNS = {"add": 3, "subtract": 3, "multiply": 3, "divide": 3, "matmul": 1, "negative": 1}
_SIGNS |= {"power": 1, "sqrt": 1, "sum": 4}


def is_preactivation(entry: Entry) -> bool:
    """Whether a textbook would call it z, and its gradient δ."""
    if not entry.operands or entry.activation:
        return False
    feeds_an_activation = any(use.activation or use.role == "loss of logits" for use in entry.users)
    is_affine = entry.role == "layer" and bool(entry.row and entry.row.rules)  # unlike an LSTM
    return is_affine or feeds_an_activation


def is_lookup(entry: Entry) -> bool:
    """Whether it reads a table at an array of integers, as C[X] does."""
    arrays = entry.operands[1:] if entry.op == "getitem" else ()
    return len(arrays) == 1 and bool(arrays[0].shape) and arrays[0].value.dtype.kind in "iu"


def worth_a_line(record: Record, loops: Iterable[Loop], named: Container[Entry]) -> set[Entry]:
    steps = {record.root}
    columns = {entry: column for loop in loops for entry, (column, _) in loop.places.items()}
    states = {entry for loop in loops for state in loop.carried() for entry in state}
    steps |= states | {x for first, column in columns.items() if not first.operands for x in column}
    for entry in record.results:
        if entry not in steps and (entry in named or _stands_out(entry, states)):
            steps.update(columns.get(entry, [entry]))  # all the turns must read alike
    lengths: dict[Entry, int] = {}
    for entry in record.results:
        if entry not in steps:
            length = _own_length(entry) + sum(lengths.get(x, 2) for x in entry.operands)
            if length > LONGEST_INLINED:
                steps.update(columns.get(entry, [entry]))
            else:
                lengths[entry] = length
    return steps


def _stands_out(entry: Entry, states: Container[Entry]) -> bool:
    if entry.activation:  # but the tanh(c) of an LSTM needs no name
        is_aside = entry.argument in states and len(entry.uses) == 1
        return not is_aside or _has_a_long_rule(entry)
    return (
        len(entry.uses) > 1
        or is_preactivation(entry)
        or is_lookup(entry)
        or _splits_a_formula(entry)
        or _has_a_long_rule(entry)
        or any(_has_a_long_rule(use) for use in entry.users)
    )


def _own_length(entry: Entry) -> int:
    """About how many characters an operation adds to those of its operands."""
    if only_stacks(entry):
        return 0
    if entry.op in ("reshape", "transpose", "getitem"):
        return (entry.op != "getitem") * (len(entry.op) + 4) + 3 * len(entry.shape)
    return _SIGNS.get(entry.op, len(entry.op) + 2)


def _splits_a_formula(entry: Entry) -> bool:
    """Whether its gradient would otherwise be spelt out again for each operand."""
    is_fork = sum(operand.node.requires_grad for operand in entry.operands) > 1
    return is_fork and any(use.op not in _PASS_IT_ON for use in entry.users)


def _has_a_long_rule(entry: Entry) -> bool:
    """Such a rule mentions its operand and its result several times, so both need short names."""
    if entry.row and entry.row.blackboard:
        return True
    return "axis" in entry.settings and entry.op not in ("sum", "mean", "concatenate")
