"""Every loss with its options, as a function and as a module, against PyTorch's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti
from tinygrad_it.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
RNG = np.random.default_rng(0)
X, P, T = RNG.normal(0, 2, (5, 3)), RNG.uniform(0.1, 0.9, (5, 3)), RNG.dirichlet([1] * 3, 5)
W, LABELS, PADDED = np.array([0.5, 2, 1]), np.array([0, 2, 1, 0, 2]), np.array([0, -100, 1, 2, 2])
CASES = [
    ("MSELoss", X, T, {}),
    ("L1Loss", X, T, {}),
    ("HuberLoss", X, T, {"delta": 1.5}),
    ("BCELoss", P, T, {"weight": W}),
    ("BCEWithLogitsLoss", X, T, {"weight": P}),
    ("BCEWithLogitsLoss", X, T, {"weight": W, "pos_weight": W[::-1].copy()}),
    ("CrossEntropyLoss", X, PADDED, {}),
    ("CrossEntropyLoss", X, LABELS, {"ignore_index": 0}),
    ("CrossEntropyLoss", X, LABELS, {"label_smoothing": 0.2}),
    ("CrossEntropyLoss", X, PADDED, {"weight": W, "label_smoothing": 0.2}),
    ("CrossEntropyLoss", X, T, {"weight": W, "label_smoothing": 0.2}),
    ("NLLLoss", X, LABELS, {}),
    ("NLLLoss", X, LABELS, {"weight": W, "ignore_index": 1}),
]
each_case = pytest.mark.parametrize(
    ("name", "x", "target", "options"), CASES, ids=[f"{c[0]}{list(c[3])}" for c in CASES]
)


def pytorchs(name, x, target, options):
    torch = pytest.importorskip("torch")
    options = {k: torch.tensor(v) if type(v) is np.ndarray else v for k, v in options.items()}
    loss, x = getattr(torch.nn, name)(**options), torch.tensor(x, requires_grad=True)
    value = loss(x, torch.tensor(target))
    value.sum().backward()
    return value.detach().numpy(), x.grad.numpy(), list(loss.state_dict())


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@each_case
def test_agrees_with_pytorch(name, x, target, options, reduction):
    options = options | {"reduction": reduction}
    value, gradient, keys = pytorchs(name, x, target, options)
    module = getattr(nn, name)(**options)
    assert list(module.state_dict()) == keys
    for loss in module, lambda x, target: module.function(x, target, **options):
        given = ti.Tensor(x, requires_grad=True)
        out = loss(given, target)
        out.sum().backward()
        assert_allclose(out.numpy(), value, atol=1e-13, strict=True)
        assert_allclose(given.grad, gradient, atol=1e-13)


@each_case
def test_composes(name, x, target, options):
    loss = pickle.loads(pickle.dumps(getattr(nn, name)(**options)))
    check_grads(loss, x, target, order=2)
    f = ti.value_and_grad(lambda x, target: loss.function(x, target, **options))
    mapped = ti.jit(ti.vmap(f))(np.stack([x, x[::-1]]), np.stack([target] * 2))
    for i, example in enumerate([x, x[::-1]]):
        for found, expected in zip(mapped, f(example, target), strict=True):
            assert_allclose(found[i], expected, atol=1e-13)
    value = loss(ti.Tensor(x, requires_grad=True, dtype=np.float32), target)
    assert value.dtype == np.float32
    assert "digraph" in ti.draw(value).source and "∂" in str(ti.explain(value))


@pytest.mark.parametrize(
    ("kind", "option"), [(nn.CrossEntropyLoss, "weight"), (nn.BCEWithLogitsLoss, "pos_weight")]
)
def test_weights_do_not_leave_the_graph(kind, option):
    with pytest.raises(TypeError, match=f"unlike nn.{kind.function.__name__}.*detach"):
        kind(**{option: nn.Parameter(W)})
    assert kind(**{option: ti.Tensor(W)})(X, T) == kind.function(X, T, **{option: W})
    check_grads(lambda w: kind.function(X, T, **{option: w}), W)


def test_a_certain_probability_has_pytorchs_finite_loss_and_gradient():
    p, target = np.array([0, 0, 1, 1, 1e-60]), np.array([0.0, 1, 0, 1, 1])
    value, gradient, _ = pytorchs("BCELoss", p, target, {"reduction": "sum"})
    ours = ti.value_and_grad(nn.binary_cross_entropy)(p, target, "sum")
    assert ours[0] == value == 300
    assert_allclose(ours[1], gradient, 1e-7)  # PyTorch keeps its floor of 1e-12 as a float32


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
@pytest.mark.parametrize("options", [{}, {"weight": W, "label_smoothing": 0.1}])
def test_an_ignored_example_contributes_nothing_even_if_nan(transform, options):
    x = np.where(PADDED[:, None] < 0, np.nan, X)
    f = ti.value_and_grad(lambda x, labels: nn.cross_entropy(x, labels, **options))
    value, gradient = transform(f)(x, PADDED)
    assert_allclose(value, f(X[PADDED >= 0], PADDED[PADDED >= 0])[0])
    assert np.isfinite(gradient).all() and not gradient[1].any()


def test_a_module_takes_its_weight_first_and_prints_its_options():
    assert nn.CrossEntropyLoss(W).weight.tolist() == W.tolist()
    assert repr(nn.HuberLoss("sum", 2)) == "HuberLoss(reduction='sum', delta=2)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.binary_cross_entropy(X, T), "with_logits"),
        (lambda: nn.binary_cross_entropy(P, T, weight=W[:2]), r"\(2,\).*\(5, 3\)"),
        (lambda: nn.l1_loss(X, T[0]), r"\(5, 3\).*\(3,\)"),
        (lambda: nn.huber_loss(X, T, delta=0), "delta"),
        (lambda: nn.cross_entropy(X, LABELS, weight=W[:2]), "for each class"),
        (lambda: nn.cross_entropy(X, LABELS, label_smoothing=2), "between 0 and 1"),
        (lambda: nn.cross_entropy(X, T, ignore_index=0), "needs labels"),
        (lambda: nn.cross_entropy(X, PADDED, ignore_index=-1), r"target\[1\] is -100"),
        (lambda: nn.nll_loss(np.ones((5, 3, 2)), np.ones((5, 2))), "moveaxis"),
        (lambda: nn.MSELoss(X, T), "too many"),
        (lambda: nn.MSELoss(weight=W), "weight"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("loss", "good", "bad", "message"),
    [
        (nn.binary_cross_entropy, (P, T), (X, T), "takes probabilities"),
        (nn.cross_entropy, (X, PADDED), (X, PADDED - 1), r"target\[0\] is -1"),
    ],
)
def test_a_compiled_loss_still_checks_its_input(loss, good, bad, message):
    compiled = ti.jit(loss)
    compiled(*good)
    with pytest.raises(ValueError, match=message):
        compiled(*bad)
