"""One browser for all of the tests. BROWSERS="chromium firefox-esr" runs them in Firefox too.

Firefox ESR 153 works with Playwright 1.58. Version 1.66 sends it a command that it does not know.
"""

import os
import shutil

import pytest


@pytest.fixture(scope="module", params=os.environ.get("BROWSERS", "chromium").split())
def tab(request):
    if not (program := shutil.which(request.param)):
        pytest.skip(f"needs {request.param} on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if "firefox" in request.param:
            # Playwright never hears that a page has come back out of Firefox's memory.
            forget = {"browser.sessionhistory.max_total_viewers": 0}
            browser = playwright.firefox.launch(
                executable_path=program, channel="moz-firefox", firefox_user_prefs=forget
            )
        else:
            browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page()
        page.set_default_timeout(15_000)
        yield page


@pytest.fixture
def visit(tab):
    """Opens a saved page afresh. It must raise no error, and ask for nothing but itself."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "request": lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url),
    }

    def visit(path, size=(1366, 700), step=0):
        tab.goto("about:blank")
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        if path:
            tab.goto(f"{path.as_uri()}#step={step}")
            tab.wait_for_selector("body[aria-busy=false]")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
