"""A finite result never gets a NaN gradient."""

import numpy as np
import pytest

import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the forward pass
GAPS = np.array([[1.0, 2], [np.nan, 1]])
FAULTS = [
    (lambda z: 1 / (1 + np.exp(-z)), np.float64([-800]), r"exp.*element \[0\].*ti\.sigmoid"),
    (lambda z: 1 / (1 + np.exp(-z)), np.float32([0, -90]), r"exp.*element \[1\].*ti\.sigmoid"),
    (lambda d: np.sqrt((d**2).sum()), np.zeros(2), r"sqrt.*np\.linalg\.norm"),
    (
        lambda w: (GAPS @ w)[0],
        np.ones(2),
        r"already in the input.*\[1, 0\].*Drop or fill.*X\[rows\] @ W",
    ),
    (lambda w: np.tanh(np.array([[np.inf, 1]]) @ w), np.ones(2), "already in the input"),
]


def by_backward(f, x):
    x = ti.Tensor(x, requires_grad=True)
    f(x).sum().backward()
    return x.grad


WAYS = [
    by_backward,
    lambda f, x: ti.grad(lambda x: f(x).sum())(x),
    lambda f, x: ti.grad(lambda x: f(x).sum())(ti.Tensor(x, requires_grad=True)).tolist(),
    lambda f, x: ti.jacobian(f)(x),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("f", "x", "message"), FAULTS)
def test_it_is_an_error_with_the_remedy_unless_it_is_allowed(f, x, message, way):
    if way is WAYS[2] and "input" in message:  # a gradient that is constant is a plain array
        way = WAYS[1]
    with pytest.raises(RuntimeError, match=f"(?s){message}"):
        way(f, x)
    with np.errstate(invalid="ignore"):
        assert np.isnan(way(f, x)).any()


@pytest.mark.parametrize(
    "call",
    [
        lambda f: ti.jvp(f, (0.0,), (1.0,)),
        lambda f: ti.jacobian(lambda x: f(x) * np.ones(3))(0.0),
        lambda f: ti.jacobian(f)(np.zeros(100)),
        lambda f: ti.hessian(f)(0.0),
    ],
)
def test_so_it_is_in_the_other_transforms(call):
    with pytest.raises(FloatingPointError, match="sqrt"):
        call(lambda x: np.sqrt(x) ** 2)


def test_the_error_leaves_every_gradient_as_it_was():
    a, d = ti.Tensor(1.0, requires_grad=True), ti.Tensor(0.0, requires_grad=True)
    (3 * a).backward()
    with pytest.raises(FloatingPointError):
        (a + np.sqrt(d * d)).backward()
    assert (a.grad, d.grad) == (3, None)


def test_a_leaf_that_nobody_holds_counts_too():
    d = ti.Tensor(0.0, requires_grad=True) * 0.5
    with pytest.raises(FloatingPointError):
        np.sqrt(d * d).backward()


def test_a_result_that_is_not_finite_gets_its_nan():
    assert np.isnan(by_backward(np.sqrt, -1.0))
    assert np.isnan(ti.jvp(np.sqrt, (np.array([-1.0, 4]),), (np.ones(2),))[1]).tolist() == [1, 0]
