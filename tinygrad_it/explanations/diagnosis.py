"""`diagnose`, and the report that it returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..tensors import Tensor
from .findings import Case, Finding
from .mistakes import missing_gradients, piled_up_gradients, stray_broadcasts
from .not_finite import not_finite
from .numbers import counted
from .record import COMPILED, Record
from .scope import Scope, tensors_in
from .weak_gradients import weak_gradients

_MOST_PRINTED = 8


def diagnose(t: Tensor, wrt: Any = None) -> "Diagnosis":
    """Say why `t` or a gradient of it is NaN, infinite, zero, tiny or missing, and what to do.

    `wrt` is a Tensor, a list or dict of them, or a model, whose gradients are expected; by default,
    every parameter in the graph and the others of the same models. No `.grad` changes.

    >>> w = Tensor(-2.0, requires_grad=True)
    >>> [finding.kind for finding in diagnose(w.relu()).findings]
    ['dead relu']
    """
    with np.errstate(all="ignore"):
        record = Record(t, "diagnose")
        tensors = None if wrt is None else tensors_in(wrt)
        wanted = record.parameters if tensors is None else record.reached(tensors)
        findings = list(_examine(Case(record, Scope(record), wanted), tensors))
    return Diagnosis(findings, record)


def _examine(case: Case, wrt: list[Tensor] | None) -> Iterator[Finding]:
    record = case.record
    for entry in [x for x in record.entries if x.is_compiled][-1:]:
        headline, detail = "This cannot be examined", f"{case.name(entry)} {COMPILED}"
        yield Finding("compiled", headline, detail, "Call the function without jit.")
    if record.is_compiled:
        return
    faults = list(not_finite(case))
    yield from faults
    yield from stray_broadcasts(case)
    yield from missing_gradients(case, wrt)
    if not faults:  # among NaNs, sizes mean nothing
        yield from weak_gradients(case)
        yield from piled_up_gradients(case)


class Diagnosis:
    """`str()` gives the report, and `findings` its parts: none for a healthy graph."""

    def __init__(self, findings: list[Finding], record: Record) -> None:
        self.findings = findings
        self._operations = counted(len(record.results), "operation")
        self._parameters = counted(len(record.parameters), "parameter")
        self._lacks_lines = bool(record.results) and not any(x.node.line for x in record.results)

    def __str__(self) -> str:
        if not self.findings:
            return f"Found nothing wrong in {self._operations} and {self._parameters}."
        parts = list(map(str, self.findings[:_MOST_PRINTED]))
        if rest := self.findings[_MOST_PRINTED:]:
            parts.append(f"{len(rest):,} more are in .findings.")
        if self._lacks_lines and self.findings[0].kind in ("nan", "infinity"):
            parts.append("For the source line, compute it again inside `with ti.record_lines():`.")
        return "\n\n".join(parts)

    __repr__ = __str__
