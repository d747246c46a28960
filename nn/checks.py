"""Checks on data sets and on settings."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.arraylike.elements import gathered
from tinygrad_it.core.table import Value
from tinygrad_it.modes import current_tracer
from tinygrad_it.tensors import Tensor, leave_graph

T = TypeVar("T")
Seed: TypeAlias = "int | np.random.Generator | None"  # quoted: numpy.random is slow to import
_ELEMENTS_AT_ONCE = 1 << 18  # so that a check never needs an array the size of the data


def finite_examples(data: Any, name: str) -> NDArray[Any]:
    """`data` as an array with one example in each row, not copied if it already is one."""
    array = np.asarray(
        leave_graph(data, f"using it as {name}") if isinstance(data, Tensor) else as_data(data)
    )
    if not array.ndim:
        raise ValueError(f"{name} must hold one entry for each example, not the number {array}.")
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}. Pass at least one example.")
    if array.dtype.kind == "f":
        rows = max(1, _ELEMENTS_AT_ONCE * len(array) // array.size)
        for start in range(0, len(array), rows):
            finite = np.isfinite(array[start : start + rows])
            if not finite.all():
                first, *others = map(int, np.unravel_index(finite.argmin(), finite.shape))
                position = [start + first, *others]
                value = array[tuple(position)]
                raise ValueError(
                    f"{name}{position} is {'NaN' if np.isnan(value) else value}, but the data must "
                    "be finite. Drop that example, or fill in the value."
                )
    return array


def check_lengths(X: NDArray[Any], y: NDArray[Any], names: tuple[str, str] = ("X", "y")) -> None:
    if len(X) != len(y):
        raise ValueError(
            f"{names[0]} and {names[1]} have different lengths, {len(X)} and {len(y)}. Each "
            "example needs one row in both."
        )


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a float, checked to be at least 0 and less than `below`."""
    if not hasattr(value, "__float__") or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)


def broadcasts_to(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    sizes = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(n in (1, needed) for n, needed in sizes)


def in_dtype(x: Any, dtype: np.dtype[Any]) -> Value:
    """`x` as an array or Tensor of `dtype`."""
    x = x if isinstance(x, Tensor) else as_data(gathered(x))
    return x if x.dtype == dtype else x.astype(dtype)


def in_class_order(weight: Any) -> Any:
    """A Series or a dict has labels, and `value_counts()` puts the commonest first."""
    if not hasattr(weight, "keys"):
        return weight
    labelled = dict(weight.items())
    if labelled.keys() != set(range(len(weight))):
        raise ValueError(
            f"weight has the labels {list(labelled)}, which are not class numbers. Pass an array "
            "in the order of the outputs. For fit, that is weight.sort_index().to_numpy()."
        )
    return [labelled[number] for number in range(len(weight))]


def unlabelled(weight: Any, name: str) -> Any:
    """A loss knows no names for its outputs or its examples, to match with those of a Series."""
    labels = list(weight.keys()) if hasattr(weight, "keys") else []
    if len(labels) > 1 and labels != list(range(len(labels))):
        raise ValueError(
            f"{name} has labels, such as {labels[0]!r}, but would go by position. Pass an array "
            f"in the order of the target, such as {name}[y.columns].to_numpy()."
        )
    return weight


def feature_matrix(X: Any) -> NDArray[Any]:
    """`X` as a finite matrix of shape (examples, features)."""
    if hasattr(X, "toarray"):
        raise TypeError("X is sparse, which is not supported. Pass X.toarray().")
    X = finite_examples(X, "X")
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (examples, features), not {X.shape}. Reshape your data: "
            "X.reshape(len(X), -1) for many examples, or [X] for one."
        )
    return X


def label_vector(y: Any) -> NDArray[Any]:
    """`y` as a vector of labels of any kind."""
    if isinstance(y, np.ndarray) and np.any(getattr(y, "mask", False)):
        raise ValueError("y has masked labels. Drop those examples, or give each a label.")
    mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    labels = np.asarray(y, object if mixed else None)  # or NumPy would turn 1 into "1"
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y must hold one label for each example, but has shape {labels.shape}.")
    if labels.dtype.kind in "fO":
        # pandas.NA == pandas.NA is neither true nor false.
        for i, label in enumerate(labels.tolist()):
            if label is None or (label == label) not in {True}:
                shown = "NaN" if isinstance(label, float) else label
                raise ValueError(f"y[{i}] is {shown}. Drop that example, or give it a label.")
    return labels


def number_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct labels, in order, and each example's place among them."""
    try:
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels)
    except TypeError:  # labels that cannot be sorted keep their order of appearance
        places: dict[Any, int] = {}
        numbers = [places.setdefault(label, len(places)) for label in labels]
        return np.fromiter(places, object), np.array(numbers)


def all_or_none(write: Callable[..., T], *arguments: Any) -> T:
    """Finish `write` even if Ctrl-C comes in the middle. Doing it twice must do no harm."""
    try:
        return write(*arguments)
    except BaseException:
        write(*arguments)
        raise


def unwatched(function: Callable[..., T], *arguments: Any) -> T:
    """`jit` must not watch our records of the weights, which eager steps change."""
    if not current_tracer():
        return function(*arguments)
    from tinygrad_it.compiler.tracing import stepping

    return stepping.unwatched(function, *arguments)
