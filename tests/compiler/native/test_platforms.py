"""What a platform lacks is found before anything runs, and NumPy takes over."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from twins import assert_same

import tinygrad_it as ti

instructions = pytest.importorskip("tinygrad_it.compiler.native.instructions")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_from_the_c_library_is_there(dtype):
    functions = [getattr(np, name) for name in instructions.FROM_C]

    def f(x):
        return [g(*[x + (g is np.arccosh)] * g.nin) for g in functions]

    x, compiled = np.array([0.3, 0.6], dtype), ti.jit(f)
    assert_same(compiled(x), f(x))
    assert compiled.backend == "native"


def test_a_missing_function_is_never_called(monkeypatch):
    monkeypatch.setitem(instructions.FROM_C, "hypot", "no_such_function")
    f = ti.jit(lambda x: np.hypot(x, 4))
    assert f(np.array([3.0])) == 5 and f.backend == "numpy"


@pytest.mark.parametrize(
    "f, a, b",
    [
        (lambda a, b: a / b, 2**53 + 1, 3),
        (lambda a, b: a == b, 2**53 + 1, 2.0**53),
        (lambda a, b: a > b, 2**53 + 1, 2.0**53),
        (lambda a, b: a * b, np.float32(1), 2**53 + 2**29 + 1),
    ],
)
def test_large_python_integers_round_as_they_do_eagerly(f, a, b):
    assert ti.jit(f)(a, b) == f(a, b)


@pytest.mark.parametrize(
    "damage", ["llvmlite.__version__ = '0.43.0'", "sys.modules['llvmlite.binding'] = None"]
)
def test_an_unusable_llvmlite_leaves_the_work_to_numpy(damage):
    code = f"""
import sys, llvmlite
{damage}
import numpy as np, nn, tinygrad_it as ti
X, y, model = np.array([[0.0], [1], [2]]), np.array([0, 1, 0]), nn.MLP([1, 2], rng=0)
optimizer = nn.SGD(model.parameters(), 0.1)
nn.fit(model, X, y, optimizer=optimizer, loss=nn.cross_entropy, epochs=400, batch_size=1)
nn.Perceptron(max_passes=5).fit(np.tile(X, (400, 1)), np.tile(y, 400))
assert "tinygrad_it.compiler" not in sys.modules
f = ti.jit(lambda x: 2 * x)
assert f(2.0) == 4 and f.backend == "numpy"
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(ti.__file__).parents[1], check=True)
