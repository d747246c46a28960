"""What is noted while a loop runs. Most steps add only their loss."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_it.core.graph import clock, topological_order
from tinygrad_it.core.table import StandIn, Value
from tinygrad_it.explanations import checks
from tinygrad_it.explanations.checks.layers import weight_of
from tinygrad_it.explanations.findings import Case, Check, Finding
from tinygrad_it.explanations.not_finite import not_finite
from tinygrad_it.explanations.record import Entry, Record
from tinygrad_it.explanations.scope import tensors_in
from tinygrad_it.modes import current_tracer, is_recording
from tinygrad_it.tensors import Tensor, value_of
from tinygrad_it.tensors.gradients import User, gradient_of
from tinygrad_it.tensors.listeners import Listener
from tinygrad_it.tensors.release import RELEASED
from tinygrad_it.tensors.tensor import was_reached

from ..module import Module
from ..state.members import PARAMETER_NODES
from .graphs import KeptGraphs, callers_scope
from .progress import Progress
from .samples import Measurement, Sample

# These are about the end of a run. One calls the user's own code, which may draw random numbers.
LAST_CHECKS = (checks.wrong_rules, checks.weak_gradients, checks.piled_up_gradients)
FIRST_CHECKS = [
    check
    for check in checks.CHECKS
    if check.run not in (*LAST_CHECKS, not_finite, checks.missing_gradients)
]


class Log(Listener):
    """A step is a `backward()` that reaches the model."""

    def __init__(self, model: Any, optimizer: User | None) -> None:
        self.model, self.optimizer = model, optimizer
        self.modules = dict(model.named_modules()) if isinstance(model, Module) else {}
        self.parameters = self._named_parameters()
        self.steps = self.compiled_steps = 0
        self.samples: list[Sample] = []
        self.progress = Progress(self.samples)
        self.graphs = KeptGraphs()
        self.last: Tensor | None = None  # the latest loss
        self.case: Case | None = None  # its graph, while that is being examined
        self.first_findings: dict[Check[Case], list[Finding]] = {}
        self.faults: list[Finding] = []  # of the first loss that was not finite
        self.is_compiled = False
        self.reached: set[str] = set()  # the parameters that have had a gradient,
        self.pushed: set[str] = set()  # and one that is not zero
        self.afresh: list[list[tuple[int, ...]]] = []  # the shapes of new weights, at each look
        self.accumulates = False  # whether an update has waited for a second backward()
        self.has_cuts = False
        self.evaluated: set[str] = set()  # layers that acted as in training, with no step after
        self.evaluations = 0  # the steps before which that happened
        self.has_trained = False  # whether any layer has acted as in training
        self.steps_in_eval_mode = 0  # in a row

        self._paths = {id(module): path for path, module in self.modules.items()}
        self._still = {p: value_of(p) for p in self.parameters.values()}
        self._next_sample, self._next_look, self._looked_at = 1, 1, 0
        self._total, self._count = 0.0, 0
        self._taking: Measurement | None = None
        self._awaiting_update: Measurement | None = None
        self._awaiting_backward: tuple[Module, Tensor] | None = None
        self._was_evaluated = self._is_tracing = False
        self._has_company = False  # whether other models are trained too

    def _named_parameters(self) -> dict[str, Tensor]:
        if isinstance(self.model, Module):
            return dict(self.model.named_parameters())
        tensors = tensors_in(self.model)
        scope = callers_scope()
        names = [scope.name_of(p.node) for p in tensors]
        return {
            name if name and names.count(name) == 1 else f"parameter {i}": p
            for i, (name, p) in enumerate(zip(names, tensors, strict=True))
        }

    @property
    def is_due(self) -> bool:
        """Whether the next step will be sampled."""
        return self.steps + 1 >= self._next_sample

    def before_backward(self, root: Tensor) -> None:
        self._taking = None
        self._is_tracing = bool(current_tracer()) or isinstance(value_of(root), StandIn)
        if self._is_tracing:
            self.is_compiled = True
            return
        if not self._has_company:  # let the old graph go now: backward() would have to release it
            self.last = root
        if self._awaiting_update:
            self.note_update()
        if self.is_due:
            if self.steps + 1 >= self._next_look and self.modules:  # it may have gained layers
                self.parameters = self._named_parameters()
            self._taking = Measurement(self.steps + 1, root, self.parameters)

    def after_backward(self, root: Tensor) -> None:
        if self._is_tracing:
            return
        taking, self._taking = self._taking, None
        for parameter in self.parameters.values():
            if was_reached(parameter, root):
                break
        else:  # another model's loss, though it may tell why this one has none
            self.last, self._has_company = self.last if self.steps else root, True
            return
        value = value_of(root)
        loss = float(value.sum() if value.shape else value)
        self.last = root
        self.steps += 1
        self._total += loss
        self._count += 1
        if self._awaiting_backward or self._was_evaluated:
            self.note_evaluation()
        self.accumulates |= self._awaiting_update is not None
        if not math.isfinite(loss) and not self.faults:
            with self.examining():
                self.faults = list(not_finite(self.case)) if self.case else []
        if taking:
            self._finish(taking, root, loss)

    def add_losses(self, losses: Sequence[float]) -> None:
        """Count steps that ran as compiled code, of which only the losses can be seen."""
        self.is_compiled = False  # the caller shows what is inside by other means
        self.compiled_steps += len(losses)
        while losses:
            part = losses[: max(1, _gap(self.steps) - self._count)]
            losses = losses[len(part) :]
            self.steps, self._count = self.steps + len(part), self._count + len(part)
            self._total += sum(part)
            if self._count >= _gap(self.steps - len(part)):
                self._append(Sample(self.steps))

    def _append(self, sample: Sample) -> None:
        sample.loss, self._total, self._count = self._total / self._count, 0.0, 0
        self.samples.append(sample)

    def _finish(self, taking: Measurement, root: Tensor, loss: float) -> None:
        taking.read_gradients()
        self._append(taking.sample)
        self.graphs.note(self.parameters.values(), taking.uses)
        self._awaiting_update, self._next_sample = taking, self.steps + _gap(self.steps)
        for name, parameter in self.parameters.items():
            if name not in self.pushed and was_reached(parameter, root):
                self.reached.add(name)
                if np.any(gradient_of(parameter)):
                    self.pushed.add(name)
        is_training = getattr(self.model, "training", True)
        self.steps_in_eval_mode = 0 if is_training else self.steps_in_eval_mode + 1
        if self.steps >= self._next_look:
            self._next_look = 4 * self.steps
            with self.examining():
                if self.case:
                    self._look(self.case, loss)

    def _look(self, case: Case, loss: float) -> None:
        """Examine the whole graph, which costs several steps' time."""
        record = case.record
        self.is_compiled |= any(entry.is_compiled for entry in record.entries)
        self.has_cuts |= any(entry.node.cut for entry in record.entries)
        if not self._looked_at:
            chosen = FIRST_CHECKS if math.isfinite(loss) else []
            self.first_findings = {check: list(check.run(case)) for check in chosen}
        else:
            self.afresh.append([x.shape for x in record.parameters if self._is_afresh(x, record)])
        own = set(self.parameters.values())
        others = (x.node.owner() for x in record.parameters)
        has_a_rival = any(x is not None and x.is_weight and x not in own for x in others)
        self.progress.add(case.terms, loss, has_a_rival)
        self._looked_at = next(clock)

    def _is_afresh(self, leaf: Entry, record: Record) -> bool:
        """Whether it is a new weight that the forward pass made, or that nothing holds."""
        if leaf.node.order < self._looked_at:
            return False
        owner = leaf.node.owner()
        calls = (since for entry in record.results for _, since in entry.node.calls)
        if owner is not None and not any(since < leaf.node.order for since in calls):
            return False
        is_table = any(use.op == "getitem" and len(use.operands) == 2 for use in leaf.users)
        is_weight = is_table or any(weight_of(entry) is leaf for entry in record.results)
        return is_weight or leaf.node in PARAMETER_NODES

    @contextmanager
    def examining(self) -> Iterator[None]:
        """Inside, `case` is the latest graph, unless another model's step has released it."""
        nodes = [] if self.last is None else topological_order([self.last.node])
        if self.last is None or any(node.primitive is RELEASED for node in nodes):
            yield
            return
        with np.errstate(all="ignore"):
            record = Record(self.last, "watch")
            self.case = Case(record, None, record.reached(self.parameters.values()))
            try:
                yield
            finally:
                self.case = None
                for entry in record.results:  # they point at each other, and hold the step's arrays
                    entry.operands = ()

    def note_update(self) -> None:
        if self._awaiting_update and self._awaiting_update.is_updated():
            self._awaiting_update.read_update()
            self._awaiting_update = None
            if self._still:
                self.unmoved()  # which lets go of the first values of those that have moved

    def unmoved(self) -> dict[str, bool]:
        """The parameters that have their first values, and whether anything has written to them."""
        self._still = {p: w for p, w in self._still.items() if _is_same(value_of(p), w)}
        return {
            name: value_of(p) is not self._still[p]
            for name, p in self.parameters.items()
            if p in self._still
        }

    def training_only(self, layer: Module, result: Value) -> None:
        if id(layer) not in self._paths or current_tracer():
            return
        self.has_trained = True
        if not is_recording():
            self._evaluated(layer)
        elif not self._awaiting_backward and isinstance(result, Tensor) and result.requires_grad:
            self._awaiting_backward = layer, result  # an evaluation comes first after a step

    def note_evaluation(self) -> None:
        if self._awaiting_backward and gradient_of(self._awaiting_backward[1]) is None:
            self._evaluated(self._awaiting_backward[0])
        self.evaluations += self._was_evaluated
        self._awaiting_backward, self._was_evaluated = None, False

    def _evaluated(self, layer: Module) -> None:
        self.evaluated.add(self._paths[id(layer)])
        self._was_evaluated = True


def _gap(steps: int) -> int:
    """Until the next sample. It grows with the run: a billion steps take under 1,000 samples."""
    return min(1 + steps // 12, max(32, steps // 64))


def _is_same(a: Value, b: Value) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=True)
