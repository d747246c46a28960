"""A gradient that leaves its dtype's range on the way back is right, or else an error."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.scipy import linalg, stats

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


# Underflow


def logistic(x):
    return 1 / (1 + np.exp(-x))


def slope(x):
    return np.exp(-abs(x)) / (1 + np.exp(-abs(x))) ** 2


TAILS = np.array([-85.0, -60, -47, -1, 3])
CASES = [
    (logistic, np.float32(-60), slope(-60.0)),
    (logistic, -700.0, slope(-700.0)),
    (lambda x: logistic(x).sum(), np.float32(TAILS), slope(TAILS)),
    (lambda x: logistic(x) @ np.float32([1e9, 1]), np.float32([0, -80]), [2.5e8, slope(-80.0)]),
    (lambda x: logistic(x.astype(np.float32)), -60.0, slope(-60.0)),
    (lambda x: np.log(np.exp(x).sum()) * 1e-7, np.float32([88, 87]), [7.310586e-8, 2.689414e-8]),
    (lambda x: np.log(np.arctan2(1e-10, x)), np.float32(1e18), -1e-18),
    (lambda x: np.arctan(np.exp(x)).sum(), np.float32([50, 0]), [np.exp(-50), 0.5]),
    (lambda r: 1.3e20 * r / r**3, np.float32(5e12), -2.08e-18),
    (
        lambda x: np.where(x < 0, logistic(x), np.sqrt(x)).sum(),
        np.float32([-60, 4]),
        [slope(-60.0), 0.25],
    ),
    (
        lambda x: logistic(x[0, 0]) + 1e6 * linalg.expm(x[1:, 1:] * np.eye(2, dtype=x.dtype)).sum(),
        np.float32(np.diag([-60, 0, 0])),
        np.diag([slope(-60.0), 1e6, 1e6]),
    ),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("f", "x", "right"), CASES)
def test_a_huge_value_passes_its_gradient_on(f, x, right, way):
    found = way(f, x)
    assert found.dtype == np.result_type(x)
    np.testing.assert_allclose(found, right, rtol=2e-6)


@pytest.mark.parametrize(
    "rule", [lambda g: g, lambda g: np.clip(g, -0.1, 0.1), lambda g: g + 1, np.sign, np.sqrt]
)
def test_a_rule_that_is_not_linear_gets_the_true_gradient(rule):
    changed = ti.primitive(lambda x: x, lambda g, out, x: rule(g))
    found = ti.grad(lambda x: (8 * logistic(changed(x))).sum())(np.float32(TAILS[1:]))
    np.testing.assert_allclose(found, rule(8 * slope(TAILS[1:])), rtol=2e-6)


def test_a_huge_value_passes_its_gradient_through_a_users_primitive():
    exp = ti.primitive(np.exp, lambda g, out, x: g * out)
    inverse = ti.primitive(lambda x: 1 / x, lambda g, out, x: -g * out * out)
    for f in (lambda x: 1 / (1 + exp(-x)), lambda x: inverse(1 + np.exp(-x))):
        found = ti.elementwise_grad(f)(np.float32(TAILS))
        np.testing.assert_allclose(found, slope(TAILS), rtol=2e-6)


@pytest.mark.parametrize(
    ("f", "x", "right"),
    [
        (lambda x: 1e-7 * np.log(np.exp(x)), 88, 1e-7),
        (lambda x: 1e-7 * np.log1p(np.exp(x)), 88, 1e-7),
        (lambda x: 1e-30 * np.sqrt(np.exp(x)), 80, 0.5e-30 * np.exp(40)),
        (lambda x: np.exp(x) ** np.float32(-1), 60, -np.exp(-60)),
        (lambda x: np.arctan2(1, np.exp(x)), 60, -np.exp(-60)),
        (logistic, -60, slope(-60)),
    ],
)
def test_a_large_array_keeps_the_gradient_of_a_huge_value(f, x, right):
    xs = np.ones(2**17, np.float32)
    xs[[5, -1]] = x
    np.testing.assert_allclose(ti.elementwise_grad(f)(xs)[[5, -1]], right, rtol=2e-6)


@pytest.mark.parametrize("copies", [1, 3])
def test_forward_mode_keeps_the_slope_of_a_huge_value(copies):
    x = np.float32(TAILS)
    found = ti.jacobian(lambda x: logistic(np.tile(x, copies)))(x)
    np.testing.assert_allclose(found[:5], np.diag(slope(TAILS)), rtol=2e-6)
    np.testing.assert_allclose(ti.jvp(logistic, [x], [x / x])[1], slope(TAILS), rtol=2e-6)


def test_a_large_jacobian_keeps_the_slope_of_a_huge_value():
    x = np.tile(TAILS, 8)
    np.testing.assert_allclose(ti.jacobian(logistic)(np.float32(x)), np.diag(slope(x)), rtol=2e-6)


def test_a_recorded_gradient_of_a_huge_value_and_its_own_gradient():
    def total(x):
        return logistic(x).sum()

    curvature = slope(TAILS) * -np.tanh(TAILS / 2)
    x = ti.Tensor(np.float32(TAILS), requires_grad=True)
    first = ti.grad(total)(x)
    first.sum().backward()
    np.testing.assert_allclose(first.numpy(), slope(TAILS), rtol=2e-6)
    for found in (x.grad, ti.hessian(total)(x.numpy()).diagonal()):
        np.testing.assert_allclose(found, curvature, rtol=1e-5)
    energy = ti.hessian(lambda r: 1.3e20 * r / r**3)(np.float32(5e12))
    np.testing.assert_allclose(energy, 6 * 1.3e20 / 5e12**4, rtol=1e-5)


def test_an_underflow_of_no_consequence_costs_no_second_pass(monkeypatch):
    calls, (rule,) = [], ti.core.rules.negative.rules
    noted = (lambda *arguments: calls.append(1) or rule(*arguments),)
    monkeypatch.setattr(ti.core.rules.negative, "rules", noted)
    mask, weights = np.float32([0, 0, -1e30]), np.float32([0.3, 0.7, 0.1])
    ti.grad(lambda x: ti.softmax(-x + mask) @ weights + np.exp(x - 200) @ weights)(
        np.float32([0, 100, 0])
    )
    assert len(calls) == 1


@pytest.mark.parametrize("way", [*WAYS, lambda f, x: ti.jit(ti.grad(f))(x)])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.sqrt(x**3), np.float32(1e-20)),
        (lambda x: np.sqrt(x @ x), np.array([3e-200, 4e-200])),
        (lambda x: np.sqrt((x * x).sum()), np.float16([1e-4, 1e-4])),
    ],
)
def test_a_slope_that_is_infinite_only_by_underflow_is_an_error(f, x, way):
    with pytest.raises(FloatingPointError, match=r"(?s)at sqrt.*too small"):
        way(f, x)


@pytest.mark.parametrize("way", WAYS)
def test_an_exact_zero_keeps_its_infinite_slope(way):
    assert way(lambda x: np.sqrt(x * 1e-30).sum(), np.float32([0, 1]))[0] == np.inf


def pull_of_the_sun(r):
    return 1.3e20 * r * (r @ r) ** -1.5


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
@pytest.mark.parametrize(
    ("f", "x", "v"),
    [
        (pull_of_the_sun, [1.5e11, 7e10, 3e10], [1, 0, 0]),
        (lambda r: np.stack([a := pull_of_the_sun(r), -a]), [1.5e11, 7e10, 3e10], [1, 0, 0]),
        (lambda x: np.exp(-x) * 1e35, [85], [1e-8]),
    ],
)
def test_forward_mode_keeps_the_tangent_of_a_tiny_value(f, x, v, wrap):
    found = wrap(lambda x, v: ti.jvp(f, (x,), (v,))[1])(np.float32(x), np.float32(v))
    np.testing.assert_allclose(found, ti.jvp(f, (np.float64(x),), (np.float64(v),))[1], rtol=1e-5)


def test_explain_keeps_the_gradient_of_a_huge_value():
    x = ti.Tensor(np.float32(-60), requires_grad=True, name="x")
    assert str(ti.explain(1 / (1 + np.exp(-x)))).endswith("= 8.757e-27")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [1e14, 1e20, 1e30])
def test_a_pass_with_both_a_huge_gradient_and_an_underflow(size, way):
    found = way(lambda r: (size * (1 / r**3)).sum(), np.float32([4e12]))
    np.testing.assert_allclose(found, -3 * size / 4e12**4, rtol=1e-5)
