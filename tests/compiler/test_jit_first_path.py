"""What holds only while tracing must not be kept: a caught error, a dtype, a half-undone write."""

import collections
import contextlib
import copy
import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from twins import assert_same, check_story

import nn
import tinygrad_it as ti

X = np.array([1.0, 2.0, 3.0])
may_run_eagerly = pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")


def into_a_plain_array(x):
    plain = np.zeros(3)
    plain[0] = x[0]
    return plain.sum()


def solve(x):
    if x[0] < 2:
        raise RuntimeError("no convergence")
    return x.sum()


CAUGHT = {
    "mask": lambda x: x[x > 1].sum(),
    "plain array": into_a_plain_array,
    "complex": lambda x: np.fft.fft(x).real.sum(),
    "in Python itself": lambda x: math.trunc(x[0]) * 1.0,
    "by its values": ti.primitive(solve, None),
}


@may_run_eagerly
@pytest.mark.parametrize("name", CAUGHT)
def test_an_error_that_the_function_catches(name):
    risky = CAUGHT[name]

    def tried(x):
        try:
            return risky(x)
        except Exception:
            return -np.inf

    def suppressed(x):
        with contextlib.suppress(Exception):
            return risky(x)
        return -np.inf

    def scanned(f, xs):
        return ti.scan(lambda c, x: (c, f(x)), None, xs)[1]

    rows = np.stack([X, 3 * X])
    for f in tried, suppressed:
        compiled, wanted = ti.jit(f), [f(x) for x in rows]
        assert [compiled(x) for x in rows] == wanted
        assert list(ti.vmap(f)(rows)) == wanted
        assert list(ti.jit(scanned)(f, rows)) == wanted


def test_an_error_that_every_call_would_meet_may_be_caught():
    rates = {}

    def f(x, scale):
        with contextlib.suppress(TypeError):
            scale = next(iter(scale))
        with contextlib.suppress(KeyError):
            scale = rates["scale"]
        with contextlib.suppress(AttributeError):
            scale = x.scale
        return x * scale

    compiled = ti.jit(f)
    assert_same(compiled(X, 2.0), 2 * X)
    assert compiled.backend


@may_run_eagerly
def test_an_error_that_numpy_catches():
    f = ti.jit(lambda x: np.array_equal([x[0], x[1]], [0, 1]))
    assert f(np.arange(2))
    assert not f(np.ones(2, int))


def test_a_rule_that_gives_an_int_at_first():
    relu = ti.primitive(lambda x: max(x, 0), lambda g, out, x: g if x > 0 else 0)
    slope = ti.jit(ti.grad(lambda x: relu(x) / 2))
    assert [slope(-1.0), slope(1.0)] == [0, 0.5]
    assert slope.backend
    total = ti.jit(ti.grad(lambda xs: ti.scan(lambda c, x: (c + relu(x) / 2, None), 0.0, xs)[0]))
    assert list(total(X - 2)) == [0, 0, 0.5]


@may_run_eagerly
def test_a_result_that_outgrows_its_dtype():
    f = ti.jit(lambda x: np.apply_along_axis(lambda row: max(0, row.sum() / 4), 0, x))
    assert [f(-X), f(X)] == [0, 1.5]


@may_run_eagerly
@pytest.mark.parametrize("is_taken_back", [True, False])
def test_a_write_to_a_view_is_undone_though_the_whole_is_found_later(is_taken_back):
    def story(jit):
        whole = np.zeros(5)
        inner = whole[1:-1]

        @jit
        def f(x):
            inner[:] += 1
            total = whole.sum()
            (inner if is_taken_back else whole)[:] -= 1
            return x * total

        for _ in range(2):
            yield f(X), whole.copy()

    check_story(story, "numpy")


@may_run_eagerly
def test_an_attribute_that_is_reached_in_two_ways_is_undone():
    def story(jit):
        state, module = types.SimpleNamespace(calls=0, copies=0), types.ModuleType("settings")
        exec("rate = 1.0\ndef scaled(x): return x * rate", vars(module))

        @jit
        def counting(x):
            state.calls += 1
            before = copy.copy(state)
            state.copies += 1
            return x * before.calls

        @jit
        def for_a_while(x):
            module.rate = 5.0
            y = module.scaled(x)
            module.rate = 1.0
            return y

        yield counting(X), state.calls, for_a_while(X), module.rate

    check_story(story, "numpy")


@may_run_eagerly
def test_a_hook_is_registered_once_among_threads():
    def story(jit):
        layer = nn.Identity()

        def f(x):
            layer.register_forward_hook(lambda layer, inputs, y: y / 2)
            return np.eye(3)[x.argmax()]

        yield jit(f)(X), layer(X)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_story, story, "numpy").result()


def test_what_an_operand_is_converted_from_is_watched():
    class Field:
        def __init__(self):
            self.values = X.copy()

        def __array__(self, dtype=None, copy=None):
            return self.values

    field, weights = Field(), collections.UserList([1.0, 1.0, 1.0])
    f = ti.jit(lambda x: x * field + np.maximum(x, weights))
    assert_same(f(X), X * X + X)
    field.values = 2 * X
    assert_same(f(X), 2 * X * X + X)
    weights[0] = 2.0
    assert_same(f(X), 2 * X * X + [2, 2, 3])
    assert f.backend


@may_run_eagerly
def test_an_operand_with_operators_of_its_own():
    class Percent(float):
        def __rmul__(self, other):
            return other * float(self) / 100

    half = Percent(50)
    assert ti.jit(lambda x: x * half)(4.0) == 2


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_primitive_reads_an_array_that_the_call_has_changed(is_argument):
    def story(jit):
        w = ti.Tensor(X)
        held = X.copy() if is_argument else w.data
        scaled = ti.primitive(lambda x: x * held, None)

        @jit
        def f(x):
            x *= 2
            w.data *= 2
            return scaled(x)

        for _ in range(2):
            yield f(held if is_argument else X.copy())

    check_story(story, "numpy")


def test_a_loop_calls_a_primitive_at_each_step():
    stats = pytest.importorskip("scipy.stats")
    normal = stats.norm()
    normal.random_state = np.random.default_rng(0)
    noisy = ti.primitive(lambda x: x + normal.rvs(), None)
    f = ti.jit(lambda x: ti.scan(lambda c, _: (c, noisy(x)), None, length=3)[1])
    assert len(set(f(np.float64(0)))) == 3


@may_run_eagerly
def test_pythons_bools_add_up_under_vmap():
    f = ti.vmap(lambda x: np.allclose(x, X) + np.allclose(x, x))
    assert list(f(np.stack([X, -X]))) == [2, 1]
