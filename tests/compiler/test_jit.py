"""Compiled functions: their arguments, their results, and what they refuse."""

import collections
import contextlib
import itertools
import math
import random
import types

import numpy as np
import pytest
from twins import assert_same, check_story, normal, on_both_backends

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning, TracingError
from tinygrad_it.compiler.compiling import MAX_PROGRAMS
from tinygrad_it.trees import flatten, tree_map

pytestmark = on_both_backends
X, LABELS, TABLE = normal(3), np.array([2, 0, 2]), normal(3, 2)
NARROW = X.astype(np.float32)
Pair = collections.namedtuple("Pair", "a b")


def check_calls(f, calls, backend):
    def story(jit):
        compiled = jit(f)
        for args in calls:
            args = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
            yield compiled(*args), args

    return check_story(story, backend)[0]


def test_keyword_and_nested_arguments(backend):
    def f(tree, mode="sum", *, scale=1.0, flip=False, extra=None):
        total = tree["pair"].a + tree["list"][0] if mode == "sum" else tree["pair"].b
        return {"total": -total if flip else total * scale, "rest": Pair(mode, [extra, 3])}

    def story(jit):
        g, tree = jit(f), {"pair": Pair(X, 2.0), "list": [X + 1]}
        yield g(tree), g(tree, "other"), g(tree=tree, scale=3.0), g(tree, scale=4), g(tree, extra=X)
        yield g(tree, flip=True), g(tree, flip=False), g(dict(reversed(tree.items())))

    check_story(story, backend)


OF_A_NUMBER = {
    "arithmetic": lambda x, n: (x * (n + 1), x * (n // 2), x * (n % 2), x * abs(-n), x * (7 % n)),
    "divmod": lambda x, n: [x * part for part in divmod(n, 2)],
    "ufuncs": lambda x, n: (x * np.multiply(n, 2), x * np.negative(n), x * np.sqrt(n)),
    "comparison": lambda x, n: x * ((n > 2) & (n < 5)),
    "huge": lambda x, n: (float(0) + n**40, 2.0**-n),
    "isinstance": lambda x, n: x + isinstance(n, int) + 2 * np.isscalar(n),
    "type": lambda x, n: x + (type(n) is int) + 2 * hasattr(n, "shape"),
    "tensor": lambda x, n: ti.Tensor(x) * n,
}
OF_AN_INT = {
    "size": lambda x, n: np.zeros(n) + x[0],
    "slice": lambda x, n: x[n - 1 : n + 1] * 2,
    "index": lambda x, n: x[n % 3] + TABLE[n % 3],
    "count": lambda x, n: sum(x**i for i in range(n)),
    "branch": lambda x, n: x if n > 2 else -x,
    "lookup": lambda x, n: x * {3: 5.0}.get(n, 1.0),
    "bits": lambda x, n: x * (~n ^ 5) * (n << 2),
    "negative power": lambda x, n: x * 2 ** (3 - n),
}


@pytest.mark.parametrize("name", OF_A_NUMBER)
def test_python_numbers_behave_as_they_do_in_python(backend, name):
    numbers = (3, 5, 2.5, 4.0, np.float32(2), np.array(2.0))
    check_calls(OF_A_NUMBER[name], [(NARROW, n) for n in numbers], backend)


@pytest.mark.parametrize("name", OF_AN_INT)
def test_an_int_may_be_a_size(backend, name):
    check_calls(OF_AN_INT[name], [(NARROW, n) for n in (1, 3, 4, 1)], backend)


def test_a_new_number_needs_no_new_program_even_after_an_error(backend):
    f = ti.jit(lambda x, k, n: x.reshape(3) * k + n if isinstance(k, float) else x, backend=backend)
    with pytest.raises(ValueError, match="reshape"):
        f(np.ones(2), 1.0, 1)
    f(X, 1.0, 1)
    program = f.program
    assert_same(f(X, 2.0, 5), X * 2 + 5)
    assert f.program is program
    assert "multiply" in str(program)


def test_isinstance_sees_what_it_would_eagerly(backend):
    def kinds(x):
        asked = (np.ndarray, float, np.floating, ti.Tensor, nn.Parameter)
        return [isinstance(value, kind) for value in (x, x.sum()) for kind in asked]

    check_calls(kinds, [(X,), (NARROW,), (ti.Tensor(X),), (nn.Parameter(X, False),)], backend)


def _add_to(x, y):
    x += y
    return x * 2


def _edit(x, y):
    view = x[1:]
    x[x < 0] = 0
    x[0] += y[0]
    view *= 3
    np.tanh(x, out=x)
    return view.copy(), ti.Tensor(view), x.copy()


def test_writes_reach_the_callers_arrays(backend):
    check_calls(_add_to, [(X, X), (np.array(1.0), 2.0), (np.float64(1), 2.0)], backend)
    check_calls(_edit, [(X, X), (-X, X)], backend)

    def story(jit):
        x, f = np.arange(6.0), jit(_edit)
        yield f(x[::2], x[1::2]), f(x[:3], x[:3]), x

    check_story(story, backend)


def test_a_row_at_a_traced_position_is_a_view(backend):
    def f(x, i):
        row, other = x[i], x[i - 1]
        row += 1
        x[i - 1] = 7
        x[i, 1:] *= 2
        return other * 1, x[i][1:].copy()

    def story(jit):
        g = jit(f)
        for make, i in itertools.product((np.array, ti.Tensor), (1, 2, np.int64(1))):
            yield g(x := make(TABLE), i), x

    assert "int" in str(check_story(story, backend)[0].program)


def test_a_reshaped_argument_is_a_view_only_if_numpy_makes_it_one(backend):
    def bump(x):
        flat = x.reshape(-1)
        flat += 1
        return x

    check_story(lambda jit: map(jit(bump), [TABLE.copy()]), backend)
    with pytest.warns(EagerWarning, match="may be a view"):
        check_story(lambda jit: map(jit(bump), [TABLE.copy(), np.asfortranarray(TABLE)]), backend)


_KEPT = [TABLE]
SHARING = [
    lambda x: (x, (y := x * 2), y, TABLE, np.zeros(2), x.copy()),
    lambda x: ((y := x * 2)[1:], y[:1], (x + 1)[1:], *np.split(x - 1, 3)),
    lambda x: {"whole": (y := np.sin(x)), "again": [y], "kept": _KEPT},
]
OVERLAPPING = [
    lambda x: x.T,
    lambda x: TABLE[1:],
    lambda x: ((y := x * 2)[1:], y[:-1]),
    lambda x: {"whole": (y := np.sin(x)), "part": [y[None][0]]},
]


@pytest.mark.parametrize("f", SHARING + OVERLAPPING)
def test_results_share_memory_as_eager_ones_do(backend, f):
    def story(jit):
        x, g = X.copy(), jit(f)
        arrays = flatten([x, TABLE, g(x), g(x)])[0]
        yield arrays, [[(a is b, np.shares_memory(a, b)) for a in arrays] for b in arrays]

    with (
        pytest.warns(EagerWarning, match="a view") if f in OVERLAPPING else contextlib.nullcontext()
    ):
        check_story(story, backend)


def test_returned_containers_are_the_same_objects(backend):
    f = ti.jit(lambda d: (d["state"], (y := [d["x"] * 2]), y, _KEPT), backend=backend)
    for _ in range(2):
        state, a, b, kept = f(given := {"x": X, "state": [X, 1.0]})
        assert (state is given["state"], a is b, kept is _KEPT) == (True, True, True)


def test_returned_parts_of_tensors_stay_linked(backend):
    def story(jit):
        w = nn.Parameter(X)

        @jit
        def f(t):
            (w * w).sum().backward()
            return t[1:], w.data, w.grad, w.data[1:]

        for _ in range(2):
            part, data, gradient, tail = f(t := ti.Tensor(X))
            part += 1
            data += 1
            tail *= 2
            gradient *= 3
            yield t, w, w.grad

    with pytest.warns(EagerWarning, match="returns a view"):
        check_story(story, backend)


def test_shapes_dtypes_and_layouts(backend):
    big = normal(4, 6)
    inputs = [big, big.T, big[::2, ::-1], big[:0], big.astype(">f8"), big.astype(np.float16)]
    inputs += [big > 0, (big * 9).astype(np.int8), np.broadcast_to(big[0], (4, 6))]
    check_calls(lambda x: (x * x, x.sum(0)), [(x,) for x in inputs], backend)


def test_functions_without_a_native_form_or_a_rule(backend):
    def f(x):
        m = np.outer(x, x) + np.eye(3)
        return np.linalg.svd(m)[1], np.histogram(x, 2), np.percentile(x, 30)

    assert check_calls(f, [(X,), (X * 3,)], backend).backend


def test_the_cache_is_bounded(backend):
    f = ti.jit(lambda x: x, backend=backend)
    f(X)
    first = f.program
    f(X[:1]), f(X)
    assert f.program is first
    for n in range(MAX_PROGRAMS):
        f(np.ones(4 + n))
    f(X)
    assert f.program is not first


def test_methods(backend):
    class Scaler:
        def __init__(self, k):
            self.k = k

        @ti.jit(backend=backend)
        def scaled(self, x):
            """Its own words."""
            return self.k * x

    assert_same([Scaler(k).scaled(X) for k in (1, 2, 3)], [X, 2 * X, 3 * X])
    assert Scaler.scaled.__doc__ == "Its own words."


RNG = np.random.default_rng(0)
REFUSED = {
    "branch": lambda x: x if x[0] > 0 else -x,
    "branch ": lambda x: max(x[0], x[1]),
    "item": lambda x: ti.Tensor(x).sum().item(),
    "math": lambda x: math.sin(x[0]),
    "float": lambda x: float(x[0]),
    "shape": lambda x: x[x > 0],
    "shape ": lambda x: np.unique(x),
    "shape  ": lambda x: np.where(x > 0),
    "slice": lambda x: x[x.argmin() :],
    "lookup": lambda x: {0: 1.0}.get(x.argmin(), 2.0),
    "random": lambda x: x + RNG.normal(),
    "random ": lambda x: x + np.random.rand(3),
    "random  ": lambda x: x + random.random(),
    "random   ": lambda x: x + np.random.default_rng().normal(),
    "random    ": lambda x: nn.Dropout(0.5)(x),
    "random      ": lambda x: x + random.Random().getrandbits(1),
    "random     ": lambda x: np.asarray(x + RNG.normal()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_users_line(backend, cause):
    line = REFUSED[cause].__code__.co_firstlineno
    with pytest.raises(TracingError, match=rf'(?s){cause.strip()}.*test_jit.py", line {line}\n'):
        ti.jit(REFUSED[cause], backend=backend)(X)


def test_a_generator_seeded_inside_is_no_outside_randomness(backend):
    check_calls(lambda x: x + np.random.default_rng(1).normal(size=3), [(X,), (X,)], backend)


def test_a_shape_that_turns_out_to_depend_on_values(backend):
    f = ti.jit(np.bincount, backend=backend)
    f(LABELS)
    with pytest.warns(EagerWarning, match="depends on values"):
        assert_same(f(LABELS + 1), np.bincount(LABELS + 1))


@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_raises_even_if_it_is_unused(backend, index):
    f = ti.jit(lambda x, i: (x[i], x)[1], backend=backend)
    for _ in range(2):
        with pytest.raises(IndexError):
            f(X, np.array([0, index]))
        assert_same(f(X, np.array([0, -3])), X)


def _accumulate(x, labels):
    total = np.zeros(3)
    total += x
    return total


def _fill(x, labels):
    out = np.zeros(2)
    out[0] = x[0]
    return out


def _tally(x, labels):
    out = np.zeros(3)
    np.add.at(out, labels, x)
    return out


def _catch(x, labels):
    try:
        return x * float(x[0])
    except TypeError:
        return x


def _chained(x, labels):
    m = np.outer(x, x)
    m[0][1] = 5.0
    return m


EAGER_ONLY = {
    "+=": _accumulate,
    "fill": _fill,
    "add.at": _tally,
    "except": _catch,
    "chained": _chained,
    "one-hot": lambda x, labels: np.eye(3)[labels],
    "table": lambda x, labels: TABLE[labels[0]],
    "np.array": lambda x, labels: np.array([x[0], x[1]], float),
    "np.asarray": lambda x, labels: np.asarray(x, float) * 2,
    "complex": lambda x, labels: np.var(np.fft.fft(x)),
    "method": lambda x, labels: x.sort(),
    "text": lambda x, labels: f"{x[0]:.2f}",
}


@pytest.mark.parametrize("name", EAGER_ONLY)
def test_what_needs_real_arrays_runs_eagerly_and_says_so_once(backend, name):
    with pytest.warns(EagerWarning) as caught:
        f = check_calls(EAGER_ONLY[name], [(X, LABELS), (-X, LABELS[::-1] // 2)], backend)
    assert f.backend is None
    assert [warning.filename for warning in caught] == [__file__]


def test_state_in_plain_python_runs_eagerly_and_advances_once(backend):
    def story(jit):
        state = types.SimpleNamespace(calls=0, h=np.zeros(3), sum=np.zeros(3))
        batches, params = iter(normal(5, 3)), {"w": X}

        def remember(x):
            state.calls += 1
            state.h = state.h + x * state.calls

        def add(x):
            state.sum += 1
            state.sum += x

        def update(params):
            params["w"] = params["w"] * 2

        remember, add, update = jit(remember), jit(add), jit(update)
        draw = jit(lambda x: x * next(batches))
        for _ in range(3):
            yield remember(X), add(X), update(params), draw(X), vars(state), params

    with pytest.warns(EagerWarning) as caught:
        check_story(story, backend)
    assert len(caught) == 4


def test_rules_that_need_real_numbers(backend):
    def rule(g, out, x):
        return g * np.array([math.cos(v) if v > 0 else 0.0 for v in x])

    wave = ti.primitive(lambda x: np.array([math.sin(max(v, 0)) for v in x]), rule)
    slope = ti.grad(lambda x: np.sum(wave(x) ** 2))
    check_calls(slope, [(X,), (-X,)], backend)
    batch, expected = np.stack([X, -X]), np.stack([slope(X), slope(-X)])
    assert_same(ti.vmap(slope)(batch), expected)
    assert_same(ti.jit(ti.vmap(slope), backend=backend)(batch), expected)
    assert_same(ti.grad(lambda x: np.sum(ti.jit(wave, backend=backend)(x) ** 2))(X), slope(X))


def test_scipy_in_a_primitive_and_outside_one(backend):
    special = pytest.importorskip("scipy.special")
    lgamma = ti.primitive(special.gammaln, lambda g, out, x: g * special.polygamma(0, x))
    f = ti.value_and_grad(lambda x: lgamma(x).sum())
    check_calls(lambda x: (f(x), special.j0(x)), [(X + 5,), (X + 6,)], backend)


def test_nested_arguments_that_differ_only_in_their_build_get_their_own_results(backend):
    def f(tree, rate):
        return {"it's": tree_map(lambda x: x * rate, tree), "more": (None, [], (rate + 1,))}

    x, y, compiled = np.ones(2), np.arange(2.0), ti.jit(f, backend=backend)
    trees = [[x, y], (x, y), [[x], y], [x, y, None], [x, y, x], {"a": x, "b": y}, {"b": x, "a": y}]
    trees += [
        {"a": x, "c": y},
        [x, y.astype(int)],
        [x, y[:1]],
        [x, 2.0],
        [x, 2],
        [x, np.float32(2)],
    ]
    for tree in trees:
        for rate in (0.5, 3.0, np.float64(2), np.array(2.0), 0.25):
            assert repr(compiled(tree, rate)) == repr(f(tree, rate))
            assert repr(compiled([x, y], 0.5)) == repr(f([x, y], 0.5))


def test_an_assignment_that_would_miss_the_model_raises(backend):
    model = ti.jit(nn.Dropout(0.5, rng=0), backend=backend)
    with pytest.raises(AttributeError, match=r"__wrapped__\.training"):
        model.training = False
    model.__wrapped__.training, model.note = False, "its own"
    assert (model(X) == X).all()


def test_so_does_one_to_what_vmap_returns(backend):
    model = ti.vmap(nn.Dropout(0.5))
    for wrapper in model, ti.vmap(model), ti.jit(model, backend=backend):
        with pytest.raises(AttributeError, match=r"__wrapped__\.training"):
            wrapper.training = False


@pytest.mark.parametrize("bad", [-0.1, np.float32(-0.1), np.inf, np.nan])
def test_a_rate_that_is_passed_in_is_checked(backend, bad):
    optimizer = nn.SGD([w := nn.Parameter([1.0])], 0.1)

    @ti.jit(backend=backend)
    def step(lr):
        optimizer.lr = lr
        w.sum().backward()
        optimizer.step()

    for _ in range(2):
        step(type(bad)(0.25))
    assert step.backend
    with pytest.raises(ValueError, match="at least 0 and finite"):
        step(bad)
    assert (w.item(), optimizer.lr) == (0.5, 0.25)


@pytest.mark.parametrize("kind", [float, np.float32, np.atleast_1d, ti.Tensor])
def test_so_is_a_standard_deviation(backend, kind):
    random = ti.Random(0)
    f = ti.jit(lambda scale: random.normal(0, scale), backend=backend)
    f(kind(1.0))
    assert f.backend
    for draw in f, f.__wrapped__:
        with pytest.raises(ValueError, match=r"cannot be -1\.0"):
            draw(kind(-1.0))


def test_in_a_class_it_is_a_method_only_if_the_original_is(backend):
    jit = ti.jit(backend=backend)

    class Scale:
        def __call__(self, x, k=1):
            return 2 * k

    class Holder:
        scale, bound = jit(Scale()), jit(Scale().__call__)
        static = jit(staticmethod(lambda x, k=1: 2 * k))
        method = jit(jit(lambda self, k: 2 * k))

    held = Holder()
    assert (held.scale(3), held.bound(3), held.static(3), held.method(3)) == (2, 2, 2, 6)


def test_a_power_of_bools_has_numpys_dtype(backend):
    power = ti.jit(lambda mask, n: mask**n, backend=backend)
    for n in 2, 3:
        assert_same(power(X > 0, n), (X > 0) ** n)
