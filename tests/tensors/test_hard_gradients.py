"""Small inputs that autodiff engines are known to get wrong, each with others of its kind."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti

INF, LN3 = np.inf, math.log(3)
BCE = nn.binary_cross_entropy_with_logits


def assigned(key, new, start=None):
    target = ti.Tensor(np.zeros(2)) if start is None else start
    target[key] = new
    return target


UNSELECTED = [
    (lambda x: np.where(x > 1, np.sqrt(x), 2 * x), [-4, 0, 9], [2, 2, 1 / 6]),
    (lambda x: np.where(x > 0, x * np.log(x), 0), [-1, 0, 1], [0, 0, 1]),
    (lambda x: np.where(x == 0, 1, np.sin(x) / x), [0, np.pi], [0, -1 / np.pi]),
    (lambda x: np.where(x < 50, np.log1p(np.exp(x)), x), [0, 800], [0.5, 1]),
    (lambda x: np.where(x > 0, np.where(x < 3, np.sqrt(x), np.log(x - 3)), 0), [-1, 1], [0, 0.5]),
    (lambda x: np.where([[True, False]], np.sqrt(x)[:, None].T, 0), [4, -1], [0.25, 0]),
    (lambda w: (w / np.array([0.0, 2, 4]))[1:], 3, 0.75),
    (lambda x: np.log(x)[x > 0], [0, 2], [0, 0.5]),
    (lambda x: np.log(x)[[1, 1]], [0, 2], [0, 1]),
    (lambda x: np.concatenate([np.sqrt(x), x])[1:], [-1, 4], [1, 1.25]),
    (lambda x: np.sqrt(x).sum(1)[0], [[1, 4], [-1, 0]], [[0.5, 0.25], [0, 0]]),
    (lambda x: ti.softmax(np.log(x))[0, 0], [[1, 1], [-1, 0]], [[0.25, -0.25], [0, 0]]),
    (lambda x: np.maximum(np.log(x), -5), [0, 2], [0, 0.5]),
    (lambda x: np.log(x).max(), [0, 2], [0, 0.5]),
    (lambda x: assigned(0, 7.0, np.sqrt(x)), [-1, 4], [0, 0.25]),
    (lambda x: assigned(x < 0, 0.0, np.sqrt(x)), [-1, 4], [0, 0.25]),
    (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4] * 200, [0, 0.25] * 200),
]
SINGULAR = [
    (np.linalg.norm, [0, 0], [0, 0]),
    (lambda x: np.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    (np.std, [2.5] * 4, [0] * 4),
    (lambda x: x ** np.array([0.0, 1, 2]), 0, 1),
    (lambda x: x**0 + x**1 + x**2.0, 0, 1),
    (lambda p: np.array([0.0, 3]) ** p, 2, 9 * LN3),
    (lambda p: 0.0**p, 2, 0),
    (np.prod, [3, 0, 5], [0, 15, 0]),
    (np.prod, [0, 0, 5], [0, 0, 0]),
    (lambda x: np.logaddexp(ti.logsumexp(x[:2] - INF), x[2]), [1, 2, 3], [0, 0, 1]),
    (lambda x: ti.softmax(x + np.array([0, 0, -INF]))[0], [1, 1, 1], [0.25, -0.25, 0]),
]
KINKS_AND_TIES = [
    (lambda x: BCE(x, 1.0), 0, -0.5),
    (lambda x: BCE(x, 0.0), 0, 0.5),
    (ti.softplus, 0, 0.5),
    (ti.relu, [0, -0.0], [0, 0]),
    (abs, [0, -0.0], [0, 0]),
    (np.max, [7, 1, 7], [0.5, 0, 0.5]),
    (lambda x: x.min(1), [[1, 1, 1], [0, 2, 0]], [[1 / 3] * 3, [0.5, 0, 0.5]]),
    (lambda x: np.maximum(x, x), 2, 1),
    (lambda x: np.minimum(x, 2), 2, 0.5),
]
INDEXING = [
    (lambda x: x[[2, 0, 2, 2]], [1, 2, 3], [1, 0, 3]),
    (lambda x: x[[2, -1]], [1, 2, 3], [0, 0, 2]),
    (lambda x: x[ti.Tensor([1, 1]), 1:], [[1, 2], [3, 4]], [[0, 0], [0, 2]]),
    (lambda x: x[[]], [1, 2], [0, 0]),
    (lambda v: assigned([1, 1], v), [5, 6], [0, 1]),
    (lambda v: assigned([1, -1], v[::-1]), [5, 6], [1, 0]),
    (lambda v: assigned([1, 1], v), 5, 1),
    (lambda v: assigned(slice(None), v), [[5]], [[2]]),
]
BROADCASTING = [
    (lambda x: x * np.array([10.0, 20, 30]), [[1], [2]], [[60], [60]]),
    (lambda x: x + np.ones((0, 2)), [[1, 2]], [[0, 0]]),
    (lambda x: x @ np.ones((4, 2, 3)), [[[1, 2]]], [[[12, 12]]]),
    (lambda x: np.einsum("k,k->", x, np.array([4.0])), [1, 2, 3], [4, 4, 4]),
    (lambda x: np.array([2.0, 3]) * x, [1, 1], [2, 3]),
    (lambda x: np.float64(3) - x, 1, -1),
    (lambda x: [2.0, 8] / x, [1, 2], [-2, -2]),
    (lambda x: np.array([[2.0, 3]]) @ x, [1, 1], [2, 3]),
]
DTYPES = [
    (lambda x: x * 0.25, [3, 8], [0.25, 0.25]),
    (lambda x: x**-1, [1, 2], [-1, -0.25]),
    (lambda p: np.array([3], np.uint8) ** p, 2, 9 * LN3),
    (lambda p: np.array([3], np.float32) ** p, [2], [9 * LN3]),
    (lambda x: x ** np.array([0, 2], np.uint8), 3, 6),
    (lambda x: np.array([True, False]) * x, 3, 1),
]
SHARED = [(lambda x: (h := 3 * x) * h + 2 * h, 2, 42), (lambda x: x * x * x - x / x, 2, 12)]
CASES = UNSELECTED + SINGULAR + KINKS_AND_TIES + INDEXING + BROADCASTING + DTYPES + SHARED


def by_backward(f, x):
    x = ti.Tensor(x, requires_grad=True)
    f(x).sum().backward()
    return x.grad


def by_grad(f, x):
    return ti.grad(lambda x: f(x).sum())(np.array(x))


def by_recorded_grad(f, x):
    gradient = ti.grad(lambda x: f(x).sum())(ti.Tensor(x, requires_grad=True))
    return gradient.numpy() if isinstance(gradient, ti.Tensor) else gradient


def by_jacobian(f, x):
    return ti.jacobian(lambda x: f(x).ravel())(np.array(x)).sum(0)


@pytest.mark.parametrize("way", [by_backward, by_grad, by_recorded_grad, by_jacobian])
@pytest.mark.parametrize(("f", "x", "expected"), CASES)
@np.errstate(all="ignore")  # NumPy's own warnings, from the forward pass
def test_gradient(f, x, expected, way):
    assert_allclose(way(f, x), np.array(expected, float), 1e-14, 1e-16, strict=True)


@pytest.mark.parametrize(("f", "x", "expected"), CASES)
@np.errstate(all="ignore")
def test_float32_gets_a_float32_gradient(f, x, expected):
    gradient = by_backward(f, np.array(x, np.float32))
    assert_allclose(gradient, np.array(expected, np.float32), 1e-6, 1e-7, strict=True)


@np.errstate(all="ignore")
def test_an_unselected_branch_is_zero_at_every_order():
    f, x, _ = UNSELECTED[0]
    x = np.array(x, float)
    assert_allclose(ti.hessian(lambda x: f(x).sum())(x), np.diag([0, 0, -1 / 108]))
    assert_allclose(ti.jvp(f, (x,), (np.ones(3),))[1], [2, 2, 1 / 6])


@pytest.mark.parametrize(
    ("f", "true"),
    [
        (lambda x: np.sqrt(x) ** 2, 1),
        (lambda x: np.sqrt(x) * np.sqrt(x), 1),
        (lambda x: np.cos(np.sqrt(x)), -0.5),
        (lambda x: np.where(x >= 0, np.sqrt(x) ** 2, 0), 1),
        (lambda x: (np.sqrt(np.stack([x, x])) ** 2)[0], 1),
    ],
)
@np.errstate(invalid="ignore")
def test_a_numeric_zero_hides_no_nan(f, true):
    for gradient in by_backward(f, 0.0), by_recorded_grad(f, 0.0):
        assert np.isnan(gradient) or gradient == true


@np.errstate(invalid="ignore")
def test_hessian_of_the_squared_norm_at_zero_is_not_zero():
    hessian = ti.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(2))
    assert (np.isnan(hessian) | (hessian == 2 * np.eye(2))).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("f", "value", "gradient"),
    [
        (ti.sigmoid, [0, 1], [0, 0]),
        (ti.softplus, [0, 800], [0, 1]),
        (ti.silu, [0, 800], [0, 1]),
        (ti.softmax, [0, 1], [0, 0]),
        (ti.log_softmax, [-1600, 0], [1, -1]),
        (ti.logsumexp, 800, [0, 1]),
        (lambda x: BCE(x, [1, 0]), 800, [-0.5, 0.5]),
        (lambda x: nn.cross_entropy(x, 0), 1600, [-1, 1]),
    ],
)
def test_saturation_is_finite_and_quiet(f, value, gradient, dtype):
    x = np.array([-800, 800], dtype)
    assert_array_equal(f(ti.Tensor(x)).numpy(), value)
    assert_array_equal(by_backward(f, x), gradient)


def test_float16_sums_and_means_of_many_elements():
    assert by_backward(lambda b: np.zeros((4096, 2), np.float16) + b, np.float16([0, 0]))[0] == 4096
    assert by_backward(np.mean, np.ones(2**17, np.float16))[0] == 2.0**-17


def faint(x):
    return np.sum(1 / (1 + np.exp(-x)))


@pytest.mark.parametrize(
    "narrow", [lambda x: x.astype("e"), lambda x: assigned(..., x, ti.Tensor(np.zeros(2, "e")))]
)
def test_float16_between_wider_values_loses_no_slope(narrow):
    x = ti.Tensor([-9.0, -9.0], requires_grad=True)
    faint(narrow(x)).astype(float).backward()
    by_transform = ti.grad(lambda x: faint(narrow(x)).astype(float))(x.numpy())
    assert_allclose([x.grad, by_transform], math.exp(-9), 5e-3)


def test_explanations_and_marks_carry_float16_gradients_as_backward_does():
    from tinygrad_it.testing import grade

    y = faint(x := ti.Tensor(np.float16([-9]), requires_grad=True))
    assert "0.000123" in str(ti.explain(y))
    assert grade(y, {x: [math.exp(-9)]}).passed and not grade(y, {x: [0.0]}).passed
