"""`jit`, `vmap` and `scan` beside JAX at its best: compiled loops and donated buffers."""

import statistics
import subprocess
import sys
import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import nn
import tinygrad_it as ti
from benchmarks import jax_settings  # noqa: F401
from examples import xor_widths
from tinygrad_it.compiler import EagerWarning

from ..harness import compare, heading, race, report
from ..workloads import LARGE, LR, MEDIUM, MOMENTUM, NEARBY, SMALL, XOR, Problem

warnings.simplefilter("error", EagerWarning)
STEPS_IN_SCAN = 200


def width_study_in_jax():
    X, targets = xor_widths.X, xor_widths.TARGETS

    def logits(weights):
        W1, b1, W2, b2 = weights
        return jnp.tanh(X @ W1 + b1) @ W2 + b2

    def loss(weights):
        z = logits(weights)
        return jnp.sum(jax.nn.softplus(z) - targets * z)

    def descend(weights, _):
        pairs = zip(weights, jax.grad(loss)(weights), strict=True)
        return [w - xor_widths.RATE * g for w, g in pairs], None

    def train(weights):
        weights, _ = jax.lax.scan(descend, weights, length=xor_widths.STEPS)
        return jax.nn.sigmoid(logits(weights))

    return jax.jit(jax.vmap(train))


def width_study(who: str):
    train_all = width_study_in_jax() if who == "jax" else xor_widths.train_all
    starts = [xor_widths.starting_weights(width) for width in xor_widths.WIDTHS]
    return lambda: [np.asarray(train_all(weights)) for weights in starts]


def first_call(who: str) -> float:
    """In a new process, after the imports: tracing, compiling and running."""
    command = [sys.executable, "-m", __spec__.name, who]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def jax_loss(problem: Problem):
    def loss(params, X, y):
        for W, b in params[:-1]:
            X = (jax.nn.relu if problem.classifies else jnp.tanh)(X @ W + b)
        out = X @ params[-1][0] + params[-1][1]
        if not problem.classifies:
            return jnp.mean((out - y) ** 2)
        return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(out), y[:, None], 1))

    return loss


def weights_of(problem: Problem):
    arrays = [p.numpy() for p in problem.model().parameters()]
    return [(W.T.copy(), b) for W, b in zip(arrays[::2], arrays[1::2], strict=True)]


def jax_trainer(problem: Problem, data, in_scan: bool):
    def step(state, batch):
        params, velocity = state
        loss, grads = jax.value_and_grad(jax_loss(problem))(params, *batch)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, grads)
        return (jax.tree.map(lambda w, v: w - LR * v, params, velocity), velocity), loss

    compiled = jax.jit(partial(jax.lax.scan, step) if in_scan else step, donate_argnums=0)
    params, data = jax.tree.map(jnp.array, (weights_of(problem), data))
    state = params, jax.tree.map(jnp.zeros_like, params)

    def run():
        nonlocal state
        state, loss = compiled(state, data)
        return loss.block_until_ready()

    return run


def our_trainer(problem: Problem, data, in_scan: bool):
    step = problem.step()

    def loop(X, y):
        return ti.scan(lambda _, batch: (None, step(*batch)), None, (X, y))[1]

    return partial(ti.jit(loop if in_scan else step), *data)


def training(problem: Problem, target: float, in_scan: bool = False) -> float:
    data, steps = problem.data(), STEPS_IN_SCAN if in_scan else 1
    data = tuple(np.stack([x] * steps) for x in data) if in_scan else data
    ours, theirs = our_trainer(problem, data, in_scan), jax_trainer(problem, data, in_scan)
    np.testing.assert_allclose(ours().numpy(), theirs(), rtol=0.02, atol=1e-3)
    seconds = race({"ours": ours, "jax": theirs})
    work = f"Step of {problem}" + ", inside `scan`" * in_scan
    report(work, seconds["ours"] / steps, seconds["jax"] / steps, target)
    return seconds["ours"]


def per_example_gradients(problem: Problem) -> None:
    def our_loss(params, x, label):
        for W, b in params[:-1]:
            x = ti.relu(x @ W + b)
        return nn.cross_entropy(x @ params[-1][0] + params[-1][1], label)

    def their_loss(params, x, label):
        return jax_loss(problem)(params, x[None], label[None])

    ours = ti.jit(ti.vmap(ti.grad(our_loss), (None, 0, 0)))
    theirs = jax.jit(jax.vmap(jax.grad(their_loss), (None, 0, 0)))
    beside(
        f"Per-example gradients of {problem}", ours, theirs, weights_of(problem), *problem.data()
    )


def rnn(hidden: int, steps: int, batch: int) -> None:
    def loss(xp, scan, params, xs):
        def cell(h, x):
            h = xp.tanh(h @ params[0] + x @ params[1])
            return h, (h * h).mean()

        return scan(cell, xp.zeros((batch, hidden), np.float32), xs)[1].mean()

    rng = np.random.default_rng(0)
    params = [rng.normal(0, hidden**-0.5, (n, hidden)).astype(np.float32) for n in (hidden, 8)]
    xs = rng.normal(size=(steps, batch, 8)).astype(np.float32)
    ours = ti.jit(ti.grad(partial(loss, np, ti.scan)))
    theirs = jax.jit(jax.grad(partial(loss, jnp, jax.lax.scan)))
    beside(f"RNN gradient, {hidden} units, {steps} steps, batch {batch}", ours, theirs, params, xs)


def beside(work: str, ours, theirs, *args) -> None:
    on_device = jax.tree.map(jnp.array, args)
    for a, b in zip(*map(jax.tree.leaves, (ours(*args), theirs(*on_device))), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)
    compare(work, lambda: ours(*args), lambda: jax.block_until_ready(theirs(*on_device)))


def long_python_loop(steps: int = 200, h: float = 0.02) -> None:
    def end_of_swing(k, u):
        def slope(u):
            return np.stack([u[1], -k[0] * np.sin(u[0]) - k[1] * u[1]])

        for _ in range(steps):
            a = slope(u)
            b = slope(u + h / 2 * a)
            c = slope(u + h / 2 * b)
            u = u + h / 6 * (a + 2 * b + 2 * c + slope(u + h * c))
        return (u**2).sum()

    for what, f in (("", end_of_swing), (" and its gradient", ti.value_and_grad(end_of_swing))):
        start = time.perf_counter()
        ti.jit(f)(np.array([1.5, 0.1]), np.ones(2))
        seconds = time.perf_counter() - start
        print(f"\nCompiling {steps} Runge–Kutta steps{what}: {seconds:.2f} s (target 1 s).")


def share_of_peak(seconds: dict[Problem, float]) -> None:
    a = np.ones((2048, 2048), np.float32)
    peak = 2 * len(a) ** 3 / race({"blas": lambda: a @ a})["blas"]
    print(f"\nNumPy's float32 matrix product peaks at {peak / 1e9:.0f} GFLOP/s. Of that,")
    for problem, time_taken in seconds.items():
        products = [m * n for m, n in zip(problem.sizes, problem.sizes[1:], strict=False)]
        flops = 2 * problem.batch * (3 * sum(products) - products[0])
        print(f"- a step of {problem} reaches {flops / time_taken / peak:.0%}")


def main() -> None:
    heading("Training steps and loops, under `jit`", f"JAX {jax.__version__}")
    ours, theirs = width_study("ours"), width_study("jax")
    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    compare("Width study", ours, theirs, 2.5)
    firsts = [statistics.median(first_call(who) for _ in range(3)) for who in ("ours", "jax")]
    report("Width study, first call", *firsts, 2)
    seconds = {}
    for problem, target in ((XOR, 3), (SMALL, 5), (MEDIUM, 2.5), (LARGE, 1.1)):
        for variant in (problem, NEARBY[problem]):
            seconds[variant] = training(variant, target)
            if problem is SMALL:
                training(variant, target, in_scan=True)
    for problem in (SMALL, MEDIUM):
        per_example_gradients(problem)
    for size in ((16, 50, 4), (128, 100, 32)):
        rnn(*size)
    long_python_loop()
    share_of_peak({problem: s for problem, s in seconds.items() if problem.sizes[0] > 500})


if __name__ == "__main__" and sys.argv[1:]:
    study, start = width_study(sys.argv[1]), time.perf_counter()
    study()
    print(time.perf_counter() - start)
elif __name__ == "__main__":
    main()
