"""The playground in Chromium, as a reader meets it."""

import re
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

PROGRAMS = sorted((Path(__file__).parents[2] / "playground" / "programs").glob("*.py"))
SQUARE = "import tinygrad_it as ti\nw = ti.Tensor(1.5, requires_grad=True)\nloss = w * w\n"
PHONE = {"viewport": {"width": 375, "height": 640}, "is_mobile": True, "has_touch": True}


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def number(reader, text):
    return reader[".cm-content .number"].get_by_text(text, exact=True).first


def drag(reader, text, pixels):
    (x, y), mouse = middle(number(reader, text)), reader.page.mouse
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + pixels, y, steps=5)
    mouse.up()


def card(reader, title):
    return reader.stepper.get_by_role("button", name=title, exact=True)


def test_the_first_visit_shows_every_view_and_asks_no_other_host(new_reader, site):
    reader, asked = new_reader(), []
    reader.page.context.on("request", lambda request: asked.append(request.url))
    reader.open()
    expect(reader["#progress"]).to_be_visible()
    expect(card(reader, "w")).to_contain_text("-1.32")
    expect(reader["#cover"]).to_be_hidden()
    expect(reader["#text"]).to_contain_text("∂loss/∂w = -1.3177")
    for tab, words in {"Derivation": "∂loss/∂w = ", "Diagnosis": "Found nothing wrong"}.items():
        reader.page.get_by_role("tab", name=tab).click()
        expect(reader.page.get_by_role("tabpanel", name=tab)).to_contain_text(words)
    assert [url for url in asked if not url.startswith((site.address, "data:"))] == []


def test_each_starter_does_what_its_comment_says(new_reader):
    reader = new_reader().open()
    for path in PROGRAMS:
        reader["#programs"].select_option(path.stem[2:])
        expect(reader[".cm-line"].first).to_have_text(path.read_text("utf-8").splitlines()[0])
        expect(reader.settle()["#cover"]).to_be_hidden()
        expect(reader["#error"]).to_be_hidden()
    for name, before, (old, new), after in [
        ("perceptron", "a mistake", ("-0.8", "0.8"), "no mistake"),
        ("xor", "1 xor 1 = 0.00", ("4, 0, 150", "3, 0, 150"), "1 xor 1 = 0.50"),
        ("vanishing", "nothing wrong", ("depth = 4", "depth = 12"), "vanish"),
        ("marble", " 80  -1.89", ("0.10, 0.5", "0.10, 0.9"), re.compile(r" 80 +-?0\.0")),
        ("nan", "program.py:12: surprise", ("w - 0.3", "w - 0.1"), "nothing wrong"),
        ("exercise", "4 of 6 marks", ("z1**2)", "y1**2)"), "5 of 6 marks"),
    ]:
        reader["#programs"].select_option(name)
        view = reader["#diagnosis-text" if name in ("vanishing", "nan") else "#text"]
        expect(view).to_contain_text(before)
        source = next(path for path in PROGRAMS if name in path.name).read_text("utf-8")
        reader.run(source := source.replace(old, new))
        expect(view).to_contain_text(after)
    assert "6 of 6 marks" in reader.run(source.replace("t0: d0", "t0: -d0"))


@pytest.mark.parametrize(
    "ending, root",
    [
        ("later = loss + 1", "loss = w·w"),
        ("cost = loss + 1\ndel loss", "cost = u + 1"),
        ("def f():\n inner = w + 2\n ti.draw(inner)\nf()", "inner = w + 2"),
    ],
)
def test_what_is_drawn(reader, ending, root):
    reader.run(SQUARE + ending)
    expect(reader.stepper.locator(".node[role=button]").last).to_have_attribute("aria-label", root)


def test_a_program_with_no_graph_and_no_memory_of_the_last(reader):
    reader.run("import numpy as np\nnp.set_printoptions(precision=1)\nleft_over = 1")
    code = "import numpy as np\nprint('left_over' in dir(), np.array([0.125]), end='')"
    assert reader.run(code) == "False [0.125]"
    expect(reader["#cover"]).to_contain_text("no graph")


# Numbers


def test_the_picture_follows_a_drag_and_one_undo_takes_it_back(reader):
    reader.run(SQUARE)
    (x, y), mouse = middle(number(reader, "1.5")), reader.page.mouse
    mouse.move(x, y)
    mouse.down()
    for pixels, value, gradient in (44, "2", "4"), (-164, "-0.5", "-1"):
        mouse.move(x + pixels, y, steps=5)
        expect(card(reader, "w")).to_contain_text(re.compile(rf"{value}\s*grad\s*{gradient}\s*$"))
    mouse.up()
    assert reader.code == SQUARE.replace("1.5", "-0.5")
    reader[".cm-content"].press("ControlOrMeta+z")
    assert reader.code == SQUARE


def test_a_drag_keeps_the_step_and_the_zoom(reader):
    reader.run(SQUARE)
    expect(card(reader, "loss = w·w")).to_contain_text("2.25")
    for button in "#back", "#zoom-out":
        reader.stepper.locator(button).click()
    width = card(reader, "w").bounding_box()["width"]
    step = reader.stepper.locator("#counter").text_content()
    drag(reader, "1.5", 44)
    expect(card(reader, "loss = w·w")).to_contain_text(re.compile(r"value\s*4\s"))
    assert reader.stepper.locator("#counter").text_content() == step
    assert card(reader, "w").bounding_box()["width"] == pytest.approx(width, rel=0.02)
    reader.stepper.locator("#last").click()


@pytest.mark.parametrize(
    "before, keys, after",
    [
        ("0.10", ["Alt+ArrowUp"], "0.11"),
        ("3", ["Alt+Shift+ArrowUp"], "13"),
        ("-0.1", ["Alt+ArrowUp"], "0.0"),
        ("0.0", ["Alt+ArrowDown"] * 2, "-0.2"),
        ("1e-3", ["Alt+ArrowUp"], "2e-3"),
        ("-2.", ["Alt+ArrowUp"], "-1.9"),
        ("3-1", ["Alt+ArrowUp"], "3-2"),
        ("0 ** 2", ["ArrowLeft"] * 5 + ["Alt+ArrowDown"] * 2, "(-2) ** 2"),
    ],
)
def test_keys_change_a_number_in_its_last_place(reader, before, keys, after):
    reader.write(f"print({before})")
    for key in ["ArrowLeft", *keys]:
        reader.page.keyboard.press(key)
    assert reader.code == f"print({after})"
    assert reader.settle()["#text"].text_content() == f"{eval(after)}\n"


def test_only_decimal_numbers_are_draggable_and_a_click_still_edits_one(reader):
    reader.write("w2 = 0x10, 1_000, 2j, '3', 45  # 6")
    expect(reader[".cm-content .number"]).to_have_text(["45"])
    number(reader, "45").click()
    reader.page.keyboard.type("0")
    assert "405" in reader.code


@pytest.mark.parametrize("width, height", [(375, 640), (320, 560), (740, 340)])
def test_on_a_phone_a_finger_drags_a_number_in_sight_of_the_picture(new_reader, width, height):
    reader = new_reader(**PHONE | {"viewport": {"width": width, "height": height}}).open()
    expect(reader["#cover"]).to_be_hidden()
    x, y = middle(number(reader, "0.8"))
    screen = reader.page.context.new_cdp_session(reader.page)
    for kind, pixels in ("Start", 0), ("Move", 20), ("Move", 36), ("Move", 60), ("End", None):
        points = [] if pixels is None else [{"x": x + pixels, "y": y}]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(card(reader, "w")).to_contain_text("1.5")
    for part in card(reader, "w"), reader.stepper.locator("#next"), reader["#share"]:
        expect(part).to_be_in_viewport(ratio=0.99)
    assert reader.page.evaluate("document.documentElement.scrollWidth") == width

    reader.run("1 / 0")
    expect(reader["#error"]).to_be_in_viewport()
    reader.run(SQUARE)
    expect(reader["#picture-tab"]).to_have_attribute("aria-selected", "true")


# Errors and endless loops


@pytest.mark.parametrize(
    "code, line, words",
    [
        ("a = 1\nb = (\n", 2, "SyntaxError"),
        ("def f():\n    return 1 / 0\nf()", 2, "ZeroDivisionError"),
        (SQUARE + "ti.Tensor([1, 2]) + ti.Tensor([1, 2, 3])", 4, "(2,)"),
        (SQUARE + "((w - w) ** 2).sqrt().backward()", 4, "its gradient is NaN"),
        ("a = 1\nimport matplotlib", 2, "the playground has no matplotlib"),
        ("import nn\nnn.plot_history", 2, "the playground has no matplotlib"),
        ("def f():\n    f()\nf()", 2, "RecursionError"),
        ("input()", 1, "EOFError"),
        ("raise SystemExit(3)", 1, "SystemExit: 3"),
    ],
)
def test_an_error_points_to_its_line(reader, code, line, words):
    reader.run(code)
    expect(reader["#error"]).to_contain_text(words)
    expect(reader[".cm-line.fault"]).to_have_text(code.splitlines()[line - 1])
    reader.page.get_by_role("button", name=f"Line {line}", exact=True).click()
    expect(reader[".cm-activeLineGutter"]).to_have_text(str(line))
    reader.run("pass")
    expect(reader[".cm-line.fault, #error:visible"]).to_have_count(0)


@pytest.mark.parametrize("body", ["pass", "print('again')"])
def test_an_endless_loop_is_stopped_and_keeps_what_it_printed(reader, body):
    reader.write(f"print('before')\nwhile True: {body}")
    reader.page.keyboard.press("ControlOrMeta+Enter")
    expect(reader["#text"]).to_contain_text("before")
    reader["#stop"].click()
    expect(reader["#status"]).to_have_text("Stopped")
    expect(reader["#text"]).to_contain_text("before")
    assert reader.run("print('after')") == "after\n"


def test_run_replaces_a_program_that_does_not_end(reader):
    reader.write("print('looping')\nwhile True: pass")
    reader["#run"].click()
    expect(reader["#text"]).to_contain_text("looping")
    assert reader.run("print('mended')") == "mended\n"


def test_long_output_keeps_its_start_and_its_end(reader):
    printed = reader.run("for i in range(20_000): print(i)")
    assert printed.startswith("0\n1\n") and printed.endswith("19999\n") and "too much" in printed


def test_a_crash_of_python_is_told_and_survived(reader):
    reader.run("t = ()\nfor _ in range(10**6): t = (t,)\ndel t")
    expect(reader["#error"]).to_contain_text("Python crashed")
    assert reader.run("print('back')") == "back\n"


def test_a_failed_download_can_be_tried_again(new_reader):
    reader = new_reader()
    reader.page.route("**/python.bin*", lambda route: route.fulfill(status=503))
    expect(reader.open()["#cover"]).to_contain_text("could not be downloaded")
    reader.page.unroute_all()
    reader["#run"].click()
    expect(reader["#cover"]).to_be_hidden()


# Links and drafts


def test_a_link_carries_the_program_and_runs_only_on_run(reader, new_reader):
    reader.write(code := SQUARE + "print('ran: θ ≤ 🙂')")
    reader["#share"].click()
    other = new_reader()
    other.page.goto(reader["#notice input"].input_value())
    for _ in range(2):
        expect(other["#notice"]).to_contain_text("came from a link")
        assert other.code == code
        expect(other["#progress"]).to_be_hidden()
        drag(other, re.search(r"\d\.\d", code)[0], 12)
        assert other.code != code and other.settle()["#text"].text_content() == ""
        code = other.code
        other.page.reload()
    other["#run"].click()
    expect(other["#text"]).to_have_text("ran: θ ≤ 🙂")


def test_a_reload_and_a_link_lose_nothing(new_reader):
    reader = new_reader().open("yours")
    reader.run(SQUARE)
    expect(reader["#cover"]).to_be_hidden()
    reader.stepper.locator("#first").click()
    reader["#derivation-tab"].click()
    reader.page.wait_for_function("() => history.state.tab === 'derivation'")
    reader.page.reload()
    expect(reader["#derivation"]).to_contain_text("loss = w·w")
    expect(reader["#cover"]).to_be_hidden()
    expect(reader["#derivation"]).to_be_visible()
    expect(reader.stepper.locator("#counter")).to_have_text(re.compile("^0 /"))

    reader.follow_link("# Homework\n").write("# Homework, begun")
    reader.open()  # the bare address opens the reader's own last program
    expect(reader["#notice"]).to_be_hidden()
    assert reader.code == SQUARE
    reader["#programs"].select_option(label="Homework, begun (edited)")
    expect(reader["#notice"]).to_contain_text("has your edits")
    reader["#reset"].click()
    assert reader.code == "# Homework\n"
    reader.page.get_by_role("button", name="Undo").click()
    assert reader.code == "# Homework, begun"


def test_a_draft_that_never_ended_waits_for_run_after_a_reload(new_reader):
    reader = new_reader().open("yours").settle()
    reader.write(code := "print('looping')\nwhile True: pass")
    reader["#run"].click()
    expect(reader["#text"]).to_contain_text("looping")
    reader.page.reload()
    expect(reader["#cover"]).to_contain_text("Press Run")
    assert reader.code == code


def test_two_tabs_share_a_draft(new_reader):
    first = new_reader().open("yours")
    second = new_reader(first.page.context).open("yours")
    first.write("# from the first tab")
    expect(second[".cm-content"]).to_have_text("# from the first tab")


def test_a_browser_that_stores_nothing_says_so(new_reader):
    reader = new_reader()
    reader.page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    reader.open("yours").write("# mine")
    expect(reader["#notice"]).to_contain_text("will not keep your edits")
    reader["#programs"].select_option("xor")
    expect(reader[".cm-content"]).to_contain_text("XOR")
    reader["#programs"].select_option("yours")
    expect(reader[".cm-content"]).to_have_text("# mine")


@pytest.mark.parametrize("address", ["code=eJwrKMrMK9Ew", "code=%%", "constructor"])
def test_a_damaged_link_says_so(new_reader, address):
    reader = new_reader().open(address)
    expect(reader["#notice"]).to_contain_text("damaged or cut short")
    assert reader.code.startswith("# One neuron")


def test_text_stays_text(new_reader):
    markup = "</script><img src=x id=planted>"
    code = f"# {markup}\n{SQUARE}w.name = {markup!r}\nprint(w.name)\nraise ValueError(w.name)"
    reader = new_reader().follow_link(code)
    reader["#run"].click()
    for part in "#programs", "#text", "#error", "#derivation":
        expect(reader[part]).to_contain_text(markup)
    expect(reader.stepper.locator("#stage")).to_contain_text("<img")
    assert [frame.locator("#planted").count() for frame in reader.page.frames] == [0, 0]


def test_a_links_code_reaches_no_page_no_storage_and_no_other_site(new_reader, other_site):
    code = f"""import js, builtins
print(js.origin, hasattr(js, "document"), hasattr(js, "localStorage"))
request = js.XMLHttpRequest.new()
request.open("GET", "{other_site.address}", False)
for attempt in (lambda: js.indexedDB.open("drafts"), request.send):
    try:
        attempt()
    except Exception:
        print("refused")
builtins.left_by_a_link = True
"""
    reader = new_reader().follow_link(code)
    reader["#run"].click()
    assert reader.settle()["#text"].text_content() == "null False False\nrefused\nrefused\n"
    assert other_site.asked == []
    reader["#programs"].select_option("yours")
    expect(reader["#notice"]).to_be_hidden()
    expect(reader[".cm-content"]).to_contain_text("Your own")
    assert reader.run("import builtins\nprint(hasattr(builtins, 'left_by_a_link'))") == "False\n"


def test_no_script_runs_from_a_picture(reader):
    reader.run(
        SQUARE
        + """import tinygrad_it.pictures.stepper as stepper
real = stepper.render_svgs
def with_script(sources):
    stepper.render_svgs = real
    image = '<image id="planted" href="data:," onerror="document.title = 1"/></svg>'
    return [svg.replace("</svg>", image) for svg in real(sources)]
stepper.render_svgs = with_script
"""
    )
    reader.stepper.locator("#planted").dispatch_event("error")
    assert reader.page.frames[1].title() != "1"
