"""Errors, functions that a program calls, and the identity of objects: all as in an eager run."""

import collections
import contextlib
import datetime
import enum
import functools
import heapq
import itertools
import logging
import queue
import sys
import threading
import warnings
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from twins import BACKENDS, assert_same, by_loop, check_story, must_trace

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning, TracingError
from tinygrad_it.compiler.tracing.stepping import uncollected
from tinygrad_it.kernels import cores

X, I2 = np.array([1.0, 2.0, 3.0]), np.eye(2)
COMPILED, EAGER = [], []


def compiled(story):
    COMPILED.append(story)


def eager(story):
    EAGER.append(story)


def _primitive(forward):
    return ti.primitive(forward, lambda g, out, x: g)


# Names and identities


@eager
def a_method_that_is_named_like_a_loggers(jit):
    class Model:
        def info(self, text):
            return len(text)

    model = Model()
    yield from map(jit(lambda k: X * model.info(f"{k}")), (0.5, 0.125))
    yield jit(lambda x: x * model.info(f"{x}"))(X)


@compiled
def a_logger_under_any_name(jit):
    state = SimpleNamespace(log=logging.getLogger("any name"))
    say = state.log.debug
    yield jit(lambda x: say(f"{x}") or state.log.debug(str(x)) or x * 2)(X)


@compiled
def keys_that_are_equal_but_not_the_same(jit):
    f = jit(lambda d: np.array(next(iter(d))) * np.ones(1, bool))
    for key in 1, 1.0, True, (1,), (1.0,):
        yield f({key: X})


@eager
def one_list_that_is_passed_twice(jit):
    a = [X]
    for f in jit(lambda a, b: X * (a is b)), jit(lambda *both: X * (both[0] is both[1])):
        yield f(a, [X]), f(a, a)
    yield jit(lambda b: X * (b is a))(a)
    yield jit(lambda a, b: X * (id(a) == id(b)))(a, a)


@eager
def a_write_that_is_taken_back(jit):
    def f(a, b):
        a[0] += 1
        y = X * b[0]
        a[0] -= 1
        return y

    def g(a, b):
        a.append(1.0)
        y = X * len(b)
        a.pop()
        return y

    array, items = X.copy(), [1.0]
    by_name = jit(lambda b: f(array, b))
    yield by_name(X), by_name(array)
    yield jit(g)(items, items), jit(lambda b: g(items, b))(items)


@eager
def a_write_that_is_taken_back_within_a_line_or_in_a_later_turn(jit):
    def in_a_line(b):
        return (items.append(1.0), X * len(b), items.pop())[1]

    def in_a_later_turn(b):
        for step in 0, 1, -1:
            y = b[:3] * 1
            big[0] += step
        return y

    def through_out(b):
        return (np.negative(big, big)[0], b[:3] * 1, np.negative(big, out=big)[0])[1]

    items, big = [1.0], np.ones(70_000)
    yield from map(jit(in_a_line), ([1.0], items))
    yield jit(lambda a, b: (a.append(1.0), X * len(b), a.pop())[1])(items, items)
    for f in in_a_later_turn, through_out:
        yield from map(jit(f), (big.copy(), big))


@compiled
def updates_on_one_line_that_reach_no_plain_array(jit):
    def step(x):
        (model(x) * X[:2]).sum().backward()
        for p in model.parameters(): p.data -= 0.1 * p.grad  # noqa: E701  # fmt: skip
        with ti.no_grad():
            for p in weights: p *= 0.5  # noqa: E701  # fmt: skip
        model[0].weight.data[0] += 1
        optimizer.lr *= 0.5
        for group in optimizer.param_groups:
            group["lr"] *= 0.5
        optimizer.zero_grad()

    model = nn.Sequential(nn.Linear(3, 2, rng=0))
    optimizer, step = nn.SGD(weights := list(model.parameters()), lr=0.1), jit(step)
    yield step(X), step(X), weights, optimizer.lr


@eager
def print_options(jit):
    f = jit(lambda x: x * len(str(X / 7)))
    for precision in 2, 5:
        with np.printoptions(precision=precision):
            result = f(X)
        yield result


@eager
def an_int_among_traced_elements_that_is_inspected(jit):
    yield jit(lambda x: x * isinstance(np.array([x[0], 1])[1], float))(X)
    yield jit(lambda x: x * len(f"{np.array([x[0], 1])[1]}"))(X)


@eager
def residuals_whose_shape_changes_with_the_rank(jit):
    f = jit(lambda a: np.linalg.lstsq(a, X)[1])
    full, low = np.vander(X**2, 2), np.outer(X, [1.0, 2.0])
    yield from map(f, (full, low, ti.Tensor(low), ti.Tensor(full), full))
    yield from map(f, (nn.Parameter(full), nn.Parameter(low)))


@eager
def plain_numbers_among_traced_elements(jit):
    yield jit(lambda x: np.array([x[0], 1])[1])(X)
    yield jit(lambda x: np.diag(np.array([x[0], x[1]]))[0, 1])(X)
    yield jit(lambda x: x * (np.asarray(x) is x))(X)
    yield jit(lambda x: x * (x is np.asarray(x)))(X)


@compiled
def what_is_kept_outside_any_dict(jit):
    class Box:
        pass

    error, table, box = ValueError(1.0), collections.defaultdict(lambda: 1.0), Box()
    f = jit(lambda x: x * error.args[0] * table.default_factory() + bool(box))
    yield f(X)
    error.args = (2.0,)
    yield f(X)
    table.default_factory = lambda: 3.0
    yield f(X)
    Box.__bool__ = lambda self: False
    yield f(X)


@eager
def a_masked_argument(jit):
    yield jit(lambda x: x.sum())(np.ma.array(X, mask=X > 2))


@eager
def shuffled_batches(jit):
    rng = np.random.default_rng(0)
    f = jit(lambda x: next(nn.batches(x, batch_size=2, rng=rng))[0])
    yield [f(ti.Tensor(X)) for _ in range(3)]


# Errors


def _made_definite(a):
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return a + 10
    return a * 1


@compiled
def a_call_that_is_made_only_for_its_error(jit):
    yield from map(jit(_made_definite), (I2, -I2, I2))


@compiled
def a_division_that_is_made_only_for_its_error(jit):
    def f(n):
        with contextlib.suppress(ZeroDivisionError):
            _ = 1 / n
            return X
        return -X

    yield from map(jit(f), (1.0, 0.0))


@compiled
def any_way_to_catch_an_error(jit):
    def bare(x, i):
        try:
            return 2 * x[i]
        except:  # noqa: E722
            return 2 * x[0]

    def suppressed(x, i):
        with contextlib.suppress(IndexError):
            return 2 * x[i]
        return 2 * x[0]

    def overruled(x, i):
        y = 2 * x[0]
        try:
            y = 2 * x[i]
        finally:
            return y  # noqa: B012

    for f, x in itertools.product((bare, suppressed, overruled), (X, nn.Parameter(X))):
        yield from map(functools.partial(jit(f), x), (1, 7))
        yield jit(lambda given, f=f: f(*given))([x, 7])


@compiled
def effects_before_an_error(jit):
    state, w = SimpleNamespace(n=0), nn.Parameter(X)

    def f():
        state.n += 1
        w.data = 2 * w.data
        raise KeyError

    with pytest.raises(KeyError):
        jit(f)()
    yield state.n, w


@eager
def errstate_as_a_decorator(jit):
    strict = np.errstate(divide="raise")(lambda x: 1 / x)

    def f(x):
        with contextlib.suppress(FloatingPointError):
            return strict(x)
        return x

    yield from map(jit(f), (X, X - 1))


@eager
def warnings_as_errors(jit):
    def f(x):
        with warnings.catch_warnings(), contextlib.suppress(RuntimeWarning):
            warnings.simplefilter("error")
            return np.log(x)
        return x

    yield from map(jit(f), (X, X - 1))


@compiled
def warnings_ignored(jit):
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.log(x)

    yield from map(jit(f), (X, X - 1))


@compiled
def an_attribute_that_comes_later(jit):
    def f(x):
        try:
            return x * tensor.k
        except AttributeError:
            return x

    tensor, f = ti.Tensor(X), jit(f)
    yield f(X)
    tensor.k = 2.0
    yield f(X)


# Functions that a program would call later


def _in_a_loop(apply):
    def f(x):
        for k in (2.0, 3.0):
            x = apply(lambda row: row * k, x)  # noqa: B023
        return x

    return f


@eager
def a_function_given_to_numpy(jit):
    yield jit(_in_a_loop(lambda f, x: np.apply_along_axis(f, 0, x)))(X)


@compiled
def a_pure_function_given_to_numpy(jit):
    f = jit(lambda x: np.apply_along_axis(lambda row: row * state.k, 0, x))
    state = SimpleNamespace()
    for state.k in (1.0, 2.0):
        yield f(X)


@eager
def a_rule_that_reads_what_changes_later(jit):
    def f(x):
        state.k = 3.0
        slope = ti.grad(lambda x: same(x).sum())(x)
        state.k = 1.0
        return slope

    state = SimpleNamespace(k=1.0)
    same = ti.primitive(lambda x: x, lambda g, out, x: g * float(x[0]) * state.k)
    yield jit(f)(X)


@eager
def a_primitive_that_reads_a_loop_variable(jit):
    yield jit(_in_a_loop(lambda f, x: _primitive(f)(x)))(X)


@eager
def a_primitive_in_a_scan_that_reads_what_changes_later(jit):
    yield jit(_in_a_loop(lambda f, x: ti.scan(lambda c, _: (_primitive(f)(c), None), x, X)[0]))(X)


@compiled
def a_primitive_that_reads_a_mode(jit):
    def f(x):
        state.k = 5.0
        return scaled(x)

    state, f = SimpleNamespace(), jit(f)
    scaled = _primitive(lambda x: x * state.k)
    for state.k in (1.0, 1.0, 5.0, 1.0):
        yield f(X)


@eager
def a_primitive_that_keeps_something_for_its_rule(jit):
    def forward(x):
        saved.mask = x > 0
        return x * saved.mask

    saved, relu = SimpleNamespace(), ti.primitive(forward, lambda g, out, x: g * saved.mask)
    yield from map(jit(ti.grad(lambda x: relu(x).sum())), (X, -X))


@eager
def a_primitive_that_uses_something_up(jit):
    counter, rng, waiting = itertools.count(), np.random.default_rng(0), queue.Queue()
    waiting.queue.extend(range(9))
    for forward in (
        lambda x: x * next(counter),
        lambda x: x * rng.normal(),
        lambda x: x * waiting.get(),
    ):
        yield from map(jit(_primitive(forward)), (X, X))


# Identity


@compiled
def a_tensor_that_is_passed_twice(jit):
    a, b = nn.Parameter(X), nn.Parameter(X)
    f = jit(lambda weights: sum((w * w).sum() for w in dict.fromkeys(weights)))
    for weights in ([a, b], [a, a], [b, a]):
        (loss := f(weights)).backward()
        yield loss, a.grad, b.grad


@compiled
def an_argument_that_is_changed_and_returned(jit):
    def f(w, total):
        with ti.no_grad():
            w -= 0.1
        total += 1
        return w, total, other

    f, other, w, total = jit(f), nn.Parameter(X), nn.Parameter(X), X.copy()
    results = w, total
    for _ in range(3):
        results = f(*results[:2])
        yield results, w, total, results[2] is other


@compiled
def a_gradient_that_the_caller_holds(jit):
    w = nn.Parameter(X)

    def previous():
        g = w.grad
        (w * w).sum().backward()
        return g

    def halve():
        w.grad *= 0.5

    for f in jit(previous), jit(halve):
        for _ in range(3):
            (w * w).sum().backward()
            held = w.grad
            yield f() is held, held, w.grad


@eager
def a_view_of_a_constant_gradient(jit):
    w = nn.Parameter(X)

    def f():
        w.grad = None
        w.sum().backward()
        return w.grad[1:]

    jit(f)()[0] = 5
    yield w.grad


@compiled
def an_array_without_axes_that_is_added_to_twice(jit):
    def f(total, x):
        total += x[0]
        total += x[1]
        return total

    f, total = jit(f), np.zeros(())
    for _ in range(2):
        yield f(total, X) is total, total


@eager
def a_new_leaf_that_is_returned_with_its_loss(jit):
    w = nn.Parameter(X)
    x, loss = jit(lambda x: (t := ti.Tensor(x, requires_grad=True), t @ w))(X)
    loss.backward()
    yield x.grad, w.grad


@must_trace
def test_a_part_of_a_gradient_is_not_given_as_the_whole():
    w = nn.Parameter(X)
    same, h, loss = ti.jit(lambda w: (w, h := 2 * w, h @ h), backend="numpy")(w)
    (loss + h.sum()).backward()
    assert_same((same.grad, loss.grad), (8 * X + 2, np.array(1.0)))
    with pytest.raises(RuntimeError, match="keeps no graph between them"):
        _ = h.grad
    rnn = ti.jit(lambda w: ti.scan(lambda h, x: (h := h * w, h * x), X, X), backend="numpy")
    with pytest.raises(RuntimeError, match="keeps no graph between them"):
        _ = rnn(w)[0].grad


@must_trace
def test_a_part_of_a_gradient_is_not_given_to_another_compiled_function():
    def passed_on(transform):
        h, loss = transform(lambda w: (h := 2 * w, h @ h))(nn.Parameter(X))
        (loss + h.sum()).backward()
        return read(h)

    read = ti.jit(lambda h: h.grad * 1, backend="numpy")
    for _ in "while tracing", "with a program":
        with pytest.raises(RuntimeError, match="keeps no graph between them"):
            passed_on(ti.jit(backend="numpy"))
        assert_same(passed_on(lambda f: f), 4 * X + 1)


@compiled
def a_result_whose_neighbour_is_outdated(jit):
    a, b = nn.Parameter(X), nn.Parameter(X)
    first, second = jit(lambda: (a @ a, b @ b))()
    (first + second).backward()
    a.data -= 1
    (a @ a).backward()
    second.backward()
    yield a.grad, b.grad
    with pytest.raises(RuntimeError, match="released"):
        first.backward()


@compiled
def ints_that_outgrow_a_loops_results(jit):
    f = jit(lambda n: ti.scan(lambda c, _: (c * n, c), 1, length=5)[1])
    yield from (str(f(n)) for n in (2, 10**6))


@compiled
def numbers_and_arrays_without_axes(jit):
    def f(x):
        lows = np.median(x), np.interp(x[0], X, x), np.copy(x[0]), np.where(True, x[0], 0)
        for high in lows:
            high += 1
        return lows

    yield jit(f)(X)


@compiled
def a_parameter_that_only_an_unused_result_depends_on(jit):
    params = a, b, c, d = [nn.Parameter(X) for _ in range(4)]
    optimizer = nn.AdamW(params, lr=0.1)

    def heads(x, scale):
        swap = lambda pair, _: ((pair[1], pair[0] * a), scale * d.detach())  # noqa: E731
        (u, v), ys = ti.scan(swap, (x * b, x * c), length=3)
        return u, v, ys

    def step(i):
        optimizer.zero_grad()
        heads(X, 2 * d)[i].sum().backward()
        optimizer.step()

    forward, step = jit(heads), jit(step)
    for i in (0, 1, 2, 0):
        optimizer.zero_grad()
        forward(X, 2 * d)[i].sum().backward()
        yield [p.grad for p in params]
        step(i)
        yield params, [p.grad for p in params]


@compiled
def a_carry_whose_parts_are_one_array(jit):
    def f(x):
        def step(carry, v):
            last, head, outer, u = carry
            u += v
            outer += v
            return (u, u[:2], x, u), (u - last, head, outer)

        return ti.scan(step, (x, x[:2], x, x), X), x

    for x in X.copy(), ti.Tensor(X):
        yield (found := jit(f)(x))
        assert np.all(found[0][1][0] == X[:, None])


@eager
def a_scan_of_the_data_that_it_updates(jit):
    w = nn.Parameter(X)

    def step(total, x):
        w.data *= 2
        return total + x, None

    yield jit(lambda: ti.scan(step, 0.0, w.data))(), w


@eager
def a_view_that_is_returned_with_its_data(jit):
    def f(x):
        whole = 2 * x
        return (part := whole[1:]), part.data

    part, data = jit(f)(ti.Tensor(X))
    data[0] = 7
    part.data[1] = 8
    yield part, data
    assert part.tolist() == data.tolist() == [7, 8]


@eager
def a_view_that_is_returned_with_a_view_of_it(jit):
    w = nn.Parameter(X)
    for f in lambda: ((tail := w[1:]), tail[1:]), lambda: ((tail := (2 * w)[1:]), tail[1:]):
        tail, last = jit(f)()
        (tail.sum() + last.sum()).backward()
        yield tail.grad, w.grad


@eager
def a_new_tensor_with_more_than_numbers(jit):
    def scaled(x):
        (y := x * 2).scale = 3
        return y

    yield jit(lambda x: nn.Parameter(x * 2))(X).is_weight, jit(scaled)(ti.Tensor(X)).scale


@eager
def a_new_leaf_that_is_returned_with_a_loss_of_it_alone(jit):
    x, loss = jit(lambda x: (t := ti.Tensor(x, requires_grad=True), t @ t))(X)
    loss.backward()
    yield x.grad


@compiled
def tensors_without_axes_that_are_added_to(jit):
    def bump(t):
        t += 1
        return t * 1

    def total(x):
        t = ti.Tensor(0.0, name="total")
        t += x.sum()
        return t

    makers = lambda x: x.sum(), lambda x: ti.Tensor(x.data[0]), total
    compiled_bump = jit(bump)
    for make, x in itertools.product(makers, (ti.Tensor(X), nn.Parameter(X))):
        result = jit(make)(x)
        yield bump(result), result, result.name == "total"
    for t in [make(ti.Tensor(X)) for make in makers]:
        yield compiled_bump(t), t


@compiled
def effects_before_a_write_to_a_read_only_argument(jit):
    def f(x):
        (w * w).sum().backward()
        x += 1

    f, w = jit(f), nn.Parameter(X)
    f(X.copy()), f(x := X.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x)
    yield w.grad


@eager
def a_method_that_only_a_stand_in_has(jit):
    def caught(x):
        try:
            return x.exp()
        except AttributeError:
            return x * 2

    yield jit(lambda x: x * hasattr(x, "tanh"))(X), jit(caught)(X)
    yield jit(lambda xs: xs[0] * hasattr(xs[0], "tanh"))([X])


@compiled
def a_result_that_is_its_out(jit):
    yield jit(lambda x: np.cumsum(x, out=x))(x := X.copy()) is x, x


@eager
def an_out_of_another_dtype(jit):
    with pytest.raises(TypeError, match="Cannot cast"):
        jit(lambda x: np.add(x, 0.5, out=np.zeros_like(x, int)))(X)
    yield jit(lambda x: np.cumsum(x / 3, out=np.zeros_like(x, float)))(X.astype(np.float32))


@eager
def a_view_that_outlives_the_argument_of_a_stopped_trace(jit):
    for f in lambda t: t[1:], lambda t: type(t) and t[1:]:
        with uncollected():
            part = jit(f)(ti.Tensor(X))
            part[0] = 7
        yield part


@eager
def an_assignment_to_flat(jit):
    def f(x):
        x.flat = 0

    jit(f)(x := X.copy())
    yield x


@eager
def a_reshape_of_a_parameter_between_two_updates(jit):
    w = nn.Parameter(X)

    def f():
        w.data = w.data * 2
        row = w.reshape(1, 3)
        w.data = w.data + 1
        return row, row.data.sum()

    found = jit(f)()
    w.data[0] = 0
    yield found


@compiled
def the_name_of_a_tensor(jit):
    f = jit(lambda w: w * (w.name == "bias"))
    yield from (f(ti.Tensor(X, name=name)) for name in ("bias", "weight"))


@eager
def a_tensor_that_is_given_a_name(jit):
    jit(lambda w: setattr(w, "name", "bias"))(w := ti.Tensor(X))
    yield w.name == "bias"


@eager
def the_id_of_an_argument(jit):
    scales = {id(w := nn.Parameter(X)): 2.0}
    yield jit(lambda w: w * scales.get(id(w), 1.0))(w)


@eager
def an_argument_that_is_written_under_another_name(jit):
    def f(x):
        y = 2 * x
        buffer[:] = 0
        return y

    yield jit(f)(buffer := X.copy())


@eager
def a_dict_that_is_written_under_another_name(jit):
    def f(given):
        options["k"] = 2.0
        return X * given["k"]

    yield jit(f)(options := {"k": 1.0})


@eager
def subclasses(jit):
    class Weight(nn.Parameter):
        def sum(self):
            return 7 * self

    class Array(np.ndarray):
        def sum(self):
            return 7.0

    yield from map(jit(lambda x: x.sum()), (Weight(X), X.view(Array)))
    for special in enum.IntEnum("Phase", "A").A, np.ma.array(X, mask=X > 1):
        yield jit(lambda x, special=special: (x, special))(X)[1] is special


@compiled
def comparisons_of_numbers(jit):
    yield from map(jit(lambda a: (abs(a > 2), +(a > 2))), (1, 3))
    yield jit(lambda a: X.astype(np.float32) * +a * a.conjugate())(3)
    yield from map(jit(lambda a: X * ((a > 2) is True)), (1, 3))


@compiled
def a_scheduled_rate_is_a_python_number(jit):
    optimizer = nn.SGD([w := nn.Parameter(X.astype(np.float32))], lr=0.1)
    f = jit(lambda scheduler: scheduler.step() or optimizer.lr * w)
    yield from map(f, [nn.StepLR(optimizer, 1)] * 2)
    yield type(optimizer.lr) is float


# State that libraries hold


@eager
def a_cache_that_a_stopped_trace_has_filled(jit):
    w = nn.Parameter(X)
    doubled = functools.cache(lambda: 2 * w.data)
    yield from map(jit(lambda x: x * doubled()), (X, X))


@compiled
def the_level_of_a_logger(jit):
    logger = logging.getLogger("a level")
    f = jit(lambda x: x * logger.isEnabledFor(logging.INFO))
    for level in logging.ERROR, logging.INFO:
        logger.setLevel(level)
        yield f(X)


@compiled
def the_parameters_of_a_frozen_distribution(jit):
    stats = pytest.importorskip("tinygrad_it.scipy.stats")
    normal = stats.norm(mean := X.copy())
    f = jit(lambda x: normal.logpdf(x))
    yield f(X)
    mean += 1
    yield f(X)


@eager
def samples_from_scipy(jit):
    pytest.importorskip("scipy")
    stats = pytest.importorskip("tinygrad_it.scipy.stats")
    f = jit(lambda x: x + stats.norm.rvs(size=3))
    yield np.array_equal(f(X), f(X))


@eager
def the_clock_through_a_date(jit):
    start = datetime.datetime.now()
    yield jit(lambda x: x * (start.now() >= start))(X)


@eager
def a_write_under_another_name_that_is_taken_back(jit):
    shared, assign = X.copy(), np.copyto

    def f(x):
        assign(shared, 0)
        y = x + 1
        assign(shared, X)
        return y

    yield from map(jit(f), (X.copy(), shared))


def _taken_before_a_write(take):
    def f(x):
        y = x * 2
        part = take(y)
        y += 1
        return part

    return f


@eager
def views_that_only_numpy_knows_of(jit):
    for take in np.real_if_close, lambda y: np.ix_(y)[0]:
        yield jit(_taken_before_a_write(take))(X)
    for take in np.real_if_close, lambda y: np.asfortranarray(y.T):
        yield np.shares_memory(jit(take)(I2), I2)
    yield jit(lambda x: x * np.shares_memory(x, x[1:]))(X)


@compiled
def a_possible_view_that_nothing_writes_to(jit):
    yield jit(lambda x: np.real_if_close(x) * 2)(X)


@compiled
def ravel_copies_what_has_gaps(jit):
    for take in lambda y: y[:, 0].ravel(), lambda y: y[:, 0].reshape(-1), lambda y: y[0].ravel():
        yield jit(_taken_before_a_write(take))(I2)
    yield np.shares_memory(jit(lambda y: y[:, 0].ravel())(I2), I2)


@eager
def a_reshape_that_is_a_view_in_one_layout_only(jit):
    yield from map(jit(_taken_before_a_write(lambda y: y.reshape(-1))), (I2, I2.T, I2))


@must_trace
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("story", COMPILED)
def test_compiled(story, backend):
    check_story(story, backend)


@pytest.mark.parametrize("story", EAGER)
def test_eager(story):
    with pytest.warns(EagerWarning):
        check_story(story, "numpy")


@must_trace
def test_a_gradient_is_not_taken_with_other_settings_than_its_value():
    state, w = SimpleNamespace(k=1.0), nn.Parameter(X)
    scaled = _primitive(lambda x: x * state.k)
    f = ti.jit(lambda w: np.sum(scaled(w) ** 2), backend="numpy")
    loop = ti.jit(lambda w: ti.scan(lambda c, x: (c + scaled(x) ** 2, None), 0.0, w)[0])
    first, looped = f(w), loop(w)
    state.k = 5.0
    f(w).backward()
    assert_same(w.grad, 10 * X)
    first.backward()
    assert_same(w.grad, 12 * X)
    with pytest.raises(RuntimeError, match="has changed since"):
        looped.backward()


@must_trace
def test_a_module_that_is_imported_anew(monkeypatch):
    @ti.jit(backend="numpy")
    def f(x):
        from some_settings import k

        return x * k

    for k in 1.0, 2.0:
        monkeypatch.setitem(sys.modules, "some_settings", ModuleType("some_settings"))
        sys.modules["some_settings"].k = k
        assert_same(f(X), k * X)


def test_vmap_of_a_function_that_catches_an_error():
    matrices = np.stack([I2, -I2])
    assert_same(ti.vmap(_made_definite)(matrices), by_loop(_made_definite)(matrices))


def test_vmap_of_a_function_that_changes_a_shared_list():
    f, log = ti.vmap(lambda x, log: log.append(1) or x * len(log), (0, None)), []
    with pytest.warns(EagerWarning):
        assert_same((f(X, log), log), (X * X, [1, 1, 1]))


@contextlib.contextmanager
def _at_the_first_print(monkeypatch, change):
    """Another thread makes the `change`."""
    asked, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (asked.wait(), change(), done.set()))
    thread.start()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", SimpleNamespace(write=lambda _: asked.set() or done.wait()))
        try:
            yield
        finally:
            asked.set()
            thread.join()


@must_trace
@pytest.mark.parametrize("transform", [ti.jit(backend="numpy"), ti.vmap])
def test_what_another_thread_changes_during_a_trace_is_kept(monkeypatch, transform):
    state = SimpleNamespace(k=1.0, log=[], table={}, array=np.zeros(1), layer=nn.Tanh())

    state._hidden = 0

    def change():
        state.k = state.table["k"] = state.array[0] = 2.0
        state.log.append(1)
        state.layer.eval()
        state._hidden = 1

    def f(x):
        y, own = x * state.k + len(state.log) + len(state.table) + state.array[0], {"rows": []}
        fresh = SimpleNamespace()
        own["rows"].append(state.layer(y) * state.layer.training)
        y += 1
        fresh.k = state._hidden
        print()
        return y

    f = transform(f)
    with _at_the_first_print(monkeypatch, change):
        f(X)
    assert (state.k, state.log.pop(), state.table.pop("k"), state.array[0]) == (2, 1, 2, 2)
    assert (state.layer.training, state._hidden) == (False, 1)
    state.k, state.array[0] = 1.0, 0
    state.layer.train()
    assert_same((f(X), state.k, state.layer.training), (X + 1, 1.0, True))


WRITES = [
    lambda s: s.log.append(1),
    lambda s: s.push(1),
    lambda s: [rows.append(1) for rows in s.table.values()],
    lambda s: s.table["rows"].append(1),
    lambda s: s.table.setdefault("rows", []).append(1),
    lambda s: heapq.heappush(s.log, 1),
    lambda s: np.add(s.array, 1, out=s.array),
    lambda s: np.add.at(s.array[:1], 0, 1),
    lambda s, plus=np.add: plus(s.array, 1, s.array),
    lambda s, c=np.copyto: c(s.array, s.array + 1),
]


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("write", WRITES)
def test_a_function_and_another_thread_write_to_the_same_thing(monkeypatch, write):
    state = SimpleNamespace(log=(log := []), table={"rows": log}, array=np.zeros(1))
    state.push = log.append
    f = ti.jit(lambda x: (len(log), state.array, print(), write(state), x * 2)[-1])
    with _at_the_first_print(monkeypatch, lambda: write(state)):
        f(X)
    assert len(log) + state.array[0] == 2


@must_trace
def test_among_threads_a_cache_is_filled_eagerly_and_then_compiled(monkeypatch):
    memo, weights = {}, {"w": ti.Tensor(X), "name": "w"}

    @ti.jit(backend="numpy")
    def f(x):
        if "k" not in memo:
            memo["k"] = 2.0
        weights["w"] += x * memo["k"]

    with _at_the_first_print(monkeypatch, list):
        f(X), f(X)
    assert f.backend == "numpy"
    assert_same(weights["w"].data, 5 * X)


def test_a_function_and_another_thread_count_in_one_attribute(monkeypatch):
    def count():
        state.n += 1

    state = SimpleNamespace(n=0)
    f = ti.jit(lambda x: (state.n, print(), count(), x * 2)[-1])
    with _at_the_first_print(monkeypatch, count), pytest.warns(EagerWarning):
        f(X)
    assert state.n == 2


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, _primitive])
def test_another_threads_draw_is_not_taken_back(monkeypatch, wrap):
    rng, drawn = np.random.default_rng(0), []
    f = ti.jit(wrap(lambda x: (rng, print(), x * 2)[-1]))
    company = _at_the_first_print(monkeypatch, lambda: drawn.append(rng.random()))
    with company, contextlib.suppress(TracingError):
        f(X)
    assert [*drawn, rng.random()] == np.random.default_rng(0).random(2).tolist()


def test_among_threads_a_primitive_draws_once(monkeypatch):
    rng = np.random.default_rng(0)
    f = ti.jit(_primitive(lambda x: x * rng.random()))
    with _at_the_first_print(monkeypatch, list), pytest.warns(EagerWarning):
        assert_same(f(X), X * np.random.default_rng(0).random())


@must_trace
def test_among_threads_a_loop_may_fill_a_list_that_was_made_inside(monkeypatch):
    def f(x):
        rows = []
        ti.scan(lambda c, v: (c * v, rows.append(c)), x, x)
        return np.stack(rows)

    with _at_the_first_print(monkeypatch, list):
        assert_same(ti.jit(f, backend="numpy")(X), f(X))


@must_trace
def test_our_own_workers_are_no_company(monkeypatch):
    monkeypatch.setattr(cores, "usable", lambda: 2)
    order = [1.0, 2.0]
    with cores._pool.__wrapped__() as pool:
        pool.submit(list).result()
        f = ti.jit(lambda x: order.sort() or X * x * order[0], backend="numpy")
        assert_same(f(2.0), X * 2)


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit])
def test_a_tensor_does_not_show_how_it_lies_in_memory(wrap):
    y = wrap(lambda t: t.T * 2)(ti.Tensor([[1.0, 2], [3, 4]]))
    assert np.asarray(y).ravel("K").tolist() == [2, 6, 4, 8]
    with pytest.raises(TypeError, match="order='K'"):
        y.ravel("K")
