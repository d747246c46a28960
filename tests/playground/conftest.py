"""The tests in a browser need a build: PLAYGROUND=build/playground pytest tests/playground."""

import base64
import functools
import http.server
import os
import shutil
import threading
import zlib

import pytest

SUBPATH = "/course/playground/"


class Handler(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path):
        self.server.asked.append(path)
        is_inside = path.startswith(SUBPATH)
        return super().translate_path(path.removeprefix(SUBPATH) if is_inside else "missing")

    def log_message(self, *_):
        pass


def serving(folder):
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}{SUBPATH}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def site():
    if not (folder := os.environ.get("PLAYGROUND")):
        pytest.skip("needs PLAYGROUND, the folder that playground/build.py made")
    yield from serving(folder)


@pytest.fixture
def other_site(tmp_path):
    yield from serving(tmp_path)


@pytest.fixture(scope="module")
def browser(site):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        # With none on the PATH, it is the one from `playwright install chromium`.
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class Reader:
    """One tab, and what a reader does in it."""

    def __init__(self, context, address):
        self.page, self.address, self.errors = context.new_page(), address, []
        self.page.set_default_timeout(90_000)
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.stepper = self.page.frame_locator("#stepper")

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def open(self, program=""):
        self.page.goto(f"{self.address}#{program}")
        return self

    def follow_link(self, code):
        packed = base64.urlsafe_b64encode(zlib.compress(code.encode())).decode().rstrip("=")
        self.open(f"code={packed}")["#notice"].get_by_text("came from a link").wait_for()
        return self

    def settle(self):
        self["body[data-state=idle]"].wait_for()
        return self

    def write(self, code):
        self[".cm-content"].focus()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(code)

    def run(self, code):
        """Returns what it printed."""
        self.write(code)
        self["#run"].click()
        return self.settle()["#text"].text_content()

    @property
    def code(self):
        return "\n".join(self[".cm-line"].all_text_contents())


def readers(browser, site):
    made = []

    def reader(context=None, **options):
        made.append(Reader(context or browser.new_context(**options), site.address))
        return made[-1]

    yield reader
    for one in made:
        one.page.context.close()
    assert [error for one in made for error in one.errors] == []


@pytest.fixture
def new_reader(browser, site):
    yield from readers(browser, site)


@pytest.fixture(scope="module")
def reader(browser, site):
    """Shared, because Python takes seconds to start."""
    for new in readers(browser, site):
        yield new().open("yours").settle()
