"""Whole programs as people write them, through `draw`."""

import re

import numpy as np
import pytest
from reading import cards, page_data, parts, variable, width

import nn
import tinygrad_it as ti
from tinygrad_it.pictures.markup import FONT
from tinygrad_it.pictures.rendering import render_svg


def test_a_copy_with_a_gradient_of_its_own_is_kept():
    a = variable(2.0)
    b = a.copy()
    shown = cards(ti.draw(3 * b + a))
    assert (shown["b = copy(a)"][-1], shown["a"][-1]) == ("3", "4")
    assert set(cards(ti.draw(b))) == {"a"}


def scalar_network(scale):
    W = [[variable(x) for x in row] for row in scale * np.array([[1, 2], [2, 1], [2, 2], [9, 30]])]
    examples = [(0.1, 0.4), (0.3, 0.2), (0.2, 0.5), (0.4, 0.3)]
    loss = sum((sum(np.tanh(w[0] * a + w[1] * b) for w in W) - 1) ** 2 for a, b in examples)
    return W, loss


def test_loops_within_loops_name_the_index_and_the_turn_that_vary():
    W, loss = scalar_network(0.5)  # noqa: RUF059 (the picture uses the name)
    shown = cards(ti.draw(loss, detail="full"))
    assert {"W[t][0]", "W[t][1]"} < set(shown)
    assert not [title for title in shown if "[t−4]" in title]
    assert len([title for title in shown if "[t−1]" in title]) == 2


def test_a_variable_called_g_is_not_mistaken_for_the_gradient():
    g = variable([1.0, 2])
    assert ["2·grad ⊙ g"] in parts(ti.draw(g**2), "edge")


@pytest.mark.parametrize(("sizes", "n"), [([2, 4, 1], 4), ([784, 128, 10], 64)])
def test_a_small_network_lies_across_one_slide(sizes, n):
    X, y = np.random.default_rng(0).random((n, sizes[0])), np.zeros((n, sizes[-1]))
    picture = ti.draw(nn.binary_cross_entropy_with_logits(nn.MLP(sizes, rng=0)(X), y))
    assert "rankdir=LR" in picture.source
    digits = f'graph {{ {"0" * 20} [shape=plain fontname="{FONT}" fontsize=100] }}'
    if int(re.search(r'width="(\d+)pt"', render_svg(digits))[1]) > 1200:  # 1,112 in Helvetica
        pytest.skip("a wider font stands in for Helvetica here")
    assert width(picture) <= 1600


def test_a_model_is_drawn_around_the_loop_that_it_is_made_of():
    model = nn.Sequential(*[nn.MLP([2, 3, 2], rng=0) for _ in range(9)])
    assert parts(ti.draw(model(np.eye(2)), detail="full"), "cluster") == [
        ["model: Sequential"],
        ["×9"],
        ["8: MLP"],
    ]


def test_what_comes_before_a_folded_loop_is_set_above_it():
    class Block(nn.Module):
        def __init__(self):
            self.norm, self.mlp = nn.LayerNorm(6), nn.MLP([6, 12, 6], "gelu", rng=0)

        def forward(self, x):
            return x + self.mlp(self.norm(x))

    X = np.random.default_rng(0).random((20, 6))
    model = nn.Sequential(nn.Linear(6, 6, rng=0), *[Block() for _ in range(6)])
    picture = ti.draw(model(X).sum(), detail="full")
    heights = [-float(y) for y in re.findall(r' y="([-\d.]+)"[^>]*>(?:z₁ = |×6<)', picture.svg())]
    loop, before = heights
    assert before > loop


def test_the_result_of_a_loop_is_named_by_its_turn():
    w, h = variable(0.5), variable(1.0)
    for _ in range(50):
        h = np.tanh(w * h)
    picture = ti.draw(h)
    assert "grad is ∂h[49]/∂(this card)" in picture.source
    said = str(page_data(picture))
    assert "∂h[49]/∂h[t]" in said and "∂h[t]/∂h[t]" not in said
