"""The Gaussian process's surprise and its gradient, from arrays to arrays, as SciPy needs."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks import jax_settings  # noqa: F401


def surprise(xp, solve_lower, logs, X, y):
    scaled = X / xp.exp(logs[:2])
    distances = ((scaled[:, None] - scaled) ** 2).sum(-1)
    signal, noise = xp.exp(logs[2:])
    kernel = signal**2 * xp.exp(-distances / 2) + noise**2 * xp.eye(len(X), dtype=X.dtype)
    factor = xp.linalg.cholesky(kernel)
    whitened = solve_lower(factor, y)
    return whitened @ whitened / 2 + xp.log(xp.diag(factor)).sum() + len(X) / 2 * np.log(2 * np.pi)


def in_torch():
    def solve_lower(factor, y):
        return torch.linalg.solve_triangular(factor, y[:, None], upper=False)[:, 0]

    def objective(logs, X, y):
        logs = torch.tensor(logs, requires_grad=True)
        value = surprise(torch, solve_lower, logs, torch.from_numpy(X), torch.from_numpy(y))
        value.backward()
        return value.item(), logs.grad.numpy()

    return objective


def in_jax():
    def solve_lower(factor, y):
        return jax.scipy.linalg.solve_triangular(factor, y, lower=True)

    both = jax.jit(jax.value_and_grad(lambda *args: surprise(jnp, solve_lower, *args)))
    return lambda *args: tuple(map(np.asarray, both(*args)))
