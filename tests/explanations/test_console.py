import io
import os
import subprocess
import sys

import pytest

from tinygrad_it.explanations.console import spell_out_missing_signs

FORMULA = "∂φ/∂w₁₂ = Σ −xᵀ · δ ≥ 数"


@pytest.mark.parametrize(
    ("encoding", "errors", "expected"),
    [
        ("cp1252", "strict", r"dphi/dw12 = sum -x^T · delta >= \u6570"),
        ("ascii", "surrogateescape", r"dphi/dw12 = sum -x^T * delta >= \u6570"),
        ("cp1252", "replace", "??/?w?? = ? ?x? · ? ? ?"),
        ("utf-8", "strict", FORMULA),
    ],
)
def test_only_what_would_raise_is_spelt_out(monkeypatch, encoding, errors, expected):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding, errors))
    spell_out_missing_signs()
    print(FORMULA, end="", flush=True)
    assert out.buffer.getvalue().decode(encoding) == expected


def test_undecodable_bytes_still_pass_through(monkeypatch):
    out = io.TextIOWrapper(io.BytesIO(), "ascii", "surrogateescape")
    monkeypatch.setattr(sys, "stdout", out)
    spell_out_missing_signs()
    print("δ\udce9δ", end="", flush=True)
    assert out.buffer.getvalue() == b"delta\xe9delta"


def test_an_explanation_can_be_redirected_on_windows():
    code = "import tinygrad_it as ti; w = ti.Tensor(2.0, requires_grad=True)"
    code += "; print(ti.explain(w * 3))"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"dL/dw = 3" in subprocess.check_output([sys.executable, "-c", code], env=environment)
