"""Real models, as people write them. Each function returns what `view` makes of the loss."""

from itertools import pairwise

import numpy as np

import nn
import tinygrad_it as ti


def weights(rng, *shape):
    return nn.Parameter(rng.standard_normal(shape) / np.sqrt(shape[0]))


def mlp(view, sizes=(784, 128, 64, 10), activation="relu"):
    rng = np.random.default_rng(0)
    X, y = rng.random((32, sizes[0])), rng.integers(sizes[-1], size=32)
    model = nn.MLP(sizes, activation, rng=0)
    loss = nn.cross_entropy(model(X), y)
    return view(loss)


def batch_norm(view, n=32, width=64):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n, 30)), rng.integers(10, size=n)
    W1, W2 = weights(rng, 30, width), weights(rng, width, 10)
    gamma, beta = nn.Parameter(np.ones(width)), nn.Parameter(np.zeros(width))
    x = X @ W1
    mu = x.mean(0)
    var = ((x - mu) ** 2).mean(0)
    xhat = (x - mu) / np.sqrt(var + 1e-5)
    h = np.tanh(gamma * xhat + beta)
    loss = nn.cross_entropy(h @ W2, y)
    return view(loss)


def cnn(view, channels=(1, 8, 16), side=28, images=None):
    rng = np.random.default_rng(0)
    X = rng.random((8, channels[0], side, side)) if images is None else images
    y, layers = rng.integers(10, size=len(X)), []
    for n_in, n_out in pairwise(channels):
        layers += [nn.Conv2d(n_in, n_out, 3, padding=1, rng=rng), nn.ReLU(), nn.MaxPool2d(2)]
        side //= 2
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels[-1] * side**2, 10, rng=0))
    loss = nn.cross_entropy(model(X), y)
    return view(loss)


def attention(view, length=8, width=16):
    rng = np.random.default_rng(0)
    x, target = rng.standard_normal((2, length, width))
    Wq, Wk, Wv, Wo = (weights(rng, width, width) for _ in range(4))
    mask = np.tri(length, dtype=bool)
    q, k, v = x @ Wq, x @ Wk, x @ Wv
    scores = q @ k.T / np.sqrt(width)
    A = ti.softmax(np.where(mask, scores, -np.inf))
    out = x + A @ v @ Wo
    loss = ((out - target) ** 2).mean()
    return view(loss)


def lstm(view, steps=8, n=16):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((steps, 4, 5)), rng.integers(3, size=4)
    W, U, V = weights(rng, 5, 4 * n), weights(rng, n, 4 * n), weights(rng, n, 3)
    b = nn.Parameter(np.zeros(4 * n))
    h = c = np.zeros((4, n))
    for t in range(steps):
        z = x[t] @ W + h @ U + b
        i, f, o = (ti.sigmoid(z[:, k * n : (k + 1) * n]) for k in range(3))
        g = np.tanh(z[:, 3 * n :])
        c = f * c + i * g
        h = o * np.tanh(c)
    loss = nn.cross_entropy(h @ V, y)
    return view(loss)


class GRUCell(nn.Module):
    def __init__(self, n_in, n):
        self.reset, self.update, self.new = (nn.Linear(n_in + n, n, rng=k) for k in range(3))

    def forward(self, x, h):
        both = np.concatenate([x, h], axis=1)
        r, z = ti.sigmoid(self.reset(both)), ti.sigmoid(self.update(both))
        return (1 - z) * h + z * np.tanh(self.new(np.concatenate([x, r * h], axis=1)))


def gru(view, steps=30, n=12):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((steps, 4, 5)), rng.integers(3, size=(steps, 4))
    cell, head = GRUCell(5, n), nn.Linear(n, 3, rng=0)
    h, loss = ti.Tensor(np.zeros((4, n))), 0
    for t in range(steps):
        h = cell(x[t], h)
        loss = loss + nn.cross_entropy(head(h), y[t])
    return view(loss)


class Gated(nn.Module):
    def __init__(self, n, dilation):
        self.dilation = dilation
        self.filter, self.gate = nn.Linear(2 * n, n, rng=0), nn.Linear(2 * n, n, rng=1)
        self.residual, self.skip = nn.Linear(n, n, rng=2), nn.Linear(n, n, rng=3)

    def forward(self, x):
        past = np.pad(x, ((0, 0), (self.dilation, 0), (0, 0)))[:, : x.shape[1]]
        both = np.concatenate([past, x], axis=-1)
        z = np.tanh(self.filter(both)) * ti.sigmoid(self.gate(both))
        return x + self.residual(z), self.skip(z)


class WaveNet(nn.Module):
    def __init__(self, blocks, n):
        self.embed, self.head = nn.Embedding(27, n, rng=0), nn.MLP([n, n, 27], rng=0)
        self.blocks = [Gated(n, 2 ** (k % 4)) for k in range(blocks)]

    def forward(self, tokens):
        x, skips = self.embed(tokens), []
        for block in self.blocks:
            x, skip = block(x)
            skips.append(skip)
        return self.head(ti.relu(sum(skips)))


def wavenet(view, blocks=6, n=16):
    tokens, y = np.random.default_rng(0).integers(27, size=(2, 4, 16))
    model = WaveNet(blocks, n)
    loss = nn.cross_entropy(model(tokens).reshape(-1, 27), y.ravel())
    return view(loss)


class BatchNorm(nn.Module):
    def __init__(self, n):
        self.gamma, self.beta = nn.Parameter(np.ones(n)), nn.Parameter(np.zeros(n))

    def forward(self, x):
        mean, var = x.mean((0, 1), keepdims=True), x.var((0, 1), keepdims=True)
        return self.gamma * (x - mean) / np.sqrt(var + 1e-5) + self.beta


def makemore(view, levels=3, n=24):
    """The WaveNet of Karpathy's lectures, which joins neighbours in pairs."""
    rng = np.random.default_rng(0)
    tokens, y = rng.integers(27, size=(32, 2**levels)), rng.integers(27, size=32)
    layers = [nn.Embedding(27, n, rng=0)]
    for _ in range(levels):
        layers += [lambda x: x.reshape(32, -1, 2 * n), nn.Linear(2 * n, n, rng=rng)]
        layers += [BatchNorm(n), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(n, 27, rng=0))
    loss = nn.cross_entropy(model(tokens), y)
    return view(loss)


class Attention(nn.Module):
    def __init__(self, n, heads, rng):
        self.heads = heads
        self.qkv, self.proj = nn.Linear(n, 3 * n, rng=rng), nn.Linear(n, n, rng=rng)

    def forward(self, x):
        B, T, C = x.shape
        parts = np.split(self.qkv(x), 3, axis=-1)
        q, k, v = (part.reshape(B, T, self.heads, -1).transpose(0, 2, 1, 3) for part in parts)
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(C // self.heads)
        att = ti.softmax(np.where(np.tri(T, dtype=bool), scores, -np.inf))
        return self.proj((att @ v).transpose(0, 2, 1, 3).reshape(B, T, C))


class Block(nn.Module):
    def __init__(self, n, heads, rng):
        self.ln1, self.attn = nn.LayerNorm(n), Attention(n, heads, rng)
        self.ln2, self.mlp = nn.LayerNorm(n), nn.MLP([n, 4 * n, n], "gelu", rng=rng)

    def forward(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self, blocks, n, heads, length):
        rng = np.random.default_rng(0)
        self.wte, self.wpe = nn.Embedding(65, n, rng=rng), nn.Embedding(length, n, rng=rng)
        self.blocks = [Block(n, heads, rng) for _ in range(blocks)]
        self.ln, self.head = nn.LayerNorm(n), nn.Linear(n, 65, rng=rng)

    def forward(self, tokens):
        x = self.wte(tokens) + self.wpe(np.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.ln(x))


def gpt(view, blocks=4, n=32, heads=4, length=16):
    tokens, y = np.random.default_rng(0).integers(65, size=(2, 2, length))
    model = GPT(blocks, n, heads, length)
    loss = nn.cross_entropy(model(tokens).reshape(-1, 65), y.ravel())
    return view(loss)


class Neuron:
    def __init__(self, n_in, rng):
        self.w = [ti.Tensor(rng.uniform(-1, 1), requires_grad=True) for _ in range(n_in)]
        self.b = ti.Tensor(rng.uniform(-1, 1), requires_grad=True)

    def __call__(self, x):
        return np.tanh(sum((w * xi for w, xi in zip(self.w, x, strict=True)), self.b))


def micrograd(view, sizes=(3, 4, 4, 1), examples=1):
    rng = np.random.default_rng(0)
    layers = [[Neuron(n_in, rng) for _ in range(n_out)] for n_in, n_out in pairwise(sizes)]

    def network(x):
        for layer in layers:
            x = [neuron(x) for neuron in layer]
        return x[0]

    xs = rng.integers(-3, 4, (examples, sizes[0])) + 0.5
    x = [ti.Tensor(value) for value in xs[0]]
    if examples == 1:
        loss = (network(x) - 1) ** 2
    else:
        predictions = [network(row) for row in xs.tolist()]
        loss = sum((p - (-1) ** i) ** 2 for i, p in enumerate(predictions))
    return view(loss)


def nn_lstm(view, kind="LSTM", steps=12, layers=1):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((steps, 4, 5)), rng.integers(3, size=4)
    rnn, head = getattr(nn, kind)(5, 16, layers, rng=0), nn.Linear(16, 3, rng=0)
    states, _ = rnn(x)
    loss = nn.cross_entropy(head(states[-1]), y)
    return view(loss)


def nn_attention(view):
    x = np.random.default_rng(0).standard_normal((10, 2, 16))
    attend, norm = nn.MultiheadAttention(16, 4, rng=0), nn.LayerNorm(16)
    out = norm(x + attend(x, x, x)[0])
    loss = nn.mse_loss(out, x[::-1])
    return view(loss)


class Residual(nn.Module):
    def __init__(self, n):
        conv = [nn.Conv2d(n, n, 3, padding=1, rng=k) for k in range(2)]
        self.f = nn.Sequential(conv[0], nn.BatchNorm2d(n), nn.ReLU(), conv[1], nn.BatchNorm2d(n))

    def forward(self, x):
        return ti.relu(x + self.f(x))


def resnet(view, widths=(4, 8, 16), blocks=2):
    rng = np.random.default_rng(0)
    X, y, layers = rng.random((4, 3, 32, 32)), rng.integers(10, size=4), []
    for n_in, n in pairwise((3, *widths)):
        layers += [nn.Conv2d(n_in, n, 3, stride=2, padding=1, rng=rng)]
        layers += [Residual(n) for _ in range(blocks)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10, rng=0)
    model = nn.Sequential(*layers, *head)
    loss = nn.cross_entropy(model(X), y)
    return view(loss)


def gpt_by_hand(view, blocks=3, n=16):
    """With no modules to say where a block begins."""
    rng = np.random.default_rng(0)
    tokens, y = rng.integers(20, size=(2, 8))
    E, P = weights(rng, 20, n), weights(rng, 8, n)
    W = [[weights(rng, n, n) for _ in range(5)] for _ in range(blocks)]

    def norm(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)

    x = E[tokens] + P
    for Wq, Wk, Wv, W1, W2 in W:
        a = norm(x)
        x = x + ti.softmax((a @ Wq) @ (a @ Wk).T / 4) @ (a @ Wv)
        x = x + ti.relu(norm(x) @ W1) @ W2
    loss = nn.cross_entropy(norm(x) @ E.T, y)
    return view(loss)
