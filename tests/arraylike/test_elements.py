"""Lists of Tensors, and the object arrays that NumPy makes of them."""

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


def descend(each_turn):
    w, b = ti.Tensor(1.0, requires_grad=True), ti.Tensor(2.0, requires_grad=True)
    optimizer = nn.SGD([w, b], 0.25)
    for _ in range(5):
        optimizer.zero_grad()
        each_turn(w, b)
        both = np.array([w * 1, b])
        np.sum(both**2).backward()
        optimizer.step()
    return w.item(), b.item()


def test_a_history_of_arrays_that_would_all_show_the_last_values_is_an_error():
    history = []
    assert descend(lambda w, b: history.append(np.array([w.item(), b.item()]))) == (1 / 32, 1 / 16)
    with pytest.raises(TypeError, match="earlier arrays"):
        descend(lambda w, b: history.append(np.array([w, b])))


def test_nan_to_num_refuses_a_list_in_which_it_would_not_look():
    x = ti.Tensor([np.nan, 1.0], requires_grad=True)
    with pytest.raises(TypeError, match=r"np\.stack"):
        np.nan_to_num([x[0], x[1]])


@pytest.mark.parametrize("f", [np.max, np.min, np.median, np.sort, np.array])
def test_a_nan_in_a_list_is_not_overlooked(f):
    parts = [ti.Tensor(x, requires_grad=True) for x in (np.nan, 0.8, 0.15)]
    with pytest.raises(TypeError, match=r"holds a NaN.*np\.stack"):
        f(parts)
    assert np.isnan(np.max(np.stack(parts)).item())
