"""A gradient that leaves its dtype's range on the way back is the same compiled as eagerly."""

import numpy as np
import pytest
from twins import on_both_backends

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

pytestmark = on_both_backends
SLOPE = np.exp(-60.0)
FAR, NEAR = np.float32([-60, 1]), np.float32([-30, 1])


def logistic(x):
    return 1 / (1 + np.exp(-x))


def in_scan(x):
    return ti.scan(lambda _, v: (None, logistic(v)), None, x)[1]


def across_steps(x):
    return ti.scan(lambda c, _: ((np.exp(-x), 1 / (1 + c[0])), None), (x * x, x), length=2)[0][1]


def by_products(x):
    return np.exp(-x) @ (np.eye(2, dtype=x.dtype) * 1e-26) * 1e-26


reciprocal = ti.primitive(lambda x: 1 / x, lambda g, out, x: -g * out * out)


def slopes(f):
    return ti.grad(lambda x: f(x).sum())


@pytest.mark.parametrize(
    "f",
    [
        slopes(logistic),
        slopes(lambda x: (1 + np.exp(-x)) ** -1),
        slopes(lambda x: np.exp(-x) * 1e-26 * 1e-26),
        slopes(by_products),
        slopes(slopes(logistic)),
        slopes(lambda x: reciprocal(1 + np.exp(-x))),
        lambda x: ti.jacobian(logistic)(x)[0],
        slopes(in_scan),
        slopes(across_steps),
        slopes(ti.vmap(logistic)),
        ti.vmap(ti.grad(logistic)),
        lambda x: ti.scan(lambda _, v: (None, ti.grad(logistic)(v)), None, x)[1],
    ],
)
def test_a_call_that_would_lose_a_gradient_runs_eagerly(f, backend):
    compiled = ti.jit(f, backend=backend)
    compiled(np.float32([1, 2]))
    with pytest.warns(EagerWarning, match="huge float32"):
        assert abs(compiled(FAR)[0]) == pytest.approx(SLOPE, rel=0.4, abs=0)
        np.testing.assert_array_equal(compiled(FAR), f(FAR))
    compiled(np.float32([1, 2]))
    assert compiled.backend == backend


@pytest.mark.parametrize(
    "make",
    [
        lambda jit: jit(logistic),
        lambda jit: jit(in_scan),
        lambda jit: jit(across_steps),
        lambda jit: ti.vmap(across_steps),
        lambda jit: lambda x: 1 / jit(lambda x: 1 + np.exp(-x))(x),
        lambda jit: lambda x: jit(lambda y: 1 / y)(1 + np.exp(-x)),
    ],
)
def test_a_pass_through_a_compiled_call_is_repeated(make, backend):
    f = make(lambda f: ti.jit(f, backend=backend))
    assert slopes(f)(FAR)[0] == pytest.approx(SLOPE, rel=1e-5, abs=0)


def test_a_step_stores_the_eager_gradient(backend):
    w = nn.Parameter(FAR)
    with pytest.warns(EagerWarning):
        ti.jit(lambda: logistic(w).sum().backward(), backend=backend)()
    assert w.grad[0] == pytest.approx(SLOPE, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "f",
    [
        logistic,
        lambda x: np.tanh(x * 1e20),
        lambda x: np.exp(-x) * (x > 0),
        lambda x: np.exp(x * 3) * x,
        lambda x: np.exp(x + np.float32([-3e38, 0])),
    ],
)
def test_huge_values_and_harmless_underflow_stay_compiled(f, backend):
    compiled = ti.jit(slopes(f), backend=backend)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(NEAR), slopes(f)(NEAR), rtol=1e-5, atol=1e-37)
    assert compiled.backend == backend
