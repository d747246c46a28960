"""The graph keeps the values it saw, whatever is changed afterwards."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


@pytest.mark.parametrize("n", [2, 50_000])
def test_changing_an_array_changes_no_earlier_pass(n):
    w, a = leaf(np.ones(n)), np.full(n, 3.0)
    first = (w * a).sum()
    a[-1] = 100
    second = (w * a).sum()
    a[:] = 0
    first.backward()
    assert (w.grad == 3).all()
    second.backward()
    assert (w.grad[0], w.grad[-1]) == (6, 103)


def test_changing_an_index_a_mask_or_the_source_changes_no_earlier_pass():
    source, index, mask = np.array([1.0, 2, 3]), [0, 0], np.array([False, True, False])
    w, places = leaf(source), ti.Tensor([2])
    y = (w[index] ** 2).sum() + np.where(mask, w, 0).sum() + w[places].sum() + w[mask].sum()
    source[:], index[:], mask[:], places.data[:] = 0, [1, 1], True, 0
    y.backward()
    assert w.grad.tolist() == [4, 2, 1]


@pytest.mark.parametrize("start", [3.0, [3.0]])
@pytest.mark.parametrize(
    "update",
    [
        "w.data -= 1",
        "w.data[...] += -1",
        "w.data = w.data - 1",
        "np.subtract(w.data, 1, out=w.data)",
        "held -= 1",
        "with ti.no_grad(): w -= 1",
        "with ti.no_grad(): w[...] = 2",
    ],
)
def test_every_update_changes_the_next_pass_and_not_the_last(start, update):
    w = leaf(start)
    held = w.data if "held" in update else None
    y = w * w
    exec(update, {"w": w, "ti": ti, "np": np, "held": held})
    y.backward()
    assert w.grad == 6
    w.grad = None
    (w * w).backward()
    assert w.grad == 4 and w.data == 2


def test_data_stays_live_and_numpy_is_a_copy():
    w = leaf([1.0])
    live, snapshot = w.data, w.numpy()
    snapshot[0] = 9
    w.sum().backward()
    nn.SGD([w], lr=0.5).step()
    assert live[0] == w.item() == 0.5


def test_writing_to_a_results_data_spoils_no_rule():
    x = leaf(0.0)
    y = np.exp(x)
    loss = y * 3
    y.data[...] = 100
    loss.backward()
    assert x.grad == 3
