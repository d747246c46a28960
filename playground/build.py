"""Builds the playground into a folder for any static host. It needs Node.js, with npm."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PYODIDE = ["--python-version", "3.14", "--platform", "pyemscripten_2026_0_wasm32"]
MARK = b'<meta name="generator" content="tinygrad_it">'


def build(folder: Path) -> None:
    if folder.is_file():
        sys.exit(f"{folder} is a file. Name a folder.")
    if (page := folder / "index.html").exists() and MARK not in page.read_bytes():
        sys.exit(f"{page} is not the playground's, and would be lost. Name another folder.")
    npm, node = shutil.which("npm"), shutil.which("node")
    if not (npm and node):
        sys.exit("The build needs Node.js 20 or newer, with npm, on the PATH.")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        copy(HERE, work)
        site = work / "site-packages"
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", work]
        wheels = ["--only-binary", ":all:", *PYODIDE, "-r", HERE / "requirements.txt"]
        call("Fetching the wheels", *pip, *wheels)
        for wheel in work.glob("*.whl"):
            shutil.unpack_archive(wheel, site, "zip")
        quietly = ["--no-audit", "--no-fund", "--loglevel=error", "--include=dev"]
        call("Fetching the npm packages", npm, "install", "--ignore-scripts", *quietly, cwd=work)
        for package in (
            HERE.parent / "tinygrad_it",
            HERE.parent / "nn",
            HERE / "python/safetensors",
        ):
            copy(package, site / package.name)
        shutil.copy(HERE / "python/runner.py", site / "tinygrad_it/playground.py")
        shutil.copy(HERE.parent / "LICENSE", work)
        call("Packing", node, "bundle.js", cwd=work)
        copy(work / "built", folder)  # only now, so that a failure leaves the last build whole
    print(f'Built. To try it: python -m http.server -b 127.0.0.1 -d "{folder}"')


def copy(source: Path, target: Path) -> None:
    unwanted = shutil.ignore_patterns("__pycache__", "node_modules")
    shutil.copytree(source, target, ignore=unwanted, dirs_exist_ok=True)


def call(purpose: str, *command: str | Path, cwd: Path | None = None) -> None:
    print(f"{purpose}...", flush=True)
    if subprocess.run(command, cwd=cwd).returncode:
        sys.exit(f"{purpose} failed: see the messages above.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = HERE.parent / "build/playground"
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="build/playground")
    build(parser.parse_args().folder)
