"""Rosenblatt's perceptron, correction by correction, and Novikoff's bound on their number."""

from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn

USUAL: dict[str, Any] = {"margin": 0.15, "points": 167, "dimension": 2}
VARIED: dict[str, list[float]] = {
    "margin": [0.025, 0.05, 0.1, 0.2, 0.4],
    "points": [10, 30, 100, 300, 1000, 3000],
    "dimension": [2, 4, 8, 16, 32, 64],
}


def separable(seed: int, margin: float, points: int, dimension: int) -> tuple[Any, Any]:
    """Points in the unit ball, labelled ±1, none of them nearer than `margin` to a hidden plane.

    The plane is 0.4 from the centre, and the points crowd towards it.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize([-1, 1], points))
    across = 0.4 + y * (margin + (1 - 0.4 * y - margin) * rng.random(points) ** 2)
    along = rng.standard_normal((points, dimension - 1))
    lengths = np.sqrt(1 - across**2) * rng.random(points) ** (1 / (dimension - 1))
    along *= (lengths / np.linalg.norm(along, axis=1))[:, None]
    rotation = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
    return np.column_stack([across, along]) @ rotation, y


def trials(**settings: Any) -> Any:
    """The corrections and the bound, as two rows, for ten random data sets."""
    data = [separable(seed, **USUAL | settings) for seed in range(10)]
    corrections = [nn.Perceptron().fit(X, y).n_corrections_ for X, y in data]
    return np.array([corrections, [nn.novikoff_bound(X, y).bound for X, y in data]])


def draw_corrections(model: nn.Perceptron, X: Any, y: Any) -> Any:
    figure, axes = panels(5, (model.n_corrections_ + 4) // 5, size=(2.3, 2.5))
    for ax in axes.flat:
        ax.set_axis_off()
    for k, (ax, w) in enumerate(zip(axes.flat, model.path_[1:], strict=False), 1):
        nn.plot_decision_regions(lambda x, w=w: x @ w[:2] + w[2], X, y, threshold=0, ax=ax)
        ax.get_legend().remove()
        ax.plot(*X[model.corrected_[k - 1]], "ro", fillstyle="none", ms=13, mew=2, zorder=4)
        wrong = np.sum(y * (X @ w[:2] + w[2]) <= 0)
        ax.set_title(f"correction {k}: {wrong} wrong", size="medium")
    figure.suptitle("The line after each correction, and the example that caused it")
    return figure


def draw_bounds() -> Any:
    figure, axes = panels(3)
    for ax, (name, values) in zip(axes, VARIED.items(), strict=True):
        results = np.array([trials(**{name: value}) for value in values])
        for row, label in enumerate(["corrections", "bound (R/γ)²"]):
            ax.loglog(values, np.median(results[:, row], axis=1), "o-", label=label)
            ax.fill_between(values, results[:, row].min(1), results[:, row].max(1), alpha=0.2)
        ax.set(xlabel=name, ylim=(0.8, 5000))
        ax.set_xticks(values, map(str, values))
        ax.set_xticks([], minor=True)
        closest = np.max(results[:, 0] / results[:, 1])
        print(f"{name} from {values[0]} to {values[-1]}: at most {closest:.0%} of the bound")
    axes[0].legend()
    figure.suptitle("Median and range over ten data sets")
    return figure


def main() -> None:
    X, y = separable(0, **USUAL)
    model = nn.Perceptron(keep_path=True).fit(X, y)
    print(f"{len(X)} points: {model.n_corrections_} corrections in {model.n_passes_} passes")
    print(f"Novikoff: {nn.novikoff_bound(X, y)}")
    save(draw_corrections(model, X, y), "perceptron.png")
    save(draw_bounds(), "novikoff.png")


if __name__ == "__main__":
    main()
