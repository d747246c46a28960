"""Whole programs as people write them, through `explain` and `diagnose`."""

import numpy as np
import pytest
from reading import assert_healthy, only_finding, section, variable

import nn
import tinygrad_it as ti


def test_halving_a_square_leaves_no_factor():
    z, Y = variable([0.3, -1.0]), np.array([1.0, 0])
    y = np.tanh(z)
    assert section(ti.explain(((y - Y) ** 2).sum() / 2), "Backward") == [
        "∂L/∂y = y − Y",
        "∂L/∂z = ∂L/∂y ⊙ (1 − y²)",
    ]


def test_each_delta_has_the_number_of_its_z_beside_a_users_names():
    w = variable([0.3, -1.0])
    gate = 2 * w
    text = str(ti.explain(np.tanh(np.tanh(np.tanh(gate) * 3) * 4).sum()))
    for start in ("δ₁ = ∂L/∂z₁", "δ₂ = ∂L/∂z₂", "δ₃ = ∂L/∂gate"):
        assert start in " ".join(text.split())


@pytest.mark.parametrize("relu", [lambda z: np.maximum(0, z), lambda z: np.maximum(z, 0.0)])
def test_a_relu_written_with_maximum(relu):
    X = np.random.default_rng(0).random((20, 2)) + 0.1
    W, v = variable([[1.0, -1], [2, -2]]), variable([1.0, 1])
    loss = (relu(X @ W) @ v).sum()
    assert "⊙ [z > 0]" in str(ti.explain(loss))
    assert_healthy(loss)
    only_finding((relu(X @ W - 9) @ v).sum(), "dead relu", "W and v is zero")
    wide = variable(np.tile([1.0, -1, -1, -1], (2, 1)))
    only_finding(relu(X @ wide).sum(), "dead relu", "3 of 4 units")


def test_a_gradient_inside_a_loss_brings_no_copies_and_no_parameter_of_its_own():
    w, x = variable(0.7), np.array([2.0, 3])
    slope = ti.grad(lambda x: (w**2 * x + x).sum())(x)
    wave = ti.grad(lambda x: np.sin(w * x).sum())(x)
    loss = ((slope + wave) ** 2).sum()
    explanation = ti.explain(loss)
    loss.backward()
    assert "copy" not in str(explanation) + ti.draw(loss).source
    assert "∂loss/∂x" not in str(explanation)
    assert section(explanation, "With the numbers")[-1].endswith(f"= {w.grad:.4g}")
    assert "and 1 parameter." in str(ti.diagnose(loss))


def scalar_network(scale):
    W = [[variable(x) for x in row] for row in scale * np.array([[1, 2], [2, 1], [2, 2], [9, 30]])]
    examples = [(0.1, 0.4), (0.3, 0.2), (0.2, 0.5), (0.4, 0.3)]
    loss = sum((sum(np.tanh(w[0] * a + w[1] * b) for w in W) - 1) ** 2 for a, b in examples)
    return W, loss


def test_a_network_of_scalars_is_saturated_only_if_most_neurons_are():
    assert_healthy(scalar_network(0.5)[1])
    only_finding(scalar_network(6.0)[1], "saturation")


def test_a_parameters_path_stays_out_of_formulas():
    model = nn.MLP([3, 4, 1], "sigmoid", rng=0)
    model[2].weight.data *= 0
    model[2].weight.requires_grad = False
    only_finding(model(np.eye(3)).sum(), "zero factor", "h·W₂ᵀ + b₂ (W₂ is 2.weight")


def test_a_sigmoid_written_out_saturates_too():
    z = variable(np.linspace(-90, 90, 41))
    only_finding((1 / (1 + np.exp(-z))).sum(), "saturation", "sigmoid", "between -90 and 90")
    assert_healthy((1 / (1 + np.exp(-z / 30))).sum())


def test_a_whole_model_behind_a_cut_is_missed():
    encoder, decoder = nn.MLP([3, 4, 2], "tanh", rng=0), nn.Linear(2, 1, rng=0)
    loss = decoder(encoder(np.eye(3)).detach()).sum()
    only_finding(loss, "detach", "encoder.0.weight", "encoder.2.bias")
    with ti.no_grad():
        code = encoder(np.eye(3))
    only_finding(decoder(code).sum(), "no_grad", "encoder.0.weight", "encoder.2.bias")
    encoder(np.eye(3)).sum().backward()  # it is trained by another loss, as a GAN's generator is
    assert_healthy(loss)


def test_a_notebooks_history_is_no_list_of_parameters():
    Out = _oh = {1: variable(1.0), 2: variable(2.0)}
    explanation, diagnosis = ti.explain(Out[1] ** 2), ti.diagnose(Out[1] ** 2)
    assert "Out" not in str(explanation)
    assert not diagnosis.findings
