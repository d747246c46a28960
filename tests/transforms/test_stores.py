"""Writes inside a function that is being differentiated."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti

X = np.array([[1.0, 2.0], [3.0, -1.0]])
V = np.ones((1, 2))


@pytest.mark.parametrize("transform", [ti.grad, ti.jacobian, ti.hessian])
@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        "m.weight.data = v",
        "m.weight.data = v; m.weight.data = 2 * m.weight.numpy()",
        "m.weight[0].data = 2 * v[0]",
        "m.weight = nn.Parameter(v)",
        "m.weight = nn.Parameter(v, requires_grad=False)",
        "m.load_state_dict({'weight': v, 'bias': np.zeros(1)})",
        "m.register_buffer('b', v); m.bias.data = m.b[0, :1] * 2",
        "nn.init.constant_(m.weight, v.sum())",
        "nn.SGD([nn.Parameter(1.0)], lr=v.sum())",
        "m.weight.grad = v",
        "(m(X) * v.sum()).sum().backward()",
        "nn.Parameter(V).backward(v)",
    ],
)
def test_a_model_that_is_set_from_the_argument_is_refused(write, trains, transform):
    m = nn.Linear(2, 1, rng=0).requires_grad_(trains)

    def f(v):
        exec(write, globals(), {"m": m, "v": v})
        return ((m(X) - nn.Parameter(1.0).detach()) ** 2).sum() + (v * v).sum()

    with pytest.raises(TypeError, match=r"pass the model.*\.detach\(\)"):
        transform(f)(V)
    assert m.weight.node.cut is None


def test_the_error_for_an_assigned_argument_does_not_recommend_data():
    m = nn.Linear(2, 1, rng=0)
    with pytest.raises(TypeError, match="pass the model"):
        ti.grad(lambda v: setattr(m, "weight", v))(V)


def test_a_store_in_an_inner_transform_counts_for_the_outer():
    c = ti.Tensor(1.0)

    def f(v):
        return ti.grad(lambda x: (setattr(c, "data", v), x)[1])(1.0) * c * v

    with pytest.raises(TypeError, match="pass the model"):
        ti.grad(f)(2.0)


@pytest.mark.parametrize("compiled", [lambda f: f, ti.jit])
def test_stores_that_hide_no_gradient_are_allowed(compiled):
    mean, scale, other = ti.Tensor(1.0), ti.Tensor(0.0), nn.Parameter(3.0)

    def f(v):
        result = v * mean
        for _ in range(2):
            mean.data = mean + v
        scale.data = v.detach()
        return result * scale

    assert compiled(ti.grad(f))(np.array(2.0)) == 2 and mean.item() == 5
    assert ti.grad(lambda v: (setattr(scale, "data", other), v * scale)[1])(2.0) == 3


class Normalised(nn.Module):
    def __init__(self):
        self.w = nn.Parameter([3.0, 4.0])
        self.calls = nn.Parameter(0.0, requires_grad=False)

    def forward(self, x, write):
        write(self)
        self.calls.data += 1
        return ((x @ self.w) ** 2).sum()


def through_data(m):
    m.w.data /= np.linalg.norm(m.w.data)


def by_assignment(m):
    m.w.data = m.w / np.linalg.norm(m.w)


@ti.no_grad
def unrecorded(m):
    m.w /= np.linalg.norm(m.w)
    m.calls += 0


@pytest.mark.parametrize("write", [through_data, by_assignment, unrecorded])
@pytest.mark.parametrize("compiled", [lambda f: f, ti.jit])
def test_writes_to_a_model_that_is_the_argument_reach_it(write, compiled):
    model, expected = Normalised(), Normalised()
    gradient = compiled(ti.grad(lambda m: m(X, write)))
    for calls in 1, 2:
        expected.zero_grad()
        expected(X, write).backward()
        with ti.no_grad():
            assert_allclose(gradient(model)["w"], expected.w.grad)
        assert_allclose(model.w.numpy(), [0.6, 0.8])
        assert model.calls.item() == calls


def test_a_copy_of_the_argument_is_a_function_of_it():
    model, copies = nn.Linear(2, 1, rng=0), []

    def f(m):
        copies.append(copy.deepcopy(m))
        copies[-1].bias.data += 1
        return (copies[-1](X) ** 2).sum()

    with ti.no_grad():
        assert_allclose(ti.grad(f)(model)["weight"], 2 * (model(X).numpy() + 1).T @ X)
        assert_allclose(ti.hessian(f)(model)["weight"]["weight"][0, :, 0], 2 * X.T @ X)
    assert_allclose(copies[0].bias.numpy(), model.bias.numpy() + 1)
    assert copies[0].weight.requires_grad and copies[0].weight.node.primitive is None


TRANSFORMS = [ti.grad, ti.jacobian, ti.hessian, lambda f: lambda x: ti.jvp(f, (x,), (x,))]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("way", ["item()", "numpy()", "tolist()", "data", "detach().numpy()"])
def test_a_result_that_has_left_the_graph_is_refused(transform, way):
    with pytest.raises(TypeError, match="Return the Tensor itself"):
        transform(eval(f"lambda x: (x * x).sum().{way}"))(V)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_function_under_no_grad_is_refused(transform):
    m = nn.Linear(2, 1, rng=0)
    with pytest.raises(RuntimeError, match="Take no_grad out"):
        transform(ti.no_grad(lambda x: m(2 * x).sum()))(V)


@pytest.mark.parametrize("transform", [*TRANSFORMS, lambda f: ti.jit(ti.grad(f), backend="numpy")])
@pytest.mark.parametrize("write", ["m.weight.data = v", "m.weight[...] = v"])
def test_weights_that_are_set_from_the_argument_under_no_grad_are_refused(transform, write):
    m = nn.Linear(2, 1, rng=0, dtype=np.float32)

    def loss(v):
        with ti.no_grad():
            exec(write, {"m": m, "v": v})
        return (m(X) ** 2).sum()

    with pytest.raises(ValueError, match="pass the model"):
        transform(loss)(np.array([[0.1, 0.7]]))


@pytest.mark.parametrize(
    "copied", [nn.Module.state_dict, lambda m: ti.flatten([p.data for p in m.parameters()])[0]]
)
def test_a_copy_of_the_weights_that_the_function_ignores_is_refused(copied):
    m = nn.Linear(2, 1, rng=0)
    with pytest.raises(ValueError, match="pass the model"):
        ti.grad(lambda _: m(X).sum())(copied(m))


def test_a_result_that_was_computed_before_the_transform_is_refused():
    m, x = nn.Linear(2, 1, rng=0), ti.Tensor(X, requires_grad=True)
    h = np.tanh(x)
    y = np.tanh(m(h))
    for argument in (x, h, m):
        with pytest.raises(ValueError, match="inside it"):
            ti.grad(lambda _: y.sum())(argument)


def test_a_flat_piece_or_a_constant_still_has_a_derivative_of_0():
    m = nn.Linear(2, 1, rng=0)
    with ti.no_grad():
        target = m(X)
    assert ti.grad(lambda x: 0.0 if x.item() > 1 else x)(2.0) == 0
    assert ti.grad(lambda x: np.where(x > 0, target, 0).sum())(2.0) == 0
    assert ti.grad(lambda x: x.detach())(2.0) == 0
    assert ti.grad(lambda t: m(X).sum())(0.0) == 0
    assert ti.grad(lambda x: x * ti.grad(lambda y: x * x)(x))(2.0) == 0
    assert not ti.hessian(lambda x: m(x).sum())(m.weight.numpy()).any()
    assert ti.grad(lambda x: (x * x, (3 * x).item()), has_aux=True)(2.0) == (4, 6)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: -np.sum(x * x).item(),
        lambda x: np.sum(x.data**2),
        lambda x: (x.detach().numpy() * ti.Tensor(2.0, requires_grad=True)).sum(),
    ],
)
def test_a_result_that_is_computed_from_plain_numbers_is_refused(f):
    with pytest.raises(TypeError, match="every derivative would be 0"):
        ti.grad(f)(np.ones(2))


def test_a_plain_result_is_refused_though_a_history_or_a_cache_holds_it():
    history, cache = [], {}

    def logged(x):
        history.append(-(x * x).item())
        return history[-1]

    def memoised(x):
        return cache.setdefault(x.item(), x.item() ** 2)

    for f in (logged, memoised, memoised):
        with pytest.raises(TypeError, match="every derivative would be 0"):
            ti.grad(f)(3.0)


def test_a_copy_of_a_variable_that_the_function_ignores_is_refused():
    w = ti.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ValueError, match="only have the same numbers"):
        ti.grad(lambda _: (w * w).sum())(w.data)


@pytest.mark.parametrize("flat", ["1e10", "1", "PENALTY", "np.inf", "np.zeros(())"])
def test_a_flat_piece_may_be_chosen_by_plain_numbers(flat):
    f = eval(f"lambda x: {flat} if x.item() < 0 else x", {"np": np, "PENALTY": 2.5e9})
    assert ti.grad(f)(-1.0) == 0


def test_any_number_may_be_a_flat_piece_that_the_tensor_itself_chooses():
    assert ti.grad(lambda x: float(X.sum()) if x < 0 else x)(-1.0) == 0


def test_a_guard_does_not_hide_numpys_error_over_an_array_of_objects():
    def guarded(x, join=np.array):
        try:
            return np.linalg.solve(join([[x[0], 1], [1, x[1]]]), np.ones(2)).sum()
        except Exception:
            return 1e10

    with pytest.raises(TypeError, match=r"np\.stack"):
        ti.grad(guarded)(np.array([2.0, 3.0]))
    np.testing.assert_allclose(ti.grad(guarded)(np.array([2.0, 3.0]), np.block), [-0.16, -0.04])
