"""Assignment, in-place operators and views: NumPy's meaning, or an error. No write is lost."""

import random
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti
from tinygrad_it.tensors import drafts, writable
from tinygrad_it.testing import check_grads

GRID = np.arange(12.0).reshape(3, 4) / 7 + 0.3
VIEWS = {
    "row": lambda A: A[1],
    "column": lambda A: A[:, 1],
    "0-d": lambda A: A[1, 1, ...],
    "slice of a slice": lambda A: A[1:][:, ::-1],
    "transpose": lambda A: A.T,
    "reshape": lambda A: A.reshape(2, 6),
    "part of a ravel": lambda A: A.ravel()[3:7],
    "flip": np.flipud,
    "split": lambda A: np.split(A, 2, axis=1)[0],
    "iteration": lambda A: list(A)[1],
    "einsum": lambda A: np.einsum("ij->ji", A),
}
READ_ONLY_VIEWS = {
    "diagonal": np.diagonal,
    "broadcast": lambda A: np.broadcast_to(A, (2, 3, 4)),
    "windows": lambda A: sliding_window_view(A, 2, 1),
}
COPIES = {
    "copy": lambda A: A[1].copy(),
    "astype": lambda A: A.T.astype(float),
    "arithmetic": lambda A: A[1] * 1,
    "plus": lambda A: +A,
    "fancy": lambda A: A[[1, 2]],
    "fancy of a slice": lambda A: A[1:][[0, 0]],
    "mask": lambda A: A[GRID > 1],
    "flatten": lambda A: A.flatten(),
    "reshape of a transpose": lambda A: A.T.reshape(-1),
    "view of a temporary": lambda A: (A * 2).reshape(4, 3)[1:],
    "zeros_like": np.zeros_like,
}


def each(table):
    return pytest.mark.parametrize("take", table.values(), ids=table)


def means_what_numpy_does(program, x=GRID, order=2):
    assert_allclose(program(ti.Tensor(x, True)).numpy(), program(x.copy()), 1e-13, strict=True)
    assert_allclose(program(ti.Tensor(x)).numpy(), program(x.copy()), 1e-13, strict=True)
    check_grads(program, x, order=order)


def joined(*parts):
    return np.concatenate([np.ravel(part) for part in parts])


@each(VIEWS | READ_ONLY_VIEWS | COPIES | {"element": lambda A: A[1, 1]})
def test_a_part_sees_later_writes_if_and_only_if_numpys_does(take):
    def program(x):
        A = np.sin(x)
        part = take(A)
        before = part * 2
        A[1, 1] = x[0, 0] ** 2
        between = part * 3
        A *= x
        del A
        return joined(before, between, part)

    means_what_numpy_does(program)


@each(VIEWS | COPIES | {"element": lambda A: A[1, 1]})
def test_an_in_place_operator_reaches_the_whole_if_and_only_if_numpys_does(take):
    def program(x):
        A = np.sin(x)
        part, sibling = take(A), A[:, :2]
        part *= x[2, 2]
        return joined(A, part, sibling)

    means_what_numpy_does(program)


@each(
    {
        "zeros_like": lambda A: np.zeros_like(A.T),
        "in C order": lambda A: np.ones_like(A.T, order="C").T,
        "copy": lambda A: A.copy("F"),
    }
)
def test_a_new_tensor_is_laid_out_as_numpys_is(take):
    def program(x):
        A = take(x)
        flat = A.T.ravel()
        flat += x.ravel()
        return A

    means_what_numpy_does(program)
    assert_allclose(ti.jit(program)(GRID), program(GRID))


@pytest.mark.parametrize("statement", ["A.numpy()[0] = 5", "np.asarray(A)[0, 1] += 5"])
def test_a_write_into_a_nameless_array_is_refused(statement):
    with pytest.raises(TypeError, match=r"t\.data\[i\] = v"):
        exec(statement, {"A": ti.Tensor(GRID), "np": np})


@each(COPIES)
def test_a_copy_can_be_assigned_to(take):
    def program(x):
        A = np.sin(x)
        part = take(A)
        first = part[:1]
        part[0] = x[2, 2] ** 2
        return joined(A, part, first)

    means_what_numpy_does(program)


@each(VIEWS | READ_ONLY_VIEWS)
def test_assigning_into_a_view_is_refused(take):
    A = ti.Tensor(GRID)
    with pytest.raises(TypeError, match=r"A\[i, j\] = v"):
        take(A)[...] = 0
    assert_array_equal(A.numpy(), GRID)


@each(READ_ONLY_VIEWS)
def test_a_read_only_view_refuses_in_place_operators(take):
    A = ti.Tensor(GRID)
    part = take(A)
    with pytest.raises(TypeError, match="read-only"):
        part += 1


@pytest.mark.parametrize(
    "statement",
    [
        "A[0][1] = 5",
        "A[0][1] += 5",
        "A[[0, 1]][0] = 5",
        "A[A > 1][0] += 5",
        "A.detach()[0] = 5",
        "A[0, 1].data += 5",
        "A[[0]].data = np.ones((1, 4))",
    ],
)
def test_a_write_that_would_be_lost_is_refused(statement):
    A = ti.Tensor(GRID)
    with pytest.raises(TypeError, match=r"A\[i, j\] = v"):
        exec(statement, {"A": A, "np": np})
    assert_array_equal(A.numpy(), GRID)


def test_a_copy_held_in_any_way_takes_writes():
    A = ti.Tensor(GRID)
    held = {"rows": A[[0, 1]]}
    held["rows"][0] = 5
    exec("rows = A[[0, 1]]; rows[0] = 5; held['again'] = rows", {"A": A, "held": held})
    assert held["rows"][0, 0].item() == held["again"][0, 0].item() == 5


@each(VIEWS)
def test_data_of_a_view_is_live(take):
    A, expected = ti.Tensor(GRID, True), GRID.copy()
    part = take(A)
    loss = (part**2).sum()
    part.data += 1
    take(A).data[...] *= 2
    take(expected)[...] = (take(expected) + 1) * 2
    assert_array_equal(A.numpy(), expected)
    assert_array_equal(part.numpy(), take(expected))
    loss.backward()
    assert_array_equal(A.grad, 2 * GRID * (expected != GRID))


def test_a_view_of_a_parameter_follows_its_updates():
    w = ti.Tensor(GRID, True)
    tied, optimizer = w.T, nn.SGD([w], lr=0.25)
    for _ in range(4):
        (tied**2).sum().backward()
        optimizer.step()
        with ti.no_grad():
            str(tied)  # reading it here must not cut it from the graph
    assert_allclose(w.numpy(), GRID / 16)


def test_a_view_starts_recording_when_its_whole_does():
    A, w = ti.Tensor(np.zeros(3)), ti.Tensor(2.0, True)
    first, second = A[:1], A[:2]
    A[0] = w * 3
    with pytest.raises(TypeError, match="lose its gradient"):
        np.asarray(second, float)
    first.backward()
    assert w.grad == 3


def test_a_reshape_that_may_or_may_not_be_a_view_raises_after_a_write():
    A = ti.Tensor(GRID).T.copy()
    flat = A.reshape(-1)
    A[0, 0] = 5
    with pytest.raises(RuntimeError, match=r"\.copy\(\)"):
        flat.sum()


def test_a_mask_is_updated_in_place():
    mask = alias = ti.Tensor([True, False, False])
    mask |= np.array([False, True, True])
    mask[1:] &= np.array([True, False])
    mask ^= True
    assert alias.tolist() == [False, False, True] and True in alias


def test_a_long_chain_of_views_needs_no_recursion():
    A = part = ti.Tensor(np.zeros(3001))
    for _ in range(3000):
        part = part[1:]
    A[-1] = 7
    assert part.tolist() == [7]


@pytest.mark.parametrize("statement", ["w[0] = 1", "w += 1", "w[0] += 1", "v = w.T; v *= 2"])
def test_a_leaf_is_written_to_only_under_no_grad(statement):
    w, expected = ti.Tensor(GRID, True), GRID.copy()
    with pytest.raises(RuntimeError, match="no_grad"):
        exec(statement, {"w": w})
    assert_array_equal(w.numpy(), GRID)
    with ti.no_grad():
        exec(statement, {"w": w})
    exec(statement, {"w": expected})
    assert_array_equal(w.numpy(), expected)
    assert w.requires_grad


# Loops of writes

SHAPE = (4, 3)
KEYS = st.one_of(
    st.tuples(st.integers(-4, 3), st.integers(-3, 2)),
    hnp.basic_indices(SHAPE, allow_newaxis=True),
    hnp.integer_array_indices(SHAPE, result_shape=hnp.array_shapes(max_dims=2, max_side=3)),
    hnp.arrays(bool, SHAPE),
)
MOVES = st.sampled_from(["set", "set", "fill", "constant", "add", "read", "keep", "whole"])


@pytest.mark.parametrize("drafting", [False, True])
@settings(max_examples=settings().max_examples * 2)
@given(st.lists(st.tuples(MOVES, KEYS), min_size=3, max_size=10))
def test_any_sequence_of_reads_and_writes(drafting, moves):
    def program(x):
        A, seen = x * 1.5, []
        for n, (move, key) in enumerate(moves):
            if move == "set":
                A[key] = np.sin(A[key] + n) * x[key]
            elif move == "fill":
                A[key] = x[n % 4, 0] * A[1, n % 3]
            elif move == "constant":
                A[key] = n
            elif move == "add":
                A[key] += x[key] ** 2
            else:
                seen.append({"read": lambda: A[key] * 2, "keep": lambda: A[key]}.get(move, A.sum)())  # noqa: B023
        return joined(*seen, A)

    with pytest.MonkeyPatch.context() as patch:
        if drafting:  # as if the array were large
            patch.setattr(writable, "DRAFT_FROM_SIZE", 0)
            patch.setattr(writable, "DRAFT_FROM_WRITE", 1)
            for module in (writable, drafts):
                patch.setattr(module, "is_small", lambda part, whole: True)
        means_what_numpy_does(program, GRID.T.copy())


def recurrence(x):
    A = np.zeros_like(x)
    for i in range(1, len(x)):
        A[i] = 0.5 * A[i - 1] + x[i]
    return A


@pytest.mark.parametrize("row", [(), (3,)])
def test_a_loop_of_writes_takes_linear_memory(row):
    def peak(n):
        x = ti.Tensor(np.ones((n, *row)), True)
        tracemalloc.start()
        recurrence(x).sum().backward()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_allclose(x.grad.reshape(n, -1)[1:, 0], 2 - 0.5 ** np.arange(n - 1)[::-1])
        return size

    assert peak(3300) < 3.5 * peak(1100)


def test_reads_between_writes_count_in_the_tensors_grad():
    x = ti.Tensor(np.ones(1100), True)
    A = recurrence(x)
    (3 * A[-1]).backward()
    assert A.grad[-1] == A.grad.sum() == 3
    (A[5] + A.sum()).backward()
    assert (A.grad[5], A.grad[6], A.grad[-1]) == (2, 1, 4)


def test_unrecorded_writes_leave_every_earlier_value_alone():
    w = ti.Tensor(np.ones(1100), True)
    loss, snapshot = (w * w).sum(), w.detach()
    with ti.no_grad():
        for i in range(1100):
            w[i] = i
    loss.backward()
    assert_array_equal(w.numpy(), np.arange(1100))
    assert (w.grad == 2).all() and (snapshot == 1).all()


def test_a_refused_write_in_a_loop_changes_nothing():
    x = ti.Tensor(np.ones((600, 2)), True)
    A = recurrence(x)
    with pytest.raises(ValueError, match="shape"):
        A[3] = x[:3, 0]
    with pytest.raises(IndexError):
        A[600] = 1
    assert_array_equal(A.numpy(), recurrence(x.numpy()))


def test_filling_a_diagonal_keeps_both_gradients():
    a, value = ti.Tensor(np.ones((2, 2)), True), ti.Tensor(3.0, True)
    np.fill_diagonal(filled := 2 * a, value)
    filled.sum().backward()
    assert_array_equal(a.grad, [[0, 2], [2, 0]])
    assert value.grad == 2


def test_a_debugger_does_not_hide_a_lost_write():
    def stepping(frame, event, _):
        frame.f_locals.keys()  # as a debugger does, which adds references
        return stepping

    A, previous = ti.Tensor(GRID), sys.gettrace()
    sys.settrace(stepping)
    try:
        with pytest.raises(TypeError, match="temporary copy"):
            A[[0, 1]][0] = 5
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("write", ["v += 1", "t += 1; t *= 2", "t[...] = 5"])
@pytest.mark.parametrize("view", ["t[None]", "t[...]", "t.reshape(1)", "np.atleast_1d(t)"])
@pytest.mark.parametrize("make", ["new(1.0)", "new(1.0).copy()", "new([1.0]).reshape(())"])
def test_views_of_an_array_without_axes(make, view, write):
    ours, numpys = ({"new": new, "np": np} for new in (ti.Tensor, np.array))
    for names in ours, numpys:
        exec(f"t = {make}; v = {view}; {write}", names)
    assert [ours[name].tolist() for name in "tv"] == [numpys[name].tolist() for name in "tv"]


@pytest.mark.parametrize("name", ["flat", "real", "shape", "dtype", "T"])
def test_an_attribute_that_would_write_an_array_is_not_just_set(name):
    with pytest.raises(AttributeError):
        setattr(ti.Tensor([1.0, 2.0]), name, 3)


@pytest.mark.parametrize(
    "write",
    [
        "A[0, 0].fill_(9)",
        "A[[0, 1]][0] += 1",
        "A[[0, 1]].T[0] = 9",
        "A.detach().fill_(0)",
        "A.detach()[0] += 1",
        "A.detach().reshape(-1)[0] = 9",
    ],
)
def test_a_write_that_nothing_could_read_is_refused(write):
    with pytest.raises(TypeError, match="temporary copy"):
        exec(write, {"A": ti.Tensor(GRID)})


def test_a_part_of_a_copy_takes_writes_once_it_has_a_name():
    A = ti.Tensor(GRID)
    part = A[[0, 1]].T
    part[0] += 1
    assert_array_equal(part[0].numpy(), GRID[:2, 0] + 1)


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
@pytest.mark.parametrize(
    ("part", "right"),
    [
        (lambda x, rows: x[rows[0]], [[1, 1], [2, 2]]),
        (lambda x, rows: x[:, rows.sum()], [[1, 2], [1, 2]]),
        (lambda x, rows: x[rows], [[1, 1], [1, 1]]),
        (lambda x, rows: x.conj(), [[2, 2], [2, 2]]),
        (lambda x, rows: np.meshgrid(x[0], x[1], copy=False, sparse=True)[1], [[1, 1], [2, 2]]),
        (lambda x, rows: np.meshgrid(x[0], x[1], sparse=True)[1], [[1, 1], [1, 1]]),
    ],
)
def test_a_part_is_a_view_where_numpys_is(part, right, wrap):
    def f(x, rows):
        x = x * 1
        taken = part(x, rows)
        taken *= 2
        return x

    assert f(np.ones((2, 2)), np.array([1])).tolist() == right
    gradient = wrap(ti.grad(lambda x, rows: f(x, rows).sum()))
    for _ in range(2):
        assert gradient(np.ones((2, 2)), ti.Tensor([1])).tolist() == right


@pytest.mark.parametrize(
    "write",
    [
        "A[0].grad = 0",
        "A[0, 1].grad = None",
        "A.detach().grad = None",
        "A[0, 0].data[...] = 7",
        "A[0, 0].data.fill(7)",
        "A[[0, 1]].data[0] += 7",
        "A[A > 1].data[:] = 0",
        "A.detach().data[0] = 7",
        "A.numpy().fill(0)",
        "for a in A[0]: a.data -= 1",
        "a = A[0, 0]; a.data[...] = 7",
        "a = A[0, 0]; a.fill_(7)",
    ],
)
def test_a_write_to_the_data_or_the_gradient_of_a_part_is_not_lost(write):
    with pytest.raises(TypeError, match=r"Write (A|t)\.(data|grad)\[i\]|A\.data\[i\] = v"):
        exec(write, {"A": ti.Tensor(GRID, True)})


def test_a_part_that_has_a_name_has_its_own_gradient_and_data():
    A = ti.Tensor(GRID, True)
    parts = [A[0], A[[1, 2]]]
    parts[0].grad = 3
    parts[1].data[0] = 7
    A[2].data[...] = 5
    picked = A[[0]].data
    picked[...] = 9
    assert parts[0].grad.tolist() == [3] * 4 and parts[1][0].tolist() == [7] * 4
    assert_array_equal(A.numpy(), [*GRID[:2], [5] * 4])


def test_unpacked_elements_can_be_trained():
    a, b = ti.Tensor([1.0, 2.0], True)
    for _ in range(2):
        (a * a + b).backward()
        g, a.grad = a.grad, None
        a.data -= 0.25 * g
    assert a.item() == 0.25


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng, random.Random])
def test_a_shuffle_duplicates_no_rows(make):
    rows = np.arange(40.0).reshape(20, 2)
    A, line, expected = ti.Tensor(rows), ti.Tensor(rows[:, 0]), rows[:, 0].copy()
    with pytest.raises(TypeError, match="permutation"):
        make(0).shuffle(A)
    assert_array_equal(A.numpy(), rows)
    make(0).shuffle(line)
    make(0).shuffle(expected)
    assert_array_equal(line.numpy(), expected)
