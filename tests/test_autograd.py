"""HIPS autograd's names, called as its programs call them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_it import autograd as ag

X = np.array([1.0, 2.0])


def test_the_vector_comes_after_the_arguments():
    product = ag.hessian_vector_product(lambda k, x, *, power: k * np.sum(x**power), 1)
    assert_allclose(product(2.0, X, np.array([1.0, -1.0]), power=3), [12, -24])


def test_a_flattened_function_takes_and_gives_vectors():
    flat, unflatten, start = ag.flatten_func(lambda p, k: k * p["b"] * p["w"], {"w": X, "b": 3.0})
    assert_allclose(flat(start, 2), [6, 12])
    assert_allclose(ag.jacobian(flat)(start, 1), [[1, 3, 0], [2, 0, 3]])
    assert_allclose(unflatten(start)["w"], X)


def test_a_check_finds_a_wrong_rule_in_the_chosen_argument():
    times = ag.primitive(lambda a, b: a * b)
    ag.defvjp(times, lambda out, a, b: lambda g: g * b, lambda out, a, b: lambda g: g)
    ag.check_grads(times, modes=["rev"])(X, 2 * X)
    with pytest.raises(AssertionError, match="wrong"):
        ag.check_grads(times, 1, modes=["rev"])(X, 2 * X)


def test_a_check_that_would_never_run_is_refused():
    with pytest.raises(TypeError, match="second call"):
        ag.check_grads(np.sin, X)


def root(a, tol=1e-12):
    return ag.fixed_point(lambda a: lambda x: (x + a / x) / 2, a, 9.0, lambda x, y: abs(x - y), tol)


def test_a_fixed_point_has_the_derivatives_of_its_equation():
    assert_allclose([root(4.0), ag.grad(root)(4.0), ag.hessian(root)(4.0)], [2, 1 / 4, -1 / 32])


def test_a_search_stops_at_its_tolerance():
    assert root(9.0, tol=5.0) == 5.0


def test_a_maker_reads_what_its_own_call_left_behind():
    slopes = []

    @ag.primitive
    def sine(x):
        slopes.append(np.cos(x))
        return np.sin(x)

    ag.defvjp(sine, lambda out, x: slopes[-1].__mul__)
    assert_allclose(ag.grad(lambda x: sine(sine(x)))(1.0), np.cos(np.sin(1)) * np.cos(1))
