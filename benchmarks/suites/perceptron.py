"""`Perceptron.fit` beside scikit-learn's: the same rule, order of examples and number of passes."""

import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.linear_model import Perceptron

import nn
from benchmarks.harness import compare, heading


def problem(n: int, features: int, classes: int = 2, margin: float = 0, noise: float = 0) -> Any:
    """Points labelled by a linear rule, none within `margin`. `noise` is the share redrawn."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * n, features))
    scores = X @ rng.standard_normal((features, classes)) / np.sqrt(features)
    ranked = np.sort(scores)
    clear = np.flatnonzero(ranked[:, -1] - ranked[:, -2] >= margin)[:n]
    y = np.where(rng.random(n) < noise, rng.integers(classes, size=n), scores[clear].argmax(1))
    return X[clear], y


def row(name: str, X: Any, y: Any, max_passes: int) -> None:
    ours = nn.Perceptron(max_passes).fit(X, y)
    theirs = Perceptron(max_iter=ours.n_passes_, tol=None, shuffle=False).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)  # it is the same work
    work = f"{len(y):,} × {X.shape[1]}, {name}: {ours.n_corrections_:,} corrections"
    work += f" in {ours.n_passes_} passes"
    compare(work, lambda: ours.fit(X, y), lambda: theirs.fit(X, y), target=1)


def main() -> None:
    warnings.simplefilter("ignore", nn.ConvergenceWarning)
    heading("The perceptron", f"scikit-learn {sklearn.__version__}")
    row("AND", np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 0, 0, 1]), 100)
    row("separable", *problem(200, 2, margin=0.15), 100)
    row("separable", *problem(100_000, 20, margin=0.15), 100)
    row("separable", *problem(20_000, 784, margin=0.15), 10)
    row("10 classes", *problem(10_000, 784, classes=10), 3)
    row("10% noise", *problem(200, 2, noise=0.1), 1000)
    row("10% noise", *problem(100_000, 20, noise=0.1), 5)


if __name__ == "__main__":
    main()
