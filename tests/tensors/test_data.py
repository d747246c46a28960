"""The graph keeps the values it saw, whatever is changed afterwards."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("start", [3.0, [3.0]])
def test_an_assignment_leaves_the_old_data_its_numbers(start):
    a, b = leaf(start), leaf(start)
    old = a.data
    a.data = old + 1
    a.data = old - 1
    assert (old, a.item()) == (3, 2)
    a.data, b.data = b.data, a.data
    assert (a.item(), b.item()) == (3, 2)
    b.data = old
    assert b.item() == 3
    with pytest.raises(ValueError, match="read-only"):
        old += 1


def test_a_single_number_is_stepped_as_in_micrograd():
    w = leaf(3.0)
    old = w.data
    w.data += 1
    assert (old, w.item()) == (3, 4)


def test_loading_writes_into_live_data():
    model = nn.Linear(1, 1)
    live = model.bias.data
    model.load_state_dict({"weight": np.ones((1, 1)), "bias": np.ones(1)})
    assert live == 1


def test_a_view_from_no_grad_does_not_cut_the_gradient_of_its_whole():
    w = leaf([1.0, 2.0])
    y = w * 1
    with ti.no_grad():
        part = y[:1]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        part *= 2
    part = y[:1]
    part *= 2
    y.sum().backward()
    assert w.grad.tolist() == [2, 1]


def test_a_differentiated_loss_in_a_list_operand_stays_in_the_graph():
    w = leaf(3.0)
    loss = w * w
    loss.backward()
    w.grad = None
    (w * [loss, loss]).sum().backward()
    assert w.grad == 54


@pytest.mark.parametrize("n", [200, 1200])  # the larger takes drafts
@pytest.mark.parametrize(
    ("write", "slope"),
    [
        ("out[i] = w", 1),
        ("out[i] += w", 1),
        ("out[i : i + 1] += w", 1),
        ("part = out[::-1][i : i + 1]; part += w", 1),
        ("out[i] = 2.0", 0),
        ("out.data[i] = 2; out.sum()", 0),
    ],
)
def test_threads_that_write_to_different_elements_lose_nothing(write, slope, n):
    w, out, code = leaf(2.0), ti.Tensor(np.zeros(n)), compile(write, "", "exec")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda i: exec(code, {"out": out, "w": w, "i": i}), range(200)))
    finally:
        sys.setswitchinterval(interval)
    (out.sum() + 0 * w).backward()
    assert (out.sum().item(), w.grad) == (400, 200 * slope)


@pytest.mark.parametrize("start", [3.0, [3.0]])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_history_of_data_keeps_each_value(start, compiled):
    w, kept = leaf(start), []

    def step():
        w.data = w.data + 5

    step = ti.jit(step, backend="numpy") if compiled else step
    step()
    for _ in range(3):
        kept.append(w.data)
        step()
    assert np.ravel(kept).tolist() == [8, 13, 18]


def test_threads_that_add_to_one_tensor_lose_nothing():
    w, total = leaf(np.ones(4)), ti.Tensor(np.zeros(4))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(total.__iadd__, [w] * 1000))
    finally:
        sys.setswitchinterval(interval)
    total.sum().backward()
    assert total.tolist() == w.grad.tolist() == [1000] * 4


@pytest.mark.parametrize("n", [100, 2000])  # the larger takes drafts
def test_an_element_that_was_assigned_a_constant_has_a_gradient(n):
    w = leaf(1.0)
    A = w * np.ones(n)
    for i in range(9):
        A[i] = 2 * w
    A[20] = 3.0
    (A[20] ** 2 + A[0]).backward()
    assert (A.grad[20], A.grad[0], w.grad) == (6, 1, 2)


@pytest.mark.parametrize(
    "code",
    [
        "part = np.diag(A).ravel()",
        "part = np.diag(A).reshape(1, 3)",
        "part = np.diagonal(A.T)[::-1].ravel()",
        "part = np.diag(A[:1]).ravel()",
        "A = A.T * 1; data(A)[0, 1] = 7; part = A.T.ravel()",
    ],
)
def test_a_reshape_is_a_view_only_where_numpys_is(code):
    def run(make, data):
        names = {"np": np, "A": make(np.arange(9.0).reshape(3, 3)), "data": data}
        exec(f"{code}; A += 1", names)
        return names["part"].tolist()

    assert run(ti.Tensor, lambda t: t.data) == run(np.array, lambda a: a)


def test_a_slice_that_becomes_a_variable_moves_without_its_data_set():
    X = ti.Tensor(np.ones(4))
    batch = X[:2]
    batch.requires_grad = True
    batch.data += 1
    assert (batch.tolist(), X.tolist()) == ([2, 2], [1, 1, 1, 1])


@pytest.mark.parametrize("write", ["A += np.ones((2, 2))", "A[np.eye(2) > 0] = 7"])
def test_a_write_does_not_make_a_later_reshape_a_view(write):
    names = {"np": np, "A": leaf([[1.0, 2.0], [3.0, 4.0]]).T * 1}
    exec(write, names)
    A, flat = names["A"], names["A"].ravel()
    A *= 0
    with pytest.raises(RuntimeError, match=r"Take a \.copy\(\)"):
        flat.sum()


def test_a_write_into_a_nameless_flatten_is_refused():
    with pytest.raises(TypeError, match="would be lost"):
        ti.Tensor(np.ones((2, 2))).flatten()[0] = 5


def test_assigning_the_data_of_a_view_does_not_overwrite_its_data_set():
    X = ti.Tensor(np.ones((2, 2)))
    row = X[0]
    with pytest.raises(TypeError, match="would overwrite too"):
        row.data = row.data + 1
    row.data += 2
    X[1].data = np.zeros(2)
    assert X.tolist() == [[3, 3], [0, 0]]


def test_what_is_frozen_after_the_forward_pass_gets_no_gradient():
    maker, critic = leaf(2.0), leaf(3.0)
    score = maker * critic
    for idle, loss in [(critic, -score), (maker, score**2)]:
        idle.requires_grad = False
        loss.backward()
        idle.requires_grad = True
    assert (maker.grad, critic.grad) == (-3, 24)


@pytest.mark.parametrize("is_used", [False, True])
def test_a_write_into_a_gradient_that_backward_has_added_to_is_refused(is_used):
    w = leaf([1.0])
    w.sum().backward()
    if is_used:
        nn.SGD([w], lr=0.1).step()
    held = w.grad
    held *= 0
    w.sum().backward()
    with pytest.raises(ValueError, match=r"read-only|Read \.grad again"):
        held *= 0
    w.grad *= 3
    assert w.grad == 3


def test_a_bool_is_not_taken_for_a_gradient():
    with pytest.raises(TypeError, match="retain_graph=False"):
        (leaf(1.0) * 2).backward(False)


@pytest.mark.parametrize("labels", [[0, 1, 1], [0.0, 1.0, 1.0]])
def test_labels_are_not_told_apart_by_identity(labels):
    y = ti.Tensor(labels)
    for look_up in (set, lambda y: {1: "cat"}.get(y[1]), Counter):
        with pytest.raises(TypeError, match=r"t\.item\(\)"):
            look_up(y)
    assert len({y, ti.Tensor(1.0), *leaf(labels)}) == 5
    double = ti.jit(lambda label, x: label * x, backend="numpy")
    assert [double(label, 2.0).item() for label in y] == [0, 2, 2]


@pytest.mark.parametrize("write", ["q -= 1", "q[0] = 0", "q[:1] *= 2", "q.data -= 1", "q.fill_(0)"])
def test_a_write_that_pytorch_would_pass_on_to_the_variable_is_refused(write):
    w = ti.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(TypeError, match="would not reach w"):
        exec(write, {"q": w.detach()})
    for q in (w.detach().copy(), (w + 0).detach(), ti.Tensor([1.0, 2.0], True).detach()):
        exec(write, {"q": q})
        assert q.tolist() != w.tolist() == [1, 2]


def test_a_detached_copy_may_become_a_variable_of_its_own():
    w = ti.Tensor([1.0, 2.0], requires_grad=True)
    q = w.detach().requires_grad_()
    q.data -= 1
    assert (w.tolist(), q.tolist()) == ([1, 2], [0, 1])


def test_a_computed_label_is_refused_as_a_key():
    with pytest.raises(TypeError, match="by identity"):
        assert ti.Tensor([0, 2]).max() in {1, 2}


def test_the_integers_of_a_tensor_that_became_a_variable_refuse_a_write():
    w = ti.Tensor([1, 2])
    old = w.data
    w.requires_grad = True
    with pytest.raises(ValueError, match="read-only"):
        old[0] = 5


def test_a_view_that_was_read_while_its_whole_was_frozen():
    w = leaf([1.0, 2.0, 3.0])
    head = w[:2]
    w.data += 1
    w.requires_grad = False
    assert head.sum().item() == 5
    w.requires_grad = True
    ((head * head).sum() + w.sum()).backward()
    assert w.grad.tolist() == [5, 7, 1]


def test_a_write_to_the_data_of_a_view_that_only_fortran_order_allows():
    w = leaf(np.ones((2, 3)).T)
    flat = w.T.ravel()
    with pytest.raises(ValueError, match="read-only"):
        flat.data -= 1


def test_in_a_transform_a_write_through_asarray_is_not_lost():
    def f(x):
        scratch = np.asarray(x.detach())
        scratch[0] = 5
        weights = np.asarray(np.ones_like(x))
        with pytest.raises(ValueError, match="read-only"):
            weights[0] = 5
        return scratch @ x

    assert ti.grad(f)(np.ones(2)).tolist() == [5, 1]
