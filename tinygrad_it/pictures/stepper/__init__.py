"""The page that steps through both passes. Its numbers are all worked out here, in Python."""

import base64
import gzip
import html
import json
from importlib.resources import files
from string import Template

from .. import markup
from ..dot import to_dot
from ..rendering import render_svgs
from ..scene import Scene
from .arrays import Arrays
from .opening import views_of
from .rows import Rows
from .sheets import Sheet, blank_label

_SCRIPTS = ("arrays", "figures", "camera", "graph", "footer", "panel", "page")
_COLOURS = {
    "gradient": markup.GRADIENT,
    "negative": [*bytes.fromhex(markup.NEGATIVE[1:])],
    "positive": [*bytes.fromhex(markup.POSITIVE[1:])],
    "notFinite": [*bytes.fromhex(markup.NOT_FINITE[1:])],
}


class Stepper:
    """One self-contained HTML page, shown inline in a notebook."""

    def __init__(self, scene: Scene, direction: str | None) -> None:
        views, arrays = views_of(scene), Arrays()
        rows = Rows(arrays)
        sheets = [Sheet(view, arrays, rows).content() for view in views]
        # No width is too great, because the page can pan.
        sources = [to_dot(view.scene, direction, float("inf"), blank_label) for view in views]
        for sheet, svg in zip(sheets, render_svgs(sources), strict=True):
            sheet["svg"] = svg
        descriptions, numbers = arrays.packed()
        data = {"views": sheets, "rows": rows.all, "arrays": descriptions, "colours": _COLOURS}
        self.html = Template(_read("page.html")).substitute(
            css=_read("page.css"),
            js="\n".join(_read(f"{script}.js") for script in _SCRIPTS),
            title=html.escape(f"The gradient of {scene.root_name}"),
            data=_packed(json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode()),
            numbers=_packed(numbers),
        )

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 680px; border: 1px solid #d5dbe3"></iframe>'
        )


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, compresslevel=4, mtime=0)).decode()
