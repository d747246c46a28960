"""SciPy finds a Gaussian process's length scales, signal and noise by maximum likelihood."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_it as ti

POINTS, NOISE = 60, 0.1
START = np.zeros(4)  # logarithms of two length scales, the signal and the noise


def observations(n=POINTS):
    """The first coordinate matters much more than the second."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (n, 2))
    return X, np.sin(2 * X[:, 0]) + 0.2 * X[:, 1] + rng.normal(0, NOISE, n)


def surprise(logs, X, y):
    """The negative logarithm of the marginal likelihood."""
    *_, signal, noise = np.exp(logs)
    scaled = X / np.exp(logs[:2])
    distances = np.sum((scaled[:, None] - scaled) ** 2, axis=-1)
    kernel = signal**2 * np.exp(-distances / 2) + noise**2 * np.eye(len(X))
    factor = np.linalg.cholesky(kernel)
    whitened = np.linalg.solve(factor, y)
    return whitened @ whitened / 2 + np.log(np.diag(factor)).sum() + len(X) / 2 * np.log(2 * np.pi)


def fitted(objective, X, y):
    """`objective` returns the surprise and its gradient."""
    return minimize(objective, START, (X, y), "L-BFGS-B", jac=True, bounds=[(-4, 4)] * 4)


if __name__ == "__main__":
    best = fitted(ti.jit(ti.value_and_grad(surprise)), *observations())
    print("length scales {:.2f} and {:.2f}, signal {:.2f}, noise {:.2f}".format(*np.exp(best.x)))
