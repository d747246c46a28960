"""NumPy's functions at singular points, ties and zeros, and the calls that they refuse."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti
from tinygrad_it.core.graph import topological_order
from tinygrad_it.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error")
norm, det = np.linalg.norm, np.linalg.det
NAN, INF = np.nan, np.inf


def gradient(f, x):
    return ti.grad(lambda x: np.sum(f(x)))(np.array(x, float))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (norm, [0, 0], [0, 0]),
        (lambda x: norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        *[(lambda x, p=p: norm(x, p), [0, 0], [0, 0]) for p in (0, 1, 1.5, 3, INF)],
        *[(lambda x, p=p: norm(x, p), np.zeros((2, 2)), np.zeros((2, 2))) for p in (1, 2, "nuc")],
        (lambda x: norm(x, 3), [0, -2], [0, -1]),
        (lambda x: norm(x, 2), np.eye(2), np.eye(2) / 2),
        (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (np.std, [2.5] * 4, [0] * 4),
        (np.std, [0.1] * 3, [0] * 3),
        (lambda x: np.std(x, 0, ddof=1), [[0.7]] * 7, [[0]] * 7),
        (np.prod, [3, 0, 5], [0, 15, 0]),
        (np.prod, [0, 0, 5], [0, 0, 0]),
        (np.cumprod, [2, 0, 3], [1, 8, 0]),
        (np.max, [7, 1, 7], [0.5, 0, 0.5]),
        (lambda x: np.fmax(x, x), [1], [1]),
        (lambda x: np.fmax(x, NAN), [1], [1]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 2], [0, 0.5, 1, 0]),
        (lambda x: np.sort(x) * [1, 2, 3], [5, 5, 1], [2, 3, 1]),
        (np.median, [4, 1, 3, 2], [0, 0, 0.5, 0.5]),
        (np.nan_to_num, [NAN, INF, 1], [0, 0, 1]),
        (np.nanmean, [NAN, 2, 4], [0, 0.5, 0.5]),
        (np.sinc, [0], [0]),
        (lambda x: np.logaddexp(x, -INF), [-INF, 1], [0, 1]),
        (lambda x: np.einsum("k,k->", x, np.array([4.0])), [1, 2, 3], [4, 4, 4]),
        (lambda x: np.take(x, [2, 0, 2, 2]), [1, 2, 3], [1, 0, 3]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]), [-INF, 0, 1, 2, INF], [0, 2, 3, 3, 0]),
        (lambda x: np.interp(x, [0, 1, 1], [0, 2, 5]), [0.5, 1, 3], [2, 0, 0]),
    ],
)
def test_gradients_at_special_points(f, x, expected):
    assert_allclose(gradient(f, x), expected, 1e-15)


@pytest.mark.parametrize(
    "pick",
    [
        lambda y: np.tril(y),
        lambda y: np.trace(y) + np.diagonal(y, -1),
        lambda y: np.take(y, [0, 2, 3]),
        lambda y: np.take_along_axis(y, np.array([[0, 0], [0, 1]]), 1),
        lambda y: np.sort(y, None)[:3],
        lambda y: np.repeat(y, [1, 0, 2, 1]),
        lambda y: np.delete(y, 1),
        lambda y: np.select([np.isfinite(y)], [y]),
        lambda y: np.einsum("ii->i", y),
        lambda y: np.roll(y, 1)[:, 1] + norm(y, axis=1)[1] + np.cumsum(y, 0)[1, 0],
        np.nan_to_num,
        np.nansum,
    ],
)
def test_an_element_that_is_not_picked_contributes_zero(pick):
    with np.errstate(invalid="ignore"):
        found = gradient(lambda x: pick(np.sqrt(x)), [[1, -1], [4, 9]])
    assert found[0, 1] == 0 and np.isfinite(found).all() and found.any()


@pytest.mark.parametrize(
    ("f", "truth"),
    [
        (lambda x: norm(x) ** 2, 2 * np.eye(2)),
        (lambda x: np.hypot(x[0], x[1]) ** 2, 2 * np.eye(2)),
        (lambda x: np.std(x) ** 2, np.array([[0.5, -0.5], [-0.5, 0.5]])),
        (lambda x: norm(x[None], 2) ** 2, 2 * np.eye(2)),
    ],
)
def test_a_hessian_at_the_tip_of_a_norm_is_right_or_nan(f, truth):
    found = ti.hessian(f)(np.zeros(2))
    assert (np.isnan(found) | np.isclose(found, truth)).all()


@pytest.mark.parametrize("f", [np.prod, np.cumprod])
def test_products_with_zeros_to_third_order(f):
    check_grads(f, np.array([2.0, 0, 3, 0, -1]), order=3)


def leibniz(a):
    """A determinant as the polynomial that it is."""
    n = len(a)
    orders = map(list, itertools.permutations(range(n)))
    return sum(det(np.eye(n)[order]) * np.prod(a[np.arange(n), order]) for order in orders)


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


@pytest.mark.parametrize("fp", [[1, 2, 4, 8], [1, NAN, 4, INF]])
def test_interp_at_its_knots_and_at_nan(fp):
    x, xp = np.array([-INF, 0, 1, 2, INF, NAN]), [0, 1, 1, 2]
    with np.errstate(invalid="ignore"):
        assert_array_equal(np.interp(ti.Tensor(x), xp, fp).numpy(), np.interp(x, xp, fp))


def test_a_median_with_a_nan_is_nan():
    assert_array_equal(np.median(ti.Tensor([[1, NAN, 2], [3, 1, 2]]), 1).numpy(), [NAN, 2])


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


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (np.fft.fft, "np.fft.fft"),
        (np.linalg.eig, "np.linalg.eig"),
        (np.unique, "np.unique"),
        (lambda x: np.add.reduceat(x, [0]), "np.add.reduceat"),
        (lambda x: np.sum(x, where=[True, False]), "where"),
        (lambda x: np.exp(x, where=[True, False]), "where"),
        (lambda x: np.sum(x, initial=1), "initial"),
        (lambda x: np.pad(x, 1, "mean"), "mean"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type"),
        (lambda x: np.ravel(x, "K"), "order"),
        (lambda x: np.average(x, returned=True), "returned"),
        (lambda x: np.insert(np.arange(3), 0, x[0]), "round"),
    ],
)
def test_what_is_not_supported_is_named(f, named):
    with pytest.raises(TypeError, match=rf"{named}.*primitive"):
        f(ti.Tensor(np.eye(2), requires_grad=True))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.take(x, [7]),
        lambda x: np.take(x, np.array([0.5])),
        lambda x: np.take_along_axis(x, np.array([0]), 1),
        lambda x: np.repeat(x, -1),
        lambda x: np.repeat(x, [1, 2], 1),
        lambda x: np.sum(x, 2),
        lambda x: np.sum(x, (0, 0)),
        lambda x: np.sort(x[0, 0]),
        lambda x: np.diagonal(x, 0, 1, 1),
        lambda x: np.diag(x[None]),
        lambda x: np.split(x, 2, 1),
        lambda x: np.stack([x, x.T]),
        lambda x: np.transpose(x, (0,)),
        lambda x: np.einsum("ij,ij", x, x.T),
        lambda x: np.einsum("ii", x),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.interp(0.5, x[0], x[:, 0]),
        lambda x: np.linalg.solve(x[:, :2], x[0]),
        lambda x: np.linalg.cross(x[:, :2], x[:, :2]),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.dsplit(x, 1),
        lambda x: np.vsplit(x[0], 1),
        lambda x: np.rollaxis(x, 0, 5),
        lambda x: norm(x, 3),
        lambda x: norm(x[0], "fro"),
        lambda x: norm(x[None], 2),
        lambda x: np.average(x, weights=[1, 2]),
        det,
    ],
)
def test_what_numpy_refuses_is_refused(f):
    for x in (np.ones((2, 3)), ti.Tensor(np.ones((2, 3)), requires_grad=True)):
        with pytest.raises((ValueError, IndexError, TypeError)):
            f(x)
