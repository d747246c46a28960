"""Data, models and the plain loop, which the planted and the healthy programs share."""

import numpy as np

import nn
import tinygrad_it as ti
from benchmarks.programs import classifier, language_model

LETTERS = len(language_model.ALPHABET)


def blobs(rng, n=512, features=20, classes=10):
    centres, y = rng.normal(0, 0.8, (classes, features)), rng.integers(classes, size=n)
    return centres[y] + rng.normal(0, 0.7, (n, features)), y


def moons(rng, n=256):
    angle, y = rng.uniform(0, np.pi, n), rng.integers(2, size=n)
    X = np.column_stack([np.cos(angle) * (1 - 2 * y) + y, np.sin(angle) * (1 - 2 * y) + y / 2])
    return X + rng.normal(0, 0.1, X.shape), y[:, None] * 1.0


def waves(rng, n=256):
    X = rng.uniform(-2, 2, (n, 3))
    return X, np.sin(2 * X[:, :1]) + X[:, 1:2] * X[:, 2:] / 2 + rng.normal(0, 0.1, (n, 1))


def shapes(rng, n=192):
    return next(classifier.batches(n, int(rng.integers(1000))))


def text(length):
    """Pieces of a text, each with the characters that follow."""
    codes = language_model.encode(language_model.TEXT)
    places = np.arange(len(codes) - length)[:, None] + np.arange(length)
    return codes[places], codes[places + 1]


def sequences(rng, n=256, length=8):
    """The label says whether a sequence's first feature adds up to more than 0."""
    X = rng.normal(size=(n, length, 3))
    return X, (X[:, :, 0].sum(1) > 0).astype(int)


def batches(rng, *arrays, steps=150, size=32):
    for _ in range(steps):
        chosen = rng.integers(len(arrays[0]), size=size)
        yield tuple(array[chosen] for array in arrays)


def train(rng, model, data, loss=nn.cross_entropy, optimizer=None, **sizes):
    optimizer = optimizer or nn.Adam(model.parameters(), 0.01)
    yield model, optimizer
    for X, y in batches(rng, *data, **sizes):
        optimizer.zero_grad()
        value = loss(model(X), y)
        value.backward()
        optimizer.step()
        yield value


def by_hand(rng, parameters, loss, data, lr, **sizes):
    yield parameters, None
    for batch in batches(rng, *data, **sizes):
        value = loss(*batch)
        for p in parameters:
            p.grad = None
        value.backward()
        for p in parameters:
            p.data -= lr * p.grad
        yield value


def weights(rng, *shapes, scale=None):
    scales = [scale or (shape[0] ** -0.5 if len(shape) > 1 else 0.01) for shape in shapes]
    arrays = [rng.normal(0, size, shape) for size, shape in zip(scales, shapes, strict=True)]
    return [ti.Tensor(array, requires_grad=True) for array in arrays]


class Net(nn.Module):
    """`Net(lambda self, x: ..., name=layer)` is a class with that `forward` and those layers."""

    def __init__(self, function, **layers):
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def cnn(*after_convolution, classes=4):
    first = [nn.Conv2d(1, 4, 3, stride=2, padding=1), *after_convolution, nn.ReLU()]
    return nn.Sequential(*first, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(100, classes))


def attention_model(split=None, axis=-1, length=8, width=16):
    """One transformer block, with two heads."""
    split = split or (lambda x: x.reshape(len(x), length, 2, -1).swapaxes(1, 2))

    def forward(self, codes):
        x = self.letters(codes) + self.places(np.arange(length))
        q, k, v = (split(layer(self.norm(x))) for layer in self.qkv)
        scores = q @ k.mT / (width / 2) ** 0.5 - 1e4 * (1 - np.tri(length))
        x = x + self.mix((ti.softmax(scores, axis) @ v).swapaxes(1, 2).reshape(x.shape))
        return self.head(x + self.mlp(x))

    return Net(
        forward,
        letters=nn.Embedding(LETTERS, width),
        places=nn.Embedding(length, width),
        norm=nn.LayerNorm(width),
        qkv=[nn.Linear(width, width) for _ in range(3)],
        mix=nn.Linear(width, width),
        mlp=nn.MLP([width, 2 * width, width], "gelu"),
        head=nn.Linear(width, LETTERS, gain=0.2),
    )


def gan(rng, watched, cut_for_generator=False, generator=None):
    generator = generator or nn.MLP([4, 16, 2])
    critic = nn.MLP([2, 16, 1], nn.LeakyReLU(0.2))
    for_generator, for_critic = (nn.Adam(m.parameters(), 3e-3) for m in (generator, critic))
    yield (generator, for_generator) if watched == "generator" else (critic, for_critic)
    bce, ones = nn.binary_cross_entropy_with_logits, np.ones((32, 1))
    for (real,) in batches(rng, moons(rng)[0]):
        fake = generator(rng.normal(size=(32, 4)))
        for_critic.zero_grad()
        loss = bce(critic(real), ones) + bce(critic(fake.detach()), 0 * ones)
        loss.backward()
        for_critic.step()
        if watched == "critic":
            yield loss
        for_generator.zero_grad()
        loss = bce(critic(fake.detach() if cut_for_generator else fake), ones)
        loss.backward()
        for_generator.step()
        if watched == "generator":
            yield loss
