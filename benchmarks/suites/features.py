"""Transforms, loops, compiling, optimizers, `fit`, pictures and files, each at three sizes."""

import itertools
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.torch
import sklearn.linear_model
import torch

import nn
import tinygrad_it as ti
from benchmarks import jax_settings  # noqa: F401

from ..scaling import COMPILED, EAGER, Column, Table, assert_same, normal


def compiled(ours, theirs, *args) -> dict:
    """Contenders for one function, given in our spelling and in JAX's."""
    in_jax, on_device = jax.jit(theirs), list(map(jnp.array, args))
    return {
        "eager": partial(ours, *args),
        "jit": partial(ti.jit(ours), *args),
        "JAX": lambda: in_jax(*on_device).block_until_ready(),
    }


def checked(contenders: dict) -> dict:
    expected = contenders["JAX"]()
    for run in contenders.values():
        assert_same(run(), expected)
    return contenders


# Transforms. `lib` is tinygrad_it, jax or torch.func, and `xp` the NumPy that goes with it.


def springs(xp):
    return lambda x: xp.sqrt(1 + (x[1:] - x[:-1]) ** 2).sum() + xp.tanh(x * x).mean()


def jacobian_of(lib):
    return getattr(lib, "jacrev", None) or lib.jacobian


def field(xp):
    return lambda x: xp.tanh(x[1:] * x[:-1]) / (1 + (x * x).mean())


VECTORS, MATRICES = [(11,), (100_003,), (1_000_003,)], [(11,), (317,), (1003,)]
BATCHES = [(7, 13), (3001, 33), (30_011, 33)]
TRANSFORMS = {
    "grad": (lambda lib, xp, x: lib.grad(springs(xp))(x), VECTORS),
    "vjp": (lambda lib, xp, x: lib.vjp(field(xp), x)[1](x[1:])[0], VECTORS),
    "jvp": (lambda lib, xp, x: lib.jvp(field(xp), (x,), (x,))[1], VECTORS),
    "grad of grad": (
        lambda lib, xp, x: lib.grad(lambda x: (lib.grad(springs(xp))(x) ** 2).sum())(x),
        VECTORS,
    ),
    "jacobian": (lambda lib, xp, x: jacobian_of(lib)(field(xp))(x), MATRICES),
    "hessian": (lambda lib, xp, x: lib.hessian(springs(xp))(x), MATRICES),
    "vmap": (lambda lib, xp, x: lib.vmap(field(xp))(x), BATCHES),
    "vmap of grad": (lambda lib, xp, x: lib.vmap(lib.grad(springs(xp)))(x), BATCHES),
    "grad of vmap": (
        lambda lib, xp, x: lib.grad(lambda x: lib.vmap(springs(xp))(x).sum())(x),
        BATCHES,
    ),
}


def transform(use, shape) -> dict:
    x = normal(*shape)
    found = compiled(partial(use, ti, np), partial(use, jax, jnp), x)
    return checked(found | {"PyTorch": partial(use, torch.func, torch, torch.tensor(x))})


# Loops. Each gives a number, and we time its gradient.


def scan_in_python(step, carry, xs):
    for i, item in zip(xs[0].tolist(), xs[1], strict=True):
        carry, _ = step(carry, (i, item))
    return carry, None


def recurrence(xp, scan, x):
    def step(h, pair):
        return xp.tanh(0.9 * h + pair[1]), None

    return scan(step, x[0], (np.arange(len(x)), x))[0].sum()


def reading(xp, scan, x):
    def step(h, pair):
        return xp.tanh(h + x[pair[0]] * x[pair[0] - 1]), None

    return scan(step, x[0], (np.arange(len(x)), x))[0].sum()


def writing(xp, scan, x):
    def step(buffer, pair):
        i, new = pair[0], xp.tanh(buffer[pair[0] - 1] + pair[1])
        if hasattr(buffer, "aval"):  # JAX's arrays cannot be written to
            return buffer.at[i].set(new), None
        buffer[i] = new
        return buffer, None

    return scan(step, x * 0, (np.arange(len(x)), x))[0].sum()


def loop(f, steps: int) -> dict:
    x = normal(steps, 19)
    leaf = torch.tensor(x, requires_grad=True)
    found = compiled(ti.grad(partial(f, np, ti.scan)), jax.grad(partial(f, jnp, jax.lax.scan)), x)
    found["PyTorch"] = lambda: torch.autograd.grad(f(torch, scan_in_python, leaf), leaf)[0]
    return checked(found)


def first_call(layers: int) -> dict:
    """Tracing, compiling and running a gradient. A new constant each time defeats every cache."""
    x, W, fresh = normal(5, 9), normal(9, 9) / 3, itertools.count(1)

    def run(lib, xp):
        shift = 1 / next(fresh)

        def loss(W, h):
            for i in range(layers):
                h = xp.tanh(h @ W + shift * (i + 1)) * h
            return h.sum()

        return np.asarray(lib.jit(lib.grad(loss))(W, x))

    return {"jit": partial(run, ti, np), "JAX": partial(run, jax, jnp)}


# Training

WIDTHS = 7, 223, 709  # of two square layers


def twins(width: int):
    ours = nn.MLP([width] * 3, rng=0, dtype=np.float32)
    layers = torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, width)
    return ours, torch.nn.Sequential(*layers)


def optimizer_step(name: str, settings: dict, width: int) -> dict:
    def stepper(model, library, as_gradient):
        params = list(model.parameters())
        for p in params:
            p.grad = as_gradient(normal(*p.shape, dtype=np.float32))
        if name == "clip_grad_norm":
            clip = nn.clip_grad_norm if library is nn else torch.nn.utils.clip_grad_norm_
            return lambda: clip(params, 1.0)
        return getattr(library, name)(params, lr=1e-4, **settings).step

    return {
        "eager": stepper(twins(width)[0], nn, np.asarray),
        "jit": ti.jit(stepper(twins(width)[0], nn, np.asarray)),
        "PyTorch": stepper(twins(width)[1], torch.optim, torch.tensor),
    }


def prediction(width: int) -> dict:
    (ours, theirs), X = twins(width), normal(width, width, dtype=np.float32)
    return {
        "eager": partial(ti.no_grad()(ours), X),
        "jit": partial(ti.no_grad()(ti.jit(ours)), X),
        "PyTorch": partial(torch.no_grad()(theirs), torch.tensor(X)),
    }


def epoch(examples: int, width: int = 23, batch: int = 50) -> dict:
    X, y = (normal(examples, width, dtype=np.float32, seed=seed) for seed in (0, 1))

    def ours(compile: bool):
        model = twins(width)[0]
        parts = {"loss": nn.mse_loss, "optimizer": nn.Adam(model.parameters()), "compile": compile}
        return partial(nn.fit, model, X, y, epochs=1, batch_size=batch, progress=False, **parts)

    model, inputs, targets = twins(width)[1], torch.tensor(X), torch.tensor(y)
    optimizer = torch.optim.Adam(model.parameters())

    def theirs() -> None:
        for rows in torch.randperm(examples).split(batch):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()

    return {"eager": ours(False), "jit": ours(True), "PyTorch": theirs}


def checkpoint(saves: bool, folder: Path, width: int) -> dict:
    (ours, theirs), path = twins(width), folder / "model.safetensors"
    nn.save(ours, path)

    def save_durably() -> None:  # as `nn.save` does
        safetensors.torch.save_file(theirs.state_dict(), path)
        with path.open("rb+") as file:
            os.fsync(file.fileno())

    if saves:
        return {"eager": partial(nn.save, ours, path), "PyTorch": save_durably}
    return {
        "eager": partial(nn.load, ours, path),
        "PyTorch": lambda: theirs.load_state_dict(safetensors.torch.load_file(path)),
    }


def perceptron(method: str, examples: int) -> dict:
    X, y = normal(examples, 13), np.arange(examples) % 3
    X[:, :3] += 2 * np.eye(3)[y]  # three clouds that overlap
    ours = nn.Perceptron(5).fit(X, y)
    theirs = sklearn.linear_model.Perceptron(max_iter=5, tol=None, shuffle=False).fit(X, y)
    args = (X, y) if method == "fit" else (X,)
    pairs = ("ours", ours), ("scikit-learn", theirs)
    return {who: partial(getattr(model, method), *args) for who, model in pairs}


def seeing(show, steps: int) -> dict:
    """No peer explains or diagnoses, so the measure is the pass that is being looked at."""

    def loss():
        w = h = ti.Tensor(normal(5), requires_grad=True, name="w")
        for _ in range(steps):
            h = np.tanh(h * w + 1)
        return h.sum()

    return {"it": lambda: show(loss()), "backward()": lambda: loss().backward()}


def main() -> None:
    table = Table("Transforms and loops, in float64", EAGER, *COMPILED)
    for name, (use, shapes) in TRANSFORMS.items():
        table.row(name, partial(transform, use), shapes)
    for name, f in ("a recurrence", recurrence), ("x[i]", reading), ("buffer[i] = v", writing):
        table.row(f"grad of scan: {name}", partial(loop, f), (11, 101, 1009))

    table = Table("Compiling a gradient of 1, 8 and 80 layers", Column("jit", "JAX", (1, 1, 1)))
    table.row("First call", first_call, (1, 8, 80))

    table = Table("Training, in float32", EAGER, COMPILED[0])
    for name, settings in ("SGD", {"momentum": 0.9}), ("Adam", {}), ("AdamW", {}):
        table.row(f"{name}.step", partial(optimizer_step, name, settings), WIDTHS)
    table.row("clip_grad_norm", partial(optimizer_step, "clip_grad_norm", {}), WIDTHS)
    table.row("A model under no_grad", prediction, WIDTHS)
    table.row("An epoch of fit", epoch, (130, 5003, 50_021))
    with tempfile.TemporaryDirectory() as folder:
        table.row("save", partial(checkpoint, True, Path(folder)), WIDTHS)
        table.row("load", partial(checkpoint, False, Path(folder)), WIDTHS)

    warnings.simplefilter("ignore", nn.ConvergenceWarning)
    table = Table("Three classes that overlap", Column("ours", "scikit-learn", EAGER.targets))
    for method in ("fit", "predict"):
        table.row(f"Perceptron.{method}", partial(perceptron, method), (101, 10_007, 100_003))

    table = Table("Looking at 10, 1,000 and 10,000 operations", Column("it", "backward()"))
    for name, show in (
        ("draw, to SVG", lambda loss: ti.draw(loss).svg()),
        ("explain", lambda loss: str(ti.explain(loss))),
        ("diagnose", lambda loss: str(ti.diagnose(loss))),
    ):
        table.row(name, partial(seeing, show), (3, 333, 3333))


if __name__ == "__main__":
    main()
