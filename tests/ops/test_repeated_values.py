"""`eigh` and `svd` never divide by a gap that is only rounding."""

import numpy as np
import pytest
from numpy.linalg import eigh, eigvalsh, svd, svdvals
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.testing import check_grads

RNG = np.random.default_rng(0)
A = np.array([0.3, 0.7, 1.1])
TURN = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
REMEDY = r"(?s)repeated eigenvalue or singular value.*cholesky"


def spiked(a):
    return np.outer(a, a) + np.eye(3, dtype=a.dtype)


def whitening(a):
    w, v = eigh(spiked(a))
    return ((v / np.sqrt(w)) @ v.T)[0, 1]


def logarithm(a):
    """At the identity the vectors get a gradient of exactly 0, and yet they matter."""
    w, v = eigh(a)
    return ((v * np.log(w)) @ v.T)[1, 0]


def nearest_rotation(a):
    u, _, vt = svd(a)
    return (u @ vt)[0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("derivative", "x"),
    [
        (ti.grad(whitening), A),
        (ti.grad(logarithm), np.eye(2)),
        (ti.grad(nearest_rotation), TURN),
        (lambda a: ti.jvp(whitening, (a,), (a[::-1],))[1], A),
        (ti.hessian(lambda a: (eigvalsh(spiked(a)) ** 3).sum()), A),
        (ti.hessian(lambda a: (svdvals(a) ** 3).sum()), TURN),
        (ti.hessian(lambda a: eigh(spiked(a))[1][0, -1] ** 2), A),
        (ti.grad(lambda a: svd(a, full_matrices=False)[0][0, 1]), np.outer(A, [1, 3])),
    ],
)
def test_a_vector_that_is_not_unique_is_an_error(derivative, x, dtype):
    with pytest.raises(FloatingPointError, match=REMEDY):
        derivative(x.astype(dtype))


def test_compiled_and_mapped_it_is_nan():
    assert np.isnan(ti.jit(ti.grad(whitening))(A)).all()
    with np.errstate(invalid="ignore"):
        found = ti.vmap(ti.grad(logarithm))(np.array([np.eye(2), np.diag([1.0, 2])]))
    assert_allclose(found[:, 1, 0], [np.nan, np.log(2)])


def test_diagnose_names_the_cause():
    report = str(ti.diagnose(whitening(ti.Tensor(A, requires_grad=True))))
    assert "repeated eigenvalue" in report and "learning rate" not in report


@pytest.mark.parametrize("a", [np.diag([1.0, 1, 5]), (TURN * [1, 1, 5]) @ TURN.T, np.outer(A, A)])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: (eigh(a)[1][:, -1] @ A) ** 2,
        lambda a: (svd(a)[0][:, 0] @ A) * (svd(a)[2][0] @ A[::-1]),
        lambda a: np.exp(eigh(a)[0]).sum(),
    ],
)
def test_what_is_well_separated_has_its_gradient(f, a):
    check_grads(f, a, order=1)
    assert_allclose(ti.jit(ti.grad(f))(a), ti.grad(f)(a), atol=1e-12)


def test_the_null_vector_of_a_tall_matrix_is_unique():
    check_grads(lambda a: svd(a, full_matrices=False)[2][-1, 0] ** 2, np.outer(A, [1, 3]), order=1)


def test_an_ordinary_spectrum_in_float32_is_no_error():
    def f(a):
        w, v = eigh(a)
        return ((v * np.exp(w)) @ v.T)[0].sum()

    turn = np.linalg.qr(RNG.normal(size=(200, 200)))[0]
    a = ((turn * RNG.random(200)) @ turn.T).astype(np.float32)
    exact = ti.grad(f)(a.astype(float))
    assert_allclose(ti.grad(f)(a), exact, atol=1e-3 * abs(exact).max())


def through_eigh(a):
    w, v = eigh(a)
    return ((v / np.sqrt(w)) @ v.T)[0, 1]


def through_svd(a):
    u, s, vt = svd(a)
    return ((u * np.exp(s)) @ vt)[0, 1]


@pytest.mark.parametrize("f", [through_eigh, through_svd, lambda a: eigh(a)[1][0, 1] ** 2])
@pytest.mark.parametrize(
    "slope", [lambda f, a: ti.grad(f)(a), lambda f, a: ti.jvp(f, (a,), (np.ones_like(a),))[1]]
)
def test_close_values_in_float32_give_two_digits_or_an_error(f, slope):
    refused = []
    for gap in np.geomspace(1.3e-6, 1e-4, 12):
        a = ((TURN * [0.5, 1.1, 1.1 + gap]) @ TURN.T).astype(np.float32)
        exact = slope(f, a.astype(float))
        try:
            assert_allclose(slope(f, a), exact, atol=0.02 * abs(exact).max())
        except FloatingPointError:
            refused.append(gap)
    assert refused and max(refused) < 1.2e-5


def test_the_error_for_close_values_names_float32():
    with pytest.raises(FloatingPointError, match="too close for float32"):
        ti.grad(through_eigh)(((TURN * [0.5, 1.1, 1.100002]) @ TURN.T).astype(np.float32))


@pytest.mark.parametrize("digits", [3, 5, 8, 10])
def test_a_second_derivative_through_close_values_is_right_or_an_error(digits):
    def by_svd(a):
        u, _, vt = svd(a)
        return (u @ vt)[0, 1]

    def by_newton(a):
        for _ in range(4):
            a = (a + np.linalg.inv(a).T) / 2
        return a[0, 1]

    a = TURN.round(digits)
    assert_allclose(ti.grad(by_svd)(a), ti.grad(by_newton)(a), atol=1e-12)
    if digits < 7:
        assert_allclose(ti.hessian(by_svd)(a), ti.hessian(by_newton)(a), atol=1e-4)
    else:
        with pytest.raises(FloatingPointError, match=r"first\s+half"):
            ti.hessian(by_svd)(a)


def test_vectors_from_the_upper_triangle_have_numpys_signs():
    for a in np.random.default_rng(1).normal(size=(5, 4, 4)):
        assert_allclose(eigh(ti.Tensor(a), "U")[1].numpy(), eigh(a, "U")[1])
    check_grads(lambda a: eigh(a, "U")[1] ** 2, a)
