"""`fit`: the training loop."""

import copy
import importlib.util
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.randomness import new_stream
from tinygrad_it.tensors import set_value, value_of
from tinygrad_it.trees import tree_map

from ..checks import Seed, check_lengths, finite_examples, whole_number
from ..layers.dropout import Dropout
from ..losses import binary_cross_entropy_with_logits, cross_entropy
from ..module import Module
from .epochs import Array, Loss, Steps
from .optimizers import Optimizer


class History(dict[str, list[float]]):
    """A list with a number for each epoch, under "loss", "val_loss" and "val_accuracy"."""

    compiled = False  # whether the steps ran as native code


class DivergenceError(RuntimeError):
    """The loss or the weights stopped being finite. `history` has the epochs before that."""

    history: History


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
) -> History:
    """Train on shuffled mini-batches, and return the history.

    `rng` decides the order of the examples and what Dropout drops. `callback(epoch, history)` runs
    after each epoch, counted from 1, and stops training by returning True. `compile` forces or
    forbids `jit`; by default it is used when it is safe and pays.

    An epoch that fails or diverges is undone. Ctrl-C keeps the steps taken so far.
    """
    epochs, batch_size = whole_number("epochs", epochs, 0), whole_number("batch_size", batch_size)
    _check_parts(model, loss, optimizer, callback)
    if isinstance(rng, int | np.integer):
        whole_number("rng", rng, least=0)
    X, y = _examples(X, y, ("X", "y"))
    if validation is not None:
        validation = _validation_like(X, y, validation)
    steps = Steps(model, loss, optimizer, max_grad_norm, compile)
    if not _all_finite(model, optimizer):
        raise ValueError(
            "the model's weights are not finite. Create it anew, or load a checkpoint."
        )
    modules = [module for _, module in model.named_modules()]
    streams = [module.stream for module in modules if isinstance(module, Dropout)]
    history = History(loss=[])

    with _progress_bar(progress, epochs * math.ceil(len(X) / batch_size)) as bar:
        for epoch in range(1, epochs + 1):
            with _undone_on_failure(model, optimizer, streams, epoch, history):
                generator = _generator(rng, optimizer.epochs_done)
                order = generator.permutation(len(X))
                for stream in streams if rng is not None else ():
                    stream.update(new_stream(generator))
                with _in_mode(modules, training=True):
                    results = {"loss": _train(steps, X, y, order, batch_size, bar)}
                if not _all_finite(model, optimizer):
                    raise FloatingPointError("the weights are not finite after its last batch")
                if validation is not None:
                    with _in_mode(modules, training=False):
                        results |= _evaluate(model, loss, *validation, batch_size)
            optimizer.epochs_done += 1
            history.compiled = steps.compiled
            for name, value in results.items():
                history.setdefault(name, []).append(value)
            if bar is not None:
                bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
                bar.set_postfix(results, refresh=False)
            stop = callback and callback(epoch, history)
            if stop is True or stop is np.True_:
                break
    return history


def _train(steps: Steps, X: Array, y: Array, order: Array, batch_size: int, bar: Any) -> float:
    """Take a step on each batch, and return the mean loss."""
    total, done = 0.0, 0
    with np.errstate(over="ignore", invalid="ignore"):  # divergence has its own error
        for losses in steps.epoch(X, y, order, batch_size):
            share = min(batch_size, len(X) - done * batch_size) / len(X)
            for value in losses.tolist():
                done += 1
                if not math.isfinite(value):
                    raise FloatingPointError(f"the loss of batch {done} is {value}")
                total += value * share
            if bar is not None:
                bar.update(len(losses))
    return total


def _evaluate(model: Module, loss: Loss, X: Array, y: Array, batch_size: int) -> dict[str, float]:
    total, accuracy = 0.0, 0.0
    with ti.no_grad():
        for start in range(0, len(X), batch_size):
            prediction, target = model(X[start : start + batch_size]), y[start : start + batch_size]
            total += loss(prediction, target).item() * len(target)
            if loss is cross_entropy:
                labels = target.argmax(-1) if target.shape == prediction.shape else target
                accuracy += np.mean(prediction.argmax(-1) == labels) * len(target)
            elif loss is binary_cross_entropy_with_logits:
                accuracy += np.mean((prediction > 0) == (target > 0.5)) * len(target)
    if loss in (cross_entropy, binary_cross_entropy_with_logits):
        return {"val_loss": total / len(X), "val_accuracy": float(accuracy / len(X))}
    return {"val_loss": total / len(X)}


def _generator(rng: Seed, epochs_done: int) -> "np.random.Generator":
    """A seed gives each epoch its own numbers, so a run can stop and go on to the same result."""
    return np.random.default_rng([rng, epochs_done] if isinstance(rng, int | np.integer) else rng)


@contextmanager
def _undone_on_failure(
    model: Module, optimizer: Optimizer, streams: list[Any], epoch: int, history: History
) -> Iterator[None]:
    # A tensor's array is never written to, so there is no need to copy it.
    values = {name: value_of(tensor) for name, tensor in _tensors(model, optimizer).items()}
    variables = [optimizer._variables, *streams]
    states = [tree_map(copy.copy, dict(state)) for state in variables]
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and _all_finite(model, optimizer):
            raise
        for name, tensor in _tensors(model, optimizer).items():
            if name in values:
                set_value(tensor, values[name])
            tensor.grad = None
        for state, saved in zip(variables, states, strict=True):
            state.update(saved)
        undone = f"The model and the optimizer are as they were before epoch {epoch}."
        if not isinstance(error, FloatingPointError):
            error.add_note(
                f"fit works on shuffled batches: shapes and positions are a batch's. {undone}"
            )
            raise
        diverged = DivergenceError(
            f"training diverged in epoch {epoch}: {error}. Lower the learning rate, scale the "
            f"data, or pass max_grad_norm. {undone}"
        )
        diverged.history = history
        raise diverged from None


def _tensors(model: Module, optimizer: Optimizer) -> dict[Any, ti.Tensor]:
    """Everything that training may change. By name, since `forward` may replace an attribute."""
    state: dict[Any, ti.Tensor] = model._state()
    inside = set(state.values())
    return state | {i: p for i, p in enumerate(optimizer.params) if p not in inside}


def _all_finite(model: Module, optimizer: Optimizer) -> bool:
    """A constant, such as an attention mask, may hold infinities."""
    tensors = _tensors(model, optimizer).values()
    return all(np.isfinite(value_of(tensor)).all() for tensor in tensors if tensor.requires_grad)


@contextmanager
def _in_mode(modules: list[Module], training: bool) -> Iterator[None]:
    switched = [module for module in modules if module.training != training]
    try:
        for module in switched:
            module.training = training
        yield
    finally:
        for module in switched:
            module.training = not training


@contextmanager
def _progress_bar(wanted: bool, total: int) -> Iterator[Any]:
    if not wanted or not importlib.util.find_spec("tqdm"):
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit="batch") as bar:
        yield bar


def _check_parts(model: Any, loss: Any, optimizer: Any, callback: Any) -> None:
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


def _examples(X: Any, y: Any, names: tuple[str, str]) -> tuple[Array, Array]:
    X, y = finite_examples(X, names[0]), finite_examples(y, names[1])
    check_lengths(X, y, names)
    return X, y


def _validation_like(X: Array, y: Array, validation: Any) -> tuple[Array, Array]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair: (X_validation, y_validation).")
    checked = _examples(validation[0], validation[1], ("validation X", "validation y"))
    for name, held_out, trained in zip("Xy", checked, (X, y), strict=True):
        if held_out.shape[1:] != trained.shape[1:]:
            raise ValueError(
                f"validation {name} has shape {held_out.shape}, but {name} has {trained.shape}. "
                "Their examples must have the same features."
            )
    return checked
