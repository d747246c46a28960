"""A network of single numbers, in the manner of micrograd: every weight is its own Tensor."""

from itertools import pairwise

import numpy as np

import tinygrad_it as ti

SIZES, RATE = (2, 4, 4, 1), 0.1
POINTS = [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)]
TARGETS = [-1.0, 1.0, 1.0, -1.0]


def starting_layers(number):
    """Layers of neurons. A neuron is a list: its bias, then its weights, each made by `number`."""
    rng = np.random.default_rng(0)
    shapes = [(n_out, 1 + n_in) for n_in, n_out in pairwise(SIZES)]
    return [[list(map(number, row)) for row in rng.uniform(-1, 1, s).tolist()] for s in shapes]


def weight(value):
    return ti.Tensor(value, requires_grad=True)


def predict(layers, xs, tanh=ti.Tensor.tanh):
    for layer in layers:
        xs = [tanh(sum((w * x for w, x in zip(ws, xs, strict=True)), b)) for b, *ws in layer]
    return xs[0]


def loss_of(layers, tanh=ti.Tensor.tanh):
    errors = [predict(layers, xs, tanh) - y for xs, y in zip(POINTS, TARGETS, strict=True)]
    return sum(error**2 for error in errors) / len(errors)


def training_step(layers):
    parameters = [p for layer in layers for neuron in layer for p in neuron]

    def step():
        loss = loss_of(layers)
        for p in parameters:
            p.grad = 0
        loss.backward()
        for p in parameters:
            p.data -= RATE * p.grad
        return loss

    return step


if __name__ == "__main__":
    layers = starting_layers(weight)
    step = ti.jit(training_step(layers))
    for _ in range(500):
        step()
    print([f"{predict(layers, xs):+.2f}" for xs in POINTS])
