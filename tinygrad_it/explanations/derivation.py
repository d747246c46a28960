"""The two passes as equations, with the steps that a person would skip folded into the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from itertools import count

import numpy as np

from ..core.graph import Node
from .equations import Equation, Turn
from .formulas import Textbook, agree, definition, named, share_formula
from .loops import only_stacks
from .names import Names, indexed, subscript
from .notation import as_text
from .numbers import counted
from .record import Entry, Record, later
from .recurrence import side_by_side, summed, total
from .scope import Scope
from .steps import LONGEST_INLINED, is_preactivation
from .terms import Term, constant, make, name

_MOST_SHARES = 8
_MORE_IN_LOOPS = 20  # times as many operations are gone through as are written out


class Derivation:
    """The equations for the newest `most` operations of a record, with a loop's counted once.

    A loop has the equations of every turn, one after another.
    """

    def __init__(self, record: Record, scope: Scope, wanted: Sequence[Entry], most: int) -> None:
        self.record, self.wanted, self.names = record, set(wanted), Names(record, scope)
        self._results = self._newest(most)
        self._covered = set(self._results)
        self.left_out = len(record.results) - len(self._results)
        self._kept = self._worth_a_name()
        self._root = named(record.root, self.names[record.root])
        self._stand_ins: dict[Entry, Term] = {}
        self._in_terms_of_t: dict[Entry, Entry] = {}
        self._textbooks: dict[Entry, Textbook] = {}
        self.states = {x for loop in self.names.loops for state in loop.carried() for x in state}
        shown = [entry for entry in record.entries if entry in self._kept]
        self.given = [entry for entry in shown if entry not in self._covered]
        self.forward = self._forward([entry for entry in shown if entry in self._covered])
        self._gradients: dict[Entry, Term] = {}
        self._deltas = self._name_the_deltas()
        self.backward = self._backward()

    def _newest(self, most: int) -> list[Entry]:
        results, steps = self.record.results, set()
        start = max(len(results) - most * _MORE_IN_LOOPS, 0)
        for i in range(len(results) - 1, start - 1, -1):
            if not only_stacks(results[i]):
                steps.add(self.names.column(results[i])[0])
            if len(steps) > most:
                start = i + 1
                break
        if start and (loop := self.names.loop_of.get(results[start])):  # whole turns only
            rest = enumerate(results[start:], start)
            start = next((i for i, entry in rest if self.names.column(entry) is loop.head), start)
        return results[start:]

    def _worth_a_name(self) -> set[Entry]:
        operands = {x for entry in self._results for x in entry.operands if not x.is_number}
        kept = {self.record.root} | (self.names.steps & self._covered)
        if len(self.wanted) <= len(self._results):
            kept.update(x for entry in self.wanted for x in self.names.column(entry))
        kept &= self._covered | self.wanted | {self.record.root}
        return kept | (operands - self._covered)

    def _spell(self, entry: Entry) -> Term:
        if entry in self._kept:
            return named(entry, self.names[entry])
        return self._stand_ins.get(entry) or definition(self._as_read(entry), self._spell)

    # Loops

    def _turn(self, entry: Entry, part: str = "") -> Turn | None:
        if not (loop := self.names.loop_of.get(entry)):
            return None
        column, turn = loop.places[entry]
        return Turn(loop, (column[0], part), loop.time(turn))

    def _place(self, entry: Entry) -> int:
        """When it was computed. All of a loop counts as one moment, so that it stays together."""
        loop = self.names.loop_of.get(entry)
        return loop.began if loop else entry.node.order

    def _as_read(self, entry: Entry) -> Entry:
        return self._in_terms_of_t.get(entry, entry)

    def _read_as(self, entry: Entry, slot: int, text: str) -> Term:
        """Call an operand by the part that it plays here. The same zeros may be h[−1] and c[−1]."""
        if entry not in self._in_terms_of_t:
            twin = self._in_terms_of_t[entry] = copy(entry)
            twin.operands = list(entry.operands)
            if entry in self._kept:
                self._stand_ins[twin] = self._spell(entry)
        operand = Entry(Node(False), entry.operands[slot].value)
        self._as_read(entry).operands[slot] = operand  # type: ignore[index]
        return self._stand_ins.setdefault(operand, name(text, operand.value))

    def _first_states(self) -> dict[str, Equation]:
        equations = {}
        for loop in self.names.loops:
            for user, slot, state, turn in loop.starts():
                value = user.operands[slot]
                text = indexed(self.names.stem(state[0]), loop.time(turn))
                if user in self._covered and self.names.get(value, "").replace("-", "−") != text:
                    right = constant(value.value) if value.is_number else self._spell(value)
                    left = self._read_as(user, slot, text)
                    equations[text] = Equation([left], [right], user, is_aside=True)
        return equations

    # Forward

    def _forward(self, entries: list[Entry]) -> list[Equation]:
        for (entry, slot), text in self.names.inputs.items():
            if text and entry in self._covered:
                self._read_as(entry, slot, text)
        equations = list(self._first_states().values())
        for entry in entries:
            formula = None
            if entry.row and entry.row.blackboard:
                formula = self._textbook(entry).definition()
                equations += self._asides(entry)
            formula = formula or definition(self._as_read(entry), self._spell)
            equations.append(Equation([self._spell(entry)], [formula], entry, self._turn(entry)))
        equations.sort(key=lambda equation: self._place(equation.entry))
        root = self.record.root
        if root in self.names.loop_of and root.op == "add":  # a running total
            last, self._root = self._root, name(self.names.stem(root), root.value)
            equations.append(Equation([self._root], [last], root, is_aside=True))
        return equations

    def _textbook(self, entry: Entry) -> Textbook:
        if entry not in self._textbooks:
            self._textbooks[entry] = Textbook(
                self._as_read(entry),
                self._spell,
                lambda letter: self.names.of_part(entry, letter),
                self._root,
                may_use_t=entry not in self.names.loop_of,
            )
        return self._textbooks[entry]

    def _asides(self, entry: Entry) -> list[Equation]:
        """The parts that a row's own formulas have named since this was last asked."""
        equations = []
        for i, (left, right, letter, t) in enumerate(self._textbook(entry).new_lines()):
            turn = self._turn(entry, f"{letter} {i}") if t is None else Turn(entry, letter, t)
            equations.append(Equation([left], [right], entry, turn, is_aside=True))
        return equations

    # Backward

    def _backward(self) -> list[Equation]:
        root = self.record.root
        if root.gradient is None:
            return []
        on_the_way = set(later(*self.wanted))
        self._gradients[root] = one = constant(root.gradient)
        first = [Equation([self.partial(root)], [one], root)] if root in self.wanted else []
        entries = [x for x in on_the_way & (self._kept | self._covered) if x is not root]
        placed = []
        for entry in sorted(entries, key=lambda x: _moment(x, lambda x: x.node.order)):
            if entry in self._covered or entry in self.wanted:
                placed += [(_moment(entry, self._place), x) for x in self._equations(entry)]
        return first + [equation for _, equation in sorted(placed, key=lambda pair: pair[0])]

    def _equations(self, entry: Entry) -> list[Equation]:
        formula = self._sum_of_shares(entry)
        users = [use for use in dict.fromkeys(entry.users) if use in self._textbooks]
        asides = [equation for use in users for equation in self._asides(use)]
        if entry not in self.wanted and self._is_passed_over(entry, formula):
            self._gradients[entry] = formula
            return asides
        left = [self.partial(entry)]
        if delta := self._deltas.get(entry):
            left.insert(0, name(delta, entry.gradient))
        self._gradients[entry] = left[0]
        right = [formula, *self._prediction_less_target(entry)]
        return [*asides, Equation(left, right, entry, self._turn(entry))]

    def _is_passed_over(self, entry: Entry, formula: Term) -> bool:
        """A textbook goes from one layer's δ to the next in one step, through the activation."""
        in_a_loop = entry in self.names.loop_of
        if entry not in self._kept or (in_a_loop and formula.op == "number"):
            return True
        if entry.activation in ("", "softmax") or not entry.shape or formula.op == "each":
            return False
        is_short = in_a_loop or len(as_text(formula)) <= LONGEST_INLINED
        is_plain = len(entry.uses) == 1 and entry not in self.states
        return is_short and is_plain and is_preactivation(entry.argument)

    def partial(self, entry: Entry) -> Term:
        return Term("gradient", (self._root, self._spell(entry)), entry.gradient)

    def _name_the_deltas(self) -> dict[Entry, str]:
        """δ₂ for z₂, δ for the only one of its kind, and for the others the numbers left over."""
        layers = [x for x in self._results if is_preactivation(x) and x is not self.record.root]
        layers = [x for x in layers if x in self._kept and x not in self.states]
        stems = list(dict.fromkeys(map(self.names.stem, layers)))
        own = {subscript(end): x for x in stems if (end := x.lstrip("az_")).isdigit()}
        own |= {x[1:]: x for x in stems if x.startswith("z_") and x[2:].isalpha()}
        spare = (end for end in map(subscript, count(1)) if end not in own)
        endings = {x: end for end, x in own.items()}
        endings |= {x: next(spare) if stems[1:] else "" for x in stems if x not in endings}
        deltas = {x: f"δ{end}" for x, end in endings.items() if self.names.is_free(f"δ{end}")}
        named = ((x, self.names.stem(x)) for x in layers)
        return {x: deltas[stem] + self.names[x][len(stem) :] for x, stem in named if stem in deltas}

    def _sum_of_shares(self, entry: Entry) -> Term:
        """What the turns of a loop send to one value is a sum over t."""
        uses = [(use, slot) for use, slot in entry.uses[::-1] if use in self._gradients]
        groups: dict[Hashable, list[tuple[Entry, int]]] = defaultdict(list)
        for use, slot in uses:
            groups[self.names.column(use)[0], slot].append((use, slot))
        shown = list(groups.values())[: 2 if len(groups) > _MOST_SHARES else None]
        shares = []
        for group in shown:
            if loop := self.names.loop_of.get(group[0][0]):
                turns = {loop.time(loop.places[x][1]): self._share(x, slot) for x, slot in group}
                shares += summed(turns, loop.times)
            else:
                shares.append(self._share(*group[0]))
        if rest := len(entry.uses) - sum(map(len, shown)):
            remainder = entry.gradient - sum(share.value for share in shares)
            shares.append(Term("words", (), remainder, text=f"({counted(rest, 'more share')})"))
        joined = side_by_side(shares)
        return joined if joined and agree(joined.value, entry.gradient) else total(shares)

    def _share(self, use: Entry, slot: int) -> Term:
        textbook = self._textbook(use) if use.row and use.row.blackboard else None
        return share_formula(self._as_read(use), slot, self._gradients[use], self._spell, textbook)

    def _prediction_less_target(self, z: Entry) -> list[Term]:
        """The logs of a cross-entropy written by hand cancel its sigmoid or softmax."""
        p = z.uses[0][0]
        if len(z.uses) > 1 or p.op not in ("sigmoid", "softmax") or p not in self._kept:
            return []
        if not any(use.op == "log" for use in p.users) or z in self.names.loop_of:
            return []
        for y in self.given:
            if y.shape == p.shape and not y.node.requires_grad:
                error = make("subtract", self._spell(p), self._spell(y))
                for n in (1, *z.shape[:1], np.size(z.value)):
                    if np.allclose(error.value / n, z.gradient, rtol=1e-5, atol=0):
                        return [make("divide", error, constant(n))]
        return []


def _moment(entry: Entry, place: Callable[[Entry], int]) -> tuple[int, int, int]:
    """Its place in the backward pass. A parameter comes as soon as all its uses are done."""
    if entry.operands:
        return -place(entry), 0, 0
    first, slot = min((place(use), slot) for use, slot in entry.uses)
    return -first, 1, slot
