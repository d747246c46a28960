"""Every function against SciPy's, to second order, compiled, batched and explained."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy_cases import CASES, function_of

import tinygrad_it as ti
from tinygrad_it.arraylike.dispatch import UFUNCS_BY_NAME
from tinygrad_it.scipy import linalg, signal, special, stats
from tinygrad_it.tensors.scipy_names import OURS

pytestmark = pytest.mark.filterwarnings("error")
each_case = pytest.mark.parametrize("case", CASES)


def loss_of(case, package):
    """A number, as a function of all the inputs in one vector."""
    f, inputs = function_of(case, package)
    edges = np.cumsum([x.size for x in inputs])[:-1]

    def loss(z):
        parts = zip(np.split(z, edges), inputs, strict=True)
        return np.sum(np.sin(f(*[part.reshape(x.shape) for part, x in parts])))

    return loss, np.concatenate(inputs, axis=None)


@each_case
def test_values_are_scipys(case):
    (ours, inputs), (theirs, _) = function_of(case, ti.scipy), function_of(case, scipy)
    assert_allclose(ours(*inputs), theirs(*inputs), 1e-12, 1e-14, strict=True)
    tensors = [ti.Tensor(x, requires_grad=True) for x in inputs]
    assert_allclose(ours(*tensors).numpy(), theirs(*inputs), 1e-12, 1e-14, strict=True)


@each_case
def test_two_derivatives_eagerly_compiled_and_batched(case):
    (loss, z), (scipys, _) = loss_of(case, ti.scipy), loss_of(case, scipy)
    v = np.cos(np.arange(len(z)))
    gradient, step = ti.grad(loss), 1e-7 * v

    def both(z):
        return gradient(z), ti.hvp(loss, z, v)

    first, second = both(z)
    assert_allclose(first @ v, (scipys(z + step) - scipys(z - step)) / 2e-7, 1e-6, 1e-7)
    assert_allclose(second, (gradient(z + step) - gradient(z - step)) / 2e-7, 1e-5, 1e-6)
    batch = np.stack([z, z * 1.01])
    expected = np.stack([(first, second), both(batch[1])], 1)
    assert_allclose(ti.jit(ti.vmap(both), backend="numpy")(batch), expected, 1e-9, 1e-11)


@pytest.mark.parametrize("case", [c for c in CASES if re.search("xlogy|norm.logpdf|binom", c)])
def test_formulas_in_native_code(case):
    loss, z = loss_of(case, ti.scipy)
    f = ti.value_and_grad(loss)
    assert_allclose(np.hstack(ti.jit(f)(z)), np.hstack(f(z)), 1e-11)


@each_case
def test_explain(case):
    f, inputs = function_of(case, ti.scipy)
    tensors = [ti.Tensor(x, requires_grad=True, name=f"w{i}") for i, x in enumerate(inputs)]
    loss = f(*tensors).sum()
    assert "∂loss/∂w0" in str(ti.explain(loss))


def test_explain_spells_the_rule():
    x = ti.Tensor([1.0, 2], requires_grad=True)
    assert "∂L/∂x = psi(x)" in str(ti.explain(scipy.special.gammaln(x).sum()))


def test_a_star_import_gives_scipys_names_with_ours_among_them():
    exec("from tinygrad_it.scipy.special import *", scope := {})
    assert scope["gammaln"] is scipy.special.gammaln
    assert scope["softmax"] is special.softmax is not scipy.special.softmax


def test_every_name_has_a_case_an_error_and_a_line_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "scipy.md").read_text("utf-8")
    called = set(re.findall(r"\w+", " ".join(CASES)))
    names = set(UFUNCS_BY_NAME) - {"psi", "expit", "erf", "erfc", "ndtr"}
    for module in (linalg, signal, special, stats):
        ours = sorted(set(module.__all__) & set(vars(module)))
        assert OURS[module.__name__.rpartition(".")[2]].split() == ours
        names.update(ours)
    assert names <= called
    assert [name for name in {*names, *UFUNCS_BY_NAME} if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    "call",
    [
        "special.logsumexp(v)",
        "special.softmax(v)",
        "special.log_softmax(v)",
        "special.polygamma(1, v)",
        "special.multigammaln(v, 1)",
        "stats.norm.logcdf(1, v)",
        "stats.norm(v, 1).logpdf(0)",
        "stats.t.pdf(v, 3)",
        "stats.poisson.logpmf(2, v)",
        "stats.multivariate_normal.logpdf(v, cov=m)",
        "stats.multivariate_normal([0, 0]).pdf(v)",
        "stats.multivariate_normal(v, m)",
        "stats.dirichlet.logpdf([0.5, 0.5], v)",
        "linalg.solve_triangular(m, v)",
        "linalg.cholesky(m)",
        "linalg.cho_factor(m)",
        "linalg.cho_solve((m, True), v)",
        "linalg.block_diag(m, m)",
        "linalg.expm(m)",
        "integrate.odeint(lambda y, t: y, v, [0, 1])",
        "linalg.sqrtm(m)",
        "optimize.fixed_point(lambda x: x / 2, v)",
        "signal.convolve(m, m)",
        "signal.correlate(m, m)",
    ],
)
def test_scipys_own_names_ours(call):
    v, m = (ti.Tensor(x, requires_grad=True) for x in (np.ones(2), np.eye(2)))
    name = re.match(r"\w+\.\w+", call)[0]
    with pytest.raises(TypeError, match=rf"Use tinygrad_it\.scipy\.{name},"):
        eval(f"scipy.{call}", {"scipy": scipy, "v": v, "m": m})


def test_other_names_are_scipys_own_and_lose_no_gradient():
    assert special.gammaln is scipy.special.gammaln
    assert stats.norm.ppf(0.5, 3) == stats.norm(3, 2).median() == 3
    t = ti.Tensor([0.5], requires_grad=True)
    for call in (stats.gamma(2).cdf, lambda t: stats.chi2.logpdf(t, 2), stats.norm.ppf):
        with pytest.raises(TypeError, match=r"^scipy takes arrays"):
            call(t)


def test_a_frozen_distribution_draws_with_its_present_parameters():
    mean = ti.Tensor([0.0, 0.0])
    ours, theirs = (s.multivariate_normal(mean, seed=3) for s in (stats, scipy.stats))
    assert_allclose(ours.rvs(), theirs.rvs())
    mean += 10
    assert_allclose(ours.rvs(), theirs.rvs() + 10)


def test_another_ufunc_is_not_taken_for_scipys_by_its_name():
    def gamma(v):  # as numba.vectorize would hand it over
        return 1 / np.sqrt(1 - v * v)

    x = ti.Tensor([0.6], requires_grad=True)
    with pytest.raises(TypeError, match="gamma has no derivative rule"):
        x.__array_ufunc__(gamma, "__call__", x)


def test_a_frozen_distribution_pickles_and_keeps_its_generator():
    assert pickle.loads(pickle.dumps(stats.poisson(2))).pmf(k=0) == np.exp(-2)
    ours, theirs = (s.multivariate_normal([1, 2], seed=3) for s in (stats, scipy.stats))
    assert_allclose([ours.rvs(), ours.rvs()], [theirs.rvs(), theirs.rvs()])
    assert_allclose(ours.logpdf([0, 0]), theirs.logpdf([0, 0]))


def test_compiled_code_follows_a_parameter_out_of_its_range_and_back():
    scale, x = ti.Tensor(1.0, requires_grad=True), np.array([1.0, -1])
    f = ti.jit(lambda: stats.gamma(2, scale=scale).logpdf(x))
    for value in (1.0, -1.0, 2.0):
        scale.data = value
        assert_allclose(f().numpy(), scipy.stats.gamma.logpdf(x, 2, scale=value))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve_over_batches_and_channels(mode):
    rng = np.random.default_rng(0)
    images, filters = rng.normal(size=(2, 4, 2, 3)), rng.normal(size=(2, 3, 3, 2))

    def ours(x, w):
        return signal.convolve(x, w, mode, axes=([1, -1], [2, 3]), dot_axes=([2], [0]))

    def one_by_one(x, w):
        def plane(n, j):
            return sum(signal.convolve(x[n, :, i], w[i, j], mode) for i in range(2))

        return np.stack([np.stack([plane(n, j) for j in range(3)]) for n in range(2)])

    def curvature(f):
        return lambda *z: ti.hvp(lambda z: np.sum(np.sin(f(*z))), z, z)[1]

    assert_allclose(ours(images, filters), one_by_one(images, filters), atol=1e-13, strict=True)
    batched = ti.jit(ti.vmap(curvature(ours)), backend="numpy")(images[None], filters[None])
    assert_allclose(batched[0], curvature(one_by_one)(images, filters))


def test_logsumexp_with_weights_of_zero():
    def f(a, b):
        return special.logsumexp(a, b=b)

    for a, b in [([1, 2e3, np.inf], [2, 0, 0]), ([1, 2], [0, 0]), ([-np.inf] * 2, [1, 1])]:
        assert f(a, b) == scipy.special.logsumexp(a, b=b)
        assert_allclose(ti.grad(f)(np.array(a, float), b), np.equal(b, 2))
    assert_allclose(ti.grad(f, 1)(np.array([1.0, 3]), np.array([2.0, 0])), [0.5, np.e**2 / 2])
    assert np.isnan(f([1, 2], [1, -1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: special.multigammaln(x, 3), r"a > \(d - 1\) / 2"),
        (lambda x: stats.dirichlet.logpdf(x, [1, 2]), "must sum to 1"),
        (lambda x: stats.dirichlet.pdf([0.5, 0.5], -x), "alpha must be positive"),
        (lambda x: stats.multivariate_normal.logpdf(x, x, -x), "variance must be positive"),
        (lambda x: stats.multivariate_normal.logpdf(x, x, np.eye(3)), "of its length"),
        (lambda x: stats.multivariate_normal.logpdf(x, np.ones(3)), "must have length 3"),
        (lambda x: linalg.solve_triangular(np.eye(3), x), "one vector of length 3"),
        (lambda x: linalg.solve_triangular(np.eye(2), x, trans=3), "trans must be"),
        (lambda x: linalg.solve_triangular(np.diag(x - 1), x), "singular"),
        (lambda x: linalg.cholesky(np.diag(x * np.inf)), "infs or NaNs"),
        (lambda x: linalg.sqrtm(np.diag(-x)), "not real"),
        (lambda x: linalg.expm(x), "square"),
        (lambda x: signal.convolve(x, np.eye(2)), "as many axes"),
        (lambda x: signal.convolve(x, x, "whole"), "mode must be"),
        (lambda x: signal.convolve(x[None], x[:, None], "valid"), "at least as large"),
        (lambda x: signal.convolve(x, x, dot_axes=([0], [0])), "needs axes"),
    ],
)
def test_bad_input_is_named(call, message):
    for way in (call, ti.jit(call)):
        with pytest.raises(ValueError, match=message):
            way(ti.Tensor(np.ones(2), requires_grad=True))
