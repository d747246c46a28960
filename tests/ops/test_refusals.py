"""Calls that are refused: those that we do not support, and those that NumPy refuses."""

import numpy as np
import pytest

import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("error")


norm, det = np.linalg.norm, np.linalg.det


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (np.fft.fft, "np.fft.fft"),
        (np.linalg.eig, "np.linalg.eig"),
        (np.unique, "np.unique"),
        (lambda x: np.add.reduceat(x, [0]), "np.add.reduceat"),
        (lambda x: np.exp(x, where=[True, False]), "where"),
        (lambda x: np.sum(x, out=np.zeros(())), "out"),
        (lambda x: np.pad(x, 1, "mean"), "mean"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type"),
        (lambda x: np.ravel(x, "K"), "order"),
        (lambda x: np.linalg.qr(x, "raw"), "raw"),
        (lambda x: np.insert(np.arange(3), 0, x[0]), "round"),
    ],
)
def test_what_is_not_supported_is_named(f, named):
    with pytest.raises(TypeError, match=rf"{named}.*primitive"):
        f(ti.Tensor(np.eye(2), requires_grad=True))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.take(x, [7]),
        lambda x: np.take(x, np.array([0.5])),
        lambda x: np.take_along_axis(x, np.array([0]), 1),
        lambda x: np.repeat(x, -1),
        lambda x: np.repeat(x, [1, 2], 1),
        lambda x: np.sum(x, 2),
        lambda x: np.sum(x, (0, 0)),
        lambda x: np.sort(x[0, 0]),
        lambda x: np.diagonal(x, 0, 1, 1),
        lambda x: np.diag(x[None]),
        lambda x: np.split(x, 2, 1),
        lambda x: np.stack([x, x.T]),
        lambda x: np.transpose(x, (0,)),
        lambda x: np.einsum("ij,ij", x, x.T),
        lambda x: np.einsum("ii", x),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.interp(0.5, x[0], x[:, 0]),
        lambda x: np.linalg.solve(x[:, :2], x[0]),
        lambda x: np.linalg.cross(x[:, :2], x[:, :2]),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.dsplit(x, 1),
        lambda x: np.vsplit(x[0], 1),
        lambda x: np.rollaxis(x, 0, 5),
        lambda x: norm(x, 3),
        lambda x: norm(x[0], "fro"),
        lambda x: norm(x[None], 2),
        lambda x: np.average(x, weights=[1, 2]),
        det,
    ],
)
def test_what_numpy_refuses_is_refused(f):
    for x in (np.ones((2, 3)), ti.Tensor(np.ones((2, 3)), requires_grad=True)):
        with pytest.raises((ValueError, IndexError, TypeError)):
            f(x)
