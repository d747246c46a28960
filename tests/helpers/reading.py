"""Reading back what `draw`, `explain` and `diagnose` produce."""

import base64
import gzip
import json
import re
import xml.etree.ElementTree as ET

import tinygrad_it as ti

SVG = "{http://www.w3.org/2000/svg}"


def variable(value, name=None):
    return ti.Tensor(value, requires_grad=True, name=name)


def parts(picture, kind):
    """The lines of text on each node, edge or cluster of the rendered picture."""
    groups = [g for g in ET.fromstring(picture.svg()).iter(f"{SVG}g") if g.get("class") == kind]
    return [[text.text.replace("\xa0", " ") for text in g.iter(f"{SVG}text")] for g in groups]


def cards(picture):
    return {lines[0]: lines[1:] for lines in parts(picture, "node")}


def page_data(picture):
    """What the stepper's page is told: its views, rows and arrays."""
    packed = re.search(r'<script id="data"[^>]*>([^<]*)', picture.stepper().html)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def width(picture):
    return int(re.search(r'width="(\d+)pt"', picture.svg())[1]) * 4 / 3


def section(explanation, heading):
    body = re.search(rf"^{heading}\n((?:  .*\n?)*)", str(explanation), re.MULTILINE)[1]
    return [" ".join(line.split()) for line in body.splitlines()]


def only_finding(t, kind, *phrases, wrt=None):
    (finding,) = ti.diagnose(t, wrt).findings
    assert finding.kind == kind
    for phrase in phrases:
        assert phrase in " ".join(str(finding).split())
    return finding


def assert_healthy(t):
    assert str(ti.diagnose(t)).startswith("Found nothing wrong")
