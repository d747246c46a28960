"""Real models, as they look on a slide of 1920 x 1080."""

import re
import xml.etree.ElementTree as ET
from functools import partial
from itertools import combinations

import models
import numpy as np
import pytest
from reading import SVG, cards, parts, variable

import nn
import tinygrad_it as ti
from tinygrad_it.explanations.numbers import number
from tinygrad_it.pictures.markup import FAULT

MODELS = [
    (models.mlp, {}),
    (models.mlp, {"sizes": [50, *range(60, 20, -1), 7], "activation": "gelu"}),
    (models.batch_norm, {}),
    (models.cnn, {}),
    (models.cnn, {"channels": (3, 4, 6, 8, 12), "side": 48}),
    (models.resnet, {"widths": (2, 3, 4, 5), "blocks": 3}),
    (models.attention, {}),
    (models.nn_attention, {}),
    (models.lstm, {}),
    (models.lstm, {"steps": 3, "n": 2}),
    (models.gru, {}),
    (models.nn_lstm, {"layers": 2}),
    (models.nn_lstm, {"kind": "GRU", "steps": 40, "layers": 3}),
    (models.wavenet, {}),
    (models.wavenet, {"blocks": 30, "n": 4}),
    (models.makemore, {"levels": 5}),
    (models.gpt, {}),
    (models.gpt, {"blocks": 12, "n": 12, "heads": 3, "length": 5}),
    (models.gpt_by_hand, {}),
    (models.micrograd, {}),
    (models.micrograd, {"sizes": (2, 16, 16, 1), "examples": 3}),
]


def smallest_text(picture):
    """In pixels, once the picture is scaled to fill the slide."""
    svg = ET.fromstring(picture.svg())
    width, height = map(float, svg.get("viewBox").split()[2:])
    sizes = [float(text.get("font-size")) for text in svg.iter(f"{SVG}text")]
    return min(sizes) * min(1920 / width, 1080 / height)


def outlines(picture):
    found = re.findall(
        r'height=([\d.]+) id=card.*pos="(.*?),(.*?)".* width=([\d.]+)', picture.source
    )
    return [(float(x), float(y), 72 * float(w), 72 * float(h)) for h, x, y, w in found]


def titles(picture, kind="cluster"):
    return [" ".join(lines) for lines in parts(picture, kind)]


@pytest.mark.parametrize(("model", "options"), MODELS, ids=lambda x: getattr(x, "__name__", ""))
def test_a_model_is_legible_and_whole(model, options):
    picture = model(ti.draw, **options)
    assert smallest_text(picture) >= 14
    assert "left out" not in picture.source
    assert len(outlines(picture)) == len(parts(picture, "node")) >= 5
    for (x, y, w, h), (x2, y2, w2, h2) in combinations(outlines(picture), 2):
        assert abs(x - x2) > (w + w2) / 2 or abs(y - y2) > (h + h2) / 2


def test_a_layer_has_its_parameters_and_their_gradients_on_its_card():
    model, X = nn.MLP([30, 20, 20, 20, 5], rng=0), np.random.default_rng(0).random((8, 30))
    loss = (model(X) ** 2).mean()
    shown = cards(ti.draw(loss))
    loss.backward()
    weight, bias = (number(np.abs(p.grad).max(), 2) for p in model[0].parameters())
    assert shown["z₁ = X·W₁ᵀ + b₁"][-4:] == ["W₁  20×30", weight, "b₁  20", bias]
    assert "W₁" in cards(ti.draw(loss, detail="full"))


def test_a_stack_folds_along_its_blocks_and_is_no_recurrence():
    picture = models.gpt(ti.draw)
    assert titles(picture)[0] == "Block ×4 one after another, each with its own weights"
    assert "next turn" not in picture.source
    assert "ᵀ" in next(title for title in titles(picture, "node") if "where(" in title)


def test_a_stack_with_no_modules_folds_where_one_value_crosses_over():
    shown = titles(models.gpt_by_hand(ti.draw), "node")
    assert any(title.startswith("x[t] = ") for title in shown)
    assert any("E[tokens] + P" in title for title in shown)


@pytest.mark.parametrize("model", [models.lstm, models.gru])
def test_a_recurrence_is_shown_as_one(model):
    picture = model(ti.draw, steps=9)
    assert titles(picture)[0] == "×9 turns, each feeding the next"
    assert ["to the next turn"] in parts(picture, "edge")


def test_the_lstm_of_nn_shows_its_gates_and_its_gradient_in_each_step():
    (card,) = (x for x in titles(models.nn_lstm(ti.draw), "node") if "lstm(" in x)
    assert "c[t] = f[t] ⊙ c[t−1] + i[t] ⊙ g[t]" in card
    first, last = map(float, re.search(r"first (\S+), last (\S+)", card).groups())
    assert 0 < first < last / 10


def test_a_scalar_network_has_a_card_for_each_neuron_and_no_feedback():
    picture = models.micrograd(ti.draw)
    assert sum("tanh" in title for title in cards(picture)) == 9
    assert len(parts(picture, "edge")) == 3 * 4 + 4 * 4 + 4 + 1
    full = models.micrograd(partial(ti.draw, detail="full"))
    assert "×5" not in titles(full)
    assert "next turn" not in full.source


def colours_on(picture, title):
    (line,) = (line for line in picture.source.splitlines() if f"<b>{title}</b>" in line)
    return re.findall(r'<td bgcolor="#(\w+)" width="(\d+)" height="\2"', line)


@pytest.mark.parametrize("detail", ["full", "compact"])
def test_images_are_drawn_pixel_by_pixel(detail):
    X = np.zeros((1, 3, 6, 9))
    X[0, 0, :3], X[0, 2, 3:] = 1, 1  # red above blue
    layer = nn.Conv2d(3, 2, 3, rng=0)
    found = colours_on(ti.draw(layer(X).sum(), detail=detail), "X")
    assert [colour for colour, _ in found] == ["ff0000"] * 27 + ["0000ff"] * 27


def test_flattened_images_are_told_from_other_data():
    w = variable(np.ones(144))
    X = np.tile(np.arange(12) // 6 * 1.0, (1, 12))
    assert len(colours_on(ti.draw((X @ w).sum()), "X")) == 144
    X = np.random.default_rng(0).random((8, 144))
    assert not colours_on(ti.draw((X @ w).sum()), "X")


@pytest.mark.parametrize("detail", ["full", "compact"])
def test_a_worksheet_gives_nothing_of_the_gradients_away(detail):
    def sheet(scale, **options):
        w, v = variable(0.5), variable([1.0, -2.0])
        fake = ti.primitive(lambda x: x + 0, lambda g, out, x: scale * g)
        loss = fake((w * v).relu().sum() * w)
        return ti.draw(loss, detail=detail, **options)

    assert sheet(3).source != sheet(0).source
    assert sheet(3, worksheet=True).source == sheet(0, worksheet=True).source
    assert "0.25" in sheet(3, worksheet=True).source
    assert sheet(3, worksheet=True).stepper().html == sheet(3).stepper().html


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fault_keeps_a_card_of_its_own():
    w = variable([1.0, -2.0])
    picture = ti.draw((2 * np.log(3 * w) + 1).sum(), detail="compact")
    (origin,) = (line for line in picture.source.splitlines() if FAULT in line)
    assert "= log(" in origin


@pytest.mark.parametrize("name", [r"\N\\G", "<w>&amp;<b>", '"q"\\', "Σ_rows", "a[:, :, b"])
def test_names_on_compact_cards_are_drawn_as_typed(name):
    shown = " ".join(
        titles(ti.draw(variable([1.0, 2], name) @ np.ones(2), detail="compact"), "node")
    )
    assert shown.count(name) == 2
