"""Each family of operations, forward and backward: eager beside PyTorch, `jit` beside JAX."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

import nn
import tinygrad_it as ti
from benchmarks import jax_settings  # noqa: F401
from tinygrad_it.compiler import EagerWarning

from ..scaling import COMPILED, EAGER, Table, assert_same, normal

warnings.simplefilter("error", EagerWarning)

SHAPES = (7, 13), (301, 333), (953, 1051)


def operands(shape, names: str) -> list:
    """Arrays by their letters. Those of `CONSTANTS` get no gradient."""
    (m, n), rng = shape, np.random.default_rng(0)
    floats = partial(normal, dtype=np.float32)
    makers = {
        "x": lambda: floats(m, n),
        "y": lambda: floats(m, n, seed=1),
        "c": lambda: floats(m, n, seed=2),
        "p": lambda: rng.uniform(0.1, 0.9, shape).astype(np.float32),
        "t": lambda: rng.random(shape, np.float32),
        "u": lambda: rng.permutation(m * n).reshape(shape).astype(np.float32),  # no ties
        "v": lambda: floats(n),
        "b": lambda: floats(m * n // 35, 5, 7),
        "n": lambda: floats(m * n // 3, 3),
        "s": lambda: (floats(m, 2 * m) @ floats(m, 2 * m).T) / np.float32(2 * m),
        "r": lambda: rng.integers(m, size=m),
        "k": lambda: rng.integers(n, size=m),
        "e": lambda: rng.integers(n, size=shape),
        "m": lambda: rng.random(shape) < 0.4,
    }
    return [makers[name]() for name in names]


CONSTANTS = "ctrkem"


class Library:
    """One spelling for all three: a module's functions, with `others` in their place."""

    def __init__(self, module, **others):
        vars(self).update(vars(module) | others)


def assigned(x, key, new):
    x = x * 1
    x[key] = new
    return x


ACTIVATIONS = "relu", "sigmoid", "gelu", "silu", "softplus", "softmax", "log_softmax"
OURS = Library(
    np,
    **{name: getattr(ti, name) for name in (*ACTIVATIONS, "logsumexp", "erf")},
    assigned=assigned,
    mse=nn.mse_loss,
    cross_entropy=nn.cross_entropy,
    binary=nn.binary_cross_entropy_with_logits,
)
TORCH = Library(
    torch,
    **{name: getattr(functional, name) for name in ACTIVATIONS},
    assigned=assigned,
    mse=functional.mse_loss,
    cross_entropy=functional.cross_entropy,
    binary=functional.binary_cross_entropy_with_logits,
    max=torch.amax,
    sort=lambda x: torch.sort(x).values,
    var=partial(torch.var, correction=0),
    take_along_axis=lambda x, index, axis: torch.gather(x, axis, index),
    pad=lambda x, width: functional.pad(x, [width] * 4),
    repeat=torch.repeat_interleave,
    flip=lambda x, axis: torch.flip(x, [axis]),
)
JAX = Library(
    jnp,
    **{name: getattr(jax.nn, name) for name in (*ACTIVATIONS, "logsumexp") if name != "gelu"},
    gelu=partial(jax.nn.gelu, approximate=False),
    erf=jax.scipy.special.erf,
    assigned=lambda x, key, new: (
        x.at[key].set(new) if type(key) is slice else jnp.where(key, new, x)
    ),
    mse=lambda x, y: jnp.mean((x - y) ** 2),
    cross_entropy=lambda x, k: -jnp.take_along_axis(jax.nn.log_softmax(x), k[:, None], 1).mean(),
    binary=lambda x, t: jnp.mean(jax.nn.softplus(x) - t * x),
)

# The names of each function's parameters say which operands it gets.
FEATURES = {
    "x + y": lambda xp, x, y: x + y,
    "x * y": lambda xp, x, y: x * y,
    "x / y": lambda xp, x, p: x / p,
    "x * row + row": lambda xp, x, v: x * v + v,
    "x * plain array": lambda xp, x, c: x * c,
    "x ** 2": lambda xp, x: x**2,
    "x ** 3": lambda xp, x: x**3,
    "x ** y": lambda xp, p, x: p**x,
    "abs": lambda xp, x: abs(x),
    "exp, log, sqrt": lambda xp, p: xp.exp(p) + xp.log(p) + xp.sqrt(p),
    "sin": lambda xp, x: xp.sin(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "arctan2": lambda xp, x, y: xp.arctan2(x, y),
    "logaddexp": lambda xp, x, y: xp.logaddexp(x, y),
    "where": lambda xp, x, y: xp.where(x > 0, x, y),
    "maximum": lambda xp, x, y: xp.maximum(x, y),
    "clip": lambda xp, x: xp.clip(x, -0.5, 0.5),
    "relu": lambda xp, x: xp.relu(x),
    "sigmoid": lambda xp, x: xp.sigmoid(x),
    "gelu": lambda xp, x: xp.gelu(x),
    "silu": lambda xp, x: xp.silu(x),
    "softplus": lambda xp, x: xp.softplus(x),
    "softmax": lambda xp, x: xp.softmax(x, -1),
    "log_softmax of short rows": lambda xp, n: xp.log_softmax(n, -1),
    "logsumexp": lambda xp, x: xp.logsumexp(x, 1),
    "sum": lambda xp, x: x.sum(),
    "mean of columns": lambda xp, x: x.mean(0),
    "sum of short rows": lambda xp, n: n.sum(1),
    "max of rows": lambda xp, x: xp.max(x, 1),
    "prod of short rows": lambda xp, n: xp.prod(n, 1),
    "var": lambda xp, x: xp.var(x, 1),
    "linalg.norm": lambda xp, x: xp.linalg.norm(x, axis=1),
    "cumsum": lambda xp, x: xp.cumsum(x, 1),
    "sort": lambda xp, u: xp.sort(u),
    "diff": lambda xp, x: xp.diff(x),
    "matrix @ matrix": lambda xp, x, y: x @ y.T,
    "matrix @ vector": lambda xp, x, v: x @ v,
    "plain matrix @ vector": lambda xp, c, v: c @ v,
    "stack of small matrices": lambda xp, b: b @ b.mT,
    "einsum": lambda xp, x, y: xp.einsum("ij,ij->i", x, y),
    "outer": lambda xp, v: xp.outer(v, v),
    "linalg.solve": lambda xp, s, x: xp.linalg.solve(s, x[:, 0]),
    "linalg.inv": lambda xp, s: xp.linalg.inv(s),
    "linalg.slogdet": lambda xp, s: xp.linalg.slogdet(s)[1],
    "linalg.cholesky": lambda xp, s: xp.linalg.cholesky((s + s.T) / 2),
    "transpose and reshape": lambda xp, x: x.T.reshape(-1),
    "concatenate": lambda xp, x, y: xp.concatenate([x, y], 1),
    "stack": lambda xp, x, y: xp.stack([x, y], -1),
    "roll and flip": lambda xp, x: xp.flip(xp.roll(x, 2, 1), 0),
    "tile": lambda xp, x: xp.tile(x, (2, 1)),
    "repeat": lambda xp, x: xp.repeat(x, 2, 0),
    "pad": lambda xp, x: xp.pad(x, 2),
    "tril": lambda xp, x: xp.tril(x),
    "x[1:, ::2]": lambda xp, x: x[1:, ::2],
    "x[rows]": lambda xp, x, r: x[r],
    "x[rows, columns]": lambda xp, x, r, k: x[r, k],
    "x[:, columns]": lambda xp, x, k: x[:, k],
    "x[mask]": lambda xp, x, m: x[m],
    "take_along_axis": lambda xp, x, e: xp.take_along_axis(x, e, 1),
    "x[2:5] = row": lambda xp, x, v: xp.assigned(x, slice(2, 5), v),
    "x[mask] = 0": lambda xp, x, m: xp.assigned(x, m, 0),
    "mse_loss": lambda xp, x, c: xp.mse(x, c),
    "cross_entropy": lambda xp, x, k: xp.cross_entropy(x, k),
    "binary_cross_entropy_with_logits": lambda xp, x, t: xp.binary(x, t),
}
NOT_COMPILED = {"x[mask]"}  # its shape depends on values, which neither compiler allows


def contenders(feature, compiles: bool, shape):
    names = feature.__code__.co_varnames[1 : feature.__code__.co_argcount]
    arrays = dict(zip(names, operands(shape, names), strict=True))
    variables = {name: x for name, x in arrays.items() if name not in CONSTANTS}
    constants = {name: x for name, x in arrays.items() if name in CONSTANTS}
    seed = normal(*np.shape(feature(OURS, **arrays)), dtype=np.float32, seed=3)

    def backward(xp, tensor, plain):
        leaves = {name: tensor(x, requires_grad=True) for name, x in variables.items()}
        fixed, g = {name: plain(x) for name, x in constants.items()}, plain(seed)

        def run():
            for leaf in leaves.values():
                leaf.grad = None
            feature(xp, **leaves, **fixed).backward(g)
            return [leaf.grad for leaf in leaves.values()]

        return run

    varying = tuple(variables)  # `jit` would check the arrays of a closure on every call

    def pulled(xp, vjp, g, *values):
        given = dict(zip(names, values, strict=True))
        value, pull = vjp(
            lambda *xs: feature(xp, **given | dict(zip(varying, xs, strict=True))),
            *[given[name] for name in varying],
        )
        return *pull(g), value

    found = {
        "eager": backward(OURS, ti.Tensor, np.asarray),
        "PyTorch": backward(TORCH, torch.tensor, torch.tensor),
    }
    if compiles:
        theirs = jax.jit(partial(pulled, JAX, jax.vjp))
        on_device = list(map(jnp.array, [seed, *arrays.values()]))
        found["jit"] = partial(ti.jit(partial(pulled, OURS, ti.vjp)), seed, *arrays.values())
        found["JAX"] = lambda: jax.block_until_ready(theirs(*on_device))
    expected = found["PyTorch"]()[0]
    for run in found.values():
        assert_same(run()[0], expected)
    return found


def main() -> None:
    title = "Operations on 7 × 13, 301 × 333 and 953 × 1051 in float32, forward and backward"
    table = Table(title, EAGER, *COMPILED)
    for name, feature in FEATURES.items():
        table.row(name, partial(contenders, feature, name not in NOT_COMPILED), SHAPES)


if __name__ == "__main__":
    main()
