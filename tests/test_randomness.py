"""`Random`: its distributions, and the same numbers however it is run."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
CALLS = [
    ("random", {}),
    ("random", {"size": (2, 3), "dtype": np.float32}),
    ("uniform", {"low": [0, 10], "high": 20}),
    ("standard_normal", {}),
    ("standard_normal", {"size": 4, "dtype": np.float32}),
    ("normal", {"size": (40, 3)}),
    ("normal", {"loc": np.zeros((2, 1)), "scale": [1, 2]}),
    ("integers", {"low": 5}),
    ("integers", {"low": -3, "high": [1, 9], "size": (3, 2)}),
    ("integers", {"low": 0, "high": 255, "size": 9, "dtype": np.uint8, "endpoint": True}),
]


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=str)
def test_called_as_numpys_and_the_same_compiled(name, arguments):
    like = np.asarray(getattr(np.random.default_rng(0), name)(**arguments))
    eager, traced = ti.Random(3), ti.Random(3)
    compiled = ti.jit(lambda: getattr(traced, name)(**arguments))
    for _ in range(3):
        drawn = getattr(eager, name)(**arguments)
        assert (drawn.shape, drawn.dtype) == (like.shape, like.dtype)
        assert_array_equal(compiled(), drawn, strict=True)
    assert traced.random() == eager.random()


def test_distributions():
    stats, rng, n = pytest.importorskip("scipy.stats"), ti.Random(0), 20_000
    assert stats.kstest(rng.uniform(2, 5, n), stats.uniform(2, 3).cdf).pvalue > 0.01
    assert stats.kstest(rng.normal(2, 5, n), stats.norm(2, 5).cdf).pvalue > 0.01
    values, counts = np.unique(rng.integers(-2, 3, n, endpoint=True), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2, 3] and stats.chisquare(counts).pvalue > 0.01
    a, b = rng.standard_normal(n), rng.standard_normal(n)
    assert abs(np.corrcoef([a[1:], a[:-1], b[1:]]) - np.eye(3)).max() < 0.03


def test_a_mean_and_a_scale_get_gradients():
    loc, scale = ti.Tensor([1.0, 2.0], requires_grad=True), ti.Tensor(3.0, requires_grad=True)
    ti.Random(0).normal(loc, scale).sum().backward()
    assert loc.grad.tolist() == [1, 1]
    assert_allclose(scale.grad, ti.Random(0).standard_normal(2).sum())


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_each_turn_of_a_loop_gets_the_next_numbers(transform):
    rng, reference = ti.Random(1), ti.Random(1)
    loop = transform(lambda: ti.scan(lambda *_: (None, rng.standard_normal(2)), None, length=5)[1])
    assert_array_equal(loop(), [reference.standard_normal(2) for _ in range(5)])


def test_vmap_never_gives_its_examples_the_same_numbers():
    rng = ti.Random(1)
    with pytest.warns(ti.compiler.EagerWarning, match="random stream"):
        assert len(set(ti.vmap(lambda x: x + rng.random())(np.zeros(3)))) == 3


@pytest.mark.parametrize("seed", [None, 0])
def test_a_copy_goes_on_from_the_same_place(seed):
    rng = ti.Random(seed)
    rng.random(3)
    copies = copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
    assert copies[0].random() == copies[1].random() == rng.random()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: rng.integers(3, 3), "between low and high, not 0"),
        (lambda rng: rng.integers(300, dtype=np.uint8), "fit uint8"),
        (lambda rng: rng.integers(2.5), "whole numbers"),
        (lambda rng: rng.normal(0, -1), "cannot be -1"),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), r"too small.*\(2, 3\)"),
        (lambda rng: rng.random(2, int), "float32 or float64"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ti.Random(0))
