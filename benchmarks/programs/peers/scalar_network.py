"""The network of single numbers."""

import jax
import jax.numpy as jnp
import torch

from benchmarks import jax_settings  # noqa: F401

from ..scalar_network import RATE, loss_of, starting_layers


def in_torch():
    layers = starting_layers(lambda w: torch.tensor(w, dtype=torch.float64, requires_grad=True))
    optimizer = torch.optim.SGD(jax.tree.leaves(layers), RATE, fused=True)

    def step():
        optimizer.zero_grad()
        loss = loss_of(layers, torch.tanh)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def in_jax():
    numbers, structure = jax.tree.flatten(starting_layers(float))
    weights = jnp.array(numbers)  # one buffer is much cheaper to pass than one for each number

    @jax.jit(donate_argnums=0)
    def update(weights):
        loss, slopes = jax.value_and_grad(loss_of)(structure.unflatten(weights), jnp.tanh)
        return weights - RATE * jnp.stack(jax.tree.leaves(slopes)), loss

    def step():
        nonlocal weights
        weights, loss = update(weights)
        return loss.block_until_ready()

    return step
