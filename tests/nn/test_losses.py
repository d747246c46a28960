"""The losses: their formulas, their edges, and what they refuse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nn
import tinygrad_it as ti
from tinygrad_it import testing

INF = np.inf
BCE = nn.binary_cross_entropy_with_logits
REDUCTIONS = {"mean": np.mean, "sum": np.sum, "none": np.asarray}
LOGITS = np.array([[0.5, -1, 2], [1, 0, -0.5]])


def value_and_gradient(loss, x, *args):
    x = ti.Tensor(x, requires_grad=True)
    value = loss(x, *args)
    value.sum().backward()
    return value.numpy(), x.grad


@pytest.mark.parametrize("reduction", REDUCTIONS)
@given(testing.arrays(testing.shapes(min_dims=1, min_side=2)), st.integers(0, 99))
def test_values_are_the_textbooks(reduction, x, seed):
    if x.ndim > 2 and len(set(x.shape[1:])) == 1:  # labels would fit two axes, and be refused
        x = x[:, 1:]
    rng = np.random.default_rng(seed)
    t, labels = rng.random(x.shape), rng.integers(x.shape[-1], size=x.shape[:-1])
    p, log_q = 1 / (1 + np.exp(-x)), np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    for loss, target, each in [
        (nn.mse_loss, t, (x - t) ** 2),
        (BCE, t, -t * np.log(p) - (1 - t) * np.log(1 - p)),
        (nn.cross_entropy, t, -(t * log_q).sum(-1)),
        (nn.cross_entropy, labels, -(np.eye(x.shape[-1])[labels] * log_q).sum(-1)),
    ]:
        expected = REDUCTIONS[reduction](each)
        assert_allclose(loss(x, target, reduction).numpy(), expected, 1e-11, strict=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("loss", [nn.mse_loss, BCE, nn.cross_entropy])
def test_gradients_in_prediction_and_target(loss, reduction):
    testing.check_grads(loss, LOGITS, ti.softmax(LOGITS[::-1]), reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "u8", "f4", bool, list, ti.Tensor])
def test_labels_of_any_type(dtype, reduction):
    labels = dtype([1, 0]) if dtype in (list, ti.Tensor) else np.array([1, 0], dtype)
    found = value_and_gradient(nn.cross_entropy, LOGITS, labels, reduction)
    expected = value_and_gradient(nn.cross_entropy, LOGITS, np.eye(3)[[1, 0]], reduction)
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, 1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("target", [[0], [[1.0, 0, 0]]])
def test_a_class_masked_with_minus_infinity(target, reduction):
    value, gradient = value_and_gradient(nn.cross_entropy, [[1, 1, -INF]], target, reduction)
    assert_allclose(value, np.log(2))
    assert_allclose(gradient, [[-0.5, 0.5, 0]])


@pytest.mark.filterwarnings("error")
def test_infinite_and_confident_binary_logits():
    value, gradient = value_and_gradient(BCE, [INF, -INF, INF, -INF], [1, 0, 0, 1], "none")
    assert_array_equal(value, [0, 0, INF, INF])
    assert_array_equal(gradient, [0, 0, 1, -1])
    assert_allclose(BCE(50.0, 1.0).item(), np.exp(-50))


@np.errstate(all="ignore")
def test_a_masked_example_leaves_no_nan():
    x = ti.Tensor([[0, 0], [-INF, -INF]], requires_grad=True)
    nn.cross_entropy(x, [0, 0], "none")[[True, False]].sum().backward()
    assert_array_equal(x.grad, [[-0.5, 0.5], [0, 0]])
    x, y = ti.Tensor([1.0, 2], requires_grad=True), np.array([0, np.nan])
    nn.mse_loss(x, y, "none")[~np.isnan(y)].mean().backward()
    assert_array_equal(x.grad, [2, 0])


def test_the_mean_of_many_float16_losses():
    value, gradient = value_and_gradient(nn.mse_loss, np.full(2**17, 2, "f2"), np.zeros(2**17))
    assert (value, gradient[0], gradient.dtype) == (4, 2.0**-15, np.float16)


def test_interleaved_cross_entropies_keep_their_own_softmax():
    a, b = ti.Tensor(LOGITS, True), ti.Tensor(-LOGITS, True)
    (nn.cross_entropy(a, [0, 1], "sum") + nn.cross_entropy(b, [0, 1], "sum")).backward()
    for x in a, b:
        assert_allclose(x.grad, ti.softmax(x.numpy()) - np.eye(3)[:2])


@pytest.mark.parametrize(
    ("loss", "target"),
    [(nn.mse_loss, np.zeros((0, 3))), (BCE, np.zeros((0, 3))), (nn.cross_entropy, [])],
)
def test_an_empty_batch_has_a_sum_but_no_mean(loss, target):
    x = np.zeros((0, 3))
    value, gradient = value_and_gradient(loss, x, target, "sum")
    assert value == 0 and gradient.shape == (0, 3) and loss(x, target, "none").size == 0
    with pytest.raises(ValueError, match="empty batch"):
        loss(x, target)


@pytest.mark.parametrize(
    ("loss", "x", "target", "message"),
    [
        (nn.mse_loss, np.ones((4, 1)), np.ones(4), r"\(4, 1\).*\(4,\)"),
        (BCE, np.ones(4), np.ones((4, 1)), r"\(4,\).*\(4, 1\)"),
        (BCE, np.ones(2), [1, -1], r"between 0 and 1, but target\[1\] is -1"),
        (BCE, np.ones(2), [np.nan, 1], r"target\[0\] is nan"),
        (nn.cross_entropy, LOGITS, [[0], [1]], r"\(2, 3\).*\(2, 1\)"),
        (nn.cross_entropy, LOGITS, [0, 3], r"0 to 2, but target\[1\] is 3"),
        (nn.cross_entropy, LOGITS, np.int8([-1, 0]), r"target\[0\] is -1"),
        (nn.cross_entropy, np.ones((1, 300)), np.int8([-1]), r"target\[0\] is -1"),
        (nn.cross_entropy, LOGITS, [0.5, 1], "whole numbers"),
        (nn.cross_entropy, LOGITS, 2 * np.eye(3)[:2], "between 0 and 1"),
        (nn.cross_entropy, np.ones((2, 1)), np.ones((2, 1)), "one class"),
        (nn.cross_entropy, 1.0, 0, r"shape \(\)"),
    ],
)
def test_a_bad_target_is_named(loss, x, target, message):
    with pytest.raises(ValueError, match=message):
        loss(x, target)


@pytest.mark.parametrize("loss", [nn.mse_loss, BCE, nn.cross_entropy])
def test_an_unknown_reduction_and_text_targets_are_refused(loss):
    with pytest.raises(ValueError, match=r"reduction must be.*'avg'"):
        loss(LOGITS, np.eye(3)[:2], "avg")
    with pytest.raises(TypeError, match="text"):
        loss(LOGITS, ["cat", "dog"])


def test_large_logits_that_are_written_to_between_passes():
    x, labels = ti.Tensor(np.zeros((5000, 2)), requires_grad=True), np.ones(5000, int)
    nn.cross_entropy(x, labels)
    with ti.no_grad():
        x[:, 0] = 100
    nn.cross_entropy(x, labels, "sum").backward()
    assert_allclose(x.grad, np.tile([1, -1], (5000, 1)))


@pytest.mark.parametrize("kind", [nn.CrossEntropyLoss, nn.NLLLoss])
def test_a_module_refuses_to_guess_the_axis_of_the_classes(kind):
    scores, labels = -np.arange(18.0).reshape(2, 3, 3), np.array([[0, 1, 2], [2, 2, 0]])
    with pytest.raises(ValueError, match="axis 1 may hold the classes"):
        kind()(scores, labels)
    flat = kind()(scores[:, :2].reshape(-1, 3), labels[:, :2].ravel())
    assert kind()(scores[:, :2], labels[:, :2]).item() == pytest.approx(flat.item())
