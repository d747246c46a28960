"""The names, recurrences and layers of real models."""

import re

import models
import numpy as np
import pytest
from reading import section, variable

import nn
import tinygrad_it as ti
from nn.ops import blackboards
from tinygrad_it.explanations.spelling import latex_name

rng = np.random.default_rng(0)


def test_an_lstm_is_one_recurrence_however_long():
    short, long = (models.lstm(ti.explain, steps) for steps in (8, 20))
    assert "c[t] = f[t] ⊙ c[t−1] + i[t] ⊙ g[t]" in section(short, "Forward")
    assert "∂loss/∂U = Σ_t h[t−1]ᵀ·∂loss/∂z[t]" in section(short, "Backward")
    assert "∂loss/∂h[t] = ∂loss/∂z[t+1]·Uᵀ, if t < 7" in section(short, "Backward")
    assert len(str(long).splitlines()) == len(str(short).splitlines()) < 90


def test_the_turns_that_are_left_out_are_not_listed():
    loss = nn.RNN(2, 1, rng=0)(rng.random((150, 2)))[0].sum()
    assert len(str(ti.explain(loss, max_operations=12)).splitlines()) < 60


def test_a_short_first_turn_is_part_of_the_loop():
    assert "for t = 0, …, 4:" in section(models.gru(ti.explain, 5), "Forward")


def test_layers_with_weights_of_their_own_are_no_loop():
    assert "for t" not in str(models.mlp(ti.explain, (4,) * 7))
    assert "for t" not in str(models.micrograd(ti.explain))


def test_a_turn_that_differs_is_not_folded_into_the_others():
    w, h = variable([0.5, 0.2, 0.1]), variable(1.0)
    for t in range(8):
        h = np.sin(h * w[2 if t == 7 else 0])
    lines = [line for line in section(ti.explain(h), "Forward") if "w[" in line]
    assert [line[line.index("w[") :][:4] for line in lines] == ["w[0]", "w[2]"]
    assert lines[0].endswith("if t < 7")


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 3, (3, 2), stride=2, padding=1, rng=0),
        nn.ConvTranspose2d(2, 3, 3, 2, 1, 1, rng=0),
        nn.MaxPool2d(2),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 1, 1),
        nn.BatchNorm2d(2),
        nn.LayerNorm(5),
        lambda x: nn.LSTM(5, 2, rng=0)(x[0])[0],
        lambda x: x.std((0, 2)),
    ],
)
def test_layers_have_formulas(layer):
    x = variable(rng.integers(3, size=(2, 2, 5, 5)) * 1.0)  # with ties
    assert "backward(" not in str(ti.explain(np.sin(layer(x)).sum()))


def test_a_wrong_textbook_formula_is_not_shown(monkeypatch):
    loss = np.sin(nn.LayerNorm(3)(variable(rng.random((2, 3))))).sum()
    assert "x̂ ⊙ mean(" in str(ti.explain(loss))
    monkeypatch.setattr(blackboards, "_unexplained", lambda g, xhat, axis: g)
    assert "standardise.backward(" in str(ti.explain(loss))


def test_the_gradient_of_a_lookup_is_a_sum():
    C, X = variable(rng.random((4, 2))), np.array([[0, 1], [1, 1]])
    emb = C[X]
    line = "∂L/∂C[k] = Σ_{i,j: X[i,j] = k} ∂L/∂emb[i,j]"
    assert line in section(ti.explain((emb**2).sum()), "Backward")
    assert "added up at" in str(ti.explain(C[:, X].sum()))


def test_pictures_and_derivations_agree_on_names():
    w = variable([1.0, 2])
    loss = ((np.sin(w * 3) + 1) * np.cos(w - 2) * w).sum()
    forward = section(ti.explain(loss), "Forward")
    page = re.sub("<.*?>", "", ti.draw(loss).svg()).replace("\xa0", " ").replace("&#160;", " ")
    (cosine,) = (line.split()[0] for line in forward if "cos" in line)
    assert re.search(rf"{cosine} = u. ⊙ u.", page)


def test_record_lines_keeps_the_names_inside_forward():
    with ti.record_lines():
        text = str(models.gpt(ti.explain, 1, 8, 2, 4))
    assert "= q·kᵀ" in text
    assert "= att·v" in text


def test_names_in_latex():
    names = ["gamma", "mu2", "xhat", "h[t−1]", "alphabet"]
    expected = [r"{\gamma}", r"\mu_{2}", r"{\hat{x}}", "h_{t-1}", r"\text{alphabet}"]
    assert list(map(latex_name, names)) == expected
    assert "L = (a + b)²" in str(ti.explain(variable(2.0, "a + b") ** 2))
