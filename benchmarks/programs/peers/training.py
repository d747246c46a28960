"""The training step that the three networks share. Weights are a dict, under our names."""

from functools import partial

import jax
import optax
import torch

from benchmarks import jax_settings  # noqa: F401


def torch_training(model, loss_of, make_optimizer, max_norm=None):
    weights = {name: torch.tensor(w, requires_grad=True) for name, w in model.state_dict().items()}
    optimizer = make_optimizer(weights.values())

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(weights, *batch)
        loss.backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(weights.values(), max_norm)
        optimizer.step()
        return loss.item()

    return step


def jax_training(model, loss_of, optimizer):
    weights = jax.tree.map(jax.numpy.array, dict(model.state_dict()))
    state = weights, optimizer.init(weights)

    @partial(jax.jit, donate_argnums=0)
    def update(state, *batch):
        weights, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        changes, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, changes), moments), loss

    def step(*batch):
        nonlocal state
        state, loss = update(state, *batch)
        return loss.block_until_ready()

    return step


def layer(weights, name):
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def jax_linear(x, weight, bias):
    return x @ weight.T + bias
