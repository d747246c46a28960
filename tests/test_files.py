"""A file that another program holds open. Only Windows minds, so elsewhere it is imitated."""

import errno
import os
import sys
from pathlib import Path

import pytest

import nn
from tinygrad_it import files


def deny(*_):
    raise PermissionError(errno.EACCES, "Access is denied")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_WINDOWS", True)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    nn.save(nn.Linear(2, 1), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_saving_over_it_names_the_cause_and_loses_nothing(path, monkeypatch):
    before = path.read_bytes()
    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", deny)
    with path.open("rb"), pytest.raises(PermissionError, match=r"another program.*model\.safe"):
        nn.save(nn.Linear(2, 1), path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_loading_it_names_the_cause(path, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", deny)
    with pytest.raises(PermissionError, match=r"another program.*model\.safe"):
        nn.load(nn.Linear(2, 1), path)


def test_a_brief_hold_is_waited_out(path, monkeypatch):
    attempts = iter([deny, deny, os.replace])
    monkeypatch.setattr(os, "replace", lambda *paths: next(attempts)(*paths))
    files.write_whole(path, lambda: b"new")
    assert path.read_bytes() == b"new"
