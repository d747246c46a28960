"""Each hidden neuron draws a line, and the layers bend the plane until the classes separate."""

from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn


def rings(n: int, seed: int) -> tuple[Any, Any]:
    """A disc of class 0 inside a ring of class 1, which no line can separate."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    angle, radius = rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.5, n) + 0.9 * y
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), y[:, None]


def trained(X: Any, y: Any) -> tuple[nn.MLP, nn.History, list[dict[str, Any]]]:
    model = nn.MLP([2, 3, 2, 1], activation="tanh", rng=0)
    path = [model.state_dict()]
    history = nn.fit(
        model,
        X,
        y,
        loss=nn.binary_cross_entropy_with_logits,
        optimizer=nn.SGD(model.parameters(), lr=0.05, momentum=0.9),
        epochs=60,
        batch_size=40,
        rng=0,
        progress=False,
        validation=rings(200, seed=1),
        callback=lambda epoch, history: path.append(model.state_dict()),
    )
    return model, history, path


def main() -> None:
    X, y = rings(200, seed=0)
    model, history, path = trained(X, y)
    print(f"accuracy on new points: {history['val_accuracy'][-1]:.1%}")

    figure, (left, right) = panels(2, size=(4.6, 4))
    nn.plot_decision_regions(model, X, y, ax=left)
    nn.plot_network(model, ax=right)
    save(figure, "regions.png")

    figure, axes = panels(3)
    nn.plot_hidden_space(model, X, y, ax=axes)
    save(figure, "bending.png")

    figure, (left, right) = panels(2, size=(5.4, 3.8))
    nn.plot_history(history, ax=left)
    nn.plot_loss_surface(
        model, lambda model: nn.binary_cross_entropy_with_logits(model(X), y), path, ax=right
    )
    save(figure, "training.png")

    figure, ax = panels(1, size=(4.2, 4))
    save(nn.animate_decision_regions(model, X, y, path, frames=16, ax=ax), "training.gif")


if __name__ == "__main__":
    main()
