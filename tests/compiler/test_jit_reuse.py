"""A program is used again only where it is right, and a stopped trace leaves nothing behind."""

import collections
import datetime
import functools
import logging
import operator
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from twins import BACKENDS, assert_same, by_loop, check_story, must_trace

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

X = np.array([1.0, 2.0, 3.0])
may_run_eagerly = pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
story = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture
def another_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield


@must_trace
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda k: functools.partial(operator.mul, k), lambda f: f(1)),
        (lambda k: np.str_(k), int),
        (lambda k: np.bytes_(str(k)), int),
        (lambda k: datetime.date(2020, 1, k), lambda day: day.day),
        (lambda k: datetime.datetime(2020, 1, k), lambda day: day.day),
        (lambda k: frozenset([k]), sum),
        (operator.itemgetter, lambda get: get(range(9))),
        (lambda k: {0: k}.get, lambda get: get(0)),
        (lambda k: {0: k}.values(), sum),
    ],
)
def test_a_new_argument_may_lie_where_an_old_one_did(make, read):
    f = ti.jit(lambda x, thing: x * read(thing), backend="numpy")
    assert [f(X, make(k))[0] for k in range(1, 9)] == list(range(1, 9))


@must_trace
def test_equal_names_share_a_program():
    f, names = ti.jit(lambda x, name: x * len(name), backend="numpy"), np.array(["ab", "ab"])
    f(X, names[0])
    program = f.program
    f(X, names[1])
    assert f.program is program


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y: ((x - y) ** 2).mean(),
        lambda x, y: (y - x).mean(),
        lambda x, y: np.maximum(x, -y).sum(),
        lambda x, y: np.heaviside(y, x).mean(),
        lambda x, y: np.nextafter(x, y).sum(),
        lambda x, y: (x > y).sum(),
        lambda x, y: (x * np.ma.masked_less(X, 2)).sum(),
    ],
)
def test_a_masked_array_keeps_its_mask(use):
    y, batch = np.ma.masked_equal([1.0, -999, 3], -999), np.stack([X, X + 1])
    with pytest.warns(EagerWarning):
        assert ti.jit(lambda x: use(x, y))(X + 1) == use(X + 1, y)
    with pytest.warns(EagerWarning):
        assert_same(ti.vmap(use, (0, None))(batch, y), by_loop(use, (0, None))(batch, y))


def _training(after_backward):
    def run(jit):
        w = nn.Parameter(X)
        optimizer = nn.SGD([w], lr=0.1)
        step = jit(lambda x: (w * w * x).sum().backward() or after_backward(w, optimizer.step))
        for _ in range(3):
            yield step(X), w

    return run


def _log_the_norm(w, step):
    step()
    return abs(w.grad).max(), nn.clip_grad_norm([w], np.inf)


def _zero_by_hand(w, step):
    norm = np.linalg.norm(w.grad)
    step()
    w.grad[...] = 0
    return norm


def _edit_nothing(w, step):
    g = w.grad
    step()
    g[g > 99] = 0


@must_trace
@story
@pytest.mark.parametrize("rest", [_log_the_norm, _zero_by_hand])
def test_only_an_edit_keeps_a_used_gradient(rest, backend):
    check_story(_training(rest), backend)


def test_an_edit_that_counts_only_for_some_values_runs_eagerly():
    with pytest.warns(EagerWarning, match="before the optimizer's step"):
        check_story(_training(_edit_nothing), "numpy")


@must_trace
@pytest.mark.parametrize("is_passed", [False, True])
def test_clipping_knows_which_optimizers_are_still_waiting(is_passed):
    def run(jit):
        w, b = nn.Parameter(X), nn.Parameter(X)
        optimizers = [nn.SGD([w], lr=0.1), nn.SGD([w, b], lr=0.1)]
        clip = jit(lambda p: nn.clip_grad_norm([p if is_passed else w, b], 0.3))
        if is_passed:  # a function that names `w` knows it by that name
            clip = jit(lambda p: nn.clip_grad_norm([p, b], 0.3))
        for count in (2, 2, 1):
            del optimizers[count:]
            w.grad, b.grad = X, X
            optimizers[0].step()
            yield clip(w if is_passed else None), w.grad.copy()

    check_story(run, "numpy")


@may_run_eagerly
@pytest.mark.parametrize("groups", [1, 2])
def test_among_threads_a_groups_setting_is_put_back(another_thread, groups):
    def run(jit):
        w, log = nn.Parameter(X), []
        optimizer = nn.SGD([{"params": [p]} for p in (w, nn.Parameter(X))[:groups]], lr=0.1)

        def step():
            (w * w).sum().backward()
            optimizer.step()
            optimizer.param_groups[0]["weight_decay"] += 0.5
            log.append(1)

        step = jit(step)
        for _ in range(3):
            yield step(), w, optimizer.param_groups[0]["weight_decay"]

    check_story(run, "numpy")


@may_run_eagerly
def test_among_threads_a_rules_counter_is_put_back(another_thread):
    class Counting(nn.SGD):
        count = 0

        def update(self, *args):
            self.count += 1
            return super().update(*args)

    def run(jit):
        w, log = nn.Parameter(X), []
        optimizer = Counting([{"params": [w], "momentum": 0.5}, {"params": [nn.Parameter(X)]}], 0.1)

        def step():
            (w * w).sum().backward()
            optimizer.step()
            log.append(1)

        step = jit(step)
        for _ in range(3):
            yield step(), w, optimizer.count

    check_story(run, "numpy")


@may_run_eagerly
def test_a_stopped_trace_leaves_every_block(another_thread):
    w = nn.Parameter(X)
    speeds, settings = {w: ti.Tensor(np.zeros(3))}, np.geterr()

    def step(x):
        (w * x).sum().backward()
        with ti.no_grad():
            for p in speeds: v = speeds[p]; v *= 0.9; v += p.grad; p -= 0.1 * v  # noqa: E701, E702 # fmt: skip

    def strict(x):
        with np.errstate(divide="raise"):
            return 1 / x

    ti.jit(step)(X), ti.jit(strict)(X)
    assert_same(w.numpy(), 0.9 * X)
    assert (w * 2).requires_grad
    assert np.geterr() == settings


@must_trace
@story
def test_a_gradient_does_not_call_a_primitive_again(backend):
    def run(jit):
        k, w = [2.0], nn.Parameter(X)
        scaled = ti.primitive(lambda x: x * k[0], lambda g, out, x: g * out / x)
        level = ti.primitive(lambda x: x + k[0], None)
        both, one = jit(lambda x: scaled(x * w) ** 2 * level(x)), jit(lambda x: w * level(x))
        for _ in range(2):
            w.grad, y = None, both(X) + one(X)
            k[0] += 1
            y.sum().backward()
            yield y, w.grad
        yield ti.hessian(lambda x: jit(lambda x: scaled(x) ** 3)(x).sum())(X)

    check_story(run, backend)


def test_a_primitive_that_draws_inside_a_library_draws_once():
    stats = pytest.importorskip("scipy.stats")

    def run(jit):
        np.random.seed(0)
        noisy = ti.primitive(lambda x: x * stats.uniform.rvs(1, 1), lambda g, out, x: g * out / x)
        yield jit(ti.value_and_grad(lambda x: noisy(x).sum()))(X)

    with pytest.warns(EagerWarning, match="random"):
        check_story(run, "numpy")


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_primitive_that_seeds_itself_has_its_own_gradient(make):
    noisy = ti.primitive(lambda x: x * (1 + make().random()), lambda g, out, x: g * out / x)
    f = ti.value_and_grad(lambda x: ti.scan(lambda c, _: (noisy(c), None), x, length=3)[0])
    with pytest.warns(EagerWarning, match="random"):
        value, slope = ti.jit(f)(np.array(1.0))
    assert_same(slope, value)


def test_a_primitives_keyword_may_change_later():
    scaled = ti.primitive(lambda x, by: x * by.k, None)

    def f(x):
        by = SimpleNamespace(k=1.0)
        for _ in range(3):
            by.k += 1
            x = scaled(x, by=by)
        return x

    with pytest.warns(EagerWarning, match="`k`"):
        assert_same(ti.jit(f)(X), 24 * X)


@pytest.mark.parametrize("place", ["item", "attribute", "variable"])
def test_a_primitive_may_store_what_was_there_already(place):
    table, space, variable = {"k": 1.0}, SimpleNamespace(k=1.0), 1.0

    def forward(x):
        nonlocal variable
        if place == "item":
            table["k"] = float(x.max())
        elif place == "attribute":
            space.k = float(x.max())
        else:
            variable = float(x.max())
        return x / x.max()

    scaled = ti.primitive(forward, lambda g, out, x: g / (table["k"] * space.k * variable))
    slope = ti.grad(lambda x: scaled(x).sum())
    slope(X)
    with pytest.warns(EagerWarning):
        assert_same(list(map(ti.jit(slope), [X, 2 * X]))[1], np.full(3, 1 / 6))


@must_trace
@story
def test_a_later_argument_may_be_a_tensors_data(backend):
    def run(jit):
        w = ti.Tensor(X)

        def f(x):
            w.data -= 1
            return x * 2

        f = jit(f)
        yield f(X), f(X), f(w.data), f(X), w

    check_story(run, backend)


@must_trace
@pytest.mark.parametrize("pack", [lambda x: x, lambda x: [1, x], lambda x: {"k": x}])
def test_a_number_may_become_a_parameter(pack):
    def run(jit):
        model = nn.Linear(3, 3, rng=0)
        f = jit(lambda: sum((p * p).sum() for p in model.parameters()))
        for scale in (1.0, 2.0, nn.Parameter(5.0)):
            model.scale = pack(scale)
            yield f()

    check_story(run, "numpy")


@must_trace
@pytest.mark.parametrize(
    "make",
    [
        collections.OrderedDict,
        lambda: functools.partial(abs),
        lambda: functools.cache(abs),
        lambda: ti.grad(np.sin),
        lambda: ti.vmap(np.sin),
        lambda: ti.primitive(np.sin, None),
        lambda: logging.Logger("own"),
        ValueError,
    ],
)
def test_anything_with_a_dict_may_hold_a_setting(make):
    holder = make()
    f = ti.jit(lambda x: x * holder.k, backend="numpy")
    for holder.k in (1.0, 2.0):
        assert_same(f(X), X * holder.k)


class _Plain:
    pass


@may_run_eagerly
@pytest.mark.parametrize("kind", [SimpleNamespace, _Plain])
@pytest.mark.parametrize(
    "read",
    [
        lambda s, _: len(dir(s)),
        lambda s, _: len(dir(s)) + len(dir(type(s))),
        lambda s, _: len(s.__dir__()),
        lambda s, _: len("%s" % s),  # noqa: UP031
        lambda s, _: len("%r %r" % (s, s)),  # noqa: UP031
        lambda s, templates: len(templates[0].format(s)),
        lambda s, templates: len(templates[1].format_map({"all": [s]})),
    ],
)
def test_attributes_may_be_read_without_being_named(kind, read):
    settings, templates = kind(), ["{0.a}", "{all[0].a!r}"]
    f = ti.jit(lambda x: x * read(settings, templates), backend="numpy")
    settings.a = 1
    for name, value in ("a", 1), ("a", 100), ("b", 1):
        setattr(settings, name, value)
        assert_same(f(X), X * read(settings, templates))


@may_run_eagerly
def test_handlers_and_filters_are_state():
    logger = logging.Logger("own")
    f = ti.jit(lambda x: x * len(logger.handlers), backend="numpy")
    g = ti.jit(lambda x: x * len(warnings.filters), backend="numpy")
    for i in range(3):
        assert_same((f(X), g(X)), (X * i, X * len(warnings.filters)))
        logger.addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", f"nothing {i}")


@must_trace
@pytest.mark.parametrize("size", [None, 8])
def test_a_cache_may_hold_the_same_results_under_other_keys(size):
    table = {"a": 1, "b": 2}
    cached = functools.lru_cache(size)(lambda key: table[key])
    f = ti.jit(lambda x: x * cached("a"), backend="numpy")
    for _ in range(2):
        cached("a"), cached("b")
        assert_same(f(X), X * table["a"])
        table.update(a=2, b=1)
        cached.cache_clear()


@pytest.mark.parametrize(
    "ask",
    [
        lambda a, b: np.ndarray in map(type, [a]),
        lambda a, b: len(set(map(id, [a, b]))),
        lambda a, b: operator.is_(a, b),
    ],
)
def test_a_stand_in_is_not_asked_what_it_is(ask):
    with pytest.warns(EagerWarning):
        assert_same(ti.jit(lambda a, b: a * ask(a, b))(X, X), X * ask(X, X))
