"""`grade`: mark gradients that were derived by hand, and tell the mistakes in the user's names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.graph import Node
from ..explanations.derivation import Derivation
from ..explanations.names import Names, describe
from ..explanations.notation import as_text
from ..explanations.numbers import listed, number, position_in
from ..explanations.record import Record
from ..explanations.scope import Scope
from ..tensors import Tensor, current, value_of
from .differences import Array
from .marking import Mistake, mark
from .replay import Replay
from .report import Finding, Report

_MOST_LINES = 5


@np.errstate(all="ignore")
def grade(loss: Tensor, gradients: Mapping[Tensor, Any], *, rtol: float | None = None) -> Report:
    """Mark `{tensor: its gradient}` for any of the tensors that `loss` was computed from.

    Rounding is allowed for. For numbers worked out on paper, pass an `rtol` such as 1e-3.
    No `.grad` is read or written.

    >>> w = Tensor([1.0, 3.0], requires_grad=True)
    >>> grade((w**2).mean(), {w: 2 * w.numpy()}).findings[0].kind
    'factor'
    """
    record = Record(loss, "grade")
    scope = Scope(record)
    _refuse_bad_arguments(record, gradients, rtol)
    tensors: dict[Node, Tensor] = {}
    answers, unused, blank = {}, [], []
    for tensor, gradient in gradients.items():
        node, name = current(tensor).node, describe(tensor, scope)
        answer = _as_answer(gradient, name)
        if not node.requires_grad:
            raise ValueError(
                f"{name} has no gradient to mark. Create it, or what it is computed from, with "
                "requires_grad=True."
            )
        if node not in record.by_node:
            if answer is None or answer.shape != tensor.shape or answer.any():
                raise ValueError(
                    f"the loss was not computed from {name}. Pass the tensors of the same forward "
                    "pass: an expression such as W.T or h[0] makes a new tensor each time."
                )
            unused.append(name)
            continue
        tensors[node] = tensor
        if answer is None:
            blank.append(node)
        else:
            answers[node] = answer
    replay = Replay(record.tensor.node, np.ones_like(record.root.value)[()], answers.values())
    mistakes = mark(replay, answers, rtol)
    wording = Wording(record, scope, list(tensors), mistakes)
    found = {x.node: wording.finding(x, tensors[x.node], answers[x.node]) for x in mistakes}
    for node in blank:
        found[node] = Finding(tensors[node], wording.name(node), "other", "No gradient was given.")
    order = [node for node in replay.in_turn if node in tensors]
    right = [wording.name(node) for node in order if node not in found]
    return Report([found[node] for node in order if node in found], right + unused)


def _refuse_bad_arguments(record: Record, gradients: Any, rtol: float | None) -> None:
    if not isinstance(gradients, Mapping) or not all(isinstance(x, Tensor) for x in gradients):
        raise TypeError(
            "grade takes a dict from the Tensors themselves to their gradients: "
            "grade(loss, {W: dW, b: db})."
        )
    if not gradients:
        raise ValueError("grade got no gradients to mark. Write grade(loss, {W: dW, b: db}).")
    if record.is_compiled or record.root.gradient is None:
        raise ValueError(f"grade needs the graph of the loss. {' '.join(record.caveats())}")
    if np.size(record.root.value) != 1:
        raise ValueError(
            f"grade needs a scalar loss, not one of shape {record.root.shape}. For a layer's "
            "output and its incoming gradient g, pass (out * g).sum()."
        )
    if rtol is not None and not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and below 1, not {rtol!r}.")


def _as_answer(gradient: Any, name: str) -> Array | None:
    if gradient is None:
        return None
    answer = np.asarray(value_of(current(gradient)) if isinstance(gradient, Tensor) else gradient)
    if answer.dtype.kind not in "fiub":
        raise TypeError(
            f"the gradient of {name} must be an array of real numbers, not "
            f"{type(gradient).__name__} of dtype {answer.dtype}."
        )
    return answer


class Wording:
    """Mistakes in the words and formulas of `explain`."""

    def __init__(
        self, record: Record, scope: Scope, given: Sequence[Node], mistakes: Sequence[Mistake]
    ) -> None:
        self.record, self._given = record, set(given)
        mentioned = [node for mistake in mistakes for node in mistake.slip.about.values()]
        wanted = [record.by_node[x] for x in (*given, *mentioned) if x.requires_grad]
        self._names = Names(record, scope)
        self._paths = {entry: scope.paths.get(entry.node) for entry in record.parameters}
        self._definitions, self._lines = {}, {}
        self._deltas: dict[str, str] = {}
        if mistakes:
            derivation = Derivation(record, scope, list(dict.fromkeys(wanted)), len(record.entries))
            for equation in derivation.forward:
                if not equation.is_aside and not scope.name_of(equation.entry.node):
                    self._definitions[equation.entry] = as_text(equation.right[0])
            for equation in (x for x in derivation.backward if not x.is_aside):
                *short, full = map(as_text, equation.left)
                self._deltas |= dict.fromkeys(short, full)
                self._lines[equation.entry] = " = ".join(map(as_text, equation.sides()))

    def name(self, node: Node) -> str:
        entry = self.record.by_node[node]
        return self._paths.get(entry) or self._names[entry]

    def finding(self, mistake: Mistake, tensor: Tensor, answer: Array) -> Finding:
        name, kind = self.name(mistake.node), mistake.slip.kind
        after = [self.name(node) for node in mistake.after]
        noun = "mistakes" if len(after) > 1 else "mistake"
        if kind == "follows":
            message = f"It is right, given your {noun} at {listed(after)}."
            return Finding(tensor, name, kind, message, _numbers(mistake, answer), (), tuple(after))
        about = {key: x for key, x in mistake.slip.about.items() if x.requires_grad}
        message = mistake.slip.words.format(**{key: self.name(x) for key, x in about.items()})
        numbers = _numbers(mistake, answer)
        if after and mistake.differs is not None:
            numbers += f" That allows for your {noun} at {listed(after)}."
        lines = self._derivation(mistake, message)
        return Finding(tensor, name, kind, message, numbers, lines, tuple(after))

    def _derivation(self, mistake: Mistake, message: str) -> tuple[str, ...]:
        """The lines from the nearest given gradients, and what our own names in them stand for."""
        steps = [x for x in mistake.steps if x is mistake.node or x not in self._given]
        entries = list(dict.fromkeys(self.record.by_node[x] for x in steps))
        entries = [entry for entry in entries if entry in self._lines]
        named = [self.record.by_node.get(x) for k, x in mistake.slip.about.items() if k == "x"]
        start = next((entries.index(entry) for entry in named if entry in entries), 0)
        entries = entries[min(start, max(len(entries) - 2, 0)) :]
        lines = [self._lines[entry] for entry in entries]
        if len(lines) > _MOST_LINES:
            lines[2:-2] = ["…"]
        words = set(re.findall(r"[^\W²³ᵀ]+", " ".join([message, *lines])))
        meanings = {**self._definitions, **self._paths}
        key = [
            f"{self._names[x]} = {meaning}"
            for x, meaning in meanings.items()
            if meaning and self._names[x] in words - {meaning} and x is not self.record.root
        ]
        shown = {line.partition(" = ")[0] for line in lines}
        key += [
            f"{short} = {full}" for short, full in self._deltas.items() if short in words - shown
        ]
        return (*lines, f"where {listed(key, 6)}") if key else tuple(lines)


def _numbers(mistake: Mistake, answer: Array) -> str:
    right, differs = mistake.right, mistake.differs
    shapes = f"Yours has shape {answer.shape}, and the tensor {right.shape}."
    if differs is None or not differs.any():
        return shapes
    answer = answer.reshape(right.shape)
    gaps = np.where(differs, np.nan_to_num(abs(answer - right), nan=np.inf), -1)
    worst = position_in(right.shape, gaps.argmax())
    digits = next((n for n in (4, 7) if number(answer[worst], n) != number(right[worst], n)), 12)
    values = f"yours is {number(answer[worst], digits)}, not {number(right[worst], digits)}."
    if right.size == 1:
        return values[0].upper() + values[1:]
    count = f"{differs.sum():,} of {right.size:,} numbers differ{'s' * int(differs.sum() == 1)}"
    return f"{count}. At {list(worst)}, {values}"
