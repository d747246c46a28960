"""The physics-informed network. Each peer runs the network once, for u, u' and u'' together."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
import torch

from ..oscillator import FRICTION, RATE, STIFFNESS
from .training import jax_linear, jax_training, layer, torch_training


def position(weights, t, linear, tanh):
    x = 4 * t - 2
    for name in ("net.0", "net.2"):
        x = tanh(linear(x, *layer(weights, name)))
    return 1 - t + t**2 * linear(x, *layer(weights, "net.4"))


def in_torch(model):
    def loss_of(weights, t):
        t = t.detach().requires_grad_()
        u = position(weights, t, torch.nn.functional.linear, torch.tanh)
        (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
        return ((acceleration + FRICTION * velocity + STIFFNESS * u) ** 2).mean()

    return torch_training(model, loss_of, partial(torch.optim.Adam, lr=RATE, fused=True))


def in_jax(model):
    def with_slope(f):  # forward mode, the cheaper way for one input
        return lambda t: jax.jvp(f, (t,), (jnp.ones_like(t),))

    def loss_of(weights, t):
        f = partial(position, weights, linear=jax_linear, tanh=jnp.tanh)
        (u, velocity), (_, acceleration) = with_slope(with_slope(f))(t)
        return jnp.mean((acceleration + FRICTION * velocity + STIFFNESS * u) ** 2)

    return jax_training(model, loss_of, optax.adam(RATE))
