"""The pad as its users meet it: one command, a browser, and requests that go wrong."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from digit_ink import PIXELS, as_mnist, with_flourishes
from digit_reader import new_network, read
from handwriting import HANDS, PLACINGS, strokes_on_screen

import nn

COMMAND = [sys.executable, str(Path(__file__).parents[2] / "examples" / "digit_pad.py")]
SEVEN = [[[100, 100], [300, 100], [180, 420]]]


@contextmanager
def running(folder, *options):
    """The pad's port, and what it printed while it started."""
    command = [*COMMAND, "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while not (found := re.search(r"127\.0\.0\.1:(\d+)", printed)):
                line = process.stdout.readline()
                assert line, f"the pad stopped after printing {printed!r}"
                printed += line
            yield int(found[1]), printed
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pad")


@pytest.fixture(scope="module")
def started(folder):
    pytest.importorskip("mlxtend")
    with running(folder, "--model", "pad.safetensors") as started:
        yield started


@pytest.fixture(scope="module")
def port(started):
    return started[0]


def send(port, body, method="POST", path="/read", headers=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)


def failure(folder, *options):
    result = subprocess.run(
        [*COMMAND, *options], cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert result.returncode and "Traceback" not in result.stderr
    assert "Training" not in result.stdout
    return result.stderr


def test_it_reports_held_out_accuracy(started):
    assert float(re.search(r"1,000 held-out digits: ([\d.]+)%", started[1])[1]) >= 97


def test_a_kept_model_gives_the_same_answers_with_no_training(port, folder):
    drawing = {"pen": 30, "strokes": SEVEN}
    with running(folder, "--model", "pad.safetensors") as (other, printed):
        assert "Training" not in printed
        assert send(other, drawing) == send(port, drawing)


def test_a_busy_port_is_named(port, folder):
    assert f"port {port} is in use" in failure(folder, "--port", str(port))


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--model", "notes.txt", "notes.txt"),
        ("--model", "nowhere/pad.safetensors", "folder does not exist"),
        ("--data", "nowhere", "not a folder"),
    ],
)
def test_wrong_paths_are_named_and_nothing_is_overwritten(tmp_path, option, value, cause):
    (tmp_path / "notes.txt").write_text("my notes")
    assert cause in failure(tmp_path, "--port", "0", option, value)
    assert (tmp_path / "notes.txt").read_text() == "my notes"


@pytest.mark.parametrize("strokes", [[], [[]], [[[5, 5]]], [[[5, 5], [7, 6]], [[300, 300]]]])
def test_an_empty_pad_or_a_dot_predicts_nothing(port, strokes):
    assert send(port, {"pen": 30, "strokes": strokes}) == (200, {"digit": None})


BAD_REQUESTS = {
    "empty": ((b"",), 400, "not JSON"),
    "bytes": ((b"\xff\x00\x01",), 400, "not JSON"),
    "nested": ((b"[" * 100_000,), 400, "not JSON"),
    "list": (([1, 2],), 400, "not a drawing"),
    "flat": (({"pen": 3, "strokes": [1, 2]},), 400, "not a drawing"),
    "pen": (({"pen": -1, "strokes": SEVEN},), 400, "pen"),
    "text": (({"pen": 3, "strokes": [[["1", "2"]]]},), 400, "two numbers"),
    "triple": (({"pen": 3, "strokes": [[[1, 2, 3]]]},), 400, "two numbers"),
    "nan": (({"pen": 3, "strokes": [[[0, 0], [np.nan, 2]]]},), 400, "two numbers"),
    "far": (({"pen": 3, "strokes": [[[0, 0], [10**400, 2]]]},), 400, "two numbers"),
    "points": (({"pen": 3, "strokes": [[[1, 2]] * 4001]},), 413, "4,000 points"),
    "large": ((b" " * 10_000_000,), 413, "200,000 bytes"),
    "length": ((b"{}", "POST", "/read", {"Content-Length": "-1"}), 411, "Content-Length"),
    "path": (({}, "POST", "/other"), 404, "/read"),
    "file": ((b"", "GET", "/pad.safetensors"), 404, "the pad is at /"),
    "method": (({}, "PUT"), 405, "POST"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_refused_and_the_server_goes_on(port, name):
    arguments, expected, cause = BAD_REQUESTS[name]
    status, reply = send(port, *arguments)
    assert status == expected and cause in reply["error"]
    assert send(port, {"pen": 30, "strokes": SEVEN})[1]["digit"] == 7


def test_a_silent_client_holds_nobody_up(port):
    with socket.create_connection(("127.0.0.1", port)):
        assert send(port, {"pen": 30, "strokes": SEVEN})[1]["digit"] == 7


def test_a_drawing_is_framed_as_in_mnist_whatever_its_size_and_place():
    seven = np.array(SEVEN[0], float)
    image = as_mnist([seven], 30)
    assert image @ PIXELS / image.sum() == pytest.approx(14 + 14j, abs=0.05)
    assert np.ptp(PIXELS[image > 0.5].imag) + 1 == pytest.approx(20, abs=1)
    np.testing.assert_allclose(as_mnist([seven / 5 + 600], 6), image, atol=1e-4)
    np.testing.assert_array_equal(as_mnist([seven, np.array([[800.0, 800]])], 30), image)


def test_a_six_is_turned_into_a_curled_nine_about_its_centre():
    six = np.array([[50, 0], [0, 70], [30, 100], [60, 70], [10, 55]], float)
    X, y = with_flourishes(
        np.tile(as_mnist([six], 8), (9, 1)), np.full(9, 6), np.random.default_rng(0)
    )
    np.testing.assert_allclose(X[y == 9][0], as_mnist([-six], 8), atol=1e-4)


def test_the_gradient_shown_is_that_of_the_log_odds():
    model = nn.MLP([784, 192, 96, 10])
    model.load_state_dict(new_network().state_dict())
    image = as_mnist([np.array(SEVEN[0], float)], 30).astype(float)
    move = np.random.default_rng(0).normal(0, 1e-7, image.shape)
    after, before = (
        np.log(p / (1 - p)) for p, _ in (read(model, image + s * move) for s in (1, -1))
    )
    np.testing.assert_allclose(read(model, image)[1] @ move, (after - before) / 2, rtol=1e-5)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        # Otherwise each move of the pointer waits for the next frame.
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-frame-rate-limit"])


@contextmanager
def opened(browser, port, **options):
    page, errors = browser.new_page(**options), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"http://127.0.0.1:{port}/")
    yield page
    page.close()
    assert not errors


def verdict(page):
    return page.locator("#verdict[aria-busy=false]").text_content()


def draw(page, path, placing, rng, lift=True):
    page.locator("#clear").dispatch_event("click")
    page.locator("#pen").fill(str(placing[-1]))
    for first, *others in strokes_on_screen(page, path, placing, rng):
        page.mouse.move(*first)
        page.mouse.down()
        for point in others:
            page.mouse.move(*point)
        if lift:
            page.mouse.up()


def pixels(page, name):
    return page.evaluate(
        "id => [...document.getElementById(id).getContext('2d').getImageData(0, 0, 28, 28).data]",
        name,
    )


def test_it_reads_nine_in_ten_freehand_digits(browser, port):
    rng, wrong = np.random.default_rng(0), []
    with opened(browser, port) as page:
        for k, hand in enumerate(HANDS):
            for digit, path in enumerate(hand):
                draw(page, path, PLACINGS[(k + digit) % len(PLACINGS)], rng)
                if verdict(page) != f"It reads {digit}":
                    wrong.append((k, digit, verdict(page)))
    assert len(wrong) <= len(HANDS), wrong


def test_it_reads_while_the_pen_is_down_and_forgets_on_undo(browser, port):
    with opened(browser, port) as page:
        assert page.text_content("#verdict") == "Nothing to read yet"
        draw(page, HANDS[0][3], PLACINGS[0], np.random.default_rng(0), lift=False)
        assert verdict(page) == "It reads 3"
        page.mouse.up()
        percents = [float(text[:-1]) for text in page.locator("#bars span").all_text_contents()]
        assert np.argmax(percents) == 3 and sum(percents) == pytest.approx(100, abs=0.5)
        for_three = pixels(page, "gradient")
        page.locator("#bars button").nth(8).click()
        assert any(for_three) and pixels(page, "gradient") != for_three
        page.click("#undo")
        assert verdict(page) == "Nothing to read yet"
        assert not any(page.locator("#bars span").all_text_contents() + pixels(page, "gradient"))


def test_a_finger_draws_on_a_narrow_screen(browser, port):
    with opened(browser, port, viewport={"width": 360, "height": 640}, has_touch=True) as page:
        screen = page.context.new_cdp_session(page)
        (stroke,) = strokes_on_screen(page, HANDS[0][2], PLACINGS[0], np.random.default_rng(0))
        for i, (x, y) in enumerate(stroke):
            touch = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
            screen.send("Input.dispatchTouchEvent", touch)
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert verdict(page) == "It reads 2"
        assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, 360]
