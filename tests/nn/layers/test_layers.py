"""Each layer against its definition, finite differences, and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from tinygrad_it.testing import check_grads

ACTIVATIONS = ["ReLU", "Tanh", "Sigmoid", "GELU", "SiLU", "Softplus"]
# A class name and arguments that PyTorch takes too, and the shape of an input.
CASES = [
    *[(name, (), (3, 4)) for name in ACTIVATIONS],
    ("Linear", (4, 3), (4,)),
    ("Linear", (4, 3), (5, 4)),
    ("Linear", (4, 3, False), (2, 5, 4)),
    ("Linear", (4, 3), (2, 1, 5, 4)),
    ("LayerNorm", (4,), (3, 4)),
    ("LayerNorm", ((3, 4), 0.1), (2, 3, 4)),
    ("Conv2d", (2, 3, 3), (2, 2, 5, 4)),
    ("Conv2d", (1, 2, (2, 3), (2, 1), (0, 2)), (1, 5, 4)),
    ("MaxPool2d", (2,), (2, 2, 5, 4)),
    ("MaxPool2d", (3, (1, 2), 1), (2, 4, 5)),
    ("Flatten", (), (2, 3, 4)),
]
each_case = pytest.mark.parametrize(("name", "arguments", "shape"), CASES, ids=str)


def randomised(layer):
    rng = np.random.default_rng(1)
    layer.load_state_dict({k: rng.normal(size=a.shape) for k, a in layer.state_dict().items()})
    return layer


def assert_agrees_with_pytorch(name, arguments, x):
    torch = pytest.importorskip("torch")
    ours = randomised(getattr(nn, name)(*arguments))
    theirs = getattr(torch.nn, name)(*arguments).double()
    theirs.load_state_dict({k: torch.tensor(a) for k, a in ours.state_dict().items()})
    is_float = x.dtype.kind == "f"
    a, b = ti.Tensor(x, requires_grad=is_float), torch.tensor(x, requires_grad=is_float)
    out, expected = ours(a), theirs(b)
    g = np.random.default_rng(2).normal(size=out.shape)
    out.backward(g)
    expected.backward(torch.tensor(g))
    np.testing.assert_allclose(out.numpy(), expected.detach(), atol=1e-12, rtol=0, strict=True)
    for p, q in zip([a, *ours.parameters()], [b, *theirs.parameters()], strict=True):
        if q.requires_grad:
            np.testing.assert_allclose(p.grad, q.grad, atol=1e-12, rtol=0, strict=True)


@each_case
def test_agrees_with_pytorch(name, arguments, shape):
    assert_agrees_with_pytorch(name, arguments, np.random.default_rng(0).normal(size=shape))


def test_embedding_agrees_with_pytorch():
    assert_agrees_with_pytorch("Embedding", (5, 3), np.array([[4, 0, 4], [1, 4, 0]]))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(4, 7))
def test_any_window_agrees_with_pytorch(kernel, stride, padding, size):
    x = np.random.default_rng(0).normal(size=(2, 3, *size))
    assert_agrees_with_pytorch("Conv2d", (3, 2, kernel, stride, padding), x)
    padding = tuple(min(p, k // 2) for p, k in zip(padding, kernel, strict=True))
    assert_agrees_with_pytorch("MaxPool2d", (kernel, stride, padding), x)


@each_case
def test_gradients_to_second_order(name, arguments, shape):
    layer = randomised(getattr(nn, name)(*arguments))
    held = [k for k, _ in layer.named_parameters()]

    def function(x, *weights):
        vars(layer).update(zip(held, map(as_tensor, weights), strict=True))
        return layer(x)

    check_grads(function, np.random.default_rng(0).normal(size=shape), *layer.state_dict().values())


def as_tensor(x):
    return x if isinstance(x, ti.Tensor) else ti.Tensor(x)


@each_case
def test_float32_stays_float32(name, arguments, shape):
    has_weights = getattr(nn, name)(*arguments).parameters()
    layer = getattr(nn, name)(*arguments, **{"dtype": np.float32} if has_weights else {})
    assert layer(ti.Tensor(np.ones(shape, np.float32))).dtype == np.float32


def test_known_values():
    image = np.arange(9.0).reshape(1, 3, 3)
    conv = nn.Conv2d(1, 1, 2)
    conv.load_state_dict({"weight": [[[[1, 0], [0, 10]]]], "bias": [0.5]})
    assert conv(image).tolist() == [[[40.5, 51.5], [73.5, 84.5]]]
    assert nn.MaxPool2d(2, padding=1)(image - 9).tolist() == [[[-9, -7], [-3, -1]]]
    assert nn.LayerNorm(2, eps=0)([[1, 5]]).tolist() == [[-1, 1]]


def test_pooling_shares_the_gradient_between_ties():
    x = ti.Tensor([[[7.0, 1.0], [2.0, 7.0]]], requires_grad=True)
    nn.MaxPool2d(2)(x).backward()
    assert x.grad.tolist() == [[[0.5, 0], [0, 0.5]]]


def test_embedding_counts_repeats():
    layer = nn.Embedding(3, 1, rng=0)
    layer([2, 0, 2, 2]).sum().backward()
    assert layer.weight.grad.ravel().tolist() == [1, 0, 3]


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    layer, x = nn.Dropout(p, rng=0), ti.Tensor(np.ones((300, 300)), requires_grad=True)
    out = layer(x)
    out.sum().backward()
    assert np.unique(out.numpy()) == pytest.approx([0, 1 / (1 - p)])
    np.testing.assert_array_equal(x.grad, out.numpy())
    dropped, next_dropped = out == 0, layer(x) == 0
    assert dropped.mean() == pytest.approx(p, abs=0.01)
    for other in (next_dropped, np.roll(dropped, 1, 0), np.roll(dropped, 1, 1)):  # independent
        assert (dropped & other).mean() == pytest.approx(p * p, abs=0.01)
    np.testing.assert_array_equal(nn.Dropout(p, rng=0)(x) == 0, dropped)
    assert layer.eval()(x) is x


def test_dropout_scales_as_pytorch_does():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for p in (0, 0.3, 1):
        theirs = torch.nn.Dropout(p)(torch.ones(100, dtype=torch.float64))
        assert np.unique(nn.Dropout(p, rng=0)(np.ones(100))) == pytest.approx(np.unique(theirs))


def test_starting_weights_keep_the_signal_steady():
    x = np.random.default_rng(0).normal(size=(200, 128))
    for activation, low, high in (("relu", 0.5, 2), ("tanh", 0.15, 1)):
        out = nn.MLP([128] * 13, activation, rng=0)(x).numpy()
        assert low < out.std() < high
    for activation, gain in (("relu", 2**0.5), (ti.silu, 2**0.5), (np.tanh, 1), (nn.Sigmoid, 1)):
        model = nn.MLP([400, 100, 100], activation, rng=0)
        assert model[0].weight.data.std() == pytest.approx(gain / 20, rel=0.02)
        assert model[2].weight.data.std() == pytest.approx(1 / 10, rel=0.02)


def test_an_mlp_is_decided_by_its_seed_and_ends_in_a_linear():
    model = nn.MLP([3, 3, 3, 3], np.sin, rng=5)
    assert [type(layer) for layer in model] == [nn.Linear, np.ufunc] * 2 + [nn.Linear]
    same = nn.MLP([3, 3, 3, 3], np.sin, rng=np.random.default_rng(5))
    np.testing.assert_equal(model.state_dict(), same.state_dict())
    assert (model[0].weight != model[2].weight).all()
    np.testing.assert_array_equal(model[2:](model[:2]([1, 2, 3])).data, model([1, 2, 3]).data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)(np.ones((5, 4))), r"3 features.*\(5, 4\)"),
        (lambda: nn.Linear(3, 2)([[1, 2, 3], [1]]), "ragged"),
        (lambda: nn.Linear(1, 2)(["a"]), "text"),
        (lambda: nn.Linear(0, 2), "positive"),
        (lambda: nn.Linear(1, 2, dtype=int), "float dtype"),
        (lambda: nn.MLP([3]), "input and an output"),
        (lambda: nn.MLP([3, 2], "rleu"), "unknown activation 'rleu'"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\) rather than ReLU"),
        (lambda: nn.Sequential([nn.ReLU()]), r"Sequential\(\*layers\)"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"ends in \(3,\), not \(3, 1\)"),
        (lambda: nn.Embedding(3, 2)([0, 3]), r"0 to 2, but input\[1\] is 3"),
        (lambda: nn.Embedding(3, 2)([-1]), "is -1"),
        (lambda: nn.Embedding(3, 2)([0.5]), "is 0.5"),
        (lambda: nn.Conv2d(3, 1, 2)(np.ones((1, 8, 8, 3))), "channels before the height"),
        (lambda: nn.Conv2d(1, 1, 2)(np.ones((8, 8))), r"not \(8, 8\)"),
        (lambda: nn.Conv2d(1, 1, 5)(np.ones((1, 4, 9))), "does not fit"),
        (lambda: nn.Conv2d(1, 1, 3, stride=0), "stride"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


T = ti.Tensor(np.ones((2, 3, 3)), requires_grad=True)


def test_same_padding():
    assert nn.Conv2d(2, 4, (3, 5), padding="same")(T).shape == (4, 3, 3)
    assert nn.Conv2d(2, 4, 3, padding="valid")(T).shape == (4, 1, 1)


RNG = np.random.default_rng(0)


def test_an_empty_batch_of_images():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1, rng=0), nn.MaxPool2d(2))
    x = ti.Tensor(np.zeros((0, 2, 4, 4)), requires_grad=True)
    assert model(x).shape == (0, 3, 2, 2)
    model(x).sum().backward()
    assert x.grad.shape == x.shape and not model[0].weight.grad.any()


def test_a_masked_row_of_nan_leaves_layer_norm_alone():
    layer, x = nn.LayerNorm(3), ti.Tensor([[1, 2, 4], [np.nan, 0, 0]], requires_grad=True)
    layer(x)[0, 0].backward()
    assert np.isfinite(layer.weight.grad).all() and not x.grad[1].any()


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_long_sums_of_a_convolution_in_half_precision(transform):
    layer = nn.Conv2d(1, 2, 1, dtype=np.float16)
    transform(lambda x: layer(x).sum().backward())(np.ones((6000, 1, 1, 1)))
    assert (layer.weight.grad == 6000).all() and (layer.bias.grad == 6000).all()


def test_layer_norm_in_half_precision():
    x = RNG.normal(0, 100, (2, 500))
    out = nn.LayerNorm(500, dtype=np.float16)(x).numpy()
    assert out.dtype == np.float16
    assert_allclose(out, nn.LayerNorm(500)(x).numpy(), atol=4e-3)


@pytest.mark.parametrize(
    ("layer", "name", "usual", "other"),
    [
        (nn.MaxPool2d(2), "ceil_mode", False, True),
        (nn.MaxPool2d(2), "dilation", (1, 1), (1, 2)),
        (nn.AvgPool2d(2), "count_include_pad", True, False),
        (nn.AvgPool2d(2), "divisor_override", None, 1),
        (nn.Conv1d(1, 1, 1), "padding_mode", "zeros", "reflect"),
        (nn.ConvTranspose2d(1, 1, 1), "dilation", 1, 2),
        (nn.Embedding(2, 2), "max_norm", None, 1.0),
        (nn.MultiheadAttention(2, 1), "bias_k", None, nn.Parameter([1.0])),
        (nn.Softplus(), "threshold", 20.0, 1),
        (nn.GELU(), "approximate", "tanh", None),
        (nn.RNN(1, 1), "nonlinearity", "relu", "sigmoid"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(layer, name, usual, other):
    setattr(layer, name, usual)
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(layer, name, other)


def test_a_subclass_may_see_to_such_an_option_itself():
    class Scaled(nn.Embedding):
        def forward(self, x):
            return super().forward(x) * self.max_norm

    (layer := Scaled(2, 2)).max_norm = 0.0
    assert not layer([1]).numpy().any()


def test_options_that_are_set_later_count():
    (table := nn.Embedding(2, 1)).padding_idx = -1
    table([0, 1]).sum().backward()
    assert table.weight.grad.tolist() == [[1], [0]]
    layer, x = nn.TransformerEncoderLayer(2, 1, 2, norm_first=True), np.ones((3, 2))
    layer.dropout1.p = layer.dropout2.p = 1
    assert (layer(x) == x).all()


@pytest.mark.parametrize("kind", [list, np.array, ti.Tensor])
def test_running_statistics_can_be_assigned(kind):
    layer = nn.BatchNorm1d(2, momentum=0.25)
    layer.running_mean, layer.num_batches_tracked = kind([1, 2]), 5
    layer(np.array([[-1.0, -1], [1, 1]]))
    assert layer.running_mean.tolist() == [0.75, 1.5] and layer.num_batches_tracked == 6
    layer.running_mean = layer.running_var = None
    assert (layer(np.eye(2)) == layer.eval()(np.eye(2))).all()
