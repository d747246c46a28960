from functools import partial

import cs231n
import numpy as np
import pytest

from benchmarks import planted
from tinygrad_it.testing import check_backward


def failure(*arguments, **options):
    with pytest.raises(AssertionError, match="backward is wrong") as caught:
        check_backward(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("layer", cs231n.LAYERS)
def test_course_layers_pass_and_their_slips_are_named(layer):
    shapes, slips = cs231n.LAYERS[layer]
    forward, backward = getattr(cs231n, layer), getattr(cs231n, f"{layer}_backward")
    options = {"max_examples": 15, "max_size": 3 if layer == "conv" else 5}
    check_backward(forward, backward, *shapes, **options)
    for slip, kind in slips.items():
        assert f": {kind}\n" in failure(forward, partial(backward, slip=slip), *shapes, **options)


def test_what_is_right_only_for_one_example_is_shrunk_to_two():
    text = failure(lambda x: (x**2).mean(0), lambda g, x: 2 * x * g, "n d")
    assert "x: factor" in text and "smallest failing case has n=2, d=1" in text


def test_what_runs_only_on_squares():
    text = failure(lambda x, w: x @ w, lambda g, x, w: (g @ w, x.T @ g), "n d", "d m")
    assert "x: transposed" in text and "∂L/∂x = ∂L/∂out·wᵀ" in text and "ValueError" in text


def test_a_forward_that_does_not_run_on_tensors():
    text = failure(lambda z: np.tanh(np.asarray(z)), lambda g, z: g * (1 - z**2), "n")
    assert "z: local derivative" in text


def in_place(x):
    x[x < 0] = 0
    return x


def leaky(z):
    return np.maximum(z, 0) - 0.1 * np.maximum(-z, 0)


@pytest.mark.parametrize(
    "forward, backward, shape",
    [
        (in_place, lambda g, x: g * (x > 0), "n d"),
        (
            lambda x: leaky(x - x.round(2)),
            lambda g, x: g * ((z := x - x.round(2)) > 0) + 0.1 * g * (z < 0),
            "n",
        ),
        (np.floor, lambda g, x: 0 * x, "n"),
        (np.log, lambda g, x: g / x, ""),
        (lambda p: np.log(p * (1 - p)), lambda g, p: g / p - g / (1 - p), "n 2"),
        (lambda x: np.sin(x.astype("f")), lambda g, x: (g * np.cos(x)).astype("f"), "n"),
        (lambda x: x[2], lambda g, x: g * (np.arange(len(x)) == 2), "n"),
    ],
)
def test_no_false_alarm_at_kinks_domains_or_sizes_that_do_not_suit(forward, backward, shape):
    check_backward(forward, backward, shape, max_examples=15)


def test_a_check_that_would_be_empty_is_refused():
    rng = np.random.default_rng(0)
    for forward, shape, error, words in [
        (lambda x: x[9], "n", ValueError, "nothing was checked"),
        (lambda x: x * rng.normal(), "n", RuntimeError, "Seed"),
        (lambda x: (x, "cache"), "n", TypeError, "cache"),
        (np.sin, (2, 3), TypeError, "a shape is text"),
        (np.sin, "n < 3", ValueError, "no gradient"),
    ]:
        with pytest.raises(error, match=words):
            check_backward(forward, lambda g, x: g, shape)


@pytest.mark.parametrize("kind", [None, *planted.KINDS])
def test_slips_planted_in_random_programs(kind):
    kinds = [kind] * bool(kind)
    tries = (planted.try_check_backward(seed, kinds) for seed in range(48, 1000))
    named = next(named for named in tries if named is not None)
    assert planted.outcome(kinds, named) == "exact"
