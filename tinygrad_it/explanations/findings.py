"""What `diagnose` reports, and the wording that its checks share."""

from dataclasses import dataclass
from functools import cached_property
from textwrap import TextWrapper

from .formulas import definition, named
from .names import Names
from .notation import as_text
from .numbers import listed
from .record import Entry, Record, reachable
from .scope import Scope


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
        wrap = TextWrapper(100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        lines = [wrap.fill(part) for part in parts if part]
        return "\n".join([self.headline, *([f"  {self.line}"] if self.line else []), *lines])


class Case:
    """The graph under examination, and how to speak of its parts."""

    def __init__(self, record: Record, scope: Scope, wanted: list[Entry]) -> None:
        self.record, self.scope, self.wanted = record, scope, wanted

    @cached_property
    def _names(self) -> Names:
        return Names(self.record, self.scope, self.record.entries)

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
        earlier = set(reachable([entry], lambda other: other.operands))
        return [parameter for parameter in self.wanted if parameter in earlier]
