"""Long signals, fits and order statistics, at the sizes and the edges that the table leaves out."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning
from tinygrad_it.ops import sampled
from tinygrad_it.testing import check_grads

RNG = np.random.default_rng(0)
X = np.array([0.3, -0.8, 0.5, 2.0])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("sizes", [(5, 2), (3, 4), (4, 4)])
def test_the_rows_for_long_signals(function, mode, sizes, monkeypatch):
    monkeypatch.setattr(sampled, "_FEW_TAPS", 0)
    monkeypatch.setattr(sampled, "_FEW_PRODUCTS", 0)
    a, v = map(RNG.normal, (0, 0), (1, 1), sizes)
    assert_allclose(function(ti.Tensor(a), v, mode).numpy(), function(a, v, mode), strict=True)
    check_grads(lambda a, v: function(a, v, mode), a, v)
    slope = ti.grad(lambda v: np.sum(function(a, v, mode) ** 2))
    assert_allclose(ti.jit(ti.vmap(slope), backend="numpy")(np.stack([v, -v]))[1], slope(-v))
    assert "∂L/∂" in str(ti.explain(function(ti.Tensor(a, requires_grad=True), v, mode).sum()))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.convolve(x, x[:501]),
        lambda x: np.correlate(x, x[1:]),
        lambda x: np.linalg.pinv(x.reshape(-1, 2)),
        lambda x: np.linalg.pinv(x.reshape(2, -1)),
        lambda x: np.linalg.solve(np.diag(x[:100]), x.reshape(100, 100, 1)),
        lambda x: x.reshape(100, 100) @ np.ones((300, 100, 1)),
        lambda x: np.polyfit(x, np.sin(x), 2),
        lambda x: np.linalg.qr(x.reshape(-1, 2))[0],
    ],
)
def test_a_gradient_needs_memory_in_proportion_to_its_input(f):
    x = RNG.normal(size=10_000)
    tracemalloc.start()
    ti.grad(lambda x: np.sum(f(x) ** 2))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes


def test_lstsq_at_a_low_rank():
    a = np.outer(X, [1.0, 2])
    for ours, numpys in zip(
        np.linalg.lstsq(ti.Tensor(a), X**2), np.linalg.lstsq(a, X**2), strict=True
    ):
        assert_allclose(np.asarray(ours), numpys, atol=1e-14, strict=True)
    solution, residuals = ti.jit(lambda a: np.linalg.lstsq(a, X**2)[:2])(ti.Tensor(a))
    assert_allclose(solution.numpy(), np.linalg.lstsq(a, X**2)[0])
    assert residuals.shape == (0,)
    assert ti.jit(lambda a: np.linalg.lstsq(a, X**2)[1])(a).shape == (0,)


def test_several_extra_singular_vectors_have_no_gradient():
    with pytest.raises(FloatingPointError):
        ti.grad(lambda a: np.linalg.svd(a)[0][0, -1])(RNG.normal(size=(4, 2)))


def test_a_piece_that_mixes_its_elements_is_never_given_the_others():
    def f(x):
        return np.piecewise(x, [x > 0], [lambda x: (x - x.mean()) ** 2, np.sin])

    check_grads(f, X)
    assert_allclose(ti.jit(f)(X), f(X))
    with pytest.warns(EagerWarning, match="mean in a piece"):
        assert_allclose(ti.jit(f)(ti.Tensor(X)).numpy(), f(X))
    with pytest.warns(EagerWarning, match="mean in a piece"):
        assert_allclose(ti.vmap(ti.jacobian(f))(X[None])[0], ti.jacobian(f)(X))


def test_a_piece_has_no_say_outside_its_condition():
    slope = ti.grad(lambda x: np.piecewise(x, [x > 0], [np.sqrt, 1.0]).sum())
    expected = (X > 0) / (2 * np.sqrt(abs(X)))
    assert_allclose(slope(X), expected)
    with np.errstate(invalid="ignore"):
        assert_allclose(ti.jit(slope)(X), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["max", "min", "median", "var", "std", "mean", "prod"])
def test_a_line_of_nothing_but_nans_spoils_no_other(name):
    f, a = getattr(np, f"nan{name}"), np.array([[np.nan] * 3, [1, np.nan, 4]])
    assert_allclose(f(ti.Tensor(a), 1).numpy(), f(a, 1))
    expected = np.zeros((2, 3))
    expected[1, ::2] = ti.grad(getattr(np, name))(np.array([1.0, 4]))
    assert_allclose(ti.grad(lambda a: f(a, 1)[1])(a), expected)


def test_order_statistics_are_numpys_among_many_and_among_ties():
    x = RNG.integers(0, 50, 1000).astype(float)
    assert_array_equal(np.partition(ti.Tensor(x), 300).numpy(), np.partition(x, 300))
    for method in ("linear", "nearest", "inverted_cdf", "median_unbiased", "midpoint"):
        found = np.quantile(ti.Tensor(x[:9]), [0, 0.37, 1], method=method).numpy()
        assert_allclose(found, np.quantile(x[:9], [0, 0.37, 1], method=method))
    assert np.isnan(np.quantile(ti.Tensor([1, np.nan, 2]), 0.1).item())
    with pytest.raises(ValueError, match="from 0 to 1"):
        np.quantile(x, ti.Tensor(1.5))


def test_a_perfect_correlation_keeps_its_curvature():
    def by_hand(x):
        a, b = x - x.mean(), X - X.mean()
        return a @ b / np.sqrt((a @ a) * (b @ b))

    found = ti.hessian(lambda x: np.corrcoef(x, X)[0, 1])(3 * X)
    assert_allclose(found, ti.hessian(by_hand)(3 * X), atol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.polynomial.legendre.legval(x, np.eye(3)),
        lambda x: np.polynomial.chebyshev.chebgrid2d(x, 2 * x, np.tri(3)),
        lambda x: np.polynomial.polynomial.polyvalfromroots(x, [0.5, -1, 2]),
    ],
)
def test_numpys_polynomials_take_a_tensor_for_an_array(f):
    x = np.array([0.3, -0.6, 0.9])
    t = ti.Tensor(x, requires_grad=True)
    for found in (f(t), ti.jit(f)(t), ti.jit(lambda: f(t))()):
        np.testing.assert_allclose(found.numpy(), f(x), strict=True)
    ti.testing.check_grads(f, x)
