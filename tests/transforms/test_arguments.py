"""What a transform can be given: containers of any kind, and models."""

import copy
from collections import OrderedDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(5, 2))


class Scaled(dict):
    scale = 1.0

    def __init__(self, scale, **items):
        super().__init__(**items)
        self.scale = scale


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Mirrored(OrderedDict):
    def __init__(self, w):
        super().__init__(w=w)
        self.w, self.scale = w, 3.0


class Slotted(list):
    __slots__ = ("scale",)


def slotted(w):
    items = Slotted([w])
    items.scale = 3.0
    return items


@pytest.mark.parametrize("transform", [ti.grad, lambda f: ti.jit(ti.grad(f))])
@pytest.mark.parametrize(
    ("argument", "f", "key"),
    [
        (Scaled(3.0, w=2.0), lambda p: p.scale * p["w"], "w"),
        (Dotted(w=2.0), lambda p: 3 * p.w, "w"),
        (Mirrored(2.0), lambda p: p.scale * p.w, "w"),
        (slotted(2.0), lambda p: p.scale * p[0], 0),
        (defaultdict(lambda: 3.0, w=2.0), lambda p: p.default_factory() * p["w"], "w"),
        (namedtuple("Pair", "w b")(2.0, 1.0), lambda p: 3 * p.w, 0),
    ],
)
def test_a_container_keeps_its_attributes(argument, f, key, transform):
    gradient = transform(f)(argument)
    assert type(gradient) is type(argument) and gradient[key] == 3


def loss(model, X=X):
    return (model(X) ** 2).sum()


def by_backward(model, X=X):
    model.zero_grad()
    loss(model, X).backward()
    return {name: p.grad for name, p in model.named_parameters()}


@pytest.fixture
def model():
    return nn.MLP([2, 3, 1], "tanh", rng=0)


@pytest.mark.parametrize("compiled", [lambda f: f, ti.jit])
def test_a_model_gets_a_dict_of_gradients(model, compiled):
    with ti.no_grad():
        gradients = compiled(ti.grad(loss))(model)
        each = compiled(ti.vmap(ti.grad(loss), (None, 0)))(model, X)
    assert [p.grad for p in model.parameters()] == [None] * 4
    assert list(gradients) == [name for name, _ in model.named_parameters()]
    for name, expected in by_backward(model).items():
        assert_allclose(gradients[name], expected)
        assert_allclose(each[name], [by_backward(model, x)[name] for x in X])


def test_a_models_hessian_and_a_penalty_on_its_gradient(model):
    with ti.no_grad():
        gradient, hessian = ti.grad(loss)(model), ti.hessian(loss)(model)
        product = ti.hvp(loss, model, gradient)
    sum((g**2).sum() / 2 for g in ti.grad(loss)(model).values()).backward()
    for name, p in model.named_parameters():
        expected = sum(np.tensordot(hessian[name][k], g, g.ndim) for k, g in gradient.items())
        assert_allclose(product[name], expected)
        assert_allclose(p.grad, expected)
    assert hessian["2.bias"]["2.bias"] == 2 * len(X)


@pytest.mark.parametrize("penalty", [lambda ps: 0, lambda ps: sum((p**2).sum() for p in ps)])
def test_parameters_that_the_function_reaches_by_another_way_are_refused(model, penalty):
    with pytest.raises(ValueError, match=r"grad\(lambda model: loss\(model\(X\)\)\)\(model\)"):
        ti.grad(lambda ps: loss(model) + penalty(ps))(model.parameters())


def test_an_ignored_tensor_is_refused_but_a_partial_derivative_is_not():
    w = ti.Tensor(3.0, requires_grad=True)
    with pytest.raises(ValueError, match="its own argument"):
        ti.grad(lambda _: w * w)(w)
    assert ti.grad(lambda v: v * w)(w) == 3


def test_parameters_are_arguments_like_any_other(model):
    assert ti.grad(lambda w: (w * w).sum())(nn.Parameter([1.0, 2])).tolist() == [2, 4]
    gradients = ti.grad(lambda ps: sum((p * p).sum() for p in ps))(model.parameters())
    assert [g.tolist() for g in gradients] == [(2 * p).tolist() for p in model.parameters()]


@pytest.mark.parametrize("compiled", [lambda f: f, ti.jit])
def test_a_view_of_a_weight_that_the_model_keeps_counts(compiled):
    class Tied(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter([[1.0, 2], [3, 4]])
            self.transposed = self.weight.T

        def forward(self, x):
            return x @ self.weight @ self.transposed

    model = Tied()
    with ti.no_grad():
        gradient = compiled(ti.grad(loss))(model)
    assert_allclose(gradient["weight"], by_backward(model)["weight"])


def test_a_model_that_runs_in_another_thread_is_refused(model):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="in this thread"):
        ti.grad(lambda model: pool.submit(loss, model).result())(model)


def test_the_fields_of_a_tangent_are_matched_by_name():
    point, tangent = namedtuple("Point", "a b")(1.0, 1.0), namedtuple("Move", "b a")(b=0.0, a=1.0)
    assert ti.jvp(lambda p: 2 * p.a + p.b, (point,), (tangent,))[1] == 2


def test_a_type_test_sees_what_the_caller_passed():
    def noisy(noise):
        return np.sum(1 + (noise * np.eye(2) if np.isscalar(noise) else noise * np.ones((2, 2))))

    def decay(p):
        return sum(np.sum(v * v) for v in p if isinstance(v, np.ndarray)) + p[1]

    def cubed(x):
        return x**3 if isinstance(2 * x, float) else x

    assert ti.grad(noisy)(0.1) == 2
    assert ti.flatten(ti.grad(decay)([np.ones(2), 3.0]))[0].tolist() == [2, 2, 1]
    assert ti.grad(ti.grad(cubed))(2.0) == 12
    assert ti.grad(cubed)(ti.Tensor(2.0)) == 1


def test_code_that_knows_of_tensors_is_told_of_them():
    def f(x):
        return (ti.Tensor(x) if isinstance(x, np.ndarray) else x).relu().sum()

    assert ti.grad(f)(np.ones(2)).tolist() == [1, 1]


def _stored(x):
    array = np.zeros(1)
    array[0] = x[0]
    return array[0]


@pytest.mark.parametrize("part", [lambda x: float(x[0]), lambda x: np.fft.fft(x)[0].real, _stored])
@pytest.mark.parametrize("prior", [np.sum, lambda x: 0])
def test_a_guard_against_bad_parameters_does_not_hide_a_refusal(part, prior):
    def guarded(x):
        try:
            return part(x)
        except Exception:
            return 1e10

    with pytest.raises(TypeError, match="caught an error that arrays would not have met"):
        ti.grad(lambda x: guarded(x) + prior(x))(np.ones(2))


def test_a_refusal_may_be_caught_to_take_another_way():
    def f(x):
        try:
            return float(x) ** 2
        except TypeError:
            return x**2

    assert ti.grad(f)(3.0) == 6


def test_a_flag_among_the_numbers_stays_a_flag():
    def f(p):
        return p["w"] ** 3 if p["cubes"] is True else p["w"]

    assert ti.grad(f)({"w": 2.0, "cubes": True}) == {"w": 12, "cubes": 0}
    assert ti.grad(lambda mask: mask[0] * 2 + mask[1] * 3)([True, False]) == [2, 3]


def test_a_square_jacobian_is_no_list_of_columns():
    partials = ti.jacobian(lambda x: np.array([x[0] + 2 * x[1], 3 * x[0] * x[1]]))
    with pytest.raises(TypeError, match="transpose"):
        partials([1.0, 2.0])
    assert_allclose(partials(np.array([1.0, 2.0])), [[1, 2], [6, 3]])
    assert_allclose(partials({0: 1.0, 1: 2.0})[0], [1, 6])
    assert_allclose(ti.jacobian(lambda a, b: np.stack([a, a * b]), (0, 1))(1.0, 2.0)[0], [1, 2])


@pytest.mark.parametrize(
    "write",
    [
        lambda out: ndimage.gaussian_filter(np.ones(2), 1, output=out),
        lambda out: np.ascontiguousarray(out).fill(1),
        lambda out: np.nditer(out, op_flags=["readwrite"]),
    ],
)
def test_a_library_cannot_write_into_a_copy_of_a_buffer(write):
    with pytest.raises((ValueError, RuntimeError), match=r"read-only|writ"):
        ti.grad(lambda x: (write(np.zeros_like(x)), x.sum())[1])(np.ones(2))


def test_a_deep_copy_parts_an_array_from_its_slice():
    def f(x):
        whole, part = copy.deepcopy([x, x[1:]])
        part *= 3
        return whole.sum()

    assert_allclose(ti.value_and_grad(f)(np.ones(2))[0], f(np.ones(2)))
