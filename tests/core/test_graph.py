"""The sort and the loop: shared nodes and long chains."""

import gc
import inspect
import traceback
import weakref

import numpy as np
import pytest

import tinygrad_it as ti
from tinygrad_it.core.graph import backpropagate
from tinygrad_it.core.table import Family, Primitive
from tinygrad_it.testing import check_grads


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


def by_backward(f, x):
    f(x).backward()
    return x.grad


@pytest.mark.parametrize(
    "use",
    [
        by_backward,
        lambda f, x: ti.grad(f)(x.numpy()),
        lambda f, x: ti.grad(f)(x),
        lambda f, x: str(ti.explain(f(x))),
        lambda f, x: check_grads(f, x),
    ],
    ids=["backward", "grad", "recorded grad", "explain", "check_grads"],
)
def test_every_caller_runs_the_cores_loop(use):
    """The rule looks up the stack, so it would notice a second loop beside the real one."""
    under_the_loop = []

    def rule(g, out, x):
        if isinstance(g, np.ndarray | ti.Tensor):  # not the symbols that a formula is made from
            stack = [frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe())]
            under_the_loop.append(backpropagate.__code__ in stack)
        return g * np.cos(x)

    sine = Primitive("sine", np.sin, rule, family=Family.ELEMENTWISE)
    use(lambda x: (sine(x) * x).sum(), ti.Tensor([0.3, 0.7], requires_grad=True))
    assert under_the_loop and all(under_the_loop)
