"""An infinite gradient of a finite result is the slope's own, or else an error."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the forward pass


def by_backward(f, x):
    x = ti.Tensor(x, requires_grad=True)
    f(x).backward()
    return x.grad


WAYS = [
    by_backward,
    lambda f, x: ti.grad(f)(x),
    lambda f, x: ti.grad(lambda p: f(p["x"]))({"x": x})["x"],
    lambda f, x: ti.jacobian(f)(x),
]
# Each with what the remedy makes of it, and the right gradient.
OVERFLOWS = [
    (lambda p: np.log(p.prod()), lambda p: np.log(p).sum(), np.full(40, 0.1, np.float32), 10),
    (lambda p: np.log(p.prod()), lambda p: np.log(p).sum(), np.full(1030, 0.5), 2),
    (lambda x: np.log(np.exp(-x)), lambda x: np.log(np.exp(-x.astype(float))), np.float32(95), -1),
    (lambda m: np.log(stats.norm.pdf(38, m)), lambda m: stats.norm.logpdf(38, m), 0.0, 38),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("f", "remedied", "x", "right"), OVERFLOWS)
def test_overflow_on_the_way_back_is_an_error(f, remedied, x, right, way):
    with pytest.raises(FloatingPointError, match=r"(?s)overflowed.* at log.*logarithms"):
        way(f, x)
    np.testing.assert_allclose(way(remedied, x), right, rtol=1e-6)
    with np.errstate(invalid="ignore"):
        assert np.isinf(way(f, x)).all()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("f", "x", "right"),
    [
        (lambda x: np.sqrt(x).sum(), np.float32([0, 4]), [np.inf, 0.25]),
        (lambda x: -np.sqrt(x).sum(), np.float64([0, 4]), [-np.inf, -0.25]),
        (lambda x: np.log(x).sum(), np.float32([1e-40, 4]), [np.inf, 0.25]),
        (lambda x: (1 / x).sum(), np.float16([1e-3, 2]), [-np.inf, -0.25]),
        (lambda x: (x * 1e30).sum(), np.float32([1] * 2000), [np.float32(1e30)] * 2000),
    ],
)
def test_a_slope_that_is_infinite_or_out_of_range_is_no_error(f, x, right, way):
    assert way(f, x).tolist() == right


def test_an_infinite_slope_does_not_excuse_an_overflow_beside_it():
    with pytest.raises(FloatingPointError, match="overflowed"):
        ti.grad(lambda x: np.sqrt(x[0]) + np.log(np.exp(-x[1])))(np.float32([0, 95]))


def test_overflow_in_forward_mode_is_an_error():
    def f(x):
        return np.log(np.exp(10 * x)) * np.ones(3, np.float32)

    x = np.float32(8.8)
    with pytest.raises(FloatingPointError, match="overflowed"):
        ti.jvp(f, (x,), (np.float32(1),))
    with pytest.raises(FloatingPointError, match="overflowed"):
        ti.jacobian(f)(x)
    assert ti.jvp(np.sqrt, (0.0,), (1.0,))[1] == np.inf


@pytest.mark.parametrize("wrap", [lambda step: step, ti.jit])
def test_a_step_stores_no_overflow_but_may_clip_an_infinite_slope(wrap):
    w = nn.Parameter(np.float32([1, 1]))
    optimizer = nn.SGD([w], lr=0.5)

    @wrap
    def step(a, b):
        optimizer.zero_grad()
        (np.log(np.exp(-a * w[0])) + np.sqrt(w[1] * b)).backward()
        nn.clip_grad_value([w], 1)
        optimizer.step()

    for _ in range(3):
        w.data = np.float32([1, 0])
        step(np.float32(1), np.float32(1))
        assert w.tolist() == [1.5, -0.5]
    w.data = np.float32([1, 1])
    with pytest.raises(FloatingPointError, match="overflowed"):
        step(np.float32(95), np.float32(1))
    assert w.tolist() == [1, 1]


@pytest.mark.parametrize("wrap", [lambda step: step, ti.jit])
def test_two_passes_do_not_add_up_to_nan(wrap):
    w = nn.Parameter([1.0, 4.0])
    optimizer = nn.SGD([w], lr=1)

    @wrap
    def step():
        optimizer.zero_grad()
        (2 * np.sqrt(w)).sum().backward()
        (-np.sqrt(w)).sum().backward()
        optimizer.step()

    for _ in range(3):
        w.data = [1, 4]
        step()
        assert w.tolist() == [0.5, 3.75]
    w.data = [0, 4]
    with pytest.raises(FloatingPointError, match="inf and -inf"):
        step()
    assert w.tolist() == [0, 4]


def test_an_infinite_result_that_the_seed_weighs_zero_excuses_no_nan():
    x = ti.Tensor([0.0, 2.0], requires_grad=True)
    with pytest.raises(FloatingPointError, match="log"):
        np.log(x).backward([0, 1])
    with pytest.raises(FloatingPointError, match="log"):
        ti.vjp(np.log, x.numpy())[1](np.array([0.0, 1.0]))
    assert x.grad is None
    np.log(x)[1].backward()
    assert x.grad.tolist() == [0, 0.5]
