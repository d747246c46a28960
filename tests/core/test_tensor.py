"""The core's own Tensor, without the subclass that users get."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_it import core
from tinygrad_it.core.tensor import Tensor


def test_a_shared_node_gets_the_sum_of_its_shares():
    a, b = Tensor(2.0, requires_grad=True), Tensor(-0.75, requires_grad=True)
    s = a * b + a
    loss = s.tanh()
    loss.backward()
    slope = 1 - np.tanh(0.5) ** 2
    assert type(loss) is Tensor
    assert_allclose([loss.grad, s.grad, a.grad, b.grad], [1, slope, 0.25 * slope, 2 * slope])


@pytest.mark.parametrize(
    "code",
    [
        "x + 2", "2 + x", "x - 2", "2 - x", "x * x", "3 * x", "x / 3", "3 / x", "-x",
        "x**3", "2**x", "x**x", "np.sin(x)", "np.cos(x)", "np.sqrt(x)", "np.exp(x)", "np.log(x)",
        "np.tanh(x)", "np.array([2.0, 3]) * x",
    ],
)  # fmt: skip
def test_an_operation_against_a_central_difference(code):
    def f(x):
        return eval(code, {"x": x, "np": np})

    at = np.array([0.4, 1.7])
    x = Tensor(at, requires_grad=True)
    f(x).backward()
    assert_allclose(x.grad, (f(at + 1e-6) - f(at - 1e-6)) / 2e-6, 1e-7)


def test_a_layer_with_a_broadcast_bias():
    rng = np.random.default_rng(0)
    X, weights, bias, g = (rng.normal(size=shape) for shape in [(5, 3), (3, 2), 2, (5, 2)])
    W, b = Tensor(weights, requires_grad=True), Tensor(bias, requires_grad=True)
    (X @ W + b).relu().backward(g)
    delta = g * (X @ weights + bias > 0)
    assert_allclose(W.grad, X.T @ delta, strict=True)
    assert_allclose(b.grad, delta.sum(0), strict=True)


def test_gradients_add_up_and_constants_get_none():
    x, constant = Tensor(3.0, requires_grad=True), Tensor(5.0)
    for _ in range(2):
        (x * constant).backward()
    assert (x.grad, constant.grad) == (10, None)


def test_the_graph_keeps_the_array_it_saw():
    x, array = Tensor([1.0, 1], requires_grad=True), np.array([2.0, 3])
    y = x * array
    array[:] = 0
    y.backward()
    assert_array_equal(x.grad, [2, 3])


ALONE = """
import sys
from core.tensor import Tensor

x = Tensor([3.0, -1.0], requires_grad=True)
(x * x + 2 * x).relu().backward()
print(x.grad, "tinygrad_it" in sys.modules)
"""


def test_the_core_runs_with_the_rest_of_the_package_out_of_reach(tmp_path):
    shutil.copytree(Path(core.__file__).parent, tmp_path / "core")
    done = subprocess.run(
        [sys.executable, "-c", ALONE], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[8. 0.] False\n", done.stderr
