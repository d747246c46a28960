"""The pad as its users meet it: one command, a browser, and requests that go wrong."""

import io
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from threading import Thread

import digit_pad
import numpy as np
import pytest
from digit_ink import PIXELS, as_image
from digit_pen import FOLDS, load_drawings
from digit_reader import load_network, new_network, read
from digit_server import PadServer
from handwriting import HANDS, PLACINGS, strokes_of

import nn

SEVEN = [[[100, 100], [300, 100], [180, 420]]]
FOUR = [[[300, 100], [120, 360], [420, 360]], [[320, 120], [320, 520]]]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("pad") / "pad.safetensors"


@pytest.fixture(scope="module")
def started(kept):
    """The pad's port, and what it printed while it started."""
    pytest.importorskip("mlxtend")
    command = [sys.executable, digit_pad.__file__, "--port", "0", "--fold", "0", "--model", kept]
    with subprocess.Popen(command, cwd=kept.parent, stdout=subprocess.PIPE) as process:
        try:
            printed = ""
            while not (found := re.search(r"127\.0\.0\.1:(\d+)", printed)):
                line = process.stdout.readline().decode(errors="replace")
                assert line, f"the pad stopped after printing {printed!r}"
                printed += line
            yield int(found[1]), printed
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def port(started):
    return started[0]


@contextmanager
def serving(server, model):
    server.answer = partial(digit_pad.answer, model)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()


def send(port, body, method="POST", path="/read", headers=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)


def digit_in(port, strokes, pen=30):
    strokes = [np.asarray(stroke).tolist() for stroke in strokes]
    return send(port, {"pen": pen, "strokes": strokes})[1]["digit"]


@pytest.fixture
def failure(tmp_path, monkeypatch, capsys):
    def failure(*options):
        monkeypatch.setattr(sys, "argv", ["digit_pad.py", *options])
        with pytest.raises(SystemExit) as caught:
            digit_pad.main()
        assert "Training" not in capsys.readouterr().out
        return caught.value.code

    monkeypatch.chdir(tmp_path)
    return failure


def test_it_reports_held_out_accuracy(started):
    assert float(re.search(r"1,000 held-out digits: ([\d.]+)%", started[1])[1]) >= 97
    found = re.search(r"1,499 digits by unseen writers: ([\d.]+)% .*: ([\d.]+)%", started[1])
    assert float(found[1]) >= 97 and float(found[2]) >= 92


def test_a_fold_shares_no_writer_with_the_training_set():
    seen, unseen = ({drawing.writer for drawing in part} for part in load_drawings(FOLDS - 1))
    assert (len(seen), len(unseen), len(seen | unseen)) == (24, 6, 30)


def test_it_reads_unseen_writers_with_the_strokes_reversed_and_a_stray_mark(port):
    right = [
        digit_in(port, [[[800, 790], [808, 790]], *(2 * np.array(s[::-1]) for s in strokes[::-1])])
        == digit
        for digit, strokes, _ in load_drawings(0)[1][::15]
    ]
    assert np.mean(right) >= 0.97


@pytest.mark.parametrize("start", [[250, 400], [200, 500], [150, 600], [260, 680], [100, 450]])
def test_a_one_may_have_a_long_upstroke(port, start):
    assert digit_in(port, [[start, [480, 100], [470, 700]]]) == 1


def test_a_kept_model_gives_the_same_answers_with_no_training(port, kept, capsys):
    drawing = {"pen": 30, "strokes": SEVEN}
    with PadServer(0) as server, serving(server, digit_pad.network(None, None, kept)) as other:
        assert "Training" not in capsys.readouterr().out
        ours, theirs = (send(p, drawing)[1]["probabilities"] for p in (other, port))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_model_of_the_first_release_still_opens(tmp_path, capsys):
    old, image = nn.MLP([784, 192, 96, 10], rng=1, dtype=np.float32), as_image(SEVEN)
    nn.save(old, tmp_path / "old")
    np.testing.assert_array_equal(
        read(load_network(tmp_path / "old"), image)[1], read(old, image)[1]
    )
    assert "0.1.0" in capsys.readouterr().out


def test_without_mlxtend_it_trains_on_the_strokes_and_says_so(monkeypatch, capsys):
    few = load_drawings()[0][:250]
    monkeypatch.setitem(sys.modules, "mlxtend", None)
    monkeypatch.setattr(digit_pad, "STEPS", 40)
    monkeypatch.setattr(digit_pad, "load_drawings", lambda fold: (few, []))
    assert digit_pad.answer(digit_pad.trained(None, None), few[0].strokes, 1)["digit"] == 0
    assert "pip install mlxtend" in capsys.readouterr().out


def test_a_busy_port_is_named(port, failure):
    assert f"port {port} is in use" in failure("--port", str(port))


def test_a_kept_model_is_not_tested_on_writers_that_it_may_know(port, kept, failure):
    assert "may have seen" in failure("--port", "0", "--fold", "1", "--model", str(kept))


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--model", "notes.txt", "notes.txt"),
        ("--model", "nowhere/pad.safetensors", "folder does not exist"),
        ("--data", "nowhere", "not a folder"),
    ],
)
def test_wrong_paths_are_named_and_nothing_is_overwritten(tmp_path, failure, option, value, cause):
    (tmp_path / "notes.txt").write_text("my notes")
    assert cause in failure("--port", "0", option, value)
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
    assert digit_in(port, SEVEN) == 7


def test_a_silent_client_holds_nobody_up(port):
    with socket.create_connection(("127.0.0.1", port)):
        assert digit_in(port, SEVEN) == 7


def test_a_drawing_is_framed_as_in_mnist_whatever_its_size_and_place():
    image = as_image(SEVEN, 30)
    assert image @ PIXELS / image.sum() == pytest.approx(14 + 14j, abs=0.5)  # as MNIST rounds
    assert np.ptp(PIXELS[image > 0.5].imag) + 1 == pytest.approx(20, abs=1)
    np.testing.assert_allclose(as_image((np.array(SEVEN) / 5 + 600).tolist(), 6), image, atol=1e-4)


@pytest.mark.parametrize(
    "marks",
    [
        [[[800, 800]]],
        [[[800, 800], [808, 800]]],
        [[[700, 20], [740, 60]]],
        [[[800, 800], [808, 800]], [[804, 790], [804, 810]], [[5, 830], [13, 830]]],
    ],
)
def test_stray_marks_are_left_out(marks):
    small = (np.array(SEVEN) / 3).tolist()
    np.testing.assert_array_equal(as_image(marks + small, 30), as_image(small, 30))


def test_a_digit_in_many_short_strokes_loses_none():
    points = np.concatenate([np.linspace(*SEVEN[0][:2], 6), np.linspace(*SEVEN[0][1:], 9)[1:]])
    dashes = [points[i : i + 2].tolist() for i in range(len(points) - 1)]
    np.testing.assert_allclose(as_image(dashes, 30), as_image(SEVEN, 30), atol=1e-4)


def test_the_gradient_shown_is_that_of_the_log_odds():
    model, image = new_network(np.float64), as_image(SEVEN).astype(float)
    move = np.random.default_rng(0).normal(0, 1e-7, image.shape)
    after, before = (
        np.log(p / (1 - p)) for p, _ in (read(model, image + s * move) for s in (1, -1))
    )
    np.testing.assert_allclose(read(model, image)[1] @ move, (after - before) / 2, rtol=1e-5)


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(has_touch=True)
        page.set_default_timeout(15_000)
        yield page


@contextmanager
def opened(page, port, size=(800, 600)):
    errors = []
    page.on("pageerror", note := lambda error: errors.append(error))
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.emulate_media(forced_colors="none", color_scheme="dark")
    page.goto(f"http://127.0.0.1:{port}/")
    yield page
    page.remove_listener("pageerror", note)
    assert not errors


def verdict(page):
    return page.locator("#verdict[aria-busy=false]").text_content()


def on_screen(page, stroke):
    box = page.locator("#pad").bounding_box()
    return (np.array(stroke) * box["width"] / 840 + [box["x"], box["y"]]).tolist()


def draw(page, strokes, lift=True):
    for stroke in strokes:
        first, *others = on_screen(page, stroke)
        page.mouse.move(*first)
        page.mouse.down()
        for point in others:
            page.mouse.move(*point, steps=2)
        if lift:
            page.mouse.up()


def has_ink(page, name):
    return page.locator(name).evaluate(
        "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(x => x)"
    )


def test_it_reads_freehand_digits_in_other_styles(tab, port):
    rng, wrong = np.random.default_rng(0), []
    with opened(tab, port) as page:
        for k, hand in enumerate(HANDS):
            for digit, path in enumerate(hand):
                placing = PLACINGS[(k + digit) % len(PLACINGS)]
                strokes = [840 * stroke for stroke in strokes_of(page, path, placing, rng)]
                if digit_in(port, strokes, pen=placing[-1]) != digit:
                    wrong.append(path)
    assert len(wrong) <= 1, wrong


def test_it_reads_while_the_pen_is_down_and_forgets_on_undo(tab, port):
    with opened(tab, port) as page:
        assert page.text_content("#verdict") == "Nothing to read yet"
        draw(page, SEVEN, lift=False)
        assert verdict(page) == "It reads 7"
        page.mouse.up()
        percents = [float(text[:-1]) for text in page.locator("#bars span").all_text_contents()]
        assert np.argmax(percents) == 7 and sum(percents) == pytest.approx(100, abs=0.5)
        gradient = partial(page.locator("#gradient").evaluate, "canvas => canvas.toDataURL()")
        for_seven = gradient()
        page.locator("#bars button").nth(8).click()
        assert has_ink(page, "#gradient") and gradient() != for_seven
        page.click("#undo")
        assert verdict(page) == "Nothing to read yet" and not has_ink(page, "#gradient")
        assert not any(page.locator("#bars span").all_text_contents())


@pytest.mark.usefixtures("started")
def test_it_clears_waits_and_recovers_while_the_server_restarts(tab, kept):
    model, first = load_network(kept), PadServer(0)
    with serving(first, model) as port, opened(tab, port) as page:
        draw(page, FOUR)
        assert verdict(page) == "It reads 4"
        first.shutdown()
        first.server_close()
        with PadServer(port) as second:  # it listens, but does not answer, as while it trains
            page.click("#clear")
            assert "4" not in page.text_content("#verdict") and not has_ink(page, "#image")
            draw(page, SEVEN)
            page.get_by_text("Waiting").wait_for()
            with serving(second, model):
                assert verdict(page) == "It reads 7"
        page.click("#clear")  # with no server at all
        draw(page, FOUR)
        page.get_by_text("Waiting").wait_for()
        with PadServer(port) as third, serving(third, model):
            assert verdict(page) == "It reads 4"


def test_a_selection_does_not_turn_strokes_into_dots(tab, port):
    with opened(tab, port) as page:
        page.locator("h1").hover(position={"x": 2, "y": 10})
        page.mouse.down()
        page.locator("#maps").hover()
        page.mouse.up()
        for _ in range(2):
            assert page.evaluate("String(getSelection())")
            draw(page, SEVEN)
            assert verdict(page) == "It reads 7"
            page.click("#clear")
            page.keyboard.press("ControlOrMeta+a")


def test_a_finger_draws_and_its_next_tap_counts(tab, port):
    with opened(tab, port, (360, 640)) as page:
        screen, clear = page.context.new_cdp_session(page), page.locator("#clear").bounding_box()

        def touch(points):
            start = time.time()
            kinds = ["touchStart", *["touchMove"] * (len(points) - 1), "touchEnd"]
            for i, kind in enumerate(kinds):
                fingers = [{"x": x, "y": y} for x, y in points[i : i + 1]]
                event = {"type": kind, "touchPoints": fingers, "timestamp": start + i / 200}
                screen.send("Input.dispatchTouchEvent", event)

        flick = on_screen(page, np.linspace([400, 100], [380, 700], 6))
        touch(flick)
        touch([(clear["x"] + 10, clear["y"] + 10)])
        page.get_by_text("Nothing to read").wait_for()
        assert not has_ink(page, "#pad")
        touch(on_screen(page, SEVEN[0]))
        assert verdict(page) == "It reads 7" and page.evaluate("scrollY") == 0


def test_the_pad_clear_and_the_answer_fit_on_any_screen(tab, port):
    with opened(tab, port) as page:
        for width, height in [(320, 480), (390, 660), (568, 260), (667, 330), (844, 390)]:
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            for name in ("#pad", "#clear", "#verdict"):
                box = page.locator(name).bounding_box()
                assert box["y"] + box["height"] <= height, (width, name)


def test_the_ink_shows_in_high_contrast(tab, port):
    from PIL import Image  # matplotlib brings it

    with opened(tab, port, (400, 600)) as page:
        draw(page, SEVEN)
        page.emulate_media(forced_colors="active")
        assert verdict(page) == "It reads 7"
        for name in ("#pad", "#image"):
            shot = np.array(Image.open(io.BytesIO(page.locator(name).screenshot())).convert("L"))
            assert np.ptp(shot[8:-8, 8:-8]) > 150
