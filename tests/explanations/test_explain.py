import re

import numpy as np
import pytest
from reading import section

import nn
import tinygrad_it as ti
from tinygrad_it.explanations.spelling import latex_text

X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
y = np.array([0.0, 1, 1, 0])


def weights(*shapes):
    rng = np.random.default_rng(0)
    return [ti.Tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]


def test_the_width_studys_network_reads_as_derived_by_hand():
    W1, b1, W2, b2 = weights((2, 3), 3, 3, ())
    h = np.tanh(X @ W1 + b1)
    p = ti.sigmoid(h @ W2 + b2)
    L = -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum()
    assert section(ti.explain(L), "Backward") == [
        "∂L/∂p = (1 − y) / (1 − p) − y / p",
        "δ₂ = ∂L/∂z₂ = ∂L/∂p ⊙ p ⊙ (1 − p) = p − y",
        "∂L/∂b2 = Σ δ₂",
        "∂L/∂W2 = hᵀ·δ₂",
        "δ₁ = ∂L/∂z₁ = (δ₂ ⊗ W2) ⊙ (1 − h²)",
        "∂L/∂b1 = Σ_rows δ₁",
        "∂L/∂W1 = Xᵀ·δ₁",
    ]
    assert "p − y" not in str(ti.explain(-(y * np.log(p)).sum()))  # here it would be false


def test_layers_with_thresholds_read_as_derived_by_hand():
    W1, θ1, W0, θ0 = weights((4, 3), 4, (2, 4), 2)
    x, Y = np.array([0.5, -1, 2]), np.array([0.0, 1])
    y1 = ti.sigmoid(W1 @ x - θ1)
    y0 = ti.sigmoid(W0 @ y1 - θ0)
    φ = 0.5 * ((y0 - Y) ** 2).sum()
    assert section(ti.explain(φ), "Backward") == [
        "δ₀ = ∂φ/∂z₀ = (y0 − Y) ⊙ y0 ⊙ (1 − y0)",
        "∂φ/∂θ0 = −δ₀",
        "∂φ/∂W0 = δ₀ ⊗ y1",
        "δ₁ = ∂φ/∂z₁ = (W0ᵀ·δ₀) ⊙ y1 ⊙ (1 − y1)",
        "∂φ/∂θ1 = −δ₁",
        "∂φ/∂W1 = δ₁ ⊗ x",
    ]


def test_a_model_gets_a_textbooks_names():
    model, labels = nn.MLP([2, 5, 3], rng=0), np.array([0, 1, 2, 0])
    explanation = ti.explain(nn.cross_entropy(model(X), labels), wrt=model[0].weight)
    assert str(explanation).startswith("W₁ is 0.weight, b₁ is 0.bias")
    assert section(explanation, "Backward") == [
        "δ₂ = ∂L/∂z₂ = (softmax(z₂) − onehot(labels)) / 4",
        "δ₁ = ∂L/∂z₁ = (δ₂·W₂) ⊙ [z₁ > 0]",
        "∂L/∂W₁ = δ₁ᵀ·X",
    ]


def test_shares_add_up_in_symbols_and_then_in_numbers():
    x = ti.Tensor(2.0, requires_grad=True)
    h = 3 * x
    explanation = ti.explain(h * h + 2 * h, wrt=[x, h])
    assert section(explanation, "Backward") == ["∂L/∂h = 2 + h + h", "∂L/∂x = 3·∂L/∂h"]
    assert section(explanation, "With the numbers")[-1] == "∂L/∂x = 3·14 = 42"
    assert r"\frac{\partial {L}}{\partial {x}} &= 3 \cdot 14 = 42" in explanation._repr_latex_()
    assert x.grad is h.grad is None


def test_a_users_rule_is_spelt_out_or_else_named():
    x = ti.Tensor(2.0, requires_grad=True)
    cube = ti.primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="cube")
    assert section(ti.explain(cube(x)), "Backward") == ["∂L/∂x = 3·x²"]
    opaque = ti.primitive(np.square, lambda g, out, x: g * 2 * float(x), name="f", elementwise=True)
    assert section(ti.explain(opaque(x)), "Backward") == ["∂L/∂x = f′(x)"]
    assert section(ti.explain(opaque(x)), "With the numbers")[-1] == "∂L/∂x = f′(2) = 4"


def test_a_long_graph_is_cut_short_but_its_numbers_are_whole():
    total = w = ti.Tensor(2.0, requires_grad=True)
    for _ in range(3000):
        total = total + w
    text = str(ti.explain(total, max_operations=4))
    assert "2,920 earliest operations" in text
    assert "(2,921 more shares)" in text
    assert "= 3001\n" in text
    assert len(text.splitlines()) < 30


def test_names_stay_text_in_latex():
    assert latex_text(r"\x_{1}$") == r"\backslash \text{x}\_\{\text{1}\}\$"
    w = ti.Tensor(2.0, requires_grad=True, name=r"\nabla & {x}%")
    explanation = ti.explain(w**2)
    assert r"∂L/∂(\nabla & {x}%)" in str(explanation)
    assert r"\nabla" not in explanation.latex
    assert not re.search(r"(?<!\\)%", explanation.latex)
    assert all(len(re.findall(r"(?<!\\)&", line)) <= 1 for line in explanation.latex.splitlines())


def test_what_has_no_gradient_says_so():
    w, other = weights((), ())
    assert "No gradient reaches other" in str(ti.explain(w * 2, wrt=other))
    assert "came through detach" in str(ti.explain(w.detach() * 2))
    assert "those of its sum" in str(ti.explain(w * y))
    with pytest.raises(TypeError, match="wrt takes a Tensor"):
        ti.explain(w * 2, wrt="w")


def test_an_operation_with_too_many_operands_to_list():
    x = ti.Tensor(np.arange(9.0), requires_grad=True, name="x")
    text = str(ti.explain(np.concatenate([x[i : i + 1] for i in range(9)]).sum()))
    assert "concatenate(x[0:1], …, x[8:9])" in text
