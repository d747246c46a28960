"""The parts of the playground that need no browser."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

PLAYGROUND = Path(__file__).parents[2] / "playground"
ARRAYS = {
    "flags": np.array([True, False, True]),
    "weights": np.arange(6.0).reshape(2, 3),
    "one": np.array(2, np.float32),
    "none": np.zeros((0, 2), np.int16),
}


@pytest.fixture
def ours():
    names = ["playground.python.safetensors", "playground.python.safetensors.numpy"]
    return [importlib.import_module(name) for name in names]


def test_its_safetensors_and_the_real_one_read_each_other(ours):
    package, numpy = ours
    real = safetensors.numpy.save(ARRAYS, {"note": "θ"})
    expected = dict(safetensors.deserialize(real))
    assert dict(package.deserialize(real)) == expected
    assert dict(safetensors.deserialize(numpy.save(ARRAYS, {"note": "θ"}))) == expected


def test_its_safetensors_refuses_a_damaged_file(ours):
    package, numpy = ours
    whole = numpy.save(ARRAYS)
    cut = [whole[:n] for n in range(len(whole))]
    for damaged in [*cut, whole + b"\0", whole.replace(b"F64", b"F32")]:
        with pytest.raises(package.SafetensorError):
            package.deserialize(damaged)


def test_the_build_leaves_another_page_alone(tmp_path):
    (page := tmp_path / "index.html").write_text("my course")
    command = [sys.executable, PLAYGROUND / "build.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "would be lost" in done.stderr
    assert page.read_text() == "my course"
