"""Under vmap, scan and jit, each layer, loss and row keeps its derivative, even at a tie or 0."""

import numpy as np
import pytest
from hypothesis import given, settings
from primitive_cases import cases
from twins import assert_same, by_loop, must_trace, normal

import nn
import tinygrad_it as ti
import tinygrad_it.scipy  # adds rows
from tinygrad_it.core.table import TABLE, Family
from tinygrad_it.trees import flatten

pytestmark = [must_trace, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
LABELS, CHANCES = np.array([2, -100, 0]), np.eye(3) / 2 + np.eye(3)[0] / 2
ROWS, SERIES, IMAGES = (3, 3), (3, 2, 2), (2, 2, 3, 3)


def encoder_layer():
    return nn.TransformerEncoderLayer(2, 1, 3, dropout=0.0)


def alone(layer, x):
    return layer(x)


def against(target):
    return lambda loss, x: loss(x, target)


# How to make it, the shape of one example, and how to call it.
PLAIN = "GELU Identity LeakyReLU ReLU SiLU Sigmoid Softplus Tanh Flatten"
LAYERS = {name: (getattr(nn, name), ROWS, alone) for name in PLAIN.split()} | {
    "Softmax": (lambda: nn.Softmax(-1), ROWS, alone),
    "LogSoftmax": (lambda: nn.LogSoftmax(-1), ROWS, alone),
    "Dropout": (lambda: nn.Dropout().eval(), ROWS, alone),
    "Dropout2d": (lambda: nn.Dropout2d().eval(), IMAGES, alone),
    "Linear": (lambda: nn.Linear(3, 2), ROWS, alone),
    "MLP": (lambda: nn.MLP([3, 2, 2]), (3,), alone),
    "Sequential": (lambda: nn.Sequential(nn.Linear(3, 2, bias=False), nn.ReLU()), ROWS, alone),
    "Embedding": (lambda: nn.Embedding(2, 3, 0), (3,), lambda m, x: m((x > 0).astype(int)) * x),
    "LayerNorm": (lambda: nn.LayerNorm(3), ROWS, alone),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(3, track_running_stats=False), ROWS, alone),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(2).eval(), IMAGES, alone),
    "Conv1d": (lambda: nn.Conv1d(2, 2, 2), SERIES, alone),
    "Conv2d": (lambda: nn.Conv2d(2, 2, 2, padding=1), IMAGES, alone),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(2, 1, 2, 2), IMAGES, alone),
    "MaxPool2d": (lambda: nn.MaxPool2d(2, 1, 1), IMAGES, alone),
    "AvgPool2d": (lambda: nn.AvgPool2d(2, 1, 1), IMAGES, alone),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(2), IMAGES, alone),
    "RNN": (lambda: nn.RNN(2, 2, nonlinearity="relu"), SERIES, alone),
    "GRU": (lambda: nn.GRU(2, 2), SERIES, alone),
    "LSTM": (lambda: nn.LSTM(2, 2), SERIES, alone),
    "LSTM of one example": (lambda: nn.LSTM(3, 2, bidirectional=True), ROWS, alone),
    "LSTMCell": (lambda: nn.LSTMCell(3, 2), ROWS, alone),
    "MultiheadAttention": (lambda: nn.MultiheadAttention(2, 2), SERIES, lambda m, x: m(x, x, x)),
    "TransformerEncoderLayer": (encoder_layer, SERIES, alone),
    "TransformerEncoder": (lambda: nn.TransformerEncoder(encoder_layer(), 1), SERIES, alone),
    "MSELoss": (nn.MSELoss, ROWS, against(CHANCES)),
    "L1Loss": (nn.L1Loss, ROWS, against(CHANCES)),
    "HuberLoss": (nn.HuberLoss, ROWS, against(CHANCES)),
    "BCELoss": (nn.BCELoss, ROWS, lambda loss, x: loss(x * x / 2, CHANCES)),
    "BCEWithLogitsLoss": (nn.BCEWithLogitsLoss, ROWS, against(CHANCES)),
    "CrossEntropyLoss": (nn.CrossEntropyLoss, ROWS, against(LABELS)),
    "NLLLoss": (nn.NLLLoss, ROWS, against(LABELS)),
}


def size(result):
    """One number, to which each element matters in another way."""
    parts = flatten(result)[0]
    return sum(np.sin(x + normal(*x.shape)).sum() for x in parts)


def scanned(f, in_axes):
    def run(*args):
        def step(_, row):
            return None, f(*[row.get(i, x) for i, x in enumerate(args)])

        return ti.scan(step, None, {i: x for i, x in enumerate(args) if in_axes[i] == 0})[1]

    return ti.jit(run, backend="numpy")


def derivatives(f, args, axes):
    """Each pair is a derivative of `f`, a number for each example, and the same from a loop."""
    every = tuple(range(len(args)))
    moving = [i for i in every if not isinstance(args[i], nn.Module)]

    def slope(mapper):
        return ti.grad(lambda *args: size(mapper(f, axes)(*args)), every)

    def curve(mapper):
        return ti.grad(lambda *args: size(slope(mapper)(*args)), every)(*args)

    def inside(mapper):
        return mapper(lambda *args: size(ti.grad(f, every)(*args)), axes)(*args)

    def forward(mapper):
        def mapped(*given):
            return mapper(f, axes)(*args[: moving[0]], *given)

        with ti.no_grad():
            given = tuple(args[moving[0] :])
            return ti.jvp(mapped, given, tuple(normal(*x.shape) for x in given))

    def compiled(f, axes):
        return by_loop(ti.jit(f, backend="numpy"), axes)

    def both(f, axes):
        return ti.jit(ti.vmap(f, axes), backend="numpy")

    expected = slope(by_loop)(*args)
    assert all(np.isfinite(x).all() for x in flatten(expected)[0])
    for mapper in ti.vmap, compiled, scanned, both:
        yield slope(mapper)(*args), expected
    for derivative in inside, forward, curve:
        yield derivative(ti.vmap), derivative(by_loop)


def test_no_layer_is_left_out():
    classes = {name: getattr(nn, name) for name in nn.__all__}
    layers = {k for k, x in classes.items() if isinstance(x, type) and issubclass(x, nn.Module)}
    assert layers - LAYERS.keys() <= {"Module", "ModuleDict", "ModuleList", "Perceptron"}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    make, shape, call = LAYERS[name]
    nn.manual_seed(0)
    layer, X = make(), np.random.default_rng(0).integers(-1, 2, (2, *shape)) * 1.0

    if layer.parameters():
        pairs = derivatives(lambda m, x: size(call(m, x)), (layer, X), (None, 0))
    else:
        pairs = derivatives(lambda x: size(call(layer, x)), (X,), (0,))
    for found, expected in pairs:
        assert_same(found, expected)


# vmap calls a row of any other family itself.
EXPANDED = [
    x for x in TABLE.values() if x.traceable and x.differentiable and x.family is Family.OTHER
]


@pytest.mark.parametrize("row", EXPANDED, ids=lambda row: row.name)
def test_row_with_an_expansion(row):
    @settings(max_examples=settings().max_examples // 14)
    @given(cases(row))
    def check(case):
        inputs, options = case
        floats = [x for x in inputs if x.dtype.kind == "f"]

        def f(*given):
            return size(row(*given, *inputs[len(given) :], **options))

        # Ties and zeros, but what is positive may have to stay so.
        tied = [np.ceil(x) if (x > 0).all() else np.trunc(x / 2) for x in floats]
        for shared in (), range(1, len(floats)):
            axes = tuple(None if i in shared else 0 for i in range(len(floats)))
            triples = zip(tied, floats, axes, strict=True)
            args = [a if axis is None else np.stack([a, b]) for a, b, axis in triples]
            for found, expected in derivatives(f, args, axes):
                assert_same(found, expected)

    check()
