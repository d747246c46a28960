"""Running Graphviz, in a process of its own: its C code can crash, and has no time limit."""

import re
import subprocess
import sys

from .browser import render_in_browser

SECONDS_ALLOWED = 20
_PROGRAM = """
import sys, pygraphviz
for source in sys.stdin.buffer.read().decode().split(chr(0)):
    graph = pygraphviz.AGraph(string=source)
    graph.graph_attr.update(option.split("=") for option in sys.argv[2:])
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""
# `size`, in inches, scales a huge picture down to what Cairo and image viewers can hold.
_OPTIONS = {"png": ["dpi=144", "size=80,80"]}
_SMALLER = "Lower max_nodes= or depth=, or save it as .dot."


def render(source: str, kind: str) -> bytes:
    """DOT text as "svg", "png" or "pdf"."""
    if sys.platform == "emscripten":
        return render_in_browser(source, kind)
    try:
        import pygraphviz  # noqa: F401 (only so that its absence gets a clear error)
    except ImportError as error:
        raise RuntimeError(
            f"rendering needs pygraphviz, which failed to load ({error}). Run `pip install "
            "pygraphviz`; a slim Debian also needs `apt install libglib2.0-0 libx11-6 libxext6 "
            "libxrender1 libexpat1`. Saving as .dot works without it."
        ) from error
    command = [sys.executable, "-P", "-c", _PROGRAM, kind, *_OPTIONS.get(kind, [])]
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=SECONDS_ALLOWED
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"the layout took over {SECONDS_ALLOWED} seconds. {_SMALLER}") from None
    if done.returncode or not done.stdout:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"Graphviz failed (exit code {done.returncode}: {said}). {_SMALLER}")
    return done.stdout


def render_svg(source: str) -> str:
    """Only the <svg> element, so that it can also go inside a page."""
    return render_svgs([source])[0]


def render_svgs(sources: list[str]) -> list[str]:
    """Several, for the cost of one process."""
    svgs = re.sub(r"<!--.*?-->\s*", "", render("\0".join(sources), "svg").decode(), flags=re.DOTALL)
    return re.findall(r"<svg.*?</svg>\n", svgs, flags=re.DOTALL)
