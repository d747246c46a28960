"""`Perceptron`: the rule, behind scikit-learn's interface."""

import inspect
import sys
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..checks import (
    check_lengths,
    feature_matrix,
    label_vector,
    number_classes,
    whole_number,
)
from ..columns import are_same, is_table, labels_of, names_of, refuse_other_order
from .rule import Floats, passes


class ConvergenceWarning(UserWarning):
    """The perceptron reached its pass limit while it was still making mistakes."""


def labelled_points(X: Any, y: Any) -> tuple[Floats, NDArray[Any], NDArray[np.intp]]:
    """The examples with their constant 1, the classes, and each example's class number."""
    refuse_other_order(X, y)
    X, labels = feature_matrix(X), label_vector(y)
    check_lengths(X, labels)
    classes, numbers = number_classes(labels)
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"y looks continuous: it has {len(classes)} values, such as "
            f"{classes[classes % 1 > 0][0]}. A perceptron separates classes. If these are classes, "
            "pass y.astype(str)."
        )
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Separating needs two.")
    points = np.empty((len(X), X.shape[1] + 1))
    points[:, :-1], points[:, -1] = X, 1
    if not np.vdot(points, points) < 1e280:
        raise ValueError("X holds numbers so large that their products overflow. Rescale it.")
    return points, classes, numbers


class Perceptron:
    """A linear classifier, with scikit-learn's interface. Many classes go one against the rest.

    >>> model = Perceptron().fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"])
    >>> model.predict([[1, 1], [1, 0]]).tolist(), model.n_corrections_, model.converged_
    (['yes', 'no'], 18, True)

    With `keep_path=True`, `path_` holds the weights (bias last) at the start and after each
    correction, and `corrected_` the row behind each correction. With more than two classes, each
    of them is a list with an entry for each class.
    """

    def __init__(self, max_passes: int = 1000, keep_path: bool = False) -> None:
        self.max_passes = max_passes
        self.keep_path = keep_path

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from w = 0, until a pass makes no correction or `max_passes` are done."""
        max_passes = whole_number("max_passes", self.max_passes)
        points, classes, numbers = labelled_points(X, y)
        positives = np.array([1] if len(classes) == 2 else range(len(classes)))
        signs = (numbers == positives[:, None]) * 2.0 - 1
        weights, counts = np.zeros((len(signs), points.shape[1])), []
        corrected: list[list[int]] = [[] for _ in signs]
        for mistakes in passes(weights, points, signs, max_passes):
            counts.append(int(np.count_nonzero(mistakes)))
            for rows, wrong in zip(corrected, mistakes, strict=True) if self.keep_path else ():
                rows += np.flatnonzero(wrong).tolist()

        for name in [name for name in vars(self) if name.endswith("_")]:  # from an earlier fit
            delattr(self, name)
        self.coef_, self.intercept_ = weights[:, :-1].copy(), weights[:, -1].copy()
        self.classes_, self.n_features_in_ = classes, points.shape[1] - 1
        self.n_corrections_, self.n_passes_ = sum(counts), len(counts)
        self.converged_ = not counts[-1]
        if (names := _column_names(X)) is not None:
            self.feature_names_in_ = np.array(names, object)
        self._columns = names_of(X)  # scikit-learn's names are only ever text
        if self.keep_path:
            paths = [_path(y, points, rows) for y, rows in zip(signs, corrected, strict=True)]
            self.path_: Any = paths if len(paths) > 1 else paths[0]
            indices = [np.array(rows) for rows in corrected]
            self.corrected_: Any = indices if len(paths) > 1 else indices[0]
        if not self.converged_:
            warnings.warn(
                "the perceptron did not converge: it was still making mistakes in pass "
                f"{self.n_passes_}. Either the classes are not linearly separable "
                "(nn.novikoff_bound tells), or it needs a larger max_passes.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def decision_function(self, X: Any) -> Floats:
        """w·x for each example: a vector for two classes, and otherwise a column for each class."""
        if not hasattr(self, "coef_"):
            raise _not_fitted("this Perceptron is not fitted yet. Call fit(X, y) first.")
        given, known = labels_of(X) if is_table(X) else [], getattr(self, "_columns", [])
        if given != known and are_same(given, known) and not _column_names(X):
            raise ValueError(f"X has its columns in another order than in fit. Pass X[{known}].")
        names, X = _column_names(X), feature_matrix(X)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns as in fit."
            )
        if names and names != (fitted := list(getattr(self, "feature_names_in_", names))):
            raise ValueError(
                f"X has the columns {names}, but the perceptron was fitted on {fitted}. Pass "
                "X[model.feature_names_in_]."
            )
        scores = X @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each example. One exactly on the line gets the first class."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def score(self, X: Any, y: Any) -> float:
        """The share of examples that are labelled correctly."""
        refuse_other_order(X, y)
        predicted, labels = self.predict(X), label_vector(y)
        check_lengths(predicted, labels)
        return float(np.mean(predicted == labels))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(max_passes={self.max_passes}, keep_path={self.keep_path})"

    # What scikit-learn's pipelines and searches ask for

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        arguments = inspect.signature(type(self)).parameters.values()  # a subclass may have more
        names = [x.name for x in arguments if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        names += ["max_passes", "keep_path"] * (len(names) < len(arguments))
        return {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise ValueError(f"Perceptron has no setting {unknown}, only {[*self.get_params()]}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())


def _not_fitted(message: str) -> Exception:
    """A RuntimeError, which for those who use scikit-learn is its NotFittedError too."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", Exception)
    methods = {"__reduce__": lambda _: (_not_fitted, (message,))}  # a search's workers pickle it
    return type("NotFittedError", (RuntimeError, theirs), methods)(message)


def _path(signs: Floats, points: Floats, corrected: list[int]) -> Floats:
    """The weights at the start, and after each correction."""
    moves = signs[corrected, None] * points[corrected]
    return np.cumsum(np.vstack([np.zeros(points.shape[1]), moves]), axis=0)


def _column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None
