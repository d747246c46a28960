"""What someone used to PyTorch, JAX or SciPy tries first works, or says what to write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti
from tinygrad_it.testing import check_grads

T = ti.Tensor(np.ones((2, 3, 3)), requires_grad=True)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: T.view(6, 3), r"t\.reshape"),
        (lambda: T.masked_fill, r"np\.where"),
        (lambda: T.transpose(-2, -1), "swapaxes"),
        (lambda: T.flatten(1), r"reshape\(len\(t\), -1\)"),
        (lambda: T.sum().backward(create_graph=True), r"tinygrad_it\.grad"),
        (lambda: np.linalg.cholesky(T), r"1e-6 \* np\.eye\(3\)"),
        (lambda: np.linalg.svd(T[:, 1:]), "full_matrices=False"),
        (lambda: np.asarray(T), "not scipy.linalg"),
        (lambda: nn.ModuleList, "plain list"),
        (lambda: nn.Conv2d(1, 1, 2, padding="same"), "odd kernel_size"),
        (lambda: nn.Conv2d(1, 1, 3)(T), r"x\[:, None\]"),
        (lambda: nn.cross_entropy(T[:, 1:], np.zeros((2, 3), int)), "last axis"),
        (lambda: ti.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: ti.grad(np.sin, has_aux=True)(1.0), "must return"),
        (lambda: ti.grad(lambda x: ((x, x), x), has_aux=True)(1.0), "must return"),
    ],
)
def test_a_foreign_spelling_is_answered_with_ours(call, advice):
    with pytest.raises((AttributeError, TypeError, ValueError), match=advice):
        call()


def test_absent_methods_stay_absent():
    assert not hasattr(T, "view") and not hasattr(ti.Tensor, "view")


def test_same_padding():
    assert nn.Conv2d(2, 4, (3, 5), padding="same")(T).shape == (4, 3, 3)
    assert nn.Conv2d(2, 4, 3, padding="valid")(T).shape == (4, 1, 1)


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_other_results_beside_a_gradient(transform):
    def f(x):
        return x**3, {"square": x**2, "positive": x > 0}

    others = {"square": 4, "positive": True}
    assert transform(ti.grad(f, has_aux=True))(2.0) == (12, others)
    assert transform(ti.value_and_grad(f, has_aux=True))(2.0) == ((8, others), 12)
    assert transform(ti.grad(lambda x: ti.grad(f, has_aux=True)(x)[1]["square"]))(5.0) == 10


def test_equal_eigenvalues():
    def log_determinant(a):
        return np.log(np.linalg.eigh(a).eigenvalues).sum()

    assert_allclose(ti.grad(log_determinant)(2 * np.eye(3)), np.eye(3) / 2)
    assert np.isnan(ti.grad(lambda a: np.linalg.eigh(a)[1].sum())(np.eye(3))).any()


def test_the_pseudoinverse_of_a_low_rank():
    left, right = np.random.default_rng(0).normal(size=(2, 4, 1))
    check_grads(lambda u, v: np.linalg.pinv(u * v.T[:, :3]), left, right)


@pytest.mark.parametrize("n", [49, 201])
@pytest.mark.parametrize("part", [np.tril, np.triu, lambda a: np.tril(a, 30), np.asarray])
def test_large_triangular_systems(part, n):
    rng = np.random.default_rng(0)
    a, b = part(rng.normal(size=(n, n))) + n**0.5 * 2 * np.eye(n), rng.normal(size=(n, 2))
    assert_allclose(np.linalg.inv(ti.Tensor(a)).numpy(), np.linalg.inv(a), atol=1e-14)
    assert_allclose(np.linalg.solve(ti.Tensor(a), b).numpy(), np.linalg.solve(a, b), atol=1e-14)
    a[-1] = 0
    for singular in (np.linalg.inv, lambda a: np.linalg.solve(a, b)):
        with pytest.raises(np.linalg.LinAlgError):
            singular(ti.Tensor(a))


def test_filling_a_diagonal_keeps_both_gradients():
    a, value = ti.Tensor(np.ones((2, 2)), True), ti.Tensor(3.0, True)
    np.fill_diagonal(filled := 2 * a, value)
    filled.sum().backward()
    assert_array_equal(a.grad, [[0, 2], [2, 0]])
    assert value.grad == 2
