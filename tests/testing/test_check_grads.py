"""A user's own operations, and proof that `check_grads` fails when it should, and only then."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nn
import tinygrad_it as ti
from tinygrad_it import testing
from tinygrad_it.core.table import TABLE
from tinygrad_it.testing import check_grads

X = np.array([[0.3, -1.2, 2.0], [0.7, 1.1, -0.4]])


def sine(error=0.0):
    return ti.primitive(np.sin, lambda g, out, x: g * np.cos(x) * (1 + error), name="sine")


@example(np.array([[-1.57651933, 1.57511596, -7.01684836e-4], [-7.01684836e-4] * 3]), 1e-3)
@given(testing.arrays(), st.sampled_from([1e-3, -1e-3]))
def test_a_rule_wrong_by_a_thousandth_is_caught_and_named(x, error):
    check_grads(sine(), x)
    with pytest.raises(AssertionError, match=r"rule of sine gives a wrong first.*(1\.001|0\.999)"):
        check_grads(sine(error), x)


@pytest.mark.parametrize(
    "around",
    [
        lambda y, x: 1e-9 * y + np.exp(x),
        lambda y, x: np.tanh(y @ x.T).sum(),
        lambda y, x: {"large": 1e9 * x, "small": [y]},
    ],
)
def test_it_is_caught_inside_a_larger_function(around):
    with pytest.raises(AssertionError, match="rule of sine"):
        check_grads(lambda x: around(sine(1e-3)(x), x), X)


def test_the_input_and_the_element_are_named():
    error = np.ones((20, 30))
    error[13, 7] = 1.001
    times = ti.primitive(
        np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a * error, name="times"
    )
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 20, 30))
    with pytest.raises(AssertionError, match=r"times.*input 1, element \[13, 7\]"):
        check_grads(times, a, b)


@pytest.mark.parametrize("name", ["tanh", "matmul", "sum", "softmax"])
def test_a_wrong_rule_in_the_table_is_caught_and_named(name, monkeypatch):
    *others, rule = TABLE[name].rules
    wrong = (*others, lambda *args, **settings: rule(*args, **settings) * 1.001)
    monkeypatch.setattr(TABLE[name], "rules", wrong)
    with pytest.raises(AssertionError, match=f"rule of {name} "):
        check_grads(lambda x: np.log(ti.softmax(np.tanh(X.T @ x))).sum(), X)


def test_a_rule_that_is_right_only_to_first_order():
    def rule(g, out, x):
        return g * np.cos(x.numpy() if isinstance(x, ti.Tensor) else x)

    frozen = ti.primitive(np.sin, rule, name="frozen")
    check_grads(frozen, X, order=1)
    with pytest.raises(AssertionError, match="frozen gives a wrong second derivative"):
        check_grads(frozen, X)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (ti.primitive(np.sin, lambda g, out, x: np.cos(x)), X, "rule of sin "),
        (ti.primitive(np.sin, lambda g, out, x: g * np.cos(np.asarray(x, float))), X, "order=1"),
        (ti.primitive(np.transpose, lambda g, out, x: g), X[:, :2], "rule of transpose"),
        (lambda x: x * x.detach(), X, "bypasses the graph"),
        (np.log, X, "nan.*log"),
        (np.sqrt, np.zeros(1), "inf.*sqrt"),
        (lambda x: x * np.random.default_rng().random(), X, "two different results"),
    ],
)
def test_other_faults(f, x, message):
    with pytest.raises(AssertionError, match=message):
        check_grads(f, x)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.log, [1e-9, 1e9]),
        (np.exp, [-50.0, 50]),
        (lambda x: np.sin(1000 * x), [0.3, 20]),
        (lambda x: (x + 1e8) - 1e8, [0.3]),
        (ti.sigmoid, [-40.0, 40]),
        (abs, [0.0, 1e-7]),
        (np.tanh, np.float32([0.3])),
        (np.square, [1, 2]),
    ],
)
def test_no_false_alarm(f, x):
    check_grads(f, np.array(x))


def test_a_check_that_could_not_fail_is_refused():
    w = ti.Tensor(X, requires_grad=True)
    with pytest.raises(ValueError, match="ignores its arguments"):
        check_grads(lambda _: np.sin(w), w)
    with pytest.raises(TypeError, match="no numbers"):
        check_grads(lambda: np.sin(w))
    with pytest.raises(ValueError, match="order"):
        check_grads(np.sin, w, order=0)
    check_grads(np.sin, w)
    assert w.grad is None


# primitive


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda g, out, x: g.T, ValueError, r"mine for input 0 returned shape \(3, 2\).*\(2, 3\)"),
        (lambda g, out, x: g[0], ValueError, r"shape \(3,\)"),
        (lambda g, out, x: g[None], ValueError, r"shape \(1, 2, 3\)"),
        (lambda g, out, x: 1.0, ValueError, r"shape \(\)"),
        (lambda g, out, x: None, TypeError, "returned None"),
        (None, TypeError, "needs a gradient"),
        (lambda g, out, x: np.multiply(x, 2, out=x), ValueError, "read-only"),
    ],
)
def test_a_bad_rule_is_an_error_and_writes_no_gradient(rule, error, message):
    x, other = ti.Tensor(X, requires_grad=True), ti.Tensor(1.0, requires_grad=True)
    loss = ti.primitive(np.sin, rule, name="mine")(x).sum() + other
    with pytest.raises(error, match=message):
        loss.backward()
    assert x.grad is None and other.grad is None
    assert_array_equal(x.numpy(), X)


def test_settings_broadcasting_and_plain_calls():
    blend = ti.primitive(
        lambda a, b, t: a * t + b * (1 - t),
        lambda g, out, a, b, t: g * t,
        lambda g, out, a, b, t: g * (1 - t),
    )
    assert blend(4, 8, t=0.25) == 7
    check_grads(lambda a, b: blend(a, b, t=0.25), X[:, :1], X[0])
    with pytest.raises(TypeError, match="by keyword"):
        blend(X, X, 0.25)
    with pytest.raises(TypeError, match="by position"):
        blend(X, X, t=ti.Tensor(0.25, requires_grad=True))


def test_a_forward_may_reuse_its_buffer():
    buffer = np.zeros(1)
    exp = ti.primitive(lambda x: np.exp(x, out=buffer), lambda g, out, x: g * out)
    assert ti.grad(lambda x: (exp(x) + exp(x + 1)).sum())(np.zeros(1)) == 1 + np.e


def test_tensors_from_outside():
    w, x = ti.Tensor(3.0, requires_grad=True), ti.Tensor(1.0, requires_grad=True)
    with pytest.raises(TypeError, match="not one of its inputs"):
        ti.primitive(lambda x: x * w, lambda g, out, x: g * w)(x)
    ti.primitive(lambda x: x, lambda g, out, x: g * w)(x).backward()
    assert type(x.grad) is np.ndarray and x.grad == 3


@np.errstate(all="ignore")
def test_where_hides_the_nans_of_an_elementwise_operation():
    root = ti.primitive(np.sqrt, lambda g, out, x: g / (2 * out), elementwise=True)
    gradient = ti.grad(lambda x: np.where(x > 0, root(x), 0).sum())(np.array([-1.0, 4]))
    assert gradient.tolist() == [0, 0.25]


def test_the_example(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/custom_operation.py"), None, "__main__"
    )
    printed = capsys.readouterr().out
    assert "passed" in printed and "the rule of careless_kepler gives a wrong first" in printed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_is_checked_in_float64_and_left_as_it_was(dtype):
    def network(activation):
        first, last = (nn.Linear(2, 2, rng=seed, dtype=dtype) for seed in (0, 1))
        return nn.Sequential(first, activation, nn.Dropout(0.2, rng=0), last)

    model, X = network(np.tanh), np.array([[0.5, -1.0], [0.3, 0.8]])
    before = pickle.dumps(model)
    check_grads(lambda model, X: nn.cross_entropy(model(X), np.arange(2)), model, X)
    assert pickle.dumps(model) == before
    leaky = network(lambda z: z + 1e-4 * z.detach())
    with pytest.raises(AssertionError, match=r"argument 0\['0.weight'\]"):
        check_grads(lambda model: model(X), leaky)
