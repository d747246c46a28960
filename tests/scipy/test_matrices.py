"""Matrix functions at repeated eigenvalues, and solvers on stacks."""

import mpmath as mp
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.scipy import linalg

RNG = np.random.default_rng(0)
WEIGHTS, DIRECTION = RNG.normal(size=(2, 3, 3))
REPEATED = {
    "identity": 2 * np.eye(3),
    "two of three": np.eye(3) + np.outer([0.3, 0.7, 1.1], [0.3, 0.7, 1.1]),
    "nearly": np.diag([9, 1, 9 + 1e-13]),
    "nearly, in a triangle": np.array([[9, 1, 0], [0, 9 + 1e-13, 1], [0, 0, 1]]),
    "defective": 2 * np.eye(3) + np.eye(3, k=1),
}


@pytest.mark.parametrize("name", ["expm", "sqrtm"])
@pytest.mark.parametrize("a", REPEATED.values(), ids=REPEATED)
def test_repeated_eigenvalues(name, a):
    def f(t):
        return np.sum(WEIGHTS * getattr(linalg, name)(a + t * DIRECTION))

    def exactly(t):
        result = getattr(mp, name)(mp.matrix(a) + t * mp.matrix(DIRECTION))
        return np.sum(WEIGHTS * np.array(result.tolist()))

    with mp.workprec(150):
        step = mp.ldexp(1, -40)
        behind, at, ahead = map(exactly, (-step, 0, step))
        expected = at, (ahead - behind) / (2 * step), (ahead - 2 * at + behind) / step**2
    assert_allclose([f(0.0), ti.grad(f)(0.0), ti.hessian(f)(0.0)], np.float64(expected), 1e-11)


@pytest.mark.parametrize(("dtype", "size"), [(np.float64, 1e250), (np.float32, 1e30)])
def test_the_size_of_a_gradient_costs_expm_no_digits(dtype, size):
    expected = scipy.linalg.expm_frechet(DIRECTION.T, WEIGHTS, compute_expm=False)
    pull = ti.vjp(linalg.expm, DIRECTION.astype(dtype))[1]
    for scale in (size, 1 / size, 0):
        (found,) = pull((scale * WEIGHTS).astype(dtype))
        assert_allclose(found, scale * expected, 1000 * np.finfo(dtype).eps)


def test_a_singular_matrix_has_a_root_but_no_gradient():
    a = np.diag([4.0, 0])
    assert_allclose(linalg.sqrtm(a), a / 2)
    with pytest.raises(FloatingPointError, match="sqrtm"):
        ti.grad(lambda a: linalg.sqrtm(a).sum())(a)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("stacks", [((2,), ()), ((), (2,)), ((2, 1), (3,))])
def test_stacks_of_triangular_systems(stacks, lower):
    a, b = RNG.normal(size=(*stacks[0], 3, 3)) + 3 * np.eye(3), RNG.normal(size=(*stacks[1], 3, 2))
    expected = np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
    assert_allclose(linalg.solve_triangular(a, b, lower=lower), expected, 1e-12)


def test_block_diag_of_nothing_of_integers_and_of_stacks():
    for blocks in [(), ([],), ([1, 2], [[3], [4]]), (np.ones((2, 1, 2)), np.float32(3))]:
        assert_allclose(linalg.block_diag(*blocks), scipy.linalg.block_diag(*blocks), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_sqrtm_has_no_gradient_where_only_rounding_hides_a_singular_matrix(dtype):
    gradient = ti.grad(lambda a: linalg.sqrtm(a).sum())
    for x, y in np.random.default_rng(0).uniform(0.1, 1, (20, 2, 2)):
        for a in np.outer(x, x), np.outer(x, y):
            with pytest.raises((FloatingPointError, np.linalg.LinAlgError)):
                gradient(a.astype(dtype))
    assert np.isclose(gradient(np.diag([1, 1e-10]).astype(dtype))[1, 1], 5e4)


def test_expm_of_a_large_chain_in_float32():
    rates = np.random.default_rng(0).uniform(size=(200, 200))
    rates -= np.diag(rates.sum(1))
    slopes = ti.grad(lambda a: linalg.expm(a)[0, 1])
    np.testing.assert_allclose(slopes(rates.astype(np.float32)), slopes(rates), 0, 1e-8)


@pytest.mark.parametrize(("first", "corner"), [(1e7, 0.5), (1, 1e-5)])
def test_a_root_sees_a_small_asymmetry(first, corner):
    a = np.eye(50, dtype=np.float32)
    a[0, 0], a[1, 2] = first, corner
    assert np.isclose(linalg.sqrtm(ti.Tensor(a))[1, 2].item(), corner / 2, 1e-4, 0)


def test_the_exponential_of_a_matrix_in_mixed_units():
    b, units = np.random.default_rng(0).normal(size=(5, 5)), np.array([1e8, 1, 1e-8, 1e4, 1e-4])
    ratios = units[:, None] / units
    for g in np.eye(25).reshape(-1, 5, 5):
        (found,) = ti.vjp(lambda b: linalg.expm(b * ratios) / ratios, b)[1](g)
        assert_allclose(found, scipy.linalg.expm_frechet(b.T, g)[1], atol=1e-5)
