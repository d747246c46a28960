"""At the sizes that they are made for, the kernels give what NumPy's obvious calls do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.core.rules import add_up, fixed_power, where
from tinygrad_it.ops.reductions import reduce_max


@pytest.mark.parametrize("n", [49, 201])
@pytest.mark.parametrize("part", [np.tril, np.triu, lambda a: np.tril(a, 30), np.asarray])
def test_large_triangular_systems(part, n):
    rng = np.random.default_rng(0)
    a, b = part(rng.normal(size=(n, n))) + n**0.5 * 2 * np.eye(n), rng.normal(size=(n, 2))
    assert_allclose(np.linalg.inv(ti.Tensor(a)).numpy(), np.linalg.inv(a), atol=1e-14)
    assert_allclose(np.linalg.solve(ti.Tensor(a), b).numpy(), np.linalg.solve(a, b), atol=1e-14)
    a[-1] = 0
    for singular in (np.linalg.inv, lambda a: np.linalg.solve(a, b)):
        with pytest.raises(np.linalg.LinAlgError):
            singular(ti.Tensor(a))


RNG = np.random.default_rng(0)


EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e30, -80, 80]


def awkward(dtype, n=40_001):
    return np.concatenate([EDGES, RNG.standard_normal(n)]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("y", [3, 3.0, 4, 5, -2, -3, 2.5, np.inf, np.nan, 2**40 + 1])
@np.errstate(all="ignore")
def test_powers(dtype, y):
    x = awkward(dtype, 300)
    ours, expected = fixed_power(x, y), x**y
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
    return RNG.integers(-n, n, shape)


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
        (RNG.integers(50, size=5000).astype(np.uint8), picks(30, 5000)),
    ],
)
def test_indexing(key, last):
    x = RNG.standard_normal((50, 30, last))
    value, pull = ti.vjp(lambda x: x[key], x)
    g, expected = RNG.standard_normal(value.shape), np.zeros(x.shape)
    np.add.at(expected, key, g)
    np.testing.assert_array_equal(value, x[key])
    np.testing.assert_allclose(pull(g)[0], expected, atol=1e-12)


@pytest.mark.parametrize("columns", [np.full(5000, 30), np.full(5000, -31), np.zeros(7, int)])
def test_a_bad_index_is_refused_though_it_would_fit_the_flat_array(columns):
    with pytest.raises(IndexError):
        ti.Tensor(np.ones((50, 30)))[np.ones(5000, int), columns]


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
    for x in (RNG.uniform(0.5, 1.5, shape).astype(np.float32), RNG.integers(-2, 3, shape, np.int8)):
        for axis in range(x.ndim):
            for f in eager_and_native(lambda x, axis=axis: function(x, axis) * 2):
                np.testing.assert_array_equal(f(x), function(x, axis) * 2, strict=True)


def test_where():
    x = awkward(np.float32, 4991)
    mask = RNG.random(x.shape) < 0.5
    for choices in (
        (x, x[::-1]),
        (0, x),
        (x, -0.0),
        (x, x.astype(float)),
        (1.5, 2),
        (x[:3, None], x),
    ):
        ours, expected = where(mask, *choices), np.where(mask, *choices)
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        assert ours.tobytes() == expected.tobytes()


def test_the_slope_of_gelu_from_its_result():
    x = np.concatenate([np.linspace(-14, 14, 2000), [1e-22, -1e-22, 1e19]]).astype(np.float32)
    _, pullback = ti.vjp(ti.gelu, x)
    exact = ti.grad(lambda x: ti.gelu(x).sum())(np.append(x.astype(float), 0))[:-1]
    assert_allclose(pullback(np.ones_like(x))[0], exact, atol=3e-7)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_as_products(axes, keepdims):
    x = RNG.normal(size=(9, 20, 7))
    expected = x.sum(axes, keepdims=keepdims)
    assert_allclose(add_up(x, axis=axes, keepdims=keepdims), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("length", [1, 2, 4, 5])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_of_short_lines_are_numpys_to_the_last_bit(length, keepdims):
    x = RNG.normal(size=(50, 60, length)).astype(np.float32)
    found = ti.Tensor(x).sum(-1, keepdims=keepdims).numpy()
    assert_array_equal(found, x.sum(-1, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("length", [3, 100])
def test_the_maximum_of_lines(length):
    x = RNG.normal(size=(7, 9, length))
    x[0, 0, 1], x[0, 1] = np.nan, -np.inf
    assert_array_equal(
        reduce_max(x, axis=(2,), keepdims=True), x.max(2, keepdims=True), strict=True
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_repeated_rows_add_up(dtype):
    rows = np.array([[100, 0, 100], [5, 100, 0 if dtype is np.uint8 else -1]], dtype)
    g, expected = RNG.normal(size=(2, 3, 4, 5)), np.zeros((101, 4, 5))
    np.add.at(expected, rows, g)
    assert_array_equal(ti.vjp(lambda x: x[rows], expected)[1](g)[0], expected)


def test_a_nan_spreads_through_a_triangular_system_as_in_numpy():
    a, b = np.tril(RNG.normal(size=(100, 100))) + 20 * np.eye(100), np.ones((100, 1))
    b[-1] = np.nan
    assert_array_equal(np.linalg.solve(ti.Tensor(a), b).numpy(), np.linalg.solve(a, b))
    a[-1, 1] = np.nan
    assert_array_equal(np.linalg.inv(ti.Tensor(a)).numpy(), np.linalg.inv(a))
