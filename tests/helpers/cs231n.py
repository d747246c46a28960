"""The kinds of layer that CS231n sets, in plain NumPy. A backward function may make a slip."""

import numpy as np


def affine(x, w, b):
    return x.reshape(len(x), -1) @ w.reshape(-1, len(b)) + b


def affine_backward(g, x, w, b, slip=None):
    rows, matrix = x.reshape(len(x), -1), w.reshape(-1, len(b))
    dx = g @ matrix.T
    db = {"mean": g.mean(0), "axis": g.sum(1), "one example": g[0]}.get(slip, g.sum(0))
    return dx if slip == "flat" else dx.reshape(x.shape), (rows.T @ g).reshape(w.shape), db


def relu(x):
    return np.maximum(0, x)


def relu_backward(g, x, slip=None):
    wrong = {"mask of g": g * (g > 0), "value": g * relu(x), "no g": 1.0 * (x > 0)}
    return wrong.get(slip, g * (x >= 0))


def probabilities(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def softmax_loss(x, y):
    return -np.log(probabilities(x)[np.arange(len(x)), y]).mean()


def softmax_loss_backward(g, x, y, slip=None):
    hot = np.eye(x.shape[1])[y]
    dx = g * (probabilities(x) - hot * (slip != "no labels"))
    return {"no 1/N": dx, "sign": -dx / len(x)}.get(slip, dx / len(x)), None


def batchnorm(x, gamma, beta):
    return gamma * ((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)) + beta


def batchnorm_backward(g, x, gamma, beta, slip=None):
    std = np.sqrt(x.var(0) + 1e-5)
    unit, d = (x - x.mean(0)) / std, g * gamma
    by_mean = d.mean(0) * (slip not in ("no mean", "constant statistics"))
    by_variance = unit * (d * unit).mean(0) * (slip not in ("no variance", "constant statistics"))
    dgamma = (g * (x if slip == "raw x" else unit)).sum(0)
    return (d - by_mean - by_variance) / std, dgamma, g.sum(0)


def padded(x):
    return np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))


def conv(x, w, b):
    wide, out = padded(x), np.zeros((len(x), len(w), *x.shape[2:]))
    for i, j in np.ndindex(x.shape[2:]):
        out[:, :, i, j] = np.tensordot(wide[:, :, i : i + 3, j : j + 3], w, [(1, 2, 3)] * 2) + b
    return out


def conv_backward(g, x, w, b, slip=None):
    wide, dx, dw = padded(x), np.zeros_like(padded(x)), np.zeros_like(w)
    kernel = w[..., ::-1, ::-1] if slip == "flipped" else w
    for n, f, i, j in np.ndindex(g.shape):
        window = n, slice(None), slice(i, i + 3), slice(j, j + 3)
        dx[window] = dx[window] * (slip != "=") + kernel[f] * g[n, f, i, j]
        dw[f] += wide[window] * g[n, f, i, j]
    return dx[:, :, 1:-1, 1:-1], dw, g.sum((0, 2, 3))


def embedding(table, words):
    return table[words]


def embedding_backward(g, table, words, slip=None):
    total = np.zeros_like(table)
    if slip == "+=":
        total[words] += g
    else:
        np.add.at(total, words, g)
    return total


# Each with its shapes, and the kind of each of its slips.
LAYERS = {
    "affine": (
        ["n a b", "a b m", "m"],
        {"mean": "factor", "axis": "broadcast", "one example": "broadcast", "flat": "other"},
    ),
    "relu": (["n d"], dict.fromkeys(["mask of g", "value", "no g"], "local derivative")),
    "softmax_loss": (
        ["n c", "n < c"],
        {"no 1/N": "factor", "sign": "sign", "no labels": "missing path"},
    ),
    "batchnorm": (
        ["n d", "d", "d"],
        dict.fromkeys(["no mean", "no variance", "constant statistics"], "missing path")
        | {"raw x": "local derivative"},
    ),
    "conv": (["n c h w", "f c 3 3", "f"], {"=": "accumulation", "flipped": "transposed"}),
    "embedding": (["v d", "n t < v"], {"+=": "accumulation"}),
}
