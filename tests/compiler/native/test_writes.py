"""Native code writes into arrays in place, and must still give what copying would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_it as ti

pytest.importorskip("llvmlite")

N = 6
KEYS = [
    lambda i: i,
    lambda i: i - 1,
    lambda i: 2,
    lambda i: (i, slice(None, None, -1)),
    lambda i: (np.array([0, 3, 3]), i % 3),
    lambda i: (slice(1, 4), 0),
]
ACTS = st.tuples(st.sampled_from("rrwwasek"), st.integers(0, 1), st.sampled_from(KEYS))


def perform(acts, buffers, h, i, x):
    """Reads, writes, additions, swaps, uses of everything, and copies that are kept for later."""
    buffers, kept = list(buffers), []
    for act, which, key in acts:
        if act == "r":
            kept.append(buffers[which][key(i)].copy())
            h = np.tanh(h + kept[-1] * x[key(i)])
        elif act == "w":
            buffers[which][key(i)] = np.sin(h)
        elif act == "a":
            buffers[which][key(i)] += h * h
        elif act == "s":
            buffers.reverse()
        elif act == "e":
            h = h * np.tanh(buffers[which]).mean()
        else:
            kept.append(buffers[which].copy())
    return tuple(buffers), np.sin(h + sum(part.mean() for part in kept) / 5)


def assert_all_close(ours, expected):
    np.testing.assert_allclose(ours, expected, 1e-9, 1e-10)


@given(st.lists(ACTS, min_size=1, max_size=5), st.booleans())
def test_any_reads_and_writes(acts, in_scan):
    def f(x):
        def step(carry, i):
            buffers, h = perform(acts, *carry, i, x)
            return (buffers, h), h

        carry = (x * 1, np.cos(x)), x[0] * 1
        if in_scan:
            carry, _ = ti.scan(step, carry, np.arange(N - 1))
        else:
            for i in range(2):
                carry, _ = step(carry, i)
        (a, b), h = carry
        return (a * np.sin(b)).sum() + h.sum()

    x = np.random.default_rng(0).standard_normal((N, 3))
    compiled = ti.jit(ti.value_and_grad(f))
    for ours, expected in zip(compiled(x), ti.value_and_grad(f)(x), strict=True):
        assert_all_close(ours, expected)
    assert compiled.backend == "native"


def filled_in_turn(x):
    def step(buffer, i):
        buffer[i] = np.tanh(buffer[i - 1] * x[i] + buffer[i])
        return buffer, None

    return (ti.scan(step, x * x, np.arange(len(x)))[0] ** 2).sum()


def test_a_buffer_under_other_transforms():
    x = np.random.default_rng(1).standard_normal((2, 5, 3))
    gradient = ti.grad(filled_in_turn)
    assert_all_close(ti.jit(ti.hessian(filled_in_turn))(x[0]), ti.hessian(filled_in_turn)(x[0]))
    expected = np.stack([gradient(item) for item in x])
    assert_all_close(ti.jit(ti.vmap(gradient))(x), expected)
    assert_all_close(ti.jit(ti.grad(lambda x: ti.vmap(filled_in_turn)(x).sum()))(x), expected)


def test_a_step_touches_only_its_rows():
    """With a copy of the buffer for each step, this would need 300 GB."""
    x = np.random.default_rng(2).standard_normal(200_000)
    gradient = ti.jit(ti.grad(filled_in_turn))(x)
    direction = np.cos(x)
    ahead, behind = (ti.jit(filled_in_turn)(x + h * direction) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(gradient @ direction, (ahead - behind) / 2e-6, 1e-5)


def test_an_unused_write_still_checks_its_index():
    @ti.jit
    def f(x, i):
        unused = x.copy()
        unused[i] = 1
        return x * 2

    x = np.ones(4)
    f(x, np.array(3))
    with pytest.raises(IndexError):
        f(x, np.array(4))


def test_a_long_program_in_a_long_step():
    """Such code is cut into several functions, and a failed check must come out of them all."""

    def f(x, rows):
        def step(h, i):
            for k in range(70):
                h = np.tanh(h * h.sum() + x[k % 5])
            return ti.scan(lambda h, row: (h + row / 9, None), h, x)[0] * x[i], h

        return ti.scan(step, x[0], rows)[1]

    x, compiled = np.random.default_rng(3).normal(0, 0.1, (5, 7)), ti.jit(f)
    assert_all_close(compiled(x, np.array([4, 0, 2])), f(x, np.array([4, 0, 2])))
    with pytest.raises(IndexError):
        compiled(x, np.array([4, 5, 2]))
