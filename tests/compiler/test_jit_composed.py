"""Gradients that go back through compiled calls and loops, and state that a call copies or sets."""

import copy
import functools

import numpy as np
import pytest
from twins import BACKENDS, assert_same, by_loop, check_story, must_trace, normal

import nn
import tinygrad_it as ti

X, STORIES = normal(3), []
story = STORIES.append


@story
def a_carry_that_only_an_inner_loss_reads(jit):
    w = nn.Parameter(X)

    def body(carry, x):
        z, previous = carry
        return (z - ti.grad(lambda z: np.sum(np.sin(z) * w + previous**2))(z), x), None

    jit(lambda xs: ti.scan(body, (np.ones(3), np.zeros(3)), xs)[0][0].sum())(
        normal(5, 3)
    ).backward()
    yield w.grad


@story
def grad_of_a_call_with_a_parameter_and_a_constant(jit):
    w = nn.Parameter(X)
    yield ti.grad(jit(lambda u: (2 * u * u * w).sum()))(X)


@story
def grad_of_forward_mode_through_a_loop(jit):
    def loop(u):
        return ti.scan(lambda c, _: (np.sin(c), None), u, length=2)[0].sum()

    yield jit(ti.grad(lambda u: ti.jvp(loop, (u,), (X,))[1]))(X)


@story
def grad_of_a_carry_that_needs_none_of_the_loops_parameters(jit):
    w = nn.Parameter(X)

    def loss(u):
        last, ys = ti.scan(lambda c, x: (np.sin(c), x * w), u, np.ones((4, 3)))
        return last.sum() + ys.sum()

    yield jit(ti.grad(loss))(X)


@story
def grad_past_a_loop_that_needs_no_gradient(jit):
    data = ti.Tensor(X)
    yield ti.grad(jit(lambda u: u @ u * ti.scan(lambda c, x: (c + x, None), 0.0, data)[0]))(X)


@story
def a_bool_in_the_carry_of_a_loop_with_a_gradient(jit):
    w = nn.Parameter(X)
    f = jit(lambda xs: ti.scan(lambda c, x: ((c[0] * w, c[1]), c[1] + c[1]), (w, True), xs))
    yield f(X)


@story
def a_copy_of_a_model_draws_from_where_its_stream_stands(jit):
    model = nn.Sequential(nn.Linear(3, 8, rng=0), nn.Dropout(0.5, rng=0))
    f = jit(lambda x: copy.deepcopy(model)(x).detach())
    for _ in range(3):
        yield f(X), model(X)


@story
def a_copy_of_an_unseeded_stream(jit):
    nn.manual_seed(0)
    rng = ti.Random()
    f = jit(lambda: copy.deepcopy(rng).normal())
    for _ in range(3):
        yield f() - rng.normal()


@story
def a_schedule_that_is_restarted_inside(jit):
    optimizer = nn.SGD([nn.Parameter(X)], lr=0.1)
    schedule = nn.CosineAnnealingLR(optimizer, 5)
    start = schedule.state_dict()
    f = jit(lambda: schedule.load_state_dict(start) or schedule.step())
    for _ in range(3):
        yield f(), optimizer.lr, schedule.last_epoch


@story
def a_group_that_is_added_inside(jit):
    a, b = nn.Parameter(X), nn.Parameter(X)
    optimizer, settings = nn.SGD([a], lr=0.1), {}

    @jit
    def step():
        optimizer.zero_grad()
        (a @ b).backward()
        if settings["unfreeze"] and len(optimizer.params) == 1:
            optimizer.add_param_group({"params": [b], "lr": 0.3})
        optimizer.step()

    for i in range(4):
        settings["unfreeze"] = i > 1
        yield step(), a, b, b.grad


def _running_mean(jit):
    mean, is_first = ti.Tensor(np.zeros(3)), True

    def update(x, k):
        nonlocal is_first
        mean.data = x * x[k] if is_first else (mean.data + x) / 2
        is_first = False
        x *= 2

    return mean, jit(update)


@story
def a_first_call_that_turns_eager_is_still_the_first(jit):
    mean, update = _running_mean(jit)
    for column in normal(3, 2).T:
        yield update(column, np.int64(0)), mean


@story
def a_first_call_that_fails_sets_no_flag(jit):
    mean, update = _running_mean(jit)
    with pytest.raises(IndexError):
        update(normal(3), np.int64(7))
    yield update(normal(3), np.int64(0)), mean


@story
def what_is_cached_and_returned_is_one_array(jit):
    table = functools.cache(lambda: np.zeros(3))
    f = jit(lambda: table())
    for _ in range(3):
        f()[0] += 1
        yield table()


@story
def a_held_gradient_that_is_edited_and_then_dropped(jit):
    w = nn.Parameter(X)
    w.grad = np.ones(3)
    held = w.grad

    def halve_and_drop():
        w.grad *= 0.5
        w.grad = None

    yield jit(halve_and_drop)(), held


@story
def an_attribute_that_hides_one_of_a_numpy_class(jit):
    p = np.polynomial.Polynomial([1.0, 2.0])
    f = jit(lambda x: p(x))
    yield f(X)
    p.domain = np.array([0.0, 4.0])
    yield f(X)


@must_trace
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("told", STORIES)
def test_as_in_an_eager_run(told, backend):
    check_story(told, backend)


@pytest.mark.parametrize(
    "transform", [ti.grad, ti.hessian, lambda f: lambda x: ti.jvp(f, (x,), (x,))]
)
def test_a_transform_takes_no_training_step_for_a_constant(transform):
    w = nn.Parameter(X)

    def f(u):
        w.data = np.clip(w.data, -0.5, 0.5)
        return (u * u * w).sum()

    with pytest.raises(RuntimeError, match="keeps no graph"):
        transform(ti.jit(f, backend="numpy"))(X)


@pytest.mark.parametrize("through", ["grad", "backward"])
def test_a_gradient_through_a_loop_that_changes_a_parameter_runs_eagerly(through):
    w = nn.Parameter(X)

    def body(carry, x):
        w.data = 0.9 * w.data
        return carry, x * x

    def loss(u):
        return ti.scan(body, None, u)[1].sum()

    def by_backward(x):
        loss(u := ti.Tensor(x, requires_grad=True)).backward()
        return u.grad

    with pytest.warns(ti.compiler.EagerWarning):
        found = ti.jit(ti.grad(loss) if through == "grad" else by_backward, backend="numpy")(X)
    assert_same(found, 2 * X)


@must_trace
def test_examples_that_take_turns_still_give_a_tensor():
    def mapped(vmap):
        data, rng = ti.Tensor(X), ti.Random(0)
        return vmap(lambda u: data + u + rng.normal())

    assert_same(ti.jit(mapped(ti.vmap), backend="numpy")(X), mapped(by_loop)(X))


def test_a_result_and_its_conversion_are_one_array():
    with pytest.warns(ti.compiler.EagerWarning, match="view"):
        a, b = ti.jit(lambda x: (y := x * 2, np.ascontiguousarray(y)), backend="numpy")(X)
    assert a is b


def test_a_pullback_through_an_earlier_compiled_call_says_why_it_runs_eagerly():
    model, x = nn.Linear(2, 1, rng=0), np.ones(2)
    pullback = ti.vjp(ti.jit(model), x)[1]
    with pytest.warns(ti.compiler.EagerWarning, match="Call vjp inside"):
        (gradient,) = ti.jit(pullback)(np.ones(1))
    assert np.allclose(gradient.data, model.weight.data[0])
    both = ti.jit(lambda g: ti.vjp(ti.jit(model), x)[1](g))
    assert np.allclose(both(np.ones(1))[0].data, model.weight.data[0])
    assert both.backend
