"""Data sets: their batches, their columns, and their labels."""

from collections.abc import Iterator
from contextvars import copy_context
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti
from tinygrad_it.modes import current_tracer
from tinygrad_it.randomness import generator

from .. import losses
from ..checks import (
    Seed,
    check_lengths,
    column_numbers,
    finite_examples,
    in_class_order,
    label_vector,
    number_classes,
    whole_number,
)
from ..layers.losses import function_of, option_of
from ..module import Module

Array = NDArray[Any]
_OF_CLASSES = (losses.cross_entropy, losses.nll_loss)
# For each binary loss, the output above which the second class is the likelier.
_THRESHOLDS = {losses.binary_cross_entropy_with_logits: 0.0, losses.binary_cross_entropy: 0.5}
_BINARY = tuple(_THRESHOLDS)  # a loss of the user's need not be hashable


def batches(
    *arrays: Any, batch_size: int, shuffle: bool = True, rng: Seed = None
) -> Iterator[tuple[Any, ...]]:
    """The batches of one epoch, each a tuple with the same rows of every array.

    >>> [(x.tolist(), y.tolist()) for x, y in batches([1, 2, 3], [4, 5, 6], batch_size=2, rng=1)]
    [([1, 2], [4, 5]), ([3], [6])]
    """
    size = whole_number("batch_size", batch_size)
    if shuffle and not isinstance(rng, int | np.integer) and current_tracer():
        raise TypeError("nn.batches shuffles anew at each call. Loop over it outside.")
    data = [x if isinstance(x, ti.Tensor) else np.asanyarray(x) for x in arrays]
    if len({x.shape[:1] for x in data}) != 1 or not data[0].ndim:
        raise ValueError(
            "batches needs arrays with one row for each example, and so of one length, not of "
            f"shapes {[x.shape for x in data]}."
        )
    n = len(data[0])
    order = generator(rng).permutation(n) if shuffle else np.arange(n)
    return (tuple(x[order[start : start + size]] for x in data) for start in range(0, n, size))


def predict(
    model: Module, X: Any, *, batch_size: int = 1024, threshold: float | None = None
) -> Array:
    """The likeliest class of each example: its label in `model.classes_`, or else its number.

    A single output means the second class above `threshold`, which `fit` knows from its loss.
    """
    classes, found = getattr(model, "classes_", None), []
    threshold = getattr(model, "_threshold", None) if threshold is None else threshold
    X = _with_columns(_known_columns(model, X), X, "X")
    for (x,) in batches(finite_examples(X, "X"), batch_size=batch_size, shuffle=False):
        scores = _outputs(model, x)
        if np.isnan(scores).any():
            raise ValueError("the model's output holds NaN, so no class is the likeliest.")
        is_single = scores.shape[1:] in ((), (1,))
        if threshold is not None:
            found.append(((scores.ravel() if is_single else scores) > threshold).astype(np.intp))
        elif is_single:
            raise ValueError(
                "the model has a single output. Pass threshold=0 if that is a logit, or "
                "threshold=0.5 if it is a probability."
            )
        else:
            found.append(scores[..., : None if classes is None else len(classes)].argmax(-1))
    return np.concatenate(found) if classes is None else np.asarray(classes)[np.concatenate(found)]


def is_built_in(loss: Any) -> bool:
    return getattr(function_of(loss), "__module__", "") == losses.__name__


def hits(loss: Any, prediction: Any, target: Array) -> Array | None:
    """For each label that counts, whether it was predicted. None if `loss` is not about classes."""
    if (function := function_of(loss)) in _BINARY:
        return (prediction > _THRESHOLDS[function]) == (target > 0.5)
    if function not in _OF_CLASSES:
        return None
    labels = target.argmax(-1) if target.shape == prediction.shape else target
    return (prediction.argmax(-1) == labels)[labels != ignored_label(loss)]


def share_of(loss: Any, prediction: Any, target: Array) -> float:
    """What the loss of this batch is a mean over: its examples, or its labels' weights."""
    is_of_labels = function_of(loss) in _OF_CLASSES and target.shape != prediction.shape
    if not is_of_labels or option_of(loss, "reduction", "mean") != "mean":
        return len(target)
    labels, weight = (
        target[target != ignored_label(loss)],
        in_class_order(option_of(loss, "weight")),
    )
    return len(labels) if weight is None else float(np.asarray(weight)[labels.astype(int)].sum())


def ignored_label(loss: Any) -> int:
    return option_of(loss, "ignore_index", -100)


def _outputs(model: Module, X: Array) -> Array:
    with model._in_mode(training=False):
        return np.asarray(copy_context().run(ti.no_grad(model.__call__), X))


class Examples:
    """The data of one call of `fit`, checked, and with class numbers in place of other labels."""

    def __init__(self, model: Module, loss: Any, X: Any, y: Any, validation: Any) -> None:
        known = _known_columns(model, X)
        if not set(known).isdisjoint(_columns(X)):  # else it is a new task
            X = _with_columns(known, X, "X")
        is_named = any(isinstance(name, str) for name in getattr(X, "columns", ()))
        self.columns = _columns(X) if is_named else column_numbers(X)
        self.X = finite_examples(X, "X")
        self.classes = _classes(model, loss, self.X, y)
        # Class numbers go in a vector, but a binary loss wants them in the shape of its output.
        is_binary = self.classes is not None and function_of(loss) in _BINARY
        self._is_column = is_binary and _outputs(model, self.X[:2]).ndim == 2
        self.y = self._targets(y, "y")
        check_lengths(self.X, self.y)
        self.validation = None if validation is None else self._held_out(validation, X, y)

    def label(self, model: Module, loss: Any) -> None:
        """Leave with `model` what `predict` needs to turn its outputs into labels."""
        notes: dict[str, Any] = {} if self.classes is None else {"classes_": self.classes}
        if (function := function_of(loss)) in _BINARY or hasattr(model, "_threshold"):
            notes["_threshold"] = _THRESHOLDS[function] if function in _BINARY else None
        if self.columns is not None:
            notes["feature_names_in_"] = self.columns
        for name, value in notes.items():
            setattr(model, name, value)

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
        targets = np.array([places[label] for label in labels], np.intp)[numbers]
        return targets[:, None] if self._is_column else targets

    def _held_out(self, validation: Any, X: Any, y: Any) -> tuple[Array, Array]:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError("validation must be a pair: (X_validation, y_validation).")
        names = "validation X", "validation y"
        X, y = map(_with_columns, map(_columns, (X, y)), validation, names)
        checked = finite_examples(X, names[0]), self._targets(y, names[1])
        check_lengths(*checked, names)
        for name, held_out, trained in zip("Xy", checked, (self.X, self.y), strict=True):
            if held_out.shape[1:] != trained.shape[1:]:
                raise ValueError(
                    f"validation {name} has shape {held_out.shape}, but {name} has "
                    f"{trained.shape}. Their examples must have the same features."
                )
        return checked


def _columns(table: Any) -> list[str]:
    return list(map(str, getattr(table, "columns", ())))


def _known_columns(model: Module, table: Any) -> list[str]:
    """Those of the training data. Numbers that differ from the table's are only positions."""
    known = list(getattr(model, "feature_names_in_", ()))
    names, is_named = list(map(str, known)), any(isinstance(name, str) for name in known)
    return names if is_named or sorted(names) == sorted(_columns(table)) else []


def _with_columns(wanted: list[str], table: Any, name: str) -> Any:
    """`table`, with its columns in the order of `wanted`."""
    given = _columns(table)
    if wanted == given or not (wanted and given):
        return table
    if set(wanted) != set(given) or not len(wanted) == len(given) == len(set(given)):
        raise ValueError(
            f"{name} has the columns {given}, but the training data has {wanted}. Give both the "
            "same columns, each with a name of its own."
        )
    return table[[table.columns[given.index(column)] for column in wanted]]


def _classes(model: Module, loss: Any, X: Array, y: Any) -> Array | None:
    """The label of each output, or None if `y` is fit to be given to the loss as it is."""
    try:
        values = y.numpy() if isinstance(y, ti.Tensor) else np.asarray(y)
    except ValueError:  # it is ragged, which has an error of its own
        return None
    if values.ndim not in (1, 2) or values.shape[1:] not in ((), (1,)) or not values.size:
        return None
    known = getattr(model, "classes_", None)
    known = None if known is None else np.asarray(known)
    function = function_of(loss)
    is_classifier = function in (*_OF_CLASSES, *_BINARY)
    if not _are_numbers(values):
        if is_built_in(loss) and not is_classifier:
            return None
        classes = number_classes(label_vector(y))[0] if known is None else known
        if function in _BINARY and len(classes) != 2:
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
    if function in _BINARY:
        return classes if len(classes) == 2 and not 0 <= classes[0] < classes[1] <= 1 else None
    if ignored_label(loss) in classes or np.array_equal(classes, range(len(classes))):
        return None
    return classes if _outputs(model, X[:2]).shape[1:] == classes.shape else None


def _are_numbers(values: Array) -> bool:
    if values.dtype == object:
        return all(isinstance(x, Real | np.bool_) for x in values.flat)
    return values.dtype.kind in "fiubc"
