"""What `grade` returns."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

from ..explanations.numbers import counted, listed
from ..tensors import Tensor


@dataclass(frozen=True, eq=False)
class Finding:
    """One gradient that is not right. `kind` is a fixed word or two, for programs to test."""

    tensor: Tensor = field(repr=False)
    name: str
    kind: str
    message: str
    numbers: str = ""  # where they differ
    lines: tuple[str, ...] = ()  # the right derivation, from the nearest gradients that were given
    follows: tuple[str, ...] = ()  # the tensors whose earlier mistakes reach this one

    def __str__(self) -> str:
        if self.kind == "follows":
            return f"{self.name}: follows. {self.message}"
        prose = [text for text in (self.message, self.numbers) if text]
        body = [fill(text, 100, initial_indent="  ", subsequent_indent="  ") for text in prose]
        lines = [f"    {line}" for line in self.lines]
        return "\n".join([f"{self.name}: {self.kind}", *body, *["  Right:"] * bool(lines), *lines])


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The `findings`, in the order of the backward pass, and the names of what was `right`."""

    findings: list[Finding]
    right: list[str]

    @property
    def passed(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.passed  # or `assert grade(...)` could never fail

    @property
    def total(self) -> int:
        return len(self.right) + len(self.findings)

    @property
    def marks(self) -> int:
        """One for each gradient that is right, or that only follows from an earlier mistake."""
        return len(self.right) + sum(finding.kind == "follows" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The same, fit for JSON."""
        findings = [
            {"tensor": x.name, "kind": x.kind, "message": x.message, "numbers": x.numbers}
            | {"lines": list(x.lines), "follows": list(x.follows)}
            for x in self.findings
        ]
        score = {"passed": self.passed, "marks": self.marks, "total": self.total}
        return score | {"right": list(self.right), "findings": findings}

    def __str__(self) -> str:
        mistakes = counted(self.total - self.marks, "mistake") if self.findings else "no mistakes"
        head = f"{self.marks} of {counted(self.total, 'mark')}: {mistakes}."
        if self.right:
            head = fill(f"{head} Right: {listed(self.right, 12)}.", 100)
        parts, previous = [head], ""
        for finding in self.findings:
            parts.append("\n" * (finding.kind != "follows" or previous != "follows") + str(finding))
            previous = finding.kind
        return "\n".join(parts)

    __repr__ = __str__
