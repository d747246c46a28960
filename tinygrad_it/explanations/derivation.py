"""The two passes as equations, with the steps that a person would skip folded into the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count

import numpy as np

from .formulas import definition, named, share_formula
from .names import Names, given_name, is_preactivation, subscript
from .notation import as_text
from .numbers import counted
from .record import Entry, Record, reachable
from .scope import Scope
from .terms import Term, constant, make, name

_LONGEST_INLINED = 36  # characters
_MOST_SHARES = 8
_PASS_IT_ON = ("add", "subtract", "negative", "sum", "mean", "copy", "astype")


@dataclass
class Equation:
    left: list[Term]  # the names of one quantity
    right: list[Term]  # formulas for it
    entry: Entry


class Derivation:
    """The equations for the newest `most` operations of a record."""

    def __init__(self, record: Record, scope: Scope, wanted: Sequence[Entry], most: int) -> None:
        self.record, self._wanted = record, set(wanted)
        self._results = record.results[-most:]
        self._covered = set(self._results)
        self.left_out = len(record.results) - len(self._results)
        self._kept = self._worth_a_name(scope)
        shown = [entry for entry in record.entries if entry in self._kept]
        self.names = Names(record, scope, shown)
        self.given = [entry for entry in shown if entry not in self._covered]
        self.forward = [
            Equation([self._spell(entry)], [definition(entry, self._spell)], entry)
            for entry in shown
            if entry in self._covered
        ]
        self._gradients: dict[Entry, Term] = {}
        self._deltas = self._name_the_deltas()
        self.backward = self._backward()

    def _spell(self, entry: Entry) -> Term:
        if entry in self._kept:
            return named(entry, self.names[entry])
        return definition(entry, self._spell)

    def _worth_a_name(self, scope: Scope) -> set[Entry]:
        operands = {x for entry in self._results for x in entry.operands if not x.is_number}
        kept = {self.record.root} | (operands - self._covered)
        kept |= self._wanted if len(self._wanted) <= len(self._results) else set()
        terms: dict[Entry, Term] = {}
        for entry in self._results:
            term = definition(entry, lambda x: terms.get(x) or named(x, "u₁"))
            if (
                entry in kept
                or len(entry.uses) > 1
                or given_name(entry, scope)
                or entry.activation
                or is_preactivation(entry)
                or _splits_a_formula(entry)
                or any(map(_has_a_long_rule, [entry, *entry.users]))
                or len(as_text(term)) > _LONGEST_INLINED
            ):
                kept.add(entry)
            else:
                terms[entry] = term
        return kept

    def _backward(self) -> list[Equation]:
        root = self.record.root
        if root.gradient is None:
            return []
        on_the_way = set(reachable(self._wanted, lambda entry: entry.users))
        self._gradients[root] = one = constant(root.gradient)
        equations = [Equation([self.partial(root)], [one], root)] if root in self._wanted else []
        # A parameter comes as soon as all its uses are done.
        entries = [x for x in on_the_way & (self._kept | self._covered) if x is not root]
        for entry in sorted(entries, key=_turn):
            if entry in self._covered or entry in self._wanted:
                equations += self._equation(entry)
        return equations

    def _equation(self, entry: Entry) -> list[Equation]:
        total = self._sum_of_shares(entry)
        if entry not in self._wanted and (entry not in self._kept or _is_passed_over(entry, total)):
            self._gradients[entry] = total
            return []
        left = [self.partial(entry)]
        if delta := self._deltas.get(entry):
            left.insert(0, name(delta, entry.gradient))
        self._gradients[entry] = left[0]
        return [Equation(left, [total, *self._prediction_less_target(entry)], entry)]

    def partial(self, entry: Entry) -> Term:
        return Term("gradient", (self._spell(self.record.root), self._spell(entry)), entry.gradient)

    def _name_the_deltas(self) -> dict[Entry, str]:
        """δ₂ for z₂, δ for the only one of its kind, and for the others the numbers left over."""
        layers = [x for x in self._results if is_preactivation(x) and x is not self.record.root]
        own = {subscript(end): x for x in layers if (end := self.names[x].lstrip("az_")).isdigit()}
        spare = (end for end in map(subscript, count(1)) if end not in own)
        endings = {x: end for end, x in own.items()}
        endings |= {x: next(spare) if layers[1:] else "" for x in layers if x not in endings}
        return {x: f"δ{end}" for x, end in endings.items() if f"δ{end}" not in self.names.values()}

    def _sum_of_shares(self, entry: Entry) -> Term:
        uses = [(use, slot) for use, slot in entry.uses[::-1] if use in self._gradients]
        uses = uses[:2] if len(entry.uses) > _MOST_SHARES else uses
        shares = [share_formula(x, slot, self._gradients[x], self._spell) for x, slot in uses]
        if rest := len(entry.uses) - len(uses):
            remainder = entry.gradient - sum(share.value for share in shares)
            shares.append(Term("words", (), remainder, text=f"({counted(rest, 'more share')})"))
        return reduce(lambda a, b: make("add", a, b), shares)

    def _prediction_less_target(self, z: Entry) -> list[Term]:
        """The logs of a cross-entropy written by hand cancel its sigmoid or softmax."""
        p = z.uses[0][0]
        if len(z.uses) > 1 or p.op not in ("sigmoid", "softmax") or p not in self._kept:
            return []
        if not any(use.op == "log" for use in p.users):
            return []
        for y in self.given:
            if y.shape == p.shape and not y.node.requires_grad:
                error = make("subtract", self._spell(p), self._spell(y))
                for n in (1, *z.shape[:1], np.size(z.value)):
                    if np.allclose(error.value / n, z.gradient, rtol=1e-5, atol=0):
                        return [make("divide", error, constant(n))]
        return []


def _turn(entry: Entry) -> tuple[int, int, int]:
    if entry.operands:
        return -entry.node.order, 0, 0
    use, slot = entry.uses[0]
    return -use.node.order, 1, slot


def _splits_a_formula(entry: Entry) -> bool:
    """Whether its gradient would otherwise be spelt out again for each operand."""
    is_fork = sum(operand.node.requires_grad for operand in entry.operands) > 1
    return is_fork and any(use.op not in _PASS_IT_ON for use in entry.users)


def _has_a_long_rule(entry: Entry) -> bool:
    """Such a rule mentions its operand and its result several times, so both need short names."""
    return "axis" in entry.settings and entry.op not in ("sum", "mean", "concatenate")


def _is_passed_over(entry: Entry, total: Term) -> bool:
    """A textbook goes from one layer's δ to the next in one step, through the activation."""
    is_layer = entry.activation not in ("", "softmax") and bool(entry.shape)
    is_short = len(entry.uses) == 1 and len(as_text(total)) <= _LONGEST_INLINED
    return is_layer and is_short and is_preactivation(entry.argument)
