"""`grad` and its family: against closed forms, nested, over containers, and with `backward()`."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti

X = np.array([0.3, -1.2, 2.0])
MATRIX = np.arange(6.0).reshape(2, 3) - 2


def cubes(x):
    return np.sum(x**3)


TRANSFORMS = {
    "grad": (lambda f, x: ti.grad(f)(x), 3 * X**2),
    "value_and_grad": (lambda f, x: ti.value_and_grad(f)(x)[1], 3 * X**2),
    "vjp": (lambda f, x: ti.vjp(f, x)[1](2.0)[0], 6 * X**2),
    "jvp": (lambda f, x: ti.jvp(f, (x,), (X,))[1], 3 * np.sum(X**3)),
    "jacobian": (lambda f, x: ti.jacobian(f)(x), 3 * X**2),
    "hessian": (lambda f, x: ti.hessian(f)(x), np.diag(6 * X)),
    "hvp": (lambda f, x: ti.hvp(f, x, X), 6 * X**2),
}
every_transform = pytest.mark.parametrize(("apply", "right"), TRANSFORMS.values(), ids=TRANSFORMS)


@every_transform
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_arrays_give_arrays(apply, right, dtype):
    result = apply(cubes, X.astype(dtype))
    assert type(result) is np.ndarray and result.dtype == dtype and result.flags.writeable
    assert_allclose(result, right, 10 * np.finfo(dtype).eps)


@every_transform
def test_a_recording_closure_gives_a_tensor_and_no_grad_is_written(apply, right):
    w = ti.Tensor(2.0, requires_grad=True)
    result = apply(lambda x: w * w * cubes(x), X)
    assert isinstance(result, ti.Tensor) and w.grad is None
    result.sum().backward()
    assert_allclose(w.grad, 4 * right.sum())


@every_transform
def test_a_recording_argument_stays_in_its_graph(apply, right):
    ti.testing.check_grads(lambda x: apply(lambda x: np.sum(np.sin(x) * x[::-1]), x), X)


@every_transform
def test_under_no_grad(apply, right):
    w = ti.Tensor(1.0, requires_grad=True)
    with ti.no_grad():
        result = apply(lambda x: w * cubes(x), ti.Tensor(X, requires_grad=True))
        assert not (w * 2).requires_grad
    assert type(result) is np.ndarray
    assert_allclose(result, right)


@every_transform
@pytest.mark.parametrize("constant", [lambda x: 3.0, lambda x: ti.Tensor(1.0, True) * 2])
def test_a_constant_function_gives_zeros(apply, right, constant):
    assert_array_equal(apply(constant, X), np.zeros_like(right), strict=True)


@every_transform
def test_a_function_may_write_to_its_argument(apply, right):
    def writes(x):
        x[1:] **= 3
        x[0] = x[0] ** 3
        return x.sum()

    x = X.copy()
    assert_allclose(apply(writes, x), right)
    assert_array_equal(x, X)


def test_any_order():
    f = np.sin
    for n in range(1, 7):
        f = ti.grad(f)
        assert_allclose(f(0.4), np.sin(0.4 + n * np.pi / 2))


def test_nested_derivatives_keep_their_variables_apart():
    assert ti.grad(lambda x: x * ti.grad(lambda y: x + y)(x))(1.0) == 1
    assert ti.grad(lambda x: x * ti.grad(lambda y: x * y)(x))(3.0) == 6
    assert ti.grad(lambda x: ti.jvp(lambda y: x * y * y, (x,), (x,))[1])(2.0) == 24
    assert ti.grad(lambda a, b: a * b * b, (0, 1))(X[2], X[2]) == (4, 8)


def test_autograds_name_for_argnums():
    assert ti.grad(np.multiply, argnum=(0, 1))(2.0, 3.0) == (3, 2)
    assert ti.value_and_grad(np.multiply, argnum=1)(2.0, 3.0) == (6, 2)
    with pytest.raises(TypeError, match="not both"):
        ti.grad(np.multiply, 1, argnum=0)


def test_containers_argnums_and_keywords():
    Pair = namedtuple("Pair", "a b")

    def f(scale, tree, *, power):
        return scale * tree["pair"].a * np.sum(tree["list"][0] ** power)

    tree = {"list": [X, 7], "pair": Pair(2, None)}
    value, (d_tree, d_scale) = ti.value_and_grad(f, (-1, 0))(0.5, tree, power=2)
    assert_allclose([value, d_scale, d_tree["pair"].a], np.array([1, 2, 0.5]) * (X @ X))
    assert_allclose(d_tree["list"][0], 2 * X)
    assert d_tree["list"][1] == 0 and d_tree["pair"].b is None


def test_tangents_are_matched_by_key():
    _, tangent = ti.jvp(
        lambda p: p["a"] - 10 * p["b"], ({"a": 1.0, "b": 1.0},), ({"b": 1, "a": 0},)
    )
    assert tangent == -10


@pytest.mark.parametrize("rows", [1, 20])
def test_jacobian_of_containers_either_way_round(rows):
    A = np.cos(np.arange(rows * 3)).reshape(rows, 3)
    blocks = ti.jacobian(lambda p: (A @ p["x"] * p["s"], p["s"]))({"x": X, "s": 2.0})
    assert_allclose(blocks[0]["x"], 2 * A, strict=True)
    assert_allclose(blocks[0]["s"], A @ X, strict=True)
    assert blocks[1]["s"] == 1 and blocks[1]["x"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(("n_in", "n_out"), [(2, 50), (50, 2)])
def test_a_jacobian_takes_as_many_passes_as_its_smaller_side(n_in, n_out):
    passes = []
    counted = ti.primitive(lambda x: x, lambda g, out, x: passes.append(1) or g)
    A = np.ones((n_out, n_in))
    assert_array_equal(ti.jacobian(lambda x: A @ counted(x))(np.ones(n_in)), A)
    assert len(passes) <= 2


@pytest.mark.parametrize("copies", [1, 3])
def test_one_infinite_entry_does_not_spoil_a_jacobian(copies):
    jacobian = ti.jacobian(lambda x: np.concatenate([np.sqrt(x)] * copies))(np.array([0.0, 4]))
    assert_array_equal(jacobian, [[np.inf, 0], [0, 0.25]] * copies)


def test_empty_jacobians():
    assert ti.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert ti.jacobian(lambda x: X + x.sum())(X[:0]).shape == (3, 0)


def test_a_pullback_can_be_reused_and_keeps_the_values_it_saw():
    x = X.copy()
    value, pullback = ti.vjp(lambda x: (np.exp(x),) * 2, x)
    x[:] = value[0][:] = 0
    for _ in range(2):
        (gradient,) = pullback((np.ones(3), X))
        assert_allclose(gradient, np.exp(X) * (1 + X))
        gradient[:] = 0


def test_a_cotangent_is_copied_on_its_way_into_a_graph():
    w, cotangent = ti.Tensor(X, requires_grad=True), np.ones(3)
    (gradient,) = ti.vjp(lambda x: x * w, X)[1](cotangent)
    cotangent[:] = 9
    gradient.sum().backward()
    assert_array_equal(w.grad, np.ones(3))


def test_a_gradient_penalty_trains_a_model():
    model = nn.Linear(3, 1, rng=0)
    slope = ti.grad(lambda x: model(x).sum())(MATRIX)
    (slope**2).sum().backward()
    assert_allclose(model.weight.grad, 4 * model.weight.numpy())


def test_an_error_inside_restores_no_grad():
    with ti.no_grad():
        with pytest.raises(ZeroDivisionError):
            ti.grad(lambda x: 1 / 0)(1.0)
        assert not (ti.Tensor(1.0, True) * 2).requires_grad


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ti.grad(np.sin)(X), ValueError, r"\(3,\).*jacobian"),
        (lambda: ti.grad(lambda x: (x, x))(1.0), TypeError, "not a tuple"),
        (lambda: ti.grad(lambda x: None)(1.0), TypeError, "NoneType"),
        (lambda: ti.grad(ti.Tensor(1.0)), TypeError, r"backward\(\)"),
        (lambda: ti.grad(cubes, 1)(X), TypeError, "argnums=1"),
        (lambda: ti.grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: ti.grad(cubes)("1"), TypeError, "text"),
        (lambda: ti.grad(float)(1.0), TypeError, "lose its gradient"),
        (lambda: ti.jacobian(lambda x: np.array([x, x], float))(1.0), TypeError, "np.stack"),
        (lambda: ti.jvp(np.sin, X, X), TypeError, "tuple"),
        (lambda: ti.jvp(np.sin, (X,), (1.0,)), ValueError, r"\(3,\), not \(\)"),
        (lambda: ti.vjp(np.sin, X)[1](X[:1]), ValueError, r"\(3,\), not \(1,\)"),
        (lambda: ti.hvp(lambda p: p["a"], {"a": 1.0}, {"b": 1.0}), ValueError, "keys"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_other_results_beside_a_gradient(transform):
    def f(x):
        return x**3, {"square": x**2, "positive": x > 0}

    others = {"square": 4, "positive": True}
    assert transform(ti.grad(f, has_aux=True))(2.0) == (12, others)
    assert transform(ti.value_and_grad(f, has_aux=True))(2.0) == ((8, others), 12)
    assert transform(ti.grad(lambda x: ti.grad(f, has_aux=True)(x)[1]["square"]))(5.0) == 10
