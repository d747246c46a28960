"""The layers with several inputs, outputs or options: against PyTorch, and in every transform."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from tinygrad_it.testing import check_grads
from tinygrad_it.trees import flatten, tree_map

pytestmark = pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape)


def case(name, *arguments, x, call=None, **keywords):
    """A class and arguments that PyTorch takes too, and what to call it with."""
    label = f"{name}{arguments}{keywords or ''}{list(call or '') or ''}"
    inputs = x if isinstance(x, list) else [normal(*x)]
    return pytest.param(name, arguments, keywords, inputs, call or {}, id=label)


FUTURE = np.triu(np.ones((3, 3), bool), 1)
QKV = [normal(3, 2, 4), normal(5, 2, 4), normal(5, 2, 4)]
CASES = [
    case("BatchNorm1d", 3, x=(5, 3)),
    case("BatchNorm1d", 3, momentum=None, affine=False, x=(2, 3, 4)),
    case("BatchNorm2d", 2, 0.1, 0.3, x=(1, 2, 3, 4)),
    case("BatchNorm2d", 2, track_running_stats=False, x=(2, 2, 3, 2)),
    case("RNN", 2, 3, x=(4, 2, 2)),
    case("RNN", 2, 3, 2, "relu", False, x=[normal(3, 2), normal(2, 3)]),
    case("GRU", 2, 3, bidirectional=True, batch_first=True, x=[normal(2, 3, 2), normal(2, 2, 3)]),
    case("LSTM", 2, 3, bias=False, x=(1, 2)),
    case("LSTM", 3, 2, batch_first=True, x=[normal(2, 4, 3), (normal(1, 2, 2), normal(1, 2, 2))]),
    case("LSTM", input_size=2, hidden_size=2, num_layers=2, bidirectional=True, x=(3, 2, 2)),
    case("MultiheadAttention", 4, 2, x=QKV),
    case("MultiheadAttention", 4, 2, x=QKV, call={"attn_mask": normal(4, 3, 5)}),
    case(
        "MultiheadAttention", 4, 1, bias=False, x=[normal(3, 4)] * 3, call={"need_weights": False}
    ),
    case(
        "MultiheadAttention",
        4,
        2,
        batch_first=True,
        x=[normal(2, 3, 4)] * 3,
        call={
            "attn_mask": FUTURE,
            "key_padding_mask": FUTURE[1:],
            "average_attn_weights": False,
            "is_causal": True,
        },
    ),
    case("ConvTranspose2d", 2, 3, 4, 2, 1, x=(2, 2, 3, 2)),
    case("ConvTranspose2d", 1, 2, (2, 3), (3, 2), (0, 1), (2, 1), bias=False, x=(1, 2, 3)),
    case("Conv2d", 4, 2, (3, 2), 1, 1, (1, 2), 2, False, x=(2, 4, 3, 4)),
    case("Conv2d", 1, 2, 3, padding="same", dilation=2, x=(1, 4, 3)),
    case("Conv1d", 4, 2, 2, 2, 1, 2, 2, x=(2, 4, 6)),
    case("Conv1d", 1, 2, 3, padding="same", bias=False, x=(1, 4)),
    case("LSTMCell", 2, 3, x=[normal(4, 2), (normal(4, 3), normal(4, 3))]),
    case("LSTMCell", 2, 3, False, x=(2,)),
    case("TransformerEncoderLayer", 4, 2, 3, 0.0, x=(3, 2, 4), call={"src_mask": FUTURE}),
    case("TransformerEncoderLayer", 4, 1, 3, 0.0, "gelu", norm_first=True, x=(3, 4)),
    case("LogSoftmax", dim=0, x=(2, 3, 4)),
    case("AvgPool2d", 2, x=(2, 2, 5, 4)),
    case("AvgPool2d", 3, (1, 2), 1, x=(2, 4, 5)),
    case("AdaptiveAvgPool2d", 1, x=(2, 2, 3, 4)),
    case("AdaptiveAvgPool2d", (3, 4), x=(2, 5, 3)),
    case("AdaptiveAvgPool2d", (None, 2), x=(1, 2, 3, 4)),
    case("LeakyReLU", 0.2, inplace=False, x=(3, 4)),
    case("GELU", approximate="tanh", x=(3, 4)),
    case("Softplus", beta=2, x=(3, 4)),
    case("Softmax", dim=1, x=(2, 3, 4)),
    case("Identity", 5, unused=True, x=(3,)),
    case("Flatten", start_dim=0, end_dim=-2, x=(2, 3, 4)),
    case("Linear", in_features=3, out_features=2, x=(4, 3)),
    case("LayerNorm", normalized_shape=[3, 2], elementwise_affine=False, x=(2, 3, 2)),
    case("LayerNorm", 3, bias=False, x=(2, 3)),
    case("Embedding", num_embeddings=4, embedding_dim=2, padding_idx=-1, x=[np.array([3, 0, 0])]),
]
each_case = pytest.mark.parametrize(("name", "arguments", "keywords", "inputs", "call"), CASES)


def made(name, arguments, keywords):
    layer, rng = getattr(nn, name)(*arguments, **keywords), np.random.default_rng(1)
    for parameter in layer.parameters():
        parameter.data = rng.normal(size=parameter.shape)
    return layer


def leaves(tree):
    return [x for x in flatten(tree)[0] if x is not None]


def score(outputs, as_operand=np.asarray):
    """One number that depends on every element of every output."""
    weights = [np.cos(np.arange(np.prod(x.shape))).reshape(x.shape) for x in leaves(outputs)]
    return sum((x * as_operand(w)).sum() for x, w in zip(leaves(outputs), weights, strict=True))


def as_tensors(inputs, make=ti.Tensor):
    return tree_map(lambda x: make(x, requires_grad=x.dtype.kind == "f"), inputs)


def assert_same(ours, theirs):
    for a, b in zip(leaves(ours), leaves(theirs), strict=True):
        a, b = (x.detach().numpy() if hasattr(x, "detach") else np.asarray(x) for x in (a, b))
        assert_allclose(a, b, atol=1e-11, rtol=0, strict=True)


REAL_SIZES = [
    case("BatchNorm2d", 3, x=(6, 3, 20, 18)),
    case("Linear", 3, 2, x=(16, 32, 3)),
    case("LSTM", 5, 9, x=(30, 7, 5)),
    case("LSTM", 2, 4, x=(10, 512, 2)),  # goes back in several runs of steps
]


@pytest.mark.parametrize(("name", "arguments", "keywords", "inputs", "call"), CASES + REAL_SIZES)
def test_agrees_with_pytorch(name, arguments, keywords, inputs, call):
    torch = pytest.importorskip("torch")
    ours, theirs = made(name, arguments, keywords), getattr(torch.nn, name)(*arguments, **keywords)
    theirs.double().load_state_dict({k: torch.tensor(a) for k, a in ours.state_dict().items()})
    assert list(ours.state_dict()) == list(theirs.state_dict())
    their_call = {k: torch.tensor(v) if type(v) is np.ndarray else v for k, v in call.items()}
    for training, scale in (True, 1), (True, 2), (False, 1):
        scaled = tree_map(lambda x, k=scale: x * k if x.dtype.kind == "f" else x, inputs)
        a, b = as_tensors(scaled), as_tensors(scaled, torch.tensor)
        out, expected = ours.train(training)(*a, **call), theirs.train(training)(*b, **their_call)
        score(out).backward()
        score(expected, torch.tensor).backward()
        assert_same(out, expected)
        assert_same([*ours.state_dict().values()], [*theirs.state_dict().values()])
        gradients = [x.grad for x in [*leaves(a), *ours.parameters()]]
        assert_same(gradients, [x.grad for x in [*leaves(b), *theirs.parameters()]])


@each_case
def test_second_order(name, arguments, keywords, inputs, call):
    """In a plane through the weights and the inputs, since all directions would take long."""
    if name == "Embedding":
        pytest.skip("its input has no gradient, and padding_idx withholds one on purpose")
    layer = made(name, arguments, keywords)
    places = [(m, k, p) for m in layer.modules() for k, p in vars(m).items()]
    places = [(m, k, p.numpy()) for m, k, p in places if isinstance(p, nn.Parameter)]

    def along(t):
        def moved(x):
            return ti.Tensor(x) + t[0] * np.cos(7 * x) + t[1] * np.sin(11 * x)

        for module, key, weight in places:
            vars(module)[key] = moved(weight)
        return score(layer(*tree_map(moved, inputs), **call))

    check_grads(along, np.array([0.01, -0.02]), order=2)


@each_case
def test_compiled_and_mapped(name, arguments, keywords, inputs, call):
    layer = made(name, arguments, keywords)
    twin = copy.deepcopy(layer)

    def step(layer, inputs):
        inputs = as_tensors(inputs)
        out = layer(*inputs, **call)
        score(out).backward()
        return out, [x.grad for x in [*leaves(inputs), *layer.parameters()]]

    compiled = ti.jit(lambda inputs: step(twin, inputs))
    for _ in range(3):
        layer.zero_grad(), twin.zero_grad()
        assert_same(compiled(inputs), step(layer, inputs))
        assert_same(twin.state_dict(), layer.state_dict())

    def apply(inputs):
        return leaves(layer.eval()(*inputs, **call))

    layer.eval()
    other = tree_map(np.flip, inputs)
    mapped = ti.vmap(apply)(tree_map(lambda x: np.stack([x, np.flip(x)]), inputs))
    assert_same(mapped, [np.stack(pair) for pair in zip(apply(inputs), apply(other), strict=True)])


@each_case
def test_drawn_explained_and_kept_narrow(name, arguments, keywords, inputs, call):
    layer = made(name, arguments, keywords)
    loss = score(layer(*as_tensors(inputs), **call))
    assert "digraph" in ti.draw(loss).source and "∂" in str(ti.explain(loss))
    narrow = made(name, arguments, keywords | ({"dtype": np.float32} if layer.state_dict() else {}))
    inputs = tree_map(lambda x: x.astype(np.float32) if x.dtype.kind == "f" else x, inputs)
    assert {x.dtype.name for x in leaves(narrow(*as_tensors(inputs), **call))} == {"float32"}
    assert "float64" not in {x.dtype.name for x in narrow.state_dict().values()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": normal(2, 1, 3, 5)},
        {"attn_mask": np.tri(3, 5, -1, bool)},  # the first query sees nothing
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("transform", [lambda f: f, ti.jit], ids=["eager", "jit"])
def test_attention_agrees_with_pytorch(options, transform):
    torch = pytest.importorskip("torch")
    inputs = [normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 3)]
    b = as_tensors(inputs, torch.tensor)
    theirs = {k: torch.tensor(v) if k == "attn_mask" else v for k, v in options.items()}
    expected = score(torch.nn.functional.scaled_dot_product_attention(*b, **theirs), torch.tensor)
    expected.backward()
    f = ti.value_and_grad(lambda x: score(nn.scaled_dot_product_attention(*x, **options)))
    assert_same(transform(f)(inputs), (expected, [x.grad for x in b]))


def test_dropout_inside_layers_acts_only_in_training():
    x = normal(6, 2, 4)
    for layer, inputs in [
        (nn.LSTM(4, 4, 2, dropout=0.5, rng=0), [x]),
        (nn.MultiheadAttention(4, 2, dropout=0.5, rng=0), [x] * 3),
    ]:
        assert (layer(*inputs)[0] != layer(*inputs)[0]).any()
        assert (layer.eval()(*inputs)[0] == layer(*inputs)[0]).all()
    weights = nn.scaled_dot_product_attention(
        np.ones((50, 1)), np.ones((4, 1)), np.eye(4), None, 0.5
    )
    assert np.unique(weights).tolist() == [0, 0.5]


def test_an_encoder_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs = (
        lib.TransformerEncoder(lib.TransformerEncoderLayer(4, 2, 3, 0.0, batch_first=True), 2)
        for lib in (nn, torch.nn)
    )
    nn.init.normal_(ours.layers[1].linear1.weight, rng=0)
    theirs.double().load_state_dict({k: torch.tensor(a) for k, a in ours.state_dict().items()})
    inputs = normal(2, 3, 4), FUTURE, FUTURE[1:]
    assert_same(ours(*inputs), theirs(*map(torch.tensor, inputs)))


@pytest.mark.parametrize("rng", [0, None])
def test_an_encoders_layers_drop_differently_and_repeatably(rng):
    def masks():
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1, 2, 0.5, rng=rng), 2)
        return [layer.dropout(np.ones(64)).tolist() for layer in encoder.layers]

    first, again = masks(), masks()
    assert first[0] != first[1] and (first == again) == (rng is not None)


def test_dropout_of_channels_and_as_a_function():
    out = nn.Dropout2d(0.5, rng=0)(np.ones((8, 8, 2, 3)))
    assert (out == out[..., :1, :1]).all() and np.unique(out[0]).tolist() == [0, 2]
    assert np.unique(nn.dropout(np.ones(200), 0.75)).tolist() == [0, 4]
    assert nn.dropout(out, training=False) is out


def test_the_functional_forms_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    inputs, results = [normal(2, 2, 9, 8), normal(3, 2, 2, 3), normal(3), normal(3, 2)], []
    for F, make in (nn, ti.Tensor), (torch.nn.functional, torch.tensor):
        x, kernel, bias, weight = given = as_tensors(inputs, make)
        x = F.max_pool2d(F.conv2d(x, kernel, bias, stride=(2, 1), padding=1), 2)
        out = F.linear(F.avg_pool2d(x, 2), weight, bias)
        score(out, make).backward()
        results.append([out, *(x.grad for x in given)])
    assert_same(*results)


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.nll_loss])
def test_labels_that_fit_only_axis_1_get_the_translation(loss):
    with pytest.raises(ValueError, match=r"^pass np.moveaxis\(prediction, 1, -1\).reshape\(-1, 3"):
        loss(normal(2, 3, 4), np.zeros((2, 4), int))
    square, labels = normal(2, 3, 3), np.ones((2, 3), int)
    assert loss(square, labels) == loss(square.reshape(-1, 3), labels.ravel())


def test_containers_name_their_weights_as_pytorch_does():
    torch = pytest.importorskip("torch")
    from collections import OrderedDict

    def build(nn):
        named = nn.Sequential(OrderedDict(first=nn.Linear(2, 2), act=nn.ReLU()))
        blocks = nn.ModuleList(nn.Linear(2, 2) for _ in range(2)).append(nn.LayerNorm(2))
        blocks.insert(0, nn.Identity())
        model = nn.ModuleDict({"blocks": blocks, "named": named.append(nn.Linear(2, 1))})
        model["more"] = blocks[2:]
        assert model.blocks is model["blocks"] and "named" in model.eval() and len(model) == 3
        assert model.named.first is named[0]
        return list(model.state_dict()), list(model.keys())

    assert build(nn) == build(torch.nn)


def test_one_hot():
    assert nn.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    compiled = ti.jit(lambda labels: nn.one_hot(labels, num_classes=2))(np.array([[1]]))
    assert compiled.tolist() == [[[0, 1]]] and compiled.dtype == np.int64


def test_the_released_keywords_still_work():
    assert nn.Linear(n_in=3, n_out=2).weight.shape == (2, 3)
    assert nn.Embedding(n_items=3, size=2).weight.shape == (3, 2)
    assert nn.LayerNorm(shape=3).normalized_shape == (3,)


X = np.ones((5, 2, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), r"shape \(1, 3\).*eval\(\)"),
        (lambda: nn.BatchNorm1d(4)(X), r"\(examples, 4, length\), not \(5, 2, 4\)"),
        (lambda: nn.BatchNorm2d(2)(X), "height, width"),
        (lambda: nn.GRU(3, 2)(X), r"\(steps, examples, 3\).*not \(5, 2, 4\)"),
        (lambda: nn.GRU(4, 3)(X, np.ones((2, 3))), r"shape \(1, 2, 3\), not \(2, 3\)"),
        (lambda: nn.LSTM(4, 3)(X, np.ones((1, 2, 3))), r"a pair \(h, c\)"),
        (lambda: nn.RNN(4, 3, nonlinearity="gelu"), '"tanh" or "relu"'),
        (lambda: nn.MultiheadAttention(5, 2), "multiple of num_heads"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :1], X[:, :1]), r"\(5, 1, 4\).*batch_first"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((5, 2), bool)), r"\(2, 5\), not"),
        (lambda: nn.scaled_dot_product_attention(X, X.mT, X), r"not \(5, 2, 4\), \(5, 4, 2\)"),
        (lambda: nn.scaled_dot_product_attention(X, X, X, np.ones((3, 3))), "queries, keys"),
        (lambda: nn.scaled_dot_product_attention(X, X, X, np.ones((2, 2), int)), "booleans"),
        (lambda: nn.Conv2d(3, 8, 5)(np.ones((2, 32, 32, 3))), "channels seem to be last"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "must divide"),
        (lambda: nn.ConvTranspose2d(5, 1, 2, output_padding=1), "less than stride"),
        (lambda: nn.ConvTranspose2d(5, 1, 1, padding=1)(X), "less padding"),
        (lambda: nn.AdaptiveAvgPool2d(1)(X[0]), "channels, height, width"),
        (lambda: nn.Softmax()(X), "dim="),
        (lambda: nn.Flatten(3)(X), "does not have"),
        (lambda: nn.one_hot([0, 3], 3), r"input\[1\] is 3.*num_classes"),
        (lambda: nn.ModuleList([3]), "takes layers"),
        (lambda: nn.Linear(in_features=2, n_in=2, n_out=1), "multiple values"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
