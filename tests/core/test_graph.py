"""The sort and the loop: shared nodes and long chains."""

import gc
import weakref

import tinygrad_it as ti


def test_two_losses_share_a_graph():
    x = ti.Tensor(2.0, requires_grad=True)
    h = x * x
    (h * 2).backward()
    (h * 5).backward()
    assert (x.grad, h.grad) == (28, 7)


def test_a_million_additions_are_differentiated_and_freed():
    gc.disable()  # so that only reference counts can free them
    try:
        x = ti.Tensor(1.0, requires_grad=True)
        y = x + x
        first = weakref.ref(y.node)
        for _ in range(999_999):
            y = y + x
        y.backward()
        assert x.grad == 1_000_001
        del y
        assert first() is None
    finally:
        gc.enable()
