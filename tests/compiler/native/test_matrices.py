"""Native linear algebra against LAPACK's."""

from unittest import mock

import numpy as np
import pytest

import tinygrad_it as ti
from tests.helpers.native import assert_same, natively

runtime = pytest.importorskip("tinygrad_it.compiler.native.runtime")
from tinygrad_it.compiler.native.host import HOST  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)


def orthogonal(*shape):
    """Well conditioned, and in need of pivoting."""
    return np.linalg.qr(RNG.normal(size=(*shape, shape[-1])))[0]


def everything(a, b):
    factor = np.linalg.cholesky(a @ np.diag(np.linspace(1, 2, b.shape[-2], dtype=a.dtype)) @ a.mT)
    return [
        *[np.linalg.solve(m, b) for m in (a, a.mT, factor, factor.mT)],
        *[np.linalg.inv(a), *np.linalg.slogdet(a), np.linalg.det(a), factor],
        ti.grad(lambda a: np.linalg.det(a).sum())(a),
    ]


@pytest.mark.parametrize(
    "stack, n, columns, dtype, vector_bytes",
    [
        ((), 1, 1, float, 32), ((), 2, 3, np.float32, 32), ((), 3, 1, float, 16),
        ((), 13, 14, float, 64), ((), 64, 5, np.float32, 32), ((), 37, 29, float, 16),
        ((2, 3), 7, 2, float, 32), ((19,), 3, 2, float, 32), ((5, 4), 4, 1, np.float32, 64),
    ],
)  # fmt: skip
def test_each_operation_runs_without_numpy(stack, n, columns, dtype, vector_bytes):
    a, b = orthogonal(*stack, n).astype(dtype), RNG.normal(size=(*stack, n, columns)).astype(dtype)
    with (
        mock.patch.object(HOST, "vector_bytes", vector_bytes),
        mock.patch.object(runtime.Caller, "__call__", return_value=None),
    ):
        assert_same(everything, a, b, ulps=16, scale=n)


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("stacks", [((), (3, 17)), ((1,), (4,)), ((17, 1), (2,))])
def test_stacks_broadcast(n, stacks):
    from tinygrad_it.scipy.linalg import solve_triangular

    def f(a, b):
        triangles = [solve_triangular(a + 3 * np.eye(n), b, lower=lower) for lower in (False, True)]
        return [np.linalg.solve(a, b), *triangles]

    assert_same(f, orthogonal(*stacks[0], n), RNG.normal(size=(*stacks[1], n, 3)), scale=9)


@pytest.mark.parametrize("shape", [(2,), (3,), (9,), (20, 3)])
def test_doubtful_matrices_get_numpys_own_answers_and_errors(shape):
    def outcome(function, a):
        try:
            return np.array(function(a))
        except np.linalg.LinAlgError as error:
            return np.array(type(error).__name__)

    n, good = shape[-1], orthogonal(*shape)
    good = good @ good.mT
    factors = [RNG.integers(-3, 4, (n, n - 1)) for _ in range(30)]
    bad = [x @ x.T for x in factors] + [x @ x[::-1].T for x in factors] + [np.zeros((n, n))]
    bad += [np.where(np.eye(n, k=-1), value, np.eye(n)) for value in (np.nan, np.inf)]
    solve = lambda a: np.linalg.solve(a, np.ones(n))  # noqa: E731
    for function in (solve, np.linalg.inv, np.linalg.slogdet, np.linalg.det, np.linalg.cholesky):
        (compiled := ti.jit(function))(good)
        for matrix in bad:
            a = good.copy()
            a.reshape(-1, n, n)[-1] = matrix
            got, wanted = outcome(compiled, a), outcome(function, a)
            assert got.dtype == wanted.dtype
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("n", [2, 3, 8])
def test_a_determinants_gradient_at_the_edges(n):
    gradient, u, v = ti.grad(np.linalg.det), orthogonal(n), orthogonal(n)
    for smallest, scale in ((1e-9, 1), (0, 1), (1, 1e-300 ** (1 / (n - 1))), (1, 1e300 ** (1 / n))):
        a = scale * (u * [smallest, *[1] * (n - 1)]) @ v
        wanted = gradient(a)
        np.testing.assert_allclose(natively(gradient, a)[0], wanted, atol=1e-12 * abs(wanted).max())


def test_a_matrix_that_a_loop_does_not_change_is_factorised_before_it():
    def f(a, x):
        return ti.scan(lambda x, _: (np.linalg.solve(a, x), np.linalg.det(a) * x), x, length=5)

    assert_same(f, orthogonal(6), np.ones(6), ulps=16, scale=6)
