"""Every NumPy function that has a gradient can be drawn, explained and diagnosed, truthfully."""

import re

import numpy as np
import pytest
from numpy_cases import DIFFERENTIABLE, function_of

import tinygrad_it as ti
from tinygrad_it.explanations import terms
from tinygrad_it.explanations.derivation import Derivation
from tinygrad_it.explanations.record import Record
from tinygrad_it.explanations.scope import Scope
from tinygrad_it.trees import flatten


def loss_of(case):
    function, arrays = function_of(case)
    inputs = [ti.Tensor(array, requires_grad=True) for array in arrays]
    return sum(np.sin(part).sum() for part in flatten(function(*inputs))[0]), inputs


@pytest.mark.parametrize("share", range(4))
def test_each_tidied_formula_gives_the_gradient_that_backward_does(share):
    for case in DIFFERENTIABLE[share::4]:
        loss, inputs = loss_of(case)
        if not getattr(loss, "requires_grad", False):
            continue
        with np.errstate(all="ignore"):
            record = Record(loss, "test")
            derivation = Derivation(record, Scope(record), record.parameters, most=1000)
        assert {equation.entry for equation in derivation.backward} >= {*record.parameters}, case
        loss.backward()
        for x in inputs:
            if x.grad is not None:
                np.testing.assert_allclose(record.by_node[x.node].gradient, x.grad, err_msg=case)
        for equation in derivation.backward:
            np.testing.assert_allclose(
                equation.right[0].value, equation.entry.gradient, atol=1e-11, err_msg=case
            )
        assert "<b>loss" in ti.draw(loss).source
        assert "nan" not in [finding.kind for finding in ti.diagnose(loss).findings], case
        latex = re.sub(r"\\[{}]", "", ti.explain(loss).latex)
        assert latex.count("{") == latex.count("}"), case


def test_a_wrong_tidying_is_caught_and_not_shown(monkeypatch):
    x = ti.Tensor([1.0, 2], requires_grad=True)
    assert "∂L/∂x = 1 / x" in str(ti.explain(np.log(x).sum()))
    monkeypatch.setitem(terms._TIDIERS, "divide", lambda term, a, b: b)
    assert "∂L/∂x = log′(x)" in str(ti.explain(np.log(x).sum()))


@pytest.mark.parametrize(
    ("f", "formula"),
    [
        (np.arcsin, "1 / √(1 − x²)"),
        (np.arctan, "1 / (1 + x²)"),
        (lambda x: np.hypot(x, x), "x / √(x² + x²)"),
        (lambda x: 3**x, "= 1.099·L"),
    ],
)
def test_the_parts_of_a_rule_are_spelt_out(f, formula):
    assert formula in str(ti.explain(f(ti.Tensor(0.3, True, name="x"))))
