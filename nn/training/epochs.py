"""The steps that `fit` takes: one at a time, or several batches in one call of native code."""

import importlib.util
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti

from ..checks import in_range
from ..losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from ..module import Module
from .clipping import clip_grad_norm
from .optimizers import Optimizer

Array = NDArray[Any]
Loss = Callable[[Any, Any], Any]
_LOSSES = (binary_cross_entropy_with_logits, cross_entropy, mse_loss)
# Examples are gathered for many batches at once: a small share of the data, within these bounds.
_LEAST_BYTES, _MOST_BYTES = 1 << 19, 1 << 23
_BATCHES_AT_ONCE = 256  # Ctrl-C keeps the steps of whole calls only
_STEPS_WORTH_COMPILING = 500


class Steps:
    """Takes an epoch's steps on a data set."""

    compiled = False  # whether any has run as native code

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        compile: bool | None,
    ) -> None:
        self.model, self.loss, self.optimizer, self.compile = model, loss, optimizer, compile
        if max_grad_norm is not None:
            in_range("max_grad_norm", max_grad_norm)
        self.max_grad_norm = max_grad_norm
        self._native: Any = None

    def epoch(self, X: Array, y: Array, order: Array, batch_size: int) -> Iterator[Array]:
        """Step through the examples in `order`. Yields the losses, a few batches at a time."""
        groups = _groups(len(X), batch_size, X[:1].nbytes + y[:1].nbytes)
        native, start = self._shapes_to_compile(groups), 0
        for shape in groups:
            chosen = order[start : start + math.prod(shape)].reshape(shape)
            start += chosen.size
            self.compiled |= shape in native
            yield (self._native if shape in native else self._eager)(X[chosen], y[chosen])

    def _step(self, X: Array, y: Array) -> ti.Tensor:
        self.optimizer.zero_grad()
        value = self.loss(self.model(X), y)
        if not isinstance(value, ti.Tensor) or value.size != 1:
            raise TypeError(
                "loss must return a Tensor with one number for a batch, such as a mean, not a "
                f"{type(value).__name__} of shape {getattr(value, 'shape', ())}."
            )
        value.backward()
        if self.max_grad_norm is not None:
            clip_grad_norm(self.optimizer.params, self.max_grad_norm)
        self.optimizer.step()
        return value

    def _eager(self, inputs: Array, targets: Array) -> Array:
        losses = []
        for X, y in zip(inputs, targets, strict=True):
            losses.append(self._step(X, y).item())
            if not math.isfinite(losses[-1]):
                break
        return np.array(losses)

    def _loop(self, inputs: Array, targets: Array) -> Array:
        def turn(nothing: None, batch: tuple[Array, Array]) -> tuple[None, Array]:
            return None, self._step(*batch).numpy().reshape(())

        return ti.scan(turn, None, (inputs, targets))[1]

    def _shapes_to_compile(self, groups: list[tuple[int, int]]) -> set[tuple[int, int]]:
        if self.compile is None:
            # Native code rounds differently. So that a resumed run equals an uninterrupted one,
            # the choice looks at the epochs so far, and never at the clock or the epochs to come.
            epochs = self.optimizer.epochs_done + 1
            shapes = {
                shape
                for shape, times in Counter(groups).items()
                if epochs * times * shape[0] >= _STEPS_WORTH_COMPILING
            }
            if not (shapes and self._is_built_in() and importlib.util.find_spec("llvmlite")):
                return set()
        else:
            shapes = set(groups if self.compile else ())
        if shapes and not self._native:
            self._native = self._compiled_loop()
        return shapes

    def _compiled_loop(self) -> Any:
        last = self.optimizer._compiled_steps
        is_same = last and last.model is self.model and last.loss is self.loss
        if is_same and last.max_grad_norm == self.max_grad_norm:
            return last._native
        self.optimizer._compiled_steps = self
        return ti.jit(self._loop)

    def _is_built_in(self) -> bool:
        """Other code may count, print or draw random numbers, which a trace would do only once."""
        parts = [self.optimizer, *[module for _, module in self.model.named_modules()]]
        return self.loss in _LOSSES and all(
            type(part).__module__.startswith("nn.")
            and all(isinstance(x, Module) or not callable(x) for x in _attributes(part))
            for part in parts
        )


def _attributes(part: object) -> list[Any]:
    return [x for value in vars(part).values() for x in (value if type(value) is list else [value])]


def _groups(n: int, batch_size: int, example_bytes: int) -> list[tuple[int, int]]:
    """An epoch as groups of equal batches: how many batches each has, and of what size."""
    batches, rest = divmod(n, batch_size)
    room = min(max(n * example_bytes // 16, _LEAST_BYTES), _MOST_BYTES)
    most = max(1, min(_BATCHES_AT_ONCE, room // (example_bytes * batch_size)))
    # Each shape is compiled anew, so few batches should be left over for a second one.
    count = min(range(1, most + 1), key=lambda count: batches // count + 4 * (batches % count))
    groups = [(count, batch_size)] * (batches // count) + [(batches % count, batch_size), (1, rest)]
    return [shape for shape in groups if all(shape)]
