"""`vmap` equals a loop whose results are stacked."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from twins import assert_same, by_loop, must_trace, normal

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning, TracingError
from tinygrad_it.core.table import Primitive
from tinygrad_it.ops.decompositions import unique

pytestmark = must_trace
SIZE, SHAPE = 2, (3, 4, 3)
X = normal(4, 3)

_array = st.tuples(st.sampled_from([(), (2,), (3, 1), (1, 2), (0,)]), st.booleans())
_slices = st.sampled_from([slice(None), slice(1, None), slice(None, None, -2), slice(0, 0)])
_parts = st.one_of(
    _array, _array, st.integers(-3, 2), _slices, st.sampled_from([None, ..., "mask"])
)


@st.composite
def index_forms(draw):
    """A function that makes an index, its arrays, and which of those differ between examples."""
    parts = draw(st.lists(_parts, min_size=1, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    specs = [part for part in parts if isinstance(part, tuple)]
    arrays = [rng.integers(-3, 3, (SIZE,) * mapped + shape) for shape, mapped in specs]

    def key(*arrays):
        given, mask = iter(arrays), np.array([True, False, True])
        return tuple(next(given) if type(p) is tuple else mask if p == "mask" else p for p in parts)

    try:
        part = np.zeros(SHAPE)[key(*[np.zeros(shape, int) for shape, _ in specs])]
    except IndexError:
        assume(False)
    return key, arrays, tuple(0 if mapped else None for _, mapped in specs), part.shape


def check_with_gradients(f, args, axes, floats):
    def size(*args):
        return np.sum(np.sin(f(*args)))

    assert_same(ti.vmap(f, axes)(*args), by_loop(f, axes)(*args))
    for n in range(floats):
        inside = ti.grad(size, n)
        assert_same(ti.vmap(inside, axes)(*args), by_loop(inside, axes)(*args))
        outside = [ti.grad(lambda *a, m=m: m(size, axes)(*a).sum(), n) for m in (ti.vmap, by_loop)]
        assert_same(*[gradient(*args) for gradient in outside])


def _batch(shape, mapped, seed):
    return normal(*(SIZE,) * mapped, *shape, seed=seed)


@settings(max_examples=3 * settings().max_examples)
@given(index_forms(), st.booleans())
def test_reading_by_any_index(form, mapped):
    key, arrays, axes, _ = form
    mapped = mapped or 0 not in axes

    def read(x, *arrays):
        return (x if hasattr(x, "_apply") else ti.Tensor(x))[key(*arrays)] * 1

    def as_tensor(x, *arrays):
        return read(x, *arrays) + ti.Tensor(0.0, requires_grad=True)

    args = [_batch(SHAPE, mapped, 0), *arrays]
    check_with_gradients(as_tensor, args, (0 if mapped else None, *axes), 1)


@settings(max_examples=3 * settings().max_examples)
@given(index_forms(), st.booleans(), st.booleans(), st.integers(0, 2))
def test_writing_by_any_index(form, whole_mapped, new_mapped, dropped):
    key, arrays, axes, shape = form
    new_mapped = new_mapped or not (whole_mapped or 0 in axes)

    def write(x, new, *arrays):
        x = x + ti.Tensor(0.0, requires_grad=True)
        x[key(*arrays)] = new
        return x

    args = [_batch(SHAPE, whole_mapped, 0), _batch(shape[dropped:], new_mapped, 1), *arrays]
    axes = (0 if whole_mapped else None, 0 if new_mapped else None, *axes)
    check_with_gradients(write, args, axes, 2)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_products_of_every_rank(axes):
    for left, right in itertools.product([(3,), (4, 3), (5, 4, 3)], [(3,), (3, 2), (5, 3, 2)]):
        args = _batch(left, axes[0] == 0, 0), _batch(right, axes[1] == 0, 1)
        check_with_gradients(np.matmul, args, axes, 2)


def test_axes_and_containers():
    def f(tree, k, *, shift):
        return {"sum": tree["a"] * k + tree["b"] + shift, "same": tree["b"], "none": None}

    axes = ({"a": -1, "b": None}, None), {"sum": 1, "same": None, "none": None}
    result = ti.vmap(f, *axes)({"a": X, "b": X[:, 0]}, 2, shift=X[0])
    assert_same(result, {"sum": X * 2 + X[:, :1] + X[0], "same": X[:, 0], "none": None})
    assert_same(ti.vmap(lambda x: 1.0)(X), np.ones(4))
    outer = ti.vmap(ti.vmap(np.multiply, (None, 0)), (0, None))
    assert_same(outer(X[0], X[:, 0]), np.outer(X[0], X[:, 0]))


def test_an_inner_function_may_use_the_outer_example():
    assert_same(ti.vmap(lambda a: ti.vmap(lambda b: a @ b)(X))(X), X @ X.T)


def test_an_empty_batch():
    slope = ti.grad(lambda x: np.linalg.det(np.outer(x, x) + np.eye(3)) * x[x.argmax()])
    assert_same(ti.vmap(slope)(X[:0]), X[:0])


def test_a_model_in_the_closure_gets_its_gradients():
    found = []
    for mapper in (ti.vmap, by_loop):
        model = nn.MLP([3, 4, 2], "tanh", rng=0)
        result = mapper(lambda x, model=model: model(x) * model(x).detach())(X)
        result.sum().backward()
        found.append((result, [p.grad for p in model.parameters()]))
    assert_same(*found)


def test_results_are_arrays_of_their_own():
    for result in ti.vmap(lambda x, y: (x, y), (0, None))(X, X):
        assert result.flags.writeable
        assert not np.shares_memory(result, X)


def test_what_needs_real_arrays_runs_one_example_at_a_time():
    labels = np.array([2, 0, 3])
    with pytest.warns(EagerWarning, match="test_vmap.py"):
        assert_same(ti.vmap(lambda i: (X[i], 1.0), 0, (1, None))(labels), (X[labels].T, 1.0))


def test_each_example_draws_its_own_numbers():
    def draws(wrap):
        rng, dropout = ti.Random(0), nn.Dropout(0.5, rng=0)
        f = wrap(lambda x: dropout(x) + rng.normal())
        return f(X), f(X)

    with pytest.warns(EagerWarning, match="random stream"):
        assert_same(draws(ti.vmap), draws(by_loop))
    assert_same(draws(lambda f: ti.jit(ti.vmap(f), backend="numpy")), draws(by_loop))


def test_a_trace_is_used_again_only_while_it_is_right(capsys):
    def scaled(k):
        return lambda x: print(end="t") or (k * x**2).sum()

    for k in 2.0, 2.0, 2.0, 2.0:  # a new function each time
        assert_same(ti.vmap(ti.grad(scaled(k)))(X), 2 * k * X)
    assert capsys.readouterr().out == "tt"
    for k in [3.0] * 3 + [3, X[0], X[1]]:
        assert_same(ti.vmap(ti.grad(scaled(k)))(X), 2 * k * X)

    w, shift = nn.Parameter(X[0]), np.zeros(3)
    f = ti.vmap(g := lambda x, shift: x * w + shift, (0, None))
    for change in (
        lambda: w.data.fill(2),
        lambda: shift.fill(1),
        lambda: setattr(w, "requires_grad", False),
    ):
        for x in X, X, X[:2], X.astype(np.float32), ti.Tensor(X), nn.Parameter(X), X:
            assert_same(f(x, shift), by_loop(g, (0, None))(x, shift))
        change()
        assert_same(f(X, shift), by_loop(g, (0, None))(X, shift))


def test_functions_that_differ_only_in_who_they_are():
    a, b = (lambda x: x for _ in range(2))
    scales = {a: 2.0}

    def using(g):
        return lambda x: x * scales.get(g, 1) + (g is a)

    for f in map(using, (a, a, a, b, b, b, a)):
        assert_same(ti.vmap(f)(X), f(X))


def test_a_remembered_trace_keeps_no_data_alive():
    table, batch = X.copy(), X.copy()
    watched = weakref.ref(table), weakref.ref(batch)
    for _ in range(3):
        ti.vmap(lambda x, table=table: table @ x)(batch), ti.vmap(lambda x: x[1:] * 2)(batch)
    del table, batch
    gc.collect()
    assert [x() for x in watched] == [None, None]


def test_refusals():
    w, rng = ti.Tensor(np.ones(3), requires_grad=True), np.random.default_rng(0)
    seen = []
    for f in (
        lambda x: (w @ x).backward(),
        lambda x: x.__iadd__(1),
        lambda x: x.fill(3),
        lambda x: seen.append(1) or x.__iadd__(1),
    ):
        with pytest.raises(TracingError, match="overwrite each other"):
            ti.vmap(f)(X)
    assert w.grad is None
    with pytest.raises(TracingError, match="random"):
        ti.vmap(lambda x: x + rng.normal())(X)
    with pytest.raises(TracingError, match="branch"):
        ti.vmap(lambda x: x if x[0] else -x)(X)
    with pytest.raises(IndexError):
        ti.vmap(lambda x, i: x[i])(X, np.arange(4))
    with pytest.raises(ValueError, match="different lengths"):
        ti.vmap(np.add)(X, X.T)
    with pytest.raises(ValueError, match="differs between examples"):
        ti.vmap(np.sin, 0, None)(X)


def test_a_new_row_is_differentiated_by_its_own_rule():
    rounded = Primitive("rounded", np.rint, lambda g, out, x: g, traceable=True)
    assert_same(ti.grad(lambda X: ti.vmap(rounded)(X).sum())(X), np.ones(X.shape))
    total = Primitive(
        "total",
        lambda x: ti.scan(lambda c, v: (c + v, None), x[0], x[1:])[0],
        lambda g, out, x: g * np.ones(3),
        traceable=True,
        shortcut=True,
    )
    assert_same(ti.grad(lambda X: ti.vmap(total)(X).sum())(X), np.ones(X.shape))


@pytest.mark.parametrize("make", [lambda: nn.LSTM(3, 2), lambda: nn.MaxPool2d(2)])
def test_a_row_with_its_own_axis_of_examples_runs_once(make):
    layer, batch = make(), normal(2, 3, 2, 2, 3).round()

    def slope(mapper):
        return ti.grad(lambda X: mapper(mapper(lambda x: layer(x)[0]))(X).sum())

    compiled = ti.jit(lambda X: ti.vmap(layer)(X)[0], backend="numpy")
    compiled(ti.Tensor(batch[0], requires_grad=True))
    assert sum(row.name in ("lstm", "max_pool2d") for row in compiled.program.primitives()) == 1
    with ti.no_grad():
        assert_same(slope(ti.vmap)(batch), slope(by_loop)(batch))
    assert not len(ti.vmap(lambda x: layer(x)[0])(ti.Tensor(batch[0, :0], requires_grad=True)))


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("outer", [None, (0, 0), (0, None), (None, 0)])
def test_a_product_of_vectors_that_is_not_selected_sends_nothing_back(axes, outer):
    args = [_batch((3,), axis == 0, i) for i, axis in enumerate(axes)]
    if not outer or 0 in (axis for axis, inner in zip(outer, axes, strict=True) if inner == 0):
        args[axes.index(0)][1, 0] = np.nan  # all pairs of two batches are one matrix product
    if outer:
        args = [np.stack([x, -2 * x]) if a == 0 else x for x, a in zip(args, outer, strict=True)]

    def slope(mapper):
        def first(a, b):
            return np.sin(mapper(np.matmul, axes)(a, b)[0])

        return ti.grad(lambda *xs: (mapper(first, outer) if outer else first)(*xs).sum(), (0, 1))

    expected = slope(by_loop)(*args)
    assert all(np.isfinite(x).all() for x in expected)
    assert_same(slope(ti.vmap)(*args), expected)
    assert_same(ti.jit(slope(ti.vmap))(*args), expected)


def test_an_optimizer_for_each_rate():
    def train(lr):
        w = nn.Parameter(lr * X[0])
        optimizer = nn.SGD([w], lr)
        (w**2).sum().backward()
        optimizer.step()
        return w.data

    with pytest.warns(EagerWarning, match="Python number"):
        assert_same(ti.vmap(train)(np.array([0.1, 0.2])), np.outer([0.08, 0.12], X[0]))


def test_a_square_of_single_bools_has_their_dtype():
    def square(x):
        return (x[0] > 0) ** 2

    with pytest.warns(EagerWarning, match="power of bools"):
        assert_same(ti.vmap(square)(X), by_loop(square)(X))


def test_a_row_that_drops_the_batch_axis_is_declined(monkeypatch):
    monkeypatch.setattr(unique, "forward", lambda x, mask: x)
    with pytest.warns(EagerWarning, match="loses the axis of the batch"):
        rows = ti.vmap(unique, in_axes=(None, 0))(X[0], np.eye(3, dtype=bool))
    assert_same(rows, np.tile(X[0], (3, 1)))
