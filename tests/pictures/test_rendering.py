"""Graphviz's process, on machines that lack something."""

import builtins
import sys
import venv

import pytest

from tinygrad_it.pictures.rendering import render

pytest.importorskip("pygraphviz")
SOURCE = "digraph { a -> b }"


def test_pygraphviz_is_found_where_only_sys_path_leads(tmp_path, monkeypatch):
    builder = venv.EnvBuilder(symlinks=sys.platform != "win32")
    builder.create(tmp_path)  # a Python with no packages
    monkeypatch.setattr(sys, "executable", builder.ensure_directories(tmp_path).env_exe)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "re.py").write_text("raise SystemExit('not the standard library')", "utf-8")
    assert b"<svg" in render(SOURCE, "svg")


@pytest.mark.skipif(sys.platform != "linux", reason="the others always have fonts")
def test_with_no_fonts_only_pictures_that_need_them_fail(tmp_path, monkeypatch):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>", "utf-8")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    for kind in ("png", "pdf"):
        with pytest.raises(RuntimeError, match="no font is installed"):
            render(SOURCE, kind)
    assert b">a</text>" in render(SOURCE, "svg")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (ModuleNotFoundError(name="pygraphviz"), "is not installed.*no wheel"),
        (ImportError("libX11.so.6: no such file", name="_graphviz"), "libX11.*apt install"),
    ],
)
def test_a_missing_package_is_told_from_a_missing_library(error, advice):
    def fail(*_):
        raise error

    with pytest.raises(RuntimeError, match=advice), pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "__import__", fail)
        render(SOURCE, "svg")
