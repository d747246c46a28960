"""Graphviz under Pyodide, which has no processes: its WebAssembly build, @viz-js/viz."""

import importlib

from .markup import FONT


def render_in_browser(source: str, kind: str) -> bytes:
    """As `render`, through the JavaScript module that the page has registered as `viz`."""
    if kind != "svg":
        raise RuntimeError(f"Graphviz makes no .{kind} in a browser. Save it as .svg or .html.")
    try:
        viz = importlib.import_module("viz")
    except ImportError as error:
        raise RuntimeError(
            "rendering under Pyodide needs the npm package @viz-js/viz. In JavaScript, call "
            'pyodide.registerJsModule("viz", await Viz.instance()). Saving as .dot works without.'
        ) from error
    # This build measures text by tables, and takes a list of fonts for Times, which is narrower.
    sources = source.replace(f'fontname="{FONT}"', 'fontname="Helvetica"').split("\0")
    svgs = "".join(viz.renderString(one, format="svg") for one in sources)
    return svgs.replace('font-family="Helvetica,sans-Serif"', f'font-family="{FONT}"').encode()
