"""Makes the pictures of docs/seeing.md: python examples/gallery.py [FOLDER] [--formats svg png]"""

import argparse
from pathlib import Path

import numpy as np
from digit_data import load_digits

import nn
import tinygrad_it as ti
from tinygrad_it.pictures import Picture


def neuron() -> Picture:
    x = ti.Tensor(2.0)
    w = ti.Tensor(0.8, requires_grad=True)
    b = ti.Tensor(-1.0, requires_grad=True)
    z = w * x + b
    h = np.tanh(z)
    loss = (h - 1) ** 2
    return ti.draw(loss)


def xor() -> Picture:
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = np.array([[0], [1], [1], [0]])
    model = nn.MLP([2, 4, 1], activation="tanh", rng=0)
    loss = nn.binary_cross_entropy_with_logits(model(X), y)
    return ti.draw(loss)


def digits() -> Picture:
    images, labels, _, _ = load_digits()
    batch = np.random.default_rng(0).choice(len(images), 64, replace=False)
    X, y = images[batch], labels[batch]
    model = nn.MLP([784, 128, 10], rng=0)
    loss = nn.cross_entropy(model(X), y)
    return ti.draw(loss)


def rnn() -> Picture:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((50, 3))
    U = ti.Tensor(rng.normal(0, 0.5, (3, 8)), requires_grad=True)
    W = ti.Tensor(rng.normal(0, 0.3, (8, 8)), requires_grad=True)
    h = h0 = ti.Tensor(np.zeros(8))  # noqa: F841 (the picture uses the name)
    for t in range(50):
        h = np.tanh(x[t] @ U + h @ W)
    loss = h.sum()
    return ti.draw(loss)


def cnn() -> Picture:
    images, labels, _, _ = load_digits()
    batch = np.random.default_rng(0).choice(len(images), 16, replace=False)
    X, y = images[batch].reshape(16, 1, 28, 28), labels[batch]
    features = nn.Conv2d(1, 8, 5, rng=0), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(8 * 12 * 12, 10, rng=0))
    loss = nn.cross_entropy(model(X), y)
    return ti.draw(loss)


def lstm() -> Picture:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((20, 4, 5)), rng.integers(3, size=4)
    W, U, V = (nn.Parameter(rng.normal(0, 0.3, shape)) for shape in [(5, 32), (8, 32), (8, 3)])
    h = c = np.zeros((4, 8))
    for t in range(20):
        z = x[t] @ W + h @ U
        i, f, o = (ti.sigmoid(z[:, k : k + 8]) for k in (0, 8, 16))
        g = np.tanh(z[:, 24:])
        c = f * c + i * g
        h = o * np.tanh(c)
    loss = nn.cross_entropy(h @ V, y)
    return ti.draw(loss)


def nan() -> Picture:
    w = ti.Tensor([0.9, 0.2, 0.7], requires_grad=True)
    p = w - 0.3
    surprise = np.log(p)
    loss = surprise.mean()
    return ti.draw(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("output"))
    parser.add_argument("--formats", nargs="+", default=["svg"])
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for make in (neuron, xor, digits, cnn, lstm, rnn, nan):
        with np.errstate(invalid="ignore"):  # one of them is meant to go wrong
            picture = make()
        for suffix in options.formats:
            print("wrote", picture.save(folder / f"graph-{make.__name__}.{suffix}"))
    print("wrote", neuron().save(folder / "graph-neuron.html"))


if __name__ == "__main__":
    main()
