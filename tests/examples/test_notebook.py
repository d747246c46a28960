from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples" / "introduction.ipynb"


def test_the_introduction_runs_learns_xor_and_shows_its_pictures(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.delenv("MPLBACKEND")  # so that the kernel draws inline, as it does for users
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    kinds = [kind for output in outputs for kind in output.get("data", ())]
    printed = "".join(output.get("text", "") for output in outputs)  # a line may come in parts
    assert "XOR: [0. 1. 1. 0.]" in printed.splitlines()
    assert kinds.count("image/png") >= 6 and "image/svg+xml" in kinds
