"""Three networks of a first course: eagerly beside PyTorch, and under `jit` beside JAX.

Each model is written once, for `nn` and `torch.nn` alike. JAX has no layers, so it gets formulas.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

import nn
import tinygrad_it as ti

from ..harness import heading, is_chosen, race, report
from ..programs.peers.training import jax_linear, layer
from .programs import Contenders, check_same_numbers

RATE, ALPHABET, HEADS = 1e-3, 65, 4


def sequence_model(nn: Any, width: int, **options: Any) -> Any:
    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(ALPHABET, width // 2, **options)
            self.lstm = nn.LSTM(width // 2, width, batch_first=True, **options)
            self.head = nn.Linear(width, ALPHABET, **options)

        def forward(self, codes: Any) -> Any:
            return self.head(self.lstm(self.embed(codes))[0]).reshape(-1, ALPHABET)

    return Model()


def jax_sequence_model(weights: Any, statistics: Any, codes: Any) -> Any:
    w_in, w_h, b_in, b_h = (
        weights[f"lstm.{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )

    def step(state: Any, x: Any) -> Any:
        write, keep, new, read = jnp.split(x + state[0] @ w_h.T, 4, -1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return (hidden, cell), hidden

    x = jax_linear(weights["embed.weight"][codes.T], w_in, b_in + b_h)
    zeros = jnp.zeros((len(codes), w_h.shape[1]), x.dtype)
    hidden = jax.lax.scan(step, (zeros, zeros), x)[1].swapaxes(0, 1)
    return jax_linear(hidden, *layer(weights, "head")).reshape(-1, ALPHABET), statistics


def normalised_network(nn: Any, width: int, **options: Any) -> Any:
    layers = []
    for n_in in (30, width, width):
        linear = nn.Linear(n_in, width, bias=False, **options)
        layers += [linear, nn.BatchNorm1d(width, **options), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, ALPHABET, **options))


def jax_normalised_network(weights: Any, statistics: Any, x: Any) -> Any:
    updated = {}
    for i in (1, 4, 7):
        x, (scale, shift) = x @ weights[f"{i - 1}.weight"].T, layer(weights, str(i))
        mean, var = x.mean(0), x.var(0)
        for name, new in ("mean", mean), ("var", var * (len(x) / (len(x) - 1))):
            updated[f"{i}.running_{name}"] = 0.9 * statistics[f"{i}.running_{name}"] + 0.1 * new
        x = jax.nn.relu((x - mean) * jax.lax.rsqrt(var + 1e-5) * scale + shift)
    return jax_linear(x, *layer(weights, "9")), updated


def transformer(nn: Any, width: int, **options: Any) -> Any:
    future = np.triu(np.ones((32, 32), bool), 1)
    future = torch.tensor(future) if nn is torch.nn else future

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width, **options), nn.LayerNorm(width, **options)
            self.attend = nn.MultiheadAttention(width, HEADS, batch_first=True, **options)
            self.up = nn.Linear(width, 4 * width, **options)
            self.down = nn.Linear(4 * width, width, **options)

        def forward(self, x: Any) -> Any:
            h = self.norm1(x)
            x = x + self.attend(h, h, h, attn_mask=future, need_weights=False)[0]
            return x + self.down(self.up(self.norm2(x)).relu())

    embed, head = nn.Embedding(ALPHABET, width, **options), nn.Linear(width, ALPHABET, **options)
    return nn.Sequential(embed, Block(), Block(), head, nn.Flatten(0, 1))


def jax_transformer(weights: Any, statistics: Any, codes: Any) -> Any:
    def norm(x: Any, name: str) -> Any:
        scale, shift = layer(weights, name)
        return jax.nn.standardize(x, epsilon=1e-5) * scale + shift

    x = weights["0.weight"][codes]
    for i in (1, 2):
        projection = weights[f"{i}.attend.in_proj_weight"], weights[f"{i}.attend.in_proj_bias"]
        heads = jax_linear(norm(x, f"{i}.norm1"), *projection).reshape(*codes.shape, 3, HEADS, -1)
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(jnp.tri(32, dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf)
        mixed = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
        x = x + jax_linear(mixed, *layer(weights, f"{i}.attend.out_proj"))
        hidden = jax.nn.relu(jax_linear(norm(x, f"{i}.norm2"), *layer(weights, f"{i}.up")))
        x = x + jax_linear(hidden, *layer(weights, f"{i}.down"))
    return jax_linear(x, *layer(weights, "3")).reshape(-1, ALPHABET), statistics


def training_step(model: Any, criterion: Any, optimizer: Any) -> Callable[..., Any]:
    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def in_jax(forward: Any, model: nn.Module, x: Any, y: Any) -> Callable[[], Any]:
    arrays = jax.tree.map(jnp.array, dict(model.state_dict()))
    weights = {name: arrays[name] for name, _ in model.named_parameters()}
    adam, x, y = optax.adam(RATE), jnp.array(x), jnp.array(y)
    state = (
        weights,
        {name: a for name, a in arrays.items() if "running" in name},
        adam.init(weights),
    )

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, y: Any) -> Any:
        def loss_of(weights: Any) -> Any:
            logits, statistics = forward(weights, state[1], x)
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), statistics

        (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(state[0])
        changes, moments = adam.update(gradients, state[2])
        return (optax.apply_updates(state[0], changes), statistics, moments), loss

    def step() -> Any:
        nonlocal state
        state, loss = update(state, x, y)
        return loss.block_until_ready()

    return step


def contenders(build: Any, formulas: Any, width: int, batch: int) -> Contenders:
    rng = np.random.default_rng(0)
    if build is normalised_network:
        x, y = rng.standard_normal((batch, 30), np.float32), rng.integers(ALPHABET, size=batch)
    else:
        x, y = rng.integers(ALPHABET, size=(batch, 32)), rng.integers(ALPHABET, size=batch * 32)

    def our_model() -> Any:
        return build(nn, width, rng=np.random.default_rng(0), dtype=np.float32)

    def our_step() -> Any:
        model = our_model()
        return training_step(model, nn.CrossEntropyLoss(), nn.Adam(model.parameters(), RATE))

    theirs = build(torch.nn, width)
    theirs.load_state_dict({name: torch.tensor(a) for name, a in our_model().state_dict().items()})
    adam = torch.optim.Adam(theirs.parameters(), RATE, fused=True)
    their_step = training_step(theirs, torch.nn.CrossEntropyLoss(), adam)
    return {
        "eager": partial(our_step(), x, y),
        "jit": partial(ti.jit(our_step()), x, y),
        "torch": partial(their_step, torch.tensor(x), torch.tensor(y)),
        "jax": in_jax(formulas, our_model(), x, y),
    }


WORK = {
    f"{title}, width {width}, batch {batch}": partial(contenders, build, formulas, width, batch)
    for title, build, formulas, sizes in (
        ("LSTM over 32 steps", sequence_model, jax_sequence_model, [(32, 16), (128, 32)]),
        (
            "Three BatchNorm layers",
            normalised_network,
            jax_normalised_network,
            [(100, 32), (256, 128)],
        ),
        (
            "Two transformer blocks over 32 tokens",
            transformer,
            jax_transformer,
            [(32, 8), (64, 16)],
        ),
    )
    for width, batch in sizes
}


def main() -> None:
    times = {}
    for work, prepare in WORK.items():
        if not is_chosen(work):
            continue
        steps = prepare()
        check_same_numbers(steps)
        times[work] = race(steps)
    for title, ours, peer, version, target in (
        ("A course's networks, eagerly", "eager", "torch", f"PyTorch {torch.__version__}", 1),
        ("A course's networks, under `jit`", "jit", "jax", f"JAX {jax.__version__}", 2),
    ):
        heading(title, version)
        for work, seconds in times.items():
            report(work, seconds[ours], seconds[peer], target)


if __name__ == "__main__":
    main()
