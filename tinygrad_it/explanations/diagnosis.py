"""`diagnose`, and the report that it returns."""

from typing import Any

import numpy as np

from ..tensors import Tensor
from .checks import CHECKS
from .findings import Case, Finding, all_clear, examine, report
from .numbers import counted
from .record import COMPILED, Record
from .scope import Scope, tensors_in


def diagnose(t: Tensor, wrt: Any = None) -> "Diagnosis":
    """Say what is wrong with the graph of `t`, such as a NaN or a missing gradient, and what to do.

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
        return Diagnosis(Case(record, Scope(record), wanted, tensors))


class Diagnosis:
    """`str()` gives the report, and `findings` its parts: none for a healthy graph."""

    def __init__(self, case: Case) -> None:
        record = case.record
        self.findings: list[Finding] = []
        for entry in [x for x in record.entries if x.is_compiled][-1:]:
            headline, detail = "This cannot be examined", f"{case.name(entry)} {COMPILED}"
            remedy = "Call the function without jit."
            self.findings.append(Finding("compiled", headline, detail, remedy))
        if not record.is_compiled:
            self.findings += examine(case, CHECKS)
        self._operations = counted(len(record.results), "operation")
        self._parameters = counted(len(record.parameters), "parameter")
        self._lacks_lines = bool(record.results) and not any(x.node.line for x in record.results)
        self._has_a_loss = not record.is_compiled and bool(case.terms)

    def __str__(self) -> str:
        if not self.findings:
            return all_clear(f"{self._operations} and {self._parameters}", CHECKS, self._has_a_loss)
        text = report(self.findings)
        if self._lacks_lines and self.findings[0].kind in ("nan", "infinity"):
            text += "\n\nFor the source line, compute it again inside `with ti.record_lines():`."
        return text

    __repr__ = __str__
