"""`watch`, and the report that it gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_it.explanations.findings import Finding, all_clear, examine, report
from tinygrad_it.explanations.numbers import counted
from tinygrad_it.tensors import Tensor
from tinygrad_it.tensors.gradients import User
from tinygrad_it.tensors.listeners import listeners
from tinygrad_it.trees import flatten

from ..module import Module
from .checks import CHECKS
from .log import Log

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@contextmanager
def watch(model: Any, optimizer: User | None = None) -> Iterator["Run"]:
    """Watch the training loop inside a `with` block. It computes what it would have anyway.

    `model` is a Module, or a list or dict of parameters. Leave `optimizer` out to update by hand.
    """
    leaves = [] if isinstance(model, Module) else flatten(model)[0]
    if not all(isinstance(x, Tensor | Module) for x in leaves):
        raise TypeError(
            f"watch takes a Module, or a list or dict of parameters, not {type(model).__name__}. "
            "Write nn.watch(model, optimizer)."
        )
    if not isinstance(optimizer, User | None):
        raise TypeError(
            f"optimizer must be like nn.SGD(params, lr), not {type(optimizer).__name__}. For "
            "updates by hand, leave it out."
        )
    log = Log(model, optimizer)
    if not log.parameters:
        raise ValueError("the model has no parameters to watch. Create its layers in __init__.")
    run = Run(log)
    listeners.set((*listeners.get(), log))
    try:
        yield run
        log.note_evaluation()  # not after an error, which may have come before a backward()
    finally:
        listeners.set(tuple(other for other in listeners.get() if other is not log))
        run._update()
        run._log = None  # and with it the model and the last graph


class Run:
    """`str()` gives the report, `findings` its parts, and `plot()` the layers over time."""

    def __init__(self, log: Log) -> None:
        self._log: Log | None = log  # while the loop is being watched
        self.samples = log.samples
        self._findings: list[Finding] = []
        self._all_clear = ""

    @property
    def findings(self) -> list[Finding]:
        """As those of `diagnose`: none for a healthy run."""
        self._update()
        return self._findings

    @np.errstate(all="ignore")
    def _update(self) -> None:
        if log := self._log:
            log.note_update()
            with log.examining():
                self._findings = examine(log, CHECKS)
            subject = f"{counted(log.steps, 'step')} of {counted(len(log.parameters), 'parameter')}"
            if log.compiled_steps:
                subject += f" ({log.compiled_steps:,} ran compiled, and showed only their loss)"
            self._all_clear = all_clear(subject, CHECKS, log.progress.has_a_loss)

    def __str__(self) -> str:
        return report(self.findings) or self._all_clear

    __repr__ = __str__

    def plot(self, *, ax: Any = None) -> "list[Axes]":
        """The loss, and each layer's activations, gradients and updates. `ax` is four Axes."""
        from ..plots.layers import plot_layers  # it needs matplotlib

        if not self.samples:
            raise ValueError(f"no step was seen, so there is nothing to plot.\n{self}")
        return plot_layers(self.samples, ax)
