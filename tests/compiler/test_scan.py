"""A traced `scan` equals the plain loop, and the transforms compose in any order."""

import itertools

import numpy as np
import pytest
from twins import BACKENDS, assert_same, by_loop, check_story, must_trace, normal

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning, TracingError

pytestmark = must_trace
on_each_backend = pytest.mark.parametrize("backend", BACKENDS)
X, XS = normal(2), normal(4, 2, seed=1)


def test_it_is_a_plain_loop():
    def step(carry, x):
        return {"total": carry["total"] + x[0] * x[1]}, [carry["total"], None]

    xs = np.arange(1.0, 4.0), np.full(3, 10.0)
    assert_same(
        ti.scan(step, {"total": 0.0}, xs), ({"total": 60.0}, [np.array([0.0, 10, 30]), None])
    )
    assert_same(ti.scan(step, {"total": 0.0}, xs, reverse=True)[1][0], np.array([50.0, 30, 0]))
    assert ti.scan(lambda n, _: (n // 2 if n % 2 == 0 else 3 * n + 1, None), 6, length=8)[0] == 1


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="xs or a length"):
        ti.scan(lambda c, x: (c, x), 0.0)
    with pytest.raises(ValueError, match="one length"):
        ti.scan(lambda c, x: (c, x), 0.0, XS, length=3)
    with pytest.raises(TypeError, match=r"\(carry, y\)"):
        ti.scan(lambda c, x: c, 0.0, XS)
    with pytest.raises(ValueError, match="carry"):
        ti.scan(lambda c, x: ((c[0],), x), (0.0, 0.0), XS)


def _in_place(c, x):
    c = c + 0 * x
    c[0] = c[1] * x[0]
    c += x
    return c, c


def _without_grad(c, x):
    with ti.no_grad():
        scale = np.cos(c)
    return c * scale + x, scale


def _detached(c, x):
    return (c.detach() if isinstance(c, ti.Tensor) else c) * x, c * x


def _assigning(x, xs):
    k = 1.0

    def step(c, row):
        nonlocal k, x
        k, x = k + 1, x * 0.5
        return c * row / k + x, k

    return ti.scan(step, x, xs), k, x


def _collecting(x, xs):
    rows = []
    ti.scan(lambda c, v: (c * v, rows.append(c)), x, xs)
    return np.stack(rows)


def _writing_to_x(c, x):
    x *= 2
    return c * x, x


def _inner_loop(c, x):
    return ti.scan(lambda d, v: (np.sin(d * v + c), d), x, x)


LOOPS = {
    "rnn": lambda x, xs: ti.scan(lambda c, v: (np.tanh(c * x + v), c * v), np.zeros(2), xs),
    "reverse": lambda x, xs: ti.scan(lambda c, v: (c * v, c), x, xs, reverse=True),
    "number grows": lambda x, xs: ti.scan(lambda c, v: (c + v * x, v), 0, xs),
    "shape grows": lambda x, xs: ti.scan(lambda c, v: (np.concatenate([c, v]), c.sum()), x, xs),
    "swap": lambda x, xs: ti.scan(lambda c, v: ((c[1], c[0] * v), None), (x, np.ones(2)), xs),
    "counter": lambda x, xs: ti.scan(lambda i, v: (i + 1, v * x * (i % 2) * (i // 2)), 0, xs),
    "same twice": lambda x, xs: ti.scan(lambda c, v: ((v, v), (c, x)), (x, x), xs),
    "no xs": lambda x, xs: ti.scan(lambda c, _: (np.sin(c), 1.0), x, length=3),
    "one step": lambda x, xs: ti.scan(lambda c, v: (c * v, c), x, xs[:1]),
    "no steps": lambda x, xs: ti.scan(lambda c, v: (c * v, c), x, xs[:0]),
    "guarded": lambda x, xs: ti.scan(lambda c, v: (np.where(v > 0, np.sqrt(v), c), c), x, xs),
    "in place": lambda x, xs: ti.scan(_in_place, x, xs),
    "no_grad": lambda x, xs: ti.scan(_without_grad, x, xs),
    "detach": lambda x, xs: ti.scan(_detached, x, xs),
    "nested": lambda x, xs: ti.scan(_inner_loop, x, xs),
    "assigning": _assigning,
    "collecting": _collecting,
    "writing to x": lambda x, xs: (ti.scan(_writing_to_x, x, xs), xs),
}


def _total(tree):
    if isinstance(tree, tuple):
        return sum(map(_total, tree))
    return 0.0 if tree is None else np.sum(np.sin(tree))


@on_each_backend
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", LOOPS)
def test_loops_and_their_gradients(backend, name):
    def loss(x, xs):
        return _total(LOOPS[name](x, xs))

    def story(jit):
        yield jit(LOOPS[name])(X.astype(np.float32), XS.astype(np.float32))
        yield jit(ti.grad(loss, (0, 1)))(X, XS), ti.grad(jit(loss), (0, 1))(X, XS)

    check_story(story, backend)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
@pytest.mark.parametrize("name", LOOPS)
def test_batched_loops(name, axes):
    def loss(x, xs):
        return _total(LOOPS[name](x, xs))

    args = [x if axis is None else np.stack([x, -x]) for x, axis in zip((X, XS), axes, strict=True)]
    for f in (loss, ti.grad(loss), ti.grad(loss, 1)):
        assert_same(ti.vmap(f, axes)(*args), by_loop(f, axes)(*args))
    outside = [ti.grad(lambda *a, m=m: m(loss, axes)(*a).sum(), (0, 1)) for m in (ti.vmap, by_loop)]
    assert_same(*[gradient(*args) for gradient in outside])


def _wrappers(jit, vmap):
    """Each takes a function from a pair of numbers to a pair of numbers, and gives another."""
    return {
        "grad": lambda f: ti.grad(lambda x: np.sum(f(x) ** 2)),
        "jacobian": lambda f: lambda x: ti.jacobian(f)(x) @ x,
        "hessian": lambda f: lambda x: ti.hessian(lambda x: f(x)[0])(x)[1],
        "jvp": lambda f: lambda x: ti.jvp(f, (x,), (x,))[1],
        "vmap": lambda f: lambda x: vmap(lambda row: f(row * x))(XS[:2] + x).mean(0),
        "scan": lambda f: lambda x: ti.scan(lambda c, v: (f(c) * v + x, c), x, XS[:2])[0],
        "jit": jit,
    }


ORDERS = [*itertools.permutations(["grad", "vmap", "scan", "jit"])]
ORDERS += [
    order
    for derivative in ("jacobian", "hessian", "jvp")
    for other in ("vmap", "scan", "jit")
    for order in [(derivative, other), (other, derivative)]
]
ORDERS += [("scan", "hessian", "jit"), ("scan", "jit", "hessian"), ("scan", "vmap", "hessian")]
ORDERS += [("jit", "jit"), ("scan", "scan", "grad", "jit"), ("grad", "scan", "grad", "jit")]


@on_each_backend
@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_any_order(backend, order):
    def composed(wrappers):
        def f(x):
            return np.tanh(x * x[::-1]) + x * 0.5

        for name in order:
            f = wrappers[name](f)
        return f

    actual = composed(_wrappers(ti.jit(backend=backend), ti.vmap))
    expected = composed(_wrappers(lambda f: f, by_loop))
    for x in (X, X + 0.5):
        assert_same(actual(x), expected(x))


@on_each_backend
def test_a_recurrent_model_trains_through_a_compiled_loop(backend):
    def story(jit):
        cell, dropout = nn.Linear(2, 2, rng=0), nn.Dropout(0.3, rng=0)
        optimizer = nn.SGD(cell.parameters(), 0.1)

        def loss(xs):
            hs = ti.scan(lambda h, x: (h := dropout(np.tanh(cell(h) + x)), h), np.zeros(2), xs)[1]
            return np.mean(hs**2)

        def step(xs, loss=loss):
            value = loss(xs)
            value.backward()
            optimizer.step()
            return value

        whole, forward = jit(step), jit(loss)
        for _ in range(2):
            yield whole(XS), step(XS, forward), cell.weight, cell.weight.grad

    check_story(story, backend)


def test_a_long_loop_stays_one_operation():
    f = ti.jit(lambda x: ti.scan(lambda c, _: (np.cos(c), None), x, length=500), backend="numpy")
    f(X)
    assert str(f.program).count("cos") == 1


def test_a_step_cannot_repeat_its_first_random_numbers():
    def walk(x):
        rng = np.random.default_rng(0)
        return ti.scan(lambda c, _: (c + rng.normal(), None), x, length=3)

    with pytest.raises(TracingError, match="random"):
        ti.jit(walk, backend="numpy")(X)


def test_steps_that_need_python_run_eagerly():
    def counting(x):
        weights = list(range(100))
        return ti.scan(lambda c, _: (c + weights.pop(), None), x, length=100)

    def writing(x):
        total = x * 0
        ti.scan(lambda c, v: (c, total.__iadd__(v)), None, XS)
        return total

    for f in (counting, writing):
        with pytest.warns(EagerWarning):
            assert_same(ti.jit(f, backend="numpy")(X), f(X))


@must_trace
def test_the_gradient_of_a_loops_jacobian_is_compiled():
    def path(p):
        return ti.scan(lambda y, _: (y + np.sin(y * p), y[0]), np.ones_like(X), length=3)[1]

    f = ti.grad(lambda p: (ti.jacobian(path)(p) ** 2).sum())
    assert_same(ti.jit(f, backend="numpy")(X), f(X))


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
@pytest.mark.parametrize("way", ["copy", "original", "backward"])
@pytest.mark.parametrize("kind", [nn.Parameter, ti.Tensor])
def test_a_carried_parameter_is_not_trained_in_place(wrap, way, kind):
    w = kind(X, requires_grad=True)

    def step(carried, x):
        if way == "backward":
            (w @ x).backward()  # the copy gets no .grad
        else:
            (carried if way == "copy" else w).data -= 0.1 * x
        return carried, carried.data @ x

    with pytest.raises(ValueError, match="out of the carry"):
        wrap(lambda xs: ti.scan(step, w, xs))(XS)


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
def test_a_parameter_may_be_passed_along_or_start_the_carry(wrap):
    w, trained = nn.Parameter(X), nn.Parameter(X)

    def step(carry, x):
        same, total = carry
        total += same * x
        return (same, total), None

    def average(mean, x):
        trained.data += x
        return (mean.detach() + trained.data) / 2, None

    wrap(lambda xs: ti.scan(step, (w, w), xs)[0][1].sum())(XS).backward()
    assert_same(w.grad, 1 + XS.sum(0))
    assert_same(wrap(lambda xs: ti.scan(average, trained, xs)[0].data)(XS[:1]), X + XS[0] / 2)


@pytest.mark.parametrize("jit", [lambda f: f, ti.jit])
def test_a_step_may_write_to_its_row_of_a_tensor(jit):
    def step(_, x):
        x[0] = 0
        return None, x.sum()

    xs = ti.Tensor(np.ones((2, 3)))
    assert jit(lambda xs: ti.scan(step, None, xs)[1])(xs).tolist() == [2, 2]
    assert xs.numpy().all()
