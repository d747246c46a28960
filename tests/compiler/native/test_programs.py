"""Random programs give the same results eagerly, replayed on NumPy, and as native code."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_it as ti

threads = pytest.importorskip("tinygrad_it.compiler.native.threads")

LENGTHS = [1, 2, 3, 5, 8, 17, 35, 300]


def some_axis(x, rng):
    return int(rng.integers(x.ndim))


def some_index(x, rng):
    parts = []
    for n in x.shape[: rng.integers(1, x.ndim + 1)]:
        start = int(rng.integers(n))
        picks = rng.integers(-n, n, 3)
        choices = [start, slice(start, None), slice(None, None, -1), slice(None, None, 2), picks]
        parts += [choices[rng.integers(len(choices))], *[None] * (rng.random() < 0.1)]
    return tuple(parts)


def fitted(y, shape):
    """`y`'s elements, repeated or cut to fill `shape`."""
    return (
        y
        if y.shape == shape
        else y.reshape(-1)[np.arange(np.prod(shape, dtype=int)).reshape(shape) % y.size]
    )


def assigned(x, y, rng):
    x, index = x.copy(), some_index(x, rng)
    x[index] = fitted(y, x[index].shape)
    return x


def product(x, y, rng):
    return x @ fitted(y, (x.shape[-1], int(rng.choice(LENGTHS)))) / x.shape[-1]


def looped(x, y, rng):
    def step(carry, row):
        return np.tanh(carry * row + y.mean()), carry - row

    last, stacked = ti.scan(step, x[0], x, reverse=bool(rng.integers(2)))
    return stacked + last


def recurrent(x, y, rng):
    weights = fitted(y, (x.shape[-1],) * 2) / x.shape[-1]
    weights = weights.T if rng.integers(2) else weights
    rows = x if x.ndim > 1 else x[None]
    return ti.scan(lambda h, row: (np.tanh(h @ weights + row),) * 2, rows[0], rows)[1]


def stencil(x, y, rng):
    padded = np.pad(x, 1)
    corners = rng.integers(3, size=(3, x.ndim))
    around = sum(padded[tuple(map(slice, corner, corner + x.shape))] for corner in corners)
    return (around + np.roll(x, 1, some_axis(x, rng))) / 4


def solved(x, y, rng):
    n = x.shape[-1]
    if n > 40:
        return x
    a = (np.tanh(fitted(y, (n, n))) / n + 2 * np.eye(n, dtype=x.dtype))[rng.permutation(n)]
    return np.linalg.solve(a, x[..., None])[..., 0] + np.linalg.slogdet(a)[1] / n


def mapped(x, y, rng):
    return ti.vmap(lambda row: ti.sigmoid(row * row.sum()) + y.max(), some_axis(x, rng))(x)


# Each keeps values moderate, and has no jump that rounding could move an element across.
OPERATIONS = [
    lambda x, y, rng: np.tanh(x),
    lambda x, y, rng: np.cos(x),
    lambda x, y, rng: np.tanh(x).mean(some_axis(x, rng)),
    lambda x, y, rng: np.log1p(np.exp(-x * x)),
    lambda x, y, rng: np.sin(x) * 0.7 - 0.1,
    lambda x, y, rng: x * fitted(y, x.shape),
    lambda x, y, rng: x - fitted(y, x.shape[1:]) * 0.5,
    lambda x, y, rng: x / (2 + np.tanh(y).mean()),
    lambda x, y, rng: np.where(rng.random(x.shape) < 0.5, x, np.sqrt(1 + x * x)),
    lambda x, y, rng: x.mean(some_axis(x, rng), keepdims=bool(rng.integers(2))),
    lambda x, y, rng: ti.softmax(x, some_axis(x, rng)),
    lambda x, y, rng: np.cumsum(x, some_axis(x, rng)) / max(x.shape),
    lambda x, y, rng: x.transpose(rng.permutation(x.ndim).tolist()),
    lambda x, y, rng: x.reshape(rng.permutation(x.shape).tolist()),
    lambda x, y, rng: x[some_index(x, rng)],
    lambda x, y, rng: np.concatenate([x, fitted(y, x.shape)], some_axis(x, rng)),
    assigned,
    product,
    looped,
    mapped,
    recurrent,
    stencil,
    solved,
]


def run(recipe, inputs):
    values = list(inputs)
    for operation, first, second, seed in recipe:
        x, y = values[-1 - first % len(values)], values[second % len(values)]
        result = OPERATIONS[operation](x, y, np.random.default_rng(seed))
        values.append(result[None] if not result.ndim else result if result.size < 5000 else x)
    return values[len(inputs) :]


@given(
    recipe=st.lists(
        st.tuples(
            st.integers(0, len(OPERATIONS) - 1),
            st.integers(0, 2),
            st.integers(0, 9),
            st.integers(0, 999),
        ),
        min_size=3,
        max_size=9,
    ),
    shapes=st.lists(
        st.lists(st.sampled_from(LENGTHS), min_size=1, max_size=3).filter(
            lambda s: np.prod(s) < 5000
        ),
        min_size=1,
        max_size=2,
    ),
    dtype=st.sampled_from([np.float32, np.float64]),
    vector_bytes=st.sampled_from([16, 32, 64]),  # the loops of other processors run here too
    cores=st.integers(1, 3),
)
def test_eager_replayed_and_native_agree(recipe, shapes, dtype, vector_bytes, cores):
    def f(*inputs):
        gradients = ti.grad(lambda xs: sum(np.sin(v).mean() for v in run(recipe, xs)))(inputs)
        return [x.copy() for x in (*run(recipe, inputs)[-2:], *gradients)]  # views add outputs

    rng = np.random.default_rng(0)
    first, second = ([rng.uniform(-1, 1, s).astype(dtype) for s in shapes] for _ in range(2))
    for backend in ("numpy", "native"):
        compiled = ti.jit(f, backend=backend)
        with (
            mock.patch.multiple(threads.HOST, vector_bytes=vector_bytes, threads=cores),
            mock.patch.multiple(threads, HANDOVER=1.0, FETCH=0.0),
        ):
            compiled(*first)
        results = compiled(*second)
        if backend == "native":  # with no falling back to NumPy
            results = compiled._last.executable.quickly(*second)
        for got, wanted in zip(results, f(*second), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            slack = 300 * np.finfo(dtype).eps * max(abs(wanted).max(), 1 / wanted.size)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=slack)
