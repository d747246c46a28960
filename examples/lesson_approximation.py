"""Universal approximation: a network for any function of one variable, built with no training."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn

Function = Callable[[float], float]


def bump_network(f: Function, low: float, high: float, bins: int, sharpness: float = 20) -> nn.MLP:
    """An MLP with 2 × `bins` hidden neurons that follows `f` from `low` to `high`.

    σ(k(x − a)) − σ(k(x − b)) is nearly 1 between a and b, and nearly 0 elsewhere. Each bin gets one
    such bump, as high as f at its middle. `sharpness` is k times the width of a bin.
    """
    if not (low < high and bins >= 1):
        raise ValueError(f"need low < high and a bin at least, not {low}, {high} and {bins}.")
    edges, width = np.linspace(low, high, bins + 1, retstep=True)
    heights = np.array([float(f(middle)) for middle in edges[:-1] + width / 2])
    edges[[0, -1]] += [-width, width]  # a bump is only half as high at its edge
    k = sharpness / width
    model = nn.MLP([1, 2 * bins, 1], activation="sigmoid")
    model.load_state_dict(
        {
            "0.weight": np.full((2 * bins, 1), k),
            "0.bias": -k * np.concatenate([edges[:-1], edges[1:]]),
            "2.weight": [np.concatenate([heights, -heights])],
            "2.bias": [0],
        }
    )
    return model


def largest_error(model: nn.MLP, f: Function, low: float, high: float) -> float:
    x = np.linspace(low, high, 4001)
    return float(abs(model(x[:, None]).numpy().ravel() - [f(point) for point in x]).max())


def wave(x: Any) -> Any:
    return np.sin(2 * x) + abs(x) / 2


def main() -> None:
    x = np.linspace(-3, 3, 1201)
    figure, axes = panels(4, size=(2.9, 3))
    for ax, bins in zip(axes, (4, 16, 64), strict=False):
        ax.plot(x, wave(x), linewidth=3, alpha=0.5, label="sin 2x + |x|/2")
        ax.plot(x, bump_network(wave, -3, 3, bins)(x[:, None]).numpy(), label="network")
        ax.set(title=f"{2 * bins} hidden neurons", xlabel="x")
    axes[0].legend(fontsize="small")

    counts = [4, 8, 16, 32, 64, 128, 256]
    errors = [largest_error(bump_network(wave, -3, 3, bins), wave, -3, 3) for bins in counts]
    for bins, error in zip(counts, errors, strict=True):
        print(f"{2 * bins:4} hidden neurons: largest error {error:.4f}")
    axes[3].loglog([2 * bins for bins in counts], errors, "o-")
    axes[3].set(title="largest error", xlabel="hidden neurons")
    save(figure, "approximation.png")


if __name__ == "__main__":
    main()
