"""The promise, rule by rule: a gradient is right, or there is an error that names the fix."""

import asyncio
import copy
import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


# Values are NumPy's


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize(
    "other", [2, 2.5, np.float64(2), np.int64(2), [1, 2], np.float32([[1], [2]]), True]
)
def test_promotion_and_broadcasting_are_numpys(dtype, other):
    x = np.array([3, 4], dtype)
    for op in "+ - * / ** // % < <= > >= == !=".split():  # noqa: SIM905
        for code in f"x {op} other", f"other {op} x":
            result = eval(code, {"x": ti.Tensor(x), "other": other})
            assert_array_equal(np.asarray(result), eval(code), strict=True)


def test_a_gradient_has_its_tensors_shape_and_dtype_and_its_own_memory():
    a, b, c = leaf([1, 2]), leaf([1.0, 2]), leaf([[1.0]], dtype=np.float32)
    seed = np.ones((1, 2))
    (a + b + c).backward(seed)
    seed[...] = 9
    a.grad += 1
    assert_array_equal(a.grad, [2.0, 2], strict=True)
    assert_array_equal(b.grad, [1.0, 1], strict=True)
    assert_array_equal(c.grad, np.float32([[2]]), strict=True)


def test_a_float32_model_casts_what_it_is_fed():
    model = nn.MLP([2, 3, 1], rng=0, dtype=np.float32)
    loss = nn.mse_loss(model(np.ones((4, 2))), np.ones((4, 1)))
    loss.backward()
    assert {loss.dtype, *(p.grad.dtype for p in model.parameters())} == {np.dtype(np.float32)}


# The graph keeps the values it saw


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


# Gradients add up until they are cleared or used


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


# Nothing leaves the graph by accident

EXITS = [
    "math.sin(t)", "float(t)", "int(t)", "np.asarray(t)", "np.array([t, t])", "ti.Tensor(t)",
    "ti.Tensor([t, t])", "np.float64(t)", "np.zeros(2).__setitem__(0, t)", "np.zeros(2).dot(t)",
    "np.zeros(2).__iadd__(t)", "np.i0(t)", "pickle.dumps(t)",
]  # fmt: skip


@pytest.mark.parametrize("code", EXITS)
def test_an_accidental_exit_raises_only_while_a_gradient_would_be_lost(code):
    names = {"t": leaf(2.0) * 3, "math": math, "np": np, "ti": ti, "pickle": pickle}
    with pytest.raises((TypeError, ValueError)) as caught:
        eval(code, names)
    error = caught.value.__cause__ or caught.value
    assert isinstance(error, TypeError)
    assert any(fix in str(error) for fix in (".numpy()", "np.zeros_like"))
    with ti.no_grad():
        eval(code, names)
    names["t"].backward()
    eval(code, names)


def test_a_leaf_stays_guarded_after_its_own_backward():
    x = leaf(1.0)
    x.backward()
    with pytest.raises(TypeError, match=r"np\.sin"):
        x + math.sin(x)


def test_looking_always_works():
    loss = leaf(0.25, name="w") * 0.02
    assert f"{loss:.3f}" == "0.005" and str(loss) == "Tensor(0.005, requires_grad=True)"
    assert loss < 0.01 and loss and loss != None and min(loss, 1.0) is loss  # noqa: E711
    assert f"{leaf([1, 2]):.1f}" == "[1.0 2.0]"


@pytest.mark.parametrize(
    "code", ["np.sin(t, where=mask)", "t.sum(where=mask)", "np.add(t, 1, out=np.zeros(2))"]
)
def test_an_unsupported_keyword_is_never_ignored(code):
    with pytest.raises(TypeError, match=r"where|out"):
        eval(code, {"t": leaf([1, 2]), "mask": np.array([True, False]), "np": np})


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_copies(clone):
    w = leaf([1.0, 2], name="w")
    loss = (w * w).sum()
    loss.backward()
    twin = clone(w)
    (twin * w).sum().backward()
    twin.data[0] = 7
    assert (twin.name, twin.grad.tolist(), w.tolist()) == ("w", [3, 6], [1, 2])
    with pytest.raises(RuntimeError, match="needs no gradient"):  # rather than reach nothing
        clone(loss).backward()


def test_a_copy_of_a_recording_result_stays_in_the_graph():
    x = leaf(2.0)
    (copy.deepcopy(x * x) + copy.copy(x * 3)).backward()
    assert x.grad == 7


def test_tensors_hash_by_identity_and_compare_by_element():
    a, b = leaf([1, 2]), leaf([1, 2])
    assert len({a, b, a}) == 2 and (a == b).tolist() == [True, True]


# The last graph survives; old ones do not pile up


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


# No cycles, and nothing shared between threads or tasks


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


def test_no_grad_in_one_thread_leaves_another_recording():
    entered, finished = threading.Event(), threading.Event()

    @ti.no_grad()
    def hold():
        entered.set()
        finished.wait(30)

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait(30)
    x = leaf(3.0)
    y = x * x
    finished.set()
    thread.join()
    (y + x).backward()
    assert x.grad == 7


def test_no_grad_holds_for_one_task():
    async def records():
        await asyncio.sleep(0)
        return (leaf(1.0) * 2).requires_grad

    async def both():
        return await asyncio.gather(ti.no_grad(records)(), records())

    assert asyncio.run(both()) == [False, True]


def test_no_grad_on_a_generator_holds_only_inside_it():
    x = leaf(1.0)

    @ti.no_grad()
    def results():
        yield from (x * n for n in range(2))

    assert [(y.requires_grad, (x * 2).requires_grad) for y in results()] == [(False, True)] * 2


def test_no_grad_nests_is_reusable_and_ends_with_an_error():
    x, off = leaf(1.0), ti.no_grad()
    with off:
        with off:
            pass
        assert not (x * 2).requires_grad
    with pytest.raises(ZeroDivisionError), off:
        raise ZeroDivisionError
    assert (x * 2).requires_grad


# Bad input


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("w + np.ones(4)", ValueError, r"add of shapes \(2, 3\) and \(4,\).*Reshape"),
        ("w @ w", ValueError, r"matmul of shapes \(2, 3\) and \(2, 3\).*Transpose"),
        ("w.reshape(4)", ValueError, r"reshape of shape \(2, 3\).*\(4,\)"),
        ("w.sum(2)", ValueError, "axis 2"),
        ("(w * 2).backward()", RuntimeError, r"\(2, 3\).*\.sum\(\)"),
        ("(w * 2).backward(np.ones(3))", ValueError, r"\(2, 3\), not \(3,\)"),
        ("ti.Tensor(1.0).backward()", RuntimeError, "requires_grad=True"),
        ("w.detach().sum().backward()", RuntimeError, "came through detach"),
        ("ti.no_grad(w.sum)().backward()", RuntimeError, "came through no_grad"),
        ("ti.Tensor(['1', '2'])", TypeError, "text: '1'"),
        ("w * 'a'", TypeError, "text"),
        ("ti.Tensor([1, None])", TypeError, "NoneType"),
        ("ti.Tensor([[1, 2], [3]])", ValueError, "ragged"),
        ("ti.Tensor([1j])", TypeError, "complex"),
        ("w * 1j", TypeError, "complex"),
        ("w * np.ma.ones(3)", TypeError, "mask"),
        ("ti.Tensor([1], True, dtype=int)", TypeError, "float dtype"),
        ("ti.Tensor([1], np.float32)", TypeError, "dtype= and name= by keyword"),
        ("w.data = np.ones(3)", ValueError, r"\(2, 3\), not \(3,\)"),
        ("w.grad = np.ones(3)", ValueError, r"\(2, 3\), not \(3,\)"),
        ("w.item()", ValueError, r"\(2, 3\)"),
        ("list(w.sum())", TypeError, "0-d"),
        ("t = ti.Tensor([0, 0]); t[0] = w[0, 0]", TypeError, "dtype=float"),
        ("t = ti.Tensor([0, 0, 0]); t += w[0]", TypeError, "dtype=float"),
        ("t = ti.Tensor([0.0]); t += w", ValueError, r"\(1,\) into \(2, 3\)"),
        ("nn.SGD([], lr=0.1)", ValueError, "no parameters"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(code, error, message):
    w = leaf(np.ones((2, 3)))
    w.grad = 5
    with pytest.raises(error, match=message):
        exec(code, {"w": w, "np": np, "ti": ti, "nn": nn})
    assert (w.data == 1).all() and (w.grad == 5).all()
