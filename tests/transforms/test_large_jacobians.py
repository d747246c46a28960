"""A Jacobian of many passes runs them in batches, and equals one that runs them singly."""

import numpy as np
import pytest
from numpy_cases import DIFFERENTIABLE, function_of

import tinygrad_it as ti
from tinygrad_it.transforms import derivatives as transforms
from tinygrad_it.trees import flatten


@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_batches_equal_single_passes(case, monkeypatch):
    monkeypatch.setattr(transforms.forward, "jacobians", lambda call: None)
    f, arrays = function_of(case)
    jacobian = ti.jacobian(lambda xs: f(*xs))
    singly = flatten(jacobian(arrays))[0]
    monkeypatch.setattr(transforms, "_PASSES_WORTH_TRACING", 2)
    monkeypatch.setattr(transforms, "_ELEMENTS_AT_ONCE", 100)
    for got, wanted in zip(flatten(jacobian(arrays))[0], singly, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize("prepare", [lambda f: f, ti.jit])
def test_an_infinite_slope_stays_in_its_own_row(prepare):
    x = np.arange(50.0)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(prepare(ti.jacobian(np.sqrt))(x), np.diag(0.5 / np.sqrt(x)))


def test_a_batched_hessian_can_be_differentiated():
    w, x = ti.Tensor(2.0, requires_grad=True), np.linspace(0, 1, 50)
    np.trace(ti.hessian(lambda x: np.sum(w**2 * x**3))(x)).backward()
    assert w.grad == pytest.approx(4 * 6 * x.sum())


SPECTRAL = {
    "eigvalsh": np.linalg.eigvalsh,
    "eigh": lambda a: np.linalg.eigh(a)[1] ** 2,
    "svdvals": np.linalg.svdvals,
    "svd": lambda a: np.linalg.svd(a[:-1], full_matrices=False)[2] ** 2,
}


@pytest.mark.parametrize("name", SPECTRAL)
@pytest.mark.parametrize("n", [6, 32])  # with 32, the batch is as long as the matrix
def test_batched_passes_through_a_decomposition_are_those_taken_one_by_one(name, n):
    rng = np.random.default_rng(0)
    a, x, v = rng.normal(size=(n, n)), rng.normal(size=32), rng.normal(size=32)

    def f(x):
        return np.sum(np.sin(SPECTRAL[name](a + np.diag(np.sin(x[:n]) + x[-n:]))))

    assert np.allclose(ti.hessian(f)(x) @ v, ti.hvp(f, x, v))
