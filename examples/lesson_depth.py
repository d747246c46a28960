"""Depth against width: with the same number of parameters, only the deep network makes a saw."""

from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn

X = np.linspace(0, 1, 1025)[:, None]
DEPTH = 5


def saw(x: Any, depth: int) -> Any:
    """A zigzag between 0 and 1, with 2^depth straight pieces."""
    return 1 - abs(x * 2**depth % 2 - 1)


def folding_network(depth: int) -> nn.MLP:
    """Each layer folds [0, 1] in half: 2 relu(x) − 4 relu(x − ½) rises to 1 and comes back."""
    model, fold = nn.MLP([1, *[2] * depth, 1]), [2, -4]
    first, *middle, last = model[::2]
    first.load_state_dict({"weight": [[1], [1]], "bias": [0, -0.5]})
    for layer in middle:
        layer.load_state_dict({"weight": [fold, fold], "bias": [0, -0.5]})
    last.load_state_dict({"weight": [fold], "bias": [0]})
    return model


def size(model: nn.Module) -> int:
    return sum(parameter.size for parameter in model.parameters())


def shallow_network(width: int, depth: int) -> nn.MLP:
    """One hidden layer, which has a kink for each neuron, fitted to the saw by least squares.

    The kinks are put on the saw's first corners, so the fit is exact once there are enough.
    """
    model, kinks = nn.MLP([1, width, 1]), np.arange(width) / 2**depth
    model[0].load_state_dict({"weight": np.ones((width, 1)), "bias": -kinks})
    hidden = np.hstack([model[:2](X).numpy(), np.ones_like(X)])
    solution = np.linalg.lstsq(hidden, saw(X, depth))[0]
    model[2].load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
    return model


def trained(seed: int) -> nn.MLP:
    """The deep shape again, from random weights."""
    model, x = nn.MLP([1, *[2] * DEPTH, 1], rng=seed), X[::8]
    optimizer = nn.Adam(model.parameters(), lr=0.01)
    for _ in range(500):
        optimizer.zero_grad()
        nn.mse_loss(model(x), saw(x, DEPTH)).backward()
        optimizer.step()
    return model


def error(model: nn.MLP, depth: int = DEPTH) -> float:
    return nn.mse_loss(model(X), saw(X, depth)).item() ** 0.5


def main() -> None:
    models = {
        "deep, set by hand": folding_network(DEPTH),
        "shallow, least squares": shallow_network(2 * DEPTH, DEPTH),  # 6 × DEPTH + 1 parameters too
        "deep, best of 5 trainings": min(map(trained, range(5)), key=error),
    }
    figure, axes = panels(2, 2, size=(4.6, 2.6))
    for ax, (name, model) in zip(axes.flat, models.items(), strict=False):
        ax.plot(X, saw(X, DEPTH), linewidth=3, alpha=0.3)
        ax.plot(X, model(X).numpy())
        ax.set_title(f"{name}: {size(model)} parameters", size="medium")
        print(f"{name:26} {size(model)} parameters, root mean square error {error(model):.3f}")

    depths, ax = range(1, 9), axes[1, 1]
    pieces = [2**depth for depth in depths]
    ax.loglog(pieces, [size(shallow_network(2**d, d)) for d in depths], "o-", label="shallow")
    ax.loglog(pieces, [size(folding_network(d)) for d in depths], "o-", label="deep")
    ax.set(xlabel="pieces of the saw", ylabel="parameters for an exact fit")
    ax.legend()
    save(figure, "depth.png")


if __name__ == "__main__":
    main()
