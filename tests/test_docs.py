"""The code in the manual prints what the manual says, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nn
import tinygrad_it as ti

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def output_in(page):
    """In order: the comment on each `print`, and each text block that directly follows code."""
    blocks = r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?"
    for code, text in re.findall(blocks, page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        yield from re.findall(r"^ *print\(.*\)  # (.*)", code, re.MULTILINE)
        yield from [text] if text else []


def as_pattern(shown):
    """Lines may be wrapped anew, and ... stands for anything."""
    parts = [r"\s+".join(map(re.escape, part.split())) for part in shown.split("...")]
    return re.compile(r"(?<!\S)" + ".*?".join(parts) + r"(?!\S)", re.DOTALL)


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_the_code_prints_what_is_shown(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(code_in(page)), "utf-8")
    options = {"env": os.environ | {"PYTHONIOENCODING": "utf-8"}, "encoding": "utf-8"}
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, **options)
    assert run.returncode == 0, run.stderr
    rest = re.sub(r"\S*page\.py:\d+", "train.py:4", run.stdout)  # a page's blocks are joined
    for shown in output_in(page):
        found = as_pattern(shown).search(rest)
        assert found, f"{shown}\nis not in\n{rest}"
        rest = rest[found.end() :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"`(?:ti|nn)\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*ti.__all__, *nn.__all__} - listed == set()


def test_ci_runs_the_readmes_commands():
    commands = re.findall(r"^python3 -m venv .*", PAGES[0].read_text("utf-8"), re.MULTILINE)
    script = (ROOT / ".ci" / "run").read_text("utf-8")
    assert len(commands) == 2
    assert [command for command in commands if command not in script] == []
