"""Linear algebra at singular, badly scaled and degenerate matrices."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.core.graph import topological_order
from tinygrad_it.testing import check_grads


@np.errstate(invalid="ignore")
def test_equal_eigenvalues():
    def log_determinant(a):
        return np.log(np.linalg.eigh(a).eigenvalues).sum()

    assert_allclose(ti.grad(log_determinant)(2 * np.eye(3)), np.eye(3) / 2)
    assert np.isnan(ti.grad(lambda a: np.linalg.eigh(a)[1].sum())(np.eye(3))).any()


def test_the_pseudoinverse_of_a_low_rank():
    left, right = np.random.default_rng(0).normal(size=(2, 4, 1))
    check_grads(lambda u, v: np.linalg.pinv(u * v.T[:, :3]), left, right)


pytestmark = pytest.mark.filterwarnings("error")


norm, det = np.linalg.norm, np.linalg.det


NAN, INF = np.nan, np.inf


def gradient(f, x):
    return ti.grad(lambda x: np.sum(f(x)))(np.array(x, float))


def leibniz(a):
    """A determinant as the polynomial that it is."""
    n = len(a)
    orders = np.array([*itertools.permutations(range(n))])
    return math.prod(a[i, orders[:, i]] for i in range(n)) @ det(np.eye(n)[orders])


@pytest.mark.parametrize(
    "a", [np.arange(9.0).reshape(3, 3), np.ones((3, 3)), np.diag([0.0, 2, 3]), np.zeros((2, 2))]
)
def test_the_determinant_of_a_singular_matrix_to_third_order(a):
    ours, polynomial = det, leibniz
    for _ in range(3):
        ours, polynomial = ti.jacobian(ours), ti.jacobian(polynomial)
        assert_allclose(ours(a), polynomial(a), atol=1e-13)


def test_the_determinant_of_a_badly_scaled_matrix():
    a = np.random.default_rng(0).normal(size=(3, 3)) * [[1e-20], [1], [1e20]] * [1e8, 1, 1e-8]
    assert_allclose(ti.grad(det)(a), ti.grad(leibniz)(a), 1e-10)


def test_one_bad_matrix_does_not_spoil_the_determinants_of_a_stack():
    with np.errstate(invalid="ignore"):
        found = gradient(det, [[[1, 2], [2, 4]], [[1, 2], [3, 4]], [[NAN, 0], [0, 1]]])
    assert_allclose(found[:2], [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])
    assert np.isnan(found[2]).all()


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.inv,
        np.linalg.cholesky,
        lambda a: np.linalg.slogdet(a)[1],
        lambda a: np.linalg.solve(a, a),
    ],
)
def test_a_singular_matrix_is_an_error_where_there_is_no_derivative(f):
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular|positive definite"):
        gradient(f, np.ones((2, 2)))


def test_cholesky_reads_one_triangle():
    a = np.array([[4.0, NAN], [2, 5]])
    assert_allclose(gradient(lambda a: np.linalg.cholesky(a)[1, 0], a), [[-0.125, 0], [0.5, 0]])


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.einsum("ij,jk,kl->il", a, a, a),
        lambda a: np.einsum("...j,kj", a[None], a),
        lambda a: np.tensordot(a, a, (0, 1)),
        lambda a: np.inner(a, a),
        lambda a: np.dot(a, a[None]),
    ],
)
def test_sums_of_products_are_matrix_products(f):
    result = f(ti.Tensor(np.ones((3, 3)), requires_grad=True))
    used = {node.primitive.name for node in topological_order([result.node]) if node.primitive}
    assert "matmul" in used and not used & {"multiply", "sum"}


def test_an_infinity_does_not_hang_the_svd():
    a = np.stack([np.ones((6, 5)), np.diag([5.0, 4, 3, 2, 1, 0])[:, :5]])
    a[0, 0, 0] = np.inf
    with pytest.raises(np.linalg.LinAlgError, match="infinity"):
        np.linalg.pinv(ti.Tensor(a[0]))
    gradient = ti.grad(lambda a: np.linalg.svdvals(a)[:, 0].sum())
    try:
        np.linalg.svdvals(a)
    except np.linalg.LinAlgError:  # newer NumPy refuses it too
        with pytest.raises(np.linalg.LinAlgError):
            gradient(a)
    else:
        found = gradient(a)
        assert np.isnan(found[0]).all() and found[1].tolist() == (a[1] == 5).tolist()
        assert np.isnan(np.linalg.svd(ti.Tensor(a[0])).U.numpy()).all()
