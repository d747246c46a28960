"""`fixed_point`, against equations whose solutions are known."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.scipy import optimize

pytestmark = pytest.mark.filterwarnings("error")
Z = np.array([2.0, 0.3, 1.5])


def step(x, square, pull):
    return [(x[0] + square / x[0]) / 2, pull["by"] * (x[1] + x[0])]


def solved(z):
    return optimize.fixed_point(step, [z[2], 0], (z[0], {"by": z[1]}), 1e-13, method="iteration")


def exact(z):
    return np.sqrt(z[0]) * np.stack([1, z[1] / (1 - z[1])])


def derivatives(f):
    def loss(z):
        return np.sum(np.sin(f(z)))

    return lambda z: (f(z)[1] + z, ti.grad(loss)(z), ti.hvp(loss, z, z))


def test_two_derivatives_eagerly_compiled_and_batched():
    assert_allclose(derivatives(solved)(Z), derivatives(exact)(Z), 1e-10)
    batch = np.stack([Z, 0.9 * Z])
    found = ti.jit(ti.vmap(derivatives(solved)), backend="numpy")(batch)
    assert_allclose(found, ti.vmap(derivatives(exact))(batch), 1e-10)


def test_a_search_that_starts_at_the_solution_has_the_same_gradient():
    def root(a):
        return optimize.fixed_point(lambda x, a: x - (x * x - a) / 20, 2, (a,))

    assert root(5.0) == scipy.optimize.fixed_point(lambda x: x - (x * x - 5) / 20, 2.0)
    assert_allclose([ti.grad(root)(4.0), ti.grad(ti.grad(root))(4.0)], [1 / 4, -1 / 32])
    assert "fixed_point" in str(ti.explain(root(ti.Tensor(4.0, requires_grad=True))))
    assert optimize.minimize is scipy.optimize.minimize


def test_what_would_give_a_wrong_gradient_is_an_error():
    def each(k):
        return [optimize.fixed_point(lambda x, k: x / 2 + k * u, 0, (k,)) for u in (1, 2)]  # noqa: B023

    with pytest.raises(TypeError, match="Pass that in args"):
        ti.grad(lambda k: optimize.fixed_point(lambda x: x / 2 + k, 0))(1.0)
    for k in (1.0, 0.0):
        with pytest.raises(ValueError, match="has changed since"):
            ti.grad(lambda k: sum(each(k)))(k)
    with pytest.raises(ValueError, match="nearby are fixed too"):  # every x is a solution
        ti.grad(lambda k: optimize.fixed_point(lambda x, k: k * x, 1, (k,), method="iteration"))(
            1.0
        )
    with pytest.raises(ValueError, match="x0 of func's shape"):
        ti.grad(lambda k: optimize.fixed_point(lambda x, k: x / 2 + k, 0, (k,)).sum())(Z)
    with pytest.raises(TypeError, match=r"\.item\(\) or"):
        ti.grad(lambda k: optimize.fixed_point(lambda x, k: k * np.cos(x.item()), 1, (k,)))(1.0)


def test_a_markov_chain_has_a_gradient_once_it_is_normalised():
    def first_share(step, a, start):
        chain = np.block([[1 - a, a], [0.3, 0.7]])
        return optimize.fixed_point(step, start, (chain,), method="iteration")[0]

    slope, start = ti.grad(first_share, 1), np.array([0.5, 0.5])
    assert_allclose(slope(lambda p, P: p @ P / p.sum(), 0.1, start), -0.3 / 0.4**2, 1e-6)
    for position in (1, 2):
        with pytest.raises(ValueError, match="nearby are fixed too"):
            ti.grad(first_share, position)(lambda p, P: p @ P, 0.1, start)
