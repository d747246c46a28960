"""`odeint`, against an equation whose solution is known."""

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.scipy.integrate import odeint

Z = np.array([1.5, 0.7, 0.4, 0.2, 1.1])


def slope(y, t, rates, power):
    return [-rates["decay"] * t**power * y[0], rates["growth"]]


def solved(z):
    return odeint(slope, [z[0], 1.0], [z[3], 0.5, z[4]], ({"decay": z[1], "growth": z[2]}, 1))


def exact(z):
    t = np.stack([z[3], 0.5, z[4]])
    return np.stack([z[0] * np.exp(-z[1] * (t**2 - z[3] ** 2) / 2), 1 + z[2] * (t - z[3])], 1)


def loss(f, scale=1):
    return lambda z: scale * np.sum(np.sin(f(z)))


def test_values_are_scipys():
    expected = scipy.integrate.odeint(
        slope, [1.5, 1], [0.2, 0.5, 1.1], ({"decay": 0.7, "growth": 0.4}, 1)
    )
    assert_allclose(solved(Z), expected, 0)
    assert_allclose(ti.vjp(solved, Z)[0], expected, 0)


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_gradient_in_the_start_the_arguments_and_the_times(scale):
    assert_allclose(ti.grad(loss(solved, scale))(Z), ti.grad(loss(exact, scale))(Z), 1e-5)


def test_second_order():
    assert_allclose(ti.hvp(loss(solved), Z, Z), ti.hvp(loss(exact), Z, Z), 1e-5)


@pytest.mark.filterwarnings("error")
def test_compiled_and_batched():
    gradient, batch = ti.vmap(ti.grad(loss(solved))), np.stack([Z, 0.9 * Z])
    expected = ti.vmap(ti.grad(loss(exact)))(batch)
    assert_allclose(ti.jit(gradient, backend="numpy")(batch), expected, 1e-5)


def test_explain():
    z = ti.Tensor(Z, requires_grad=True, name="z")
    assert "odeint" in str(ti.explain(solved(z).sum()))


@pytest.mark.filterwarnings("ignore")
def test_what_would_give_a_wrong_gradient_is_an_error():
    with pytest.raises(TypeError, match="Pass that in args"):
        ti.grad(lambda k: odeint(lambda y, t: -k * y, 1.0, [0, 1]).sum())(1.0)
    with pytest.raises((ValueError, RuntimeError), match="too stiff"):
        ti.grad(lambda k: odeint(lambda y, t, k: k * (np.cos(t) - y), 0.0, [0, 1], (k,)).sum())(
            50.0
        )
    with pytest.raises(TypeError, match="no gradient with tcrit"):
        odeint(lambda y, t: y, ti.Tensor(1.0, requires_grad=True), [0, 1], tcrit=[1])


def test_a_jump_that_moves_with_the_arguments_is_an_error():
    def dosed(y, t, k, lag):
        return -k * y + (1.0 if t > lag else 0.0)

    by_rate = ti.grad(lambda k: odeint(dosed, 0.0, [0, 2], (k, 1.0))[-1, 0])(1.0)
    assert_allclose(by_rate, 2 / np.e - 1, 1e-5)
    with pytest.raises(ValueError, match="smooth the jump"):
        ti.grad(lambda lag: odeint(dosed, 0.0, [0, 2], (1.0, lag))[-1, 0])(1.0)


def test_a_jump_that_moves_with_the_start_is_an_error():
    with pytest.raises(ValueError, match="smooth the jump"):
        ti.grad(lambda y0: odeint(lambda y, t: [y[1], -np.sign(y[0])], [y0, 0], [0, 3])[-1, 0])(1.0)


def test_a_state_that_is_read_as_a_number_is_an_error():
    with pytest.raises(TypeError, match=r"\.item\(\) or"):
        ti.grad(lambda k: odeint(lambda y, t, k: -k * y.item(), 1.0, [0, 1], (k,))[-1, 0])(1.0)


def test_a_variable_that_has_changed_since_is_an_error_even_if_the_path_does_not_show_it():
    def total(k):
        return sum(odeint(lambda y, t, k: k * u, 0.0, [0, 1], (k,))[-1, 0] for u in (1, 2))  # noqa: B023

    with pytest.raises(ValueError, match="has changed since"):
        ti.grad(total)(0.0)


def test_an_argument_keeps_its_own_arithmetic():
    rates = np.ma.array([1.0, 99.0], mask=[False, True])
    slope = ti.grad(lambda k: odeint(lambda y, t, k, r: k * r.mean(), 0.0, [0, 1], (k, rates))[1])
    assert_allclose(slope(1.0), 1, 1e-6)


def test_so_is_one_whose_effect_is_tiny():
    def total(k):
        t = np.linspace(0, 1, 101)
        return sum(odeint(lambda y, t, k: k * u - y, 1.0, t, (k,))[-1, 0] for u in (1, 2, 3))  # noqa: B023

    with pytest.raises(ValueError, match="has changed since"):
        ti.grad(total)(0.001)


def test_a_pulse_of_no_height_is_not_stepped_over():
    def pulse(y, t, height):
        return height * np.exp(-(((t - 5) / 0.5) ** 2))

    by_height = ti.grad(lambda height: odeint(pulse, 1.0, [0, 10, 20], (height,))[-1, 0])(0.0)
    assert_allclose(by_height, np.sqrt(np.pi) / 2, 1e-5)

    def total(height, **options):
        return odeint(pulse, 1.0, [0, 1000], (height,), **options)[-1, 0]

    with pytest.raises(ValueError, match="narrow pulse, set hmax"):
        ti.grad(total)(0.0)
    assert_allclose(ti.grad(total)(0.0, hmax=1, mxstep=2000), np.sqrt(np.pi) / 2, 1e-5)


@pytest.mark.parametrize(("at", "is_solved"), [(1e-3, True), (5.0, False)])
def test_a_pulse_that_only_one_direction_meets_is_an_error(at, is_solved):
    def pulse(y, t, height):
        return -0.3 * y + height * np.exp(-(((t - at) / 3e-4) ** 2)) / 3e-4

    def total(height, **options):
        return odeint(pulse, 1.0, [0, 5, 10], (height,), **options)[-1, 0]

    assert (total(1.0) - total(0.0) > 0.05) == is_solved
    with pytest.raises((RuntimeError, ValueError), match="narrow pulse, set hmax"):
        ti.grad(total)(1.0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("start", "rate"), [(1e-8, 5.0), (1.0, 18.0), (1e-9, -20.0)])
def test_a_state_near_atol_is_resolved(start, rate):
    def left(z):
        return odeint(lambda y, t, k: -k * y, z[0], [0, 1], (z[1],))[1, 0]

    value, gradient = ti.value_and_grad(left)(z := np.array([start, rate]))
    assert_allclose([value, *gradient], np.exp(-rate) * np.array([start, 1, -start]), 1e-5)
    assert left(z) == value


def test_an_element_that_is_zero_at_the_times_or_only_rounding_is_no_obstacle():
    def turned(y, t, speed):
        return [speed * y[1], -speed * y[0], np.sin(t) + 0.1 - 0.1 - np.sin(t)]

    by_speed = ti.grad(lambda speed: odeint(turned, [0, 1, 0], [0, np.pi], (speed,))[1, 0])
    assert_allclose(by_speed(1.0), -np.pi, 1e-5)


def test_a_second_derivative_across_a_kink_is_an_error():
    def left(rate):
        return odeint(lambda y, t, k: -k * np.minimum(y, 1), 2.0, [0, 5], (rate,))[1, 0]

    assert_allclose(ti.grad(left)(0.45), -5 * np.exp(1 - 5 * 0.45), 1e-5)
    with pytest.raises((RuntimeError, ValueError), match="kink"):
        ti.hessian(left)(0.45)


@pytest.mark.parametrize("is_on", [lambda y, t, at: t > at, lambda y, t, at: y[0] < 2 * at])
def test_a_switch_that_is_not_in_args_is_refused(is_on):
    def f(at):
        return odeint(lambda y, t: is_on(y, t, at) - y, [1.0], [0, 2]).sum() + at

    with pytest.raises(TypeError, match="Pass that in args"):
        ti.grad(f)(0.3)


def test_a_jump_is_noticed_beside_larger_effects():
    def slope(y, t, rate, start):
        return (t > start) - rate * y

    with pytest.raises(ValueError, match="If func jumps"):
        ti.grad(lambda p: odeint(slope, [100.0], [0, 4, 8], tuple(p)).sum())([0.2, 0.5])


@pytest.mark.parametrize(
    "slope",
    [
        lambda y, t, k: 0.01 * (t > 3 * k) - k * y,
        lambda y, t, k: 0.1 * (y < 50) - k * y,
        lambda y, t, k: 0.01 * np.floor(y / 30) - k * y,
        lambda y, t, k: -0.01 * np.sign(y) - k * (y + 100),
    ],
)
def test_a_small_jump_is_noticed_whose_parameter_also_acts_smoothly(slope):
    with pytest.raises(ValueError, match="If func jumps"):
        ti.grad(lambda k: odeint(slope, [100.0], [0, 4, 8], (k,)).sum())(0.2)


@pytest.mark.parametrize(
    "push",
    [
        lambda y, k: np.maximum(y[0] - k, 0),
        lambda y, k: np.tanh(1000 * (k - y[0] / 2)),
        lambda y, k: 1.0 * (y[1] > 1),  # a clock, which nothing moves
    ],
)
def test_what_only_looks_like_a_moving_jump_is_differentiated(push):
    def f(k, solve=odeint, **options):
        def slope(y, t, k):
            return [0.1 * push(y, k) - k * y[0], 1.0]

        return solve(slope, [1.0, 0.0], [0, 2], (k,), **options)[-1, 0]

    ahead, behind = (
        f(0.4 + h, scipy.integrate.odeint, rtol=1e-12, atol=1e-12) for h in (1e-4, -1e-4)
    )
    assert_allclose(ti.grad(f)(0.4), (ahead - behind) / 2e-4, 1e-4)
