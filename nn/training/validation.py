"""The loss and the accuracy on held-out data. The model sees it in batches."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.table import Evaluated, Primitive
from tinygrad_it.modes import Observer, Switch
from tinygrad_it.trees import flatten, unflatten

from ..losses import divisors
from ..module import Module
from .data import batches, hits, is_built_in
from .epochs import Loss
from .labels import Array

_MOST_JOINED = 1 << 23  # numbers in the predictions
Result = tuple[float, int, list[float]]  # of a batch: its loss, its size, and its divisors


def evaluate(model: Module, loss: Loss, X: Array, y: Array, batch_size: int) -> dict[str, float]:
    results, kept, right, counted = list[Result](), list[Any](), 0, 0
    room, may_join = float(_MOST_JOINED), not is_built_in(loss)
    with ti.no_grad():
        for x, target in batches(X, y, batch_size=batch_size, shuffle=False):
            prediction = model(x)
            divisors.set(means := list[float]())
            with np.errstate(invalid="ignore"):  # it may ignore every label
                results.append((loss(prediction, target).item(), len(target), means))
            divisors.set(None)
            if (found := hits(loss, prediction, target)) is not None:
                right, counted = right + int(found.sum()), counted + found.size
            if may_join:
                kept.append((prediction, target))
                room -= sum(getattr(z, "size", 1) for z in flatten(prediction)[0])
                if room < 0 and len(kept) > 1:  # more are kept only if that changes the result
                    room, whole = math.inf, _whole(loss, kept, results)
                    may_join = whole is not None and not _agree(whole, _mean(results), prediction)
        if may_join and (whole := _whole(loss, kept, results)) is not None:
            return {"val_loss": whole}
    if not any(_shares(results)):
        raise ValueError("the loss ignores every label of the validation data.")
    return {"val_loss": _mean(results)} | ({"val_accuracy": right / counted} if counted else {})


def _agree(a: float, b: float, prediction: Any) -> bool:
    """To rounding. With any more slack, the losses of a few batches would agree by chance."""
    is_wide = all(getattr(z, "dtype", float) == np.float64 for z in flatten(prediction)[0])
    return bool(np.isclose(a, b, 1e-12 if is_wide else 1e-6, 0))


def _shares(results: list[Result]) -> list[float]:
    """A batch counts by what its loss is a mean over: its labels' weights, or else its examples."""
    is_of_labels = all(len(means) == 1 for _, _, means in results)
    return [means[0] if is_of_labels else size for _, size, means in results]


def _mean(results: list[Result]) -> float:
    pairs = zip(results, shares := _shares(results), strict=True)
    return sum(result[0] * share for result, share in pairs if share) / sum(shares)


def _whole(loss: Loss, kept: list[Any], results: list[Result]) -> float | None:
    with suppress(Exception), np.errstate(all="ignore"):  # it may take only single batches
        # Not the last batch, whose state the model still has.
        i = np.nanargmax([0, *(abs(value) for value, _, _ in results[:-1])]) - 1
        if i >= 0 and _takes_any_number(loss, kept[i], results[i][0]):
            return loss(*_joined(kept)).item()
    return None


def _takes_any_number(loss: Loss, batch: tuple[Any, Array], value: float) -> bool:
    """Whether copies of a batch have its loss, unlike with a sum or with state from forward.

    One that compares all pairs of examples would need too much memory.
    """

    def of(copies: int) -> float:
        return loss(*_joined([batch] * copies)).item()

    with Switch(observer=(seen := _Shapes())):
        thrice = of(3)
    if any(shape.count(3 * len(batch[1])) > 1 for shape in seen.shapes):
        return False
    is_same = partial(math.isclose, value, rel_tol=1e-5)
    # A smoothing term, as in the Dice loss, counts for less and less.
    return is_same(thrice) or (is_same(of(1)) and abs(of(9) - thrice) < 0.9 * abs(thrice - value))


def _joined(parts: list[Any]) -> Any:
    leaves = zip(*(flatten(part)[0] for part in parts), strict=True)
    return unflatten(flatten(parts[0])[1], map(np.concatenate, leaves))


class _Shapes(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.shapes: list[tuple[int, ...]] = []

    def evaluate(self, primitive: Primitive, inputs: Any, settings: Any) -> Evaluated:
        self.shapes += map(np.shape, inputs)
        return super().evaluate(primitive, inputs, settings)
