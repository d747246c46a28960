"""Gradients of matrices that are singular, or nearly so."""

import mpmath as mp
import numpy as np
import pytest
from numpy.linalg import det, lstsq, pinv, qr, svd
from numpy.testing import assert_allclose

import tinygrad_it as ti
from tinygrad_it.testing import check_grads

W = np.random.default_rng(0).normal(size=(5, 3))
DEPENDENT = np.c_[W[:, 0], 0.3 * W[:, 0], W[:, 1]]


@pytest.mark.parametrize("degree", [3, 4])
def test_a_fit_over_years_has_the_gradient_of_one_around_zero(degree):
    x = np.arange(-13.0, 17)
    slopes = ti.grad(lambda t, at: np.polyval(np.polyfit(t, np.sin(x / 9), degree), at))
    assert_allclose(slopes(x + 2003, 2003), slopes(x, 0), atol=1e-5)


def test_the_residual_of_a_close_fit():
    t = np.linspace(0, 1, 30)
    a, b = np.vander(t, 13), np.sin(3 * t)
    assert_allclose(lstsq(ti.Tensor(a, True), b)[1].numpy(), lstsq(a, b)[1], 1e-2)


def test_the_pseudoinverse_of_a_kernel_matrix():
    x = np.linspace(0, 1, 15)

    def surprise(scale):
        kernel = np.exp(-((x[:, None] - x) ** 2) / scale**2) + 1e-10 * np.eye(15)
        return np.sin(3 * x) @ pinv(kernel) @ np.sin(3 * x) + np.linalg.slogdet(kernel)[1]

    assert_allclose(ti.grad(surprise)(0.8), -68.95897, 1e-2)  # from 60 digits


@pytest.mark.parametrize(("dtype", "unit"), [(np.float64, 1e5), (np.float32, 60)])
def test_a_projection_does_not_depend_on_the_units_of_its_columns(dtype, unit):
    units = np.array([unit, 1, 1 / unit], dtype)
    slopes = ti.grad(lambda a: ((a @ pinv(a))[:, :3] * W.astype(dtype)).sum())
    assert_allclose(slopes(W[::-1].astype(dtype) * units) * units, slopes(W[::-1]), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "read", [lambda q, r: q[:, 1], lambda q, r: q @ r, lambda q, r: r[0] ** 2, lambda q, r: r**2]
)
def test_qr_refuses_what_a_dependent_column_leaves_to_rounding(read, dtype):
    with pytest.raises(FloatingPointError, match=r"(?s)combination of earlier.*Drop"):
        ti.grad(lambda a: read(*qr(a)).sum())(DEPENDENT.astype(dtype))


def test_qr_has_no_second_derivative_at_a_dependent_column():
    with pytest.raises(FloatingPointError, match="combination of earlier"):
        ti.hessian(lambda a: (qr(a, "r") ** 2).sum())(DEPENDENT[:, :2])


def test_qr_before_a_dependent_column():
    check_grads(lambda a: qr(a)[0][:, 0], DEPENDENT, order=1)
    assert_allclose(
        ti.grad(lambda a: (qr(a, "r") ** 2).sum())(DEPENDENT[:, :2]), 2 * DEPENDENT[:, :2]
    )


def test_the_factors_of_a_singular_matrix_multiply_to_it():
    def product(a):
        u, s, vt = svd(a)
        return ((u * s) @ vt * W[:3]).sum()

    def determinant(a):
        u, s, vt = svd(a)
        return det(u) * s.prod() * det(vt)

    a = np.array([[1.0, 2, 0], [3, 1, 0], [0.5, 2, 0]])
    assert_allclose(ti.grad(product)(a), W[:3])
    assert_allclose(ti.grad(determinant)(a), ti.grad(det)(a), atol=1e-14)


@pytest.mark.parametrize(("n", "height", "noise"), [(100, 100, 0.01), (200, 1000, 0.5)])
def test_the_determinant_of_a_large_kernel_matrix(n, height, noise):
    x = np.linspace(0, 5, n)
    kernel = height * np.exp(-((x[:, None] - x) ** 2) / 2) + noise * np.eye(n)
    inverse = np.linalg.inv(kernel)
    assert_allclose(ti.grad(lambda a: np.log(det(a)))(kernel), inverse, 0, 1e-8 / noise)


@pytest.mark.parametrize(("bumps", "width"), [(10, 0.5), (20, 0.2), (40, 1.0)])
@pytest.mark.parametrize(
    "fit",
    [
        lambda a, y: lstsq(a, y)[0],
        lambda a, y: pinv(a, 4e-13) @ y,
        lambda a, y: y @ pinv(a.T, 4e-13),
    ],
)
def test_a_fit_of_many_points_by_bumps_that_overlap(fit, bumps, width):
    x = np.linspace(0, 1, 2000)
    y = np.sin(9 * x) + 0.1 * np.random.default_rng(0).normal(size=2000)

    def error(width):
        a = np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, bumps)) / width) ** 2)
        return ((a @ fit(a, y) - y) ** 2).sum()

    slope = (error(1.01 * width) - error(0.99 * width)) / (0.02 * width)
    assert_allclose(ti.grad(error)(width), slope, 0.01, 1e-3)
    assert_allclose(ti.jvp(error, (width,), (1.0,))[1], slope, 0.01, 1e-3)


def test_a_fit_that_inverts_rounding_is_refused_until_more_is_cut_off():
    rng = np.random.default_rng(100)
    x = np.sort(rng.uniform(0, 1, 100))
    y = np.sin(9 * x) + 0.1 * rng.normal(size=100)

    def error(width, y=y, rcond=None):
        a = np.exp(-0.5 * (x[:, None] - np.linspace(0, 1, 30)) ** 2 / width**2)
        return ((a @ lstsq(a, y, rcond)[0] - y) ** 2).sum()

    for slope in ti.grad(error), lambda width: ti.jvp(error, (width,), (1.0,)):
        with pytest.raises(FloatingPointError, match="rcond=1e-10"):
            slope(0.3)  # at a condition number of 3e13
    assert np.isfinite(ti.grad(error, 1)(0.3, y)).all()
    slope = (error(0.3003, y, 1e-10) - error(0.2997, y, 1e-10)) / 0.0006
    assert_allclose(ti.grad(error)(0.3, y, 1e-10), slope, 1e-2)


def test_units_alone_do_not_make_a_matrix_too_nearly_singular():
    a = np.diag([1, 1e-14])
    assert_allclose(ti.grad(lambda a: np.trace(pinv(a)))(a), -np.diag([1, 1e28]))


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
def test_what_the_default_cutoff_of_many_rows_cuts_is_not_zero(wrap):
    def small(c):  # 10,000 rows have a cutoff of 2.2e-12
        return np.array([[1, 0, 0], [0, 3e-12, 0], [0, 0, 2e-12]]) + c * 1e-12 * np.diag([0, 1], 1)

    def fit(c):
        return lstsq(np.pad(small(c), [(0, 9997), (0, 0)]), np.ones(10_000))[0].sum()

    slope = (fit(1e-3) - fit(-1e-3)) / 2e-3
    assert_allclose(wrap(ti.grad(fit))(0.0), slope, 1e-3)
    assert_allclose(ti.jvp(fit, (0.0,), (1.0,))[1], slope, 1e-3)


def test_the_determinant_of_a_triangle_beside_a_singular_matrix():
    a = np.eye(40) + np.triu(3 * np.random.default_rng(0).normal(size=(40, 40)), 1)
    slopes = ti.grad(lambda stack: det(np.triu(stack)).sum())(np.stack([a, np.diag(np.r_[:40.0])]))
    assert_allclose(slopes[0], np.eye(40), atol=1e-12)
    assert_allclose(slopes[1, 0, 0], np.r_[1:40.0].prod())


@pytest.mark.parametrize("side", [1, -1])
def test_the_characteristic_polynomial_of_a_lopsided_band(side):
    def by_matrix(s):
        return det(s * np.eye(40) - 9 * np.eye(40, k=side) - 0.03 * np.eye(40, k=-side))

    roots = 2 * np.sqrt(0.27) * np.cos(np.arange(1, 41) * np.pi / 41)
    assert_allclose(ti.grad(by_matrix)(1.5), np.prod(1.5 - roots) * np.sum(1 / (1.5 - roots)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("nodes", [np.linspace(1, 1000, 7), np.linspace(1, 20, 12)])
def test_interpolation_through_a_vandermonde_matrix(nodes, dtype):
    a = np.vander(nodes).astype(dtype)
    with mp.workdps(60):
        exact = np.array((mp.matrix(a.tolist()) ** -1).tolist(), float)
    assert_allclose(ti.jacobian(lambda y: np.linalg.solve(a, y))(a[:, -1]), exact, 1e-5)


@pytest.mark.parametrize("diagonal", [[1e20, 1e20, 1e-5], [1e-25, 1e-25, 1e15]])
def test_a_cofactor_that_float32_cannot_hold(diagonal):
    d = np.float32(diagonal)
    assert_allclose(ti.grad(lambda d: np.log(det(np.diag(d))))(d), 1 / d, 1e-6)
