"""Data sets: their batches, their columns, and their labels."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti
from tinygrad_it.randomness import generator

from ..checks import (
    Seed,
    check_lengths,
    finite_examples,
    label_vector,
    number_classes,
    whole_number,
)
from ..layers.losses import function_of
from ..losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from ..module import Module

Array = NDArray[Any]


def ignored_label(loss: Any) -> int:
    return getattr(loss, "ignore_index", -100)


def batches(
    *arrays: Any, batch_size: int, shuffle: bool = True, rng: Seed = None
) -> Iterator[tuple[Any, ...]]:
    """The batches of one epoch, each a tuple with the same rows of every array.

    >>> [(x.tolist(), y.tolist()) for x, y in batches([1, 2, 3], [4, 5, 6], batch_size=2, rng=1)]
    [([1, 2], [4, 5]), ([3], [6])]
    """
    size = whole_number("batch_size", batch_size)
    data = [x if isinstance(x, ti.Tensor) else np.asanyarray(x) for x in arrays]
    if len({x.shape[:1] for x in data}) != 1 or not data[0].ndim:
        raise ValueError(
            "batches needs arrays with one row for each example, and so of one length, not of "
            f"shapes {[x.shape for x in data]}."
        )
    n = len(data[0])
    order = generator(rng).permutation(n) if shuffle else np.arange(n)
    return (tuple(x[order[start : start + size]] for x in data) for start in range(0, n, size))


def predict(model: Module, X: Any, batch_size: int = 1024) -> Array:
    """The likeliest class of each example: its label in `model.classes_`, or else its number."""
    classes, found = getattr(model, "classes_", None), []
    for (x,) in batches(finite_examples(X, "X"), batch_size=batch_size, shuffle=False):
        logits = _outputs(model, x)
        if np.isnan(logits).any():
            raise ValueError("the model's output holds NaN, so no class is the likeliest.")
        if logits.ndim == 1 or logits.shape[-1] == 1:
            found.append((logits.reshape(logits.shape[:-1] or -1) > 0).astype(np.intp))
        else:
            found.append(logits[..., : None if classes is None else len(classes)].argmax(-1))
    return np.concatenate(found) if classes is None else np.asarray(classes)[np.concatenate(found)]


def _outputs(model: Module, X: Array) -> Array:
    with ti.no_grad(), model._in_mode(training=False):
        return np.asarray(model(X))


class Examples:
    """The data of one call of `fit`, checked, and with class numbers in place of other labels."""

    def __init__(self, model: Module, loss: Any, X: Any, y: Any, validation: Any) -> None:
        self.X = finite_examples(X, "X")
        self.classes = _classes(model, loss, self.X, y)
        self.y = self._targets(y, "y")
        check_lengths(self.X, self.y)
        self.validation = None if validation is None else self._held_out(validation, X, y)

    def _targets(self, y: Any, name: str) -> Array:
        if self.classes is None:
            return finite_examples(y, name)
        labels, numbers = number_classes(label_vector(y))
        places = {label: i for i, label in enumerate(self.classes)}
        if unknown := [label for label in labels if label not in places]:
            raise ValueError(
                f"{name} has the label {np.array(unknown, object)[0]}, which is not among the "
                f"model's classes_, {self.classes.tolist()}. Drop those examples, or set "
                "model.classes_ to all the labels before training."
            )
        return np.array([places[label] for label in labels], np.intp)[numbers].reshape(np.shape(y))

    def _held_out(self, validation: Any, X: Any, y: Any) -> tuple[Array, Array]:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError("validation must be a pair: (X_validation, y_validation).")
        names = "validation X", "validation y"
        X, y = map(_with_columns_of, (X, y), validation, names)
        checked = finite_examples(X, names[0]), self._targets(y, names[1])
        check_lengths(*checked, names)
        for name, held_out, trained in zip("Xy", checked, (self.X, self.y), strict=True):
            if held_out.shape[1:] != trained.shape[1:]:
                raise ValueError(
                    f"validation {name} has shape {held_out.shape}, but {name} has "
                    f"{trained.shape}. Their examples must have the same features."
                )
        return checked


def _with_columns_of(trained: Any, table: Any, name: str) -> Any:
    """`table`, with its columns in the order that those of `trained` have."""
    wanted, given = (list(getattr(x, "columns", ())) for x in (trained, table))
    if wanted == given or not (wanted and given):
        return table
    if set(wanted) != set(given) or not len(wanted) == len(given) == len(set(given)):
        raise ValueError(
            f"{name} has the columns {given}, but the training data has {wanted}. Give both the "
            "same columns, each with a name of its own."
        )
    return table[wanted]


def _classes(model: Module, loss: Any, X: Array, y: Any) -> Array | None:
    """The label of each output, or None if `y` is fit to be given to the loss as it is."""
    values = y.numpy() if isinstance(y, ti.Tensor) else np.asarray(y)
    if values.ndim not in (1, 2) or values.shape[1:] not in ((), (1,)) or not values.size:
        return None
    known = getattr(model, "classes_", None)
    known = None if known is None else np.asarray(known)
    ignored, loss = ignored_label(loss), function_of(loss)
    is_classifier = loss in (cross_entropy, nll_loss, binary_cross_entropy_with_logits)
    if not _are_numbers(values):
        if loss in (mse_loss, l1_loss, huber_loss):
            return None
        classes = number_classes(label_vector(y))[0] if known is None else known
        if loss is binary_cross_entropy_with_logits and len(classes) != 2:
            raise ValueError(
                f"a binary loss needs two classes, but y has {len(classes)}. Use nn.cross_entropy."
            )
        return classes
    if not is_classifier or (known is not None and not _are_numbers(known)):
        return None
    if known is not None:
        return known
    # Numbers mean themselves, unless they cannot, and there is exactly one for each output.
    classes = np.unique(finite_examples(y, "y"))
    if loss is binary_cross_entropy_with_logits:
        return classes if len(classes) == 2 and not 0 <= classes[0] < classes[1] <= 1 else None
    if ignored in classes or np.array_equal(classes, range(len(classes))):
        return None
    return classes if _outputs(model, X[:2]).shape[1:] == classes.shape else None


def _are_numbers(values: Array) -> bool:
    if values.dtype == object:
        return all(isinstance(x, Real | np.bool_) for x in values.flat)
    return values.dtype.kind in "fiubc"
