import numpy as np
import pytest
from reading import assert_healthy, only_finding, variable

import nn
import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def batch(n=32, features=6):
    return np.random.default_rng(0).standard_normal((n, features)), np.arange(n) % 3


@pytest.mark.parametrize(
    ("f", "x", "kind", "phrases"),
    [
        (np.log, [1, -0.5], "nan", ["forward", "[1]", "log(-0.5) is NaN", "np.maximum"]),
        (np.log, [0, 1], "infinity", ["forward", "[0]", "log(0) is -inf"]),
        (np.exp, [1, 800], "infinity", ["exp(800) is inf", "logsumexp"]),
        (lambda x: x / x, [1, 0], "nan", ["0 / 0 is NaN", "divisor"]),
        (lambda x: x**0.5, [-4, 1], "nan", ["(-4)^0.5", "base positive"]),
        (np.sqrt, [4, 0], "infinity", ["backward", "at sqrt", "[1]", "x is 0"]),
        (lambda x: np.sqrt(x) ** 2, [4, 0], "nan", ["backward", "at sqrt", "arrives is 0"]),
        (np.arccos, [0, 1], "infinity", ["backward", "np.clip"]),
        (lambda x: np.exp(x) / np.exp(x), [1, 800], "infinity", ["at exp", "becomes NaN"]),
        (lambda x: x * np.array([1, np.nan]), [1, 2], "nan", ["already in the input", "[1]"]),
        (lambda x: x * 2, [np.nan, 2], "nan", ["already in the parameter x", "[0]"]),
        (lambda x: x * np.nan, [1, 2], "nan", ["at multiply"]),
        (lambda x: x * np.array([1, -np.inf]), [1, 0], "nan", ["at multiply", "np.where"]),
        (lambda x: np.log(x)[1:], [-1, 2, -3], "nan", ["element [2]", "log(-3)"]),
        (lambda x: np.sqrt(x)[1:], [0, 2, 0], "infinity", ["backward", "element [2]"]),
        (lambda x: np.where(x > 0, np.log(x), np.sqrt(x)), [1, -2], "nan", ["at sqrt"]),
    ],
)
def test_a_nan_or_infinity_is_traced_to_its_origin(f, x, kind, phrases):
    only_finding((f(variable(x, "x")) * 3 + 1).sum(), kind, *phrases)


def test_a_nan_that_where_hides_from_the_loss_but_not_from_a_weight():
    X, w = np.array([[1.0, 2], [np.nan, 4]]), variable([1.0, 1])
    loss = np.where(np.array([True, False]), X @ w, 0).sum()
    only_finding(loss, "nan", "already in the input X", "[1, 0]", "gradient of w")


def test_lines_are_quoted_only_when_recorded():
    x = variable(-1.0)
    assert "record_lines" in str(ti.diagnose(np.log(x)))
    with ti.record_lines():
        y = np.log(x) * 2  # the culprit
        loss = nn.mse_loss(y, 1.0)
    line = only_finding(loss, "nan").line
    assert "test_diagnose.py:" in line
    assert line.endswith("y = np.log(x) * 2  # the culprit")
    assert (x * 2).node.line is None


@pytest.mark.parametrize(
    ("f", "x", "kind"),
    [
        (ti.relu, [-1, -2], "dead relu"),
        (np.tanh, [40, -40], "saturation"),
        (np.tanh, [6, -7], "saturation"),
        (ti.sigmoid, [15, -20], "saturation"),
        (lambda x: ti.softmax(x)[0], [30, 0], "saturation"),
        (np.round, [0.3, 1.2], "piecewise constant"),
        (np.sign, [0.3, 1.2], "piecewise constant"),
        (lambda x: np.heaviside(x, 0), [0.3, 1.2], "piecewise constant"),
        (lambda x: np.clip(x, 0, 1), [2, 3], "not selected"),
        (lambda x: x * np.zeros(2), [2, 3], "zero factor"),
        (lambda x: x - x, [2, 3], "cancellation"),
        (lambda x: x**2, [0, 0], "stationary"),
        (lambda x: x * 1e-12 + 1, [2, 3], "tiny"),
    ],
)
def test_the_cause_of_a_zero_or_tiny_gradient(f, x, kind):
    only_finding(f(variable(x, "weight") + 0).sum(), kind, "weight")


def test_a_dead_layer_is_one_finding_for_all_that_it_starves():
    X, y = batch()
    model = nn.MLP([6, 10, 3], rng=0)
    model[0].bias.data[:] = -100
    only_finding(nn.cross_entropy(model(X), y), "dead relu", "0.weight, 0.bias and 2.weight")
    model[0].bias.data[:2] = 0
    only_finding(nn.cross_entropy(model(X), y), "dead relu", "8 of 10 units")


def test_depth():
    X, y = batch()
    model = nn.MLP([6, *[8] * 14, 3], "sigmoid", rng=0)
    only_finding(nn.cross_entropy(model(X), y), "vanishing")
    h = variable(1.0)
    for _ in range(50):
        h = h * 1.5
    only_finding(h, "exploding")


def test_cuts():
    w, v = variable(2.0), variable(3.0)
    only_finding(w.detach() * v, "detach", "reaches w")
    only_finding((w * 2).detach() * v, "detach", "reaches w")
    with ti.no_grad():
        h = w * 2
    only_finding(h * v, "no_grad", "reaches w")
    only_finding(h, "no_grad")
    only_finding(ti.Tensor(1.0) * 2, "constant", "requires_grad=True")
    assert_healthy((w * v - (w * v * 2).detach()) ** 2)  # a target, cut on purpose


def test_unused_parameters():
    class Model(nn.Module):
        def __init__(self):
            self.used, self.spare = nn.Linear(6, 3, rng=0), nn.Linear(6, 3, rng=1)

        def forward(self, x):
            return self.used(x)

    X, y = batch()
    model = Model()
    only_finding(nn.cross_entropy(model(X), y), "unused", "spare.weight and spare.bias")
    w, forgotten = variable(1.0), variable(2.0)
    only_finding(w * (forgotten > 0), "unused", "forgotten", "comparison")
    only_finding(w * 2, "constant", "frozen", wrt=[w, ti.Tensor(1.0, name="frozen")])
    assert not ti.diagnose(w * 2, wrt=w).findings


def test_tensors_are_expected_together_only_in_a_collection_of_parameters():
    earlier = variable(1.0)
    earlier * 2
    things = {"w": variable(2.0), "earlier": earlier, "title": "a notebook's leftovers"}
    assert_healthy(things["w"] * 2)
    del things["title"]
    only_finding(things["w"] * 2, "unused", "earlier")


def test_a_column_against_a_vector():
    X, y = batch()
    w = variable(np.ones((6, 1)))
    only_finding(((X @ w - y) ** 2).mean(), "broadcast", "(32, 1) and (32,)", "(32, 32)")
    assert_healthy(((X @ w - y[:, None]) ** 2).mean())
    points = (X @ w)[:, 0]
    assert_healthy(((points[:, None] - points) ** 2).mean())


@pytest.mark.parametrize("clears", [False, True])
def test_gradients_that_pile_up_across_updates_by_hand(clears):
    w = variable([1.0, -2])
    for _ in range(3):
        w.grad = None if clears else w.grad
        loss = (w**2).sum()
        loss.backward()
        w.data -= 0.01 * w.grad
    if clears:
        assert_healthy(loss)
    else:
        only_finding(loss, "piling up", "w.grad = None")


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "gelu", "silu"])
def test_ordinary_training_is_healthy_from_start_to_end(activation):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0], [1], [1], [0]])
    model = nn.MLP([2, 8, 1], activation, rng=0)
    optimizer = nn.SGD(model.parameters(), lr=0.5, momentum=0.9)
    for step in range(600):  # with no zero_grad, which an optimizer does not need
        loss = nn.binary_cross_entropy_with_logits(model(X), y)
        loss.backward()
        nn.clip_grad_norm(model.parameters(), 0.2)
        if step % 100 == 0:
            assert_healthy(loss)
        optimizer.step()
    assert_healthy(loss)


def test_infinities_and_nans_that_nothing_reads_are_healthy():
    x = variable([-4.0, 0, 9])
    assert_healthy(np.where(x > 1, np.sqrt(x), 2 * x).sum())
    assert_healthy(ti.softmax(x / 9 + np.array([0, -np.inf, 0]))[0])
