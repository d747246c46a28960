"""Gradients add up until they are cleared or used, and each has its own memory."""

import sys
from concurrent.futures import ThreadPoolExecutor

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


def test_a_gradient_that_one_optimizer_has_used_is_clipped_for_the_other():
    trunk, a, b = (ti.Tensor(1.0, requires_grad=True) for _ in range(3))
    first, second = nn.SGD([trunk, a], 1.0), nn.SGD([trunk, b], 1.0)
    (3 * trunk + a + 4 * b).backward()
    first.step()
    assert nn.clip_grad_norm([trunk, b], 1) == 5
    second.step()
    np.testing.assert_allclose([trunk.item(), b.item()], [-2.6, 0.2], 1e-5)


def test_a_write_into_a_used_gradient_counts():
    w = ti.Tensor([1.0], requires_grad=True)
    optimizer = nn.SGD([w], lr=0.1)
    w.grad = 0
    for _ in range(5):
        w.grad[:] = 0.5 * w.data
        (w * w).sum().backward()
        optimizer.step()
    np.testing.assert_allclose(w.data, 0.75**5)


@pytest.mark.parametrize(
    "write",
    ["w.grad[:] = 1", "w.grad.fill(1)", "np.copyto(w.grad, 1)", "np.abs(w.grad, out=w.grad)"],
)
def test_so_does_a_write_of_the_numbers_that_were_there(write):
    w = ti.Tensor([1.0], requires_grad=True)
    w.grad = 1
    nn.SGD([w], lr=0.1).step()
    assert repr(w.grad) == "array([1.])" and type(w.grad * 2) is np.ndarray
    exec(write)
    (2 * w).sum().backward()
    assert w.grad == 3


def test_threads_lose_no_gradient():
    w, interval = ti.Tensor(np.ones(2000), requires_grad=True), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [w.sum().backward() for _ in range(500)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert (w.grad == 2000).all()


def test_an_update_that_fails_moves_nothing():
    class Failing(nn.Optimizer):
        def initial_state(self, parameter):
            return np.zeros(parameter.shape)

        def update(self, w, g, total, lr):
            total += g
            if w.size == fails_at:
                raise ZeroDivisionError
            return w - lr * total, total

    a, b = ti.Tensor([1.0], requires_grad=True), ti.Tensor([1.0, 1], requires_grad=True)
    optimizer, fails_at = Failing([a, b], 0.5), 2
    (a + b).sum().backward()
    with pytest.raises(ZeroDivisionError):
        optimizer.step()
    assert a.item() == 1
    fails_at = None
    optimizer.step()
    assert (a.item(), b.tolist()) == (0, [0.5, 0.5])


def test_an_idle_optimizer_does_not_keep_a_used_gradient_in_the_norm():
    w, b = ti.Tensor(1.0, requires_grad=True), ti.Tensor(1.0, requires_grad=True)
    optimizers = nn.SGD([w, b], 0.1), nn.SGD([w, b], 0.1)
    (100 * (w + b)).backward()
    optimizers[1].step()
    w.backward()
    assert nn.clip_grad_norm([w, b], 10) == w.grad == 1


def test_a_failure_while_gradients_are_added_leaves_all_as_they_were():
    a, b, c = (ti.Tensor(1.0, requires_grad=True) for _ in range(3))
    a.grad, c.grad = 1e308, 1
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        (1e308 * a + b + c).backward()
    assert (a.grad, b.grad, c.grad) == (1e308, None, 1)


@pytest.mark.parametrize("way", [lambda f: f, lambda f: ti.jit(f, backend="numpy")])
def test_a_gradient_that_is_held_through_clipping_can_still_be_edited(way):
    optimizer = nn.SGD([w := leaf([0.0, 0])], 1.0)

    @way
    def step():
        (5 * w).sum().backward()
        held = w.grad
        nn.clip_grad_value([w], 1)
        held += 2
        optimizer.step()

    step(), step()
    assert w.tolist() == [-6, -6]


def test_clipping_refuses_an_iterator_that_the_optimizer_has_used_up():
    nn.SGD(chosen := filter(lambda x: x.requires_grad, [leaf(1.0)]))
    with pytest.raises(ValueError, match="used up"):
        nn.clip_grad_norm(chosen, 1)
    assert nn.clip_grad_norm((x for x in []), 1) == 0
