"""How often does a network learn XOR with 2, 3 or 4 hidden neurons?

For each width, 100 networks take 10,000 steps of gradient descent. `grad` derives the gradients,
`scan` is the loop over steps, `vmap` trains all the networks at once, and `jit` compiles the lot.
"""

import numpy as np

import tinygrad_it as ti

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
TARGETS = np.array([0.0, 1.0, 1.0, 0.0])
WIDTHS, SEEDS, STEPS, RATE = (2, 3, 4), 100, 10_000, 0.5


def starting_weights(width):
    """W1, b1, W2 and b2, each with one row for each seed."""
    rngs = [np.random.default_rng(seed) for seed in range(SEEDS)]
    W1 = np.stack([rng.standard_normal((2, width)) for rng in rngs])
    W2 = np.stack([rng.standard_normal(width) for rng in rngs])
    return [W1, np.zeros((SEEDS, width)), W2, np.zeros(SEEDS)]


def logits(weights):
    W1, b1, W2, b2 = weights
    return np.tanh(X @ W1 + b1) @ W2 + b2


def loss(weights):
    """Binary cross-entropy, summed over the four examples."""
    z = logits(weights)
    return np.sum(ti.softplus(z) - TARGETS * z)


def descend(weights, _):
    return [w - RATE * g for w, g in zip(weights, ti.grad(loss)(weights), strict=True)], None


def train(weights):
    """One network's outputs after training."""
    weights, _ = ti.scan(descend, weights, length=STEPS)
    return ti.sigmoid(logits(weights))


train_all = ti.jit(ti.vmap(train))


def final_outputs(width):
    return train_all(starting_weights(width))


def successes(width):
    """How many networks end with all four outputs within 0.1 of their targets."""
    return int(np.all(abs(final_outputs(width) - TARGETS) < 0.1, axis=1).sum())


if __name__ == "__main__":
    for width in WIDTHS:
        print(f"{width} hidden neurons: {successes(width)} of {SEEDS} networks learn XOR")
