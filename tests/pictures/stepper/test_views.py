"""What the page is told, which needs no browser."""

import models
import numpy as np
import pytest
from reading import page_data, variable

import tinygrad_it as ti
from tinygrad_it.pictures.stepper import arrays, steps

SMALL_MODELS = {
    "gpt": lambda: models.gpt(lambda loss: ti.draw(loss, depth=0), 3, 8, 2, 4),
    "gru": lambda: models.gru(lambda loss: ti.draw(loss, depth=0), 5, 3),
    "wavenet": lambda: models.wavenet(ti.draw, 4, 2),
    "micrograd": lambda: models.micrograd(ti.draw, (2, 3, 3, 1)),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_everything_opens_and_every_view_keeps_the_order_of_the_passes(name):
    views = page_data(SMALL_MODELS[name]())["views"]
    assert len(views) > 1
    for view in views:
        assert all(card["opens"] for card in view["cards"] if card["isClosed"])
        times = [step["time"] for step in view["steps"]]
        assert times == sorted(times)
        assert all(f"<title>{box}</title>" in view["svg"] for box in view["boxes"])
        for turn in (turn for card in view["cards"] for turn in card["turns"]):
            assert turn["forward"] < turn["complete"]


def test_every_turn_of_a_long_gru_has_its_steps():
    view = page_data(models.gru(ti.draw, steps=45, n=2))["views"][0]
    gate = next(i for i, card in enumerate(view["cards"]) if "tanh" in card["title"])
    turns = [step["card"][1] for step in view["steps"] if step.get("card", [-1])[0] == gate]
    assert turns == [*range(45), *range(44, -1, -1)]


def test_a_huge_loop_has_steps_for_some_turns_and_says_so(monkeypatch):
    monkeypatch.setattr(steps, "_MOST_OPERATIONS", 20)
    w, h = variable(0.9), variable(1.0)
    for _ in range(50):
        h = np.tanh(w * h)
    data = page_data(ti.draw(h))
    view = data["views"][0]
    assert "one turn in 5" in view["steps"][0]["note"]
    assert [turn["number"] for turn in view["cards"][-1]["turns"]] == [1, *range(5, 51, 5)]
    rows = str([data["rows"][row] for step in view["steps"] for row in step.get("rows", [])])
    assert "from all 50 contributions" in rows and "so far" not in rows


def test_the_largest_arrays_give_way_and_tiny_numbers_survive(monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_IN_ALL", 1000)
    pool, tiny = arrays.Arrays(), np.geomspace(1e-200, 1, 100)
    for x in (np.ones(5000), tiny):
        pool.add(x, on_a_card=True)
    (large, small), numbers = pool.packed()
    assert (large["count"], large["bytes"], small["count"]) == (900, 4, 100)
    np.testing.assert_array_equal(np.frombuffer(numbers, offset=small["at"]), tiny)
