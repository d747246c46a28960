"""What `diagnose` reports, and the wording that its checks share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import TextWrapper
from typing import Any, Generic, NamedTuple, TypeVar

from ..tensors import Tensor
from .formulas import definition, named
from .names import Names
from .notation import as_text
from .numbers import listed
from .objective import LossTerm, terms_of
from .record import Entry, Record, earlier
from .scope import Scope

T = TypeVar("T")
_WRAP = TextWrapper(100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
_MOST_PRINTED = 8


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. `kind` is a fixed word or two, for programs to test."""

    kind: str
    headline: str
    detail: str
    remedy: str
    line: str | None = None

    def __str__(self) -> str:
        parts = [self.detail, f"Remedy: {self.remedy}"]
        lines = [_WRAP.fill(part) for part in parts if part]
        return "\n".join([self.headline, *([f"  {self.line}"] if self.line else []), *lines])


class Check(NamedTuple, Generic[T]):
    run: Callable[[T], Iterator[Finding]]
    looks_for: str
    needs_a_loss: bool = False
    # The kinds of finding that would explain this one's, whose remedy would then mislead.
    unless: tuple[str, ...] = ()


def examine(subject: T, checks: list[Check[T]]) -> list[Finding]:
    findings: list[Finding] = []
    for check in checks:
        if not any(finding.kind in check.unless for finding in findings):
            findings += check.run(subject)
    return findings


def report(findings: list[Finding]) -> str:
    parts = list(map(str, findings[:_MOST_PRINTED]))
    if rest := findings[_MOST_PRINTED:]:
        parts.append(f"{len(rest):,} more are in .findings.")
    return "\n\n".join(parts)


def all_clear(subject: str, checks: Sequence[Check[Any]], has_a_loss: bool) -> str:
    """The report with no findings."""
    skipped = [check.looks_for for check in checks if check.needs_a_loss and not has_a_loss]
    checked = [check.looks_for for check in checks if check.looks_for not in skipped]
    lines = [f"Checked: {'; '.join(checked)}."]
    if skipped:
        lines.append(f"Not checked, since no usual loss was recognised: {'; '.join(skipped)}.")
    return "\n".join([f"Found nothing wrong in {subject}.", *map(_WRAP.fill, lines)])


class Case:
    """The graph under examination, and how to speak of its parts."""

    def __init__(
        self,
        record: Record,
        scope: Scope | None,
        wanted: list[Entry],
        expected: list[Tensor] | None = None,
    ) -> None:
        self.record, self._scope = record, scope
        self.wanted = wanted  # the entries whose gradients matter
        self.expected = expected  # the tensors that should have one, if the caller has said

    @property
    def scope(self) -> Scope:
        # No cached_property, whose frame a Scope would take for the user's.
        self._scope = self._scope or Scope(self.record)
        return self._scope

    @cached_property
    def terms(self) -> list[LossTerm]:
        return terms_of(self.record)

    @cached_property
    def _names(self) -> Names:
        return Names(self.record, self.scope)

    def name(self, entry: Entry) -> str:
        return self._names.in_full(entry)

    def names(self, entries: list[Entry]) -> str:
        return listed(list(map(self.name, entries)))

    def formula(self, entry: Entry) -> str:
        if not entry.operands:
            return self.name(entry)
        names = self._names  # X·0.weight would read as a product with 0
        term = definition(entry, lambda operand: named(operand, names[operand]))
        key = [f"{names[x]} is {names.paths[x]}" for x in entry.operands if x in names.paths]
        return f"{self.name(entry)} = {as_text(term)}" + f" ({', '.join(key[:3])})" * bool(key)

    def behind(self, entry: Entry) -> list[Entry]:
        """The parameters whose gradients pass through `entry`."""
        sources = set(earlier(entry))
        return [parameter for parameter in self.wanted if parameter in sources]
