"""`flatten`, `elementwise_grad` and `defvjp`: to second order, batched and compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -1.2, 2.0])
TREE = {"w": [np.arange(4.0).reshape(2, 2), None], "b": (7.0, np.zeros(0))}


def assert_second_derivative(f, expected):
    def diagonal(x):
        return np.diag(ti.hessian(lambda x: np.sum(f(x)))(x))

    assert_allclose(diagonal(X), expected(X))
    batch = np.stack([X, 2 * X])
    assert_allclose(ti.jit(ti.vmap(diagonal), backend="numpy")(batch), expected(batch))


def test_flatten_goes_by_key_and_comes_back_in_the_given_order():
    vector, unflatten = ti.flatten(TREE)
    assert_array_equal(vector, [7, 0, 1, 2, 3])
    assert_array_equal(ti.flatten(dict(reversed(TREE.items())))[0], vector)
    back = unflatten(vector)
    vector[:] = 0  # as an optimizer may
    np.testing.assert_equal(back, TREE)
    assert list(back) == ["w", "b"]
    assert ti.flatten([])[0].shape == (0,)
    with pytest.raises(ValueError, match="vector of 5, not shape"):
        unflatten(X)


def test_both_ways_of_flatten_are_differentiable():
    unflatten = ti.flatten({"b": X[:2], "a": 1.0})[1]

    def f(x):
        tree = unflatten(x)
        return ti.flatten([tree["a"] ** 3, 2 * tree["b"] ** 3])[0]

    assert_second_derivative(f, lambda x: x * [6, 12, 12])


def test_elementwise_grad():
    assert_allclose(ti.elementwise_grad(lambda k, x, n: k * x**n, 1)(2, X, n=3), 6 * X**2)
    assert_second_derivative(ti.elementwise_grad(np.sin), lambda x: -np.cos(x))


def test_defvjp():
    @ti.primitive
    def wave(x, k, shift):
        return np.sin(np.asarray(k * x, float) + shift)

    with pytest.raises(TypeError, match=r"0 rule.*defvjp"):
        ti.grad(wave)(1.0, 2.0, shift=0)
    ti.defvjp(
        wave, lambda out, x, k, shift: lambda g: g * k * wave(x, k, shift=shift + np.pi / 2), None
    )
    assert_second_derivative(lambda x: wave(x, 2.0, shift=1), lambda x: -4 * np.sin(2 * x + 1))
    with pytest.raises(TypeError, match="input 1 is None"):
        ti.grad(wave, 1)(1.0, 2.0, shift=0)
    with pytest.raises(ValueError, match="rules already"):
        ti.defvjp(wave, None, None)
    with pytest.raises(TypeError, match="what primitive returned"):
        ti.defvjp(np.sin, lambda out, x: lambda g: g)


def test_a_rule_that_takes_numbers_out_has_no_second_derivative():
    scale = ti.Tensor(3.0, requires_grad=True)
    cube = ti.primitive(lambda x: x**3, lambda g, out, x: g * 3 * x.item() ** 2)
    assert ti.grad(cube)(2.0) == 12
    with pytest.raises(TypeError, match="would lose a gradient"):
        ti.hessian(cube)(2.0)
    cube = ti.primitive(lambda x: x**3, lambda g, out, x: g * scale.item() * x**2)
    assert ti.hessian(cube)(2.0) == 12
