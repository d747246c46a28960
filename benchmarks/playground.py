"""`python -m benchmarks.playground [FOLDER]` times a built playground in Chromium, served locally.

Each load is in a new browser, with nothing cached.
"""

import functools
import http.server
import shutil
import statistics
import sys
import threading
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import duration

LOADS = 3
NUDGES = 5


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def until_w_is(page: Page, value: str) -> None:
    """Playwright's own waiting looks ever less often, which would add up to half a second."""
    is_shown = "(value) => document.querySelector('[aria-label=w]')?.textContent.includes(value)"
    page.frames[1].wait_for_function(is_shown, arg=value, polling=10)


def visit(page: Page, address: str) -> tuple[float, float]:
    """Seconds to the first picture, and from a changed number to its picture."""
    start = time.perf_counter()
    page.goto(address)
    page.wait_for_function("() => document.getElementById('cover').hidden", polling=10)
    first = time.perf_counter() - start
    page.locator(".number").get_by_text("0.8", exact=True).click()
    start = time.perf_counter()
    for step in range(1, NUDGES + 1):
        page.keyboard.press("Alt+ArrowDown")
        until_w_is(page, f"0.{8 - step}")
    return first, (time.perf_counter() - start) / NUDGES


def main() -> None:
    folder = Path(sys.argv[1] if sys.argv[1:] else "build/playground")
    if not (folder / "python.bin").exists():
        sys.exit(f"Build it first: python playground/build.py {folder}")
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        times = []
        with sync_playwright() as playwright:
            for _ in range(LOADS):
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                times.append(visit(browser.new_page(), f"http://127.0.0.1:{server.server_port}/"))
                browser.close()
    print("| The playground | Median | Slowest | Target |\n|---|--:|--:|--:|")
    rows = {
        "from the request to the first picture": "5 s",
        "from a changed number to its picture": "",
    }
    for (work, target), seconds in zip(rows.items(), zip(*times, strict=True), strict=True):
        median, slowest = duration(statistics.median(seconds)), duration(max(seconds))
        print(f"| {work} | {median} | {slowest} | {target} |")


if __name__ == "__main__":
    main()
