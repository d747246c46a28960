"""Bad input gets an error that names the cause and the fix, and so does a foreign spelling."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.core.table import elementwise


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("w + np.ones(4)", ValueError, r"add of shapes \(2, 3\) and \(4,\).*Reshape"),
        ("w @ w", ValueError, r"matmul of shapes \(2, 3\) and \(2, 3\).*Transpose"),
        ("w.reshape(4)", ValueError, r"reshape of shape \(2, 3\).*\(4,\)"),
        ("w.sum(2)", ValueError, "axis 2"),
        ("(w * 2).backward()", RuntimeError, r"\(2, 3\).*\.sum\(\)"),
        ("(w * 2).backward(np.ones(3))", ValueError, r"\(2, 3\), not \(3,\)"),
        ("ti.Tensor(1.0).backward()", RuntimeError, "requires_grad=True"),
        ("w.detach().sum().backward()", RuntimeError, "came through detach"),
        ("ti.no_grad(w.sum)().backward()", RuntimeError, "came through no_grad"),
        ("ti.Tensor(['1', '2'])", TypeError, "text: '1'"),
        ("w * 'a'", TypeError, "text"),
        ("ti.Tensor([1, None])", TypeError, "NoneType"),
        ("ti.Tensor([[1, 2], [3]])", ValueError, "ragged"),
        ("ti.Tensor([1j])", TypeError, "complex"),
        ("w * 1j", TypeError, "complex"),
        ("w * np.ma.ones(3)", TypeError, "mask"),
        ("ti.Tensor([1], True, dtype=int)", TypeError, "float dtype"),
        ("ti.Tensor([1], np.float32)", TypeError, "dtype= and name= by keyword"),
        ("w.data = np.ones(3)", ValueError, r"\(2, 3\), not \(3,\)"),
        ("w.grad = np.ones(3)", ValueError, r"\(2, 3\), not \(3,\)"),
        ("w.item()", ValueError, r"\(2, 3\)"),
        ("list(w.sum())", TypeError, "0-d"),
        ("t = ti.Tensor([0, 0]); t[0] = w[0, 0]", TypeError, "dtype=float"),
        ("t = ti.Tensor([0, 0, 0]); t += w[0]", TypeError, "dtype=float"),
        ("t = ti.Tensor([0.0]); t += w", ValueError, r"\(1,\) into \(2, 3\)"),
        ("nn.SGD([], lr=0.1)", ValueError, "no parameters"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(code, error, message):
    w = leaf(np.ones((2, 3)))
    w.grad = 5
    with pytest.raises(error, match=message):
        exec(code, {"w": w, "np": np, "ti": ti, "nn": nn})
    assert (w.data == 1).all() and (w.grad == 5).all()


T = ti.Tensor(np.ones((2, 3, 3)), requires_grad=True)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: T.transpose(-2, -1), "swapaxes"),
        (lambda: T.sum().backward(create_graph=True), r"tinygrad_it\.grad"),
        (lambda: np.linalg.cholesky(T), r"1e-6 \* np\.eye\(3\)"),
        (lambda: np.asarray(T, float), "not scipy.linalg"),
        (lambda: nn.ParameterList, "plain list"),
        (lambda: nn.Conv2d(1, 1, 2, padding="same"), "odd kernel_size"),
        (lambda: nn.Conv2d(1, 1, 3)(T), r"x\[:, None\]"),
        (lambda: nn.cross_entropy(T[:, 1:], np.zeros((2, 3), int)), "last axis"),
        (lambda: ti.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: ti.grad(np.sin, has_aux=True)(1.0), "must return"),
        (lambda: ti.grad(lambda x: ((x, x), x), has_aux=True)(1.0), "must return"),
    ],
)
def test_a_foreign_spelling_is_answered_with_ours(call, advice):
    with pytest.raises((AttributeError, TypeError, ValueError), match=advice):
        call()


@pytest.mark.parametrize("key", [[0, 7], 3, -4, np.array([True, False]), (0, 0), 1.0, [0.5]])
def test_a_bad_index_is_an_index_error(key):
    x = ti.Tensor([1.0, 2, 3], requires_grad=True) * 1
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0


@pytest.mark.parametrize("sizes", [(2, 3), (2, 1)])
def test_sizes_are_not_taken_for_data(sizes):
    with pytest.raises(TypeError, match=r"np\.zeros\(\(2, "):
        ti.Tensor(*sizes)


def test_a_name_in_the_table_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="already has a row called 'tanh'"):
        elementwise("tanh", np.sinh, lambda g, out, x: g * np.cosh(x))
