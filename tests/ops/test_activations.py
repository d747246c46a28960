"""The functions that NumPy lacks: their digits, their derivatives, and their far ends."""

import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf
X = np.random.default_rng(0).normal(0, 1.5, (3, 4))
DEFINITIONS = {
    ti.relu: lambda x: np.maximum(x, 0),
    ti.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    ti.softplus: lambda x: np.logaddexp(0, x),
    ti.silu: lambda x: x / (1 + np.exp(-x)),
    ti.erf: np.vectorize(math.erf),
    ti.gelu: np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    ti.softmax: lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    ti.log_softmax: lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)),
    ti.logsumexp: lambda x: np.log(np.exp(x).sum()),
}
each_function = pytest.mark.parametrize("f", DEFINITIONS, ids=lambda f: f.__name__)


def gradient(f, x):
    return ti.grad(lambda x: np.sum(f(x)))(np.asarray(x))


@each_function
def test_values_and_derivatives(f):
    assert_allclose(f(X), DEFINITIONS[f](X), 1e-13)
    assert_allclose(f([1, -2, 3]), DEFINITIONS[f](np.array([1.0, -2, 3])), 1e-13)
    assert_array_equal(f(ti.Tensor(X)).numpy(), f(X), strict=True)
    check_grads(f, X, order=3)


@each_function
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_stay_narrow(f, dtype):
    x = X.astype(dtype)
    assert f(x).dtype == gradient(f, x).dtype == dtype
    assert_allclose(f(x), f(x.astype(float)), *[4 * np.finfo(dtype).eps] * 2)


@each_function
@pytest.mark.parametrize("x", [[-800.0, 800.0], np.float32([-1e30, 1e30]), [-1e300, 1e300]])
def test_saturation_is_finite_and_quiet(f, x):
    assert np.isfinite(f(x)).all() and np.isfinite(gradient(f, x)).all()


@pytest.mark.parametrize("f", [ti.gelu, ti.silu, ti.softplus])
def test_the_slope_of_a_smooth_ramp_far_out(f):
    assert_array_equal(gradient(f, [-1e20, 1e20]), [0, 1])


@each_function
def test_empty_input(f):
    assert gradient(f, np.zeros((2, 0))).shape == (2, 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_erf_and_gelu_are_accurate_to_rounding(dtype):
    sizes = np.concatenate([np.linspace(0, 12, 20_001), np.logspace(-30, 0, 200)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)  # long enough to be computed in blocks
    wide, eps = x.astype(float), np.finfo(dtype).eps
    assert_allclose(ti.erf(x), DEFINITIONS[ti.erf](wide), 3 * eps)
    # In the left tail, rounding x alone moves the result by x² units.
    exact = DEFINITIONS[ti.gelu](wide)
    assert (abs(ti.gelu(x) - exact) <= 4 * eps * (1 + np.minimum(wide, 0) ** 2) * abs(exact)).all()


def test_erf_and_gelu_at_special_points():
    assert_array_equal(ti.erf([-INF, 0, INF, np.nan]), [-1, 0, 1, np.nan])
    assert_array_equal(ti.gelu([-INF, 0, INF, np.nan]), [0, 0, INF, np.nan])
    assert_allclose(gradient(ti.gelu, [-INF, 0, INF]), [0, 0.5, 1], 1e-15)
    assert ti.erf(0.5) == pytest.approx(math.erf(0.5), rel=1e-15)


@pytest.mark.parametrize("name", ["expit", "erf", "erfc", "ndtr"])
def test_scipys_functions_take_tensors(name):
    f = getattr(pytest.importorskip("scipy.special"), name)
    assert_allclose(f(ti.Tensor(4 * X)).numpy(), f(4 * X), 1e-13)
    check_grads(f, X)


def test_scipy_is_not_imported():
    program = "import sys, tinygrad_it as ti; ti.gelu(1.0); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("axis", [0, -1, (0, 1), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_over_axes(axis, keepdims):
    expected = np.log(np.exp(X).sum(axis, keepdims=keepdims))
    assert_allclose(ti.logsumexp(X, axis, keepdims), expected, 1e-13, strict=True)
    check_grads(lambda x: ti.logsumexp(x, axis, keepdims), X)


@pytest.mark.parametrize(
    ("x", "value", "slopes"),
    [
        ([-INF, -INF], -INF, [0, 0]),
        ([-INF, 2.0], 2, [0, 1]),
        ([INF, 900.0, -INF], INF, [1, 0, 0]),
        ([INF, INF, 0.0], INF, [0.5, 0.5, 0]),
        ([1e18, 1e18], 1e18, [0.5, 0.5]),
        ([np.nan, 1.0], np.nan, [np.nan, np.nan]),
        ([], -INF, []),
    ],
)
def test_logsumexp_at_the_ends(x, value, slopes):
    assert_array_equal(ti.logsumexp(x), value)
    assert_array_equal(gradient(ti.logsumexp, x), slopes)


def test_logsumexp_of_an_empty_axis():
    assert_array_equal(ti.logsumexp(np.zeros((2, 0)), 1), [-INF, -INF])
    assert ti.logsumexp(np.zeros((0, 2)), 1).shape == (0,)


def test_impossible_paths_get_no_gradient_to_second_order():
    def f(x):
        return np.logaddexp(ti.logsumexp(x[:2] - INF), x[2])

    x = np.array([1.0, 2, 3])
    assert_array_equal(ti.grad(f)(x), [0, 0, 1])
    assert_array_equal(ti.hessian(f)(x), np.zeros((3, 3)))


@pytest.mark.parametrize("f", [ti.logsumexp, ti.softmax, lambda x: ti.log_softmax(x)[::2]])
def test_masked_logits(f):
    check_grads(lambda x: f(x + np.array([0, -INF, 0])), X[0, :3])
