"""Gradients derived by hand and written in plain NumPy, against what the engine finds alone."""

import math
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti

SEEDS = st.integers(0, 2**32)


def logistic(z):
    return 1 / (1 + np.exp(-z))


def normal_cdf(z):
    return (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2


# The engine's function, then f and f′ by hand.
ACTIVATIONS = {
    "tanh": (np.tanh, np.tanh, lambda z: 1 / np.cosh(z) ** 2),
    "sigmoid": (ti.sigmoid, logistic, lambda z: logistic(z) * logistic(-z)),
    "relu": (ti.relu, lambda z: z * (z > 0), lambda z: 1.0 * (z > 0)),
    "softplus": (ti.softplus, lambda z: np.log(1 + np.exp(z)), logistic),
    "silu": (ti.silu, lambda z: z * logistic(z), lambda z: logistic(z) * (1 + z * logistic(-z))),
    "gelu": (
        ti.gelu,
        lambda z: z * normal_cdf(z),
        lambda z: normal_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
    ),
}


@given(SEEDS, st.integers(1, 8), st.booleans())
def test_the_xor_network(seed, width, fused):
    X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])
    rng = np.random.default_rng(seed)
    values = W1, b1, W2, b2 = [rng.normal(size=shape) for shape in ((2, width), width, width, ())]
    h = np.tanh(X @ W1 + b1)
    d = logistic(h @ W2 + b2) - y
    D = np.outer(d, W2) * (1 - h**2)
    by_hand = [X.T @ D, D.sum(0), h.T @ d, d.sum()]

    tensors = W1, b1, W2, b2 = [ti.Tensor(x, requires_grad=True) for x in values]
    z = np.tanh(X @ W1 + b1) @ W2 + b2
    if fused:
        nn.binary_cross_entropy_with_logits(z, y, reduction="sum").backward()
    else:
        p = ti.sigmoid(z)
        (-y * np.log(p) - (1 - y) * np.log(1 - p)).sum().backward()
    for tensor, expected in zip(tensors, by_hand, strict=True):
        assert_allclose(tensor.grad, expected, 1e-9, 1e-11, strict=True)


def deltas_by_hand(weights, thresholds, names, x, target):
    """Each layer's inputs and δ = ∂φ/∂z, where z = w·x − θ and φ = ½ Σ (y − Y)²."""
    inputs, slopes = [], []
    for w, theta, name in zip(weights, thresholds, names, strict=True):
        _, f, slope = ACTIVATIONS[name]
        inputs.append(x)
        slopes.append(slope(w @ x - theta))
        x = f(w @ x - theta)
    deltas = [(x - target) * slopes[-1]]
    for w_after, slope in zip(weights[:0:-1], slopes[-2::-1], strict=True):
        sums = [
            sum(deltas[0][k] * w_after[k, j] for k in range(len(w_after)))
            for j in range(len(slope))
        ]
        deltas.insert(0, slope * sums)
    return inputs, deltas


@given(SEEDS, st.lists(st.integers(1, 6), min_size=2, max_size=7), st.data())
def test_the_delta_rule_at_any_depth_width_and_activation(seed, widths, data):
    rng = np.random.default_rng(seed)
    names = [data.draw(st.sampled_from(list(ACTIVATIONS))) for _ in widths[1:]]
    weights = [rng.normal(size=(m, n)) / math.sqrt(n) for n, m in pairwise(widths)]
    thresholds = [rng.normal(size=m) for m in widths[1:]]
    x, target = rng.normal(size=widths[0]), rng.normal(size=widths[-1])

    y, layers = x, []
    for w, theta, name in zip(weights, thresholds, names, strict=True):
        w, theta = ti.Tensor(w, requires_grad=True), ti.Tensor(theta, requires_grad=True)
        z = w @ y - theta
        y = ACTIVATIONS[name][0](z)
        layers.append((w, theta, z))
    (0.5 * ((y - target) ** 2).sum()).backward()

    by_hand = deltas_by_hand(weights, thresholds, names, x, target)
    for (w, theta, z), inputs, delta in zip(layers, *by_hand, strict=True):
        assert_allclose(z.grad, delta, 1e-9, 1e-12)
        assert_allclose(w.grad, np.outer(delta, inputs), 1e-9, 1e-12)
        assert_allclose(theta.grad, -delta, 1e-9, 1e-12)
