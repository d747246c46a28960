"""What each platform is asked to install, and what the project tells people to type."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("linux x86_64 3.12", "pygraphviz safetensors 0.44 0.45 0.50"),  # Colab keeps its 0.44
        ("linux aarch64 3.12", "pygraphviz safetensors 0.44 0.45 0.50"),
        ("linux armv7l 3.12", "safetensors"),
        ("win32 AMD64 3.11", "pygraphviz safetensors 0.44 0.45 0.50"),
        ("win32 ARM64 3.11", "safetensors"),
        ("win32 ARM64 3.12", "safetensors 0.44 0.45 0.50"),
        ("win32 x86 3.12", "safetensors"),
        ("darwin arm64 3.14", "pygraphviz safetensors 0.44 0.45 0.50"),
        ("darwin x86_64 3.13", "pygraphviz safetensors 0.44 0.45"),
        ("darwin x86_64 3.14", "pygraphviz safetensors"),
        ("emscripten wasm32 3.14", ""),
    ],
)
def test_a_package_is_asked_for_only_where_it_has_wheels(platform, expected):
    names = "sys_platform", "platform_machine", "python_version"
    environment, wanted = dict(zip(names, platform.split(), strict=True)), []
    for need in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["fast"]
    ):
        if need.marker and need.marker.evaluate(environment):
            is_llvmlite = need.name == "llvmlite"
            wanted += (
                need.specifier.filter(["0.44", "0.45", "0.50"]) if is_llvmlite else [need.name]
            )
    assert wanted == expected.split()


def test_nobody_is_sent_to_pypi_for_this_project():
    """The name is not registered there, so a stranger could take it."""
    folders = [ROOT / name for name in ("tinygrad_it", "nn", "docs", "examples")]
    paths = [*ROOT.glob("*.md"), *(path for folder in folders for path in folder.rglob("*.*"))]
    advice = re.compile(rb"pip install [^\n`]{0,15}tinygrad.it|tinygrad.it\[")
    texts = [path for path in paths if path.suffix in (".py", ".md", ".ipynb", ".html", ".js")]
    assert [path for path in texts if advice.search(path.read_bytes())] == []


def test_the_workflow_runs_the_readmes_commands_for_windows():
    commands = re.search(r"```bat\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    workflow = (ROOT / ".github" / "workflows" / "ci.yml").read_text("utf-8")
    assert commands in re.sub(r"(?m)^ +", "", workflow)
