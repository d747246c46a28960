"""The losses that a graph holds, built in or written by hand, and what guessing would score."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..core.table import Value
from .names import is_loss
from .record import Entry, Record, peak

_MOVES = ("reshape", "transpose", "getitem", "astype", "copy", "broadcast_to", "within")


@dataclass(frozen=True)
class LossTerm:
    """One comparison of a prediction with targets."""

    entry: Entry  # the operation by which it was recognised
    prediction: Entry
    kind: Literal["classes", "values"]
    loss: float  # of the average example
    chance: float  # the loss of calling all classes equally likely, or of the targets' mean
    targets: Value  # for classes, how many examples each has
    is_maximised: bool  # whether descending the graph's result would raise it

    @property
    def counts(self) -> Value:
        return self.targets if self.kind == "classes" else np.zeros(0)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the scores, of which a logarithm of a sum keeps less."""
        return (_summed_logits(self.prediction) or self.prediction).shape

    @property
    def has_one_class(self) -> bool:
        """As for a GAN, whose batch is all real or all fake."""
        return np.count_nonzero(self.counts) == 1


def terms_of(record: Record) -> list[LossTerm]:
    found: list[LossTerm] = []
    for entry in record.results:
        if np.size(entry.gradient) > 0 and entry.gradient is not None:
            found += _built_in(entry) if is_loss(entry) else _by_hand(entry)
    return found


def unmoved(entry: Entry) -> Entry:
    """The value that `entry` only reshapes, casts or picks from."""
    while entry.op in _MOVES:
        entry = entry.operands[0]
    return entry


def _built_in(entry: Entry) -> Iterator[LossTerm]:
    prediction, target = entry.operands[0], np.asarray(entry.operands[1].value)
    loss, is_maximised = float(np.mean(entry.value)), bool(np.all(entry.gradient < 0))
    if entry.role == "loss of logits" and target.ndim < len(prediction.shape):
        counted = entry.operands[2].value if len(entry.operands) > 2 else True
        labels = target[np.broadcast_to(counted, target.shape)]
        counts = np.bincount(labels, minlength=prediction.shape[-1])
    elif entry.role == "loss of logits" or _is_binary(prediction, target):
        counts = np.array([np.sum(target < 0.5), np.sum(target >= 0.5)])
    else:
        others = (x.value for x in entry.operands[1:])
        chance = float(np.mean(entry.computed_from(_mean_of(target), *others)))
        yield LossTerm(entry, prediction, "values", loss, chance, target, is_maximised)
        return
    yield LossTerm(entry, prediction, "classes", loss, np.log(len(counts)), counts, is_maximised)


def _is_binary(prediction: Entry, target: Value) -> bool:
    """A GAN's targets, which have no spread to measure the chance of values by."""
    return unmoved(prediction).op == "sigmoid" and target.size > 1 and not np.ptp(target)


def _mean_of(target: Value) -> Value:
    return np.broadcast_to(target.mean(0) if target.ndim else target, target.shape)


def _by_hand(entry: Entry) -> Iterator[LossTerm]:
    if entry.op == "log_softmax":
        yield from _likelihood(entry, -entry.gradient, entry.value)
    elif entry.op in ("softmax", "sigmoid", "divide") and (logs := _logs_of(entry)):
        p = np.asarray(entry.value)
        if not np.all((p >= 0) & (p <= 1)):
            return
        if len(logs) == 2 and logs[0].shape == logs[1].shape == p.shape:  # log(p) and log(1 − p)
            logs.sort(key=lambda log: -peak(np.exp(log.value) - p))
            weights = -np.stack([log.gradient for log in logs], -1)
            yield from _likelihood(entry, weights, np.stack([log.value for log in logs], -1))
        elif entry.op != "sigmoid":
            yield from _likelihood(entry, -entry.gradient * p, np.log(p))
    elif (z := _summed_logits(entry)) and len(z.uses) > 1:
        total = entry if entry.op == "logsumexp" else entry.operands[0]
        shape = [1 if axis in total.settings["axis"] else n for axis, n in enumerate(z.shape)]
        logs = z.value - np.reshape(entry.value, shape)
        weights = np.reshape(entry.gradient, shape) * np.exp(logs) - z.gradient
        weights = np.where(np.abs(weights) > 1e-4 * peak(weights), weights, 0)  # less rounding
        yield from (term for term in _likelihood(entry, weights, logs) if term.counts.size)
    elif is_square(entry) or entry.op == "absolute":
        yield from _distance(entry, 1 if entry.op == "absolute" else 2)


def _distance(entry: Entry, power: int) -> Iterator[LossTerm]:
    if compared := difference_from_targets(entry.operands[0]):
        prediction, target = compared
        chance = float(np.mean(np.abs(target - _mean_of(target)) ** power))
        loss, is_maximised = float(np.mean(entry.value)), bool(np.all(entry.gradient < 0))
        yield LossTerm(entry, prediction, "values", loss, chance, target, is_maximised)


def difference_from_targets(entry: Entry) -> tuple[Entry, Value] | None:
    """The prediction and the targets, if `entry` subtracts one from the other."""
    if entry.op == "subtract":
        target, prediction = sorted(entry.operands, key=lambda x: x.node.requires_grad)
        if not target.node.requires_grad and target.shape == prediction.shape != ():
            return prediction, np.asarray(target.value, float)
    return None


def _summed_logits(entry: Entry) -> Entry | None:
    """The z of logsumexp(z), or of log(exp(z).sum())."""
    if entry.op == "logsumexp":
        return entry.operands[0]
    if entry.op == "log" and entry.argument.op == "sum" and entry.argument.argument.op == "exp":
        return entry.argument.argument.argument
    return None


def is_square(entry: Entry) -> bool:
    is_power = entry.op == "power" and entry.operands[1].is_number and entry.operands[1].value == 2
    is_product = entry.op == "multiply" and entry.operands[0] is entry.operands[1]
    return bool(is_power or is_product or entry.op == "square")


def _logs_of(p: Entry) -> list[Entry]:
    """The logarithms of `p`, of `1 − p` or of a part of it, perhaps kept away from 0."""
    logs, near = [], [p]
    for entry in near:  # the list grows as we go
        for use in entry.users:
            is_guard = use.op in ("add", "subtract", "maximum", "minimum")
            if use.op == "log":
                logs.append(use)
            elif use.op in _MOVES or (is_guard and any(x.is_number for x in use.operands)):
                near.append(use)
    return logs


def _likelihood(entry: Entry, weights: Value, logs: Value) -> Iterator[LossTerm]:
    """The gradient of the logarithms tells the targets, however the program applied them."""
    if np.ndim(weights) < 2 or weights.shape[-1] < 2:
        return
    sizes = np.abs(weights).reshape(-1, weights.shape[-1])
    each = sizes.sum(1)[sizes.any(1)]
    # Examples that count unequally, as by a reward, have no loss that could be put beside chance.
    is_plain = each.size > 0 and np.ptp(each) <= 0.01 * each.max()
    counts = sizes.sum(0) / each.mean() if is_plain else np.zeros(0)
    loss = -np.sum(np.abs(weights) * logs, where=weights != 0) / each.sum() if is_plain else np.nan
    is_maximised = bool(is_plain and np.any(weights < -0.01 * each.max()))
    chance = np.log(weights.shape[-1])
    yield LossTerm(entry, entry, "classes", float(loss), chance, counts, is_maximised)
