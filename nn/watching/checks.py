"""The checks of a run. To add one, write a function that yields findings, and list it below."""

import math
from collections.abc import Iterator

import numpy as np

from tinygrad_it.explanations import checks
from tinygrad_it.explanations.findings import Case, Check, Finding
from tinygrad_it.explanations.numbers import counted, listed, number

from ..layers.dropout import Dropout
from .log import FIRST_CHECKS, Log

_FEWEST_STEPS, _STEPS_TO_LEARN = 5, 50
_LARGE_UPDATE, _SMALL_UPDATE = 0.1, 1e-4
_USUAL = "About 0.001 is usual."


def unseen(log: Log) -> Iterator[Finding]:
    has_moved = len(log.unmoved()) < len(log.parameters)
    if log.is_compiled or (has_moved and not log.steps):
        yield Finding(
            "compiled",
            "The step is compiled, so watch cannot see inside it",
            "A function compiled with jit keeps no graph of its operations."
            if log.is_compiled
            else "The weights moved with no backward(): under jit, or by gradients from grad.",
            "Run the step eagerly while you watch: without jit, or with fit(compile=False), and "
            "with loss.backward().",
        )
    elif log.last is None:
        yield Finding(
            "no backward",
            "backward() was never called",
            "With no gradients, optimizer.step() has nothing to move the parameters by.",
            "Call loss.backward() before optimizer.step(), inside the `with` block.",
        )


def weights_made_afresh(log: Log) -> Iterator[Finding]:
    if log.afresh and all(log.afresh):
        shapes = listed(list(map(str, log.afresh[-1])))
        yield Finding(
            "made afresh",
            f"Weights are made afresh at each step, of shape {shapes}",
            "Each forward pass draws new ones, so whatever they learn is thrown away.",
            "Create layers and parameters once, in __init__, and only call them in forward.",
        )


def unreached_parameters(log: Log) -> Iterator[Finding]:
    names = [name for name in log.unmoved() if name not in log.reached]
    expected = [log.parameters[name] for name in names if log.parameters[name].requires_grad]
    if expected and (case := log.case):
        yield from checks.missing_gradients(Case(case.record, case.scope, case.wanted, expected))


def unmoved_parameters(log: Log) -> Iterator[Finding]:
    unmoved = log.unmoved()
    names = [name for name, is_written in unmoved.items() if name in log.pushed and not is_written]
    held = set(log.optimizer.params) if log.optimizer else None
    is_all = len(names) == len(log.pushed)
    left_out = [x for x in names if (log.parameters[x] not in held if held else not is_all)]
    if left_out and (held or log.steps >= _FEWEST_STEPS):
        yield Finding(
            "not optimized",
            f"No optimizer moves {listed(left_out)}",
            f"They get gradients, but have not changed in {counted(log.steps, 'step')}.",
            "Create the optimizer from model.parameters(), once the model has all its layers. To "
            "freeze a parameter on purpose, set its requires_grad to False.",
        )
    elif names and log.steps >= _FEWEST_STEPS:
        yield Finding(
            "no step",
            "The parameters never move" if is_all else f"Nothing moves {listed(names)}",
            f"backward() has run {log.steps:,} times, and no update has used the gradients.",
            "Call optimizer.step() after backward(), and zero_grad() only before it. By hand, "
            "change each parameter in place: w.data -= lr * w.grad.",
        )


def wrong_rules(log: Log) -> Iterator[Finding]:
    if log.steps and log.case:
        yield from checks.wrong_rules(log.case)


def piled_up_gradients(log: Log) -> Iterator[Finding]:
    if log.steps > 1 and log.case and not log.accumulates and not log.optimizer:
        yield from checks.piled_up_gradients(log.case)


def weak_gradients(log: Log) -> Iterator[Finding]:
    """Some dead or saturated units are normal in a model that has learnt."""
    if log.steps and log.case and not (log.progress.has_learnt or log.progress.is_contested):
        yield from checks.weak_gradients(log.case)


def uphill_updates(log: Log) -> Iterator[Finding]:
    updated, progress = [x for x in log.samples if x.update > 0], log.progress
    if len(updated) < _FEWEST_STEPS or np.mean([x.is_uphill for x in updated]) < 0.9:
        return
    if not math.isnan(progress.chance) and progress.highest > progress.first:
        yield Finding(
            "uphill",
            "The updates go up the gradient",
            f"The loss has risen from {number(progress.first)} to {number(progress.highest)}.",
            "Subtract the gradient: w.data -= lr * w.grad.",
        )


def large_updates(log: Log) -> Iterator[Finding]:
    """Large updates are a fault only if the loss suffers."""
    sizes, progress = [x.update for x in log.samples if math.isfinite(x.update)], log.progress
    if not sizes or max(sizes) < _LARGE_UPDATE or progress.has_learnt:
        return
    start = np.fmax(abs(progress.first), progress.chance)
    is_known = not math.isnan(progress.chance)
    is_steady = is_known and progress.batch_size >= 8  # otherwise the first loss may be a lucky one
    has_leapt = progress.highest > start * (2 if is_steady else 1e4)
    is_no_better = not progress.late < 0.9 * np.fmin(progress.first, progress.chance)
    is_worse = len(sizes) >= 20 and progress.late > 1.1 * progress.chance
    is_thrashing = is_worse and is_no_better and np.median(sizes) > _LARGE_UPDATE
    if (has_leapt and (is_known or is_no_better)) or is_thrashing:
        yield Finding(
            "large updates",
            "The updates are far too large for the weights",
            f"One step changed them by {number(max(sizes))} times their size. {_USUAL} The loss "
            f"began at {number(progress.first)}, and reached {number(progress.highest)}.",
            f"Lower the learning rate{_rate(log)}, by a factor of 10 or more.",
        )


def small_updates(log: Log) -> Iterator[Finding]:
    sizes, progress = [x.update for x in log.samples if not math.isnan(x.update)], log.progress
    if log.steps < 4 * _FEWEST_STEPS or not sizes or progress.has_learnt:
        return
    limit = _SMALL_UPDATE / 10 if math.isnan(progress.chance) else _SMALL_UPDATE
    early = progress.between(0, 0.25)
    is_tiny = max(sizes) < 3 * limit and np.median(sizes) < limit
    has_had_no_chance = _is_at_chance(log) and _travel(log) < _LARGE_UPDATE
    if has_had_no_chance or (is_tiny and progress.late > early - abs(early) / 10):
        yield Finding(
            "small updates",
            "The updates are far too small for the weights",
            f"A step changes them by about {number(np.median(sizes))} of their size. {_USUAL} The "
            f"loss has gone from {number(early)} to {number(progress.late)}.",
            f"Raise the learning rate{_rate(log)}, by a factor of 10 or more.",
        )


def _rate(log: Log) -> str:
    rate = getattr(log.optimizer, "lr", None)
    return "" if rate is None else f", which is {number(rate)}"


def _travel(log: Log) -> float:
    """About how far the weights have gone in all, in units of their size."""
    sizes = [x.update for x in log.samples if not math.isnan(x.update)]
    return float(np.median(sizes)) * log.steps if sizes else 0.0


def _is_at_chance(log: Log) -> bool:
    progress = log.progress
    if log.steps < _STEPS_TO_LEARN or not progress.late > 0.95 * progress.chance:
        return False
    has_only_settled = _travel(log) > 1 and progress.late > 0.99 * progress.chance
    return has_only_settled or not progress.is_falling


def loss_at_chance(log: Log) -> Iterator[Finding]:
    progress = log.progress
    if _is_at_chance(log):
        yield Finding(
            "at chance",
            f"The loss stays at chance: {number(progress.late)} after {log.steps:,} steps",
            f"A guess that ignores the inputs would score about {number(progress.chance)}.",
            "Check that each input still has its own label: shuffle both with one permutation. "
            "Then try to fit a single batch: if that fails, change the learning rate or the model.",
        )


def training_mode_in_evaluation(log: Log) -> Iterator[Finding]:
    # At every step, and with a cut in the graph, such a pass makes a target or a GAN's fakes.
    is_routine = log.evaluations > log.steps / 10 and (log.has_cuts or log.progress.is_contested)
    if log.evaluated and log.steps and not is_routine:
        layers = {path: module for path, module in log.modules.items() if path in log.evaluated}
        kinds = listed(sorted({type(module).__name__ for module in layers.values()}))
        yield Finding(
            "training mode",
            f"{kinds} is left on during evaluation",
            f"A forward pass that no backward() followed ran layer {listed(list(layers))} in "
            "training mode, so its results are noisy, and worse than the model's own.",
            "Call model.eval() before evaluating, and model.train() afterwards.",
        )


def evaluation_mode_in_training(log: Log) -> Iterator[Finding]:
    has_dropout = any(isinstance(x, Dropout) and x.p for x in log.modules.values())
    if log.steps_in_eval_mode >= _FEWEST_STEPS and (log.has_trained or has_dropout):
        yield Finding(
            "evaluation mode",
            "The model is being trained in evaluation mode",
            "Since model.eval(), Dropout drops nothing and BatchNorm's statistics stand still.",
            "Call model.train() after each evaluation.",
        )


def kept_graphs(log: Log) -> Iterator[Finding]:
    """A graph that has been differentiated is released by itself. Others are not."""
    if log.graphs.are_piling_up:
        yield Finding(
            "kept graphs",
            f"Graphs are kept alive by {log.graphs.holder or 'a list or a running total'}",
            f"About {log.graphs.count:,.0f} have piled up, each with all its arrays: a result "
            "that is never differentiated holds on to its graph.",
            "Evaluate under `with ti.no_grad():`, or keep result.item() or result.numpy() instead.",
        )


Kinds = tuple[str, ...]
_BLIND = ("compiled", "no backward")
_STUCK = (*_BLIND, "no step", "not optimized", "made afresh", "detach", "no_grad", "unused")
_MISLED = ("wrong sign", "uphill", "wrong rule", "piling up", "unscaled inputs", "broadcast")
_SLIPS: Kinds = ("squashed logits", "no log", "no square", "out of range", "above chance")
_SLIPS += ("leak", "identical units", "nan", "infinity")
_CAUSES = (*_STUCK, *_MISLED, *_SLIPS, "large updates")
_WEAK: Kinds = ("dead relu", "saturation", "vanishing", "exploding", "piecewise constant", "tiny")
_WEAK += ("not selected", "zero factor", "cancellation", "stationary")


def _noted(check: Check[Case]) -> Check[Log]:
    """A check of one graph, whose findings on the first step the log has kept."""
    return Check(lambda log: iter(log.first_findings.get(check, ())), *check[1:])


CHECKS: list[Check[Log]] = [
    Check(unseen, "a missing backward()"),
    *map(_noted, FIRST_CHECKS),
    Check(weights_made_afresh, "weights made afresh"),
    Check(unreached_parameters, "parameters with no gradient", unless=(*_BLIND, "made afresh")),
    Check(unmoved_parameters, "a missing step(), and parameters that no optimizer moves"),
    Check(wrong_rules, "your own rules against finite differences"),
    Check(piled_up_gradients, "gradients that pile up"),
    Check(uphill_updates, "updates that go uphill", needs_a_loss=True, unless=_MISLED),
    Check(large_updates, "updates that are too large", unless=(*_MISLED, "above chance")),
    Check(lambda log: iter(log.faults), "NaNs and infinities", unless=(*_MISLED, "large updates")),
    Check(weak_gradients, "zero, vanishing and exploding gradients", unless=_CAUSES),
    Check(small_updates, "updates that are too small", unless=(*_CAUSES, *_WEAK)),
    Check(
        loss_at_chance,
        "a loss that stays at chance",
        needs_a_loss=True,
        unless=(*_CAUSES, *_WEAK, "small updates", "no activation"),
    ),
    Check(training_mode_in_evaluation, "Dropout or BatchNorm left on in evaluation"),
    Check(evaluation_mode_in_training, "training in evaluation mode"),
    Check(kept_graphs, "graphs kept alive", unless=_STUCK[:4]),
]
