"""XOR four ways: a perceptron fails, a network is set by hand, one learns, and one gets stuck."""

import warnings
from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn
import tinygrad_it as ti

X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
Y = np.array([[0.0], [1], [1], [0]])


def step(z: Any) -> Any:
    return (np.sign(z) + 1) / 2


def by_hand() -> nn.MLP:
    """The hidden neurons are OR and AND, and the output is their difference."""
    model = nn.MLP([2, 2, 1], activation=step)
    model.load_state_dict(
        {"0.weight": [[1, 1], [1, 1]], "0.bias": [-0.5, -1.5], "2.weight": [[1, -1]], "2.bias": [0]}
    )
    return model


def loss(model: nn.MLP) -> ti.Tensor:
    return nn.binary_cross_entropy_with_logits(model(X), Y, reduction="sum")


def trained(seed: int, steps: int = 2000) -> tuple[nn.MLP, list[float]]:
    model, losses = nn.MLP([2, 2, 1], activation="tanh", rng=seed), []
    optimizer = nn.SGD(model.parameters(), lr=0.5)
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss(model)).backward()
        optimizer.step()
        losses.append(value.item())
    return model, losses


def one_of_each() -> dict[str, tuple[nn.MLP, list[float]]]:
    """Try one seed after another, until a run has succeeded and a run has failed."""
    runs: dict[str, tuple[nn.MLP, list[float]]] = {}
    for seed in range(100):
        model, losses = trained(seed)
        runs.setdefault("trained" if losses[-1] < 0.1 else "stuck", (model, losses))
        if len(runs) == 2:
            break
    return dict(sorted(runs.items(), reverse=True))


def main() -> None:
    with warnings.catch_warnings(action="ignore", category=nn.ConvergenceWarning):
        perceptron = nn.Perceptron(max_passes=100).fit(X, Y)
    print(f"perceptron: {perceptron.n_corrections_} corrections in {perceptron.n_passes_} passes")
    print(f"  {nn.novikoff_bound(X, Y)}")

    hand = by_hand()
    loss(hand).backward()
    print(f"by hand: outputs {hand(X).numpy().ravel()}")
    print(f"  the gradient of its hidden weights is {abs(hand[0].weight.grad).ravel()}")

    figure, axes = panels(3, 2)
    nn.plot_decision_regions(perceptron, X, Y, ax=axes[0, 0])
    axes[0, 0].set_title("perceptron: each pass ends at w = 0")
    nn.plot_decision_regions(hand, X, Y, ax=axes[0, 1]).set_title("by hand: OR − AND")
    nn.plot_network(hand, X[1], ax=axes[0, 2]).set_title("by hand, on (0, 1)")
    runs = one_of_each()
    for ax, (name, (model, losses)) in zip(axes[1], runs.items(), strict=False):
        outputs = ti.sigmoid(model(X)).numpy().ravel()
        print(f"{name}: outputs {outputs.round(2)}, loss {losses[-1]:.3f}")
        nn.plot_decision_regions(model, X, Y, threshold=0, ax=ax).set_title(name)
        for point, output in zip(X, outputs, strict=True):
            ax.annotate(
                f"p = {output:.2f}", point, (0, -17), textcoords="offset points", ha="center"
            )
    nn.plot_history({name: losses for name, (_, losses) in runs.items()}, ax=axes[1, 2])
    save(figure, "xor.png")


if __name__ == "__main__":
    main()
