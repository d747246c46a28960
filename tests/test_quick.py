"""The faster ways for large arrays give what NumPy's obvious ones do."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.core import quick

rng = np.random.default_rng(0)
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e30, -80, 80]


def awkward(dtype, n=40_001):
    return np.concatenate([EDGES, rng.standard_normal(n)]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("y", [3, 3.0, 4, 5, -2, -3, 2.5, np.inf, np.nan, 2**40 + 1])
@np.errstate(all="ignore")
def test_powers(dtype, y):
    x = awkward(dtype, 300)
    ours, expected = quick.power(x, y), x**y
    np.testing.assert_allclose(ours, expected, 2 * np.finfo(dtype).eps, strict=True)
    assert (np.signbit(ours) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations(dtype):
    x = awkward(dtype)
    for z in (x, x[::2], x[:32_768].reshape(2, -1), x[:40_000].reshape(200, 200).T):
        np.testing.assert_array_equal(ti.relu(z), np.maximum(z, 0), strict=True)
    one_by_one = np.array([ti.sigmoid(item) for item in x[:500]])
    np.testing.assert_allclose(
        ti.sigmoid(x[:500]), one_by_one, 4 * np.finfo(dtype).eps, strict=True
    )


def picks(n, *shape):
    return rng.integers(-n, n, shape)


@pytest.mark.parametrize("last", [1, 3, 4, 19])
@pytest.mark.parametrize(
    "key",
    [
        (picks(50, 5000),),
        (picks(50, 5000), picks(30, 5000).astype(np.int8)),
        (np.arange(50)[:, None], picks(30, 50, 100)),
        (picks(50, 5000), picks(30, 5000), picks(1, 1)),
        (slice(None), picks(30, 40)),
        (picks(50, 5000), 2),
        (picks(50, 5000), None, picks(30, 5000)),
        (rng.integers(50, size=5000).astype(np.uint8), picks(30, 5000)),
    ],
)
def test_indexing(key, last):
    x = rng.standard_normal((50, 30, last))
    value, pull = ti.vjp(lambda x: x[key], x)
    g, expected = rng.standard_normal(value.shape), np.zeros(x.shape)
    np.add.at(expected, key, g)
    np.testing.assert_array_equal(value, x[key])
    np.testing.assert_allclose(pull(g)[0], expected, atol=1e-12)


@pytest.mark.parametrize("columns", [np.full(5000, 30), np.full(5000, -31), np.zeros(7, int)])
def test_a_bad_index_is_refused_though_it_would_fit_the_flat_array(columns):
    with pytest.raises(IndexError):
        ti.Tensor(np.ones((50, 30)))[np.ones(5000, int), columns]


def test_a_gradient_is_handed_over_only_if_nothing_else_sees_it():
    x, y, z = (ti.Tensor(np.ones(shape), requires_grad=True) for shape in ((2, 3), (2, 3), 6))
    total = x + y + z.reshape(2, 3)
    (total * 2).sum().backward()
    for tensor in (z, x, total, y):
        assert (tensor.grad == 2).all()
        tensor.grad[...] = 7


def eager_and_native(f):
    return [lambda *xs: f(*map(ti.Tensor, xs)).numpy(), ti.jit(f)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_logaddexp(dtype):
    x = awkward(dtype, 60)
    for f in eager_and_native(np.logaddexp):
        eps = np.finfo(dtype).eps
        expected = np.logaddexp(x[:, None], x)
        np.testing.assert_allclose(f(x[:, None], x), expected, 4 * eps, 2 * eps, strict=True)


@pytest.mark.parametrize(
    "shape", [(1,), (70,), (40, 3), (700, 3), (2, 17), (5, 1, 21), (9, 300, 1)]
)
@pytest.mark.parametrize("function", [np.cumsum, np.cumprod])
def test_running_totals(function, shape):
    for x in (rng.uniform(0.5, 1.5, shape).astype(np.float32), rng.integers(-2, 3, shape, np.int8)):
        for axis in range(x.ndim):
            for f in eager_and_native(lambda x, axis=axis: function(x, axis) * 2):
                np.testing.assert_array_equal(f(x), function(x, axis) * 2, strict=True)


def test_native_windows():
    x = rng.standard_normal((9, 40))

    def f(x):
        return np.lib.stride_tricks.sliding_window_view(np.sin(x), (4, 2), (1, 0))

    np.testing.assert_allclose(ti.jit(f)(x), f(x), 1e-14)


@pytest.mark.parametrize("size", [1e-30, 0.1, 1e30])
def test_the_length_of_a_large_gradient(size):
    w = ti.Tensor(np.zeros(1_000_003, np.float32), requires_grad=True)
    w.grad = size
    np.testing.assert_allclose(nn.clip_grad_norm(w, 1), size * w.size**0.5, 1e-6)


def test_where():
    x = awkward(np.float32, 4991)
    mask = rng.random(x.shape) < 0.5
    for choices in (
        (x, x[::-1]),
        (0, x),
        (x, -0.0),
        (x, x.astype(float)),
        (1.5, 2),
        (x[:3, None], x),
    ):
        ours, expected = quick.where(mask, *choices), np.where(mask, *choices)
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        assert ours.tobytes() == expected.tobytes()
