"""A compiled step never stores the NaN gradient of a finite result."""

import numpy as np
import pytest
from twins import check_story, on_both_backends

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning
from tinygrad_it.tensors.nans import GradientError

pytestmark = on_both_backends
under_vmap = pytest.mark.filterwarnings("ignore:(divide by zero|invalid value)")


def distance(w, x):
    return np.sqrt(((w - x) ** 2).sum(-1)).sum()


def with_optimizer(w):
    optimizer = nn.SGD([w], lr=0.1, momentum=0.9)

    def step(x):
        optimizer.zero_grad()
        distance(w, x).backward()
        optimizer.step()

    return step


def backward_alone(w):
    return lambda x: distance(w, x).backward()


def by_hand(w):
    def step(x):
        w.data = w.data - 0.1 * ti.grad(distance)(w.numpy(), x)

    return step


def inside_scan(w):
    step = with_optimizer(w)
    return lambda x: ti.scan(lambda _, x: (None, step(x)), None, np.stack([x, x + 1, x + 2]))[0]


def after_scan(w):
    def step(x):
        def descend(v, _):
            return v - 0.1 * ti.grad(distance)(v, x), None

        w.data = ti.scan(descend, w.numpy(), length=3)[0]

    return step


def after_vmap(w):
    def step(x):
        gradients = ti.vmap(ti.grad(distance), (None, 0))(w.numpy(), np.stack([x + 1, x]))
        w.data = w.data - 0.1 * gradients.mean(0)

    return step


@under_vmap
@pytest.mark.parametrize(
    "make", [with_optimizer, backward_alone, by_hand, inside_scan, after_scan, after_vmap]
)
def test_a_step_raises_and_leaves_what_an_eager_one_does(make, backend):
    w = nn.Parameter(np.ones((37, 2)))
    step = ti.jit(make(w), backend=backend)
    for _ in range(3):
        step(np.full((37, 2), -9.0))
    before, gradient = w.numpy(), None if w.grad is None else np.array(w.grad)
    x = np.zeros((37, 2))
    x[-1] = before[-1]
    with pytest.raises(GradientError, match="sqrt"):
        step(x)
    assert step.backend == backend
    np.testing.assert_array_equal(w.numpy(), before)
    np.testing.assert_array_equal(w.grad, gradient if make is backward_alone else None)
    with np.errstate(invalid="ignore"):
        step(x)
    assert np.isnan(w.grad if make is backward_alone else w.numpy())[-1].all()


@pytest.mark.parametrize("rows", [1, 300_000])
def test_the_message_is_the_eager_one_even_after_a_call_that_ignored_nans(rows, backend):
    w, x = nn.Parameter(np.ones((rows, 2))), np.zeros((rows, 2))
    eager = with_optimizer(w)
    step = ti.jit(eager, backend=backend)
    with np.errstate(invalid="ignore"):
        step(x), step(x)
    x[-1] = w.numpy()[-1]
    messages = []
    for f in (step, eager):
        with pytest.raises(GradientError) as error:
            f(x)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_an_array_that_is_updated_in_place_is_spared(backend):
    def step(w, x):
        w -= 0.1 * ti.grad(distance)(w, x)

    w = np.ones(2)
    with pytest.raises(GradientError):
        ti.jit(step, backend=backend)(w, np.ones(2))
    np.testing.assert_array_equal(w, 1)


def test_a_nan_that_is_only_returned_or_comes_with_a_nan_result_is_no_error(backend):
    slope = ti.jit(ti.grad(distance), backend=backend)
    assert np.isnan(slope(np.ones(2), np.ones(2))).all()
    w = nn.Parameter(np.ones(2))
    ti.jit(with_optimizer(w), backend=backend)(np.full(2, np.nan))
    assert np.isnan(w.numpy()).all()


def test_errstate_raise_holds_around_a_compiled_call(backend):
    log = ti.jit(lambda x: np.log(x), backend=backend)
    assert log(np.zeros(1)) == -np.inf
    with np.errstate(divide="raise"):
        with pytest.warns(EagerWarning, match="errstate"):
            log(np.ones(1))
        with pytest.raises(FloatingPointError):
            log(np.zeros(1))
    assert log(np.zeros(1)) == -np.inf and log.backend == backend


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("around", ["jit", "vmap", "both"])
@pytest.mark.parametrize("transform", [ti.elementwise_grad, ti.jacobian])
def test_an_overflow_that_is_only_returned_raises_too(transform, around, backend):
    f = transform(lambda x: np.log(x * 1e-320))
    f = f if around == "jit" else ti.vmap(f)
    f = f if around == "vmap" else ti.jit(f, backend=backend)
    with pytest.raises(GradientError, match="overflowed"):
        f(np.ones((2, 2)))


@pytest.mark.filterwarnings("ignore:divide")
def test_a_slope_that_is_infinite_is_returned_and_stored(backend):
    slopes, x = ti.vmap(ti.grad(np.sqrt)), np.array([0.0, 4.0])
    kept = ti.Tensor(np.zeros(2))
    ti.jit(lambda x: setattr(kept, "data", slopes(x)), backend=backend)(x)
    for found in kept.numpy(), slopes(x), ti.jit(slopes, backend=backend)(x):
        np.testing.assert_array_equal(found, [np.inf, 0.25])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("around", [lambda f: f, ti.vmap])
def test_an_overflow_in_a_step_of_a_scan_raises(around, backend):
    slope = ti.grad(lambda x: np.log(x * 1e-320).sum())
    f = around(lambda xs: ti.scan(lambda _, x: (None, slope(x)), None, xs)[1])
    with pytest.raises(GradientError, match="overflowed"):
        ti.jit(f, backend=backend)(np.ones((3, 2)))


def test_a_run_that_diverges_in_a_sweep_does_not_make_it_eager(backend, capsys):
    def train(rate):
        print("run")
        slope = ti.grad(lambda w: w**2)
        return ti.scan(lambda w, _: (w - rate * slope(w), None), rate * 0 + 1, length=300)[0]

    ends = ti.jit(ti.vmap(train), backend=backend)(np.array([0.5, 100]))
    assert ends[0] == 0 and np.isnan(ends[1])
    assert capsys.readouterr().out == "run\n"


@under_vmap
@pytest.mark.parametrize("around", [lambda f: f, lambda f: ti.vmap(f, (None, 0))])
def test_a_nan_result_excuses_only_its_own_example(around, backend):
    kept, slopes = ti.Tensor(np.zeros(2)), around(ti.vmap(ti.grad(distance), (None, 0)))

    def step(x):
        kept.data = slopes(np.ones(2), x).reshape(-1, 2).sum(0)

    step, x = ti.jit(step, backend=backend), np.zeros((2, 2, 2))
    x[0, 0] = np.nan
    step(x)
    assert np.isnan(kept.numpy()).all()
    x[1, 1] = 1
    with pytest.raises(GradientError):
        step(x)


def test_what_a_failed_step_did_before_its_error_stays_done(backend):
    def story(jit):
        w, count, norm = nn.Parameter([1.0]), ti.Tensor(0), nn.BatchNorm1d(1)
        inner = with_optimizer(w)

        @jit
        def step(x):
            count.data += 1
            norm(np.stack([x, 2 * x]))
            inner(x)

        with pytest.raises(GradientError):
            step(np.ones(1))
        step(np.zeros(1))
        yield w, count, norm.running_mean

    check_story(story, backend)


@under_vmap
def test_vmap_alone_raises_for_a_nan_gradient_as_a_loop_does(backend):
    slopes, x = ti.vmap(ti.grad(distance), (None, 0)), np.array([[0.0, 1], [1, 1]])
    for _ in range(3):  # it keeps its trace
        with pytest.raises(GradientError, match="sqrt"):
            slopes(np.ones(2), x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(slopes(np.ones(2), x), [[1, 0], [np.nan] * 2])
    assert np.isnan(ti.jit(slopes, backend=backend)(np.ones(2), x)[1]).all()
