"""NumPy's functions at singular points, ties and zeros."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error")
norm, det = np.linalg.norm, np.linalg.det
NAN, INF = np.nan, np.inf


def gradient(f, x):
    return ti.grad(lambda x: np.sum(f(x)))(np.array(x, float))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (norm, [0, 0], [0, 0]),
        (lambda x: norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        *[(lambda x, p=p: norm(x, p), [0, 0], [0, 0]) for p in (0, 1, 1.5, 3, INF)],
        *[(lambda x, p=p: norm(x, p), np.zeros((2, 2)), np.zeros((2, 2))) for p in (1, 2, "nuc")],
        (lambda x: norm(x, 3), [0, -2], [0, -1]),
        (lambda x: norm(x, 2), np.eye(2), np.eye(2) / 2),
        (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (np.std, [2.5] * 4, [0] * 4),
        (np.std, [0.1] * 3, [0] * 3),
        (lambda x: np.std(x, 0, ddof=1), [[0.7]] * 7, [[0]] * 7),
        (np.prod, [3, 0, 5], [0, 15, 0]),
        (np.prod, [0, 0, 5], [0, 0, 0]),
        (np.cumprod, [2, 0, 3], [1, 8, 0]),
        (np.max, [7, 1, 7], [0.5, 0, 0.5]),
        (lambda x: np.fmax(x, x), [1], [1]),
        (lambda x: np.fmax(x, NAN), [1], [1]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 2], [0, 0.5, 1, 0]),
        (lambda x: np.sort(x) * [1, 2, 3], [5, 5, 1], [2, 3, 1]),
        (np.median, [4, 1, 3, 2], [0, 0, 0.5, 0.5]),
        (np.nan_to_num, [NAN, INF, 1], [0, 0, 1]),
        (np.nanmean, [NAN, 2, 4], [0, 0.5, 0.5]),
        (np.sinc, [0], [0]),
        (lambda x: np.logaddexp(x, -INF), [-INF, 1], [0, 1]),
        (lambda x: np.einsum("k,k->", x, np.array([4.0])), [1, 2, 3], [4, 4, 4]),
        (lambda x: np.take(x, [2, 0, 2, 2]), [1, 2, 3], [1, 0, 3]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]), [-INF, 0, 1, 2, INF], [0, 2, 3, 3, 0]),
        (lambda x: np.interp(x, [0, 1, 1], [0, 2, 5]), [0.5, 1, 3], [2, 0, 0]),
    ],
)
def test_gradients_at_special_points(f, x, expected):
    assert_allclose(gradient(f, x), expected, 1e-15)


@pytest.mark.parametrize(
    "pick",
    [
        lambda y: np.tril(y),
        lambda y: np.trace(y) + np.diagonal(y, -1),
        lambda y: np.take(y, [0, 2, 3]),
        lambda y: np.take_along_axis(y, np.array([[0, 0], [0, 1]]), 1),
        lambda y: np.sort(y, None)[:3],
        lambda y: np.repeat(y, [1, 0, 2, 1]),
        lambda y: np.delete(y, 1),
        lambda y: np.select([np.isfinite(y)], [y]),
        lambda y: np.einsum("ii->i", y),
        lambda y: np.roll(y, 1)[:, 1] + norm(y, axis=1)[1] + np.cumsum(y, 0)[1, 0],
        np.nan_to_num,
        np.nansum,
    ],
)
def test_an_element_that_is_not_picked_contributes_zero(pick):
    with np.errstate(invalid="ignore"):
        found = gradient(lambda x: pick(np.sqrt(x)), [[1, -1], [4, 9]])
    assert found[0, 1] == 0 and np.isfinite(found).all() and found.any()


@pytest.mark.parametrize(
    ("f", "truth"),
    [
        (lambda x: norm(x) ** 2, 2 * np.eye(2)),
        (lambda x: np.hypot(x[0], x[1]) ** 2, 2 * np.eye(2)),
        (lambda x: np.std(x) ** 2, np.array([[0.5, -0.5], [-0.5, 0.5]])),
        (lambda x: norm(x[None], 2) ** 2, 2 * np.eye(2)),
    ],
)
@np.errstate(invalid="ignore")
def test_a_hessian_at_the_tip_of_a_norm_is_right_or_nan(f, truth):
    found = ti.hessian(f)(np.zeros(2))
    assert (np.isnan(found) | np.isclose(found, truth)).all()


@pytest.mark.parametrize("f", [np.prod, np.cumprod])
def test_products_with_zeros_to_third_order(f):
    check_grads(f, np.array([2.0, 0, 3, 0, -1]), order=3)


@pytest.mark.parametrize("fp", [[1, 2, 4, 8], [1, NAN, 4, INF]])
def test_interp_at_its_knots_and_at_nan(fp):
    x, xp = np.array([-INF, 0, 1, 2, INF, NAN]), [0, 1, 1, 2]
    with np.errstate(invalid="ignore"):
        assert_array_equal(np.interp(ti.Tensor(x), xp, fp).numpy(), np.interp(x, xp, fp))


def test_a_median_with_a_nan_is_nan():
    assert_array_equal(np.median(ti.Tensor([[1, NAN, 2], [3, 1, 2]]), 1).numpy(), [NAN, 2])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: abs(x) ** 2, 0.0),
        (lambda x: np.fabs(x) ** 2, 0.0),
        (lambda x: norm(x, 1) ** 2, np.zeros(2)),
        (lambda x: (np.linalg.svdvals(x) ** 2).sum(), np.diag([1.0, 0])),
    ],
)
def test_a_curvature_behind_the_kink_of_abs_is_an_error(f, x):
    with pytest.raises(FloatingPointError, match="no second derivative at 0"):
        ti.hessian(f)(x)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: (x**2 + abs(x)).sum(), [2, 2]),  # an L1 penalty
        (lambda x: np.where(abs(x) < 1, x**2 / 2, abs(x) - 0.5).sum(), [1, 0]),
        (lambda x: abs(x).max() ** 2, [0, 2]),
        (lambda x: np.linalg.svdvals(np.diag(x))[0] ** 2, [0, 2]),
        (lambda x: norm(np.diag(x), 2) ** 2, [0, 2]),
    ],
)
def test_other_zeros_of_abs_leave_a_hessian(f, expected):
    assert_allclose(ti.hessian(f)(np.array([0.0, 3])), np.diag(expected), atol=1e-15)


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_interp_at_the_last_knot_before_a_missing_value_has_the_slope_on_its_left(missing):
    def f(x):
        return np.interp(x, [0, 1, 2, 3, 4], [0, 2, missing, 5, 8]).sum()

    with np.errstate(invalid="ignore"):
        value, slopes = ti.value_and_grad(f)(np.array([0.0, 1, 3, 4]))
    assert (value, slopes.tolist()) == (15, [2, 2, 3, 3])


def test_the_variance_is_not_moved_by_the_rounding_of_the_mean():
    assert not ti.grad(lambda x: np.sqrt(np.var(x)))(np.full(3, 0.1)).any()
    found = ti.grad(np.var)(np.float32([1e7, 1e7 + 1, 1e7 + 1]))
    np.testing.assert_allclose(found, [-4 / 9, 2 / 9, 2 / 9], rtol=1e-6)


def test_a_quantile_has_the_slope_from_inside_at_both_ends():
    ends = np.array([0.0, 1.0])
    assert ti.grad(lambda q: np.quantile([1.0, 2, 5], q).sum())(ends).tolist() == [2, 6]
    assert ti.grad(lambda q: np.nanquantile([1, np.nan, 2, 5], q).sum())(ends).tolist() == [2, 6]


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0)])
def test_the_mixed_second_derivative_of_a_power_at_zero(first, second):
    mixed = ti.grad(ti.grad(lambda x, y: x**y, first), second)
    with pytest.raises(FloatingPointError, match="power"):
        mixed(0.0, 1.0)  # 1 + log(x)
    with pytest.raises(FloatingPointError, match="mixed second derivative"):
        ti.hessian(lambda v: (np.stack([v[0], v[0] + 1]) ** v[1]).sum())(np.array([0.0, 1.0]))
    assert mixed(0.0, 2.0) == mixed(0.0, 1.5) == 0


def test_a_power_at_zero_keeps_its_other_second_derivatives():
    assert ti.hessian(lambda x: (x ** np.arange(4.0)).sum())(0.0) == 2
    assert ti.hessian(lambda y: (np.array([0, np.e]) ** y).sum())(1.0) == pytest.approx(np.e)
    guarded = ti.hessian(lambda v: np.where(v[0] > 0, v[0] ** v[1], 0))(np.array([0.0, 1.0]))
    assert not guarded.any()


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.linalg.norm(x, 0), np.array([NAN, 0, -2])),
        (np.nanmedian, np.float32([3e38, NAN, 3.1e38, 3.2e38])),
        (lambda x: np.average(x, weights=np.float16([4e4, 4e4])), np.array([1.0, 3])),
        (lambda x: np.std(x, 0, None, None, 1), np.array([1.0, 3])),
        (lambda x: np.cov(x, x.T, rowvar=False)[0, 1], np.array([[1.0], [3]])),
    ],
)
def test_values_in_unusual_calls_are_numpys(f, x):
    assert f(ti.Tensor(x, requires_grad=True)).item() == ti.jit(f)(x) == f(x)


@np.errstate(over="ignore")
def test_a_slope_that_overflows_before_a_small_gradient_scales_it_is_an_error():
    with pytest.raises(FloatingPointError, match="overflowed on the way back"):
        ti.grad(lambda x: np.log(x**60))(np.float32(4.3))
