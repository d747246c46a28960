"""Above 256 KB, NumPy's operators write into an operand that looks like a temporary."""

import operator

import numpy as np
import pytest

import tinygrad_it as ti

N = 100_000


@pytest.mark.parametrize(
    ("operation", "on_left", "on_right"),
    [(operator.mul, 3, 3), (operator.truediv, -3 / 4, 1 / 3), (operator.pow, 9 * np.log(3), 12)],
)
def test_a_large_plain_operand_keeps_its_values(operation, on_left, on_right):
    array, x = np.full(N, 3.0), np.full(N, 2.0)
    np.testing.assert_allclose(ti.grad(lambda x: operation(array, x).sum())(x), on_left)
    np.testing.assert_allclose(ti.grad(lambda x: operation(x, array).sum())(x), on_right)
    assert (array == 3).all() and (x == 2).all()


def test_second_derivatives_of_a_large_function():
    x, v = np.random.default_rng(0).standard_normal((2, N))
    product = ti.hvp(lambda x: np.sum(100 * (1 - x**2) ** 2), x, v)
    np.testing.assert_allclose(product, (1200 * x**2 - 400) * v, atol=1e-9)


def test_the_gradient_goes_to_the_write_that_stays_in_any_layout():
    places = np.random.default_rng(0).integers(0, 400, (120, 100)).T
    values = np.arange(1.0, 12_001).reshape(120, 100).T
    new, image = ti.Tensor(values, True), ti.Tensor(np.zeros(400))
    image[places] = new
    image.sum().backward()
    assert np.array_equal(new.grad, np.isin(values, image.numpy()))


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_a_favourite_row_of_a_large_float32_table(n):
    rows = np.maximum(np.arange(-7 * n, 3 * n), 0)
    slopes = ti.grad(lambda table: table[rows].mean())(np.zeros(500_000, np.float32))
    assert np.isclose(slopes[0], 0.7 + 0.1 / n, 1e-6, 0)
