"""Lists of Tensors, and the object arrays that NumPy makes of them."""

import functools
import gc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning
from tinygrad_it.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -0.8, 0.5])


def assigned(x):
    y = np.zeros_like(x)
    y[:2] = np.array([x[1] * x[0], 2.0])
    y[1:] += [x[2], x[0]]
    return y


def accumulated(x):
    y = np.array([x[0], 1.0, x[1]])
    y += x**2
    y *= x[2]
    return y


def function(code):
    return eval(f"lambda x: {code}")


COMPILED = [
    "np.array([x[1], -2 * np.sin(x[0])])",
    "np.array([[np.cos(x[0]), -np.sin(x[0])], [x[1], 1]]) @ x[1:]",
    "np.array([x, x**2]).T @ np.ones(2)",
    "np.sum([x[0], x[1] * x[2]])",
    "np.mean([x[0], x[1] ** 2, 3])",
    "np.mean([x, x * x], axis=0)",
    "np.std([x[0], x[1], x[2]])",
    "np.linalg.norm([x[0], x[1]])",
    "np.r_[x, 1.0, x[0] ** 2]",
    "np.c_[x, x**2]",
    "np.arctan(np.asarray(x)) * np.log1p(np.array(x))",
    "x * [x[1], 2, x[0]]",
    "np.dot([[x[0], 0, 1], x], x)",
    "np.where(x > 0, [x[1], x[1], 0], x)",
    "np.concatenate([x, [x[0] * x[1]]])",
    "ti.softmax(np.array([x[0], 0.0]))",
    "np.eye(3).dot(x) * np.full(3, x[0])",
    "ti.relu([x[0], x[1]])",
    "assigned(x)",
    "accumulated(x)",
    "ti.grad(lambda y: np.sum(y**3))(np.array([x[0], x[1] * x[2]]))",
]


@pytest.mark.parametrize("code", COMPILED)
def test_values_and_derivatives_eagerly_and_traced(code):
    f = function(code)
    assert_allclose(ti.vjp(f, X)[0], f(X), 1e-14, strict=True)
    check_grads(f, X)
    assert_allclose(ti.jit(f, backend="numpy")(X), f(X), 1e-14, strict=True)
    assert_allclose(ti.vmap(f)(np.stack([X, X / 2]))[1], f(X / 2), 1e-14, strict=True)
    jacobian = ti.jacobian(f)
    assert_allclose(ti.jit(jacobian, backend="numpy")(X), jacobian(X), 1e-13, strict=True)


def test_scipys_rosenbrock_function():
    optimize = pytest.importorskip("scipy.optimize")
    rosen, rosen_der = optimize.rosen, optimize.rosen_der
    assert_allclose(ti.grad(rosen)(X), rosen_der(X))
    assert_allclose(ti.hessian(rosen)(X), ti.jacobian(rosen_der)(X))


def test_a_mean_of_float32_losses_stays_float32():
    w = ti.Tensor(np.float32([1, 2]), requires_grad=True)
    (loss := np.mean([w[0] ** 2, w[1] ** 2])).backward()
    assert loss.dtype == np.float32 and w.grad.tolist() == [1, 2]


def test_a_layer_takes_such_an_array():
    layer = nn.Linear(2, 1, rng=0)
    found = ti.grad(lambda x: layer(np.array([x[1], 3 * x[0]]))[0])(X)
    assert_allclose(found.numpy()[[1, 0]], layer.weight.numpy().ravel() * [1, 3], 1e-6)


def test_a_loop_may_carry_such_an_array():
    def end(k):
        def step(u, _):
            return u + 0.1 * np.array([u[1], -k * np.sin(u[0])]), np.array([u[0], k])

        last, path = ti.scan(step, np.array([1.0, 0]), length=5)
        return last[0] + path.sum()

    check_grads(end, np.array(2.0))
    assert_allclose(ti.jit(ti.value_and_grad(end))(2.0), ti.value_and_grad(end)(2.0))


def written_later(x):
    y = x.copy()
    same = np.asarray(y)
    y[0] = 7
    return same


def written_through(x):
    y = x.copy()
    np.asarray(y)[0] = 7
    return y


@pytest.mark.parametrize(
    "code",
    [
        "np.max([x[0], x[1]])",
        "np.array([x[0], x[1]]) > 0",
        "np.exp(np.array([x[0], 1.0]))",
        "np.array([x[0], x[1]], dtype=float)",
        "np.array([x[0], x[1]]).astype(int)",
        "x * (np.array([x[0], x[1]]).dtype == float)",
        "np.array([x[0], 1.0])[1] * x.astype(np.float32)",
        "np.array([x.astype(np.float32)[0], 1.0]) / 3",
        "np.nan_to_num(np.array([x[0], np.nan]))",
        "np.linalg.inv(np.array([[x[0], 1], [2, x[1]]]))",
        "np.zeros_like(np.array([x[0], x[1]]))",
        "np.ones((1000, 3)) @ np.asarray(x)",
        "written_later(x)",
        "written_through(x)",
    ],
)
def test_where_objects_would_differ_from_numbers_jit_runs_eagerly(code):
    f = function(code)
    with pytest.warns(EagerWarning):
        assert_allclose(ti.jit(f)(X), f(X), 0, strict=True)


@pytest.mark.parametrize(
    "code",
    [
        "np.array([x[0], x[1]], dtype=float)",
        "np.asarray(x, np.float32)",
        "np.array([x[0], x[1]]).astype(float)",
        "np.asarray(np.ones(1001) * x[0])",
        "ti.Tensor(np.array([x[0], 1.0]))",
        "ti.Tensor([x[0], 1.0])",
        "assert_allclose(x, X)",
    ],
)
def test_what_would_lose_the_gradient_or_be_slow_is_an_error(code):
    with pytest.raises((TypeError, ValueError)) as caught:
        function(code)(ti.Tensor(X, requires_grad=True))
    assert "lose its gradient" in str(caught.value.__cause__ or caught.value)


def test_an_array_keeps_the_values_it_was_made_of():
    x = ti.Tensor(X, requires_grad=True) * 1
    total, view = x.sum(), x[..., 0]
    array = np.array([total, x[0]])
    whole = np.array(x)
    total += 1
    np.array([view, 1.0])
    x[0] = 5
    assert [array[0].item(), array[1].item(), whole[0].item()] == [X.sum(), 0.3, 0.3]
    with pytest.raises(TypeError, match="the array would change too"):
        view * 1


def test_what_loses_no_gradient_stays_numeric():
    w = ti.Tensor(2.0, requires_grad=True)
    (loss := w * w).backward()
    with ti.no_grad():
        assert np.array([w, w]).dtype == float
    assert np.array([loss, ti.Tensor(1.0)]).dtype == float
    assert type(np.mean([loss, loss])) is np.float64


def test_ragged_lists_are_named():
    x = ti.Tensor(X, requires_grad=True)
    with pytest.raises(ValueError, match="ragged"):
        x * [x[0], x[1:]]


def leaves():
    return ti.Tensor(1.0, requires_grad=True), ti.Tensor(2.0, requires_grad=True)


def by_data(w):
    w.data -= 1


def by_assignment(w):
    w.data = 0.0


def by_live_array(w):
    w.data[...] = 0
    w.item()


def without_grad(w):
    with ti.no_grad():
        w -= 1


def by_optimizer(w):
    w.grad = 1.0
    nn.SGD([w], 1.0).step()


@pytest.mark.parametrize(
    "update", [by_data, by_assignment, by_live_array, without_grad, by_optimizer]
)
def test_no_update_shows_in_an_array_of_leaves(update):
    w, b = leaves()
    kept = np.array([w, b])
    with pytest.raises(TypeError, match=r"np\.stack"):
        update(w)
    assert [x.item() for x in kept] == [1, 2] and w.data == 1

    w, b = leaves()
    update(w)
    with pytest.raises(TypeError, match=r"np\.stack"):
        np.array([w, b])
    update(w)  # the refusal has left it free


def test_parameters_may_be_added_up_or_joined_while_they_are_trained():
    w, b = leaves()
    optimizer, history = nn.SGD([w, b], 0.25), []
    for _ in range(3):
        history.append(np.r_[w, b])
        (np.sum([w, b]) + 2 * np.mean([w, b])).backward()
        optimizer.step()
    assert [[x.item() for x in both] for both in history] == [[1, 2], [0.5, 1.5], [0, 1]]
    with pytest.raises(TypeError, match=r"np\.stack"):
        np.array([w, b])


ORDERINGS = [
    "np.max(x)", "np.min(x)", "np.median(x)", "np.sort(x)", "np.argmax(x)", "np.clip(x, 0, 0.4)",
    "np.maximum(x, 0)", "np.minimum.reduce(x)", "np.quantile(x, [0.3])",
    "np.asarray(x).argmin()", "np.asarray(x).max()",
]  # fmt: skip


@np.errstate(invalid="ignore")
@pytest.mark.parametrize("code", [*ORDERINGS, "np.nan_to_num(x)"])
def test_a_nan_among_objects_is_not_overlooked(code):
    a, b = leaves()
    arisen = np.log(np.array([a, -b, b]))
    later = np.array([a, 1.0, 1.0]) * [1, 1, np.nan]
    for x in [a * np.nan, b], [np.nan, 3.0, a], later, arisen:
        if "nan_to_num" in code and isinstance(x, np.ndarray):
            x = list(x)
        with pytest.raises(TypeError, match=r"np\.stack"):
            function(code)(x)


@np.errstate(invalid="ignore")
@pytest.mark.parametrize(
    "code",
    [
        "np.maximum(spoilt(x), 0)",
        "spoilt(x).argmax()",
        "np.maximum.reduce(spoilt(x))",
        "np.maximum(x * huge, 0)",
        "np.maximum(np.concatenate([x, np.log(-X)]), 0)",
    ],
)
def test_a_nan_that_has_no_name_is_not_overlooked(code):
    scope = {"np": np, "X": X, "huge": np.inf, "spoilt": lambda x: x * [1, np.nan]}
    with pytest.raises(TypeError, match=r"may compute one\. Write np\.stack"):
        eval(code, scope | {"x": np.array([leaves()[0], 0.0])})


def test_plain_arithmetic_and_pythons_own_folds_can_be_ordered():
    a, b = leaves()
    both = np.array([a, b])
    assert [x.item() for x in np.maximum(2 * both - X[:2] * 0 - b * 2, -9.0)] == [2 * (a - b), 0]
    assert functools.reduce(max, [a, b]) is max(a, b)


def test_a_nan_is_seen_by_a_sort_in_place():
    array = np.array([1.0, 3.0, 0.5, leaves()[0]]) * [np.nan, 1, 1, 1]
    with pytest.raises(TypeError, match="holds a NaN"):
        array.sort()


def test_nan_to_num_is_given_no_objects():
    with pytest.raises(TypeError, match=r"np\.stack"):
        ti.jacobian(lambda x: np.nan_to_num(np.log(np.array([x[0], x[1]]))))(X)


def test_a_nan_is_no_error_where_it_is_not_overlooked():
    a, b = leaves()
    lost = a * np.nan
    assert not lost < b and max(lost, b) is lost and np.isnan(np.mean([lost, b]).item())
    [lost, b].sort()
    assert np.nanmax([a, np.nan, b]).item() == 2


@pytest.mark.parametrize("code", [*ORDERINGS, "np.array(x) > 0"])
def test_ordering_a_list_works_under_every_transform(code):
    order = function(code)
    gradient = ti.grad(lambda x: np.sum(x * order([x[0], x[1], x[2]])))
    expected = ti.grad(lambda x: np.sum(x * order(x)))(X) if "array" not in code else gradient(X)
    assert_allclose(gradient(X), expected)
    with pytest.warns(EagerWarning):
        assert_allclose(ti.jit(gradient)(X), expected)
    with pytest.warns(EagerWarning):
        assert_allclose(ti.vmap(gradient)(np.stack([-X, X]))[1], expected)


@pytest.mark.parametrize("axis", [None, 1])
def test_the_norm_of_a_list_has_gradient_0_at_its_tip(axis):
    gradient = ti.grad(lambda x: np.sum(np.linalg.norm([[x[0], x[1]]], axis=axis)))
    assert gradient(np.zeros(2)).tolist() == ti.jit(gradient)(np.zeros(2)).tolist() == [0, 0]
    assert_allclose(gradient(np.array([3.0, 4])), [0.6, 0.8])


@pytest.mark.parametrize(
    "code",
    [
        "np.linalg.solve(x, np.ones(2))", "np.linalg.det(x)", "np.gradient(x)",
        "np.percentile(x, 30)", "np.isnan(x)", "special.gammaln(x)", "np.logaddexp(x, 0)",
        "np.polyfit(X[:2], x, 1)",
    ],
)  # fmt: skip
def test_what_numpy_cannot_do_with_objects_names_the_remedy(code):
    f = eval(f"lambda x: {code}", {"special": pytest.importorskip("scipy.special"), **globals()})
    a, b = leaves()
    with pytest.raises(TypeError, match=r"np\.stack"):
        f([[a, b], [b, a]])
    with pytest.raises((TypeError, ValueError, AttributeError), match=r"np\.stack"):
        ti.grad(lambda x: f(np.array([[x[0], x[1]], [x[1], 1]])))(X)


def test_a_covariance_of_objects_is_right_where_numpy_allows_it():
    def covariance(x, join):
        return np.cov(join([join([x[0], x[1]]), join([x[1], x[0] * x[0]])]))

    try:
        found = ti.jacobian(covariance)(X, np.array)
    except (TypeError, ValueError, AttributeError) as error:
        assert "np.stack" in " ".join([str(error), *getattr(error, "__notes__", ())])
    else:
        assert_allclose(found, ti.jacobian(covariance)(X, np.stack))


def test_a_plain_number_among_objects_names_the_remedy():
    with pytest.raises(TypeError, match=r"np\.stack"):
        ti.jacobian(lambda x: np.exp(np.array([x[0], 1.0])))(X)


@pytest.mark.parametrize("order", [1, -1])
def test_a_constant_scalar_beside_a_recording_one_cannot_change_in_the_array(order):
    x, time = ti.Tensor(2.0, requires_grad=True), ti.Tensor(3.0)
    row = np.array([x * 1, time][::order])
    with pytest.raises(TypeError, match="the array would change too"):
        time += 1
    row.prod().backward()
    assert x.grad == 3


def test_constant_scalars_alone_become_numbers_and_may_change():
    time, rows = ti.Tensor(0.0), []
    for _ in range(2):
        rows.append(np.array([time, time]))
        time += 1
    assert np.array(rows).tolist() == [[0, 0], [1, 1]]


def test_a_write_that_would_miss_the_tensor_is_refused():
    x = ti.Tensor(X, requires_grad=True) * 1
    np.array(x)[0] = 1.0  # a copy, in NumPy too
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 1.0


ON, PIXELS, GAPS = np.array([True, True]), np.array([200, 100], np.uint8), np.array([1, np.nan])


def features(x):
    return [x > 0, x]


@pytest.mark.parametrize(
    "code",
    [
        "np.sum([ON[0], ON[1], x[0]])",
        "np.array([x[0] > 0, x[1] > 0, x[0]]).cumsum()",
        "np.array([ON[0], x[0]]) + np.array((ON[1], x[1]))",
        "np.mean([np.array(features(y)) for y in x], axis=0)",
        "np.array([[ON[0], ON[1]], [x[0], 1]]).cumsum()",
        "np.array([[ON[0], ON[1]], x[:2]]).cumsum()",
        "np.array([x[0] * i if i > 1 else ON[0] for i in range(300)]).cumsum()",
        "np.r_[ON[0], ON[1], x].cumsum()",
        "np.array([PIXELS[0], PIXELS[1], x[0]]).cumsum()",
        "np.maximum((lambda: np.array([x[0], GAPS[1]]))(), 0)",
    ],
)
def test_a_plain_number_that_objects_would_mistake_is_refused_or_run_eagerly(code):
    f = eval(f"lambda x: {code}")
    for _ in range(2):
        with pytest.raises(TypeError, match=r"a list with Tensors holds.*np\.stack"):
            ti.jacobian(f)(X)
    with pytest.warns(EagerWarning):
        assert_allclose(ti.jit(f)(X), f(X))


def test_an_old_list_is_seen_too():
    parts = {"row": [*ON, leaves()[0]]}
    gc.collect(0)
    with pytest.raises(TypeError, match="a list with Tensors holds"):
        np.array(parts["row"])


def test_booleans_and_gaps_that_are_only_nearby_do_no_harm():
    def f(x, flag, gaps):
        return np.asarray(x)[0] + np.array([x[ON[0] * 1], float(flag), True, gaps[0]]).sum()

    assert ti.grad(f)(X, ON[0], GAPS).tolist() == [1, 1, 0]


def cleaned(array):
    return np.nan_to_num(array)


def test_a_nan_that_nan_to_num_has_left_among_objects_is_an_error():
    def loss(x):
        return cleaned(np.array([x[0], x[1]]) - GAPS).sum()

    with pytest.raises(FloatingPointError, match="nan_to_num does not clean"):
        ti.grad(loss)(X)
    with pytest.raises(FloatingPointError), warnings.catch_warnings(action="ignore"):
        ti.jit(ti.grad(loss))(X)
    x = ti.Tensor(X, requires_grad=True)
    with pytest.raises(FloatingPointError):
        loss(x).backward()
    assert x.grad is None
    with np.errstate(invalid="ignore"):
        assert np.isnan(ti.value_and_grad(loss)(X)[0])


def pair(x):
    return np.array([x[0], x[1]])


@np.errstate(divide="ignore", over="ignore")
@pytest.mark.parametrize(
    "spoilt",
    [
        lambda x: pair(x) / [1, 0],
        lambda x: np.array([x[0], np.inf]),
        lambda x: np.sum([x, x], axis=0) * 1e308 * 10,
    ],
)
def test_an_infinity_that_nan_to_num_has_left_among_objects_is_an_error(spoilt):
    with pytest.raises(FloatingPointError, match="nan_to_num does not clean"):
        ti.grad(lambda x: np.tanh(x[0] * np.nan_to_num(spoilt(x), posinf=0)).sum())(X)


def test_plain_data_can_be_cleaned_and_masked_before_a_list():
    def f(x, raw, wanted):
        data = np.nan_to_num(raw) * np.logical_and(raw > 0, wanted)
        return np.array([x[0], x[1]]) @ data + np.sum(x[0] + np.array([0, -np.inf]) > 0)

    assert ti.grad(f)(X, np.array([2, np.nan]), np.ones(2, bool)).tolist() == [2, 0, 0]


def masked_in_a_loop(x):
    both = np.ones(2)
    for _ in range(2):
        mask = np.logical_and([True, True], both)
        both = pair(x)
    return mask * x[0]


@pytest.mark.parametrize("f", [lambda x: np.logical_and(X[:2] > 0, pair(x)), masked_in_a_loop])
def test_logical_ufuncs_get_no_objects_from_another_function(f):
    with pytest.raises(TypeError, match=r"later np\.logical_and .* np\.stack"):
        ti.jacobian(f)(X)


def test_logical_ufuncs_take_comparisons_beside_a_list():
    def f(x):
        both = np.array([x[0], x[1]])
        is_small = both < 9
        return both * np.logical_and(both > -9, is_small) * np.logical_or(False, np.isfinite(X[0]))

    assert_allclose(ti.jacobian(f)(X), np.eye(2, 3))


@pytest.mark.parametrize("first", [lambda both: both, lambda both: [True, False]])
def test_logical_ufuncs_do_not_return_an_element(first):
    def f(x):
        both = np.array([x[0], x[1]])
        return np.logical_and(first(both), both).sum() * x

    with pytest.raises(TypeError, match=r"np\.stack"):
        ti.jacobian(f)(X)


@pytest.mark.parametrize("f", [np.ma.alltrue, np.ma.sum, lambda x: np.ma.logical_or(x, x)])
def test_masked_arrays_get_no_objects(f):
    with pytest.raises(TypeError, match="lose its gradient"):
        f(ti.Tensor(X, requires_grad=True))


@pytest.mark.parametrize(
    "polynomial",
    [
        lambda c: np.poly1d([c[0], c[1]]),
        lambda c: np.poly1d(np.polymul(np.array(c), [1, 2])),
        lambda c: np.polynomial.Polynomial(c) + 1,
    ],
)
def test_a_polynomial_does_not_drop_a_coefficient_that_is_zero(polynomial):
    check_grads(lambda c: polynomial(c)(2.0), X, order=1)
    with pytest.raises(TypeError, match=r"np\.polyval"):
        ti.grad(lambda c: polynomial(c)(2.0))(np.zeros(3))
