"""Objects that release 0.1.0 pickled still open, and work.

Each check has a process of its own, in which unpickling is what first imports the packages.
"""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPEN = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    globals().update(pickle.load(file))

import numpy as np, nn, tinygrad_it as ti
from numpy.testing import assert_allclose, assert_array_equal
"""
CHECKS = {
    "types": """
layers = [nn.Conv2d, nn.MaxPool2d, nn.Flatten, nn.LayerNorm, nn.Dropout]
assert [type(model[i]) for i in range(5)] == layers and type(model[6]) is nn.MLP
assert model[5] is ti.gelu and loss is nn.cross_entropy
kinds = [nn.Sequential, nn.Adam, nn.Embedding, nn.Perceptron, ti.Tensor]
assert [type(x) for x in (model, optimizer, embedding, perceptron, w)] == kinds
for old, new in zip(model.parameters(), nn.Conv2d(1, 1, 1).parameters() * 4, strict=True):
    assert type(old) is type(new) and old.requires_grad
""",
    "gradient": """
assert (w.name, w.tolist(), w.grad.tolist()) == ("w", [1, 2], [2, 4])
w.sum().backward()
assert w.grad.tolist() == [3, 5]
""",
    "predictions": """
corners, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"]
assert perceptron.predict(corners).tolist() == labels
anew = nn.novikoff_bound(corners, labels)
assert type(bound) is type(anew) and repr(bound) == repr(anew)
assert_allclose(compiled(X), np.logaddexp(0, X))
assert_array_equal(embedding([2, 0]).numpy(), embedding.weight.numpy()[[2, 0]])
assert len(history["loss"]) == 2
""",
    "one more step": """
loss(model(X), y).backward()
optimizer.step()
state = model.state_dict()
assert list(state) == list(after_a_step)
for name, expected in after_a_step.items():
    assert_allclose(state[name], expected, 1e-9, strict=True, err_msg=name)
""",
}


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_a_pickle_of_the_last_release(check):
    fixture = ROOT / "tests" / "fixtures" / "objects_0.1.0.pickle"
    command = [sys.executable, "-c", OPEN + check, fixture]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
