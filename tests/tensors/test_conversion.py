"""Nothing leaves the graph by accident."""

import math
import pickle
import re

import numpy as np
import pytest
from matplotlib.figure import Figure  # noqa: F401 (for exec)

import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


EXITS = [
    "math.sin(t)", "float(t)", "int(t)", "np.asarray(t, float)", "np.array([t, t], float)",
    "ti.Tensor([t, t])", "np.float64(t)", "np.zeros(2).__setitem__(0, t)", "ti.Tensor(t)",
    "np.zeros(2).__iadd__(t)", "np.i0(t)", "pickle.dumps(t)",
]  # fmt: skip


@pytest.mark.parametrize("code", EXITS)
def test_an_accidental_exit_raises_only_while_a_gradient_would_be_lost(code):
    names = {"t": leaf(2.0) * 3, "math": math, "np": np, "ti": ti, "pickle": pickle}
    with pytest.raises((TypeError, ValueError)) as caught:
        eval(code, names)
    error = caught.value.__cause__ or caught.value
    assert isinstance(error, TypeError)
    assert any(fix in str(error) for fix in (".numpy()", "np.zeros_like"))
    with ti.no_grad():
        eval(code, names)
    names["t"].backward()
    eval(code, names)


def test_a_leaf_stays_guarded_after_its_own_backward():
    x = leaf(1.0)
    x.backward()
    with pytest.raises(TypeError, match=r"np\.sin"):
        x + math.sin(x)


def test_looking_always_works():
    loss = leaf(0.25, name="w") * 0.02
    assert f"{loss:.3f}" == "0.005" and str(loss) == "Tensor(0.005, requires_grad=True)"
    assert loss < 0.01 and loss and loss != None and min(loss, 1.0) is loss  # noqa: E711
    assert f"{leaf([1, 2]):.1f}" == "[1.0 2.0]"


def test_a_loss_whose_graph_is_retained_stays_guarded():
    w = ti.Tensor(2.0, requires_grad=True)
    loss = w * w
    loss.backward(retain_graph=True)
    with pytest.raises(TypeError, match="lose its gradient"):
        float(loss)


@pytest.mark.parametrize(
    ("code", "opening"),
    [
        ("np.zeros(2)[0] = t[0]", r"`array\[i\] = t`"),
        ("np.zeros(2)[:] = t", r"`array\[i\] = t`"),
        ("np.ones(1002).dot(t.repeat(501))", r"`array\.dot\(t\)`, unlike `array @ t`"),
        ("'%.2f' % t[0]", "a Tensor is not formatted with %"),
        ("math.exp(t[0])", r"math\.exp\(t\)"),
        ("Figure().subplots().plot(t)", r"matplotlib takes arrays, not Tensors: pass t\.numpy"),
    ],
)
def test_the_first_sentence_fits_what_was_written(code, opening):
    with pytest.raises((TypeError, ValueError)) as caught:
        exec(code, globals() | {"t": ti.Tensor([1.0, 2], requires_grad=True)})
    # NumPy puts an error of its own on top of one from an element's assignment.
    assert re.match(opening, str(caught.value.__cause__ or caught.value))


def test_a_result_that_is_no_loss_stays_guarded_after_its_backward():
    w = leaf([1.0, 2.0])
    y = w * w
    y.backward(np.array([1.0, 0.0]))
    w.grad, total = None, np.zeros(2)
    with pytest.raises(TypeError, match="gradient"):
        total += y
    (np.array([y, w]) * w).sum().backward()
    assert w.grad.tolist() == [5, 16]
