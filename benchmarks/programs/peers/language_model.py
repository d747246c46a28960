"""The language model. PyTorch uses its fused attention and optimizer."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
import torch
from torch.nn import functional as F

from ..language_model import DEPTH, HEADS, RATE
from .training import jax_linear, jax_training, layer, torch_training


def logits(weights, x, linear, norm, attend, gelu):
    for block in range(DEPTH):
        norm1, qkv, mix, norm2, up, down = (
            layer(weights, f"blocks.{block}.{name}")
            for name in ("norm1", "qkv", "mix", "norm2", "mlp.0", "mlp.2")
        )
        heads = linear(norm(x, *norm1), *qkv).reshape(*x.shape[:2], 3, HEADS, -1)
        x = x + linear(attend(heads).swapaxes(1, 2).reshape(x.shape), *mix)
        x = x + linear(gelu(linear(norm(x, *norm2), *up)), *down)
    return linear(norm(x, *layer(weights, "norm")), *layer(weights, "head"))


def in_torch(model):
    def norm(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    def attend(heads):
        return F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)

    def loss_of(weights, codes, following):
        x = F.embedding(codes, weights["characters.weight"]) + weights["places.weight"]
        out = logits(weights, x, F.linear, norm, attend, F.gelu)
        return F.cross_entropy(out.flatten(0, 1), following.flatten())

    return torch_training(model, loss_of, partial(torch.optim.AdamW, lr=RATE, fused=True), 1.0)


def in_jax(model):
    def norm(x, weight, bias):
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    def attend(heads):
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT / q.shape[-1] ** 0.5
        return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v

    def loss_of(weights, codes, following):
        x = weights["characters.weight"][codes] + weights["places.weight"]
        out = logits(weights, x, jax_linear, norm, attend, partial(jax.nn.gelu, approximate=False))
        return optax.softmax_cross_entropy_with_integer_labels(out, following).mean()

    adamw = optax.adamw(RATE, weight_decay=0.01)
    return jax_training(model, loss_of, optax.chain(optax.clip_by_global_norm(1.0), adamw))
