"""Backpropagation by hand, with thresholds, beside what the engine finds without being told.

A layer computes z = w x − θ and y = f(z), and the cost is φ = ½ Σ (y − Y)². Layers are numbered
backward: w[0] and θ[0] belong to the output layer.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn
import tinygrad_it as ti
import tinygrad_it.explanations  # spells out ∂ and φ on an output that lacks them

Arrays = list[Any]


def random_layers(widths: list[int], rng: np.random.Generator) -> tuple[Arrays, Arrays]:
    """Weights and thresholds, for `widths` given from the input to the output."""
    shapes = list(pairwise(reversed(widths)))
    return [rng.normal(size=shape) for shape in shapes], [rng.normal(size=n) for n, _ in shapes]


def forward(w: Arrays, theta: Arrays, x: Any, f: Any) -> tuple[Arrays, Arrays]:
    """Each layer's z and y, on arrays and on Tensors alike. The input is the last y."""
    z: Arrays = []
    y = [x]
    for i in reversed(range(len(w))):
        z.insert(0, w[i] @ y[0] - theta[i])
        y.insert(0, f(z[0]))
    return z, y


def by_hand(w: Arrays, theta: Arrays, x: Any, Y: Any, f: Any, slope: Any) -> dict[str, Arrays]:
    z, y = forward(w, theta, x, f)
    delta = [(y[0] - Y) * slope(z[0])]
    for i in range(1, len(w)):
        delta.append(slope(z[i]) * (delta[i - 1] @ w[i - 1]))
    return {
        "δ": delta,
        "∂φ/∂w": [np.outer(delta[i], y[i + 1]) for i in range(len(w))],
        "∂φ/∂θ": [-d for d in delta],
    }


def recorded(w: Arrays, theta: Arrays, x: Any, Y: Any, f: Any) -> tuple[Any, dict[str, Arrays]]:
    """The cost as a Tensor, and the named tensors whose gradients `by_hand` derives."""
    w, theta = ([ti.Tensor(array, requires_grad=True) for array in part] for part in (w, theta))
    z, y = forward(w, theta, ti.Tensor(x, name="x"), f)
    for i in range(len(w)):
        w[i].name, theta[i].name, z[i].name, y[i].name = f"w{i}", f"θ{i}", f"z{i}", f"y{i}"
    cost = np.sum((y[0] - ti.Tensor(Y, name="Y")) ** 2) / 2
    cost.name = "φ"
    return cost, {"δ": z, "∂φ/∂w": w, "∂φ/∂θ": theta}


def exercise(w: Arrays, theta: Arrays, x: Any, Y: Any) -> Any:
    """An attempt at two tanh layers, with two slips for you to mend. Returns its marks."""
    z, y = forward(w, theta, x, np.tanh)
    delta0 = (y[0] - Y) * (1 - y[0] ** 2)
    delta1 = (w[0].T @ delta0) * (1 - z[1] ** 2)
    attempt = {
        "δ": [delta0, delta1],
        "∂φ/∂w": [np.outer(delta0, y[1]), np.outer(delta1, x)],
        "∂φ/∂θ": [delta0, -delta1],
    }
    cost, tensors = recorded(w, theta, x, Y, np.tanh)
    pairs = (pair for key in attempt for pair in zip(tensors[key], attempt[key], strict=True))
    return ti.testing.grade(cost, dict(pairs))


def as_module(w: Arrays, theta: Arrays, f: Any) -> nn.Sequential:
    layers = []
    for weight, threshold in zip(reversed(w), reversed(theta), strict=True):
        linear = nn.Linear(*weight.T.shape)
        linear.load_state_dict({"weight": weight, "bias": -threshold})
        layers += [linear, f]
    return nn.Sequential(*layers)


def main() -> None:
    w, theta = random_layers([2, 3, 2], np.random.default_rng(0))
    x, Y = np.array([1.0, -0.5]), np.array([1.0, 0.0])
    derived = by_hand(w, theta, x, Y, np.tanh, slope=lambda z: 1 - np.tanh(z) ** 2)
    cost, tensors = recorded(w, theta, x, Y, np.tanh)
    cost.backward()

    print(f"{'':14}{'by hand':>16}{'the engine':>16}")
    for name, layers in derived.items():
        for i, layer in enumerate(layers):
            for index, value in np.ndenumerate(layer):
                label = f"{name}_{i}{''.join(map(str, index))}"
                print(f"{label:14}{value:16.12f}{tensors[name][i].grad[index]:16.12f}")
    print(f"\n{ti.explain(cost, wrt=tensors['∂φ/∂θ'][1])}\n")
    print(f"The exercise: mend exercise() until it has full marks.\n{exercise(w, theta, x, Y)}\n")

    figure, ax = panels(1, size=(6.5, 3.6))
    nn.plot_network(as_module(w, theta, np.tanh), x, Y, ax=ax)
    save(figure, "backpropagation.png")
    save(ti.draw(cost), "backpropagation-graph.svg")


if __name__ == "__main__":
    main()
