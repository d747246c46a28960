"""Labelled points in a plane, and the output at which a model changes its mind about them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..checks import check_lengths, feature_matrix, label_vector, number_classes
from ..columns import as_fitted
from ..module import Module
from .probe import Array, plain
from .style import colour, literal

MOST_CLASSES = 50
_MARKERS = "os^DvP*"


class Points:
    def __init__(self, X: Any, y: Any, model: Any = None) -> None:
        X = as_fitted(model, X) if isinstance(model, Module) else X
        self.frame = X if hasattr(X, "iloc") else None
        self.names = [literal(name) for name in getattr(X, "columns", ("x₁", "x₂"))]
        self.X = feature_matrix(plain(X)).astype(float)
        if self.X.shape[1] != 2:
            raise ValueError(
                f"this plot shows a plane, so X needs 2 features, not {self.X.shape[1]}."
            )
        labels = y if isinstance(y, list | tuple) else plain(y)
        if np.ndim(labels) == 2 and np.shape(labels)[1] > 1:  # one-hot
            labels = np.argmax(labels, axis=1)
        labels = label_vector(labels)
        check_lengths(self.X, labels)
        self.classes, self.numbers = number_classes(labels)
        if len(self.classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes)} different values, but it must hold class labels, "
                f"{MOST_CLASSES} at most."
            )

    def grid(self, size: int, margin: float = 0.2) -> Array:
        """Points around the examples, in an array of shape (size, size, 2)."""
        span = np.ptp(self.X, axis=0)
        border = margin * np.where(span > 0, span, 1)
        xs, ys = np.linspace(self.X.min(0) - border, self.X.max(0) + border, size).T
        return np.stack(np.meshgrid(xs, ys), axis=-1)

    def like_X(self, places: Array) -> Any:
        """Estimators that were fitted on a DataFrame expect its column names."""
        frame = self.frame
        return places if frame is None else type(frame)(places, columns=frame.columns)

    def scatter(self, ax: Axes, places: Array) -> list[Any]:
        size = np.clip(2500 / len(places), 14, 90)
        return [
            ax.scatter(
                places[self.numbers == k, 0],
                places[self.numbers == k, 1],
                s=size,
                color=colour(k),
                marker=_MARKERS[k % len(_MARKERS)],
                edgecolors="white",
                linewidths=0.5,
                zorder=3,
                label=f"{label:g}" if isinstance(label, float) else literal(label),
            )
            for k, label in enumerate(self.classes.tolist())
        ]

    def threshold(self, outputs: Array) -> float:
        """Where one output divides the classes: a score at 0, an estimate of the label halfway."""
        if len(self.classes) != 2:
            raise ValueError(
                f"one output tells 2 classes apart, but y has {len(self.classes)}. Pass examples "
                "of two classes, or give the model an output for each class."
            )
        low, high = self.classes if self.classes.dtype.kind in "fiu" else (0, 1)
        if low != -high and outputs.min() >= 0 and outputs.max() <= 1:  # a probability
            return 0.5
        targets = np.where(self.numbers, high, low)
        shares = (outputs.ravel() - targets) / (high - low)
        is_estimate = abs(shares.mean()) < 0.15 and np.mean(shares**2) < 0.3
        return float(low + high) / 2 if is_estimate else 0.0
