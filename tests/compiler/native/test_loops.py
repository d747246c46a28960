"""Work that is moved out of loops, or between them, gives the same numbers."""

import numpy as np
import pytest

import tinygrad_it as ti
from tests.helpers.native import assert_same, operations_in

pytest.importorskip("llvmlite")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("turned", [False, True])
def test_the_way_back_neither_repeats_a_step_nor_adds_up_products(reverse, batch, turned):
    def loss(w, xs):
        def step(h, x):
            h = np.tanh(h @ (w.T if turned else w) + np.exp(x))
            return h, h * x

        return (ti.scan(step, xs[0], xs, reverse=reverse)[1] ** 2).sum()

    f, args = ti.value_and_grad(loss), (RNG.normal(size=(9, 9)) / 3, RNG.random((7, *batch, 9)))
    assert_same(f, *args, ulps=16, scale=10)
    _, _, backward = operations_in(f, *args)
    assert backward.count("matmul") == 1
    assert {"tanh", "exp"}.isdisjoint(backward)


def test_loops_over_other_rows_or_other_constants_share_nothing_wrongly():
    def f(xs):
        def mapped(rows, scale=2.0):
            return ti.scan(lambda c, x: (c, np.exp(x[0] * scale) * x[1]), 0.0, rows)[1]

        pairs = [(xs, xs), (xs[::-1], xs), (xs[1:], xs[:-1]), (xs[::2], xs[::2]), (xs[3:0:-1],) * 2]
        return [*map(mapped, pairs), mapped(pairs[0], 3.0)]

    assert_same(f, RNG.random((6, 4)))


def test_a_total_that_is_read_on_the_way_stays_whole():
    def f(xs):
        def step(totals, x):
            a, b, c = (total + x[:, None] * np.sin(x + i) for i, total in enumerate(totals))
            return (a, b, c), (a, totals[1])

        finals, stacks = ti.scan(step, (np.ones((8, 8)),) * 3, xs)
        return [*finals, *stacks]

    assert_same(f, RNG.random((5, 8)), scale=4)


def test_an_unused_carry_is_dropped_but_its_checks_are_not():
    def f(x, rows):
        return ti.scan(lambda c, i: ((c[0] * 2, np.exp(c[1][i]) * c[1]), None), (x, x), rows)[0][0]

    x, rows = RNG.random(3), np.array([0, 2])
    assert "exp" not in operations_in(f, x, rows)[1]
    (compiled := ti.jit(f))(x, rows)
    with pytest.raises(IndexError):
        compiled(x, rows + 1)


@pytest.mark.parametrize(
    "use", [lambda g: g, lambda g: g > -1, np.argmin, lambda g: np.fmax(g, -5)]
)
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_nan_that_a_mask_would_drop_changes_nothing(use, in_loop):
    def loss(x):
        roots = ti.scan(lambda c, _: (np.sqrt(c), None), x, length=3)[0] if in_loop else np.sqrt(x)
        return -np.where(x > 0, roots, 0).sum()

    def f(x):
        return ti.scan(lambda c, row: (c, use(ti.grad(loss)(row))), 0.0, x)[1]

    compiled, clean, spoilt = ti.jit(f), np.array([[4.0, 1, 9]] * 2), np.array([[4.0, 1, -9]] * 2)
    with np.errstate(invalid="ignore"):
        for x in (clean, spoilt, clean):
            np.testing.assert_allclose(compiled(x), f(x), rtol=1e-14)
        assert compiled._last.executable.quickly(spoilt) is not None


def test_two_loops_with_one_body_share_only_what_is_equal():
    def loss(w, xs):
        def step(carry, x):
            inner = ti.scan(lambda h, row: (np.tanh(h * w) + row, None), carry[1], xs)[0]
            return (x, np.sin(x)), x * inner

        (a, b), ys = ti.scan(step, (xs[0], xs[1]), xs)
        return ti.scan(step, (b, a), ys[::-1], reverse=True)[1][-1, 0]

    def second(w, xs):
        return [ti.grad(lambda w: (ti.grad(loss)(w, xs) ** 2).sum())(w)]

    assert_same(second, RNG.random(2), RNG.random((3, 2)), ulps=256, scale=1)


def test_an_inner_loop_that_is_left_with_only_its_index_checks():
    def loss(x):
        def assign(rows, k):
            rows[k] = rows[k - 1] * x[0]
            return rows, None

        return ti.scan(lambda c, _: ti.scan(assign, c, np.arange(2)), x * 2, length=2)[0].sum()

    assert_same(ti.value_and_grad(loss), RNG.random((4, 3)), ulps=16)


def test_a_small_array_that_is_filled_out_of_order():
    def loss(a, b):
        def step(carry, _):
            a, b = carry
            c = a * b
            b = np.where(b > c, b, 0.7)
            b[1:], b[0] = c[:-1], c[-1]
            return (a, np.sin(b + c)), a

        (a, b), ys = ti.scan(step, (a, b), length=6)
        return np.tanh(a + b).sum() + np.tanh(ys).sum()

    assert_same(ti.grad(loss, (0, 1)), *RNG.normal(size=(2, 2, 3)) / 2, ulps=16, scale=10)
