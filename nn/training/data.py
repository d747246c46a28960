"""Data sets: their batches, their columns, and their labels."""

from collections.abc import Iterator
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.modes import current_tracer
from tinygrad_it.randomness import generator

from .. import losses
from ..arguments import refuse_moved_columns
from ..checks import (
    Seed,
    check_lengths,
    finite_examples,
    label_vector,
    number_classes,
    whole_number,
)
from ..columns import (
    are_same,
    as_fitted,
    fitted_among,
    is_table,
    labels_of,
    names_of,
    refuse_other_order,
    with_columns,
)
from ..layers.losses import function_of, option_of
from ..module import Module
from ..state.homes import leave_orders, models_of, orders_of
from .labels import NO_CLASSES, Array, Head, has_labels, outputs, scores_in
from .snapshots import Snapshot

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
    data = [_as_rows(with_columns(names_of(x), x, "a table")) for x in arrays]  # those in a list
    if len({x.shape[:1] for x in data}) != 1 or not data[0].ndim:
        raise ValueError(
            "batches needs arrays with one row for each example, and so of one length, not of "
            f"shapes {[x.shape for x in data]}."
        )
    refuse_other_order(*arrays)
    for x in arrays:
        refuse_moved_columns(x, "batches are arrays, and", may_be_input=True)
    n = len(data[0])
    order = generator(rng).permutation(n) if shuffle else np.arange(n)
    return _Once(tuple(x[order[i : i + size]] for x in data) for i in range(0, n, size))


def _as_rows(x: Any) -> Any:
    kinds = set(map(type, x)) if type(x) in (list, tuple) else ()
    if any(issubclass(kind, np.ndarray) and hasattr(kind, "mask") for kind in kinds):
        return np.ma.array(x)
    return x if isinstance(x, ti.Tensor) else np.asanyarray(x)


class _Once:
    """An iterator that refuses a second loop, which would lack batches. A DataLoader restarts."""

    def __init__(self, items: Any) -> None:
        self._items, self._was_looped = items, False

    def __next__(self) -> Any:
        return next(self._items)

    def __iter__(self) -> Iterator[Any]:
        if not self._items.gi_frame or (self._was_looped and self._items.gi_suspended):
            raise ValueError(
                "these batches are used up, in whole or in part. Call nn.batches again for each "
                "loop. To go on where a loop stopped, keep iter(nn.batches(...))."
            )
        self._was_looped = True
        return self._items


def predict(
    model: Module, X: Any, *, batch_size: int = 1024, threshold: float | None = None
) -> Array:
    """The likeliest class of each example: its label in `model.classes_`, or else its number.

    A single output means the second class above `threshold`, which `fit` knows from its loss.
    """
    X, classes, found = finite_examples(_in_order(model, X), "X"), None, list[Array]()
    for (x,) in batches(X, batch_size=batch_size, shuffle=False):
        if not found and has_labels(model):
            scores, classes = (head := Head(model, x)).outputs, head.checked_classes()
            threshold = head.threshold() if threshold is None else threshold
        else:
            scores = outputs(model, x)
        scores = scores_in(scores)
        is_single = scores.shape[1:] in ((), (1,))
        if threshold is not None:
            found.append(((scores.ravel() if is_single else scores) > threshold).astype(np.intp))
            classes = classes if is_single else None  # or each output is a question of its own
        elif is_single or scores.shape[-1] == 1:
            raise ValueError(
                "the model has a single output. Pass threshold=0 if that is a logit, or "
                "threshold=0.5 if it is a probability."
            )
        else:
            found.append(scores[..., : None if classes is None else len(classes)].argmax(-1))
    return np.concatenate(found) if classes is None else classes[np.concatenate(found)]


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


def ignored_label(loss: Any) -> int:
    return option_of(loss, "ignore_index", -100)


class Examples:
    """The data of one call of `fit`, checked, and with class numbers in place of other labels."""

    def __init__(
        self, start: Snapshot, loss: Any, X: Any, y: Any, validation: Any, batch_size: int
    ) -> None:
        self._start, self._loss = start, loss
        model, function, given = start.model, function_of(loss), (X, y)
        features = set(map(str, getattr(model, "feature_names_in_", ())))
        columns = set(map(str, labels_of(X) if is_table(X) else ()))
        if columns and (not features or features & columns):  # else it is a new task
            X = _in_order(model, X)
        X, y = (with_columns(names_of(x), x, name) for x, name in ((X, "X"), (y, "y")))  # in lists
        self._columns, self.X = names_of(X), finite_examples(X, "X")
        self._first, self._had_labels = self.X[:batch_size], has_labels(model)
        self._known = known = self._head.classes() if self._had_labels else None
        self._old_columns = getattr(self._had_labels and self._head.layer, "_fit_columns", [])
        for names in self._old_columns, [] if known is None else known.tolist():
            y = with_columns(names, y, "y") if are_same(names, names_of(y)) else y
        self._y_columns = names_of(y) if len(names_of(y)) > 1 else []
        is_named = any(isinstance(name, str) for name in self._y_columns)
        if is_named and known is not None and not are_same(known.tolist(), self._y_columns):
            known = None  # it is a new task
        self._met = frozenset[Any]()
        self.classes = self._classes(y)
        self.y = self._targets(y, "y")
        if self._known is None and (self.classes is not None or (self._had_labels and self._met)):
            labels = np.array(sorted(self._met)) if self.classes is None else self.classes
            self._head.refuse_renumbering(labels, self.classes is not None)
        check_lengths(self.X, self.y)
        refuse_other_order(X, y)
        self.validation = None if validation is None else self._held_out(validation, X, y, given)
        self._labels: tuple[Head, Array | None, float | str | None] | None = None
        threshold = _THRESHOLDS[function] if function in _BINARY else None
        if function not in (*_OF_CLASSES, *_BINARY) and self._are_amounts():
            self._labels = self._head, None, NO_CLASSES
        elif (
            self._had_labels or self._y_columns or threshold is not None or self.classes is not None
        ):
            is_soft = threshold is None and self.y.shape[1:] not in ((), (1,))  # the same classes
            self._labels = self._head, known if is_soft else self.classes, threshold

    @cached_property
    def _head(self) -> Head:
        with self._start.trial():  # on a copy, since `forward` may write to its input
            return Head(self._start.model, np.array(self._first))

    def _are_amounts(self) -> bool:
        """Whether the model has several outputs, and `y` does not single out one as a class."""
        y = self.y[: 1 + (1 << 16) // self.y[0].size]
        if y.shape[1:][-1:] in ((), (1,)):  # the outputs may be a mean and a variance, or quantiles
            if is_built_in(self._loss) or y.dtype.kind != "f" or not (y % 1).any():
                return False
            return getattr(self._head.outputs, "size", 0) > y[0].size * len(self._first)
        if y.min() >= 0 and np.allclose(y.sum(-1), 1, 0.01):
            return False
        if ((y == y.max()).sum(-1) == 1).all() and len(np.unique(y)) == 2:  # as with -1 and 1
            return False
        return getattr(self._head.outputs, "shape", ())[-1:] == y.shape[-1:]

    def label(self, model: Module) -> None:
        """Leave with `model` what `predict` needs, in place of what an earlier `fit` left."""
        if self._labels:
            head, classes, threshold = self._labels
            head.label(classes, threshold, self._y_columns, self.y[0])
        if self.classes is None and not self._met <= model._met:
            vars(model)["_met"] = model._met | self._met
        if self._columns:
            vars(model)["feature_names_in_"] = self._columns
        elif "feature_names_in_" not in model._built:
            vars(model).pop("feature_names_in_", None)
        leave_orders(model, orders_of([model] * hasattr(model, "feature_names_in_")))

    def _classes(self, y: Any) -> Array | None:
        """The label of each output, or None if `y` is fit to be given to the loss as it is."""
        try:
            values = y.numpy() if isinstance(y, ti.Tensor) else np.asarray(y)
        except ValueError:  # it is ragged, which has an error of its own
            return None
        if values.ndim not in (1, 2) or values.shape[1:] not in ((), (1,)) or not values.size:
            return None
        known, function = self._known, function_of(self._loss)
        is_classifier = function in (*_OF_CLASSES, *_BINARY)
        if not _are_numbers(values):
            if is_built_in(self._loss) and not is_classifier:
                return None
            classes = number_classes(label_vector(y))[0] if known is None else known
            if known is None and {*classes} <= {*self._old_columns}:  # y was one-hot before
                classes = np.array(self._old_columns)
            if function in _BINARY and len(classes) != 2:
                raise ValueError(
                    f"a binary loss needs two classes, but y has {len(classes)}. Use "
                    "nn.cross_entropy."
                )
            if len(classes) > 2 and getattr(self._head.outputs, "size", 0) == len(self._first):
                raise ValueError(
                    f"y holds {len(classes)} labels that are not plain numbers, such as "
                    f"{classes[0]}, but the model has one output. Convert amounts to float, or "
                    "give the model an output for each class."
                )
            return classes
        if known is not None and _are_numbers(known):
            if is_classifier:
                return known
            is_in_doubt = np.isin(values, known).all() and known.tolist() != [*range(len(known))]
            if is_in_doubt and not is_built_in(self._loss):
                raise ValueError(
                    f"y holds the model's classes_, {known.tolist()}, but a loss of your own may "
                    "want either those or class numbers. Pass class numbers as y, or set "
                    "model.classes_ = None to give it y as it is."
                )
        if not is_classifier:
            return None
        # Numbers mean themselves, unless they cannot, and there is exactly one for each output.
        classes = np.unique(finite_examples(y, "y"))
        counted = classes[classes != ignored_label(self._loss)]
        if function in _OF_CLASSES or len(classes) == 1:  # not probabilities
            self._met = frozenset(counted.tolist())
        if function in _BINARY:
            return classes if len(classes) == 2 and not 0 <= classes[0] < classes[1] <= 1 else None
        if any(np.array_equal(x, range(len(x))) for x in (classes, counted)):
            return None
        return counted if np.shape(self._head.outputs)[1:] == counted.shape else None

    def _targets(self, y: Any, name: str) -> Array:
        if self.classes is None:
            return finite_examples(y, name)
        labels, numbers = number_classes(label_vector(y))
        places = {label: i for i, label in enumerate(self.classes)}
        if function_of(self._loss) in _OF_CLASSES:
            ignored = ignored_label(self._loss)
            if 0 <= ignored < len(self.classes) and places.get(ignored) != ignored:
                raise ValueError(
                    f"ignore_index={ignored} would leave out the label {self.classes[ignored]}, "
                    "which gets that class number. Drop those examples, or pass class numbers as y."
                )
            places[ignored] = ignored
        if unknown := [label for label in labels if label not in places]:
            raise ValueError(
                f"{name} has the label {np.array(unknown, object)[0]}, which is not among the "
                f"model's classes_, {self.classes.tolist()}. Drop those examples, or set "
                "model.classes_ to all the labels before training."
            )
        targets = np.array([places[label] for label in labels], np.intp)[numbers]
        # Class numbers go in a vector, but a binary loss wants them in the shape of its output.
        is_binary = function_of(self._loss) in _BINARY or np.ndim(y) == 2
        is_column = is_binary and getattr(self._head.outputs, "shape", ())[1:] == (1,)
        return targets[:, None] if is_column else targets

    def _held_out(self, validation: Any, X: Any, y: Any, given: Any) -> tuple[Array, Array]:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError("validation must be a pair: (X_validation, y_validation).")
        names = "validation X", "validation y"
        # An array beside a table may have that table's order, or the model's.
        tables = [(X, given[0], validation[0]), (y, given[1], validation[1])]
        if not names_of(X) and hasattr(self._start.model, "feature_names_in_"):
            tables.append((_in_order(self._start.model, validation[0]), validation[0], X))
        for ordered, table, other in tables:
            if ordered is not table and not names_of(other):
                raise ValueError(
                    f"the model knows the columns {names_of(table)} in another order, so that of "
                    "the array beside them is in doubt. Pass tables for training and validation."
                )
        X, y = map(with_columns, map(names_of, (X, y)), validation, names)
        checked = finite_examples(X, names[0]), self._targets(y, names[1])
        check_lengths(*checked, names)
        refuse_other_order(X, y)
        for name, held_out, trained in zip("Xy", checked, (self.X, self.y), strict=True):
            if held_out.shape[1:] != trained.shape[1:]:
                raise ValueError(
                    f"validation {name} has shape {held_out.shape}, but {name} has "
                    f"{trained.shape}. Their examples must have the same features."
                )
        return checked


def _in_order(model: Module, X: Any) -> Any:
    """A model that has no names of its own goes by those of one that it shares weights with."""
    if hasattr(model, "feature_names_in_") or not is_table(X):
        return as_fitted(model, X)
    return fitted_among(orders_of([*model.modules(), *models_of(model.parameters())]), X)


def _are_numbers(values: Array) -> bool:
    if values.dtype == object:
        return all(isinstance(x, Real | np.bool_) for x in values.flat)
    return values.dtype.kind in "fiubc"
