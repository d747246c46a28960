"""Running Graphviz, in a process of its own: its C code can crash, and has no time limit."""

import re
import subprocess
import sys
from pathlib import Path

from .browser import render_in_browser
from .markup import FONT

SECONDS_ALLOWED = 20
_NO_FONTS = 77  # an exit code
_PROGRAM = f"""
import sys
folder, kind, *options = sys.argv[1:]
sys.path.append(folder)
import pygraphviz

def drawn(source, kind):
    graph = pygraphviz.AGraph(string=source)
    graph.graph_attr.update(option.split("=") for option in options)
    return graph.draw(format=kind, prog="dot")

probe = 'graph {{ %s [fontname="{FONT}"] }}'
if kind != "svg" and drawn(probe % "i", "png") == drawn(probe % "W", "png"):
    sys.exit({_NO_FONTS})
for source in sys.stdin.buffer.read().decode().split(chr(0)):
    sys.stdout.buffer.write(drawn(source, kind))
"""
# `size`, in inches, scales a huge picture down to what Cairo and image viewers can hold.
_OPTIONS = {"png": ["dpi=144", "size=80,80"]}
_SMALLER = "Lower max_nodes= or depth=, or save it as .dot."


def render(source: str, kind: str) -> bytes:
    """DOT text as "svg", "png" or "pdf"."""
    if sys.platform == "emscripten":
        return render_in_browser(source, kind)
    # The child sees the standard library and our pygraphviz, however that got onto sys.path.
    command = [sys.executable, "-P", "-S", "-c", _PROGRAM, _folder_of_pygraphviz(), kind]
    command += _OPTIONS.get(kind, [])
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=SECONDS_ALLOWED
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"the layout took over {SECONDS_ALLOWED} seconds. {_SMALLER}") from None
    if done.returncode == _NO_FONTS:
        raise RuntimeError(
            f"no font is installed, so the text of a .{kind} would be empty boxes. Install one, as "
            "with `apt install fonts-dejavu-core`, or save it as .svg or .html."
        )
    if done.returncode or not done.stdout:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"Graphviz failed (exit code {done.returncode}: {said}). {_SMALLER}")
    return done.stdout


def _folder_of_pygraphviz() -> str:
    try:
        import pygraphviz
    except ImportError as error:
        if error.name == "pygraphviz":
            cause = (
                "is not installed: `pip install pygraphviz`. Where it has no wheel (Windows on "
                "Arm, musl, free-threaded Python), that needs Graphviz and a C compiler"
            )
        else:
            cause = (
                f"failed to load ({error}). Install it again; a slim Debian also needs "
                "`apt install libglib2.0-0 libx11-6 libxext6 libxrender1 libexpat1`"
            )
        raise RuntimeError(
            f"rendering needs pygraphviz, which {cause}. Saving as .dot works without it."
        ) from error
    return str(Path(pygraphviz.__file__).parents[1])


def render_svg(source: str) -> str:
    """Only the <svg> element, so that it can also go inside a page."""
    return render_svgs([source])[0]


def render_svgs(sources: list[str]) -> list[str]:
    """Several, for the cost of one process."""
    svgs = re.sub(r"<!--.*?-->\s*", "", render("\0".join(sources), "svg").decode(), flags=re.DOTALL)
    return re.findall(r"<svg.*?</svg>\n", svgs, flags=re.DOTALL)
