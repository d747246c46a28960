"""The convolutional classifier."""

from functools import partial

import jax
import optax
import torch
from torch.nn import functional as F

from ..classifier import RATE
from .training import jax_linear, jax_training, layer, torch_training


def in_torch(model):
    def loss_of(weights, x, labels):
        for name in "03":
            x = F.max_pool2d(F.conv2d(x, *layer(weights, name), padding=1).relu(), 2)
        return F.cross_entropy(F.linear(x.flatten(1), *layer(weights, "7")), labels)

    return torch_training(model, loss_of, partial(torch.optim.Adam, lr=RATE, fused=True))


def in_jax(model):
    def loss_of(weights, x, labels):
        x = x.transpose(0, 2, 3, 1)  # XLA is fastest with the channels last
        for name in "03":
            kernel, bias = layer(weights, name)
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC")
            )
            n, height, width, channels = x.shape
            x = jax.nn.relu(x + bias).reshape(n, height // 2, 2, width // 2, 2, channels)
            x = x.max((2, 4))
        out = jax_linear(x.transpose(0, 3, 1, 2).reshape(n, -1), *layer(weights, "7"))
        return optax.softmax_cross_entropy_with_integer_labels(out, labels).mean()

    return jax_training(model, loss_of, optax.adam(RATE))
