"""The last graph survives, old ones do not pile up, and none has a reference cycle."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


@pytest.mark.parametrize("keep", ["history.append(loss)", "total += loss"])
@pytest.mark.parametrize("update", ["optimizer.step()", "w.data -= 0.1"])
def test_keeping_every_loss_does_not_keep_every_graph(keep, update):
    w, arrays = leaf(np.ones(5)), []
    names = {"w": w, "optimizer": nn.SGD([w], lr=0.1), "history": [], "total": 0}
    for _ in range(20):
        hidden = np.tanh(w)
        arrays.append(weakref.ref(hidden._value))
        names["loss"] = (hidden * hidden).sum()
        del hidden
        names["loss"].backward()
        exec(f"{update}; {keep}", names)
    assert [array() is not None for array in arrays] == [False] * 19 + [True]


@pytest.mark.parametrize("retain", [False, True])
def test_going_back_into_a_released_graph_raises_and_changes_nothing(retain):
    w = leaf(3.0)
    old = w * w
    old.backward(retain_graph=retain)
    w.data -= 1
    w.grad = None
    (w * 1).backward()
    if retain:
        (old + w).backward()
    else:
        with pytest.raises(RuntimeError, match=r"detach.*retain_graph"):
            (old + w).backward()
        with pytest.raises(RuntimeError, match="retain_graph"):
            ti.grad(lambda s: s * old)(1.0).backward()
    assert w.grad == (8 if retain else 1)


def test_alternating_gan_steps():
    g, d = leaf(1.0), leaf(2.0)
    g_optimizer, d_optimizer = nn.SGD([g], lr=0.1), nn.SGD([d], lr=0.1)
    expected_g, expected_d = 1.0, 2.0
    for _ in range(3):
        fake = g * g
        d_optimizer.zero_grad()
        (d * fake).backward()
        d_optimizer.step()
        g_optimizer.zero_grad()
        (-d * fake).backward()
        g_optimizer.step()
        expected_d -= 0.1 * expected_g**2
        expected_g += 0.2 * expected_d * expected_g
    assert_allclose([g.item(), d.item()], [expected_g, expected_d])


def test_two_optimizers_on_one_loss():
    a, b = leaf(1.0), leaf(2.0)
    optimizers = nn.SGD([a], lr=0.5), nn.SGD([b], lr=0.25)
    for _ in range(2):
        (a * b).backward()
        for optimizer in optimizers:
            optimizer.step()
    assert (a.item(), b.item()) == (-0.875, 1.75)


def test_graphs_and_transforms_leave_no_cycles():
    def work():
        w = leaf(np.ones(1100))
        A = w * 2
        for i in range(1, 20):
            A[i] = A[i - 1] * A[:2].T.sum()
        np.where(A > 0, np.sqrt(A), 0).sum().backward()
        ti.hessian(lambda x: (x[::-1] ** 3).sum())(np.ones(2))

    work()
    gc.collect()
    gc.disable()
    try:
        work()
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("update", ["p.data -= 1", "p.data[0] -= 1", "live -= 1"])
def test_a_write_to_data_outdates_a_graph_though_nothing_reads_the_leaf(update):
    p = leaf([0.0, 0.0])
    stale, names = np.exp(p), {"p": p, "live": p.data}
    for _ in range(2):
        stale.sum().backward()
        exec(update, names)
    with pytest.raises(RuntimeError, match="released"):
        stale.sum().backward()


@pytest.mark.parametrize("n", [2, 1100])  # the larger takes drafts
def test_a_buffer_that_is_wholly_overwritten_serves_for_every_step(n):
    w, out = nn.Parameter(1.0), ti.Tensor(np.zeros(n))
    optimizer = nn.SGD([w], lr=0.1)
    for _ in range(5):
        for i in range(n):
            out[i] = w * w
        out.mean().backward()
        optimizer.step()
    assert_allclose(w.item(), 0.8**5)
    (w * w).backward()
    out[0] = w * w  # the others still come from an earlier step
    with pytest.raises(RuntimeError, match="released"):
        out.mean().backward()
