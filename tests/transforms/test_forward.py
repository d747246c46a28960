"""The forward sweep gives what backward passes do, or declines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy_cases import DIFFERENTIABLE, function_of

import tinygrad_it as ti
from tinygrad_it.transforms import derivatives, forward
from tinygrad_it.transforms.linearize import Linearization
from tinygrad_it.trees import flatten

X = np.array([0.3, -1.2, 0.8, 2.0])


def assert_sweeps_agree(f, arrays, monkeypatch):
    """False if the sweep declines."""
    call = Linearization(lambda xs: f(*xs), arrays)
    if (at_once := forward.jacobians(call)) is None:
        return False
    wanted = derivatives._blocks(call)
    monkeypatch.setattr(forward, "_ELEMENTS_AT_ONCE", 5 * call.largest_result())
    in_fives = forward.jacobians(call)
    monkeypatch.setattr(forward, "_FEW_ELEMENTS", 0)
    for found in at_once, in_fives, forward.jacobians(call):
        for got, block in zip(flatten(found)[0], flatten(wanted)[0], strict=True):
            assert_allclose(got, block, rtol=1e-10, atol=1e-13, strict=True)
    moves = [np.asarray(np.cos(7 * x)) for x in arrays]
    for got, row in zip(forward.tangents(call, moves), wanted, strict=True):
        total = sum(np.tensordot(block, v, v.ndim) for block, v in zip(row, moves, strict=True))
        assert_allclose(got, total, rtol=1e-10, atol=1e-13)
    return True


@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_numpys_functions(case, monkeypatch):
    assert_sweeps_agree(*function_of(case), monkeypatch)


def written(x):
    y = np.outer(x, x)
    y[..., 1], y[[0, 0], [2, 2]], y[3] = np.sin(x), x[:2], 0
    return y


@pytest.mark.parametrize(
    "f",
    [
        written,
        lambda x: ti.softmax(np.outer(x, x), 0) + ti.softmax(x),
        ti.grad(lambda x: np.sum(written(x)[..., [0, 0, 1]] ** 3) + np.max(x) ** 2),
        lambda x: np.concatenate([x, np.arange(2), x * x]).cumsum(),
        lambda x: (x, x, np.ones(2), x.std() + np.ones((2, 3))),
        lambda x: x.reshape(2, 1, 2) @ x.reshape(2, 2).T @ x[:2],
        lambda x: x[:2] @ np.stack([x.reshape(2, 2)] * 3),
    ],
)
def test_what_it_must_not_decline(f, monkeypatch):
    assert assert_sweeps_agree(f, [X], monkeypatch)


def test_dtypes():
    def f(x):
        return np.sin(x) * X, np.sum(x * x)

    x = X.astype(np.float32)
    assert [t.dtype for t in ti.jvp(f, (x,), (X,))[1]] == [np.float64, np.float32]
    assert [block.dtype for block in ti.jacobian(f)(x)] == [np.float32, np.float32]


def test_each_result_has_memory_of_its_own():
    v = np.ones(4)
    first, second = ti.jvp(lambda x: (x, x), (X,), (v,))[1]
    first += 1
    assert second.tolist() == v.tolist() == [1] * 4


def test_an_infinite_slope_is_left_to_the_backward_passes():
    with np.errstate(divide="ignore"):
        assert ti.jacobian(np.sqrt)(np.array([0.0, 4])).tolist() == [[np.inf, 0], [0, 0.25]]
    with pytest.raises(FloatingPointError, match="sqrt"):
        ti.jacobian(lambda x: np.sqrt(x) ** 2)(np.zeros(2))


def test_a_users_rule_is_not_taken_for_linear():
    clipped = ti.primitive(lambda x: x, lambda g, out, x: np.clip(g, -1, 1), elementwise=True)
    assert_allclose(ti.jacobian(lambda x: 5 * clipped(x))(X), np.eye(4))


def test_a_recording_tangent_stays_in_the_graph():
    v = ti.Tensor(X, requires_grad=True)
    ti.jvp(np.sin, (X,), (v,))[1].sum().backward()
    assert_allclose(v.grad, np.cos(X))


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: np.clip(g, -1, 1),
        lambda g, out, x: np.maximum(g, 0),
        lambda g, out, x: np.ones(x.shape),
        ti.no_grad(lambda g, out, x: 1 * g),
    ],
)
def test_a_rule_that_is_not_linear_in_g_is_refused(rule):
    def f(x):
        return ti.primitive(lambda x: x, rule)(x) * np.full(3, 5.0)

    assert ti.grad(lambda x: f(x).sum())(1.0) > 0
    for forwards in (ti.jacobian(f), lambda x: ti.jvp(f, (x,), (x,)), ti.jit(ti.jacobian(f))):
        with pytest.raises(TypeError, match="linear function of g"):
            forwards(1.0)
