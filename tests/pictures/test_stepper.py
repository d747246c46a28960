import shutil

import numpy as np
import pytest

import nn
import tinygrad_it as ti

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs the chromium browser")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))
    yield page
    page.close()
    assert not problems


def shared_result(name="h"):
    x = ti.Tensor(2.0, requires_grad=True)
    h = 3 * x
    h.name = name
    return ti.draw(h * h + 2 * h)


def row(page):
    return " ".join(page.locator("#row pre, #row .sign").all_inner_texts())


def test_stepping_through_both_passes(page, tmp_path):
    page.goto(shared_result().save(tmp_path / "graph.html").as_uri())
    place = page.locator("#a_value1").bounding_box()
    seen = []
    for _ in range(11):
        page.keyboard.press("ArrowRight")
        seen.append((row(page), page.locator("#a_grad1.unknown").count()))
    assert seen == [  # the row of numbers, and whether the gradient of h is still hidden
        ("2 → 6", 1),
        ("6 → 36", 1),
        ("6 → 12", 1),
        ("36 12 → 48", 1),
        ("", 1),
        ("1 × 1 = 1", 1),
        ("1 × 1 = 1", 1),
        ("1 × 2 = 2 2", 1),
        ("1 × 6 = 6 2 + this = 8", 1),
        ("1 × 6 = 6 8 + this = 14", 0),
        ("14 × 3 = 42", 0),
    ]
    assert page.locator("#a_value1").bounding_box() == place
    page.click("#back")
    page.click("#back")
    assert row(page) == "1 × 6 = 6 2 + this = 8"
    assert page.locator("#a_grad1.unknown").count() == 1
    page.keyboard.press("End")
    assert page.locator(".unknown, .waiting").count() == 0


def test_pan_zoom_and_all_the_numbers(page, tmp_path):
    w = ti.Tensor(np.arange(1200.0).reshape(40, 30) / 7, requires_grad=True)
    page.goto(ti.draw((w**2).sum()).save(tmp_path / "graph.html").as_uri())
    card = page.locator("#card0")
    start = card.bounding_box()
    page.click("#zoom-in")
    zoomed = card.bounding_box()
    assert zoomed["width"] == pytest.approx(1.3 * start["width"], rel=0.02)
    page.mouse.move(600, 200)
    page.mouse.down()
    page.mouse.move(700, 200, steps=4)
    page.mouse.up()
    assert card.bounding_box()["x"] == pytest.approx(zoomed["x"] + 100, abs=2)
    assert page.locator("#details").is_hidden()
    page.click("#fit")
    card.click()
    value, gradient = (text.split() for text in page.locator("#details pre").all_inner_texts())
    np.testing.assert_allclose(np.array(value, float), w.data.ravel(), rtol=1e-5)
    np.testing.assert_allclose(np.array(gradient, float), 2 * w.data.ravel(), rtol=1e-5)


def test_a_shared_weight_adds_up_over_every_turn_of_a_folded_loop(page, tmp_path):
    w, h = ti.Tensor(0.5, requires_grad=True), ti.Tensor(0.3)
    model = nn.MLP([1, 2, 1], "tanh", rng=0)
    for _ in range(30):
        h = np.sin(h + w)
    loss = model(h[None]).sum()
    page.goto(ti.draw(loss, depth=0).save(tmp_path / "graph.html").as_uri())
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    loss.backward()
    assert page.inner_text("#phase") == "Backward, turn 1 of 30"
    assert "30 of 30 contributions" in page.inner_text("#row")
    assert row(page).endswith(f"= {w.grad:.4g}")


def test_a_large_graph_opens_readable_and_keeps_the_marked_card_in_sight(page, tmp_path):
    h = ti.Tensor(0.5, requires_grad=True)
    for f in (np.sin, np.exp, np.cos, np.tanh, np.sinh, np.sqrt, np.arctan, np.cosh):
        h = f(h) * 2 + 1
    page.goto(ti.draw(h).save(tmp_path / "graph.html").as_uri())
    stage = page.locator("#stage").bounding_box()
    for _ in range(24):
        page.keyboard.press("ArrowRight")
        card = page.locator(".node.current").bounding_box()
        assert card["width"] > 50 and 0 <= card["x"] <= stage["width"] - card["width"]
    outline = page.locator(".node.current path").first
    assert outline.evaluate("path => getComputedStyle(path).strokeWidth") == "3.5px"


def test_in_a_notebook_with_a_name_that_looks_like_markup(page):
    name = "</script><b>$js & 'x'"
    page.set_content(shared_result(name).stepper()._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator("#heading").inner_text() == f"{name} = 3·x"
    assert frame.locator("b").count() == 0
