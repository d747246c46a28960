import re
from functools import cache

import models
import numpy as np
import pytest
from reading import page_data, variable

import nn
import tinygrad_it as ti
from tinygrad_it.explanations.numbers import number

PHONE, SIDEWAYS, LAPTOP, PROJECTOR = SIZES = (390, 664), (844, 340), (1366, 700), (1920, 1080)
at_every_size = pytest.mark.parametrize("size", SIZES, ids=str)


def shared_result(name="h"):
    x = variable(2.0)
    h = 3 * x
    h.name = name
    return ti.draw(h * h + 2 * h)


def rnn():
    rng = np.random.default_rng(0)
    x, h = rng.standard_normal((50, 3)), ti.Tensor(np.zeros(8))
    U, W = variable(rng.normal(0, 0.5, (3, 8))), variable(rng.normal(0, 0.3, (8, 8)))
    for t in range(50):
        h = np.tanh(x[t] @ U + h @ W)
    return ti.draw(h.sum())


def spoilt_at_turn_11():
    w, h = variable(1.0), ti.Tensor(10.5)
    with np.errstate(invalid="ignore"):
        for _ in range(30):
            h = h - w
            h = h + 0 * np.log(h)
    for f in (np.sin, np.exp, np.cos, np.tanh, np.sinh):
        h = f(h) * 2
    return ti.draw(h)


def gpt():
    return models.gpt(ti.draw, n=8, heads=2, length=4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    return cache(lambda make: make().save(folder / f"{make.__name__}.html"))


@cache
def step_of(make, phase, turn, heading):
    view = page_data(make())["views"][0]
    return next(
        i
        for i, step in enumerate(view["steps"])
        if step["phase"] == phase and heading in step["heading"] and step["card"][1] == turn - 1
    )


def row(page):
    return " ".join(page.locator("#row pre, #row .sign").all_inner_texts())


def card(page, words):
    return page.locator(f'.node[aria-label*="{words}"]').first


def choose(node):
    node.focus()
    node.press("Enter")


def is_inside(node, around):
    a, b = node.bounding_box(), around.bounding_box()
    sides = [("x", "width"), ("y", "height")]
    return all(b[x] - 1 <= a[x] and a[x] + a[n] <= b[x] + b[n] + 1 for x, n in sides)


def test_stepping_through_both_passes(visit, saved):
    page = visit(saved(shared_result))
    place, seen = page.locator("#card1 path").bounding_box(), []
    for _ in range(11):
        page.keyboard.press("ArrowRight")
        seen.append((row(page), page.text_content("#a_grad1").strip()))
    assert seen == [  # the row of numbers, and the gradient on the card of h
        ("2 → 6", ""),
        ("6 → 36", ""),
        ("6 → 12", ""),
        ("36 12 → 48", ""),
        ("", ""),
        ("1 × 1 = 1", ""),
        ("1 × 1 = 1", ""),
        ("1 × 2 = 2 2", ""),
        ("1 × 6 = 6 2 + this = 8", ""),
        ("1 × 6 = 6 8 + this = 14", "14"),
        ("14 × 3 = 42", "14"),
    ]
    page.click("#back")
    page.click("#back")
    assert row(page) == "1 × 6 = 6 2 + this = 8"
    assert not page.text_content("#a_grad1").strip()
    page.keyboard.press("End")
    assert page.locator(".unknown, .waiting").count() == 0
    assert page.locator("#card1 path").bounding_box() == place


def test_a_shared_weight_adds_up_over_every_turn_of_a_folded_loop(visit, tmp_path):
    w, h = variable(0.5), ti.Tensor(0.3)
    model = nn.MLP([1, 2, 1], "tanh", rng=0)
    for _ in range(30):
        h = np.sin(h + w)
    loss = model(h[None]).sum()
    page = visit(ti.draw(loss, depth=0).save(tmp_path / "graph.html"))
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    loss.backward()
    assert page.inner_text("#phase") == "Backward, turn 1 of 30"
    assert "30 of 30 contributions" in page.inner_text("#row")
    assert row(page).endswith(f"= {w.grad:.4g}")


def test_cards_links_and_the_panel_have_the_numbers_of_the_current_turn(visit, tmp_path):
    w, h, values = variable(0.9), variable(1.0), []
    for _ in range(50):
        h = np.tanh(w * h)
        values.append(h.item())
    slopes = 1 - np.square(values)
    page = visit(ti.draw(h).save(tmp_path / "graph.html"), step=10**6)
    choose(card(page, "tanh"))
    page.fill("#turn", "25")
    page.press("#turn", "Enter")
    page.wait_for_selector("#phase:text('Backward, turn 25 of 50')")
    for turn in (25, 24):
        value, grad = values[turn - 1], np.prod(0.9 * slopes[turn:])
        assert row(page).startswith(f"{number(grad, 4)} × {number(slopes[turn - 1], 4)}")
        on_the_card = page.locator(".current :is(.value, .grad) text").all_text_contents()
        assert on_the_card == [number(value), number(grad)]
        assert page.text_content(".edge.current").strip().endswith(f"= {number(slopes[turn - 1])}")
        assert page.inner_text("#contents .grad") == f"grad {number(grad, 6)}"
        assert page.locator(".chart .marked").all_text_contents() == [f"turn {turn}"] * 2
        page.focus("#details")
        page.keyboard.press("ArrowUp")


@at_every_size
def test_a_click_on_a_chart_goes_to_that_turn(visit, saved, size):
    page = visit(saved(rnn), size, step_of(rnn, "Backward", 10, "tanh"))
    bars = page.locator(".current .bar")
    assert bars.count() == 41  # the gradients of earlier turns are not known yet
    bar = bars.nth(15).bounding_box()
    page.mouse.click(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    assert page.inner_text("#phase") == "Backward, turn 25 of 50"
    facts = page.text_content(".current .grad").strip()
    choose(page.locator(".node.current"))
    assert facts in page.inner_text("#contents p.grad") and facts != "all 1"


def test_a_long_fold_opens_as_its_turns(visit, saved):
    page = visit(saved(rnn), step=10**6)
    choose(page.locator(".cluster[role=button]"))
    assert page.locator(".turns button").count() == 50
    page.click(".turns button:has-text('turn 37')")
    assert page.inner_text("#phase") == "Backward, turn 37 of 50"


@at_every_size
def test_a_nan_is_shown_where_and_when_it_begins(visit, saved, size):
    page = visit(saved(spoilt_at_turn_11), size, step_of(spoilt_at_turn_11, "Forward", 1, "log"))
    origin, stage = card(page, "log"), page.locator("#stage")
    warning = origin.get_by_text("NaN begins here")
    assert "NaN" not in row(page) + page.inner_text("#note") and warning.is_hidden()
    assert "in turn 11 of 30" in page.inner_text("#fault")
    page.click("#fault")
    assert page.inner_text("#phase") == "Forward, turn 11 of 30"
    assert row(page) == "-0.5 → NaN" and warning.is_visible() and is_inside(origin, stage)
    page.keyboard.press("ArrowDown")
    assert warning.is_hidden()
    page.keyboard.press("End")
    assert "log(-0.5) is NaN" in page.inner_text("#note") and is_inside(origin, stage)


MEASURE_THE_NEXT_STEPS = """(n) => Array.from({length: n}, () => {
  document.getElementById("next").click();
  const box = (selector) => document.querySelector(selector).getBoundingClientRect();
  const within = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1
    && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const numbers = [...document.querySelectorAll("#row pre")];
  const screen = new DOMRect(0, 0, innerWidth, innerHeight);
  return {
    isWhole: numbers.every((pre) =>
      pre.scrollWidth <= pre.clientWidth && within(pre.getBoundingClientRect(), box("footer"))),
    isOnScreen: ["footer", "#next", "#fit"].every((part) => within(box(part), screen)),
    isInSight: within(box(".node.source"), box("#stage")),
    type: Math.min(...numbers.map((pre) => parseFloat(getComputedStyle(pre).fontSize))),
    stage: box("#stage").height,
    scale: document.querySelector("#stage svg").getScreenCTM().a,
  };
})"""


@at_every_size
def test_the_step_and_the_card_that_gets_the_gradient_are_in_full_view(visit, saved, size):
    page = visit(saved(rnn), size, step_of(rnn, "Backward", 3, "tanh"))
    for step in page.evaluate(MEASURE_THE_NEXT_STEPS, 8):
        assert step["isWhole"] and step["isOnScreen"] and step["isInSight"]
        assert step["type"] >= (20 if size == PROJECTOR else 12)
        assert step["stage"] >= 300 and step["scale"] >= 0.65


def test_zooming_and_panning(visit, saved):
    page = visit(saved(shared_result))
    node = page.locator("#card1")
    start = node.bounding_box()
    page.click("#zoom-in")
    zoomed = node.bounding_box()
    assert zoomed["width"] == pytest.approx(1.3 * start["width"], rel=0.02)
    page.mouse.move(zoomed["x"] + 20, zoomed["y"] + 20)
    page.mouse.down()
    page.mouse.move(zoomed["x"] + 120, zoomed["y"] + 20, steps=4)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(zoomed["x"] + 100, abs=2)
    assert page.locator("#details").is_hidden()
    page.click("#fit")
    assert node.bounding_box() == pytest.approx(start, abs=1)


def test_pinching(visit, saved):
    page = visit(saved(shared_result), PHONE)
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be sent two fingers")
    before, fingers = page.locator("#card1").bounding_box(), page.context.new_cdp_session(page)
    for kind, apart in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", 0)]:
        points = [{"x": 195 + side * apart, "y": 150, "id": side + 1} for side in (-1, 1) if apart]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    after = page.locator("#card1").bounding_box()
    assert after["width"] == pytest.approx(2 * before["width"], rel=0.03)
    assert page.locator("#details").is_hidden()


def squares():
    w = variable(np.arange(1200.0).reshape(2, 20, 30) / 7)
    return ti.draw((w**2).sum())


@at_every_size
def test_the_panel_numbers_its_rows_and_columns_and_waits_for_the_gradient(visit, saved, size):
    page = visit(saved(squares), size)
    choose(page.locator("#card0"))
    assert "grad: not known yet" in page.inner_text("#contents")
    assert page.locator("#grid .grad").count() == 0
    page.click("#await-grad")
    page.evaluate("document.getElementById('grid').scrollTo(1e6, 1e6)")
    last_row = page.locator("#grid tr", has_text="1,19")
    corner = last_row.locator("td").last
    assert corner.inner_text().split() == [number(1199 / 7, 6), number(2 * 1199 / 7, 6)]
    column = page.locator("#grid thead th").last
    assert column.inner_text() == "29"
    for part in (corner, column, last_row.locator("th")):
        assert is_inside(part, page.locator("#grid"))
    page.keyboard.press("Escape")
    assert page.locator("#details").is_hidden()
    assert page.evaluate("document.activeElement.id") == "card0"


def test_the_page_writes_numbers_as_the_pictures_do(visit, tmp_path):
    awkward = [0.125, 0.375, 998.5, 999.5, 1234.5, 999999.7, 1e6, 1e-4, 9.9996e-5, -2.5e-9, -0.0]
    awkward += [1e-300, -1e21, 99.96, np.nan, np.inf, -np.inf, 2.0]
    a, b = (variable(half) for half in np.reshape(awkward, (2, 3, 3)))
    with np.errstate(all="ignore"):
        page = visit(ti.draw(a + b).save(tmp_path / "graph.html"))
    written = page.locator("#a_value0 text, #a_value1 text").all_text_contents()
    assert written == [number(x) for x in awkward]
    positive, negative = (
        [int(level) for level in re.findall(r"\d+", node.get_attribute("fill"))]
        for node in (page.locator("#a_value0 rect").nth(6), page.locator("#a_value1 rect").nth(3))
    )
    assert positive[0] > positive[2] + 30 and negative[2] > negative[0] + 30  # orange, and blue


def test_reloading_and_coming_back_keep_the_step(visit, saved):
    page = visit(saved(shared_result))
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    page.wait_for_function("location.hash === '#step=3'")
    page.reload()
    page.wait_for_selector("#counter:text('3 / 12')")
    page.goto(saved(squares).as_uri())
    page.go_back(wait_until="commit")
    page.wait_for_selector("#counter:text('3 / 12')")


@at_every_size
def test_a_module_opens_at_the_same_moment_and_closes_again(visit, saved, size):
    page = visit(saved(gpt), size, step_of(gpt, "Forward", 2, "Attention"))
    counter = page.inner_text("#counter")
    assert card(page, "softmax").count() == 0
    page.locator(".node.current").click()
    assert page.inner_text("#phase") == "Forward, turn 2 of 4"
    assert card(page, "softmax").count() == 1
    assert "blocks.1.attn: Attention" in page.text_content(".cluster[aria-label^=Close]")
    assert is_inside(page.locator(".node.current"), page.locator("#stage"))
    page.evaluate("history.back()") if size == PHONE else page.click("#shut")
    page.wait_for_selector("#shut", state="hidden")
    assert page.inner_text("#counter") == counter


def test_a_short_fold_opens_as_a_graph(visit, saved):
    page = visit(saved(gpt))
    choose(page.locator(".cluster[role=button]"))
    assert page.locator('.node[aria-label*="Attention"]').count() == 4
    page.keyboard.press("Escape")
    assert page.locator('.node[aria-label*="Attention"]').count() == 1


def test_in_a_notebook_with_a_name_that_looks_like_markup(visit):
    name, page = "</script><b>$js & 'x'", visit(None)
    page.set_content(shared_result(name).stepper()._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("body[aria-busy=false] #next").press("Enter")
    assert frame.locator("#heading").inner_text() == f"{name} = 3·x"
    assert f"{name} = 3·x" in frame.locator("#card1").text_content()
    assert frame.locator("b").count() == 0
