"""What np.where or an index drops stays dropped across the border of a loop or a compiled call."""

import numpy as np
import pytest
from twins import BACKENDS, assert_same, must_trace

import tinygrad_it as ti

pytestmark = [must_trace, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
X = np.array([4.0, 9.0, -1.0])


def each(f, x):
    return ti.scan(lambda c, v: (c, f(v)), 0.0, x)[1]


def made_inside(x):
    return np.where(x > 0, each(np.sqrt, x), 0).sum()


def dropped_by_an_index(x):
    return each(np.sqrt, x)[:2].sum()


def dropped_inside(x):
    return each(lambda v: np.where(v > 0, v**3, 0), np.sqrt(x)).sum()


def passing_through(x):
    return np.where(x > 0, each(lambda v: v**3, np.sqrt(x)), 0).sum()


def dropped_by_the_next_step(x):
    def step(c, v):
        return np.sqrt(v), np.where(c > 0, c, 0)

    return ti.scan(step, x[0], x[::-1])[1].sum()


def last_carry_unused(x):
    def step(c, v):
        return np.sqrt(v * c) @ np.diag(c), c

    return ti.scan(step, x[:2], x)[1].sum()


def last_row_unused(x):
    return ti.scan(lambda c, v: (c * v, c), x[0], np.sqrt(x))[1].sum()


def part_of_the_carry(x):
    return ti.scan(lambda c, _: (np.sqrt(c), None), x, length=3)[0][:2].sum()


def part_of_a_closure(x):
    roots = np.sqrt(x)
    return ti.scan(lambda c, i: (c * roots[i], None), x[0], np.arange(2))[0]


def unused_start(x):
    return ti.scan(lambda c, v: (v * v, None), np.sqrt(x) @ x, x)[0]


def overwritten_in_a_buffer(x):
    def step(buffer, row):
        buffer[row[0]] = np.sqrt(row[1])
        return buffer, None

    return ti.scan(step, np.zeros_like(x), (np.array([0, 1, 0]), x[::-1]))[0].sum()


def swapped_carries(x):
    return ti.scan(lambda c, _: ((np.sqrt(c[1]), c[0]), None), (x[2], x[0]), length=5)[0][0]


def nested(x):
    table = each(lambda row: each(np.sqrt, row), np.outer(x, x))
    return np.where(np.outer(x, x) > 0, table, 0).sum()


def mapped(x):
    rows = np.stack([x, -x])
    return np.where(rows > 0, ti.vmap(lambda row: each(np.sqrt, row))(rows), 0).sum()


LOOPS = [
    made_inside, dropped_by_an_index, dropped_inside, passing_through, dropped_by_the_next_step,
    last_carry_unused, last_row_unused, part_of_the_carry, part_of_a_closure, unused_start,
    overwritten_in_a_buffer, swapped_carries, nested, mapped,
]  # fmt: skip


def second(f):
    return ti.grad(lambda x: (ti.grad(f)(x) ** 2).sum())


@pytest.mark.parametrize("f", LOOPS)
def test_a_traced_loop_drops_what_an_eager_one_does(f):
    slope, curve = ti.grad(f)(X), second(f)(X)
    assert np.isfinite([slope, curve]).all() and slope.any()
    assert_same(ti.jit(ti.grad(f))(X), slope)
    assert_same(ti.grad(ti.jit(f, backend="numpy"))(X), slope)
    assert_same(ti.jit(ti.vmap(ti.grad(f)), backend="numpy")(np.stack([X, X]))[1], slope)
    assert_same(ti.jit(second(f), backend="numpy")(X), curve)


def test_a_root_that_is_not_selected_has_no_gradient():
    assert_same(ti.jit(ti.grad(made_inside))(np.array([4.0, -1.0])), np.array([0.25, 0]))


CALLS = [
    lambda jit, x: np.where(x > 0, jit(lambda v: np.sqrt(v))(x), 0).sum(),
    lambda jit, x: jit(lambda v: np.where(v > 0, v**3, 0).sum())(np.sqrt(x)),
    lambda jit, x: jit(lambda v: v[:2].sum())(jit(lambda v: np.sqrt(v))(x)),
    lambda jit, x: jit(lambda v: v**3)(np.sqrt(x))[1],
    lambda jit, x: jit(lambda a, b: (a**3, b))(x, np.sqrt(x) @ x)[0].sum(),
    lambda jit, x: jit(lambda v: each(np.sqrt, v))(x)[0],
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("call", CALLS)
def test_a_compiled_call_drops_what_an_eager_one_does(call, backend):
    for transform in (ti.grad, second, ti.hessian):
        expected = transform(lambda x: call(lambda f: f, x))(X)
        assert np.isfinite(expected).all()
        assert_same(transform(lambda x: call(lambda f: ti.jit(f, backend=backend), x))(X), expected)


def test_a_zero_that_is_only_numeric_drops_nothing():
    assert np.isnan(ti.jit(ti.grad(lambda x: (each(np.sqrt, x) * (x > 0)).sum()))(X)[2])


def test_a_loop_that_reads_everything_goes_back_without_masks():
    def loss(w, xs):
        def step(h, x):
            z = h @ w + x
            h = np.tanh(z[:2]) * np.tanh(z[2:])
            return h, h

        return ti.scan(step, np.ones(2), np.sin(xs * w[0]))[1].sum()

    slope = ti.jit(ti.grad(loss), backend="numpy")
    slope(np.ones((2, 4)), np.ones((5, 4)))
    assert "keep(" not in str(slope.program) and str(slope.program).count("scan(") == 2


def test_a_loop_that_checks_an_index_goes_back_only_once():
    def loss(w, labels):
        return ti.scan(lambda h, i: (np.tanh(h * w[i]), None), w[0], labels)[0]

    w = ti.Tensor(X, requires_grad=True)
    for f, x in ((ti.grad(loss), X), (lambda w, labels: loss(w, labels).backward(), w)):
        compiled = ti.jit(f, backend="numpy")
        compiled(x, np.arange(3))
        assert str(compiled.program).count("scan(") == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_result_that_the_next_call_ignores_sends_nothing_back(backend):
    first = ti.jit(lambda w, x: (w.sum(), x @ w), backend=backend)
    then = ti.jit(lambda a, b: a * 2, backend=backend)
    x = np.array([[1, np.nan], [1, 2]])
    assert_same(ti.grad(lambda w: then(*first(w, x)))(np.eye(2)), np.full((2, 2), 2.0))
