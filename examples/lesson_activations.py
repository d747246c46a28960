"""Activations and their derivatives, and what is left of a network that has none."""

from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn
import tinygrad_it as ti

ACTIVATIONS: dict[str, Any] = {
    "sigmoid": ti.sigmoid,
    "tanh": np.tanh,
    "ReLU": ti.relu,
    "GELU": ti.gelu,
    "SiLU": ti.silu,
}


def derivative(f: Any, z: Any) -> Any:
    """Each f(z) depends on its own z alone, so one gradient of the sum holds every slope."""
    return ti.grad(lambda z: np.sum(f(z)))(z)


def collapsed(layers: list[nn.Linear]) -> nn.Linear:
    """The one layer that does the work of them all: B(Ax + a) + b = (BA)x + (Ba + b)."""
    weight, bias = layers[0].state_dict().values()
    for layer in layers[1:]:
        B, b = layer.state_dict().values()
        weight, bias = B @ weight, B @ bias + b
    single = nn.Linear(*weight.T.shape)
    single.load_state_dict({"weight": weight, "bias": bias})
    return single


def random_network(seed: int) -> nn.MLP:
    model, rng = nn.MLP([1, 8, 8, 1], activation="tanh"), np.random.default_rng(seed)
    for parameter in model.parameters():
        parameter.data = rng.standard_normal(parameter.shape)
    return model


def main() -> None:
    z = np.linspace(-5, 5, 401)
    figure, axes = panels(len(ACTIVATIONS), size=(2.3, 2.6))
    for ax, (name, f) in zip(axes, ACTIVATIONS.items(), strict=True):
        slopes = derivative(f, z)
        ax.plot(z, f(z), label="f")
        ax.plot(z, slopes, label="f′")
        ax.set(title=name, xlabel="z", ylim=(-1.2, 2.2))
        ax.grid(alpha=0.3)
        print(f"{name:8} f'(-5) = {slopes[0]:7.4f}   f'(5) = {slopes[-1]:7.4f}")
    axes[0].legend()
    save(figure, "activations.png")

    x, model = z[:, None], random_network(0)
    layers = list(model[::2])  # the same weights, with the activations left out
    stacked, single = nn.Sequential(*layers)(x).numpy(), collapsed(layers)(x).numpy()
    print(f"three linear layers differ from one by {abs(stacked - single).max():.1e} at most")
    figure, (left, right) = panels(2, size=(4, 3))
    left.plot(z, stacked, linewidth=5, label="three layers")
    left.plot(z, single, "--", label="their product, as one layer")
    left.set(title="with no activation", xlabel="x")
    left.legend()
    right.plot(z, model(x).numpy())
    right.set(title="the same weights, with tanh", xlabel="x")
    save(figure, "collapse.png")


if __name__ == "__main__":
    main()
