"""`fit`: the training loop."""

import importlib.util
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_it.randomness import generator, new_stream, shared_stream
from tinygrad_it.tensors.gradients import clear_gradients
from tinygrad_it.tensors.nans import GradientError

from ..checks import Seed, whole_number
from ..layers.normalization import LayerNorm
from ..module import Module
from ..state.writes import check_lent
from .data import Examples, ignored_label
from .epochs import Loss, Steps
from .labels import Array
from .optimizer import Optimizer
from .schedulers import LRScheduler, ReduceLROnPlateau
from .snapshots import Snapshot
from .validation import evaluate

if TYPE_CHECKING:
    from ..watching import Run


class History(dict[str, list[float]]):
    """A list with a number for each epoch, under "loss", "val_loss" and "val_accuracy"."""

    compiled = False  # whether the steps ran as native code
    run: "Run | None" = None  # with `watch=True`


class DivergenceError(RuntimeError):
    """The loss or the weights stopped being finite. `history` has the epochs before that."""

    history: History


class NanGradientError(DivergenceError, GradientError):
    """The loss was finite, but its gradient was not."""


def fit(
    model: Module,
    X: Any,
    y: Any,
    *,
    loss: Loss,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int,
    rng: Seed = None,
    progress: bool = True,
    validation: tuple[Any, Any] | None = None,
    callback: Callable[[int, History], object] | None = None,
    max_grad_norm: float | None = None,
    compile: bool | None = None,
    scheduler: LRScheduler | None = None,
    watch: bool = False,
) -> History:
    """Train on shuffled mini-batches, and return the history.

    `rng` decides the order of the examples and what Dropout drops. `callback(epoch, history)` runs
    after each epoch, counted from 1, and stops training by returning True. `compile` forces or
    forbids `jit`; by default it is used when it is safe and pays. A `scheduler` steps after each
    epoch. Labels that are not class numbers are kept in `model.classes_`, for `nn.predict`.
    `watch=True` puts the report of `nn.watch` in `history.run`.

    An epoch that fails or diverges is undone. Ctrl-C keeps the steps taken so far.
    """
    epochs, batch_size = whole_number("epochs", epochs, 0), whole_number("batch_size", batch_size)
    _check_parts(model, loss, optimizer, callback, scheduler)
    check_lent(model)
    if isinstance(rng, int | np.integer):
        whole_number("rng", rng, least=0)
    data = Examples(Snapshot(model, optimizer), loss, X, y, validation, batch_size)
    steps = Steps(model, loss, optimizer, max_grad_norm, compile)
    history, resting = History(loss=[]), _resting(model, optimizer)
    pinned = _pinned(model, optimizer) - resting

    with (
        _watching(model, optimizer, history) if watch else nullcontext(),
        _progress_bar(progress, epochs * math.ceil(len(data.X) / batch_size)) as bar,
    ):
        for epoch in range(1, epochs + 1):
            start = Snapshot(model, optimizer)
            if epoch == 1 and not start.is_finite():
                raise ValueError(
                    "the model's weights are not finite. Create it anew, or load a checkpoint."
                )
            with _undone_on_failure(start, steps, epoch, history):
                data.label(model)
                numbers = _generator(rng, optimizer.epochs_done)
                order = numbers.permutation(len(data.X))
                if len(order) <= batch_size:  # the loss or the model may have a row for each
                    order.sort()
                if rng is not None:
                    _seed_streams(start.sources, numbers)
                apart = copy_context().run  # Ctrl-C at the edge of a `with` can leave its mode on
                with model._in_mode(training=True, spared=resting | pinned):
                    results = {"loss": apart(_train, steps, start, data, order, batch_size, bar)}
                if data.validation is not None:
                    its_mode = loss._in_mode(False) if isinstance(loss, Module) else nullcontext()
                    with model._in_mode(training=False), its_mode:
                        results |= apart(evaluate, model, loss, *data.validation, batch_size)
                start.whole(_count_epoch, optimizer, scheduler, results)
            history.compiled = steps.compiled
            for name, value in results.items():
                history.setdefault(name, []).append(value)
            if bar is not None:
                bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
                bar.set_postfix(results, refresh=False)
            if callback is not None:
                frozen = _resting(model, optimizer, in_any_mode=True)
                if (stop := callback(epoch, history)) is True or stop is np.True_:
                    break
                # A `model.eval()` for its own measurements must not put a frozen part to rest.
                awake = set() if model.training else frozen - resting
                resting = _resting(model, optimizer) - awake
                pinned = _pinned(model, optimizer) - resting
    return history


def _resting(model: Module, optimizer: Optimizer, in_any_mode: bool = False) -> set[int]:
    """The ids of the modules in a teacher or a frozen part: in eval mode, and not to be trained."""
    trained = {x for x in optimizer.params if x.requires_grad}
    parts = [(x, x.parameters()) for x in model._followers() if in_any_mode or not x.training]
    return {id(y) for x, own in parts if own and trained.isdisjoint(own) for y in x._followers()}


def _pinned(model: Module, optimizer: Optimizer) -> set[int]:
    """The ids of the BatchNorms put in eval mode by themselves, unless every layer was."""
    trained = {id(x) for x in optimizer.params if x.requires_grad}
    idle = [x for x in model.modules() if not (x.training or x._went_along or x is model)]
    norms = {id(x) for x in idle if "running_mean" in vars(x)}
    others = (x for x in idle if id(x) not in norms and not isinstance(x, LayerNorm))
    return set() if any(id(y) in trained for x in others for y in vars(x).values()) else norms


def _train(
    steps: Steps, start: Snapshot, data: Examples, order: Array, batch_size: int, bar: Any
) -> float:
    """Take a step on each batch, and return the mean loss."""
    total, done, n = 0.0, 0, len(order)
    with np.errstate(over="ignore", invalid="ignore"):  # divergence has its own error
        for losses in steps.epoch(data.X, data.y, order, batch_size, start):
            share = min(batch_size, n - done * batch_size) / n
            for value in losses.tolist():
                done += 1
                if not math.isfinite(value):
                    batch = data.y[order[(done - 1) * batch_size : done * batch_size]]
                    if batch.dtype.kind != "f" and (batch == ignored_label(steps.loss)).all():
                        raise ValueError(
                            f"the loss ignores every label of batch {done}, which leaves nothing "
                            "to take the mean of. Drop the examples that have no other label."
                        )
                    raise FloatingPointError(f"the loss of batch {done} is {value}")
                total += value * share
            if bar is not None:
                bar.update(len(losses))
    return total


def _count_epoch(optimizer: Optimizer, scheduler: Any, results: dict[str, float]) -> None:
    if isinstance(scheduler, ReduceLROnPlateau):
        scheduler.step(_watched(results, scheduler.mode))
    elif scheduler is not None:
        scheduler.step()
    optimizer.epochs_done += 1


def _watched(results: dict[str, float], mode: str) -> float:
    if mode == "min":
        return results.get("val_loss", results["loss"])
    if "val_accuracy" not in results:
        raise ValueError('mode="max" watches val_accuracy. Pass validation=, or use mode="min".')
    return results["val_accuracy"]


def _seed_streams(sources: list[Any], numbers: "np.random.Generator") -> None:
    for source in sources:
        if source is shared_stream:  # its draw is taken back, to leave later epochs' order alone
            before = numbers.bit_generator.state
            source.update(new_stream(numbers))
            numbers.bit_generator.state = before
        elif isinstance(source, dict):
            source.update(new_stream(numbers))


def _generator(rng: Seed, epochs_done: int) -> "np.random.Generator":
    """A seed gives each epoch its own numbers, so a run can stop and go on to the same result."""
    if isinstance(rng, int | np.integer):
        return np.random.default_rng([rng, epochs_done])
    return generator(rng)


@contextmanager
def _undone_on_failure(
    start: Snapshot, steps: Steps, epoch: int, history: History
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        start.restore_modes()  # Ctrl-C may have come while they were being switched
        if isinstance(error, KeyboardInterrupt) and start.is_finite():
            start.optimizer.zero_grad()  # of a step that was not taken
            raise
        start.restore()
        undone = f"The model and the optimizer are as they were before epoch {epoch}."
        if not isinstance(error, FloatingPointError):
            error.add_note(
                f"fit works on shuffled batches: shapes and positions are a batch's. {undone}"
            )
            raise
        if isinstance(error, GradientError):
            cause = str(error).partition("\nTo get the ")[0]
            stopped: DivergenceError = NanGradientError(f"in epoch {epoch}, {cause}\n{undone}")
        else:
            stopped = DivergenceError(
                f"training diverged in epoch {epoch}: {error}. Lower the learning rate, scale the "
                f"data, or pass max_grad_norm. {undone}"
            )
        stopped.history = history
        raise stopped from None
    finally:  # what has piled up in the weights that were left out would join a later step
        clear_gradients(list(set(start.tensors).difference(start.optimizer.params)))
        steps.use_up_gradients()


@contextmanager
def _watching(model: Module, optimizer: Optimizer, history: History) -> Iterator[None]:
    from ..watching import watch  # imported on first use

    try:
        with watch(model, optimizer) as history.run:
            yield
    except DivergenceError as error:
        if history.run and history.run.findings:
            error.add_note(str(history.run))
        raise


@contextmanager
def _progress_bar(wanted: bool, total: int) -> Iterator[Any]:
    if not wanted or not importlib.util.find_spec("tqdm"):
        yield None
        return
    from tqdm import tqdm

    if sys.platform == "emscripten":
        tqdm.monitor_interval = 0  # its monitor is a thread, and Pyodide has none
    with tqdm(total=total, unit="batch") as bar:
        yield bar


def _check_parts(model: Any, loss: Any, optimizer: Any, callback: Any, scheduler: Any) -> None:
    for fits, needed, got in (
        (isinstance(model, Module), "model must be an nn.Module", model),
        (callable(loss), "loss must be a function, such as nn.cross_entropy", loss),
        (isinstance(optimizer, Optimizer), "optimizer must be like nn.SGD(params, lr)", optimizer),
        (callback is None or callable(callback), "callback must be a function", callback),
    ):
        if not fits:
            raise TypeError(f"{needed}, not {got!r}.")
    if set(optimizer.params).isdisjoint(model.parameters()):
        raise ValueError(
            "the optimizer holds none of this model's parameters, so the model would not learn. "
            "Create it from model.parameters()."
        )
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise ValueError(
            "scheduler must be made from this optimizer, as in nn.StepLR(optimizer, 10)."
        )
