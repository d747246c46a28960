"""The distributions at the edge of their support, outside it, and in their tails."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.scipy import signal, special, stats

pytestmark = pytest.mark.filterwarnings("error")
INF, NAN = np.inf, np.nan
POINTS = np.array([-INF, -1, 0, 0.5, 1, 2, 3, 40, NAN])
SHAPES, SCALES, CHANCES = [-1, 0, 0.5, 1, 2, NAN], [-1, 0, 1, 2], [-0.1, 0, 0.3, 1, 1.1, NAN]
PARAMETERS = {
    "norm": [[0, 1, INF], SCALES],
    "t": [[*SHAPES, 1e7, INF], [1], SCALES],
    "laplace": [[0, 1], SCALES],
    "expon": [[0, 1], SCALES],
    "gamma": [SHAPES, [0, 1], SCALES],
    "beta": [SHAPES, SHAPES, [0, 1], SCALES],
    "poisson": [SHAPES, [0, 1]],
    "bernoulli": [CHANCES],
    "binom": [[-1, 0, 2, 2.5, 40], CHANCES],
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_values_are_scipys_everywhere(name):
    arguments = np.array([*itertools.product(POINTS, *PARAMETERS[name])]).T
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    methods = (
        ["pmf"] if hasattr(theirs, "pmf") else ["pdf", "cdf", "sf"][: 1 + 2 * (name == "norm")]
    )
    for method in [*methods, *[f"log{method}" for method in methods]]:
        with np.errstate(all="ignore"):
            expected = getattr(theirs, method)(*arguments)
        assert_allclose(getattr(ours, method)(*arguments), expected, 1e-12, 1e-300, err_msg=method)


def both_derivatives(f, x):
    return ti.grad(f)(x), ti.hessian(f)(x)


@pytest.mark.parametrize(
    ("f", "at", "first", "second"),
    [
        (lambda y: special.xlogy(0, y), 0, 0, 0),
        (lambda y: special.xlogy(0, y), -1, 0, 0),
        (lambda y: special.xlog1py(0, y), -1, 0, 0),
        (special.i0e, 0, 0, 1.5),
        (special.log_ndtr, INF, 0, 0),
        (lambda p: stats.bernoulli.logpmf(0, p), 0, -1, -1),
        (lambda p: stats.bernoulli.logpmf(1, p), 1, 1, -1),
        (lambda p: stats.bernoulli.pmf(1, p), 0, 1, 0),
        (lambda p: stats.bernoulli.pmf(0, p), 1, -1, 0),
        (lambda p: stats.bernoulli.pmf(2, p), 0, 0, 0),
        (lambda p: stats.binom.logpmf(3, 3, p), 1, 3, -3),
        (lambda p: stats.binom.pmf(1, 3, p), 0, 3, -12),
        (lambda p: stats.binom.pmf(1, 3, p), 1, 0, 6),
        (lambda mu: stats.poisson.logpmf(0, mu), 0, -1, 0),
        (lambda mu: stats.poisson.pmf(np.arange(5), mu) @ np.arange(5) ** 2, 0, 1, 2),
        (lambda mu: stats.poisson.logpmf(1.5, mu), 2, 0, 0),
        (stats.expon.logpdf, 0, -1, 0),
        (stats.expon.logpdf, -1, 0, 0),
        (stats.gamma(1).logpdf, 0, -1, 0),
        (stats.gamma(2).pdf, 0, 1, -2),
        (lambda a: stats.gamma.pdf(0, a, scale=a), 1.5, 0, 0),
        (lambda a: np.logaddexp(stats.gamma.logpdf([0, -1, INF], a), a).sum(), 2, 3, 0),
        (stats.beta(1, 3).logpdf, 0, -2, -2),
        (stats.beta(2, 2).pdf, 1, -6, -12),
        (lambda a: stats.beta.pdf([0, 1, 2], a, a).sum(), 1.5, 0, 0),
        (lambda x: stats.dirichlet.pdf(x[None], [2, 2]), 0, 6, -12),
        (lambda x: stats.dirichlet.logpdf(x[None], [1, 3]), 0, -2, -2),
        (lambda s: stats.norm.cdf([-INF, INF], s, s).sum(), 2, 0, 0),
        (lambda s: stats.norm.logcdf(INF, s, s) + stats.norm.pdf(INF, s, s), 2, 0, 0),
        (lambda s: stats.t.pdf(INF, s, s, s), 2, 0, 0),
        (stats.t(INF).logpdf, 2, -2, -1),
        (lambda s: np.where(s > 0, stats.norm.logpdf(0, 0, s), s), -1, 1, 0),
    ],
)
def test_derivatives_at_an_edge(f, at, first, second):
    assert_allclose(both_derivatives(f, np.float64(at)), (first, second), 1e-13, 1e-13)
    found = ti.jit(both_derivatives, backend="numpy")(f, np.float64(at))
    assert_allclose(found, (first, second), 1e-13, 1e-13)


def test_a_parameter_out_of_range_has_no_gradient_either():
    assert np.isnan(ti.grad(lambda p: stats.bernoulli.logpmf(1, p))(1.5))
    assert np.isnan(ti.grad(lambda s: stats.expon.pdf(-1, 0, s))(-2.0))


def test_an_impossible_count_pulls_without_limit():
    with np.errstate(divide="ignore"):
        assert_array_equal(
            ti.grad(lambda p: stats.bernoulli.logpmf([1, 0], p).sum())(np.array([0.0, 1])),
            [INF, -INF],
        )


def log_t(x, df):
    return -mp.log(mp.beta(df / 2, 0.5) * mp.sqrt(df)) - (df + 1) / 2 * mp.log1p(x * x / df)


def log_binom(k, n, p):
    return mp.log(mp.binomial(n, k)) + k * mp.log(p) + (n - k) * mp.log1p(-p)


def log_beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))


@pytest.mark.parametrize(
    ("f", "exactly", "points"),
    [
        (stats.norm.logcdf, lambda *x: mp.log(mp.ncdf(*x)), [(-1e6, 1, 2), (19, 1, 2)]),
        (stats.norm.cdf, mp.ncdf, [(-60, 1, 2)]),
        (stats.laplace.logpdf, lambda x, m, s: -abs(x - m) / s - mp.log(2 * s), [(1e5, 1, 2)]),
        (stats.t.logpdf, log_t, [(1e30, 3), (2, 1e5), (2, 1e-9)]),
        (
            stats.gamma.logpdf,
            lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a),
            [(1e-12, 0.01), (1e9, 3), (1e6, 2e6)],
        ),
        (stats.beta.logpdf, log_beta, [(1e-13, 2, 1e12), (1 - 1e-12, 0.5, 3)]),
        (
            stats.poisson.logpmf,
            lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1),
            [(1e6, 1e-9), (3, 1e9)],
        ),
        (stats.binom.logpmf, log_binom, [(3, 1e12, 1e-12), (900, 1000, 0.01)]),
    ],
)
def test_tails(f, exactly, points):
    for point in points:
        with mp.workprec(120):
            at, units = [*map(mp.mpf, point)], np.eye(len(point), dtype=int).tolist()
            value, slopes = float(exactly(*at)), [float(mp.diff(exactly, at, i)) for i in units]
        found = ti.value_and_grad(lambda x: f(*x))(np.array(point, float))
        assert_allclose(found[0], value, 1e-12)
        assert_allclose(found[1], slopes, 1e-9)


@pytest.mark.parametrize("x", [-300.0, -36.0, 0.0, 36.0, 300.0])
def test_log_expit_keeps_its_curvature_in_both_tails(x):
    assert_allclose(ti.hessian(special.log_expit)(x), -0.25 / np.cosh(x / 2) ** 2, 1e-13)


def test_a_singular_normal_is_zero_off_its_subspace():
    x, cov = [[1, 1], [1, 2]], np.ones((2, 2))
    expected = scipy.stats.multivariate_normal.logpdf(x, None, cov, True)
    assert_allclose(stats.multivariate_normal.logpdf(x, None, cov, True), expected)
    assert expected[1] == -INF


def test_a_slope_has_all_its_digits_beside_small_integers():
    y = np.uint8([3, 200, 255])
    for function, log in (scipy.special.xlogy, np.log), (scipy.special.xlog1py, np.log1p):
        assert_allclose(ti.elementwise_grad(function)(np.ones(3), y), log(y.astype(float)), 1e-14)


def test_a_convolution_keeps_its_tails_where_scipys_does():
    bell = np.exp(-(np.linspace(-12, 12, 2001) ** 2))

    def slope(convolve):
        return ti.grad(lambda power: np.log(convolve(bell**power, bell)[400:1000]).sum())(1.0)

    assert np.isclose(slope(signal.convolve), slope(np.convolve))


@pytest.mark.parametrize("order", [1, -1])
def test_the_gradient_of_a_convolution_keeps_its_tails_too(order):
    steps = np.add.outer(np.arange(10), np.arange(10))

    def total(rate, convolve=signal.convolve):
        return np.log(convolve(*[np.exp(-3 * rate * steps), np.exp(-steps[:5, :5] / 5)][::order]))

    ahead, behind = (total(1 + h, scipy.signal.convolve2d).sum() for h in (1e-5, -1e-5))
    assert np.isclose(ti.grad(lambda rate: total(rate).sum())(1.0), (ahead - behind) / 2e-5)


@pytest.mark.parametrize("add", [np.logaddexp, lambda x, y: special.logsumexp([x, y])])
def test_a_mixture_with_a_chance_of_zero_gets_no_false_zero_in_forward_mode(add):
    with pytest.raises(FloatingPointError):
        ti.jvp(lambda p: add(stats.bernoulli.logpmf(1, p), 0.0), (0.0,), (1.0,))


def test_a_frozen_normal_keeps_the_covariance_that_it_was_given():
    mean, cov = [0, 0], np.eye(2)
    ours, scipys = (module.multivariate_normal(mean, cov) for module in (stats, scipy.stats))
    mean[0], cov[0, 0] = 5, 4
    assert_allclose(ours.logpdf([1, 1]), scipys.logpdf([1, 1]))


def test_a_float32_filter_adds_up_a_large_image():
    image = np.full((700, 700), 0.7, np.float32)
    slopes = ti.grad(lambda w: signal.convolve(image, w, "valid").mean())(np.eye(2, dtype="f"))
    assert_allclose(slopes, 0.7, 1e-5)


def test_weights_that_are_all_zero_do_not_hide_their_slope():
    def total(a, b):  # a step of a Markov chain, whose second state cannot be reached
        return special.logsumexp(special.logsumexp(a[:, None], 0, b))

    a, b = np.array([0, -INF]), np.eye(2)
    assert_allclose(ti.grad(total)(a, b), [1, 0])
    assert_allclose(ti.grad(lambda w: total(a, np.where(b, w, 0)))(b), [[1, 0], [0, 0]])
    with pytest.raises(FloatingPointError, match="NaN"):
        ti.grad(total, 1)(a, b)


def test_a_frozen_normal_keeps_a_computed_covariance():
    def log_density(v, module):
        frozen = module.multivariate_normal([0, 0], cov := v * np.eye(2))
        cov += np.eye(2)
        return frozen.logpdf([1, 1])

    assert_allclose(
        ti.value_and_grad(log_density)(2.0, stats), [log_density(2, scipy.stats), -0.25]
    )


def test_no_write_to_a_distribution_is_lost():
    ours, scipys = stats.norm(1, 2), scipy.stats.norm(1, 2)
    ours.random_state = scipys.random_state = 3
    assert [ours.rvs(), ours.rvs()] == [scipys.rvs(), scipys.rvs()]
    frozen = stats.multivariate_normal([0, 0])
    for target, name in (frozen, "mean"), (ours, "args"), (stats.norm, "random_state"):
        with pytest.raises(AttributeError, match="Pass it"):
            setattr(target, name, 1)
    with pytest.raises(ValueError, match="read-only"):
        frozen.mean[0] = 1


def test_a_full_convolution_multiplies_no_infinity_by_padding():
    found = signal.convolve(ti.Tensor([1, np.inf]), [1.0, 2, 3])
    assert found.tolist() == [1, np.inf, np.inf, np.inf]
