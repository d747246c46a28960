"""Gradients add up until they are cleared or used, and each has its own memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn
import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


def test_a_gradient_has_its_tensors_shape_and_dtype_and_its_own_memory():
    a, b, c = leaf([1, 2]), leaf([1.0, 2]), leaf([[1.0]], dtype=np.float32)
    seed = np.ones((1, 2))
    (a + b + c).backward(seed)
    seed[...] = 9
    a.grad += 1
    assert_array_equal(a.grad, [2.0, 2], strict=True)
    assert_array_equal(b.grad, [1.0, 1], strict=True)
    assert_array_equal(c.grad, np.float32([[2]]), strict=True)


@pytest.mark.parametrize("clear", ["w.grad = None", "w.grad = 0", "w.grad[:] = 0", "w.grad *= 0"])
def test_gradients_add_up_until_cleared(clear):
    w = leaf([1.0, 2])
    assert w.grad is None
    for _ in range(2):
        (w * w).sum().backward()
    assert w.grad.tolist() == [4, 8]
    exec(clear)
    (w * w).sum().backward()
    assert w.grad.tolist() == [2, 4]


def test_a_step_uses_the_gradient_up_and_skips_none():
    w, unused = leaf(8.0), leaf(1.0)
    optimizer = nn.SGD([w, unused], lr=0.25)
    for before in 8, 4, 2:
        (w * w).backward()
        optimizer.step()
        assert (w.grad, w.item()) == (2 * before, before / 2)
    assert (unused.item(), unused.grad) == (1, None)


def test_a_computed_tensor_gets_a_grad():
    w = ti.Tensor(4.0, requires_grad=True) * 0.25
    (w * w).backward()
    assert w.grad == 2


def test_a_gradient_is_handed_over_only_if_nothing_else_sees_it():
    x, y, z = (ti.Tensor(np.ones(shape), requires_grad=True) for shape in ((2, 3), (2, 3), 6))
    total = x + y + z.reshape(2, 3)
    (total * 2).sum().backward()
    for tensor in (z, x, total, y):
        assert (tensor.grad == 2).all()
        tensor.grad[...] = 7
